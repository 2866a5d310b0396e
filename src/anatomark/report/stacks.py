"""Boxes of a scan's own voxels and of its masks, packed for the viewer, which cuts its slices from them."""

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from anatomark.geometry import Grid, LabelMap
from anatomark.geometry.intensity import looked_up
from anatomark.geometry.raster import Box
from anatomark.io.masks import Mask
from anatomark.report.pictures import finite_sample, jpeg, sheet, window

_TAIL_LEVELS = 32  # of 256, for the values on either side of the window
_TAIL_WINDOWS = 16  # how far a tail may reach
_CURVE_STEPS = 2**14
_SLAB_VOXELS = 2**16  # small enough for the cache
_JPEG_BLOCK = 8
_FEW_VOXELS = 150_000  # so few are shown enlarged, where JPEG's faults stand out


@dataclass(frozen=True, eq=False)
class GreyScale:
    """Four rising `values` and the byte `levels` that stand for them. The middle two are the usual window, which gets
    most levels, so that a CT's organs keep their detail and the viewer can still open the window to air and bone.
    """

    values: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, tissue: np.ndarray) -> "GreyScale":
        low, high = window(values, tissue)
        known = np.r_[finite_sample(values), finite_sample(tissue), low, high]
        tails = np.minimum(np.array([low - known.min(), known.max() - high]) / (high - low), _TAIL_WINDOWS)
        spare = np.minimum(255 * tails / (1 + tails.sum()), _TAIL_LEVELS)
        ends = tails * (high - low)
        return cls(np.array([low - ends[0], low, high, high + ends[1]]), np.array([0, spare[0], 255 - spare[1], 255]))

    @cached_property
    def _curve(self) -> np.ndarray:
        steps = np.linspace(self.values[0], self.values[-1], _CURVE_STEPS + 1)
        return np.rint(np.interp(steps, self.values, self.levels)).astype(np.uint8)

    def write(self, voxels: np.ndarray, out: np.ndarray) -> None:
        """Put the levels of `voxels` in `out`. NaN is black."""
        count = max(1, _SLAB_VOXELS // voxels[0].size)
        for first in range(0, len(voxels), count):
            slab = slice(first, first + count)
            out[slab] = looked_up(voxels[slab], self.values[0], self.values[-1], self._curve)


def strided(box: Box, grid: Grid, most: float) -> Box:
    """`box` with steps that leave at most `most` voxels. The finest axis gives way first, so thick slices all stay."""
    sides, spacing, steps = [part.stop - part.start for part in box], grid.spacing.tolist(), [1, 1, 1]
    while math.prod(math.ceil(side / step) for side, step in zip(sides, steps, strict=True)) > max(most, 1):
        steps[min((n for n in range(3) if steps[n] < sides[n]), key=lambda n: steps[n] * spacing[n])] += 1
    return tuple(slice(part.start, part.stop, step) for part, step in zip(box, steps, strict=True))


def coarseness(box: Box) -> int:
    """How many of the scan's voxels each one of a strided box stands for."""
    return math.prod(part.step for part in box)


def is_as_good(box: Box, wanted: Box) -> bool:
    """Whether the strided `box` shows all of `wanted`, and no more coarsely."""
    holds = all(own.start <= part.start and part.stop <= own.stop for own, part in zip(box, wanted, strict=True))
    return holds and coarseness(box) <= coarseness(wanted)


def pack_stack(
    box: Box,
    grid: Grid,
    channels: Sequence[tuple[np.ndarray, GreyScale]],
    labels: LabelMap | None,
    masks: Mapping[int, Mask],
    values: Sequence[int],
) -> dict[str, Any]:
    """The voxels in `box`: one JPEG sheet of slices for each channel, and the whole `masks` of the label `values`.

    `toIndex` takes a point in the frame of `grid` to [slice, row, column]. Each number in "masks" is an index into
    "sets", which lists the structures that a voxel belongs to, by their place in `values`.
    """
    part = grid.cropped(box)
    # JPEG does best on the sharpest plane, and NumPy on the order in memory.
    order = np.lexsort((-np.abs(channels[0][0].strides), -np.log(part.spacing).round(1)))
    slices, height, width = shape = np.array(part.shape)[order].tolist()
    tile = [side + -side % _JPEG_BLOCK for side in (height, width)]
    columns = min(math.ceil(math.sqrt(slices * tile[0] / tile[1])), slices)
    tiles, sheets = np.zeros((slices + -slices % columns, *tile), np.uint8), []
    quality = 88 if math.prod(shape) < _FEW_VOXELS else 70
    for array, scale in channels:
        scale.write(array[box].transpose(order), tiles[:slices, :height, :width])
        tiles[:, height:] = tiles[:, height - 1 : height]  # a sharp edge would ring
        tiles[:, :, width:] = tiles[:, :, width - 1 : width]
        sheets.append(jpeg(sheet(tiles.reshape(-1, columns, *tile)), quality, optimise=False))
    stack = {"shape": shape, "tile": tile, "sheets": sheets, "toIndex": part.world_to_index[order].tolist()}
    if labels is None:
        return stack
    numbers, sets = _memberships(labels, masks, values, box, order)
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    packed = base64.b64encode(packer.compress(numbers.data) + packer.flush()).decode()
    return stack | {"masks": packed, "sets": sets}


def _memberships(
    labels: LabelMap, masks: Mapping[int, Mask], values: Sequence[int], box: Box, order: np.ndarray
) -> tuple[np.ndarray, dict[int, list[int]]]:
    """A number for each voxel, and the structures that each number stands for, so that masks may overlap."""
    numbers = np.array(labels.array[box].transpose(order), order="C")
    sets = {value: [place] for place, value in enumerate(values)}
    for place, value in enumerate(values):
        if value in labels.covered and value in masks:
            whole = masks[value].within(box)[tuple(slice(None, None, part.step) for part in box)]
            hidden = whole.transpose(order) & (labels.array[box].transpose(order) != value)
            above, which = np.unique(numbers[hidden], return_inverse=True)
            first = max(*sets, int(numbers.max())) + 1
            numbers = numbers.astype(np.min_scalar_type(first + len(above)), copy=False)
            numbers[hidden] = first + which
            sets |= {first + n: [*sets.get(int(number), []), place] for n, number in enumerate(above)}
    return numbers.astype(np.min_scalar_type(max(sets, default=0)).newbyteorder("<"), copy=False), sets
