"""A multilayer perceptron, and its training on an endless supply of fresh samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from anatomark.parts import stored

# Returns features and targets for about this many samples.
Supply = Callable[[int], tuple[np.ndarray, np.ndarray]]
# Returns the loss's gradient with respect to the outputs, from the outputs and targets.
Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]

_POOL = 16384
_MOMENTUM = 0.9
TUNE = dict(rate=0.4, damp=1.0, power=1.0, decay=0.0, right=True)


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
    """Fit a network to `samples` samples, each seen once.

    Each layer's step is whitened by the covariances of its inputs and of its output gradients, as in K-FAC.
    Neighbouring voxels are so strongly correlated that this needs several times fewer samples than Adam.
    """
    batch = int(np.clip(samples // 400, 64, batch))
    steps = max(int(samples // batch), 1)
    features, targets = supply(min(_POOL, steps * batch))
    sizes = [features.shape[1], *hidden, outputs]
    layers = [
        np.vstack([rng.standard_normal((m, n)) * np.sqrt(1 / m), np.zeros(n)]).astype(np.float32)
        for m, n in pairwise(sizes)
    ]
    layers[0][:-1] /= features.std(axis=0).mean() + 1e-6
    layers[0][-1] = -features.mean(axis=0) @ layers[0][:-1]
    layers[-1][:] *= 0.1
    optimisers = [_Whitened(layer) for layer in layers]
    order = rng.permutation(len(features))
    for step in range(steps):
        if len(order) < batch:
            features, targets = supply(min(_POOL, max(steps - step, 4) * batch))
            order = rng.permutation(len(features))
        rows, order = order[:batch], order[batch:]
        activations = _forward(layers, features[rows])
        gradient = loss(activations[-1], targets[rows]).astype(np.float32, copy=False)
        rate = TUNE["rate"] * 0.05 * min((step + 1) / 20, 1 - step / steps)
        for depth in reversed(range(len(layers))):
            inputs, own = activations[depth], gradient
            if depth:
                gradient = own @ layers[depth][:-1].T
                gradient *= inputs > 0
            optimisers[depth].step(inputs, own, step, rate)
    return Network(tuple(layers))


def _forward(layers: Sequence[np.ndarray], features: np.ndarray) -> list[np.ndarray]:
    activations = [features]
    for depth, layer in enumerate(layers):
        values = activations[-1] @ layer[:-1]
        values += layer[-1]
        activations.append(values if depth == len(layers) - 1 else np.maximum(values, 0, out=values))
    return activations


class _Whitened:
    """Momentum steps for one layer, of a set size in terms of the change to the layer's outputs."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights
        self.momentum, self.gradient = np.zeros_like(weights), np.zeros_like(weights)
        self.covariances = [np.zeros((n, n), np.float32) for n in weights.shape]
        self.inverses = self.covariances
        self.length = 0.0

    def step(self, inputs: np.ndarray, gradient: np.ndarray, step: int, rate: float) -> None:
        if step < 8 or step % 16 == 0:
            for covariance, rows in zip(
                self.covariances, (np.c_[inputs, np.ones(len(inputs), np.float32)], gradient), strict=True
            ):
                covariance *= 0.9
                covariance += rows.T @ rows
        if step in (0, 7, 32, 64) or step % 160 == 0:
            first = self.covariances[0].astype(float)
            spread = (np.trace(first) - first[-1] @ first[-1] / first[-1, -1]) / len(first)
            scales = (TUNE["damp"] * spread / first[-1, -1], 1.0)
            self.inverses = [
                _inverse(first / first[-1, -1], scales[0]),
                _inverse(
                    self.covariances[1] / (np.trace(self.covariances[1]) / len(self.covariances[1]) + 1e-20),
                    TUNE.get("rdamp", 0.3),
                ),
            ]
        np.matmul(inputs.T, gradient, out=self.gradient[:-1])
        self.gradient[-1] = gradient.sum(axis=0)
        self.momentum *= _MOMENTUM
        self.momentum += self.gradient
        direction = self.inverses[0] @ self.momentum
        if TUNE["right"]:
            direction = direction @ self.inverses[1]
        length = np.sqrt(max(float(np.vdot(direction, self.momentum)), 0) / self.weights.shape[1]) + 1e-20
        direction *= rate / length
        self.weights -= direction
        if TUNE["decay"]:
            self.weights *= 1 - rate * TUNE["decay"]


def _inverse(covariance: np.ndarray, damping: float) -> np.ndarray:
    return np.linalg.inv(covariance + (damping + 1e-6) * np.eye(len(covariance))).astype(np.float32)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softmax(logits: np.ndarray) -> np.ndarray:
    chances = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return chances / chances.sum(axis=-1, keepdims=True)
