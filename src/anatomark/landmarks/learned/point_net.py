"""The default detector, and the sub-voxel refinement after any detector: one small network for each landmark."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from anatomark.geometry import Scan
from anatomark.geometry.sampling import ball_pattern
from anatomark.geometry.transforms import random_rotations, rotation_angle
from anatomark.landmarks.detector import Candidates, LandmarkExample
from anatomark.landmarks.learned.votes import mean_vote, offsets_in, piled, read_votes, vote_gradient
from anatomark.learning.augmentation import Augmentation, Strengths, supply_from
from anatomark.learning.network import Network, train_network
from anatomark.learning.probe import Probe
from anatomark.runtime.registry import stored

_WRONG_SIDES = Rotation.create_group("O").as_matrix()
_WRONG_SIDES = _WRONG_SIDES[rotation_angle(_WRONG_SIDES) > 100]  # a cube's turns of 120 and 180 degrees
_ball = lru_cache(ball_pattern)


@stored("point-net-settings")
@dataclass(frozen=True)
class PointNetSettings:
    """How a landmark's network is read. Lengths are in reaches."""

    vote_unit: float = 0.5  # of the network's offsets, which keeps them near one
    near_step: float = 3 / 7  # between the probes of a search, so that dozens see the landmark
    near_side: int = 7  # probes across a search: enough to cover the locator's error
    far_step: float = 1 / 2.2  # a wide search is sparser, for speed
    far_side: int = 17  # and covers a landmark that the locator has lost
    pile_width: float = 0.15  # about the scatter of good votes
    even_odds: float = 0.25  # the share of a usual pile at which a candidate is as likely right as wrong
    most_votes: int = 200  # the strongest are piled, as the work grows with their square
    least_share_in_view: float = 0.4  # near the scan's edge fewer probes vote, which is made up for this far
    most_candidates: int = 10  # weaker piles are never chosen
    voter_pairs: int = 24  # probes that refine a position, opposite each other so that their mean pulls nowhere
    voter_degrees: float = 4  # each is turned a little, so that their errors differ
    first_spread: float = 0.16  # of the voters: the same in every scan, so that errors can be compared
    least_spread: float = 0.05  # a sharp landmark is best judged from close by
    most_spread: float = 0.3  # and a vague one from all of its surroundings
    sharp_voxels: float = 1.5  # the error of a sharp landmark
    spread_per_error: float = 3  # how fast the spread grows with the error beyond that

    def search_pattern(self, *, far: bool = False) -> np.ndarray:
        return self.far_step * _ball(self.far_side) if far else self.near_step * _ball(self.near_side)


