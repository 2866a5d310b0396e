"""The locating stage: which way the anatomy lies in a scan, and roughly where."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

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


@stored("locator-settings")
@dataclass(frozen=True)
class LocatorSettings:
    """How the locator's networks are read. Lengths are given as the parts that a typical scan's side is cut into."""

    vote_parts: float = 4  # the unit of the networks' offsets, which keeps them near one
    error_parts: float = 25  # a generous standard error of a located position
    rough_parts: int = 8  # between probes, while orientations are compared
    dense_parts: int = 13  # between probes, in the vote that counts
    most_probes: int = 8000  # bounds the time in a scan far larger than the training scans
    error_per_distance: float = 0.25  # a far probe can only be sure by having memorised a subject
    weight_power: int = 3  # votes count by their error to minus this power: a 3D density's peak
    witnesses_one_in: int = 6  # agreement is judged on the nearest probes, as far ones may see other anatomy
    fewest_witnesses: int = 20  # so that a small scan's agreement is no accident
    beacons_a_witness: int = 3  # each is asked about the nearest beacons, which it can see
    particles: int = 200  # randomly turned probes: enough that some start near the right orientation
    compass_rounds: int = 6  # for the particles to settle
    hypotheses: int = 4  # orientations that are tried, as nearly symmetric anatomy has several likely ones
    distinct_degrees: float = 30  # nearer orientations are one, which the vote then corrects
    tilt_particles: int = 64  # few are needed where all start about upright
    tilt_rounds: int = 4  # they then come from 60 degrees away
    tilt_spread: float = 15  # degrees, so that their errors differ


@dataclass(frozen=True)
class LocatorTraining:
    """What the locator's network learns from. Lengths are as in `LocatorSettings`."""

    beacons: int = 12  # well-spread landmarks that the probes vote for; the spatial model fills in the rest
    probe_parts: tuple[int, ...] = (35, 16, 7)  # the coarsest scale sees most of a scan
    hidden: tuple[int, ...] = (160, 128)  # wider than a landmark's network, as it must know every place in a scan
    samples: int = 1_000_000  # at an effort of one
    crop: float = 0.6  # the chance of a narrower view, which is the usual way for a new scan to differ
    keep: float = 0.25  # the least of an axis that is left then
    spread_parts: float = 8  # most probes are drawn near a goal, where votes count most
    anywhere: float = 0.3  # the share drawn from the whole view, as they are in a search
    degrees: tuple[int, ...] = (8,)  # turns of a probe: about how much patients' poses differ
    stretch: float = 0.09  # about how much their sizes do


_VOTING = LocatorTraining()
# The compass starts from any orientation, and needs more of the anatomy in view to tell its axes.
_COMPASS = LocatorTraining(crop=0.3, keep=0.5, spread_parts=14, degrees=(12, 30, 80))
_TILT_COMPASS = replace(_COMPASS, samples=400_000)  # it need not tell a near symmetry from the truth


