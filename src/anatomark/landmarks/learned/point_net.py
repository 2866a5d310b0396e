"""The default detector, and the sub-voxel refinement after any detector: one small network for each landmark."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from anatomark.geometry import Scan
from anatomark.geometry.sampling import ball_pattern
from anatomark.geometry.transforms import random_rotations, rotation_angle
from anatomark.landmarks.detector import Candidates, LandmarkExample
from anatomark.landmarks.learned.votes import offsets_in, read_votes, vote_gradient
from anatomark.learning.augmentation import Augmentation, supply_from
from anatomark.learning.network import Network, sigmoid, train_network
from anatomark.learning.probe import Probe
from anatomark.runtime.registry import stored

_NEAR_STEP, _FAR_STEP = 1 / 3, 1 / 2.2  # between the probes of a search, in reaches
_NEAR, _FAR = _NEAR_STEP * ball_pattern(9), _FAR_STEP * ball_pattern(17)
_PILE_WIDTH = 0.15  # in reaches
_EVEN_ODDS = 0.25  # the share of a usual pile at which a candidate is as likely right as wrong
_MOST_VOTES = 200
_VOTERS = np.random.default_rng(0).standard_normal((40, 3))
_VOTERS = np.r_[_VOTERS, -_VOTERS]  # in opposite pairs, so that their mean pulls nowhere
_WRONG_SIDES = Rotation.create_group("O").as_matrix()
_WRONG_SIDES = _WRONG_SIDES[rotation_angle(_WRONG_SIDES) > 100]  # a cube's turns of 120 and 180 degrees
_VOTER_TURNS = random_rotations(np.random.default_rng(1), len(_VOTERS), 4)


@stored("point-net")
@dataclass(frozen=True, eq=False)
class PointNet:
    """From within `reach` mm, `network` votes for the landmark; it also says whether the landmark is that near.

    `usual_pile` is the weight of the votes that the landmark gathers in a training scan.
    """

    probe: Probe
    network: Network
    reach: float
    usual_pile: float = 1.0

    def candidates(self, scan: Scan, around: np.ndarray, rotation: np.ndarray, *, far: bool = False) -> Candidates:
        """The places where the votes of probes near `around`, or also `far` from it, pile up."""
        positions, piles = self.piles(scan, around + self.reach * (_FAR if far else _NEAR) @ rotation.T, rotation)
        piles *= (_FAR_STEP / _NEAR_STEP) ** 3 if far else 1
        return Candidates.ranked(positions, piles / (piles + _EVEN_ODDS * self.usual_pile), keep=10)

    def piles(self, scan: Scan, centres: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The peaks among the votes of probes at `centres`, and the weight of votes at each."""
        centres = centres[scan.grid.contains(centres)]
        if not len(centres):
            return centres, np.empty(0)
        votes, errors, nearness = self._votes(scan, centres, rotation)
        weights = nearness / (1 + (3 * errors / (_PILE_WIDTH * self.reach)) ** 2)
        strongest = np.argsort(-weights, kind="stable")[:_MOST_VOTES]
        votes, weights = votes[strongest], weights[strongest]
        gaps = (cdist(votes, votes, "sqeuclidean") / (_PILE_WIDTH * self.reach) ** 2).astype(np.float32)
        shares = np.exp(-np.minimum(gaps, 60) / 2) * weights
        piles = shares.sum(axis=1)
        # A vote is a peak if no vote near it has a larger pile.
        peaks = np.flatnonzero(np.where(gaps < 4, piles, 0).argmax(axis=1) == np.arange(len(piles)))
        positions = shares[peaks] @ votes / np.maximum(piles[peaks, None], 1e-30)
        # Near the scan's edge fewer probes can vote.
        share_in_view = np.clip(0.5 + scan.grid.depth(positions) / self.reach, 0.4, 1)
        return positions, piles[peaks] / share_in_view

    def refine(self, scan: Scan, position: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean vote of probes scattered around `position`, and its rough standard error in mm.

        The error is that of the second of three rounds, whose spread is the same in every scan.
        """
        spread, errors = 0.16 * self.reach, []
        for _round in range(3):
            centres = position + spread * _VOTERS @ rotation.T
            votes, doubts, _ = self._votes(scan, centres, rotation @ _VOTER_TURNS)
            weights = (scan.grid.contains(centres) + 1e-3) / doubts**2
            weights /= weights.sum()
            position = weights @ votes
            errors.append(float(np.sqrt(weights @ (np.sum((votes - position) ** 2, axis=1) + doubts**2))))
            if len(errors) == 2:
                # A sharp landmark is best judged from close by, and a vague one from all of its surroundings.
                spread = float(np.clip(3 * (errors[1] - 1.5 * scan.voxel), 0.05 * self.reach, 0.3 * self.reach))
        return position, errors[1]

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
    scans_of = Counter(e.group for e in examples)
    examples = [e for e in examples for _ in range(2 if scans_of[e.group] <= 2 else 1)]  # no one person may dominate
    seen = [Sighting(e.scan, e.positions[index], e.rotation) for e in examples if e.present[index]]
    absent = [Sighting(e.scan, e.positions[index], e.rotation) for e in examples if e.missing[index]]
    mirrored = [
        Sighting(e.scan, e.positions[partner], e.rotation @ mirror)
        for e in examples
        if partner not in (-1, index) and e.present[partner]
    ]
    return 2 * seen + mirrored + absent[:: 1 + 4 * len(absent) // len(seen)]


def train_point_net(
    seen: Sequence[Sighting], scatter: float, samples: float, voxel: float, extent: float, rng: np.random.Generator
) -> PointNet:
    """`scatter` is how far this landmark strays, in mm, from where the others would put it."""
    reach = max(float(np.clip(5 * scatter, extent / 20, extent / 6)), 5 * voxel)
    # Probes see less than the reach, so that each judges by the parts near it and not by one subject's whole layout.
    ratio = reach / 4.5 / voxel
    steps = voxel * np.geomspace(1, max(ratio, 5.5), int(np.clip(1 + np.ceil(np.log(ratio) / np.log(2.6)), 3, 5)))
    probe = Probe((ball_pattern(5),) * len(steps), tuple(steps.tolist()), outside=-0.25)

    def draw(sighting: Sighting, count: int) -> tuple[np.ndarray, np.ndarray]:
        augmentation, goal = (
            Augmentation(rng, sighting.scan, reach, crop=0.3),
            np.nan_to_num(sighting.position, nan=1e6),
        )
        centres = rng.normal(goal, reach * rng.choice([0.07, 0.2, 0.47, 1.2], (count, 1), p=[0.3, 0.35, 0.25, 0.1]))
        anywhere = (rng.random(count) < 0.14) | ~augmentation.grid.contains(centres)
        centres[anywhere] = augmentation.anywhere(anywhere.sum())
        frames = sighting.frame @ augmentation.frames(count, 8, 0.08)
        offsets = augmentation.unwarped(offsets_in(frames, centres, goal)[:, 0])
        # Seen from a wrong side, the scan stands in for anatomy that the training set does not show.
        strange = rng.random(count) < 0.08
        frames[strange] = frames[strange] @ rng.choice(_WRONG_SIDES, strange.sum())
        offsets[strange] = 10 * reach
        return probe.read(sighting.scan, centres, frames, augmentation=augmentation), offsets / (reach / 2)

    def loss(outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        reaches = np.sqrt(np.einsum("ni,ni->n", offsets, offsets))[:, None] / 2
        votes = vote_gradient(outputs[:, :4], offsets) * (reaches < 1.6)
        return np.hstack([votes, sigmoid(outputs[:, 4:]) - np.clip(2.5 - 1.5 * reaches, 0, 1)])

    network = train_network(supply_from(seen, draw, rng), loss, (64, 48), 5, samples, rng, batch=384)
    net = PointNet(probe, network, reach)
    shown = list({id(s.scan): s for s in reversed(seen) if np.isfinite(s.position[0])}.values())[:10]
    piles = [net.piles(s.scan, s.position + reach * _NEAR @ s.frame.T, s.frame)[1].max(initial=1e-9) for s in shown]
    return replace(net, usual_pile=float(np.median(piles)))
