"""Detector ensembles: the baseline, and one more detector for each appearance category (Hanaoka et al. 2012)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from anatomark.landmarks.baseline import train_pca_boost
from anatomark.landmarks.categories import Categories, categorize
from anatomark.landmarks.detector import LandmarkExample
from anatomark.landmarks.members import Curriculum, Lesson, MemberTrainer, MergedDetector
from anatomark.landmarks.patches import search_step
from anatomark.learning.context import Context
from anatomark.runtime.workers import single_threaded

FEWEST_SUBJECTS = 3
_MOST_COMPARED = 50
_FEWEST_COMPARED = 12
_MOST_MIDWAYS = 300


@single_threaded()
def train_ensemble(
    examples: Sequence[LandmarkExample],
    context: Context,
    *,
    member: MemberTrainer = train_pca_boost,
    counts: Iterable[int] = range(2, 7),
    midways: bool = True,
    step: float | None = None,
    categorizer: Callable[..., Categories] = categorize,
) -> MergedDetector:
    """For each landmark, train `member` on all examples and on each category, with the midway images of its pairs.

    `counts` are the numbers of categories to choose from, and `categorizer` is `categorize` or a variant of it.
    A category of fewer than three subjects gets no detector: it could hardly be calibrated, and would store what
    they look like.
    """
    curriculum = Curriculum(examples, context, step or search_step(context))
    most = max(_FEWEST_COMPARED, round(_MOST_COMPARED * context.effort**0.5))
    counts = tuple(counts)

    def lessons_of(landmark: int) -> list[Lesson]:
        showing = curriculum.showing(landmark)
        lessons = [curriculum.lesson(landmark, showing)]
        chosen = showing[:most]
        found = categorizer(
            [examples[n] for n in chosen],
            landmark,
            context,
            counts=counts,
            most=most,
            step=curriculum.step,
        )
        categories = {n: chosen[found.members(n)] for n in range(found.count)}
        for category, own in _large_enough(categories, showing, curriculum.groups).items():
            lesson = curriculum.lesson(landmark, own)
            if midways:
                inside = np.flatnonzero(found.labels[found.pairs[:, 0]] == category)
                kept = context.rng("midways", landmark, category).permutation(inside)[:_MOST_MIDWAYS]
                lesson = replace(
                    lesson,
                    patches=np.concatenate([lesson.patches, found.midways[kept]]),
                    sources=np.concatenate([lesson.sources, curriculum.groups[chosen[found.pairs[kept]]]]),
                )
            lessons.append(lesson)
        return lessons

    return curriculum.train(member, lessons_of)


def _large_enough(categories: dict[int, np.ndarray], showing: np.ndarray, groups: np.ndarray) -> dict[int, np.ndarray]:
    """The categories, each a list of examples, that get a detector; `showing` lists all that the first one learns."""
    kept = {n: own for n, own in categories.items() if len(set(groups[own])) >= FEWEST_SUBJECTS}
    if kept:
        left_over = np.setdiff1d(showing, np.concatenate(list(kept.values())))
        if len(set(groups[left_over])) < FEWEST_SUBJECTS:
            # The categories' means, taken from the mean of all, would otherwise leave the patches of these few.
            kept[min(kept)] = np.r_[kept[min(kept)], left_over]
    return kept
