"""How one level's weights follow their gradients."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from anatomark.learning.pyramid import Level, Weights
from anatomark.learning.shampoo import Shampoo
from anatomark.runtime.compiled import kernel

# Of a step's length, by layer: for each weight alone, and for what its copies have in common. The voxels of a cell,
# and the taps of a convolution, have much the same to learn, and learn it with less noise together. Small steps into a
# finer level keep its own inputs from being lost in what it inherits.
_SHARES = {"stem": (1.8, 0), "block": (0.75, 0.9), "voxels": (0.8, 1.6), "children": (0.05, 0.1), "classes": (1.6, 0)}
_LARGEST = 0.6  # times the usual size of a crop's gradient, which one rare structure can make many times larger
_FORGETTING = 0.03  # of that usual size, for each crop
_PASSED = 0.8  # of a voxel's own features are added to what it hands down, since they tell the classes apart already


class Updates:
    """The optimisation of a level whose cells have so many `voxels`. Its weights are one flat vector.

    In the optimiser's vector, that is followed by what the copies in each layer have in common.
    """

    def __init__(self, initial: Level, voxels: int) -> None:
        self._voxels, self._usual, self._parts, first = voxels, np.nan, {}, 0
        for name, own in initial.weights.items():
            self._parts[name], first = (slice(first, first + own.size), own.shape), first + own.size
        self._weights = self.flat(initial.weights)
        self._mean = self._weights.copy()
        shapes, copies = [shape for _, shape in self._parts.values()], []
        shares = [
            max(_shares(name)) if len(shape) == 1 else _shares(name)[0] for name, (_, shape) in self._parts.items()
        ]
        for name, (part, shape) in self._parts.items():
            if len(shape) > 1 and (share := _shares(name)[1]):
                # A convolution's output sums over its taps, while each voxel has its own.
                taps = prod(shape[:-2])
                common = shape[-2:] if taps > 1 else (shape[0], shape[1] // voxels)
                rows, count = (1, taps) if taps > 1 else (shape[0], voxels)
                copies.append((part.start, first, rows, count, prod(common) // rows))
                shapes, shares, first = [*shapes, common], [*shares, share / taps], first + prod(common)
        sizes = [prod(shape) for shape in shapes]
        self._shares = np.repeat(shares, sizes).astype(np.float32)
        self._decaying = np.repeat([len(shape) > 1 for shape in shapes], sizes) * self._shares
        self._copies, self._shampoo = np.array(copies), Shampoo(shapes)

    @property
    def level(self) -> Level:
        return self._level(self._weights)

    @property
    def averaged(self) -> Level:
        return self._level(self._mean)

    def flat(self, arrays: Weights) -> np.ndarray:
        return np.concatenate([arrays[name] for name in self._parts], None)

    def step(self, gradients: Sequence[np.ndarray], length: float, decay: float) -> None:
        """From each crop's `flat` gradient of `level`. Matrices also shrink, by `decay` times the step's length."""
        gradient = np.zeros_like(self._shares)
        for own in gradients:
            _add(own, np.float32(self._clipping(own)), gradient)
        for children, voxels in self._passing(gradient):
            voxels += _PASSED * children
        _sum_copies(gradient, self._copies)
        moves = self._shampoo.moves(gradient)
        _move(self._weights, moves, self._shares, self._decaying, self._copies, np.float32(length), np.float32(decay))

    def average(self, share: float) -> None:
        """Give the present weights this `share` in the `averaged` ones."""
        self._mean += share * (self._weights - self._mean)

    def _level(self, weights: np.ndarray) -> Level:
        weights = weights.copy()
        for children, voxels in self._passing(weights):
            children += _PASSED * voxels
        return Level({name: self._view(weights, name) for name in self._parts})

    def _clipping(self, gradient: np.ndarray) -> float:
        size = np.log(float(np.linalg.norm(self._view(gradient, "block 0"))) + 1e-12)
        self._usual = size if np.isnan(self._usual) else self._usual + _FORGETTING * (size - self._usual)
        return min(1.0, _LARGEST * float(np.exp(self._usual - size)))

    def _passing(self, vector: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Views of what is handed down to a finer level, and of the voxels' own features that are added to it."""
        for kind in ("", " bias") if "children" in self._parts else ():
            children, voxels = (self._view(vector, name + kind) for name in ("children", "voxels"))
            voxels = voxels.reshape(-1, voxels.shape[-1] // self._voxels)
            yield children.reshape(len(voxels), -1)[:, : voxels.shape[1]], voxels

    def _view(self, vector: np.ndarray, name: str) -> np.ndarray:
        part, shape = self._parts[name]
        return vector[part].reshape(shape)


def _shares(name: str) -> tuple[float, float]:
    return _SHARES[name.split()[0]]


@kernel
def _add(source: np.ndarray, gain: float, out: np.ndarray) -> None:
    for n in range(min(len(source), len(out))):
        out[n] += gain * source[n]


@kernel
def _sum_copies(gradient: np.ndarray, copies: np.ndarray) -> None:
    """A row of `copies` has where a layer and its common part begin, and the layer's shape [row, copy, column]."""
    for first, common, rows, count, width in copies:
        for n in range(rows * count):
            _add(gradient[first + n * width :][:width], np.float32(1), gradient[common + n // count * width :])


@kernel
def _move(
    weights: np.ndarray,
    moves: np.ndarray,
    shares: np.ndarray,
    decaying: np.ndarray,
    copies: np.ndarray,
    length: float,
    decay: float,
) -> None:
    for n in range(len(weights)):
        weights[n] += length * (shares[n] * moves[n] - decay * decaying[n] * weights[n])
    for first, common, rows, count, width in copies:
        for n in range(rows * count):
            _add(moves[common + n // count * width :][:width], length * shares[common], weights[first + n * width :])
