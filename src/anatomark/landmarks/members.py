"""Detectors of one landmark: what they learn from, and how several of them make one `Detector`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from anatomark.geometry import Scan
from anatomark.landmarks.detector import Candidates, LandmarkExample, Location
from anatomark.landmarks.patches import PATCH_SIDE, landmark_patches
from anatomark.landmarks.view import View
from anatomark.learning.context import Context
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import single_threaded

_SCANS_SEARCHED = 40
_FEWEST_SEARCHED = 6
_MOST_PATCHES = 200


class Member(Protocol):
    def find(self, view: View) -> Candidates:
        """Candidates for one landmark, whose likelihoods are probabilities, so that lists can be merged."""


@dataclass(frozen=True, eq=False)
class Lesson:
    """What one member learns from.

    `views` are whole scans, with the landmark at `positions` (views, 3), NaN where it is known to be absent, and the
    subjects `groups` (views,). Those that show the appearance this member is for come first.
    `patches` (n, side, side, side) show that appearance, centred and at the views' step; `sources` (n, 2) names the
    two subjects of a midway image, or one subject twice.
    """

    views: tuple[View, ...]
    positions: np.ndarray
    groups: np.ndarray
    patches: np.ndarray
    sources: np.ndarray
    effort: float


MemberTrainer = Callable[[Lesson, np.random.Generator], Member]


@stored("merged-detector")
@dataclass(frozen=True, eq=False)
class MergedDetector:
    """For each landmark, runs all of its `members`, joins their lists and keeps the `keep` likeliest candidates."""

    members: tuple[tuple[Member, ...], ...]
    step: float
    keep: int = 100

    @single_threaded()
    def detect(self, scan: Scan, location: Location) -> list[Candidates]:
        view = View(scan, location.rotation, self.step)
        return [self.merge([member.find(view) for member in members]) for members in self.members]

    def merge(self, lists: Sequence[Candidates]) -> Candidates:
        positions = np.concatenate([np.zeros((0, 3)), *(found.positions for found in lists)])
        likelihoods = np.concatenate([np.zeros(0), *(found.likelihoods for found in lists)])
        return Candidates.ranked(positions, likelihoods, self.keep)


class Curriculum:
    """Makes lessons of bounded size from a training set of any size, and trains members on them."""

    def __init__(self, examples: Sequence[LandmarkExample], context: Context, step: float) -> None:
        self.examples, self.context, self.step = examples, context, step
        self.views = [View(example.scan, example.rotation, step) for example in examples]
        self.groups = np.array([example.group for example in examples])
        self.positions = np.array([example.positions for example in examples])
        self.present = np.array([example.present for example in examples])
        self.missing = np.array([example.missing for example in examples])
        self.most_searched = max(_FEWEST_SEARCHED, round(_SCANS_SEARCHED * context.effort))
        # One order for all lessons, so that they search the same scans and share the work of preparing them.
        # Each subject's first scan comes before anyone's second.
        order = context.rng("curriculum").permutation(len(examples))
        firsts = order[np.sort(np.unique(self.groups[order], return_index=True)[1])]
        self.order = np.r_[firsts, order[~np.isin(order, firsts)]]

    def showing(self, landmark: int) -> np.ndarray:
        """The indices of the examples in which `landmark` is present."""
        return self.order[self.present[self.order, landmark]]

    def lesson(self, landmark: int, own: np.ndarray) -> Lesson:
        """The lesson on the appearance of `landmark` in the examples with the indices `own`."""
        own = self.order[np.isin(self.order, own)][:_MOST_PATCHES]
        annotated = self.order[(self.present | self.missing)[self.order, landmark]]
        first = own[: max(self.most_searched * 3 // 4, 1)]
        searched = np.r_[first, annotated[~np.isin(annotated, first)]][: self.most_searched]
        return Lesson(
            views=tuple(self.views[n] for n in searched),
            positions=self.positions[searched, landmark],
            groups=self.groups[searched],
            patches=landmark_patches([self.examples[n] for n in own], landmark, self.step, PATCH_SIDE),
            sources=self.groups[np.column_stack([own, own])],
            effort=self.context.effort,
        )

    def train(self, trainer: MemberTrainer, lessons_of: Callable[[int], list[Lesson]]) -> MergedDetector:
        """A member for each of the lessons that `lessons_of(landmark)` gives."""

        def members(landmark: int) -> tuple[Member, ...]:
            lessons = lessons_of(landmark) if self.present[:, landmark].any() else []
            tasks = [partial(trainer, each, self.context.rng("member", landmark, n)) for n, each in enumerate(lessons)]
            return tuple(self.context.workers.together(*tasks))

        return MergedDetector(tuple(self.context.workers.map(members, range(self.present.shape[1]))), self.step)
