"""The small residual convolutional network that models of format 1 hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry.sampling import ball_pattern
from anatomark.learning.network import affine
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored

# A cell and its 18 nearest neighbours.
_STENCIL = ball_pattern(3).astype(np.int64)
_ROWS_AT_ONCE = 256  # so that the gathered neighbours stay in the CPU's cache


@stored("conv-net")
@dataclass(frozen=True, eq=False)
class ConvNet:
    """`layers` are a linear stem, a convolution for each of the `dilations`, and a linear head, as in `Network`."""

    layers: tuple[np.ndarray, ...]
    dilations: tuple[int, ...]

    def __call__(self, features: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The outputs at `cells` (n, 3), from their `features`."""
        state = affine(self.layers[0], features)
        tables = neighbour_tables(cells, self.dilations)
        for layer, dilation in zip(self.layers[1:-1], self.dilations, strict=True):
            active = np.maximum(state, 0)
            for first in range(0, len(cells), _ROWS_AT_ONCE):
                part = slice(first, first + _ROWS_AT_ONCE)
                state[part] += affine(layer, _gather(active, tables[dilation][part]))
        return affine(self.layers[-1], np.maximum(state, 0, out=state))


def neighbour_tables(cells: np.ndarray, dilations: Sequence[int]) -> dict[int, np.ndarray]:
    """For each dilation, (n, 19) rows of each cell's neighbours; -1 where there is no cell."""
    inner = cells - cells.min(axis=0) + max(dilations)
    rows = np.full(inner.max(axis=0) + max(dilations) + 1, -1, np.int32)
    strides = np.array(rows.strides) // rows.itemsize
    rows.flat[inner @ strides] = np.arange(len(cells))
    return {d: rows.ravel()[(inner @ strides)[:, None] + d * _STENCIL @ strides] for d in set(dilations)}


@kernel
def _gather(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Each cell's neighbours' values side by side, and zeros for those that are not there."""
    out = np.empty((len(table), table.shape[1], values.shape[1]), np.float32)
    nothing = np.zeros(values.shape[1], np.float32)
    for n in range(len(table)):
        for tap in range(table.shape[1]):
            source = values[table[n, tap]] if table[n, tap] >= 0 else nothing
            for channel in range(values.shape[1]):
                out[n, tap, channel] = source[channel]
    return out.reshape(len(table), -1)
