"""How much worse than usual a placed landmark looks, by several signs together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.landmarks.placing import Placement
from anatomark.runtime.registry import stored

# About how each sign varies on scans and surfaces, which counts as this many more observations of it.
_TYPICAL_SPREADS, _TYPICAL_WEIGHT = np.array([0.18, 0.3, 0.3]), 30


@stored("suspicion-scale")
@dataclass(frozen=True, eq=False)
class SuspicionScale:
    """The signs are that a landmark's votes scatter, that few pile up, and that the others would put it elsewhere.

    `usual` (signs, landmarks) are their medians in left-out scans, NaN for a landmark that those never showed. Their
    `spreads` are shared by all landmarks, as a few scans cannot tell each one's.
    """

    usual: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, placements: Sequence[Placement], known: np.ndarray) -> "SuspicionScale":
        """`known` (placements, landmarks) marks the user's landmarks that were there to be found."""
        signs = np.array([_signs(placement, known.shape[1]) for placement in placements])
        signs = np.ma.masked_invalid(np.where(known[:, None], signs, np.nan))
        usual = np.ma.median(signs, axis=0)
        squares = ((signs - usual) ** 2).filled(0).sum(axis=(0, 2)) + _TYPICAL_WEIGHT * _TYPICAL_SPREADS**2
        # Each median takes up one observation, and is itself uncertain.
        counts = known.sum(axis=0)[known.any(axis=0)]
        freedom = np.sum(counts * (counts - 1) / (counts + 1))
        return cls(usual.filled(np.nan), np.sqrt(squares / (freedom + _TYPICAL_WEIGHT)))

    def __call__(self, placement: Placement) -> np.ndarray:
        """For each of the user's landmarks, by how many standard deviations its signs are above usual, on average."""
        return np.mean((_signs(placement, self.usual.shape[1]) - self.usual) / self.spreads[:, None], axis=0)


def _signs(placement: Placement, count: int) -> np.ndarray:
    """(signs, count) logarithms, so that a vague landmark's vary as much as a sharp one's."""
    unlikeness = 1 / np.clip(placement.likeness, 0.01, 0.99) - 1
    return np.log([placement.errors / placement.size, unlikeness, 1 + placement.surprises])[:, :count]
