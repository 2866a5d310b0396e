"""The detector interface: from a scan to candidates with likelihoods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anatomark.geometry import Scan
from anatomark.learning.context import Context


@dataclass(frozen=True, eq=False)
class LandmarkExample:
    """One training scan.

    `positions` is (landmarks, 3), NaN where a landmark is not present; of those, `missing` marks the ones known not
    to be in the scan. The columns of `rotation` are the anatomy's axes in the world: the identity, unless pose varies
    in the training set. Scans of one person share a `group`.
    """

    scan: Scan
    positions: np.ndarray
    missing: np.ndarray
    rotation: np.ndarray
    group: int

    @property
    def present(self) -> np.ndarray:
        return np.isfinite(self.positions[:, 0])


@dataclass(frozen=True, eq=False)
class Location:
    """Where the locating stage puts the anatomy: its axes, and rough (landmarks, 3) positions, in or out of view."""

    rotation: np.ndarray
    positions: np.ndarray


@dataclass(frozen=True, eq=False)
class Candidates:
    """Places where one landmark may be: `positions` (n, 3) and `likelihoods` (n,) from 0 to 1, likeliest first."""

    positions: np.ndarray
    likelihoods: np.ndarray

    @classmethod
    def ranked(cls, positions: np.ndarray, likelihoods: np.ndarray, keep: int = 100) -> "Candidates":
        order = np.argsort(-likelihoods, kind="stable")[:keep]
        return cls(positions[order], likelihoods[order])

    def __len__(self) -> int:
        return len(self.likelihoods)


def stacked(candidates: Sequence[Candidates]) -> tuple[np.ndarray, np.ndarray]:
    """All positions (landmarks, most, 3) and likelihoods (landmarks, most). Shorter lists end in zeros."""
    shape = len(candidates), max(map(len, candidates))
    positions, likelihoods = np.zeros((*shape, 3)), np.zeros(shape)
    for n, own in enumerate(candidates):
        positions[n, : len(own)], likelihoods[n, : len(own)] = own.positions, own.likelihoods
    return positions, likelihoods


class Detector(Protocol):
    def detect(self, scan: Scan, location: Location) -> Sequence[Candidates]:
        """One list for each landmark, in the order of training."""


DetectorTrainer = Callable[[Sequence[LandmarkExample], Context], Detector]
