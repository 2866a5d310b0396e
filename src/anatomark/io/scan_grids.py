"""Grids that remember how their scan is stored, so that annotations and results can be carried to and from it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True, eq=False)
class SeriesGrid(Grid):
    """A DICOM series. `slices` is the k of each stored slice, and `uids` are its own and its frame of reference's."""

    slices: np.ndarray
    uids: frozenset[str]

    @property
    def is_resampled(self) -> bool:
        return not np.array_equal(self.slices, np.arange(self.shape[2]))

    @property
    def nearest_slices(self) -> np.ndarray:
        """For each k, the number of the stored slice that is nearest."""
        return nearest(self.slices, np.arange(self.shape[2]))


@dataclass(frozen=True, eq=False)
class ShrunkGrid(Grid):
    """A stack that was too large to hold, in blocks of `factor` voxels a side of the `stored` grid."""

    stored: Grid
    factor: int


def nearest(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The index into `rising` that is nearest to each of `values`: the lower of two that are equally near."""
    return np.searchsorted((rising[1:] + rising[:-1]) / 2, values - 1e-3)


def stored_grid(grid: Grid) -> Grid:
    """The grid that voxel indices into the scan's files refer to."""
    if isinstance(grid, SeriesGrid) and grid.is_resampled:
        raise AnatomarkError("its scan's slices are uneven, so voxel indices are ambiguous", "give positions in mm")
    return grid.stored if isinstance(grid, ShrunkGrid) else grid


def remarks(grid: Grid) -> Iterator[str]:
    """What a user should know of how the scan was read."""
    if isinstance(grid, SeriesGrid) and grid.is_resampled:
        gaps = np.diff(grid.slices) * grid.spacing[2]
        yield (
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, "
            f"and were resampled to {grid.spacing[2]:.3g} mm by their positions"
        )
    if isinstance(grid, ShrunkGrid):
        yield f"it is too large to hold, so it and its labels have voxels {grid.factor} times as wide as its files"
