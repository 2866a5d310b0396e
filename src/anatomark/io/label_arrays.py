"""Arrays of label values: their type, their counts and their boxes."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from anatomark.geometry.raster import Box, box_of
from anatomark.io import limits, voxels
from anatomark.runtime.errors import AnatomarkError

_ROUNDING = 0.02  # NIfTI's scaling leaves whole numbers this far off


def whole_numbers(array: np.ndarray) -> np.ndarray:
    """`array` in the smallest unsigned type, provided that it holds labels."""
    low, high = float(array.min()), float(array.max())
    if not -_ROUNDING <= low <= high < 2**32 - 1:
        raise AnatomarkError(f"its values run from {low:g} to {high:g}", "labels must be 0 or positive whole numbers")
    dtype = np.min_scalar_type(round(high))
    if array.dtype.kind != "f":
        return array.astype(dtype, copy=False)
    labels = np.empty(array.shape, dtype, order="F")
    for slab in voxels.slabs(array.shape):
        values = array[:, :, slab]
        labels[:, :, slab] = rounded = np.rint(values)
        if (fractions := np.abs(values - rounded) > _ROUNDING).any():
            raise AnatomarkError(
                f"it holds fractions such as {values[fractions][0]:.3g}, which are not labels",
                "threshold probabilities, and resample labels by nearest neighbour",
            )
    return labels


def bounding_box(array: np.ndarray) -> Box | None:
    """The smallest box around the values other than zero, or None if there are none."""
    return box_of(array) if array.any() else None


def label_boxes(array: np.ndarray) -> dict[int, Box]:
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
