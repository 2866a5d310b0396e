"""One pass of the network over a box, a slab at a time, so that its temporaries stay in the CPU's cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry.raster import Box, dilated
from anatomark.labelling.network.inputs import CellReader, Sight
from anatomark.learning.loss import softmax
from anatomark.learning.pyramid import Level
from anatomark.learning.winograd import TILE, tile_runs
from anatomark.runtime.compiled import kernel
from anatomark.runtime.simd import LANES, aligned_empty, load, store

_SLAB_CELLS = 2**13
_UNSURE = 255  # in place of a class
_NO_CHILDREN = np.empty((0, 0, 0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class _Pass:
    """A level's last `features`, and for each slab the indices (n, 3) of its wanted cells, and their inputs."""

    level: int
    features: np.ndarray
    slabs: list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Look:
    """At the space of so many coarsest `cells`, which begins `spare` finest voxels before the box."""

    reader: CellReader
    levels: Sequence[Level]
    sight: Sight
    spare: np.ndarray
    cells: np.ndarray

    def add_chances(self, level: int, weight: int, sure_from: float | None, out: np.ndarray) -> None:
        """Add `weight` times the chances in the voxels of `level` to `out` [slice, row, column, class].

        A cell takes the coarser level's class unseen, if there and all around that has a chance of `sure_from`.
        """
        coarser, lattice = None, self.reader.lattice
        for n in range(len(self.levels) - 1, level, -1):
            coarser = self._run(n, coarser, np.ones(self._shape(n), bool))
        first, wanted = -(self.spare // lattice.scales[level]), np.ones(self._shape(level), bool)
        if coarser and sure_from:
            classes = np.empty(wanted.shape, np.uint8)
            for index, chances in self._chances(coarser):
                _note_sure_classes(chances, index, np.float32(sure_from), classes)
            wanted = _unsettled(classes)
            _add_sure(classes, wanted, lattice.folds[level], first, weight, out)
        for index, chances in self._chances(self._run(level, coarser, wanted)):
            _add(chances, index, first, weight, out)

    def _shape(self, level: int) -> np.ndarray:
        return self.cells * self.reader.lattice.folds[level + 1 :].prod(axis=0)

    def _run(self, n: int, coarser: _Pass | None, wanted: np.ndarray) -> _Pass:
        """Only the tiles in and beside the `wanted` cells are worked out. The others count as beyond the box."""
        level, lattice, slabs = self.levels[n], self.reader.lattice, []
        tiles, active = _tiles_of(wanted)
        stem = aligned_empty(len(wanted) + 2, *wanted.shape[1:], len(level.weights["stem bias"]), zeroed=True)
        fold = lattice.folds[n + 1] if coarser else np.ones(3, int)
        for low, high in _slabs(active, fold):
            box = _between(low, high)
            inputs = self.reader.read(self.sight, n, low * lattice.scales[n + 1] - self.spare, high - low)
            children = _NO_CHILDREN
            if coarser:
                children = self.levels[n + 1].linear("children", coarser.features[_between(low // fold, high // fold)])
            state = level.linear("stem", _rows(inputs, active[box]))
            _scatter(state, children, fold, _chosen(active, low, high), low, stem[1:-1])
            # Only an atlas needs the inputs again.
            slabs.append((_chosen(wanted, low, high), _rows(inputs, wanted[box]) if self.reader.atlas else np.empty(0)))
        return _Pass(n, level.blocks_within(stem, tile_runs(tiles) + np.array([0, 0, 1, 0]))[1:-1], slabs)

    def _chances(self, done: _Pass) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each slab's wanted cells, and their chances: [cell, voxel in it (3 axes), class]."""
        rows = done.features.reshape(-1, done.features.shape[3])
        for index, inputs in done.slabs:
            if len(index):
                cells = rows.take(np.ravel_multi_index(index.T, done.features.shape[:3]), 0)
                logits = self.levels[done.level].logits(cells)
                self.reader.add_prior(done.level, inputs, logits)
                softmax(logits)
                yield index, logits.reshape(len(index), *self.reader.lattice.folds[done.level], -1)


def _tiles_of(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of the convolution's tiles holds or touches any of `cells`, and all cells of the tiles that do."""
    tiles = _any_in_tiles(dilated(cells))
    return tiles, tiles.repeat(TILE, 1).repeat(TILE, 2)[:, : cells.shape[1], : cells.shape[2]].copy()


def _slabs(active: np.ndarray, fold: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The low and high corners of boxes that hold all `active` cells, in whole cells of the coarser level."""
    depth = fold[0] * -(-_SLAB_CELLS // (fold[0] * active[0].size))
    for top in range(0, len(active), depth):
        plane = np.asarray(active[top : top + depth].any(axis=0))
        rows, columns = np.flatnonzero(plane.any(axis=1)), np.flatnonzero(plane.any(axis=0))
        if len(rows):
            low, high = [top, rows[0], columns[0]], [min(top + depth, len(active)), rows[-1] + 1, columns[-1] + 1]
            yield low // fold * fold, high + -np.array(high) % fold


def _between(low: np.ndarray, high: np.ndarray) -> Box:
    return tuple(map(slice, low, high))


def _rows(cells: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    rows = cells.reshape(chosen.size, -1)
    return rows if chosen.all() else rows.take(np.flatnonzero(chosen), 0)


def _unsettled(classes: np.ndarray) -> np.ndarray:
    """The cells that are unsure, or share a face with one that is, or that is of another class."""
    unsettled = classes == _UNSURE
    for axis in range(3):
        own, marks = classes.swapaxes(0, axis), unsettled.swapaxes(0, axis)
        edges = own[1:] != own[:-1]
        marks[1:] |= edges
        marks[:-1] |= edges
    return unsettled


@kernel
def _any_in_tiles(cells: np.ndarray) -> np.ndarray:
    tiles = np.zeros((len(cells), -(-cells.shape[1] // TILE), -(-cells.shape[2] // TILE)), np.bool_)
    for i, j, k in np.ndindex(cells.shape):
        tiles[i, j // TILE, k // TILE] |= cells[i, j, k]
    return tiles


@kernel
def _chosen(cells: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The indices (n, 3) of those `cells` that lie in a box."""
    index, n = np.empty((cells[low[0] : high[0]].size, 3), np.int64), 0
    for i in range(low[0], high[0]):
        for j in range(low[1], high[1]):
            for k in range(low[2], high[2]):
                index[n, 0], index[n, 1], index[n, 2] = i, j, k
                n += cells[i, j, k]
    return index[:n].copy()


@kernel
def _scatter(
    rows: np.ndarray, children: np.ndarray, fold: np.ndarray, index: np.ndarray, low: np.ndarray, out: np.ndarray
) -> None:
    """Put `rows` at the cells `index` of `out`, plus any `children` that the coarser cells from `low` on hand down."""
    width, (a, b, c) = rows.shape[1], fold
    for n in range(len(index)):
        i, j, k = index[n, 0], index[n, 1], index[n, 2]
        to, at = ((i * out.shape[1] + j) * out.shape[2] + k) * width, 0
        if children.size:
            parent = ((i - low[0]) // a * children.shape[1] + (j - low[1]) // b) * children.shape[2] + (k - low[2]) // c
            at = (((parent * a + i % a) * b + j % b) * c + k % c) * width
        for lane in range(0, width, LANES):
            own = load(rows, n * width + lane)
            store(out, to + lane, own + load(children, at + lane) if children.size else own)


@kernel
def _note_sure_classes(chances: np.ndarray, index: np.ndarray, sure_from: float, out: np.ndarray) -> None:
    _, deep, high, wide, classes = chances.shape
    for n in range(len(index)):
        for a in range(deep):
            for b in range(high):
                for c in range(wide):
                    sure = _UNSURE
                    for k in range(classes):
                        if chances[n, a, b, c, k] >= sure_from:
                            sure = k
                            break
                    out[index[n, 0] * deep + a, index[n, 1] * high + b, index[n, 2] * wide + c] = sure


@kernel
def _add_sure(
    classes: np.ndarray, wanted: np.ndarray, fold: np.ndarray, first: np.ndarray, weight: int, out: np.ndarray
) -> None:
    columns = (np.arange(out.shape[2]) - first[2]) // fold[2]
    for z in range(out.shape[0]):
        for y in range(out.shape[1]):
            i, j = (z - first[0]) // fold[0], (y - first[1]) // fold[1]
            for x, k in enumerate(columns):
                if not wanted[i, j, k]:
                    out[z, y, x, classes[i, j, k]] += weight


@kernel
def _add(chances: np.ndarray, index: np.ndarray, first: np.ndarray, weight: int, out: np.ndarray) -> None:
    """Add the cells at `index`, of which cell zero begins at the voxel `first`."""
    _, deep, high, wide, _ = chances.shape
    gain, half = np.float32(weight), np.float32(0.5)
    for n in range(len(index)):
        i, j, k = first[0] + index[n, 0] * deep, first[1] + index[n, 1] * high, first[2] + index[n, 2] * wide
        for z in range(max(i, 0), min(i + deep, out.shape[0])):
            for y in range(max(j, 0), min(j + high, out.shape[1])):
                for x in range(max(k, 0), min(k + wide, out.shape[2])):
                    for own in range(out.shape[3]):
                        out[z, y, x, own] += np.uint8(gain * chances[n, z - i, y - j, x - k, own] + half)
