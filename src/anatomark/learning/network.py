"""A multilayer perceptron, and its training on an endless supply of fresh samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from anatomark.learning.optimiser import Arrays, WhitenedSteps
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored
from anatomark.runtime.scratch import scratch
from anatomark.runtime.simd import LANES, ROWS, aligned_empty, load, multiply_block, store, where_positive

# Returns features and targets for about this many samples.
Supply = Callable[[int], tuple[np.ndarray, np.ndarray]]
# Returns the loss's gradient with respect to the outputs, from the outputs and targets.
Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]

_POOL = 16384
_STEP = 0.02
_CHUNK = 16  # rows, which pass through all layers while they are in the CPU's first cache


@stored("network")
@dataclass(frozen=True, eq=False)
class Network:
    """Rectified layers and a linear output. The last row of each (inputs + 1, outputs) matrix is the bias."""

    layers: tuple[np.ndarray, ...]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(n, outputs) float32, for `features` (n, inputs)."""
        weights, sizes = self._packed
        if features.shape[1:] != (sizes[0],):
            raise ValueError(f"the network takes {sizes[0]} features, not the shape {features.shape}")
        return _evaluate(np.ascontiguousarray(features, np.float32), weights, sizes)

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        """All layers as one run of panels that are a vector wide, and the numbers of inputs and of their outputs."""
        widened = [np.pad(layer, [(0, 0), (0, -layer.shape[1] % LANES)]) for layer in self.layers]
        panels = [panel for layer in widened for panel in np.hsplit(layer, layer.shape[1] // LANES)]
        weights = np.concatenate(panels, out=aligned_empty(sum(map(len, panels)), LANES))
        return weights, np.array([len(self.layers[0]) - 1, *(layer.shape[1] for layer in self.layers)])


def train_network(
    supply: Supply,
    loss: Loss,
    hidden: Sequence[int],
    outputs: int,
    samples: float,
    rng: np.random.Generator,
    *,
    batch: int = 512,
) -> Network:
    """Fit a network to `samples` samples, each seen once."""
    batch = int(np.clip(samples // 400, 64, batch))
    steps = max(int(samples // batch), 1)
    features, targets = supply(min(_POOL, steps * batch))
    sizes = [features.shape[1], *hidden, outputs]
    layers = tuple(initial_layer(rng, m, n, 1.0) for m, n in pairwise(sizes))
    layers[0][:-1] /= features.std(axis=0).mean() + 1e-6
    layers[0][-1] = -features.mean(axis=0) @ layers[0][:-1]
    layers[-1][:] *= 0.1
    inputs = tuple(np.ones((batch, len(layer)), np.float32) for layer in layers)
    gradients = tuple(np.empty((batch, layer.shape[1]), np.float32) for layer in layers)
    optimiser, order = WhitenedSteps(layers), rng.permutation(len(features))
    for step in range(steps):
        if len(order) < batch:
            features, targets = supply(min(_POOL, max(steps - step, 4) * batch))
            order = rng.permutation(len(features))
        rows, order = order[:batch], order[batch:]
        gradients[-1][:] = loss(_forward(layers, features, rows, inputs), targets[rows])
        _backward(layers, inputs, gradients)
        optimiser.step(inputs, gradients, _STEP * step_length(step, steps))
    return Network(layers)


def initial_layer(rng: np.random.Generator, inputs: int, outputs: int, gain: float) -> np.ndarray:
    return np.vstack([rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs)), np.zeros(outputs)]).astype(np.float32)


def step_length(step: int, steps: int) -> float:
    """A short rise to one, then a straight fall to zero."""
    return min((step + 1) / 20, 1 - step / steps)


def affine(layer: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    values = inputs @ layer[:-1]
    values += layer[-1]
    return values


@kernel
def _forward(layers: Arrays, features: np.ndarray, rows: np.ndarray, inputs: Arrays) -> np.ndarray:
    """The outputs for these `rows` of `features`. Each layer's `inputs` are filled in, but for their last column."""
    for n, row in enumerate(rows):
        source, out = features[row], inputs[0][n]
        for m in range(len(source)):
            out[m] = source[m]
    for depth in range(1, len(layers)):
        values, active = inputs[depth - 1] @ layers[depth - 1], inputs[depth]
        for n in range(len(values)):
            for m in range(values.shape[1]):
                active[n, m] = max(values[n, m], np.float32(0))
    return inputs[-1] @ layers[-1]


@kernel
def _backward(layers: Arrays, inputs: Arrays, gradients: Arrays) -> None:
    """Fill in the `gradients` at each layer's outputs, from the last."""
    for depth in range(len(layers) - 1, 0, -1):
        gradient, active = gradients[depth - 1], inputs[depth]
        np.dot(gradients[depth], layers[depth][:-1].T, gradient)
        for n in range(len(gradient)):
            for m in range(gradient.shape[1]):
                gradient[n, m] *= np.float32(active[n, m] > 0)


@kernel
def _evaluate(features: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The outputs alone. The layers' arrays are so small that making them costs as much as their sums."""
    stride = (sizes.max() // LANES + 1) * LANES
    out, buffers = np.empty((len(features), sizes[-1]), np.float32), scratch(2 * _CHUNK * stride)
    for first in range(0, len(features), _CHUNK):
        count, panel, inputs, outputs = min(_CHUNK, len(features) - first), 0, 0, _CHUNK * stride
        for row in range(count):
            for m in range(sizes[0]):
                buffers[np.uint64(row * stride + m)] = features[first + row, m]
        for depth in range(len(sizes) - 1):
            terms, hidden = sizes[depth], depth < len(sizes) - 2
            for lane in range(0, sizes[depth + 1], LANES):
                for row in range(0, count, ROWS):
                    rows, to = (inputs + row * stride, stride, 1), (outputs + row * stride + lane, stride)
                    multiply_block(buffers, rows, weights, (panel, LANES), buffers, to, terms, False)
                for at in range(outputs + lane, outputs + count * stride, stride):
                    values = load(buffers, at) + load(weights, panel + terms * LANES)
                    store(buffers, at, where_positive(values, values) if hidden else values)
                panel += (terms + 1) * LANES
            inputs, outputs = outputs, inputs
        for row in range(count):
            for m in range(sizes[-1]):
                out[first + row, m] = buffers[inputs + row * stride + m]
    return out
