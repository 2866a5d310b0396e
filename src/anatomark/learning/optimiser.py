"""Whitened gradient steps, after K-FAC (Martens and Grosse 2015).

Neighbouring voxels are strongly correlated, so a plain gradient points mostly along a few smooth patterns. Dividing
it by the covariances of a layer's inputs and of its output gradients lets fine patterns be learnt as quickly.
"""

import numpy as np

_MOMENTUM = 0.9
_INPUT_DAMPING, _OUTPUT_DAMPING = 1.0, 0.3  # in mean variances


class WhitenedSteps:
    """Moves one layer's `weights` (inputs + 1, outputs) in place, by a set change to the layer's outputs."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights, self._steps = weights, 0
        self._momentum, self._gradient = np.zeros_like(weights), np.zeros_like(weights)
        self._input_moments, self._output_moments = (np.zeros((n, n), np.float32) for n in weights.shape)

    def step(self, inputs: np.ndarray, gradient: np.ndarray, length: float) -> None:
        """`gradient` is the loss's with respect to the outputs for these `inputs`."""
        if self._steps < 8 or self._steps % (16 if self._steps < 400 else 32) == 0:
            with_bias = np.hstack([inputs, np.ones((len(inputs), 1), np.float32)])
            self._input_moments = 0.9 * self._input_moments + with_bias.T @ with_bias
            self._output_moments = 0.9 * self._output_moments + gradient.T @ gradient
        if self._steps in (0, 7, 48) or self._steps % 192 == 0:
            self._invert()
        self._steps += 1
        np.matmul(inputs.T, gradient, out=self._gradient[:-1])
        self._gradient[-1] = gradient.sum(axis=0)
        self._momentum *= _MOMENTUM
        self._momentum += self._gradient
        direction = self._before @ self._momentum @ self._after
        direction *= length / (np.sqrt(max(float(np.vdot(direction, self._momentum)), 0) / gradient.shape[1]) + 1e-20)
        self._weights -= direction

    def _invert(self) -> None:
        inputs, outputs = self._input_moments / self._input_moments[-1, -1], self._output_moments
        variance = max(float(np.trace(inputs) - inputs[-1] @ inputs[-1]) / len(inputs), 1e-4)
        self._before = _damped_inverse(inputs, _INPUT_DAMPING * variance)
        self._after = _damped_inverse(outputs / (np.trace(outputs) / len(outputs) + 1e-20), _OUTPUT_DAMPING)


def _damped_inverse(moments: np.ndarray, damping: float) -> np.ndarray:
    return np.linalg.inv(moments + damping * np.eye(len(moments))).astype(np.float32)
