"""Carrying labels to their scan's grid, provided that they belong there."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anatomark.geometry import Grid, Volume, raster
from anatomark.geometry.raster import Box
from anatomark.io import voxels
from anatomark.io.label_arrays import bounding_box, count_values
from anatomark.io.masks import Mask
from anatomark.io.scan_grids import SeriesGrid
from anatomark.runtime.errors import AnatomarkError

_MOST_OUTSIDE = 0.1
_UNITS = (1e-6, 1e-3, 10.0, 1e3)  # in mm


def labels_on(grid: Grid, labels: Volume, names: Mapping[int, str]) -> np.ndarray:
    """The label nearest to each voxel of `grid`. It is an error if a structure would be lost."""
    if _is_of_stored_slices(labels.grid, grid) and isinstance(grid, SeriesGrid):
        return labels.array[:, :, grid.nearest_slices]
    labels = Volume(labels.array, _in_unit_of(grid, labels.grid))
    if labels.grid.matches(grid):
        return labels.array
    array = np.zeros(grid.shape, labels.array.dtype, order="F")
    if box := bounding_box(labels.array):
        _check_header_kept(labels.grid, grid)
        box, values = _place(labels.cropped(box), grid, names)
        array[box] = values
    return array


def mask_on(grid: Grid, mask: Mask, name: str) -> Mask:
    """The same for the mask of the structure `name`."""
    if _is_of_stored_slices(mask.grid, grid):
        return Mask.of(labels_on(grid, Volume(mask.whole(), mask.grid), {}), grid)
    mask = replace(mask, grid=_in_unit_of(grid, mask.grid))
    if mask.grid.matches(grid) or not mask.size:
        return mask
    _check_header_kept(mask.grid, grid)
    box, inside = _place(Volume(mask.within(mask.box), mask.grid.cropped(mask.box)), grid, {1: name})
    return Mask.of(inside, grid, box)


def _is_of_stored_slices(own: Grid, grid: Grid) -> bool:
    """ITK spreads uneven slices evenly, so labels drawn there have the right slices in the wrong places."""
    if not (isinstance(grid, SeriesGrid) and grid.is_resampled):
        return False
    count = len(grid.slices)
    spread = grid.axes * [1, 1, (grid.shape[2] - 1) / (count - 1)]
    return own.matches(Grid.from_axes((*grid.shape[:2], count), spread, grid.index_to_world[:3, 3]))


def _in_unit_of(grid: Grid, own: Grid) -> Grid:
    """ITK keeps a scan's numbers and drops their unit, so its labels may seem exactly 10 or 1,000 times off in size."""
    ratios = np.sort(grid.spacing) / np.sort(own.spacing)
    unit = next((unit for unit in _UNITS if np.allclose(ratios, unit, rtol=1e-4, atol=0)), None)
    if unit is None or np.allclose(np.ptp(own.corners, axis=0), np.ptp(grid.corners, axis=0), rtol=0.5):
        return own
    return voxels.scaled(own, unit)


def _place(labels: Volume, grid: Grid, names: Mapping[int, str]) -> tuple[Box, np.ndarray]:
    """The box of `grid` that the labels reach, and their values in it."""
    counts = count_values(labels.array)
    _check_inside(labels, grid, counts, names)
    box = raster.bounding_box(grid, labels.grid.corners)
    array = _nearest(labels, grid.cropped(box))
    if lost := counts.keys() - count_values(array).keys():
        raise AnatomarkError(f"{_describe(min(lost), names)} falls between the scan's voxels", "draw it on their grid")
    return box, array


def _describe(value: int, names: Mapping[int, str]) -> str:
    return repr(names[value]) if value in names else f"label {value}"


def _check_header_kept(own: Grid, grid: Grid) -> None:
    """An array saved without its scan's affine may still land inside the scan, but in the wrong place."""
    is_permuted = own.shape != grid.shape and sorted(own.shape) == sorted(grid.shape)
    if is_permuted and Grid(grid.shape, own.index_to_world).matches(grid):
        raise AnatomarkError(
            f"it has its scan's header, but its axes in another order: {own.shape} for {grid.shape}",
            "transpose the array before saving it, as NumPy counts k, j, i where ITK counts i, j, k",
        )
    if own.shape != grid.shape or own.index_to_world[:3, 3].any():
        return
    if np.abs(grid.depth(own.corners)).max() > 0.25 * grid.spacing.min():
        raise AnatomarkError(
            "it has its scan's shape but lies elsewhere, at the origin, as if its header had been lost",
            "save it with the scan's affine",
        )


def _check_inside(labels: Volume, grid: Grid, counts: Counter[int], names: Mapping[int, str]) -> None:
    if grid.depth(labels.grid.corners).min() > -0.5 * labels.grid.spacing.min():
        return
    outside: Counter[int] = Counter()
    for slab in voxels.slabs(labels.grid.shape):
        part = labels.cropped((slice(None), slice(None), slab))
        indices = np.nonzero(part.array)
        beyond = ~grid.contains(part.grid.to_world(np.transpose(indices)))
        outside += count_values(part.array[indices][None, None, beyond])
    for value, count in sorted(outside.items()):
        if count > _MOST_OUTSIDE * counts[value]:
            raise AnatomarkError(
                f"{count / counts[value]:.0%} of {_describe(value, names)} lies outside its scan",
                "check that the two belong together and share a frame, or crop the labels to the scan",
            )


def _nearest(labels: Volume, grid: Grid) -> np.ndarray:
    # The nudge settles ties one way, which rounding errors would otherwise settle at random.
    to_source = (labels.grid.world_to_index @ grid.index_to_world)[:3]
    matrix, offset = to_source[:, :3], to_source[:, 3] + 1e-3
    moves = np.abs(matrix) * grid.shape > 1e-3
    if (moves.sum(axis=0) != 1).any() or (moves.sum(axis=1) != 1).any():
        from scipy import ndimage

        source = labels.array.view(np.uint8) if labels.array.dtype == bool else labels.array
        return ndimage.affine_transform(source, matrix, offset, grid.shape, order=0, mode="grid-constant")
    # Flips, crops and other spacings need only one list of indices an axis.
    order = moves.argmax(axis=0)
    array = np.pad(labels.array.transpose(order), 1)
    for axis, along in enumerate(order):
        nearest = np.rint(matrix[along, axis] * np.arange(grid.shape[axis]) + offset[along]).astype(int)
        array = array.take(nearest + 1, axis=axis, mode="clip")
    return array
