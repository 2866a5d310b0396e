"""Stacks of TIFF slices, in one file or a folder. x runs along a row, y down the rows and z through the slices."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

from anatomark.geometry import Grid, Volume
from anatomark.io import folders, limits, stack_spacing, voxels
from anatomark.io.blame import reading, trusting_structure
from anatomark.io.scan_grids import ShrunkGrid, stored_grid
from anatomark.io.stack_spacing import Spacing
from anatomark.runtime.errors import AnatomarkError

_MOST_WHOLE_VOXELS = 2**29  # about 800 cubed
_MOST_SHRUNK_VOXELS = 2**28


@dataclass(frozen=True)
class _Stack:
    """`files` are in the order of k. In a folder, their numbers rise by `step`."""

    files: list[Path]
    shape: tuple[int, ...]
    step: int
    spacing: tuple[float, ...] | None

    def grid(self, given: Spacing) -> Grid:
        spacing = self.spacing or stack_spacing.from_log(self.files[0], self.shape, self.step) or given
        if spacing is None:
            raise AnatomarkError(
                "the spacing of its voxels is missing: no TIFF header or scanner's log states it for all three axes",
                "give it in mm with --spacing MM or --spacing X,Y,Z",
            )
        return _shrunk(Grid(self.shape, np.diag([*stack_spacing.parse_spacing(spacing), 1])))

    def planes(self) -> Iterator[np.ndarray]:
        for path in self.files:
            with reading(path):
                for plane in _planes(path):
                    if plane.shape != self.shape[1::-1]:
                        raise AnatomarkError("it differs in size from the first slice", "move it out of the stack")
                    yield plane.T


def read_grid(path: Path, spacing: Spacing) -> Grid:
    return _open(path).grid(spacing)


def read_volume(path: Path, spacing: Spacing) -> Volume:
    """A stack that is too large to hold is averaged in blocks as it is read."""
    stack = _open(path)
    grid = stack.grid(spacing)
    return _read(grid, _block_means(stack.planes(), grid) if isinstance(grid, ShrunkGrid) else stack.planes())


def read_labels(path: Path, scan: Grid | None) -> Volume:
    """A stack with as many voxels as its `scan` lies on that, as few programs give a mask its spacing."""
    stack = _open(path)
    grid = scan if scan is not None and stored_grid(scan).shape == stack.shape else stack.grid(None)
    factor = grid.factor if isinstance(grid, ShrunkGrid) else 1
    i, j, k = (slice(factor // 2, size * factor, factor) for size in grid.shape)
    wanted = range(stack.shape[2])[k]
    return _read(grid, (plane[i, j] for n, plane in enumerate(stack.planes()) if n in wanted))


def count_slices(folder: Path) -> int:
    """In the stack that a folder's TIFF files make: 0 if they are volumes of their own, or lone pictures."""
    files = list(_families(folder)[0])
    return len(files) if len(files) > 1 and not has_pages(files[0], if_unreadable=False) else 0


def has_pages(path: Path, if_unreadable: bool = True) -> bool:
    """Whether a file is more than one picture."""
    try:
        with reading(path), tifffile.TiffFile(path) as file, trusting_structure():
            return _depth(file) > 1
    except AnatomarkError:
        return if_unreadable  # so that it is read, which will say what is wrong


def _read(grid: Grid, planes: Iterator[np.ndarray]) -> Volume:
    return Volume(voxels.stack(grid.shape, ((plane[:, :, None], 1.0, 0.0) for plane in planes)), grid)


def _open(path: Path) -> _Stack:
    files, step = _slices(path) if path.is_dir() else ([path], 1)
    with reading(files[0]), tifffile.TiffFile(files[0]) as file, trusting_structure():
        (*plane, depth), spacing = _shape(file), stack_spacing.from_tiff(file)
    limits.check_voxels(shape := (*plane, depth * len(files)), limits.MAX_STACK_VOXELS)
    if shape[2] == 1:
        raise AnatomarkError("it is one slice", "give the folder that holds the whole stack")
    return _Stack(files, shape, step, spacing)


def _families(folder: Path) -> list[dict[Path, int]]:
    """The TIFF files whose names differ in just one number, each with that. The largest family comes first."""
    families: dict[object, dict[Path, int]] = {None: {}}
    for path in folders.tiff_files(folder):
        for found in re.finditer(r"\d{1,18}", name := path.stem):
            families.setdefault((name[: found.start()], name[found.end() :]), {})[path] = int(found[0])
    return sorted(families.values(), key=len, reverse=True)


