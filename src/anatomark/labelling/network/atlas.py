"""Where each class usually lies. With many structures, telling them apart is what the network is slowest to learn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, Volume
from anatomark.labelling.network.classes import classes_at
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored

_CELLS = 44**3
_BLUR = 0.7  # cells; tens of cases leave the shares ragged


@stored("atlas")
@dataclass(frozen=True, eq=False)
class Atlas:
    """`roots` [x, y, z, class] is 255 times the root of the share of cases that have each class there.

    Its first cell lies at `corner`, in mm from the anatomy's centre along its axes, and the others `step` mm apart.
    """

    roots: np.ndarray
    corner: np.ndarray
    step: float
    input_gain: float = 3.0  # gives a root about the spread of the other inputs
    say: float = 2.0  # of that input in its class's logit, so that the network need only learn what differs

    @classmethod
    def learn(cls, cases: Sequence[tuple[Volume, np.ndarray, np.ndarray]], box: np.ndarray, classes: int) -> "Atlas":
        """From each case's class of every voxel, anatomical axes and centre."""
        grid = Grid.around(box, float(np.cbrt(np.ptp(box, axis=0).prod() / _CELLS)))
        corner, step = grid.to_world(np.zeros(3)), float(grid.spacing[0])
        counts = np.zeros((int(np.prod(grid.shape)), classes + 1), np.float32)
        for voxels, rotation, centre in cases:
            offsets = [np.outer(corner[n] + step * np.arange(grid.shape[n]), rotation[:, n]) for n in range(3)]
            found = classes_at(voxels, voxels.grid, [centre + offsets[0], *offsets[1:]], 0)
            counts[np.arange(len(counts)), found.ravel()] += 1
        shares = ndimage.gaussian_filter(counts[:, :classes].reshape(*grid.shape, -1), _BLUR, axes=(0, 1, 2))
        return cls(np.rint(255 * np.sqrt(shares / len(cases))).astype(np.uint8), corner, step)

    def read(self, places: np.ndarray, out: np.ndarray, column: int) -> None:
        """Add the inputs at `places` (n, 3) in mm to the rows of `out`, from `column` on."""
        index = np.clip((places - self.corner) / self.step, 0, np.array(self.roots.shape[:3]) - 1.001)
        _interpolate(self.roots, index.astype(np.float32), np.float32(self.input_gain / 255), out, column)


@kernel
def _interpolate(roots: np.ndarray, index: np.ndarray, gain: float, out: np.ndarray, column: int) -> None:
    for n in range(len(index)):
        i, j, k = int(index[n, 0]), int(index[n, 1]), int(index[n, 2])
        u, v, w, row = index[n, 0] - i, index[n, 1] - j, index[n, 2] - k, out[n, column:]
        for m in range(8):
            weight = np.float32(gain * (u if m & 4 else 1 - u) * (v if m & 2 else 1 - v) * (w if m & 1 else 1 - w))
            corner = roots[i + (m >> 2), j + (m >> 1 & 1), k + (m & 1)]
            for own in range(len(corner)):
                row[own] += weight * np.float32(corner[own])
