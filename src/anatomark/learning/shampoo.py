"""Whitened steps for convolutions, after Shampoo (Gupta et al. 2018).

A gradient is a tensor of taps, inputs and outputs, and is correlated along each of those axes. It is divided by the
root of each axis's covariance. Each covariance is measured on gradients that the others have whitened already, so that
no correlation is taken out twice. Unlike `optimiser.WhitenedSteps`, this needs nothing but the gradients.
"""

import numpy as np

_MOMENTUM = 0.9
_MEMORY = 0.6  # of a covariance, at each refresh
_DAMPING = 0.02  # in mean variances
_MEASURE_EVERY, _REFRESH_EVERY = 4, 40  # steps; covariances drift slowly, and roots are dear
_FIRST_REFRESHES = (1, 3, 6, 9)
_BIAS_SHARE = 0.5  # of a matrix's step


class Shampoo:
    """The state of one array's optimisation. A step changes a layer's outputs by about `length` of its inputs' size."""

    def __init__(self, weights: np.ndarray) -> None:
        self._shape = (-1, *weights.shape[-2:]) if weights.ndim > 2 else weights.shape
        self._momentum, self._steps = np.zeros_like(weights).reshape(self._shape), 0
        self._squares = np.zeros(weights.shape[-1], np.float32)
        sizes = self._momentum.shape if weights.ndim > 1 else ()
        self._roots, self._covariances = [np.eye(n) for n in sizes], [np.zeros((n, n)) for n in sizes]
        self._inverses = [np.eye(n, dtype=np.float32) for n in sizes]
        self._measured = [np.zeros((n, n), np.float32) for n in sizes]

    def stepped(self, weights: np.ndarray, gradient: np.ndarray, length: float, decay: float) -> np.ndarray:
        """New weights, which also shrink by `decay` times `length`."""
        gradient = gradient.reshape(self._shape)
        self._steps += 1
        self._momentum *= _MOMENTUM
        self._momentum += gradient
        if gradient.ndim == 1:
            self._squares += 0.01 * (gradient**2 - self._squares)
            spread = np.sqrt(self._squares / (1 - 0.99**self._steps)) + 1e-12
            return weights - _BIAS_SHARE * length * (1 - _MOMENTUM) * self._momentum / spread
        if self._steps <= _FIRST_REFRESHES[-1] or self._steps % _MEASURE_EVERY == 0:
            self._measure(gradient)
        if self._steps in _FIRST_REFRESHES or self._steps % _REFRESH_EVERY == 0:
            self._refresh()
        step = self._whitened(gradient + _MOMENTUM * self._momentum).reshape(weights.shape)
        step *= -length * weights.shape[-1] ** 0.5 / (float(np.linalg.norm(step)) + 1e-30)
        step += (1 - length * decay) * weights
        return step

    def _whitened(self, tensor: np.ndarray) -> np.ndarray:
        *taps, inputs, outputs = self._inverses
        if taps:
            tensor = (taps[0] @ tensor.reshape(len(tensor), -1)).reshape(tensor.shape)
        return ((inputs @ tensor).reshape(-1, len(outputs)) @ outputs).reshape(tensor.shape)

    def _measure(self, gradient: np.ndarray) -> None:
        white = self._whitened(gradient)
        white /= float(np.linalg.norm(white)) + 1e-30
        for axis, measured in enumerate(self._measured):
            rows = np.moveaxis(white, axis, 0).reshape(len(measured), -1)
            measured += rows @ rows.T

    def _refresh(self) -> None:
        for axis, measured in enumerate(self._measured):
            fresh = self._roots[axis] @ measured @ self._roots[axis]
            self._covariances[axis] = _MEMORY * self._covariances[axis] + fresh / (np.trace(fresh) + 1e-30)
            variances, directions = np.linalg.eigh(self._covariances[axis])
            deviations = np.sqrt(np.maximum(variances, 0) / (variances.mean() + 1e-30) + _DAMPING)
            self._roots[axis] = (directions * deviations) @ directions.T
            self._inverses[axis] = ((directions / deviations) @ directions.T).astype(np.float32)
            measured[:] = 0
