"""A multilayer perceptron, and its training on an endless supply of fresh samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from anatomark.learning.optimiser import WhitenedSteps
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
    layers = [initial_layer(rng, m, n, 1.0) for m, n in pairwise(sizes)]
    layers[0][:-1] /= features.std(axis=0).mean() + 1e-6
    layers[0][-1] = -features.mean(axis=0) @ layers[0][:-1]
    layers[-1][:] *= 0.1
    optimisers = [WhitenedSteps(layer) for layer in layers]
    order = rng.permutation(len(features))
    for step in range(steps):
        if len(order) < batch:
            features, targets = supply(min(_POOL, max(steps - step, 4) * batch))
            order = rng.permutation(len(features))
        rows, order = order[:batch], order[batch:]
        activations = _forward(layers, features[rows])
        gradient = loss(activations[-1], targets[rows]).astype(np.float32, copy=False)
        rate = _STEP * step_length(step, steps)
        for depth in reversed(range(len(layers))):
            inputs, own = activations[depth], gradient
            if depth:
                gradient = own @ layers[depth][:-1].T
                gradient *= inputs > 0
            optimisers[depth].step(inputs, own, rate)
    return Network(tuple(layers))


def initial_layer(rng: np.random.Generator, inputs: int, outputs: int, gain: float) -> np.ndarray:
    return np.vstack([rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs)), np.zeros(outputs)]).astype(np.float32)


def step_length(step: int, steps: int) -> float:
    """A short rise to one, then a straight fall to zero."""
    return min((step + 1) / 20, 1 - step / steps)


def affine(layer: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    values = inputs @ layer[:-1]
    values += layer[-1]
    return values


def _forward(layers: Sequence[np.ndarray], features: np.ndarray) -> list[np.ndarray]:
    activations = [features]
    for depth, layer in enumerate(layers):
        values = affine(layer, activations[-1])
        activations.append(values if depth == len(layers) - 1 else np.maximum(values, 0, out=values))
    return activations


@kernel
def _evaluate(features: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The last of `_forward`. Those arrays are so small that making them costs as much as their sums."""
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
