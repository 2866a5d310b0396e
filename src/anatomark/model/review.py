"""Deciding which of a prediction's results deserve a look."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from anatomark.model.calibration import Calibration
from anatomark.model.doubts import Doubt
from anatomark.model.pipeline import Verdict
from anatomark.runtime.registry import stored


@stored("review-thresholds")
@dataclass(frozen=True)
class Review:
    """The thresholds beyond which a reported result raises a doubt. `benchmarks/landmark_flags.py` chooses them."""

    familiar: float = 0.95  # the chance that the scan shows the anatomy; ordinary scans lie above it
    probable: float = 0.5  # a landmark's probability
    may_be_in_view: float = 0.3  # with a smaller chance of lying in the scan, a low probability is no cause for doubt
    widest_radius: float = 2.5  # times the landmark's usual one, since some are vague in every scan
    radius_spread: float | None = None  # of that factor's logarithm, in stored models that judge by the radius alone
    sound_flagged: float = 1 / 6  # the share of sound cases in which chance alone may make some landmark stand out
    suspicion_spread: float = 0.82  # the deviation of a sound landmark's suspicion
    rival: float = 0.8  # the strength of a second location, as a share of the chosen one's
    other_pose: float = 0.8  # the merit of a second pose or side, likewise
    uncovered: float = 0.25  # the share of a whole specimen that a surface lacks; another form leaves less

    def by_chance(self, landmarks: int) -> float:
        """The standard deviations that the worst of so many sound landmarks seldom passes."""
        return float(-ndtri(self.sound_flagged / max(landmarks, 1)))

    def widest(self, landmarks: int) -> float:
        """Times its usual radius, beyond which a landmark is vague."""
        if self.radius_spread is None:
            return self.widest_radius
        return min(self.widest_radius, float(np.exp(self.radius_spread * self.by_chance(landmarks))))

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
        placement = verdict.placement
        if placement.rival > self.rival:
            yield Doubt.of("anatomy twice", placement.rival, self.rival)
        if placement.other_pose > self.other_pose:
            yield Doubt.of("ambiguous pose", placement.other_pose, self.other_pose)
        if placement.uncovered > self.uncovered:
            yield Doubt.of("fragment", placement.uncovered, self.uncovered)
        if not calibration.measured:
            yield Doubt.of("not calibrated", None, 0)
        widest = self.widest(len(landmarks)) * calibration.usual_radii * placement.size
        suspicions = calibration.suspicion(placement) if calibration.suspicion else np.nan * verdict.radii
        most_suspicion = self.suspicion_spread * self.by_chance(len(landmarks))
        for n, name in enumerate(landmarks):
            if placement.breaks is not None and placement.breaks[n] < verdict.radii[n]:
                yield Doubt.of("landmark at a break", placement.breaks[n], verdict.radii[n], landmark=name)
            elif verdict.in_view[n] > self.may_be_in_view and verdict.probabilities[n] < self.probable:
                yield Doubt.of("improbable landmark", verdict.probabilities[n], self.probable, landmark=name)
            elif verdict.radii[n] > widest[n]:
                yield Doubt.of("vague landmark", verdict.radii[n], widest[n], landmark=name)
            elif verdict.present[n] and suspicions[n] > most_suspicion:
                yield Doubt.of("suspect landmark", suspicions[n], most_suspicion, landmark=name)
        for (label, name), scale in zip(structures.items(), calibration.qualities, strict=True):
            if label not in verdict.segments:
                least = calibration.least_quality(scale)
                yield Doubt.of("structure not found", verdict.qualities.get(label), least, structure=name)
            elif verdict.qualities[label] < scale.doubtful:
                yield Doubt.of("low quality", verdict.qualities[label], scale.doubtful, structure=name)
