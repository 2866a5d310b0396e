"""Networks label a block of voxels at a time. Their cells stand two voxels apart, so eight blocks share each voxel."""

import numpy as np

from anatomark.geometry import Grid, Volume
from anatomark.geometry.sampling import box_pattern
from anatomark.runtime.compiled import kernel

BLOCK = box_pattern(4, 4, 4)


def assemble(lattice: Grid, inside: np.ndarray, cells: np.ndarray, blocks: np.ndarray) -> Volume:
    """The mean of the `blocks` (n, 64) at `cells` (n, 3) of `lattice`. Any other cell says what `inside` does."""
    total = _average(np.ascontiguousarray(inside), np.ascontiguousarray(cells), blocks)[2:-2, 2:-2, 2:-2]
    grid = Grid.from_axes(total.shape, lattice.axes / 2, lattice.to_world(np.full(3, 0.25)))
    return Volume(np.ascontiguousarray(total), grid)


@kernel
def _average(inside: np.ndarray, cells: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    rows = np.full(inside.shape, -1, np.int32)
    for n in range(len(cells)):
        rows[cells[n, 0], cells[n, 1], cells[n, 2]] = n
    total = np.zeros((2 * inside.shape[0] + 2, 2 * inside.shape[1] + 2, 2 * inside.shape[2] + 2), np.float32)
    for i in range(inside.shape[0]):
        for j in range(inside.shape[1]):
            for k in range(inside.shape[2]):
                row = rows[i, j, k]
                if row >= 0 or inside[i, j, k]:
                    for m in range(64):
                        total[2 * i + m // 16, 2 * j + m // 4 % 4, 2 * k + m % 4] += (
                            blocks[row, m] if row >= 0 else 1
                        ) / 8
    return total
