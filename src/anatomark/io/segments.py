"""The named parts of a segmentation, which become one label map."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from anatomark.geometry import Grid, LabelMap
from anatomark.io import limits
from anatomark.io.label_scheme import LabelScheme, chosen, number_in
from anatomark.io.masks import Mask, join_masks
from anatomark.io.problems import listed
from anatomark.io.regridding import mask_on
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True)
class Segment:
    """A named structure, its `value` in the file if it has one, and a function that loads its mask."""

    name: str
    value: int | None
    mask: Callable[[], Mask]


def numbered(segments: Sequence[Segment]) -> dict[int, str]:
    """Names by value: the file's own values if those tell the segments apart, or else 1, 2, 3 in their order."""
    limits.check_count(len(segments), limits.MAX_STRUCTURES, "segments")
    values = [value for segment in segments if (value := number_in(segment.name) or segment.value)]
    if len(set(values)) < len(segments):
        values = list(range(1, len(segments) + 1))
    return {value: segment.name for value, segment in zip(values, segments, strict=True)}


def merge(
    segments: Sequence[Segment],
    grid: Grid,
    names: Mapping[int, str],
    structures: Collection[str | int] | None,
    scheme: LabelScheme,
) -> LabelMap:
    """One label map of `segments`, under the values of `names` or, without any, their own."""
    own = numbered(segments)
    known = names or own
    values = scheme.values_of(list(own.values()), names) if names else list(own)
    wanted = None if structures is None else chosen(known, structures)
    masks: dict[int, Mask] = {}
    for segment, value in zip(segments, values, strict=True):
        if (wanted is not None and value not in wanted) or not (mask := segment.mask()).size:
            continue
        if value is None:
            raise AnatomarkError(
                f"its segment {segment.name!r} is none of the data set's structures ({listed(known.values())})",
                "rename it, or list the structures to use in dataset.json",
            )
        mask = mask_on(grid, mask, segment.name)
        masks[value] = masks[value] | mask if value in masks else mask
    return join_masks(masks, grid, {v: name for v, name in known.items() if wanted is None or v in wanted})
