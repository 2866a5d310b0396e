"""Voxels on a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anatomark.geometry.grid import Grid
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True, eq=False)
class Volume:
    """`array[i, j, k]`, of any real dtype and memory order, on `grid`.

    `source` is what a reader keeps so that a writer can match the input, such as a NIfTI header.
    """

    array: np.ndarray
    grid: Grid
    source: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.array.shape != self.grid.shape:
            raise AnatomarkError(f"the array's shape {self.array.shape} is not its grid's {self.grid.shape}")

    def cropped(self, box: tuple[slice, ...]) -> "Volume":
        return Volume(self.array[box], self.grid.cropped(box))

    def canonical(self) -> "Volume":
        """A view whose indices run towards superior, posterior and left, however the voxels were stored."""
        order, box, grid = self.grid.canonical
        return Volume(self.array.transpose(order)[box], grid)


@dataclass(frozen=True, eq=False)
class MultiChannel(Volume):
    """A scan of several sequences on one grid. `array` is the first channel, and `further` are the others in order."""

    further: tuple[np.ndarray, ...] = ()


def channels_of(volume: Volume) -> list[Volume]:
    """Each channel as a volume of its own: one, unless `volume` is a `MultiChannel`."""
    further = volume.further if isinstance(volume, MultiChannel) else ()
    return [Volume(array, volume.grid, volume.source) for array in (volume.array, *further)]


@dataclass(frozen=True, eq=False)
class LabelMap(Volume):
    """Unsigned integer labels, 0 for background. `names` gives the structure's name for the values that have one.

    Where structures overlap, `array` shows the smallest, and `covered` has the whole boolean mask of each structure
    that is partly hidden so. `ignored` marks the voxels of which the annotation says nothing; they are 0 in `array`.
    A reader keeps `covered` packed, and unpacks a mask each time that it is asked for.
    """

    names: dict[int, str] = field(default_factory=dict)
    covered: Mapping[int, np.ndarray] = field(default_factory=dict)
    ignored: np.ndarray | None = None

    def mask(self, value: int) -> np.ndarray:
        """Whether each voxel belongs to the structure `value`, also where another one lies on it."""
        whole = self.covered.get(value)
        return self.array == value if whole is None else whole
