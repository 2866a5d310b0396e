"""A small residual convolutional network on the cells of a lattice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry.sampling import ball_pattern
from anatomark.learning.network import Loss, affine, initial_layer, step_length
from anatomark.learning.optimiser import WhitenedSteps
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored

# A cell and its 18 nearest neighbours. Reversing the order negates the offsets, which the backward pass relies on.
_STENCIL = ball_pattern(3).astype(np.int64)
_CHANNELS = 32
_DILATIONS = (1, 2, 1, 3, 1)
_ROWS_AT_ONCE = 256  # so that the gathered neighbours stay in the CPU's cache
_STEP = 0.012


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


def train_convolutions(
    draw: Callable[[], tuple[np.ndarray, np.ndarray]],
    cells: np.ndarray,
    loss: Loss,
    steps: int,
    rng: np.random.Generator,
) -> ConvNet:
    """Take one step on each fresh crop. `draw` gives the features and targets of a crop's `cells`."""
    features, targets = draw()
    sizes = [
        (features.shape[1], _CHANNELS, 5.0),
        *[(len(_STENCIL) * _CHANNELS, _CHANNELS, 0.5)] * len(_DILATIONS),
        (_CHANNELS, targets.shape[1], 0.1),
    ]
    layers = [initial_layer(rng, *size) for size in sizes]
    layers[0][-1] = -features.mean(axis=0) @ layers[0][:-1]
    optimisers, tables = [WhitenedSteps(layer) for layer in layers], neighbour_tables(cells, _DILATIONS)
    for step in range(steps):
        features, targets = draw()
        state, actives, gathered = affine(layers[0], features), [], []
        for layer, dilation in zip(layers[1:-1], _DILATIONS, strict=True):
            actives.append(np.maximum(state, 0))
            gathered.append(_gather(actives[-1], tables[dilation]))
            state += affine(layer, gathered[-1])
        length, active = _STEP * step_length(step, steps), np.maximum(state, 0)
        at_outputs = loss(affine(layers[-1], active), targets)
        gradient = (at_outputs @ layers[-1][:-1].T) * (active > 0)
        optimisers[-1].step(active, at_outputs, length)
        for depth in reversed(range(len(_DILATIONS))):
            taps = layers[depth + 1][:-1].reshape(len(_STENCIL), _CHANNELS, _CHANNELS)
            through = _gather(gradient, tables[_DILATIONS[depth]]) @ taps[::-1].transpose(0, 2, 1).reshape(
                -1, _CHANNELS
            )
            optimisers[depth + 1].step(gathered.pop(), gradient, length)
            gradient += through * (actives.pop() > 0)
        optimisers[0].step(features, gradient, length)
    return ConvNet(tuple(layers), _DILATIONS)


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
