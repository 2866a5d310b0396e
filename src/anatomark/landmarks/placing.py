"""The landmark half of the pipeline: locate, detect, choose jointly, refine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Scan
from anatomark.landmarks.detector import Candidates, Detector, DetectorTrainer, LandmarkExample, Location
from anatomark.landmarks.locator import Locator, train_locator
from anatomark.landmarks.point_net import PointNet, sightings, train_point_net
from anatomark.landmarks.spatial import SpatialModel
from anatomark.landmarks.symmetry import mirror_partners
from anatomark.learning.context import Context
from anatomark.parts import stored

_SAMPLES_IN_ALL = 8_000_000
_SAMPLES_EACH = (250_000, 700_000)
_SAMPLES_AN_ANCHOR = 100_000


@dataclass(frozen=True, eq=False)
class Placement:
    """Every landmark's position, in or out of view, with the raw measures of doubt that calibration works on."""

    location: Location
    agreement: float
    candidates: Sequence[Candidates]
    rotation: np.ndarray
    positions: np.ndarray
    errors: np.ndarray
    likeness: np.ndarray


@stored("landmark-model")
@dataclass(frozen=True, eq=False)
class LandmarkModel:
    """Without a `detector`, the `nets` also give the candidates."""

    locator: Locator
    detector: Detector | None
    nets: tuple[PointNet, ...]
    refines: bool

    def place(self, scan: Scan) -> Placement:
        location, agreement = self.locator.locate(scan)
        if self.detector is None:
            candidates: Sequence[Candidates] = [
                net.candidates(scan, at, location.rotation)
                for net, at in zip(self.nets, location.positions, strict=True)
            ]
        else:
            candidates = self.detector.detect(scan, location)
        chosen, detected = self.locator.spatial.choose(candidates, location, self.locator.error, scan.grid)
        rotation = self.locator.rotation(chosen)
        estimates = [net.refine(scan, at, rotation) for net, at in zip(self.nets, chosen, strict=True)]
        refined = np.array([estimate.position for estimate in estimates])
        likeness = np.array([estimate.likeness for estimate in estimates])
        # A landmark inferred to lie out of view must not be dragged in by probes that see something else.
        trusted = self.refines & (detected | scan.grid.contains(chosen))
        errors = np.array([estimate.error for estimate in estimates])
        return Placement(
            location, agreement, candidates, rotation, np.where(trusted[:, None], refined, chosen), errors, likeness
        )


def train_landmarks(
    examples: Sequence[LandmarkExample],
    named: int,
    pose_varies: bool,
    context: Context,
    detector: DetectorTrainer | None,
    refines: bool,
) -> LandmarkModel:
    """The first `named` landmarks are the user's. The rest only start the shape fit, and get less training."""
    spatial = SpatialModel.learn(examples, context.voxel)
    mirror, partners = mirror_partners(spatial.mean[:named], spatial.scatter[:named])
    each = float(np.clip(_SAMPLES_IN_ALL / max(named, 1), *_SAMPLES_EACH))

    def net(index: int) -> PointNet:
        seen = sightings(examples, index, partners[index] if index < named else -1, mirror)
        samples = context.effort * (each if index < named else _SAMPLES_AN_ANCHOR)
        return train_point_net(
            seen, spatial.scatter[index], samples, context.voxel, context.extent, context.rng("point", index)
        )

    locator, trained, nets = context.workers.together(
        lambda: train_locator(examples, spatial, pose_varies, context),
        lambda: detector(examples, context) if detector else None,
        lambda: context.workers.map(net, range(len(spatial.mean))),
    )
    return LandmarkModel(locator, trained, tuple(nets), refines)
