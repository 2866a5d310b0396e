"""The one oriented sampler: a pattern of points, placed and turned many times in a volume."""

import numpy as np

from anatomark.geometry.grid import Grid
from anatomark.geometry.volume import Volume
from anatomark.runtime.compiled import kernel

_CENTRE = np.zeros((1, 3))


def box_pattern(*counts: int) -> np.ndarray:
    """(points, 3) offsets of a centred box with unit steps, in C order."""
    return np.indices(counts).reshape(3, -1).T - (np.array(counts) - 1) / 2


def ball_pattern(side: int) -> np.ndarray:
    """The points of `box_pattern` that lie in its inscribed ball: 81 for a side of 5."""
    box = box_pattern(side, side, side)
    return box[np.linalg.norm(box, axis=1) <= side / 2]


def sample(
    volume: Volume,
    centres: np.ndarray,
    frames: np.ndarray | None = None,
    pattern: np.ndarray = _CENTRE,
    *,
    gain: float = 1.0,
    outside: float | None = None,
    view: np.ndarray | None = None,
    out: np.ndarray | None = None,
    column: int = 0,
) -> np.ndarray:
    """Trilinear values at `centres[n] + frames[n] @ pattern[m]`, times `gain`, as (n, m) float32.

    `frames` is (n, 3, 3) or one (3, 3), in mm a pattern unit. Beyond the volume the edge voxels continue, unless
    `outside` gives a value. `view` (2, 3) narrows the volume to these fractions of each axis. With `out`, the values
    go into its columns from `column` on. C-ordered uint8 and float32 arrays are read in place; others are copied.
    """
    array, grid = volume.array, volume.grid
    array = np.ascontiguousarray(array, dtype=np.uint8 if array.dtype == np.uint8 else np.float32)
    placements = np.empty((len(centres), 3, 4), np.float32)
    placements[:, :, :3] = grid.world_to_index[:3, :3] @ (np.eye(3) if frames is None else frames)
    placements[:, :, 3] = grid.to_index(centres)
    bounds = (np.array([[0.0], [1.0]]) if view is None else view) * grid.shape - 0.5
    if out is None:
        out = np.empty((len(centres), len(pattern)), np.float32)
    offsets = np.ascontiguousarray(pattern.T, dtype=np.float32)
    fill = (outside is not None, np.float32(outside or 0))
    _sample(
        array,
        np.nan_to_num(placements, copy=False),
        offsets,
        bounds.astype(np.float32),
        np.float32(gain),
        *fill,
        out,
        column,
    )
    return out


def resample(volume: Volume, grid: Grid, *, gain: float = 1.0, outside: float | None = None) -> Volume:
    """`volume` interpolated on another grid, as float32. Nothing is smoothed first."""
    rows = grid.cropped((slice(None), slice(None), slice(1))).points()
    along = np.arange(grid.shape[2])[:, None] * [0, 0, 1]
    return Volume(sample(volume, rows, grid.axes, along, gain=gain, outside=outside).reshape(grid.shape), grid)


@kernel
def _sample(
    array: np.ndarray,
    placements: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    gain: float,
    fills: bool,
    fill: float,
    out: np.ndarray,
    column: int,
) -> None:
    count = offsets.shape[1]
    flat = array.reshape(-1)
    strides = (array.shape[1] * array.shape[2], array.shape[2], 1)
    # Unsigned indices spare Numba's wrap-around test on every load.
    di = np.uint32(strides[0] if array.shape[0] > 1 else 0)
    dj = np.uint32(strides[1] if array.shape[1] > 1 else 0)
    dk = np.uint32(1 if array.shape[2] > 1 else 0)
    corner = np.empty(count, np.uint32)
    fractions = np.empty((3, count), np.float32)
    beyond = np.empty(count, np.int32)
    values = np.empty((8, count), np.float32)
    for n in range(len(placements)):
        corner[:] = 0
        beyond[:] = 0
        # Index arithmetic, loads and blending are separate loops so that the first and last are vectorised.
        for axis in range(3):
            a, b, c, start = placements[n, axis]
            low, high = bounds[0, axis], bounds[1, axis]
            first = max(low, np.float32(0))
            last = min(high, np.float32(array.shape[axis] - 1))
            last_cell, stride = np.int32(max(array.shape[axis] - 2, 0)), np.uint32(strides[axis])
            for m in range(count):
                x = start + a * offsets[0, m] + b * offsets[1, m] + c * offsets[2, m]
                beyond[m] |= (x < low) | (x > high)
                x = max(min(max(x, first), last), np.float32(0))
                cell = min(np.int32(x), last_cell)
                fractions[axis, m] = x - np.float32(cell)
                corner[m] += np.uint32(cell) * stride
        for m in range(count):
            at = corner[m]
            values[0, m], values[1, m] = flat[at], flat[at + dk]
            values[2, m], values[3, m] = flat[at + dj], flat[at + dj + dk]
            values[4, m], values[5, m] = flat[at + di], flat[at + di + dk]
            values[6, m], values[7, m] = flat[at + di + dj], flat[at + di + dj + dk]
        row = out[n, column : column + count]
        for m in range(count):
            u, v, w = fractions[0, m], fractions[1, m], fractions[2, m]
            v0 = values[0, m] + w * (values[1, m] - values[0, m])
            v1 = values[2, m] + w * (values[3, m] - values[2, m])
            v2 = values[4, m] + w * (values[5, m] - values[4, m])
            v3 = values[6, m] + w * (values[7, m] - values[6, m])
            v0 += v * (v1 - v0)
            v2 += v * (v3 - v2)
            row[m] = fill if fills and beyond[m] else gain * (v0 + u * (v2 - v0))
