"""The one oriented sampler: a pattern of points, placed and turned many times in a volume."""

from typing import Any

import numpy as np

from anatomark.geometry.gathering import between, store_places
from anatomark.geometry.grid import Grid
from anatomark.geometry.volume import Volume
from anatomark.runtime.compiled import kernel
from anatomark.runtime.scratch import scratch
from anatomark.runtime.simd import LANES, inlined, larger, load, select, smaller, splat, store, truncated

_CENTRE, _UPRIGHT, _WHOLE = np.zeros((1, 3)), np.eye(3), np.array([[0.0] * 3, [1.0] * 3])
_FAR = np.float32(1e18)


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
    if array.shape[2] == 1:  # neighbours along the last axis are read as one
        array = array.repeat(2, axis=2)
    frames = np.ascontiguousarray(_UPRIGHT if frames is None else frames, float).reshape(-1, 3, 3)
    placements = _placements(grid.world_to_index, np.ascontiguousarray(centres, float), frames)
    if out is None:
        out = np.empty((len(centres), len(pattern)), np.float32)
    pattern, view = np.ascontiguousarray(pattern, float), _WHOLE if view is None else np.ascontiguousarray(view, float)
    _sample(
        array, grid.shape, placements, pattern, view, float(gain), outside is not None, float(outside or 0), out, column
    )
    return out


def resample(volume: Volume, grid: Grid, *, gain: float = 1.0, outside: float | None = None) -> Volume:
    """`volume` interpolated on another grid, as float32. Nothing is smoothed first."""
    rows = grid.cropped((slice(None), slice(None), slice(1))).points()
    along = np.arange(grid.shape[2])[:, None] * [0, 0, 1]
    return Volume(sample(volume, rows, grid.axes, along, gain=gain, outside=outside).reshape(grid.shape), grid)


@kernel
def _placements(world_to_index: np.ndarray, centres: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """(n, 3, 4) finite maps from a pattern to voxel indices."""
    if len(frames) != 1 and len(frames) != len(centres):
        raise ValueError("give one frame, or one for each centre")
    placements = np.empty((len(centres), 3, 4), np.float32)
    for n in range(len(centres)):
        own = n if len(frames) > 1 else 0
        for axis in range(3):
            a, b, c, start = world_to_index[axis]
            for m in range(3):
                placements[n, axis, m] = a * frames[own, 0, m] + b * frames[own, 1, m] + c * frames[own, 2, m]
            placements[n, axis, 3] = a * centres[n, 0] + b * centres[n, 1] + c * centres[n, 2] + start
    flat = placements.reshape(-1)
    for n in range(len(flat)):
        flat[n] = 0 if np.isnan(flat[n]) else min(max(flat[n], -_FAR), _FAR)
    return placements


@kernel
def _sample(
    array: np.ndarray,
    shape: tuple[int, ...],
    placements: np.ndarray,
    pattern: np.ndarray,
    view: np.ndarray,
    gain: float,
    fills: bool,
    fill: float,
    out: np.ndarray,
    column: int,
) -> None:
    count, (slices, rows, columns) = len(pattern), array.shape
    width, next_slice, next_row = count + -count % LANES, rows * columns * (slices > 1), columns * (rows > 1)
    offsets, bounds = scratch(3 * width), np.empty((2, 3), np.float32)
    for axis in range(3):
        bounds[0, axis], bounds[1, axis] = view[0, axis] * shape[axis] - 0.5, view[1, axis] * shape[axis] - 0.5
        for m in range(count):
            offsets[axis * width + m] = pattern[m, axis]
    places, shares, values = scratch(width).view(np.uint32), scratch(4 * width), scratch(width)
    for n in range(len(placements)):
        # As one loop, each step would wait so long for the last that the CPU could not overlap them.
        for m in range(0, width, LANES):
            offset = load(offsets, m), load(offsets, width + m), load(offsets, 2 * width + m)
            i, u, beyond_i = _cells(placements, n, 0, offset, bounds, slices)
            j, v, beyond_j = _cells(placements, n, 1, offset, bounds, rows)
            k, w, beyond_k = _cells(placements, n, 2, offset, bounds, columns)
            store_places(places, m, array, i, j, k)
            store(shares, m, u)
            store(shares, width + m, v)
            store(shares, 2 * width + m, w)
            store(shares, 3 * width + m, larger(beyond_i, larger(beyond_j, beyond_k)))
        for m in range(0, width, LANES):
            u, v, w = load(shares, m), load(shares, width + m), load(shares, 2 * width + m)
            near = between(array, places, m, 0, w), between(array, places, m, next_row, w)
            far = between(array, places, m, next_slice, w), between(array, places, m, next_slice + next_row, w)
            value = splat(gain) * _blend((_blend(near, v), _blend(far, v)), u)
            store(values, m, select(load(shares, 3 * width + m), splat(fill), value) if fills else value)
        row = out[n, column : column + count]
        for m in range(count):
            row[m] = values[m]


@inlined
def _cells(placements: np.ndarray, n: int, axis: int, offset: Any, bounds: np.ndarray, size: int) -> Any:
    """Along one axis: the voxel before each point, the way from there to the next, and how far it is out of bounds."""
    x = splat(placements[n, axis, 3])
    for m in range(3):
        x = x + splat(placements[n, axis, m]) * offset[m]
    low, high = splat(bounds[0, axis]), splat(bounds[1, axis])
    within = larger(smaller(smaller(larger(x, low), high), splat(size - 1)), splat(0))
    cell = smaller(truncated(within), splat(max(size - 2, 0)))
    return cell, within - cell, larger(low - x, x - high)


@inlined
def _blend(pair: Any, share: Any) -> Any:
    return pair[0] + share * (pair[1] - pair[0])
