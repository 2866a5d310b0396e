"""A scan as the learned stages see it: normalised, and held at several resolutions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, floor, log2
from typing import Any

import numpy as np

from anatomark.geometry import sampling
from anatomark.geometry.gaps import filled, scanned_box
from anatomark.geometry.grid import Grid
from anatomark.geometry.intensity import Intensity, looked_up
from anatomark.geometry.raster import dilated
from anatomark.geometry.surface import SampledSurface, Surface
from anatomark.geometry.volume import Volume, channels_of
from anatomark.runtime.compiled import kernel

_SLAB_VOXELS = 2**21
_SMALLEST_LEVEL = 6
_GAIN = 1 / 255


@dataclass(frozen=True, eq=False)
class Scan:
    """Values from 0 to 1. Level n has voxels of about `voxel * 2**n` mm, or the input's where those are larger.

    The levels are bytes, so that hundreds of training scans fit in memory and patches fit in the CPU's cache.
    They are of the first channel, and `further` holds any others. A specimen that is a mesh also has its `surface`.
    """

    levels: tuple[Volume, ...]
    voxel: float
    further: tuple["Scan", ...] = ()
    surface: SampledSurface | None = None

    @classmethod
    def from_volume(cls, volume: Volume, intensity: Intensity | None = None, voxel: float | None = None) -> "Scan":
        """By default the scan is scaled by its own range and keeps its finest spacing."""
        first, voxel = Volume(volume.array, volume.grid), voxel or float(volume.grid.spacing.min())
        return cls.from_channels(first, [intensity or Intensity()], voxel)

    @classmethod
    def from_channels(cls, volume: Volume, intensities: Sequence[Intensity], voxel: float) -> "Scan":
        """With one of `intensities` for each channel of `volume`."""
        if isinstance(volume, Surface):
            return cls((Volume(volume.array, volume.grid),), float(volume.grid.spacing[0]), surface=volume.sampled)
        channels = channels_of(volume)
        box = scanned_box(channels, intensities)
        pairs = zip(channels, intensities, strict=True)
        first, *further = (_pyramid(channel.cropped(box), intensity, voxel) for channel, intensity in pairs)
        return cls(first, voxel, tuple(cls(levels, voxel) for levels in further))

    @property
    def channels(self) -> tuple["Scan", ...]:
        return (self, *self.further)

    @property
    def grid(self) -> Grid:
        """The finest level's grid, which covers the input's field of view but for a border of padding."""
        return self.levels[0].grid

    def beside(self, points: np.ndarray, least: float) -> Iterator["Scan"]:
        """The first channel's parts beyond each side of the box of `points`, if as thick as that and as `least` mm."""
        grid, index = self.grid, self.grid.to_index(points)
        for axis, along in enumerate(index.T):
            count, room = grid.shape[axis], max(np.ptp(along), least / grid.spacing[axis])
            for shares in np.clip([[0, along.min() + 0.5], [along.max() + 0.5, count]], 0, count) / count:
                if np.ptp(shares) * count >= room:
                    yield Scan(tuple(_part(level, axis, shares) for level in self.levels), self.voxel)

    def level(self, step: float) -> Volume:
        """The level smoothed to suit samples `step` mm apart."""
        return self.levels[int(min(log2(max(step / self.voxel, 1)) + 0.3, len(self.levels) - 1))]

    def sample(
        self, centres: np.ndarray, frames: np.ndarray, pattern: np.ndarray, step: float, **options: Any
    ) -> np.ndarray:
        """(n, m) values at `centres[n] + step * frames[n] @ pattern[m]`. Options are those of `sampling.sample`."""
        return sampling.sample(self.level(step), centres, frames, pattern * step, gain=_GAIN, **options)

    def resample(self, grid: Grid, *, outside: float | None = None) -> Volume:
        """The scan on another grid, as float32."""
        return sampling.resample(self.level(float(grid.spacing.min())), grid, gain=_GAIN, outside=outside)


def averaged(volume: Volume, voxel: float, low: float, high: float) -> Volume:
    """Values from `low` to `high` as bytes, on a grid no finer than about `voxel` mm, as a scan's finest level is."""
    return _shrink(volume.canonical(), voxel, (low, high, np.linspace(0, 1, 256)), blur=0.0)


