"""From the classes' chances to each structure's field, and from the fields to a label map."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, LabelMap, Volume
from anatomark.geometry.overlap import dice
from anatomark.geometry.raster import Box, bounding_box, box_of
from anatomark.geometry.sampling import resample
from anatomark.labelling.network.net import Chances
from anatomark.runtime.compiled import kernel
from anatomark.shapes.form import Form

_SPARE = 3  # voxels around a mask, in which its chance dies away
_CHANCE_UNIT, _MARGIN_UNIT = np.float32(1 / 255), np.float32(1 / 510)
_ALL = (slice(0, None),) * 3


@dataclass(frozen=True, eq=False)
class Field:
    """`values` are positive inside a structure. `confidence` is the Dice that the network's own chances expect."""

    values: Volume
    confidence: float


def find_fields(chances: Chances, members: np.ndarray, forms: Sequence[Form]) -> dict[int, Field]:
    """By structure, for those that have a voxel. `members` is [class, structure]. It alters `chances`.

    A voxel has its likeliest class. If that makes an island which `forms` do not allow, it takes the next likeliest.
    """
    array, likeliest = chances.array, chances.likeliest()
    boxes, first, changed = _boxes(likeliest, members), {}, [np.empty((0, 3), int)]
    for n, box in boxes.items():
        margins, own = _read(array, box, members[:, n])
        kept = forms[n].cleaned(inside := margins > 0, _doubts(array[box], members[:, n]))
        first[n] = margins, own, kept
        if kept is not inside:
            voxels = np.column_stack(np.unravel_index(np.flatnonzero(kept != inside), kept.shape))
            added, voxels = kept[tuple(voxels.T)], voxels + [side.start for side in box]
            filled = voxels[added & (likeliest[tuple(voxels.T)] == 0)]
            array[tuple(voxels[~added].T)] *= ~members[:, n]
            array[tuple(filled.T)] = 255 * (np.arange(len(members)) == n + 1)
            changed += [voxels[~added], filled]
    fields, voxels = {}, np.concatenate(changed)
    for n, box in boxes.items():
        margins, own, kept = first.pop(n)
        low = [side.start for side in box]
        if len(near := voxels[((voxels >= low) & (voxels < np.add(low, kept.shape))).all(axis=1)]):
            margins[tuple((near - low).T)] = _read(array[tuple(near.T)][None, None], _ALL, members[:, n])[0].ravel()
            if not np.array_equal(margins > 0, kept):
                kept = forms[n].cleaned(margins > 0, _doubts(array[box], members[:, n]))
        if kept.any():
            tight = box_of(kept, _SPARE)
            values = np.abs(margins[tight]) * np.where(kept[tight], _MARGIN_UNIT, -_MARGIN_UNIT)
            fields[n] = Field(Volume(values, chances.grid.cropped(box).cropped(tight)), dice(own * _CHANCE_UNIT, kept))
    return fields


def rough_masks(chances: Chances, members: np.ndarray, forms: Sequence[Form]) -> dict[int, Volume]:
    """Like `find_fields` but far quicker, as plain masks. An island that is dropped goes to no other structure."""
    likeliest, masks = chances.likeliest(), {}
    for n, box in _boxes(likeliest, members).items():
        kept = forms[n].cleaned(members[:, n].take(likeliest[box]), _doubts(chances.array[box], members[:, n]))
        masks[n] = Volume(kept, chances.grid.cropped(box))
    return masks


def clear_beyond(chances: Chances, view: Grid) -> None:
    """Take all chances from the voxels that do not reach into `view`."""
    grid = chances.grid
    slack = 0.5 * np.abs(view.world_to_index[:3, :3] @ grid.axes).sum(axis=1)
    ends = view.to_index(grid.to_world(np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(grid.shape) - 1)))
    if not ((ends > -0.5 - slack) & (ends < np.array(view.shape) - 0.5 + slack)).all():
        wider = Grid.from_axes((1, 1, 1), view.axes * (view.shape + 2 * slack), view.corners.mean(axis=0))
        chances.array[resample(Volume(np.ones((1, 1, 1), np.uint8), wider), grid, outside=0).array == 0] = 0


def paint_fields(fields: Mapping[int, Volume], overlapping: Collection[tuple[int, int]], grid: Grid) -> LabelMap:
    """The `fields`, by label and the largest first, on `grid`. Only the `overlapping` pairs of labels share voxels."""
    labels, covered = np.zeros(grid.shape, np.min_scalar_type(max(fields, default=0)), order="F"), {}
    for n, (label, field) in enumerate(fields.items()):
        box = bounding_box(grid, field.grid.corners)
        inside = resample(field, grid.cropped(box), outside=-1).array > 0
        labels[box][inside] = label
        if any((label, smaller) in overlapping for smaller in list(fields)[n + 1 :]):
            covered[label] = np.zeros(grid.shape, bool, order="F")
            covered[label][box] = inside
    return LabelMap(labels, grid, covered=covered)


def _doubts(chances: np.ndarray, member: np.ndarray) -> Callable[[Box], np.ndarray]:
    """What gives the chance in a box that a voxel is not the structure's. Rounding leaves a little everywhere."""
    return lambda box: np.maximum(255 - chances[box][..., member].sum(axis=-1, dtype=np.int16), 1)


def _boxes(likeliest: np.ndarray, members: np.ndarray) -> dict[int, Box]:
    of_classes, boxes = [None, *ndimage.find_objects(likeliest, len(members) - 1)], {}
    for n, classes in enumerate(members.T):
        if own := [box for box, member in zip(of_classes, classes, strict=True) if member and box]:
            sides = zip(*own, strict=True)
            boxes[n] = _widened(tuple(slice(min(s.start for s in side), max(s.stop for s in side)) for side in sides))
    return boxes


def _widened(box: Box) -> Box:
    return tuple(slice(max(side.start - _SPARE, 0), side.stop + _SPARE) for side in box)


def _read(chances: np.ndarray, box: Box, member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how much a structure's likeliest class leads all others, and the structure's chance, in their units."""
    margins, own = (np.empty(chances[box].shape[:3], np.int16) for _ in range(2))
    _compare(chances, np.array([side.start for side in box]), 255 * member.astype(np.uint8), margins, own)
    return margins, own


@kernel
def _compare(chances: np.ndarray, first: np.ndarray, member: np.ndarray, margins: np.ndarray, own: np.ndarray) -> None:
    classes = np.flatnonzero(member)
    for i in range(own.shape[0]):
        for j in range(own.shape[1]):
            row = chances[first[0] + i, first[1] + j, first[2] :]
            for k in range(own.shape[2]):
                inside = summed = outside = 0
                for n in classes:
                    inside, summed = max(inside, row[k, n]), summed + row[k, n]
                for other in range(len(member) if inside else 0):
                    outside = max(outside, row[k, other] & ~member[other])
                margins[i, j, k], own[i, j, k] = 2 * (inside - outside) - 1 if inside else -510, summed
