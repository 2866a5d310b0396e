"""The chain from a normalised scan to what is reported. Predictions and calibration trials both run it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Scan
from anatomark.labelling.labeller import Labeller, Segment, Start
from anatomark.landmarks.placing import LandmarkModel, Placement
from anatomark.landmarks.surfaces.model import SurfaceLandmarkModel
from anatomark.model.calibration import Calibration
from anatomark.runtime.registry import stored
from anatomark.shapes.start import StructureModel
from anatomark.shapes.tips import Tip


@dataclass(frozen=True, eq=False)
class Findings:
    """What the stages saw, before it is judged. `segments` are keyed by label."""

    placement: Placement
    segments: Mapping[int, Segment]


@dataclass(frozen=True, eq=False)
class Verdict:
    """What is reported of the `findings`.

    `recognition` is the chance that the scan shows the anatomy. `qualities` are by label for all segments, and
    `segments` are those that count as found. `placement` has its tips read off them. The arrays are for the user's
    landmarks: whether each is `present`, its chance of lying `in_view`, and its probability and 90% radius.
    """

    findings: Findings
    recognition: float
    qualities: dict[int, float]
    segments: dict[int, Segment]
    placement: Placement
    present: np.ndarray
    in_view: np.ndarray
    probabilities: np.ndarray
    radii: np.ndarray


@stored("pipeline")
@dataclass(frozen=True, eq=False)
class Pipeline:
    """`landmarks` places the user's landmarks, and after them the anchors of each of the `structures` in turn.

    `labels` are the structures' values. `tips` are the landmarks that are read off a surface.
    """

    landmarks: LandmarkModel | SurfaceLandmarkModel
    labels: tuple[int, ...]
    structures: tuple[StructureModel, ...]
    labeller: Labeller
    tips: tuple[Tip, ...]

    def run(self, scan: Scan, calibration: Calibration, labels: bool = True) -> Verdict:
        """Place the landmarks, label the structures unless `labels` is false, and judge."""
        placement, gates = self.landmarks.place(scan), calibration.gates
        recognised = calibration.recognition(scan, placement) >= gates.recognition
        tried = labels and self.labels and (recognised or gates.vouching_share is not None)
        segments = self.labeller.label(scan, self.start(scan, placement)) if tried else {}
        return self.judge(scan, Findings(placement, segments), calibration)

    def start(self, scan: Scan, placement: Placement) -> Start:
        first, meshes = len(placement.positions) - sum(len(model.anchors) for model in self.structures), {}
        for label, model in zip(self.labels, self.structures, strict=True):
            mesh = model.start(placement.positions[first : first + len(model.anchors)], placement.rotation)
            first += len(model.anchors)
            if mesh and scan.grid.contains(mesh.vertices).mean() > model.least_share_in_view:
                meshes[label] = mesh
        return Start(placement.rotation, placement.positions, meshes)

    def judge(self, scan: Scan, findings: Findings, calibration: Calibration) -> Verdict:
        """Put the raw measures of doubt on their scales, and drop what does not pass the calibration's gates."""
        gates, scales = calibration.gates, dict(zip(self.labels, calibration.qualities, strict=True))
        of_landmarks = calibration.recognition(scan, findings.placement)
        found = [(scales[label], own.confidence, abs(own.mesh.volume)) for label, own in findings.segments.items()]
        most = 1 if of_landmarks >= gates.recognition else gates.most_by_masks_alone
        recognition = max(of_landmarks, min(calibration.vouching(found), most))
        recognised = recognition >= gates.recognition
        qualities = {label: recognition * scales[label](own.confidence) for label, own in findings.segments.items()}
        segments = {
            label: segment
            for label, segment in findings.segments.items()
            if recognised and qualities[label] >= calibration.least_quality(scales[label])
        }
        placement = self._with_tips(findings.placement, segments)
        in_view, right, radii = calibration.landmarks(placement, scan.grid)
        plausible = (right >= gates.chance_if_optional) | ~calibration.may_be_absent
        present = (of_landmarks >= gates.recognition) & (in_view >= gates.in_view) & plausible
        probabilities = of_landmarks * in_view * right
        present &= ~(probabilities < gates.probability)
        radii = np.where(present, radii, np.nan)
        return Verdict(findings, recognition, qualities, segments, placement, present, in_view, probabilities, radii)

    def _with_tips(self, placement: Placement, segments: Mapping[int, Segment]) -> Placement:
        positions, errors = placement.positions.copy(), placement.errors.copy()
        for tip in self.tips:
            if tip.label in segments:
                n, mesh = tip.landmark, segments[tip.label].mesh
                positions[n] = tip.on(mesh, placement.rotation)
                errors[n] = np.hypot(errors[n], np.linalg.norm(positions[n] - placement.positions[n])) / 2
        return replace(placement, positions=positions, errors=errors)
