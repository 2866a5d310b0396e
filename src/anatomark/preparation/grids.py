"""Where each case's voxels lie, and the lengths that follow for the whole data set."""

from collections.abc import Sequence

import numpy as np

from anatomark.geometry import Grid
from anatomark.io.dataset import Case
from anatomark.runtime.errors import AnatomarkError

_MOST_VOXELS_A_SCAN = 40e6
_MOST_VOXELS_IN_ALL = 2.5e9


def case_grid(case: Case) -> Grid:
    if case.image_path is not None:
        return case.read_grid()
    if (labels := case.read_labels()) is not None:
        return labels.grid
    if meshes := case.read_meshes():
        points = np.concatenate([mesh.vertices for mesh in meshes.values()])
        step = np.ptp(points, axis=0).max() / 128
        return Grid.around(points, step, margin=4 * step)
    raise AnatomarkError(f"{case.name} has no scan, labels or meshes")


def working_lengths(grids: Sequence[Grid]) -> tuple[float, float]:
    """The finest usual spacing that fits in memory, and the side of a typical field of view."""
    extent = float(np.median([np.prod(grid.shape) * grid.voxel_volume for grid in grids]) ** (1 / 3))
    voxel = float(np.median([grid.spacing.min() for grid in grids]))
    while True:
        counts = [np.prod(grid.shape * np.minimum(grid.spacing / voxel, 1)) for grid in grids]
        if np.median(counts) <= _MOST_VOXELS_A_SCAN and np.sum(counts) <= _MOST_VOXELS_IN_ALL:
            return voxel, extent
        voxel *= 1.2
