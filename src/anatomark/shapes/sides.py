"""Telling left specimens from right ones, by their corresponding points alone."""

import numpy as np

from anatomark.geometry.transforms import REFLECTION, Similarity, procrustes
from anatomark.shapes.model import fixes_pose

_HANDED = 2.0  # how many times the squared misfit of most cases grows on mirroring, unless they are nearly flat
_CLEARER = 1.1  # the same for one case
_MOST_POINTS, _CASES_IN_MEAN = 300, 40
_ROUNDS = 2


def mirror_images(shapes: np.ndarray, mean: np.ndarray | None = None) -> np.ndarray:
    """Which of `shapes` (cases, points, 3) are of the other side than `mean`, or without it than most of them.

    NaN points are left out. A nearly flat shape is its own mirror image, so it has no side.
    """
    few = slice(None, None, shapes.shape[1] // _MOST_POINTS + 1)
    shapes = shapes[:, few]
    if mean is not None:
        return _gains(shapes, mean[few]) > _HANDED
    gains = _gains(shapes, shapes[np.isfinite(shapes[..., 0]).sum(axis=1).argmax()])
    for _ in range(_ROUNDS):
        alike = mirrored(shapes, gains > 1)[[fixes_pose(shape) for shape in shapes]]
        alike = alike[:: len(alike) // _CASES_IN_MEAN + 1]
        if not len(alike):
            break
        gains = _gains(shapes, np.where(np.isfinite(alike).any(axis=0), procrustes(alike)[0], np.nan))
    if np.median(np.maximum(gains, 1 / gains)) < _HANDED:
        return np.zeros(len(shapes), bool)
    balance = np.count_nonzero(gains > _CLEARER) - np.count_nonzero(gains < 1 / _CLEARER)
    return (1 / gains if balance > 0 or (balance == 0 and gains[0] > 1) else gains) > _CLEARER


def mirrored(shapes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`shapes` with the `chosen` ones reflected from left to right. Doing it twice undoes it."""
    return shapes * np.where(chosen[:, None, None], REFLECTION.diagonal(), 1) if chosen.any() else shapes


def _gains(shapes: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """How many times smaller each shape's squared misfit to `mean` becomes on mirroring it."""

    def misfit(points: np.ndarray, target: np.ndarray) -> float:
        squares = np.sum((Similarity.fit(points, target).apply(points) - target) ** 2)
        return float(squares / np.sum(target.var(axis=0) * len(target))) + 1e-9

    gains = np.ones(len(shapes))
    for n, shape in enumerate(shapes):
        if fixes_pose(shape + 0 * mean):
            known = np.isfinite(shape[:, 0] + mean[:, 0])
            gains[n] = misfit(shape[known], mean[known]) / misfit(shape[known] @ REFLECTION, mean[known])
    return gains
