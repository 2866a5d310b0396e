"""How well candidate lists find one landmark, over all likelihood thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.landmarks.detector import Candidates
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True, eq=False)
class RocCurve:
    """One point for each of the falling `thresholds`, the first of which is infinite.

    `sensitivity` is the share of present landmarks that have a correct candidate at least that likely, so it ends
    below 1 if a list misses its landmark, and several correct candidates count once. `false_rate` is the share of
    all false candidates that are at least that likely, and `false_per_scan` their number for each scan.
    """

    thresholds: np.ndarray
    sensitivity: np.ndarray
    false_rate: np.ndarray
    false_per_scan: np.ndarray

    @property
    def auc(self) -> float:
        return float(np.trapezoid(np.r_[self.sensitivity, self.sensitivity[-1]], np.r_[self.false_rate, 1]))


def roc_curve(
    candidate_lists: Sequence[Candidates], truths: Sequence[np.ndarray | None] | np.ndarray, tolerance: float
) -> RocCurve:
    """The curve for one list and one true position (3,) a scan. A candidate within `tolerance` mm is correct.

    A truth of None or NaN says that the landmark is not in that scan, so all its candidates are false.

    >>> found = Candidates(np.array([[50.0, 0, 0], [1, 0, 0], [90, 0, 0]]), np.array([0.9, 0.5, 0.1]))
    >>> roc_curve([found], [np.zeros(3)], tolerance=20).auc
    0.5
    """
    positions = [np.full(3, np.nan) if truth is None else np.asarray(truth, float) for truth in truths]
    if len(positions) != len(candidate_lists) or any(position.shape != (3,) for position in positions):
        raise AnatomarkError("an ROC curve needs one true position of three coordinates for each candidate list")
    present = sum(np.isfinite(position).all() for position in positions)
    if not present or not tolerance > 0:
        raise AnatomarkError("an ROC curve needs a tolerance above 0 and at least one scan that holds the landmark")
    hits: list[float] = []
    false: list[float] = []
    for found, position in zip(candidate_lists, positions, strict=True):
        correct = np.linalg.norm(found.positions - position, axis=1) <= tolerance
        false.extend(found.likelihoods[~correct])
        if correct.any():
            hits.append(found.likelihoods[correct].max())
    thresholds = np.r_[np.inf, np.unique([*hits, *false])[::-1]]
    found_count, false_count = _reaching(hits, thresholds), _reaching(false, thresholds)
    return RocCurve(thresholds, found_count / present, false_count / max(len(false), 1), false_count / len(positions))


def _reaching(likelihoods: list[float], thresholds: np.ndarray) -> np.ndarray:
    return len(likelihoods) - np.searchsorted(np.sort(likelihoods), thresholds)
