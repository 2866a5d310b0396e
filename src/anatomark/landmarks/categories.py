"""Sorting the training scans by how one landmark's surroundings are shaped."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from anatomark.landmarks.detector import LandmarkExample
from anatomark.landmarks.patches import PATCH_SIDE, landmark_patches, search_step
from anatomark.landmarks.spectral import by_size, local_similarity, spectral_clusters
from anatomark.learning.context import Context
from anatomark.registration import symmetric_demons
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers, single_threaded

_SUBJECTS_A_CATEGORY = 4
_TASK_VOXELS = 2**17


@dataclass(frozen=True, eq=False)
class Categories:
    """The appearance categories of one landmark. It holds the subjects' voxels, so it is never part of a model.

    `labels` (examples,) numbers the categories from 0 by falling size, and is -1 where the landmark is not present.
    `patches` (examples, side, side, side) is NaN there; its voxels are `step` mm apart along the anatomy's axes.
    `similarity` (m, m) is between the examples listed in `compared` (m,). `midways[n]` is the midway image of the two
    examples `pairs[n]`, for every compared pair that shares a category.
    """

    labels: np.ndarray
    patches: np.ndarray
    step: float
    compared: np.ndarray
    similarity: np.ndarray
    pairs: np.ndarray
    midways: np.ndarray

    @property
    def count(self) -> int:
        return int(self.labels.max(initial=-1)) + 1

    def members(self, category: int) -> np.ndarray:
        """The indices of the examples in `category`."""
        return np.flatnonzero(self.labels == category)


@single_threaded()
def categorize(
    examples: Sequence[LandmarkExample],
    landmark_index: int,
    context: Context,
    *,
    counts: Iterable[int] = range(2, 7),
    most: int = 50,
    side: int = PATCH_SIDE,
    step: float | None = None,
    demons: Mapping[str, Any] | None = None,
) -> Categories:
    """Register the landmark's patches in pairs and cluster them into one of `counts` categories.

    Beyond the smallest count, only those are tried that leave four subjects a category on average.
    At most `most` examples are compared with each other. Each further one joins the category whose most typical
    member is nearest, so the work grows only linearly. Patches have `side`^3 voxels, `step` mm apart (by default
    the detectors' own step), and `demons` holds options of `symmetric_demons`.
    """
    if most < 1 or side < 2:
        raise AnatomarkError("categorising needs `most` of at least 1 and a patch side of at least 2")
    step = step or search_step(context)
    present = np.flatnonzero([example.present[landmark_index] for example in examples])
    patches = np.full((len(examples), side, side, side), np.nan, np.float32)
    patches[present] = landmark_patches([examples[n] for n in present.tolist()], landmark_index, step, side)
    compared = np.sort(context.rng("categories", landmark_index).permutation(present)[:most])
    pairs = np.array(list(combinations(compared, 2)), int).reshape(-1, 2)
    between, midways = register_pairs(patches, pairs, context.workers, demons)
    distances = np.zeros((len(compared), len(compared)))
    distances[np.triu_indices(len(compared), 1)] = between
    distances += distances.T
    similarity = local_similarity(distances) if len(pairs) else np.ones_like(distances)

    labels = np.full(len(examples), -1)
    # With few subjects the alignment score favours splitting them into twos and threes.
    counts, subjects = sorted(counts), len({examples[n].group for n in compared})
    affordable = [*counts[:1], *(k for k in counts[1:] if k * _SUBJECTS_A_CATEGORY <= subjects)]
    labels[compared] = spectral_clusters(similarity, affordable)
    if len(others := np.setdiff1d(present, compared)):
        typical = compared[_medoids(distances, labels[compared])]
        to_typical = np.array([(other, medoid) for other in others for medoid in typical])
        reach = register_pairs(patches, to_typical, context.workers, demons)[0]
        labels[others] = labels[typical[reach.reshape(len(others), -1).argmin(axis=1)]]
        labels[present] = by_size(labels[present])
    alike = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    return Categories(labels, patches, step, compared, similarity, pairs[alike], midways[alike])


def register_pairs(
    patches: np.ndarray, pairs: np.ndarray, workers: Workers, demons: Mapping[str, Any] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The distance (pairs,) and midway image (pairs, i, j, k) for each row of `pairs`, two indices into `patches`."""
    if not len(pairs):
        return np.zeros(0), patches[:0]
    size = max(1, _TASK_VOXELS // patches[0].size)
    # A task holds only the patches it needs, as it may be sent to another machine.
    tasks = [[(patches[a], patches[b]) for a, b in pairs[n : n + size]] for n in range(0, len(pairs), size)]
    distances, midways = zip(*workers.spread(partial(_register, options=dict(demons or {})), tasks), strict=True)
    return np.concatenate(distances), np.concatenate(midways)


def _register(pairs: list[tuple[np.ndarray, np.ndarray]], options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    fits = [symmetric_demons(a, b, **options) for a, b in pairs]
    return np.array([fit.distance for fit in fits]), np.array([fit.midway for fit in fits])


def _medoids(distances: np.ndarray, labels: np.ndarray) -> list[int]:
    clusters = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [cluster[distances[np.ix_(cluster, cluster)].sum(axis=1).argmin()] for cluster in clusters]
