"""The default detector, and the sub-voxel refinement after any detector: one small network for each landmark."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from anatomark.geometry import Scan
from anatomark.geometry.sampling import ball_pattern
from anatomark.geometry.transforms import random_rotations
from anatomark.landmarks.detector import Candidates, LandmarkExample
from anatomark.landmarks.votes import offsets_in, read_votes, vote_gradient
from anatomark.learning.augmentation import Shaker, supply_from
from anatomark.learning.network import Network, sigmoid, train_network
from anatomark.learning.probe import Probe
from anatomark.parts import stored

_STARTS = ball_pattern(9)
_STARTS_A_REACH = 3.0
_VOTERS = np.random.default_rng(0).standard_normal((40, 3))
_VOTERS = np.r_[_VOTERS, -_VOTERS]
_VOTER_TURNS = random_rotations(np.random.default_rng(1), len(_VOTERS), 4)


@dataclass(frozen=True)
class Estimate:
    """A refined position, its rough standard `error` in mm, and how much the place looks like the landmark (0 to 1)."""

    position: np.ndarray
    error: float
    likeness: float


@stored("point-net")
@dataclass(frozen=True, eq=False)
class PointNet:
    """From within `reach` mm, `network` votes for the landmark; it also says whether the landmark is that near."""

    probe: Probe
    network: Network
    reach: float

    def candidates(self, scan: Scan, around: np.ndarray, rotation: np.ndarray) -> Candidates:
        """The places where the votes of probes near `around` pile up. The likelihood is the size of the pile."""
        centres = around + self.reach / _STARTS_A_REACH * _STARTS @ rotation.T
        centres = centres[scan.grid.contains(centres)]
        if not len(centres):
            return Candidates(centres, np.empty(0))
        votes, errors, weights = self._votes(scan, centres, rotation)
        weights = weights / (1 + (errors / (0.05 * self.reach)) ** 2)
        gaps = cdist(votes, votes, "sqeuclidean") / (0.15 * self.reach) ** 2
        shares = np.exp(-gaps / 2) * weights
        piles = shares.sum(axis=1)
        # A vote is a peak if no vote near it has a larger pile.
        peaks = np.flatnonzero(np.where(gaps < 4, piles, 0).argmax(axis=1) == np.arange(len(piles)))
        positions = shares[peaks] @ votes / np.maximum(piles[peaks, None], 1e-30)
        return Candidates.ranked(positions, 1 - np.exp(-piles[peaks] / _STARTS_A_REACH**3), keep=10)

    def refine(self, scan: Scan, position: np.ndarray, rotation: np.ndarray, rounds: int = 2) -> Estimate:
        """Average the votes of probes scattered around `position`."""
        for _ in range(rounds):
            centres = position + 0.16 * self.reach * _VOTERS @ rotation.T
            votes, errors, likeness = self._votes(scan, centres, rotation @ _VOTER_TURNS)
            weights = (scan.grid.contains(centres) + 1e-3) / errors**2
            weights /= weights.sum()
            position = weights @ votes
        scatter = weights @ np.sum((votes - position) ** 2, axis=1)
        return Estimate(position, float(np.sqrt(scatter + weights @ errors**2)), float(weights @ likeness))

    def _votes(self, scan: Scan, centres: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        outputs = self.network(self.probe.read(scan, centres, frames))
        votes, errors = read_votes(outputs[:, None, :4], centres, frames, self.reach / 2)
        return votes[:, 0], errors[:, 0], sigmoid(outputs[:, 4])


@dataclass(frozen=True, eq=False)
class Sighting:
    """A landmark's `position` in a scan, NaN if it is known not to be there. `frame` may be mirrored."""

    scan: Scan
    position: np.ndarray
    frame: np.ndarray


def sightings(examples: Sequence[LandmarkExample], index: int, partner: int, mirror: np.ndarray) -> list[Sighting]:
    """What landmark `index` learns from, each as often as it should be seen. Its mirrored `partner` counts half."""
    seen = [Sighting(e.scan, e.positions[index], e.rotation) for e in examples if e.present[index]]
    absent = [Sighting(e.scan, e.positions[index], e.rotation) for e in examples if e.missing[index]]
    mirrored = [
        Sighting(e.scan, e.positions[partner], e.rotation @ mirror)
        for e in examples
        if partner not in (-1, index) and e.present[partner]
    ]
    return 4 * seen + 2 * mirrored + absent[: len(seen) // 2]


def train_point_net(
    seen: Sequence[Sighting], scatter: float, samples: float, voxel: float, extent: float, rng: np.random.Generator
) -> PointNet:
    """`scatter` is how far this landmark strays, in mm, from where the others would put it."""
    reach = max(float(np.clip(5 * scatter, extent / 20, extent / 6)), 5 * voxel)
    # Probes see less than the reach, so that each judges by the parts near it and not by one subject's whole layout.
    ratio = reach / 4.5 / voxel
    steps = voxel * np.geomspace(1, max(ratio, 4), int(np.clip(1 + np.ceil(np.log(ratio) / np.log(2.6)), 3, 5)))
    probe = Probe((ball_pattern(5),) * len(steps), tuple(steps.tolist()), outside=-0.25)

    def draw(sighting: Sighting, count: int) -> tuple[np.ndarray, np.ndarray]:
        shaker, goal = Shaker(rng, sighting.scan, reach, crop=0.3), np.nan_to_num(sighting.position, nan=1e6)
        centres = rng.normal(goal, reach * rng.choice([0.1, 0.25, 0.5, 1.2], (count, 1), p=[0.3, 0.35, 0.25, 0.1]))
        anywhere = (rng.random(count) < 0.06) | ~shaker.grid.contains(centres)
        centres[anywhere] = shaker.grid.to_world(rng.random((anywhere.sum(), 3)) * shaker.grid.shape - 0.5)
        frames = sighting.frame @ shaker.frames(count, 8, 0.08)
        offsets = shaker.unwarped(offsets_in(frames, centres, goal)[:, 0])
        return probe.read(sighting.scan, centres, frames, shaker=shaker), offsets / (reach / 2)

    def loss(outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        reaches = np.sqrt(np.einsum("ni,ni->n", offsets, offsets))[:, None] / 2
        votes = vote_gradient(outputs[:, :4], offsets) * (reaches < 1.6)
        return np.hstack([votes, sigmoid(outputs[:, 4:]) - np.clip(2.5 - 1.5 * reaches, 0, 1)])

    network = train_network(supply_from(seen, draw, rng), loss, (64, 48), 5, samples, rng, batch=384)
    return PointNet(probe, network, reach)
