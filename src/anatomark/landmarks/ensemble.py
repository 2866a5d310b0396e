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

FEWEST_SUBJECTS = 3
_MOST_COMPARED = 50
_FEWEST_COMPARED = 12
_MOST_MIDWAYS = 300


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
        for category in range(found.count):
            own = chosen[found.members(category)]
            if len(np.unique(curriculum.groups[own])) < FEWEST_SUBJECTS:
                continue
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