@dataclass(frozen=True)
class PointNetTraining:
    """What a landmark's network learns from. Lengths are in reaches."""

    hidden: tuple[int, ...] = (64, 48)  # small, as there may be a thousand of them
    batch: int = 384
    spreads: tuple[float, ...] = (0.07, 0.2, 0.47, 1.2)  # of probes around the landmark, from refining to searching
    spread_shares: tuple[float, ...] = (0.3, 0.35, 0.25, 0.1)  # most go where precision is needed
    anywhere: float = 0.14  # the share drawn from the whole view, to learn what is not the landmark
    wrong_side: float = 0.08  # the share turned over, to stand in for anatomy that the training set does not show
    farthest_vote: float = 1.6  # further probes cannot see the landmark, and learn only to say so
    crop: float = 0.3  # the chance of a narrower view, so that a landmark near the edge is still found
    degrees: float = 8  # turns of a probe: about the error of the located axes
    stretch: float = 0.08  # about how much patients' sizes differ
    outside: float = -0.25  # what a probe reads beyond the scan's edge
    strengths: Strengths = Strengths()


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
    settings: PointNetSettings = PointNetSettings()

    def candidates(self, scan: Scan, around: np.ndarray, rotation: np.ndarray, *, far: bool = False) -> Candidates:
        """The places where the votes of probes near `around`, or also `far` from it, pile up."""
        settings = self.settings
        centres = around + self.reach * settings.search_pattern(far=far) @ rotation.T
        positions, piles = self.piles(scan, centres, rotation)
        piles *= (settings.far_step / settings.near_step) ** 3 if far else 1
        likelihoods = piles / (piles + settings.even_odds * self.usual_pile)
        return Candidates.ranked(positions, likelihoods, keep=settings.most_candidates)

    def piles(self, scan: Scan, centres: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The peaks among the votes of probes at `centres`, and the weight of votes at each."""
        centres = centres[scan.grid.contains(centres)]
        if not len(centres):
            return centres, np.empty(0)
        votes, errors, nearness = self._votes(scan, centres, rotation)
        width = self.settings.pile_width * self.reach
        weights = nearness / (1 + (3 * errors / width) ** 2)
        strongest = np.argsort(-weights, kind="stable")[: self.settings.most_votes]
        positions, piles = piled(votes[strongest], weights[strongest], width)
        share_in_view = np.clip(0.5 + scan.grid.depth(positions) / self.reach, self.settings.least_share_in_view, 1)
        return positions, piles / share_in_view

    def refine(self, scan: Scan, position: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean vote of probes scattered around `position`, and its rough standard error in mm.

        The error is that of the second of three rounds, whose spread is the same in every scan.
        """
        settings = self.settings
        voters, turns = _voters(settings.voter_pairs, settings.voter_degrees)
        spread, errors = settings.first_spread * self.reach, []
        voters, frames = voters @ rotation.T, rotation @ turns
        for _round in range(3):
            centres = position + spread * voters
            votes, doubts, _ = self._votes(scan, centres, frames)
            position, error = mean_vote(votes, doubts, scan.grid.contains(centres) + 1e-3)
            errors.append(error)
            if len(errors) == 2:
                wanted = settings.spread_per_error * (errors[1] - settings.sharp_voxels * scan.voxel)
                spread = min(max(wanted, settings.least_spread * self.reach), settings.most_spread * self.reach)
        return position, errors[1]

    def _votes(self, scan: Scan, centres: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        outputs = self.network(self.probe.read(scan, centres, frames))
        votes, errors = read_votes(outputs[:, None], centres, frames, self.reach * self.settings.vote_unit)
        return votes[:, 0], errors[:, 0], expit(outputs[:, 4])


@lru_cache
def _voters(pairs: int, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """Offsets (2 * pairs, 3) of unit spread, and a turn for each. They are the same in every run."""
    offsets = np.random.default_rng(0).standard_normal((pairs, 3))
    return np.r_[offsets, -offsets], random_rotations(np.random.default_rng(1), 2 * pairs, degrees)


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
    seen: Sequence[Sighting],
    scatter: float,
    samples: float,
    voxel: float,
    extent: float,
    rng: np.random.Generator,
    plan: PointNetTraining = PointNetTraining(),
) -> PointNet:
    """`scatter` is how far this landmark strays, in mm, from where the others would put it."""
    settings = PointNetSettings()
    reach = max(float(np.clip(5 * scatter, extent / 20, extent / 6)), 5 * voxel)
    # Probes see less than the reach, so that each judges by the parts near it and not by one subject's whole layout.
    ratio = reach / 4.5 / voxel
    steps = voxel * np.geomspace(1, max(ratio, 5.5), int(np.clip(1 + np.ceil(np.log(ratio) / np.log(2.6)), 3, 5)))
    probe = Probe((ball_pattern(5),) * len(steps), tuple(steps.tolist()), outside=plan.outside)

    def draw(sighting: Sighting, count: int) -> tuple[np.ndarray, np.ndarray]:
        augmentation = Augmentation(rng, sighting.scan, reach, crop=plan.crop, strengths=plan.strengths)
        goal = np.nan_to_num(sighting.position, nan=1e6)
        centres = rng.normal(goal, reach * rng.choice(plan.spreads, (count, 1), p=plan.spread_shares))
        anywhere = (rng.random(count) < plan.anywhere) | ~augmentation.grid.contains(centres)
        centres[anywhere] = augmentation.anywhere(anywhere.sum())
        frames = sighting.frame @ augmentation.frames(count, plan.degrees, plan.stretch)
        offsets = augmentation.unwarped(offsets_in(frames, centres, goal)[:, 0])
        strange = rng.random(count) < plan.wrong_side
        frames[strange] = frames[strange] @ rng.choice(_WRONG_SIDES, strange.sum())
        offsets[strange] = 10 * reach
        return probe.read(sighting.scan, centres, frames, augmentation=augmentation), offsets / (
            reach * settings.vote_unit
        )

    def loss(outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        reaches = np.sqrt(np.einsum("ni,ni->n", offsets, offsets))[:, None] * settings.vote_unit
        votes = vote_gradient(outputs[:, :4], offsets) * (reaches < plan.farthest_vote)
        return np.hstack([votes, expit(outputs[:, 4:]) - np.clip(2.5 - 1.5 * reaches, 0, 1)])

    network = train_network(supply_from(seen, draw, rng), loss, plan.hidden, 5, samples, rng, batch=plan.batch)
    net = PointNet(probe, network, reach, settings=settings)
    shown = list({id(s.scan): s for s in reversed(seen) if np.isfinite(s.position[0])}.values())[:10]
    search = reach * settings.search_pattern()
    piles = [net.piles(s.scan, s.position + search @ s.frame.T, s.frame)[1].max(initial=1e-9) for s in shown]
    return replace(net, usual_pile=float(np.median(piles)))
