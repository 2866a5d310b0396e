"""What the volume formats share: the frame, stored values, and gzip."""

import gzip
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from anatomark.geometry import Grid, MultiChannel, Volume
from anatomark.io import limits
from anatomark.runtime.errors import AnatomarkError

RAS_SIGNS = np.array([-1.0, -1.0, 1.0])  # points times these change between RAS and LPS
RAS_TO_LPS = np.diag([*RAS_SIGNS, 1.0])  # the same for an affine
_SLAB_VOXELS = 2**20
_METRIC = [("nm", "nano", 1e-6), ("um", "micro", 1e-3), ("mm", "milli", 1.0), ("cm", "centi", 10.0), ("m", "", 1000.0)]
METRIC_UNITS = {  # in mm, and each first by its symbol
    word: mm
    for symbol, prefix, mm in _METRIC
    for word in (symbol, *(prefix + metre for metre in ("meter", "meters", "metre", "metres")))
} | dict.fromkeys(("\u03bcm", "micron", "microns"), 1e-3)


@dataclass(frozen=True)
class ForeignUnit:
    """The `source` of a scan whose header is in units of this many `millimetres`, which ITK takes for mm all the same.

    What is written for the scan has the same numbers, and names their unit, so that the two overlay there.
    """

    millimetres: float

    @property
    def name(self) -> str:
        return next(name for name, size in METRIC_UNITS.items() if size == self.millimetres)


def in_source_unit(volume: Volume) -> tuple[Grid, str | None]:
    """The grid as it is to be written, and the name of its unit if that is not mm."""
    if isinstance(volume.source, ForeignUnit):
        return scaled(volume.grid, 1 / volume.source.millimetres), volume.source.name
    return volume.grid, None


def scaled(grid: Grid, factors: float | np.ndarray) -> Grid:
    """`grid` with every coordinate multiplied."""
    return grid.moved(np.diag([*np.broadcast_to(factors, 3), 1]))


def millimetres(unit: str) -> float | None:
    return METRIC_UNITS.get(unit.strip().casefold().replace("\\u00b5", "u"))  # as ImageJ escapes the micro sign


def no_geometry(cause: str) -> AnatomarkError:
    mend = "check its orientation in 3D Slicer and save it from there"
    return AnatomarkError(f"{cause}, so left and right are unknown", mend)


def spatial_shape(shape: Sequence[int], channel: int | None = None) -> tuple[int, ...]:
    """The three axes of a header's `shape`. Further axes must have length one, unless one `channel` is chosen."""
    limits.check_voxels(shape)
    described, count = " x ".join(map(str, shape)), math.prod(shape[3:])
    if len(shape) < 3:
        raise AnatomarkError(f"it is a {len(shape)}D image ({described})", "give a 3D scan")
    if channel is None and count > 1:
        raise AnatomarkError(
            f"it holds {count} frames or channels ({described})",
            "choose one with --channel, or save the one to use as a 3D scan",
        )
    if channel is not None and not 0 <= channel < count:
        raise AnatomarkError(f"it has no channel {channel}", "check --channel, or the channels that dataset.json lists")
    return tuple(int(size) for size in shape[:3])


def as_channels(array: np.ndarray, index_to_world: np.ndarray) -> Volume:
    """`array[i, j, k]` as a volume, or `array[i, j, k, channel]` as one of several channels."""
    check_real(array.dtype)
    grid = Grid(spatial_shape(array.shape, 0), index_to_world)
    first, *further = np.moveaxis(array.reshape(*grid.shape, -1), 3, 0)
    return MultiChannel(first, grid, None, tuple(further)) if further else Volume(first, grid)


def check_real(dtype: np.dtype) -> None:
    if dtype.kind not in "buif":
        raise AnatomarkError("its voxels are colours, complex numbers or text", "save it as one grey value a voxel")


def slabs(shape: Sequence[int]) -> Iterator[slice]:
    """Runs of the last axis that are small enough to copy freely."""
    step = max(1, _SLAB_VOXELS // (shape[0] * shape[1]))
    return (slice(start, min(start + step, shape[2])) for start in range(0, shape[2], step))


def stack(shape: Sequence[int], parts: Iterable[tuple[np.ndarray, float, float]]) -> np.ndarray:
    """One Fortran-ordered array from (stored values [i, j, some k], slope, intercept) in the order of k.

    Unscaled values keep their type. Scaled ones are int16 where that is exact, and float32 otherwise.
    """
    array, done = None, 0
    for stored, slope, intercept in parts:
        values = _rescaled(stored, slope, intercept)
        if array is None:
            array = np.empty(shape, values.dtype.newbyteorder("="), order="F")
        elif not np.can_cast(values.dtype, array.dtype):
            earlier, array = array, np.empty(shape, np.float32, order="F")
            array[:, :, :done] = earlier[:, :, :done]
            del earlier
        array[:, :, done : done + values.shape[2]] = values
        done += values.shape[2]
    if array is None or done != shape[2]:
        raise EOFError(f"{done} of {shape[2]} slices")
    return array


def _rescaled(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if slope == 1 and intercept == 0:
        return stored
    if stored.dtype.kind in "ui" and slope.is_integer() and intercept.is_integer():
        ends = [int(end) * slope + intercept for end in (stored.min(), stored.max())]
        if min(ends) >= -(2**15) and max(ends) < 2**15:
            # Steps on the way may wrap around, but a result that fits comes out exact.
            factor, offset = np.array([int(slope) % 2**16, int(intercept) % 2**16]).astype(np.int16)
            return stored.astype(np.int16) * factor + offset
    return (stored * np.float64(slope) + intercept).astype(np.float32)


def compressing(file: BinaryIO) -> gzip.GzipFile:
    """A fast gzip stream with neither name nor time, so that equal content gives equal bytes."""
    return gzip.GzipFile(filename="", mode="wb", compresslevel=1, fileobj=file, mtime=0)


def write_voxels(array: np.ndarray, dtype: np.dtype, stream: BinaryIO | gzip.GzipFile) -> None:
    """Write `array` as `dtype` with i running fastest."""
    for slab in slabs(array.shape):
        stream.write(array[:, :, slab].astype(dtype, copy=False).tobytes(order="F"))
