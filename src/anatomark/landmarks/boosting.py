"""MadaBoost (Domingo and Watanabe) on decision stumps."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored

_BINS = 32
_LEAST_ERROR = 0.01


@stored("stumps")
@dataclass(frozen=True, eq=False)
class Stumps:
    """Stump n votes `votes[n]` where feature `features[n]` is above `thresholds[n]`, and the opposite elsewhere."""

    features: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray

    def score(self, samples: np.ndarray) -> np.ndarray:
        """F(x) for each row of `samples` (n, features); positive for the true class."""
        return np.where(samples[:, self.features] > self.thresholds, 1.0, -1.0) @ self.votes


@dataclass(frozen=True, eq=False)
class Round:
    """One stump, and the samples' weights after it, before they are normalised."""

    feature: int
    threshold: float
    vote: float
    weights: np.ndarray


def madaboost(
    samples: np.ndarray, truth: np.ndarray, rng: np.random.Generator, *, rounds: int = 100, share: float = 1.0
) -> Stumps:
    """Boost `rounds` stumps to tell the rows of `samples` (n, features) where `truth` (n,) holds from the others.

    Each round looks at a random `share` of the features.
    """
    steps = [(r.feature, r.threshold, r.vote) for r in islice(madaboost_rounds(samples, truth, rng, share), rounds)]
    features, thresholds, votes = np.array(steps).reshape(-1, 3).T
    return Stumps(features.astype(int), thresholds.astype(np.float32), votes)


def madaboost_rounds(
    samples: np.ndarray, truth: np.ndarray, rng: np.random.Generator, share: float = 1.0
) -> Iterator[Round]:
    """MadaBoost, one round at a time. Each class starts with half the weight; one class alone yields nothing."""
    if truth.all() or not truth.any():
        return
    signs = np.where(truth, 1.0, -1.0)
    start = 0.5 / np.where(truth, truth.sum(), (~truth).sum())
    columns = np.ascontiguousarray(samples.T, np.float32)
    edges = _edges(columns, truth)
    bins = _binned(columns, edges)
    weights, scores = start, np.zeros(len(truth))
    while True:
        offered = rng.permutation(len(columns))[: max(1, round(share * len(columns)))]
        feature, edge, agreement = _best_stump(bins, offered, signs * weights / weights.sum())
        error = max((1 - abs(agreement)) / 2, _LEAST_ERROR)
        vote = float(np.sign(agreement) * np.log((1 - error) / error) / 2)
        scores += np.where(bins[feature] > edge, vote, -vote)
        # The cap is all that sets MadaBoost apart from AdaBoost. The floor keeps the sum above zero.
        weights = start * np.exp(-np.clip(signs * scores, 0, 500))
        yield Round(feature, float(edges[feature, edge]), vote, weights)


def _edges(columns: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(features, bins - 1) thresholds to try: quantiles of each class, so that a rare class is resolved as well."""
    edges = []
    for members, count in ((truth, _BINS // 2), (~truth, _BINS // 2 - 1)):
        ordered = np.sort(columns[:, members], axis=1)
        edges.append(ordered[:, np.linspace(0, ordered.shape[1] - 1, count + 1).round().astype(int)])
    marks = np.sort(np.hstack(edges), axis=1)
    return np.ascontiguousarray((marks[:, :-2] + marks[:, 1:-1]) / 2)


@kernel
def _binned(columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.zeros(columns.shape, np.uint8)
    for feature in range(len(columns)):
        values, counts = columns[feature], bins[feature]
        for edge in edges[feature]:
            for n in range(len(values)):
                counts[n] += np.uint8(values[n] > edge)
    return bins


@kernel
def _best_stump(bins: np.ndarray, offered: np.ndarray, pulls: np.ndarray) -> tuple[int, int, float]:
    """The feature and edge whose stump has the largest |sum of pull * answer|, and that sum."""
    best_feature, best_edge, best = offered[0], 0, 0.0
    total = pulls.sum()
    sums = np.empty(_BINS)
    for feature in offered:
        sums[:] = 0
        row = bins[feature]
        for n in range(len(pulls)):
            sums[row[n]] += pulls[n]
        agreement = total
        for edge in range(_BINS - 1):
            agreement -= 2 * sums[edge]
            if abs(agreement) > abs(best):
                best_feature, best_edge, best = feature, edge, agreement
    return best_feature, best_edge, best
