"""A surface drawn as a scan, for the probes of the landmarks' networks."""

import numpy as np

from anatomark.geometry import Grid, Scan
from anatomark.geometry.cloud import Cloud
from anatomark.geometry.surface import draw_shell

_LEVELS = 5
_WIDTH = 2.5  # voxels of each level: the next is twice as coarse, so together they tell any distance
_SAMPLES_A_VOXEL = 1.5
_MARGIN, _FURTHEST = 12, 2000  # voxels
_MOST_VOXELS = 2**26


def drawn(samples: Cloud, voxel: float) -> Scan:
    """Each level is a shell of its own width, so that no wall fades with coarseness, however thin it is."""
    # The model's frame is centred on the anatomy. What lies far out is something else, and would only fill memory.
    limit = _FURTHEST * voxel
    corners, levels = np.clip([samples.points.min(axis=0), samples.points.max(axis=0)], -limit, limit), []
    while np.prod(np.ptp(corners, axis=0) / voxel) > _MOST_VOXELS:
        corners = np.clip(corners, -(limit := 0.9 * limit), limit)
    for step in voxel * 2.0 ** np.arange(_LEVELS):
        count = int(np.clip(_SAMPLES_A_VOXEL * samples.area / step**2, 2000, len(samples)))
        grid = Grid.around(corners, step, margin=max(_MARGIN * voxel, _WIDTH * step))
        levels.append(draw_shell(samples.thinned(count), grid, _WIDTH))
    return Scan(tuple(levels), voxel)
