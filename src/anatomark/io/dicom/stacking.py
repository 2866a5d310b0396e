"""Parallel frames as one volume, placed by each frame's own position."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from anatomark.geometry import Grid
from anatomark.io import limits, voxels
from anatomark.io.blame import reading
from anatomark.io.dicom.frames import Frame, position_tolerance, read_pixels
from anatomark.io.scan_grids import SeriesGrid
from anatomark.runtime.errors import AnatomarkError

_SAME_PLANE = 1e-4  # mm
_MOST_GROWTH = 8  # planes for each slice, however close two slices lie
_WIDEST_GAP = 10, 0.1  # of the usual gap and of the whole length: beyond both, anatomy would be made up


def repeats(frames: list[Frame]) -> bool:
    return len(frames) > 1 and bool(np.diff(_heights(frames)).min() < _SAME_PLANE)


def grid_of(frames: list[Frame], uids: frozenset[str]) -> SeriesGrid:
    """An even stack from the first frame to the last, as fine as its closest frames.

    The step along k runs from slice to slice, not along their normal, so a tilted gantry gives a sheared grid.
    """
    if repeats(frames):
        raise AnatomarkError("several of its slices lie in one place, as phases or copies do", "export it once")
    first, heights = frames[0], _heights(frames)
    offsets, shares = np.array([frame.position for frame in frames]) - first.position, heights / heights[-1]
    tolerance = position_tolerance(np.column_stack([first.axes, offsets[-1] / (len(frames) - 1)]))
    if (shift := np.linalg.norm(offsets - shares[:, None] * offsets[-1], axis=1).max()) > tolerance:
        raise AnatomarkError(f"its slices are shifted sideways by up to {shift:.3g} mm", "export the series again")
    slices = _places(frames, heights, tolerance)
    limits.check_voxels(shape := (*first.shape, int(slices[-1]) + 1))
    even = Grid.from_axes(shape, np.column_stack([first.axes, offsets[-1] / slices[-1]]), first.position)
    return SeriesGrid(shape, even.index_to_world, slices, uids)


def read_voxels(frames: list[Frame], grid: SeriesGrid) -> np.ndarray:
    """Planes that fall between two slices are interpolated linearly."""
    stored = voxels.stack((*grid.shape[:2], len(frames)), _slices(frames))
    if not grid.is_resampled:
        return stored
    array = np.empty(grid.shape, stored.dtype, order="F")
    for k, place in enumerate(np.interp(range(grid.shape[2]), grid.slices, range(len(frames))).tolist()):
        share = np.float32(place % 1)
        plane = (1 - share) * stored[:, :, math.floor(place)] + share * stored[:, :, math.ceil(place)]
        array[:, :, k] = plane if array.dtype.kind == "f" else np.rint(plane)
    return array


def _heights(frames: list[Frame]) -> np.ndarray:
    return (np.array([frame.position for frame in frames]) - frames[0].position) @ frames[0].normal


def _places(frames: list[Frame], heights: np.ndarray, tolerance: float) -> np.ndarray:
    """The k of each frame: whole numbers where the stack is even, or only lacks some slices."""
    gaps, shares = np.diff(heights), heights / heights[-1]
    if np.abs(heights - np.linspace(0, heights[-1], len(frames))).max() <= tolerance:
        return np.arange(len(frames), dtype=float)
    if gaps.max() > max(_WIDEST_GAP[0] * np.median(gaps), _WIDEST_GAP[1] * heights[-1]):
        before, after = (frames[int(gaps.argmax()) + n].path.name for n in (0, 1))
        raise AnatomarkError(
            f"its slices are {gaps.min():.4g} to {gaps.max():.4g} mm apart, too far to fill in "
            f"(see {before} and {after})",
            "add the missing files",
        )
    step = max(float(gaps[gaps <= gaps.min() + tolerance].mean()), gaps.mean() / _MOST_GROWTH)
    whole = np.r_[0, np.cumsum(np.maximum(np.rint(gaps / step), 1))]
    if np.abs(shares - whole / whole[-1]).max() * heights[-1] <= tolerance:
        return whole
    return shares * math.ceil(heights[-1] / step)


def _slices(frames: list[Frame]) -> Iterator[tuple[np.ndarray, float, float]]:
    for path, run in groupby(frames, key=lambda frame: frame.path):
        together = list(run)
        with reading(path):
            for frame, pixels in zip(together, read_pixels(together), strict=True):
                yield frame.tones.plain(pixels)[:, :, None], frame.tones.slope, frame.tones.intercept
