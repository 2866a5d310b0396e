"""How one level's weights follow their gradients."""

from collections.abc import Sequence

import numpy as np

from anatomark.learning.pyramid import Level, Weights
from anatomark.learning.shampoo import Shampoo

# Of a step's length, by layer: for each weight alone, and for what its copies have in common. The voxels of a cell,
# and the taps of a convolution, have much the same to learn, and learn it with less noise together. Small steps into a
# finer level keep its own inputs from being lost in what it inherits.
_SHARES = {"stem": (1.8, 0), "block": (0.75, 0.9), "voxels": (0.8, 1.6), "children": (0.05, 0.1), "classes": (1.6, 0)}
_LARGEST = 0.6  # times the usual size of a crop's gradient, which one rare structure can make many times larger
_FORGETTING = 0.03  # of that usual size, for each crop
_PASSED = 0.8  # of a voxel's own features are added to what it hands down, since they tell the classes apart already


class Updates:
    """The optimisation of a level whose cells have so many `voxels`."""

    def __init__(self, initial: Level, voxels: int) -> None:
        self._weights, self._voxels, self._usual = dict(initial.weights), voxels, np.nan
        self._alone = {name: Shampoo(own) for name, own in self._weights.items()}
        self._together = {
            name: Shampoo(self._copies(own).sum(axis=0))
            for name, own in self._weights.items()
            if own.ndim > 1 and _shares(name)[1]
        }

    @property
    def level(self) -> Level:
        weights = dict(self._weights)
        for children, voxels in self._passing():
            weights[children] = weights[children].copy()
            own = _PASSED * self._by_voxel(weights[voxels])
            self._by_voxel(weights[children])[..., : own.shape[-1]] += own
        return Level(weights)

    def step(self, gradients: Sequence[Weights], length: float, decay: float) -> None:
        """From each crop's gradient of `level`."""
        summed, *others = map(self._clipped, gradients)
        for own in others:
            for name, gradient in own.items():
                summed[name] += gradient
        for children, voxels in self._passing():
            through = self._by_voxel(summed[voxels])
            through += _PASSED * self._by_voxel(summed[children])[..., : through.shape[-1]]
        for name, gradient in summed.items():
            alone, together = _shares(name)
            alone = alone if gradient.ndim > 1 else max(alone, together)
            self._weights[name] = self._alone[name].stepped(self._weights[name], gradient, length * alone, decay)
            if name in self._together:
                common, copies = self._copies(gradient).sum(axis=0), self._copies(self._weights[name])
                # A convolution's output sums over its taps, while each voxel has its own.
                together /= len(copies) if gradient.ndim > 2 else 1
                copies += self._together[name].stepped(np.zeros_like(common), common, length * together, 0)

    def _clipped(self, gradient: Weights) -> Weights:
        size = np.log(float(np.linalg.norm(gradient["block 0"])) + 1e-12)
        self._usual = size if np.isnan(self._usual) else self._usual + _FORGETTING * (size - self._usual)
        share = min(1.0, _LARGEST * float(np.exp(self._usual - size)))
        return {name: np.multiply(own, share, order="C") for name, own in gradient.items()}

    def _passing(self) -> list[tuple[str, str]]:
        return [("children", "voxels"), ("children bias", "voxels bias")] if "children" in self._weights else []

    def _by_voxel(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(*array.shape[:-1], self._voxels, -1)

    def _copies(self, array: np.ndarray) -> np.ndarray:
        """A view [tap or voxel, input, output]."""
        return array.reshape(-1, *array.shape[-2:]) if array.ndim > 2 else self._by_voxel(array).swapaxes(0, 1)


def _shares(name: str) -> tuple[float, float]:
    return _SHARES[name.split()[0]]
