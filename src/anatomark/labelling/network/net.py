"""The network's chances for a whole box of a scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, Scan
from anatomark.labelling.network.inputs import CellReader, Sight
from anatomark.learning.loss import softmax
from anatomark.learning.pyramid import Level, unfold
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored


@dataclass(frozen=True, eq=False)
class Chances:
    """`array` [slice, row, column, class] holds 255 times each class's chance, for the voxels of `grid`."""

    array: np.ndarray
    grid: Grid

    def hear(self, votes: np.ndarray, heard: np.ndarray, say: float) -> None:
        """Give each voxel's vote for a class this share, unless its likeliest class is not among the `heard`."""
        _hear(self.array.reshape(votes.size, -1), votes.ravel(), heard, round(256 * say))


@stored("voxel-net")
@dataclass(frozen=True, eq=False)
class VoxelNet:
    """`levels` run from fine to coarse."""

    reader: CellReader
    levels: tuple[Level, ...]

    def chances(
        self, scan: Scan, rotation: np.ndarray, centre: np.ndarray, region: Grid, looks: Sequence[bool], level: int = 0
    ) -> Chances:
        """The mean of several `looks` at `region`, a grid of finest voxels, in the voxels of `level`.

        Each look has its cells elsewhere. It is True if it is told where it is, from the anatomy's `centre`.
        """
        lattice = self.reader.lattice
        scale, coarsest = lattice.scales[level], lattice.scales[-1]
        shape = -(-np.array(region.shape) // scale)
        out = np.zeros((*shape, len(self.levels[0].weights["classes bias"])), np.uint8)

        def placement(coordinates: Sequence[np.ndarray]) -> list[np.ndarray]:
            slices, rows, columns = (np.outer(own, axis) for own, axis in zip(coordinates, region.axes.T, strict=True))
            return [region.to_world(np.zeros(3)) + slices, rows, columns]

        tones = self.reader.tones_of(scan, rotation, centre)
        for n, told in enumerate(looks):
            spare = (np.array([3, 5, 7]) * n * scale) % coarsest
            sight = Sight(scan, placement, centre, rotation * told, tones)
            inputs, features = self._features(sight, level, -spare, -(-(region.shape + spare) // coarsest))
            for depth, cells in enumerate(features):
                logits = self.levels[level].logits(cells)
                self.reader.add_prior(level, inputs[depth], logits)
                softmax(logits)
                first = np.array([depth * lattice.folds[level, 0], 0, 0]) - spare // scale
                _add(logits.reshape(*cells.shape[:2], *lattice.folds[level], -1), first, 255 // len(looks), out)
        return Chances(out, Grid.from_axes(tuple(shape), region.axes * scale, region.to_world((scale - 1) / 2)))

    def _features(
        self, sight: Sight, finest: int, first: np.ndarray, cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and last features of the level `finest`, in the space of so many coarsest `cells`."""
        inherited = None
        for n in reversed(range(finest, len(self.levels))):
            inputs = self.reader.read(sight, n, first, cells)
            features = self.levels[n].states(inputs, inherited)[-1]
            if n > finest:
                folds = self.reader.lattice.folds[n]
                inherited, cells = unfold(self.levels[n].linear("children", features), folds), cells * folds
        return inputs, features


@kernel
def _hear(chances: np.ndarray, votes: np.ndarray, heard: np.ndarray, say: int) -> None:
    for n in range(len(votes)):
        own = chances[n]
        if own[votes[n]] < 250 and heard[own.argmax()]:
            for k in range(len(own)):
                own[k] = (own[k] * (256 - say) + 255 * say * (k == votes[n])) >> 8


@kernel
def _add(chances: np.ndarray, first: np.ndarray, weight: int, out: np.ndarray) -> None:
    """Add one slice of cells, [row, column, voxel in the cell (3 axes), class], from the voxel `first` on."""
    rows, columns, deep, high, wide, _ = chances.shape
    gain, half = np.float32(weight), np.float32(0.5)
    for z in range(max(first[0], 0), min(first[0] + deep, out.shape[0])):
        for y in range(min(first[1] + rows * high, out.shape[1])):
            row, b = divmod(y - first[1], high)
            for x in range(min(first[2] + columns * wide, out.shape[2])):
                column, c = divmod(x - first[2], wide)
                for k in range(out.shape[3]):
                    out[z, y, x, k] += np.uint8(gain * chances[row, column, z - first[0], b, c, k] + half)
