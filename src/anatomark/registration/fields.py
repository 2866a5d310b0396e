"""Displacement fields: (3, i, j, k) float32 arrays that send the voxel x to x + field[:, x]."""

import numpy as np

from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError


def warp(image: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """`image[x + displacement[:, x]]` as float32: trilinear, with the edge voxels continued.

    `image` is (i, j, k) or (channels, i, j, k), and `displacement` (3, i, j, k) in voxels.
    """
    if image.ndim not in (3, 4) or displacement.shape != (3, *image.shape[-3:]):
        raise AnatomarkError(f"a displacement of shape {displacement.shape} cannot warp an image of {image.shape}")
    channels = np.array(image, np.float32, order="C", ndmin=4)
    finite = np.nan_to_num(np.array(displacement, np.float32, order="C"), copy=False)
    return pull(channels, finite, np.ones(3, np.float32)).reshape(image.shape)


def jacobian_determinant(displacement: np.ndarray) -> np.ndarray:
    """(i, j, k) local change of volume under `displacement` (3, i, j, k). It is negative where space folds."""
    parts = np.array(displacement, np.float32, order="C")
    slopes = np.array([[derivative(part, axis) for axis in range(3)] for part in parts])
    return np.linalg.det(np.moveaxis(slopes, (0, 1), (3, 4)) + np.eye(3))


@kernel
def pull(channels: np.ndarray, field: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """`warp` of (c, i, j, k) without checks, for a field in units of which one voxel measures `spacing` (3,)."""
    count, ni, nj, nk = channels.shape
    plane = nj * nk
    out = np.empty(channels.shape, np.float32)
    sources, targets, moves = channels.reshape(count, -1), out.reshape(count, ni, plane), field.reshape(3, ni, plane)
    sizes, strides = (ni, nj, nk), (plane, nk, 1)
    # Unsigned indices spare Numba's wrap-around test on every load.
    di, dj, dk = np.uint64(plane * (ni > 1)), np.uint64(nk * (nj > 1)), np.uint64(nk > 1)
    home = np.empty((3, plane), np.float32)
    for j in range(nj):
        for k in range(nk):
            home[0, j * nk + k], home[1, j * nk + k], home[2, j * nk + k] = 0, j, k
    corner = np.empty(plane, np.uint32)
    shares = np.empty((3, plane), np.float32)
    for i in range(ni):
        corner[:] = 0
        for axis in range(3):
            move, start, share = moves[axis, i], home[axis], shares[axis]
            shift, scale = np.float32(i * (axis == 0)), np.float32(1) / spacing[axis]
            last, last_cell = np.float32(sizes[axis] - 1), np.int32(max(sizes[axis] - 2, 0))
            stride = np.uint32(strides[axis])
            for m in range(plane):
                x = min(max(start[m] + shift + scale * move[m], np.float32(0)), last)
                cell = min(np.int32(x), last_cell)
                share[m] = x - np.float32(cell)
                corner[m] += np.uint32(cell) * stride
        for c in range(count):
            source, target = sources[c], targets[c, i]
            for m in range(plane):
                near, w = np.uint64(corner[m]), shares[2, m]
                far = near + di
                a = _mix(source[near], source[near + dk], w)
                b = _mix(source[near + dj], source[near + dj + dk], w)
                p = _mix(source[far], source[far + dk], w)
                q = _mix(source[far + dj], source[far + dj + dk], w)
                target[m] = _mix(_mix(a, b, shares[1, m]), _mix(p, q, shares[1, m]), shares[0, m])
    return out


@kernel
def _mix(low: float, high: float, share: float) -> float:
    return low + share * (high - low)


@kernel
def add_to(total: np.ndarray, term: np.ndarray, factor: float) -> None:
    """`total += factor * term`, for flat arrays."""
    weight = np.float32(factor)
    for n in range(len(total)):
        total[n] += weight * term[n]


@kernel
def exponential(velocity: np.ndarray, sign: float, spacing: np.ndarray, first_step: float) -> np.ndarray:
    """The displacement exp(sign * velocity), by scaling to no longer than `first_step`, and squaring."""
    x, y, z = velocity[0].ravel(), velocity[1].ravel(), velocity[2].ravel()
    longest = np.float32(0)
    for n in range(len(x)):
        longest = max(longest, x[n] * x[n] + y[n] * y[n] + z[n] * z[n])
    squarings = 0
    while np.sqrt(longest) > first_step * 2.0**squarings:
        squarings += 1
    field = np.zeros(velocity.shape, np.float32)
    add_to(field.ravel(), velocity.ravel(), sign / 2.0**squarings)
    for _ in range(squarings):
        add_to(field.ravel(), pull(field, field, spacing).ravel(), 1.0)
    return field


@kernel
def derivative(image: np.ndarray, axis: int) -> np.ndarray:
    """`np.gradient(image, axis=axis)` of (i, j, k), and zero along an axis of one voxel."""
    out = np.zeros(image.shape, np.float32)
    size, stride = image.shape[axis], (image.shape[1] * image.shape[2], image.shape[2], 1)[axis]
    if size == 1:
        return out
    # One long loop vectorises well; what it gets wrong, at the two faces, is then overwritten.
    behind, ahead, inner = image.ravel(), image.ravel()[2 * stride :], out.ravel()[stride:]
    for n in range(len(ahead)):
        inner[n] = np.float32(0.5) * (ahead[n] - behind[n])
    rows, slopes = image.reshape(-1, size, stride), out.reshape(-1, size, stride)
    for r in range(len(rows)):
        for n in range(stride):
            slopes[r, 0, n] = rows[r, 1, n] - rows[r, 0, n]
            slopes[r, size - 1, n] = rows[r, size - 1, n] - rows[r, size - 2, n]
    return out


@kernel
def squared_divergence(field: np.ndarray) -> float:
    """The sum over all voxels of (div field)^2."""
    divergence = np.zeros(field[0].size, np.float32)
    for axis in range(3):
        add_to(divergence, derivative(field[axis], axis).ravel(), 1.0)
    total = 0.0
    for n in range(len(divergence)):
        total += divergence[n] * divergence[n]
    return total