def _slices(folder: Path) -> tuple[list[Path], int]:
    """Lone files beside the slices, such as a scanner's preview, are none of them."""
    numbers, *others = _families(folder)
    files, rival = sorted(numbers, key=numbers.__getitem__), next(filter(numbers.keys().isdisjoint, others))
    if len(rival) > min(2, len(files) - 1):
        cause = f"it holds more than one run of numbered slices, as {files[0].name} and {min(rival).name}"
        raise AnatomarkError(cause, "keep each stack in a folder of its own")
    steps = np.diff(sorted(numbers.values()))
    if steps.min() == 0 or steps.min() < steps.max():
        before, after = (files[int(steps.argmax() if steps.min() else steps.argmin()) + n].name for n in (0, 1))
        raise AnatomarkError(f"its slices' numbers skip or repeat from {before} to {after}", "give each slice once")
    return files, int(steps[0])


def _shape(file: tifffile.TiffFile) -> tuple[int, ...]:
    page, series = file.pages.first, file.series[0]
    limits.check_voxels(page.shape)
    if page.samplesperpixel > 1 or page.photometric not in (0, 1, 3):
        raise AnatomarkError("its voxels are colours", "save it as one grey value a voxel")
    if len(series.get_shape(True)) > 3:
        raise AnatomarkError("it holds several channels or times", "save the one to use as a stack of its own")
    if (depth := _depth(file)) < (file.imagej_metadata or {}).get("images", 0):
        raise EOFError("fewer slices than its header claims")
    return page.imagewidth, page.imagelength, depth


def _depth(file: tifffile.TiffFile) -> int:
    """Pages that were written one by one may each count as a series, and a thumbnail does."""
    first = file.pages.first
    return sum(series.size for series in file.series if series.keyframe.shape == first.shape) // first.size


def _planes(path: Path) -> Iterator[np.ndarray]:
    """Each slice [j, i] in turn, so that one alone is in memory."""
    with tifffile.TiffFile(path) as file, trusting_structure():
        first = file.pages.first
        voxels.check_real(np.dtype(first.dtype))
        for series in (series for series in file.series if series.keyframe.shape == first.shape):
            if series.dataoffset is not None:  # beyond 4 GB, ImageJ lists only the first page
                file.filehandle.seek(series.dataoffset)
                for _ in range(series.size // first.size):
                    plane = file.filehandle.read_array(file.byteorder + series.dtype.char, first.size)
                    yield plane.reshape(first.shape)
            elif first.compression in tifffile.TIFF.DECOMPRESSORS:
                yield from (page.asarray(maxworkers=1) for page in series.pages if page is not None)
            else:
                yield from _through_pillow(path)
                return


def _through_pillow(path: Path) -> Iterator[np.ndarray]:
    """Pillow has the codecs, such as LZW, for which tifffile needs a further package."""
    from PIL import Image, ImageSequence

    with Image.open(path) as image:
        yield from map(np.asarray, ImageSequence.Iterator(image))


def _shrunk(grid: Grid) -> Grid:
    count = math.prod(grid.shape)
    if count <= _MOST_WHOLE_VOXELS:
        return grid
    factor = math.ceil((count / _MOST_SHRUNK_VOXELS) ** (1 / 3))
    shape = tuple(size // factor for size in grid.shape)
    blocks = Grid.from_axes(shape, grid.axes * factor, grid.to_world(np.full(3, (factor - 1) / 2)))
    return ShrunkGrid(shape, blocks.index_to_world, grid, factor)


def _block_means(planes: Iterator[np.ndarray], grid: ShrunkGrid) -> Iterator[np.ndarray]:
    """What is left over at the far sides, less than a block, is dropped."""
    factor, (columns, rows, depth) = grid.factor, grid.shape
    for _, slab in zip(range(depth), zip(*[planes] * factor, strict=False), strict=False):
        sums = np.zeros((rows, columns * factor), np.float32)
        for plane in slab:
            sums += plane.T[: rows * factor, : columns * factor].reshape(rows, factor, -1).sum(axis=1, dtype=np.float32)
        means = sum(sums[:, n::factor] for n in range(factor)) / np.float32(factor**3)
        yield (means if slab[0].dtype.kind == "f" else np.rint(means)).astype(slab[0].dtype).T
