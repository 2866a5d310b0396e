"""Label values, label maps on other grids, and separate masks that become one label map."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, LabelMap, Volume
from anatomark.io import limits, voxels
from anatomark.runtime.errors import AnatomarkError

_ROUNDING = 0.02  # NIfTI's scaling leaves whole numbers this far off
_MOST_OUTSIDE = 0.1
_MOST_SHARED = 0.02


@dataclass(frozen=True)
class Segment:
    """A named structure, its `value` in the file if it has one, and a function that loads its mask."""

    name: str
    value: int | None
    mask: Callable[[], Volume]


def whole_numbers(array: np.ndarray) -> np.ndarray:
    """`array` in the smallest unsigned type, provided that it holds labels."""
    low, high = float(array.min()), float(array.max())
    if not -_ROUNDING <= low <= high < 2**32 - 1:
        raise AnatomarkError(f"its values run from {low:g} to {high:g}; labels must be 0 or positive whole numbers")
    dtype = np.min_scalar_type(round(high))
    if array.dtype.kind != "f":
        return array.astype(dtype, copy=False)
    labels = np.empty(array.shape, dtype, order="F")
    for slab in voxels.slabs(array.shape):
        values = array[:, :, slab]
        labels[:, :, slab] = rounded = np.rint(values)
        if (fractions := np.abs(values - rounded) > _ROUNDING).any():
            raise AnatomarkError(
                f"it holds fractions such as {values[fractions][0]:.3g}, which are not labels; "
                "threshold probabilities, and resample labels by nearest neighbour"
            )
    return labels


def bounding_box(array: np.ndarray) -> tuple[slice, ...] | None:
    """The smallest box around the values other than zero, or None if there are none."""
    plane = np.asarray(array.any(axis=2))
    if not plane.any():
        return None
    used = map(np.flatnonzero, (plane.any(axis=1), plane.any(axis=0), array.any(axis=(0, 1))))
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in used)


def label_boxes(array: np.ndarray) -> dict[int, tuple[slice, ...]]:
    """The smallest box around each label other than zero, by rising value."""
    from scipy import ndimage

    whole = bounding_box(array)
    if whole is None:
        return {}
    part = array[whole].T
    values: Sequence[int] = range(int(part.max()) + 1)
    if len(values) > 2**16:  # `find_objects` makes a list as long as the largest label, and some atlases count to 10^9
        values = [0, *sorted(count_values(part))]
        part = np.searchsorted(values, part)
    return {
        value: tuple(slice(w.start + s.start, w.start + s.stop) for w, s in zip(whole, box[::-1], strict=True))
        for value, box in zip(values[1:], ndimage.find_objects(part), strict=True)
        if box
    }


def count_values(array: np.ndarray) -> Counter[int]:
    """The number of voxels of each label other than zero."""
    counts: Counter[int] = Counter()
    for slab in voxels.slabs(array.shape):
        part = array[:, :, slab].T
        values, found = np.unique(part[part != 0].astype(np.uint32), return_counts=True)
        counts.update(dict(zip(values.tolist(), found.tolist(), strict=True)))
        limits.check_count(len(counts), limits.MAX_STRUCTURES, "different labels or more")
    return counts


def keep_only(array: np.ndarray, values: Collection[int]) -> None:
    """Set every other label to zero, in place."""
    for slab in voxels.slabs(array.shape):
        part = array[:, :, slab].T
        labelled = part != 0
        part[labelled] *= np.isin(part[labelled], list(values))


def on_grid(labels: Volume, grid: Grid, names: Mapping[int, str]) -> np.ndarray:
    """The label nearest to each voxel of `grid`. It is an error if a structure would be lost."""
    if labels.grid.matches(grid):
        return labels.array
    array = np.zeros(grid.shape, labels.array.dtype, order="F")
    if placed := _place(labels, grid, names):
        array[placed[0]] = placed[1]
    return array


def numbered(segments: Sequence[Segment]) -> dict[int, str]:
    """Names by value: the file's own values if those tell the segments apart, or else 1, 2, 3 in their order."""
    limits.check_count(len(segments), limits.MAX_STRUCTURES, "segments")
    values = [segment.value for segment in segments if segment.value]
    if len(set(values)) < len(segments):
        values = list(range(1, len(segments) + 1))
    return {value: segment.name for value, segment in zip(values, segments, strict=True)}


