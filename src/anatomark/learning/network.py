"""A multilayer perceptron, and its training on an endless supply of fresh samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from anatomark.learning.optimiser import WhitenedSteps
from anatomark.runtime.registry import stored

# Returns features and targets for about this many samples.
Supply = Callable[[int], tuple[np.ndarray, np.ndarray]]
# Returns the loss's gradient with respect to the outputs, from the outputs and targets.
Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]

_POOL = 16384
_STEP = 0.02


@stored("network")
@dataclass(frozen=True, eq=False)
class Network:
    """Rectified layers and a linear output. The last row of each (inputs + 1, outputs) matrix is the bias."""

    layers: tuple[np.ndarray, ...]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return _forward(self.layers, features)[-1]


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