def _part(level: Volume, axis: int, shares: np.ndarray) -> Volume:
    first, last = shares * level.grid.shape[axis]
    part = level.cropped(tuple(slice(floor(first), ceil(last)) if n == axis else slice(None) for n in range(3)))
    return Volume(np.ascontiguousarray(part.array), part.grid)


def _pyramid(volume: Volume, intensity: Intensity, voxel: float) -> tuple[Volume, ...]:
    table = intensity.table(volume)
    levels = [_shrink(filled(volume, *table[:2]).canonical(), voxel, table, blur=0.0)]
    if np.isfinite(level := intensity.stray_level(volume, *table[:2])):
        levels = [_without(levels[0], averaged(volume, voxel, level, level + 1e-3 * (table[1] - table[0])).array > 0)]
    while max(levels[-1].grid.shape) > _SMALLEST_LEVEL:
        levels.append(_shrink(levels[-1], voxel * 2 ** len(levels), None, blur=0.2))
    return tuple(levels)


def _without(level: Volume, stray: np.ndarray) -> Volume:
    """With the `stray` voxels and their blurred rim filled from around them, as if they had no values."""
    holed = np.where(dilated(stray, corners=True), np.float32(np.nan), level.array)
    return Volume(np.nan_to_num(filled(Volume(holed, level.grid), 0, 255).array).round().astype(np.uint8), level.grid)


def _shrink(volume: Volume, voxel: float, table: tuple[float, float, np.ndarray] | None, blur: float) -> Volume:
    """Map values through any `table` and average them into voxels of `voxel` mm, a slab at a time."""
    old = np.array(volume.grid.shape)
    new = np.clip(np.round(old * volume.grid.spacing / voxel), 1, old).astype(int)
    if not blur:
        # Resampling by a ratio near one would blur the finest level and save little.
        new = np.where(new > 0.75 * old, old, new)
    filters = [_area_filter(n, m, blur) for n, m in zip(old, new, strict=True)]
    curve = (255 * table[2]).astype(np.float32) if table else np.empty(0)
    if (new == old).all():
        curve = np.rint(curve).astype(np.uint8)
    out = np.empty(new, np.uint8)
    starts, weights = filters[0]
    slices = max(1, int(_SLAB_VOXELS / (old[1] * old[2]) * new[0] / old[0]))
    for first in range(0, new[0], slices):
        part = slice(first, first + slices)
        top, bottom = starts[part][0], starts[part][-1] + weights.shape[1]
        slab = volume.array[top:bottom]
        slab = looked_up(slab, *table[:2], curve) if table else slab
        for axis, (begin, taps) in enumerate([(starts[part] - top, weights[part]), *filters[1:]]):
            if old[axis] != new[axis]:
                rows = slab.reshape(int(np.prod(slab.shape[:axis])), slab.shape[axis], -1)
                slab = _filter_rows(rows, begin, taps).reshape(*slab.shape[:axis], -1, *slab.shape[axis + 1 :])
        out[part] = slab if slab.dtype == np.uint8 else np.rint(slab, out=slab)
    ratio = old / new
    return Volume(out, Grid.from_axes(out.shape, volume.grid.axes * ratio, volume.grid.to_world((ratio - 1) / 2)))


def _area_filter(old: int, new: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """The first input and the weights of each output: a box as wide as the new voxel, plus `blur` on each side."""
    ratio = old / new
    half = ratio * (0.5 + blur * (new < old))
    centres = (np.arange(new) + 0.5) * ratio
    taps = 1 if old == new else min(old, int(np.ceil(2 * half)) + 1)
    starts = np.clip(np.floor(centres - half), 0, old - taps).astype(np.int64)
    edges = starts[:, None] + np.arange(taps) - centres[:, None]
    weights = np.maximum(np.minimum(edges + 1, half) - np.maximum(edges, -half), 0)
    return starts, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _filter_rows(rows: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.zeros((rows.shape[0], len(starts), rows.shape[2]), np.float32)
    for a in range(rows.shape[0]):
        for m in range(len(starts)):
            if rows.shape[2] == 1:
                total = np.float32(0)
                for tap in range(weights.shape[1]):
                    total += weights[m, tap] * rows[a, np.uint64(starts[m] + tap), 0]
                out[a, m, 0] = total
                continue
            for tap in range(weights.shape[1]):
                weight, row = weights[m, tap], rows[a, starts[m] + tap]
                for b in range(len(row)):
                    out[a, m, b] += weight * row[b]
    return out
