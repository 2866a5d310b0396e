"""The network's chances for a whole box of a scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, Scan
from anatomark.labelling.network.inputs import CellReader, Sight
from anatomark.labelling.network.look import Look
from anatomark.learning.pyramid import Level
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored


@dataclass(frozen=True, eq=False)
class Chances:
    """`array` [slice, row, column, class] holds 255 times each class's chance, for the voxels of `grid`."""

    array: np.ndarray
    grid: Grid

    def likeliest(self) -> np.ndarray:
        """Each voxel's likeliest class."""
        return _likeliest(self.array.reshape(-1, self.array.shape[3])).reshape(self.array.shape[:3])

    def hear(self, votes: np.ndarray, heard: np.ndarray, say: float, say_within: float) -> None:
        """Give each voxel's vote for a class a share, unless its likeliest class is not among the `heard`.

        The share is `say_within` where the six neighbours vote alike, and `say` along the votes' edges.
        """
        _hear(self.array, np.pad(votes, 1, "edge"), heard, round(256 * say), round(256 * say_within))


@stored("voxel-net")
@dataclass(frozen=True, eq=False)
class VoxelNet:
    """`levels` run from fine to coarse."""

    reader: CellReader
    levels: tuple[Level, ...]

    def chances(
        self,
        scan: Scan,
        rotation: np.ndarray,
        centre: np.ndarray,
        region: Grid,
        looks: Sequence[bool],
        level: int = 0,
        sure_from: float | None = None,
    ) -> Chances:
        """The mean of several `looks` at `region`, a grid of finest voxels, in the voxels of `level`.

        Each look has its cells elsewhere. It is True if it is told where it is, from the anatomy's `centre`. Where
        the next coarser level gives one class a chance of `sure_from`, that stands.
        """
        lattice = self.reader.lattice
        scale, coarsest = lattice.scales[level], lattice.scales[-1]
        shape = -(-np.array(region.shape) // scale)
        out = np.zeros((*shape, len(self.levels[0].weights["classes bias"])), np.uint8)

        def placement(coordinates: Sequence[np.ndarray]) -> list[np.ndarray]:
            slices, rows, columns = (own[:, None] * axis for own, axis in zip(coordinates, region.axes.T, strict=True))
            return [region.index_to_world[:3, 3] + slices, rows, columns]

        tones = self.reader.tones_of(scan, rotation, centre)
        for n, told in enumerate(looks):
            spare = (np.array([3, 5, 7]) * n * scale) % coarsest
            sight = Sight(scan, placement, centre, rotation * told, tones)
            look = Look(self.reader, self.levels, sight, spare, -(-(region.shape + spare) // coarsest))
            look.add_chances(level, 255 // len(looks), sure_from, out)
        return Chances(out, Grid.from_axes(tuple(shape), region.axes * scale, region.to_world((scale - 1) / 2)))


@kernel
def _hear(chances: np.ndarray, votes: np.ndarray, heard: np.ndarray, say: int, say_within: int) -> None:
    """`votes` have one more voxel on each side."""
    for z in range(1, votes.shape[0] - 1):
        for y in range(1, votes.shape[1] - 1):
            for x in range(1, votes.shape[2] - 1):
                vote = votes[z, y, x]
                if chances[z - 1, y - 1, x - 1, vote] >= 250:
                    continue
                own = chances[z - 1, y - 1, x - 1]
                if heard[own.argmax()]:
                    within = True
                    for side in (-1, 1):
                        within &= vote == votes[z + side, y, x] == votes[z, y + side, x] == votes[z, y, x + side]
                    share = say_within if within else say
                    for k in range(len(own)):
                        own[k] = (own[k] * (256 - share) + 255 * share * (k == vote)) >> 8


@kernel
def _likeliest(chances: np.ndarray) -> np.ndarray:
    likeliest = np.zeros(len(chances), np.uint8)
    for n in range(len(chances)):
        most = chances[n, 0]
        for k in range(1, chances.shape[1] if most < 160 else 0):  # rounding lets chances sum to a little over 255
            if chances[n, k] > most:
                likeliest[n], most = k, chances[n, k]
    return likeliest
