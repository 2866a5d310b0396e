"""What a cell of the network is told: the values around it, and where in the anatomy it lies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anatomark.geometry import Scan
from anatomark.geometry.sampling import sample
from anatomark.labelling.network.atlas import Atlas
from anatomark.labelling.network.lattice import Lattice
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored
from anatomark.runtime.simd import LANES, padded

_PLACE_INPUTS = 16
_USUAL_WINDOW = 4

# For each axis, the world offsets (n, 3) at these coordinates in finest voxels. A voxel lies at the sum of its three.
Placement = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]
# Changes the values [slice, row, column] of a channel, which were read at these coordinates, in place.
Recolouring = Callable[[int, np.ndarray, Sequence[np.ndarray]], None]


@dataclass(frozen=True, eq=False)
class Sight:
    """One look at a scan. `to_place` (3, 3) takes offsets from `centre` to places in the anatomy, and `tones`
    (channels, 2) are the mean and deviation by which values are standardised.
    """

    scan: Scan
    placement: Placement
    centre: np.ndarray
    to_place: np.ndarray
    tones: np.ndarray
    recolourings: Sequence[Recolouring] = ()


@stored("cell-reader")
@dataclass(frozen=True, eq=False)
class CellReader:
    """A cell reads its own voxels, and one more on each side along the axes that it folds.

    `tones` are the usual ones. Where a channel has no fixed scale they are NaN, and are measured in each scan at the
    `probes`: points near the structures' edges, from the anatomy's centre. Places count in units of `length` mm.
    """

    lattice: Lattice
    tones: np.ndarray
    probes: np.ndarray
    length: float
    atlas: Atlas | None = None
    frequencies: tuple[float, ...] = (1.5, 3.0)  # of the waves that let few layers tell nearby places apart
    least_deviation: float = 0.01  # keeps a blank scan's noise faint

    def width(self, level: int) -> int:
        """A cell's number of inputs."""
        used = self._first_place(level) + _PLACE_INPUTS + (self.atlas.roots.shape[3] if self.atlas else 0)
        return used + -used % LANES

    def add_prior(self, level: int, inputs: np.ndarray, logits: np.ndarray) -> None:
        """Give the atlas its say in the `logits` (voxels, classes) of the cells that have these `inputs`."""
        if self.atlas:
            first, classes = self._first_place(level) + _PLACE_INPUTS, self.atlas.roots.shape[3]
            prior = padded(self.atlas.say * inputs.reshape(-1, 1, inputs.shape[-1])[..., first : first + classes])
            logits.reshape(len(prior), -1, logits.shape[1])[:] += prior

    def tones_of(self, scan: Scan, rotation: np.ndarray, centre: np.ndarray) -> np.ndarray:
        if np.isfinite(self.tones).all():
            return self.tones
        own = measure_tones(scan, centre + self.probes @ rotation.T) + np.array([0, self.least_deviation])
        return np.where(np.isfinite(self.tones), self.tones, own)

    def coordinates(self, level: int, first: np.ndarray, cells: np.ndarray, halo: bool = False) -> list[np.ndarray]:
        """For each axis, the voxels of `cells` cells that begin at the finest voxel `first`."""
        fold, scale = self.lattice.folds[level], self.lattice.scales[level]
        spare = (self._windows[level] - fold) // 2 * halo
        return [
            first[n] + (np.arange(-spare[n], cells[n] * fold[n] + spare[n]) + 0.5) * scale[n] - 0.5 for n in range(3)
        ]

    def read(self, sight: Sight, level: int, first: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """[slice, row, column, input] of `cells` cells of `level` that begin at the finest voxel `first`."""
        lattice, window = self.lattice, self._windows[level]
        out = np.zeros((*cells, self.width(level)), np.float32)
        coordinates = self.coordinates(level, first, cells, halo=True)
        slices, rows, columns = sight.placement(coordinates)
        starts, step = (slices[:, None] + rows).reshape(-1, 3), lattice.steps[1] * lattice.scales[level, 1]
        for n, (channel, (mean, deviation)) in enumerate(zip(sight.scan.channels, sight.tones, strict=True)):
            values = sample(channel.level(step), starts, None, columns, gain=1 / 255).reshape(
                len(slices), len(rows), -1
            )
            for recolouring in sight.recolourings:
                recolouring(n, values, coordinates)
            values -= np.float32(mean)
            values /= np.float32(deviation)
            _copy_windows(values, lattice.folds[level], window, out, n * int(window.prod()))
        self._note_places(sight, level, first, out)
        return out

    def _first_place(self, level: int) -> int:
        return len(self.tones) * int(self._windows[level].prod())

    def _note_places(self, sight: Sight, level: int, first: np.ndarray, inputs: np.ndarray) -> None:
        out = inputs[..., self._first_place(level) :]
        scale, grid = self.lattice.scales[level + 1], sight.scan.grid
        slices, rows, columns = sight.placement(
            [first[n] + (np.arange(out.shape[n]) + 0.5) * scale[n] - 0.5 for n in range(3)]
        )
        starts = slices[:, None] + rows
        to_place = sight.to_place / self.length
        first_place, waves = self._first_place(level), np.array(self.frequencies)
        _write_places((starts - sight.centre) @ to_place, columns @ to_place, waves, inputs, first_place)
        if self.atlas and sight.to_place.any():
            rows = inputs.reshape(-1, inputs.shape[-1])
            self.atlas.read(rows[:, first_place : first_place + 3] * self.length, rows, first_place + _PLACE_INPUTS)
        if self.lattice.thick:
            # Zeros follow the last slice of a crop as of a scan, but only at a scan's does the anatomy end.
            axis = int(grid.spacing.argmax())
            index = grid.to_index(starts + columns[len(columns) // 2])[..., axis]
            depths = np.maximum([index, grid.shape[axis] - 1 - index], 0) * grid.spacing[axis] / self.lattice.steps[0]
            out[..., 3] = 2 * np.exp(-depths.min(axis=0))[:, :, None]

    @cached_property
    def _windows(self) -> np.ndarray:
        return np.where(self.lattice.folds > 1, self.lattice.folds + 2, 1)


def measure_tones(scan: Scan, points: np.ndarray) -> np.ndarray:
    """(channels, 2): the mean and standard deviation at those of `points` that are in view, or at all if few are."""
    seen = scan.grid.contains(points)
    points = points[seen] if seen.sum() > 20 else points
    values = np.array([sample(channel.levels[0], points, gain=1 / 255)[:, 0] for channel in scan.channels])
    return np.column_stack([values.mean(axis=1), values.std(axis=1)])


@kernel
def _copy_windows(values: np.ndarray, fold: np.ndarray, window: np.ndarray, out: np.ndarray, column: int) -> None:
    flat, line, plane = values.reshape(-1), values.shape[2], values[0].size
    firsts = np.array([a * plane + b * line for a in range(window[0]) for b in range(window[1])])
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                corner, at = i * fold[0] * plane + j * fold[1] * line + k * fold[2], column
                for first in firsts:
                    if window[2] == _USUAL_WINDOW:  # a constant length lets the compiler unroll it
                        for c in range(_USUAL_WINDOW):
                            out[i, j, k, np.uint64(at + c)] = flat[np.uint64(corner + first + c)]
                    else:
                        for c in range(window[2]):
                            out[i, j, k, np.uint64(at + c)] = flat[np.uint64(corner + first + c)]
                    at += window[2]


@kernel
def _write_places(starts: np.ndarray, along: np.ndarray, frequencies: np.ndarray, out: np.ndarray, column: int) -> None:
    """From `column` on: each place `starts[i, j] + along[k]`, a free input, and the sines and cosines of its waves."""
    for axis in range(3):
        for n, frequency in enumerate(frequencies):
            turns, at = np.exp(1j * frequency * along[:, axis]), column + 4 + 3 * n + axis
            for i in range(out.shape[0]):
                for j in range(out.shape[1]):
                    first = np.exp(1j * frequency * starts[i, j, axis])
                    for k in range(out.shape[2]):
                        wave, cell = first * turns[k], out[i, j, k]
                        cell[column + axis] = starts[i, j, axis] + along[k, axis]
                        cell[at], cell[at + 3 * len(frequencies)] = wave.imag, wave.real
