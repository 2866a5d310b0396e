"""Platt scaling: a logistic curve from a score to a probability."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from anatomark.runtime.registry import stored

_NEWTON_STEPS = 25


@stored("sigmoid")
@dataclass(frozen=True)
class PlattScaling:
    slope: float
    offset: float

    @classmethod
    def fit(cls, scores: np.ndarray, truth: np.ndarray) -> "PlattScaling":
        """Fit to `scores` (n,) that come from samples the scorer was not trained on. The order of scores is kept."""
        true, false = truth.sum(), (~truth).sum()
        # Platt's softened targets keep the fit finite when the classes do not overlap.
        targets = np.where(truth, (true + 1) / (true + 2), 1 / (false + 2))
        centre, spread = (scores.mean(), scores.std() or 1.0) if len(scores) else (0.0, 1.0)
        line = _logistic_line((scores - centre) / spread, targets, np.zeros(2), np.zeros(2))
        slope, offset = line if line[0] > 0.01 else (0.01, np.log((true + 1) / (false + 1)))
        return cls(float(slope / spread), float(offset - slope * centre / spread))

    @classmethod
    def adjust(cls, log_odds: np.ndarray, truth: np.ndarray) -> "PlattScaling":
        """Fit to scores that are rough `log_odds` already. With few failures to learn from, they change little."""
        return cls(*_logistic_line(log_odds, truth, np.array([1.0, 0.0]), np.array([10.0, 1.0])).tolist())

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.slope * scores + self.offset)


def _logistic_line(scores: np.ndarray, targets: np.ndarray, prior: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The likeliest slope and offset, given a Gaussian `prior` on each, by Newton steps of bounded length."""
    design, line = np.column_stack([scores, np.ones(len(scores))]), prior.copy()
    for _ in range(_NEWTON_STEPS):
        chances = expit(design @ line)
        curvature = (design.T * (chances * (1 - chances))) @ design + np.diag(precision + 1e-3)
        line += np.clip(np.linalg.solve(curvature, design.T @ (targets - chances) + precision * (prior - line)), -1, 1)
    return line
