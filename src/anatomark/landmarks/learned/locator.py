"""The locating stage: which way the anatomy lies in a scan, and roughly where."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, Scan
from anatomark.geometry.sampling import ball_pattern
from anatomark.geometry.transforms import (
    Similarity,
    farthest_points,
    nearest_rotation,
    random_rotations,
    rotation_angle,
)
from anatomark.landmarks.detector import LandmarkExample, Location
from anatomark.landmarks.learned.votes import consensus, offsets_in, read_votes, vote_gradient
from anatomark.landmarks.spatial import SpatialModel
from anatomark.learning.augmentation import Augmentation, supply_from
from anatomark.learning.context import Context
from anatomark.learning.network import Network, train_network
from anatomark.learning.probe import Probe
from anatomark.runtime.registry import stored

_BEACONS = 12  # well-spread landmarks that the probes vote for; the spatial model fills in the rest
_MOST_PROBES = 8000
_PARTICLES = 400  # randomly turned probes that follow the compass
_HYPOTHESES = 4  # orientations that are tried
_ROUGH, _DENSE = 8, 13  # probes along the side of a typical scan
_SAMPLES = 1_000_000


@stored("locator")
@dataclass(frozen=True, eq=False)
class Locator:
    """Probes all over the scan vote, through `network`, for the landmarks numbered `beacons`.

    Where pose varies, `compass` first turns probes of random orientation towards the anatomy's axes.
    """

    spatial: SpatialModel
    probe: Probe
    network: Network
    compass: Network | None
    beacons: np.ndarray
    extent: float

    @property
    def error(self) -> float:
        """A generous standard error of the located positions, in mm."""
        return self.extent / 25

    def locate(self, scan: Scan) -> tuple[Location, float]:
        """The location, and the share of probes near it that agree with it."""
        if self.compass is None:
            return self._vote(scan, np.eye(3), _DENSE)
        votes = (self._vote(scan, rotation, _ROUGH) for rotation in self._rotations(scan, self.compass))
        location, _ = max(votes, key=lambda vote: vote[1])
        # Each vote gives better axes for the next.
        location, _ = self._vote(scan, self.rotation(location.positions), _ROUGH)
        return self._vote(scan, self.rotation(location.positions), _DENSE)

    def rotation(self, positions: np.ndarray) -> np.ndarray:
        """The anatomy's axes, given all landmarks."""
        return np.eye(3) if self.compass is None else Similarity.fit(self.spatial.mean, positions).rotation

    def _vote(self, scan: Scan, rotation: np.ndarray, density: int) -> tuple[Location, float]:
        centres = _lattice(scan.grid, self.extent / density)
        outputs = self.network(self.probe.read(scan, centres, rotation)).reshape(len(centres), -1, 4)
        votes, errors = read_votes(outputs, centres, rotation, self.extent / 4)
        # A far probe can only be sure by having memorised a subject.
        errors = np.hypot(errors, 0.25 * np.linalg.norm(votes - centres[:, None], axis=-1))
        found = np.array([consensus(votes[:, n], errors[:, n] ** -3, self.error) for n in range(len(self.beacons))])
        positions = np.full(self.spatial.mean.shape, np.nan)
        positions[self.beacons] = found
        positions = self.spatial.complete(positions, rotation, self.error / 4)
        positions[self.beacons] = found
        distances = np.linalg.norm(centres[:, None] - found, axis=-1)
        near = np.argsort(distances.min(axis=1), kind="stable")[: max(20, min(density**3, len(centres)) // 6)]
        misses = np.linalg.norm(votes[near] - found, axis=-1)
        nearest_few = np.argsort(distances[near], axis=1)[:, :3]
        agreement = np.mean(np.exp(-((np.take_along_axis(misses, nearest_few, axis=1) / (2 * self.error)) ** 2)))
        return Location(rotation, positions), float(agreement)

    def _rotations(self, scan: Scan, compass: Network) -> list[np.ndarray]:
        """A few distinct orientations at which the particles settle, the surest first."""
        rng = np.random.default_rng(0)
        centres = scan.grid.to_world(rng.uniform(0.15, 0.85, (_PARTICLES, 3)) * scan.grid.shape)
        frames = random_rotations(rng, _PARTICLES)
        for _ in range(6):
            outputs = compass(self.probe.read(scan, centres, frames))
            votes, errors = read_votes(outputs.reshape(len(centres), -1, 4), centres, frames, self.extent / 4)
            axes = np.swapaxes(votes[:, 1:] - centres[:, None], 1, 2)
            centres, frames = votes[:, 0], nearest_rotation(axes)
        surest = frames[np.argsort(errors[:, 1:].mean(axis=1), kind="stable")]
        distinct: list[np.ndarray] = []
        while len(surest) and len(distinct) < _HYPOTHESES:
            alike = rotation_angle(surest[0].T @ surest) < 30
            distinct.append(nearest_rotation(surest[alike][:20].sum(axis=0)))
            surest = surest[~alike]
        return distinct


def train_locator(
    examples: Sequence[LandmarkExample], spatial: SpatialModel, pose_varies: bool, context: Context
) -> Locator:
    extent, unit = context.extent, context.extent / 4
    steps = tuple(max(extent / parts, context.voxel * 2**n) for n, parts in enumerate((35, 16, 7)))
    # A turned scan's edges say nothing about the anatomy, so there they look like air.
    probe = Probe((ball_pattern(5), ball_pattern(6), ball_pattern(6)), steps, outside=0.0 if pose_varies else -0.25)
    beacons = np.sort(farthest_points(spatial.mean, _BEACONS))
    cases = [
        (e, np.where(e.present[:, None], e.positions, spatial.complete(e.positions, e.rotation, context.voxel)))
        for e in examples
        if e.present.any()
    ]

    def train(compass: bool) -> Network:
        rng = context.rng("locator", compass)

        def draw(case: tuple[LandmarkExample, np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
            example, positions = case
            augmentation = Augmentation(
                rng, example.scan, unit, crop=0.3 if compass else 0.6, keep=0.5 if compass else 0.25, splice=False
            )
            goals = positions.mean(axis=0, keepdims=True) if compass else positions[beacons]
            centres = rng.normal(rng.choice(goals, count), extent / (14 if compass else 8))
            anywhere = (rng.random(count) < 0.3) | ~augmentation.grid.contains(centres)
            centres[anywhere] = augmentation.grid.to_world(
                rng.random((anywhere.sum(), 3)) * augmentation.grid.shape - 0.5
            )
            frames = example.rotation @ augmentation.frames(
                count, rng.choice([12, 30, 80], count) if compass else 8, 0.09
            )
            if compass:
                tips = centres[:, None] + 2 * unit * example.rotation.T
                goals = np.concatenate([np.broadcast_to(goals, (count, 1, 3)), tips], axis=1)
            offsets = augmentation.unwarped(offsets_in(frames, centres, goals))
            return probe.read(example.scan, centres, frames, augmentation=augmentation), offsets / unit

        def loss(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
            gradient = vote_gradient(outputs.reshape(len(outputs), -1, 4), targets)
            if not compass:  # near beacons matter most
                gradient[..., :3] /= 1 + np.einsum("npi,npi->np", targets, targets)[..., None]
            return gradient.reshape(len(outputs), -1)

        outputs = 4 * (4 if compass else len(beacons))
        return train_network(supply_from(cases, draw, rng), loss, (160, 128), outputs, _SAMPLES * context.effort, rng)

    network, *compass = context.workers.map(train, [False, True] if pose_varies else [False])
    return Locator(spatial, probe, network, compass[0] if compass else None, beacons, extent)


def _lattice(grid: Grid, spacing: float) -> np.ndarray:
    """Points about `spacing` mm apart, spread evenly over the field of view."""
    sides = grid.spacing * grid.shape
    counts = np.maximum(np.round(sides / max(spacing, (np.prod(sides) / _MOST_PROBES) ** (1 / 3))), 2).astype(int)
    return grid.to_world((np.indices(counts).reshape(3, -1).T + 0.5) / counts * grid.shape - 0.5)
