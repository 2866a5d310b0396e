"""Deciding which of a prediction's results deserve a look."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from anatomark.model.calibration import Calibration
from anatomark.model.doubts import Doubt
from anatomark.model.pipeline import Verdict
from anatomark.runtime.registry import stored


@stored("review-thresholds")
@dataclass(frozen=True)
class Review:
    """The thresholds beyond which a reported result raises a doubt."""

    familiar: float = 0.95  # the chance that the scan shows the anatomy; ordinary scans lie above it
    probable: float = 0.7  # a landmark's probability
    may_be_in_view: float = 0.3  # with a smaller chance of lying in the scan, a low probability is no cause for doubt
    widest_radius: float = 2.5  # times the landmark's usual one, since some are vague in every scan

    def doubts(
        self,
        verdict: Verdict,
        calibration: Calibration,
        landmarks: Sequence[str],
        structures: Mapping[int, str],
        differences: Iterable[str] = (),
    ) -> Iterator[Doubt]:
        """The scan's `differences` from the training scans are read only if there is something to explain."""
        if verdict.recognition < calibration.gates.recognition:
            yield Doubt.of(
                "anatomy not found", verdict.recognition, calibration.gates.recognition, differences=[*differences]
            )
            return
        if verdict.recognition < self.familiar:
            yield Doubt.of("unfamiliar scan", verdict.recognition, self.familiar, differences=[*differences])
        for n, name in enumerate(landmarks):
            if verdict.in_view[n] > self.may_be_in_view and verdict.probabilities[n] < self.probable:
                yield Doubt.of("improbable landmark", verdict.probabilities[n], self.probable, landmark=name)
            elif verdict.radii[n] > (
                widest := self.widest_radius * calibration.usual_radii[n] * verdict.placement.size
            ):
                yield Doubt.of("vague landmark", verdict.radii[n], widest, landmark=name)
        for (label, name), scale in zip(structures.items(), calibration.qualities, strict=True):
            if label not in verdict.segments:
                least = calibration.least_quality(scale)
                yield Doubt.of("structure not found", verdict.qualities.get(label), least, structure=name)
            elif verdict.qualities[label] < scale.doubtful:
                yield Doubt.of("low quality", verdict.qualities[label], scale.doubtful, structure=name)
