"""Smoothing and resizing as one small matrix for each axis, which BLAS applies faster than a loop over taps."""

from functools import lru_cache

import numpy as np
import scipy.linalg  # noqa: F401  Loads the BLAS that kernels call, so that `Workers` finds it and limits its threads.

from anatomark.runtime.compiled import kernel

Shape = tuple[int, ...]
Matrices = tuple[np.ndarray, ...]


@lru_cache(maxsize=64)
def resizing(old: Shape, new: Shape, sigma: float = 0.0) -> Matrices:
    """Matrices that smooth by `sigma` voxels of `old`, then resize to `new` over the same field of view."""
    return tuple((_tent(n, m) @ _gaussian(n, sigma)).astype(np.float32) for n, m in zip(old, new, strict=True))


def _tent(old: int, new: int) -> np.ndarray:
    """Linear interpolation when enlarging, and a weighted mean when shrinking."""
    ratio = old / new
    centres = (np.arange(new) + 0.5) * ratio - 0.5
    weights = np.maximum(1 - np.abs(np.arange(old) - centres[:, None]) / max(ratio, 1), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def _gaussian(size: int, sigma: float) -> np.ndarray:
    """Cut at four sigma, with the edge voxels continued."""
    radius = int(4 * sigma + 0.5)
    if not radius:
        return np.eye(size)
    offsets, rows = np.arange(-radius, radius + 1), np.arange(size)[:, None]
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    matrix = np.zeros((size, size))
    np.add.at(matrix, (rows, np.clip(rows + offsets, 0, size - 1)), weights / weights.sum())
    return matrix


@kernel
def apply(channels: np.ndarray, matrices: Matrices) -> np.ndarray:
    """Multiply each of the last three axes of float32 `channels` (c, i, j, k) by its matrix."""
    first, second, third = matrices
    out = np.empty((len(channels), len(first), len(second), len(third)), np.float32)
    for c in range(len(channels)):
        # Each product moves the last axis to the front, so three of them restore the order.
        turned = np.dot(third, channels[c].reshape(-1, third.shape[1]).T)
        turned = np.dot(second, turned.reshape(-1, second.shape[1]).T)
        np.dot(first, turned.reshape(-1, first.shape[1]).T, out[c].reshape(len(first), -1))
    return out
