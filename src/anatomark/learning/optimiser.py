"""Whitened gradient steps, after K-FAC (Martens and Grosse 2015).

Neighbouring voxels are strongly correlated, so a plain gradient points mostly along a few smooth patterns. Dividing
it by the covariances of a layer's inputs and of its output gradients lets fine patterns be learnt as quickly.
"""

import numpy as np

from anatomark.runtime.compiled import kernel

Arrays = tuple[np.ndarray, ...]  # one for each layer

_MOMENTUM = 0.9
_INPUT_DAMPING, _OUTPUT_DAMPING = 1.0, 0.3  # in mean variances


class WhitenedSteps:
    """Moves the `layers` (inputs + 1, outputs) in place, each by a set change to its outputs.

    One kernel moves them all, so that other threads need not wait for the interpreter.
    """

    def __init__(self, layers: Arrays) -> None:
        self._layers, self._momenta, self._steps = layers, tuple(map(np.zeros_like, layers)), 0
        self._moments = [np.zeros((n, n), np.float32) for side in (0, 1) for n in (own.shape[side] for own in layers)]

    def step(self, inputs: Arrays, gradients: Arrays, length: float) -> None:
        """Each layer's `inputs` end in a column of ones, and its `gradients` are the loss's at its outputs."""
        if self._steps < 8 or self._steps % (16 if self._steps < 400 else 32) == 0:
            for moments, rows in zip(self._moments, (*inputs, *gradients), strict=True):
                moments *= 0.9
                moments += rows.T @ rows
        if self._steps in (0, 7, 48) or self._steps % 192 == 0:
            self._before = tuple(map(_of_inputs, self._moments[: len(inputs)]))
            self._after = tuple(map(_of_outputs, self._moments[len(inputs) :]))
        self._steps += 1
        _step(self._layers, self._momenta, self._before, self._after, inputs, gradients, length)


@kernel
def _step(
    layers: Arrays, momenta: Arrays, before: Arrays, after: Arrays, inputs: Arrays, gradients: Arrays, length: float
) -> None:
    for depth in range(len(layers)):
        weights, momentum = layers[depth].ravel(), momenta[depth].ravel()
        gradient = (inputs[depth].T @ gradients[depth]).ravel()
        for n in range(len(momentum)):
            momentum[n] = np.float32(_MOMENTUM) * momentum[n] + gradient[n]
        direction = (before[depth] @ momenta[depth] @ after[depth]).ravel()
        gain = np.float32(length / (np.sqrt(max(direction @ momentum, 0) / len(after[depth])) + 1e-20))
        for n in range(len(weights)):
            weights[n] -= gain * direction[n]


def _of_inputs(moments: np.ndarray) -> np.ndarray:
    moments = moments / moments[-1, -1]
    variance = max(float(np.trace(moments) - moments[-1] @ moments[-1]) / len(moments), 1e-4)
    return _damped_inverse(moments, _INPUT_DAMPING * variance)


def _of_outputs(moments: np.ndarray) -> np.ndarray:
    return _damped_inverse(moments / (np.trace(moments) / len(moments) + 1e-20), _OUTPUT_DAMPING)


def _damped_inverse(moments: np.ndarray, damping: float) -> np.ndarray:
    return np.linalg.inv(moments + damping * np.eye(len(moments))).astype(np.float32, order="C")