def chosen(names: Mapping[int, str], structures: Collection[str | int]) -> set[int]:
    """The values that `structures` stands for, by name or by value."""
    keys = {_key(structure) for structure in structures if isinstance(structure, str)}
    named = {value for value, name in names.items() if _key(name) in keys}
    if unknown := keys - {_key(names[value]) for value in named}:
        raise AnatomarkError(f"no structure is called {min(unknown)!r}; the names are {list(names.values())}")
    return named | {int(structure) for structure in structures if not isinstance(structure, str)}


def merge(
    segments: Sequence[Segment],
    grid: Grid,
    names: Mapping[int, str] | None,
    structures: Collection[str | int] | None,
) -> LabelMap:
    """One label map of `segments`. Slight overlaps go to the smaller structure, and others are refused."""
    own = numbered(segments)
    known = dict(names or own)
    values = _values_by_name(segments, known) if names else list(own)
    wanted = None if structures is None else chosen(known, structures)
    array = np.zeros(grid.shape, np.min_scalar_type(max(known, default=0)), order="F")
    sizes: Counter[int] = Counter()
    for segment, value in zip(segments, values, strict=True):
        if wanted is not None and value not in wanted:
            continue
        placed = _place(segment.mask(), grid, {1: segment.name})
        if placed is None:
            continue
        if value is None:
            raise AnatomarkError(
                f"its segment {segment.name!r} is none of the data set's structures "
                f"({', '.join(map(repr, known.values()))}); rename it, or list the structures to use in dataset.json"
            )
        _paint(array[placed[0]], placed[1].astype(bool, copy=False), value, sizes, known)
    return LabelMap(array, grid, names={v: name for v, name in known.items() if wanted is None or v in wanted})


def _describe(value: int, names: Mapping[int, str]) -> str:
    return repr(names[value]) if value in names else f"label {value}"


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def _values_by_name(segments: Sequence[Segment], names: Mapping[int, str]) -> list[int | None]:
    exact, loose = {name: value for value, name in names.items()}, {_key(name): value for value, name in names.items()}
    values = [exact.get(segment.name, loose.get(_key(segment.name))) for segment in segments]
    # Slicer calls value n of an imported label map "Segment_n", which is a number and no name.
    free = names.keys() - set(values)
    return [
        segment.value
        if value is None and segment.value in free and segment.name == f"Segment_{segment.value}"
        else value
        for segment, value in zip(segments, values, strict=True)
    ]


def _paint(region: np.ndarray, mask: np.ndarray, value: int, sizes: Counter[int], names: Mapping[int, str]) -> None:
    sizes[value] += int(np.count_nonzero(mask))
    for other, shared in count_values(region * mask).items():
        if other == value:
            continue
        if shared > _MOST_SHARED * min(sizes[value], sizes[other]):
            raise AnatomarkError(
                f"its structures {names[other]!r} and {names[value]!r} overlap in {shared:,} voxels; "
                "subtract one from the other, or list in dataset.json only structures that do not overlap"
            )
        if (sizes[other], other) < (sizes[value], value):
            mask = mask & (region != other)
    np.copyto(region, region.dtype.type(value), where=mask)


def _place(labels: Volume, grid: Grid, names: Mapping[int, str]) -> tuple[tuple[slice, ...], np.ndarray] | None:
    """The box of `grid` that the labels reach and their values in it, or None if nothing is labelled."""
    box = bounding_box(labels.array)
    if box is None:
        return None
    if labels.grid.matches(grid):
        return box, labels.array[box]
    _check_header_kept(labels.grid, grid)
    labels = labels.cropped(box)
    counts = count_values(labels.array)
    _check_inside(labels, grid, counts, names)
    corners = grid.to_index(labels.grid.corners)
    low = np.clip(np.floor(corners.min(axis=0)), 0, np.array(grid.shape) - 1).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 1, low + 1, grid.shape).astype(int)
    box = tuple(map(slice, low, high))
    array = _nearest(labels, grid.cropped(box))
    if lost := counts.keys() - count_values(array).keys():
        raise AnatomarkError(f"{_describe(min(lost), names)} falls between the scan's voxels; draw it on their grid")
    return box, array


def _check_header_kept(own: Grid, grid: Grid) -> None:
    """An array saved without its scan's affine may still land inside the scan, but in the wrong place."""
    if own.shape != grid.shape or own.index_to_world[:3, 3].any():
        return
    if np.abs(grid.depth(own.corners)).max() > 0.25 * grid.spacing.min():
        raise AnatomarkError(
            "it has its scan's shape but lies elsewhere, at the origin, as if its header had been lost; "
            "save it with the scan's affine"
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
                f"{count / counts[value]:.0%} of {_describe(value, names)} lies outside its scan; "
                "check that the two belong together and share a frame, or crop the labels to the scan"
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
