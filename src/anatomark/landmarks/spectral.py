"""Spectral clustering (Ng, Jordan and Weiss) that finds its own number of clusters (Zelnik-Manor and Perona)."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from scipy.linalg import polar, qr

_NEIGHBOUR = 7
_CLOSE_TO_BEST = 0.001
_ANGLES = np.linspace(-1, 1, 17)
_ANGLE_RANGES = np.pi / 4 * np.array([1, 0.5, 0.1, 0.02])
_TINY = 1e-12


def local_similarity(distances: np.ndarray) -> np.ndarray:
    """exp(-D_ij / (sigma_i sigma_j)) for squared distances D (n, n); sigma_i is the distance to a near neighbour."""
    neighbour = min(_NEIGHBOUR, max(1, len(distances) // 4), len(distances) - 1)
    # Exact copies would otherwise have no scale at all.
    scales = np.sqrt(np.maximum(np.sort(distances, axis=1)[:, neighbour], 1e-3 * distances.mean() + _TINY))
    return np.exp(-distances / np.outer(scales, scales))


def spectral_clusters(similarity: np.ndarray, counts: Iterable[int] = range(2, 7)) -> np.ndarray:
    """A cluster for each row of the symmetric `similarity` (n, n), numbered from 0 by falling size.

    The number of clusters is the largest of `counts` whose `alignment` is close to the best. Counts above n / 2 are
    not tried, as single points always align; if none is left, there is one cluster.

    >>> points = np.array([0.0, 1, 3, 20, 21, 24, 25])
    >>> spectral_clusters(local_similarity((points[:, None] - points) ** 2), [2]).tolist()
    [1, 1, 1, 0, 0, 0, 0]
    """
    possible = sorted(k for k in counts if 1 <= k <= len(similarity) / 2)
    if not possible:
        return np.zeros(len(similarity), int)
    affinity = np.maximum(similarity, _TINY) * (1 - np.eye(len(similarity)))
    degrees = affinity.sum(axis=1)
    vectors = np.linalg.eigh(affinity / np.sqrt(np.outer(degrees, degrees)))[1][:, ::-1]
    scores = [alignment(vectors[:, :k]) for k in possible]
    count = max(k for k, score in zip(possible, scores, strict=True) if score >= max(scores) - _CLOSE_TO_BEST)
    return by_size(_k_means(_unit_rows(vectors[:, :count])))


def alignment(vectors: np.ndarray) -> float:
    """1 - (J / n - 1) / k at the rotation of `vectors` (n, k) that minimises J = sum_ij Z_ij^2 / max_j Z_ij^2.

    It is 1 when each row can be turned onto one axis.
    """
    rows = _unit_rows(vectors)
    n, k = rows.shape
    rows = rows @ polar(_spread_rows(rows).T)[0]
    for reach in _ANGLE_RANGES:
        cos, sin = np.cos(reach * _ANGLES)[:, None], np.sin(reach * _ANGLES)[:, None]
        for i, j in combinations(range(k), 2):
            first, second = cos * rows[:, i] - sin * rows[:, j], sin * rows[:, i] + cos * rows[:, j]
            others = np.abs(rows[:, [c for c in range(k) if c not in (i, j)]]).max(axis=1, initial=_TINY)
            best = (np.maximum(np.maximum(abs(first), abs(second)), others) ** -2).sum(axis=1).argmin()
            rows[:, i], rows[:, j] = first[best], second[best]
    cost = ((rows**2).sum(axis=1) / (rows**2).max(axis=1, initial=_TINY)).sum()
    return float(1 - (cost / n - 1) / k)


def by_size(labels: np.ndarray) -> np.ndarray:
    """The same clusters, numbered from 0 by falling size and then by their first member."""
    _, first, dense, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[dense]


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _TINY)


def _spread_rows(rows: np.ndarray) -> np.ndarray:
    """k of the rows (n, k), as near to perpendicular as a greedy choice finds."""
    return rows[qr(rows.T, mode="r", pivoting=True)[1][: rows.shape[1]]]


def _k_means(rows: np.ndarray) -> np.ndarray:
    from scipy.cluster.vq import kmeans, vq

    return vq(rows, kmeans(rows, _spread_rows(rows), thresh=_TINY)[0])[0]
