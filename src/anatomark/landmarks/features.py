"""Haar-like, Hessian and difference-of-Gaussian features of a place in a scan."""

from collections.abc import Sequence

import numpy as np

from anatomark.geometry import Scan
from anatomark.geometry.sampling import box_pattern

SCALES = (0.5, 1.0, 2.0, 4.0, 8.0)  # in steps: from within a patch's voxel to beyond the patch
_CELLS = box_pattern(3, 3, 3)
_MEAN_EDGE_RIDGE = np.array([[0.25, 0.5, 0.25], [-0.5, 0, 0.5], [1, -2, 1]], np.float32)
_HAAR = np.kron(np.kron(_MEAN_EDGE_RIDGE, _MEAN_EDGE_RIDGE), _MEAN_EDGE_RIDGE)
# Row 9a + 3b + c of _HAAR is the a-th, b-th and c-th derivative along the three axes.
_ORDERS = np.array([9, 3, 1])
_HESSIAN = _ORDERS[:, None] + _ORDERS


def local_features(
    scan: Scan, centres: np.ndarray, frames: np.ndarray, step: float, scales: Sequence[float] = SCALES
) -> np.ndarray:
    """(n, features) at `centres` (n, 3), along the axes `frames` (n, 3, 3) or (3, 3).

    At each of the `scales` times `step` mm: the means of 3 x 3 x 3 cells; their 27 Haar-like sums and differences,
    which include the gradient and the Hessian; the Hessian's eigenvalues; and the difference of Gaussians between
    this scale and the next.
    """
    cells = np.stack([scan.sample(centres, frames, _CELLS, scale * step) for scale in scales], axis=1)
    haar = (cells.reshape(-1, 27) @ _HAAR.T).reshape(cells.shape)
    parts = (cells, haar, np.linalg.eigvalsh(haar[..., _HESSIAN]), np.diff(haar[..., :1], axis=1))
    return np.hstack([part.reshape(len(centres), part.shape[1] * part.shape[2]) for part in parts])
