"""Single structures at one bit a voxel, and the label map that several of them make."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, LabelMap
from anatomark.geometry.raster import Box
from anatomark.io.label_arrays import bounding_box, label_boxes

_NOWHERE = (slice(0, 0),) * 3


@dataclass(frozen=True, eq=False)
class Mask:
    """`size` voxels of `grid`, all in `box`, whose voxels [k, j, i] are packed along i in `bits`."""

    grid: Grid
    box: Box
    bits: np.ndarray
    size: int

    @classmethod
    def of(cls, array: np.ndarray, grid: Grid, box: Box | None = None) -> "Mask":
        """The voxels other than zero of `array`, which fills `box` or else all of `grid`."""
        tight = bounding_box(array) or _NOWHERE
        inside = array[tight].astype(bool, copy=False).T
        starts = [part.start for part in box or _NOWHERE]
        placed = tuple(slice(start + part.start, start + part.stop) for start, part in zip(starts, tight, strict=True))
        return cls(grid, placed, np.packbits(inside, axis=2), int(np.count_nonzero(inside)))

    def within(self, box: Box) -> np.ndarray:
        """Whether each voxel of `box` belongs to it."""
        array = np.zeros([part.stop - part.start for part in box], bool, order="F")
        if shared := _intersection(self.box, box):
            i, j, k = _relative(shared, self.box)
            array[_relative(shared, box)] = np.unpackbits(self.bits[k, j], axis=2).view(bool).T[i]
        return array

    def whole(self) -> np.ndarray:
        return self.within(tuple(slice(0, size) for size in self.grid.shape))

    def centre(self) -> np.ndarray:
        """Of mass, in LPS mm."""
        inside = self.within(self.box)
        sums = (inside.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
        moments = [counts @ np.arange(part.start, part.stop) for counts, part in zip(sums, self.box, strict=True)]
        return self.grid.to_world(np.array(moments) / self.size)

    def overlaps(self, other: "Mask") -> bool:
        shared = _intersection(self.box, other.box)
        return shared is not None and bool((self.within(shared) & other.within(shared)).any())

    def __or__(self, other: "Mask") -> "Mask":
        box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(self.box, other.box, strict=True))
        return Mask.of(self.within(box) | other.within(box), self.grid, box)


@dataclass(frozen=True, eq=False)
class PackedMasks(Mapping[int, np.ndarray]):
    """Whole boolean masks by value. Each is unpacked when asked for, as a hundred of them would fill the memory."""

    packed: dict[int, Mask]

    def __getitem__(self, value: int) -> np.ndarray:
        return self.packed[value].whole()

    def __contains__(self, value: object) -> bool:
        return value in self.packed

    def __iter__(self) -> Iterator[int]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)


def join_masks(masks: Mapping[int, Mask], grid: Grid, names: Mapping[int, str]) -> LabelMap:
    """The label map of `masks` by value. The smallest lies on top, and none loses a voxel."""
    array = np.zeros(grid.shape, np.min_scalar_type(max([*names, *masks], default=0)), order="F")
    covered = {}
    for value, mask in sorted(masks.items(), key=lambda item: (item[1].size, item[0])):
        region = array[mask.box]
        shown = mask.within(mask.box) & (region == 0)
        np.copyto(region, array.dtype.type(value), where=shown)
        if np.count_nonzero(shown) < mask.size:
            covered[value] = mask
    return LabelMap(array, grid, names=dict(names), covered=PackedMasks(covered) if covered else {})


def split_masks(labels: LabelMap) -> dict[int, Mask]:
    """The whole mask of each structure that has any voxel, by rising value."""
    grid, covered = labels.grid, labels.covered
    if isinstance(covered, PackedMasks):
        masks = dict(covered.packed)
    else:
        masks = {value: Mask.of(whole, grid) for value, whole in covered.items()}
    for value, box in label_boxes(labels.array).items():
        if value not in masks:
            masks[value] = Mask.of(labels.array[box] == value, grid, box)
    return {value: masks[value] for value in sorted(masks) if masks[value].size}


def with_hidden_parts(flat: LabelMap, layered: LabelMap) -> LabelMap:
    """`flat`, which may have been corrected, with each structure going on beneath those that hide it in `layered`."""
    masks = split_masks(flat)
    for value, whole in split_masks(layered).items():
        if value in layered.covered:
            inside = whole.within(whole.box)
            beneath = inside & np.isin(flat.array[whole.box], np.unique(layered.array[whole.box][inside]))
            hidden = Mask.of(beneath, flat.grid, whole.box)
            masks[value] = masks[value] | hidden if value in masks else hidden
    return join_masks(masks, flat.grid, flat.names)


def _intersection(one: Box, other: Box) -> Box | None:
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
    return box if all(part.start < part.stop for part in box) else None


def _relative(box: Box, outer: Box) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))