@stored("locator")
@dataclass(frozen=True, eq=False)
class Locator:
    """Probes all over the scan vote, through `network`, for the landmarks numbered `beacons`.

    Where pose varies, `compass` first turns probes of random orientation towards the anatomy's axes. Where it does not,
    `tilt_compass` turns upright ones, in case a subject lies askew.
    """

    spatial: SpatialModel
    probe: Probe
    network: Network
    compass: Network | None
    beacons: np.ndarray
    extent: float
    settings: LocatorSettings = LocatorSettings()
    tilt_compass: Network | None = None

    @property
    def unit(self) -> float:
        """The length in mm of an offset of one."""
        return self.extent / self.settings.vote_parts

    @property
    def error(self) -> float:
        """A generous standard error of the located positions, in mm."""
        return self.extent / self.settings.error_parts

    def locate(self, scan: Scan, axes: np.ndarray | None = None) -> list[tuple[Location, float]]:
        """The location, and the share of probes near it that agree with it. The anatomy's `axes` may be given.

        The same follows, more roughly, for each other orientation that was tried.
        """
        rough, dense = self.settings.rough_parts, self.settings.dense_parts
        if axes is not None or self.compass is None:
            return [self._vote(scan, np.eye(3) if axes is None else axes, dense)]
        votes = (self._vote(scan, rotation, rough) for rotation in self._rotations(scan, self.compass))
        (location, _), *others = sorted(votes, key=lambda vote: -vote[1])
        # Each vote gives better axes for the next.
        location, _ = self._vote(scan, self.rotation(location.positions), rough)
        return [self._vote(scan, self.rotation(location.positions), dense), *others]

    def rotation(self, positions: np.ndarray) -> np.ndarray:
        """The anatomy's axes, given all landmarks."""
        return np.eye(3) if self.compass is None else Similarity.fit(self.spatial.mean, positions).rotation

    def tilt(self, scan: Scan) -> np.ndarray:
        """The anatomy's axes, if they lie within about 60 degrees of the scan's."""
        if self.tilt_compass is None:
            return np.eye(3)
        own = self.settings
        frames, errors = self._settled(scan, self.tilt_compass, own.tilt_particles, own.tilt_rounds, own.tilt_spread)
        return nearest_rotation(np.tensordot(errors**-own.weight_power, frames, 1))

    def _vote(self, scan: Scan, rotation: np.ndarray, density: int) -> tuple[Location, float]:
        settings = self.settings
        centres = _lattice(scan.grid, self.extent / density, settings.most_probes)
        outputs = self.network(self.probe.read(scan, centres, rotation)).reshape(len(centres), -1, 4)
        votes, errors = read_votes(outputs, centres, rotation, self.unit)
        offsets = self.unit * settings.error_per_distance * outputs[..., :3]
        weights = (errors**2 + np.einsum("npi,npi->np", offsets, offsets)) ** (-settings.weight_power / 2)
        found = consensus(votes, weights, self.error)
        positions = np.full(self.spatial.mean.shape, np.nan)
        positions[self.beacons] = found
        positions = self.spatial.complete(positions, rotation, self.error / 4)
        positions[self.beacons] = found
        distances = cdist(centres, found)
        witnesses = max(settings.fewest_witnesses, min(density**3, len(centres)) // settings.witnesses_one_in)
        near = np.argsort(distances.min(axis=1), kind="stable")[:witnesses]
        misses = np.linalg.norm(votes[near] - found, axis=-1)
        nearest_few = np.argsort(distances[near], axis=1)[:, : settings.beacons_a_witness]
        agreement = np.mean(np.exp(-((np.take_along_axis(misses, nearest_few, axis=1) / (2 * self.error)) ** 2)))
        return Location(rotation, positions), float(agreement)

    def _rotations(self, scan: Scan, compass: Network) -> list[np.ndarray]:
        """A few distinct orientations at which the particles settle, the surest first."""
        settings = self.settings
        frames, errors = self._settled(scan, compass, settings.particles, settings.compass_rounds)
        surest = frames[np.argsort(errors, kind="stable")]
        distinct: list[np.ndarray] = []
        while len(surest) and len(distinct) < settings.hypotheses:
            alike = rotation_angle(surest[0].T @ surest) < settings.distinct_degrees
            distinct.append(nearest_rotation(surest[alike][:20].sum(axis=0)))
            surest = surest[~alike]
        return distinct

    def _settled(
        self, scan: Scan, compass: Network, count: int, rounds: int, degrees: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The last frames of particles that start turned by about `degrees`, or anyhow, and the error of each."""
        rng = np.random.default_rng(0)
        centres = scan.grid.to_world(rng.uniform(0.15, 0.85, (count, 3)) * scan.grid.shape)
        frames = random_rotations(rng, count, degrees)
        for _ in range(rounds):
            outputs = compass(self.probe.read(scan, centres, frames))
            votes, errors = read_votes(outputs.reshape(count, -1, 4), centres, frames, self.unit)
            axes = np.swapaxes(votes[:, 1:] - centres[:, None], 1, 2)
            centres, frames = votes[:, 0], nearest_rotation(axes)
        return frames, errors[:, 1:].mean(axis=1)


def train_locator(
    examples: Sequence[LandmarkExample], spatial: SpatialModel, pose_varies: bool, context: Context
) -> Locator:
    extent, unit = context.extent, context.extent / LocatorSettings().vote_parts
    steps = tuple(max(extent / parts, context.voxel * 2**n) for n, parts in enumerate(_VOTING.probe_parts))
    # A turned scan's edges say nothing about the anatomy, so there they look like air.
    probe = Probe((ball_pattern(5), ball_pattern(6), ball_pattern(6)), steps, outside=0.0 if pose_varies else -0.25)
    beacons = np.sort(farthest_points(spatial.mean, _VOTING.beacons))
    cases = [
        (e, np.where(e.present[:, None], e.positions, spatial.complete(e.positions, e.rotation, context.voxel)))
        for e in examples
        if e.present.any()
    ]

    def train(plan: LocatorTraining) -> Network:
        compass = plan is not _VOTING
        rng = context.rng("locator", compass)

        def draw(case: tuple[LandmarkExample, np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
            example, positions = case
            augmentation = Augmentation(rng, example.scan, unit, crop=plan.crop, keep=plan.keep, splice=False)
            goals = positions.mean(axis=0, keepdims=True) if compass else positions[beacons]
            centres = rng.normal(rng.choice(goals, count), extent / plan.spread_parts)
            anywhere = (rng.random(count) < plan.anywhere) | ~augmentation.grid.contains(centres)
            centres[anywhere] = augmentation.anywhere(anywhere.sum())
            frames = example.rotation @ augmentation.frames(count, rng.choice(plan.degrees, count), plan.stretch)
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
        supply = supply_from(cases, draw, rng)
        return train_network(supply, loss, plan.hidden, outputs, plan.samples * context.effort, rng)

    network, compass = context.workers.map(train, [_VOTING, _COMPASS if pose_varies else _TILT_COMPASS])
    if pose_varies:
        return Locator(spatial, probe, network, compass, beacons, extent)
    return Locator(spatial, probe, network, None, beacons, extent, tilt_compass=compass)


def _lattice(grid: Grid, spacing: float, most: int) -> np.ndarray:
    """Points about `spacing` mm apart, spread evenly over the field of view."""
    sides = grid.spacing * grid.shape
    counts = np.maximum(np.round(sides / max(spacing, (np.prod(sides) / most) ** (1 / 3))), 2).astype(int)
    return grid.to_world((np.indices(counts).reshape(3, -1).T + 0.5) / counts * grid.shape - 0.5)
