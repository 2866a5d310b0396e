"""Whitened steps for convolutions, after Shampoo (Gupta et al. 2018).

A gradient is a tensor of taps, inputs and outputs, and is correlated along each of those axes. It is divided by the
root of each axis's covariance. Each covariance is measured on gradients that the others have whitened already, so that
no correlation is taken out twice. Unlike `optimiser.WhitenedSteps`, this needs nothing but the gradients.

All arrays lie in one vector and are stepped by one kernel, so that other threads need not wait for the interpreter.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from anatomark.runtime.compiled import kernel

_MOMENTUM = 0.9
_MEMORY = 0.6  # of a covariance, at each refresh
_DAMPING = 0.02  # in mean variances
_MEASURE_EVERY, _REFRESH_EVERY = 4, 40  # steps; covariances drift slowly, and roots are dear
_FIRST_REFRESHES = (1, 3, 6, 9)
_BIAS_SHARE, _BIAS_FORGETTING = 0.5, 0.01  # of a matrix's step, and of a bias's mean squared gradient


class Shampoo:
    """The state of an optimisation of arrays with these `shapes`, which follow each other in a flat vector."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        matrices, first = [], 0
        biases: list[int] = []
        sides: list[int] = []
        for shape in shapes:
            if len(shape) > 1:
                own = prod(shape[:-2]), *shape[-2:]
                matrices.append((first, sum(n * n for n in sides), *own))
                sides += own
            else:
                biases += range(first, first + shape[0])
            first += prod(shape)
        self._matrices, self._biases, self._steps = np.array(matrices), np.array(biases, np.int64), 0
        self._momentum, self._squares = np.zeros(first, np.float32), np.zeros(len(biases), np.float32)
        self._roots, self._covariances = [np.eye(n) for n in sides], [np.zeros((n, n)) for n in sides]
        self._inverses = np.concatenate(self._roots, None, dtype=np.float32)
        self._measured = np.zeros_like(self._inverses)

    def moves(self, gradient: np.ndarray) -> np.ndarray:
        """Downhill, by as much as changes a layer's outputs by about its inputs' size."""
        self._steps += 1
        if self._steps <= _FIRST_REFRESHES[-1] or self._steps % _MEASURE_EVERY == 0:
            _measure(gradient, self._matrices, self._inverses, self._measured)
        if self._steps in _FIRST_REFRESHES or self._steps % _REFRESH_EVERY == 0:
            self._refresh()
        state = self._momentum, self._matrices, self._inverses, self._biases, self._squares
        return _moves(gradient, *state, self._steps)

    def _refresh(self) -> None:
        own = slice(0, 0)
        for axis, root in enumerate(self._roots):
            own = slice(own.stop, own.stop + root.size)
            if len(root) > 1:
                fresh = root @ self._measured[own].reshape(root.shape) @ root
                self._covariances[axis] = _MEMORY * self._covariances[axis] + fresh / (np.trace(fresh) + 1e-30)
                variances, directions = np.linalg.eigh(self._covariances[axis])
                deviations = np.sqrt(np.maximum(variances, 0) / (variances.mean() + 1e-30) + _DAMPING)
                self._roots[axis] = (directions * deviations) @ directions.T
                self._inverses[own] = ((directions / deviations) @ directions.T).ravel()
        self._measured[:] = 0


@kernel
def _moves(
    gradient: np.ndarray,
    momentum: np.ndarray,
    matrices: np.ndarray,
    inverses: np.ndarray,
    biases: np.ndarray,
    squares: np.ndarray,
    steps: int,
) -> np.ndarray:
    moves, kept = np.empty_like(gradient), np.float32(_MOMENTUM)
    for n in range(len(moves)):
        momentum[n] = kept * momentum[n] + gradient[n]
        moves[n] = kept * momentum[n] + gradient[n]
    for matrix in matrices:
        white = _whitened(moves, matrix, inverses, -np.sqrt(matrix[4]))
        own = moves[matrix[0] :]
        for n in range(len(white)):
            own[n] = white[n]
    remembered = 1 - (1 - _BIAS_FORGETTING) ** steps
    for n, at in enumerate(biases):
        squares[n] += _BIAS_FORGETTING * (gradient[at] ** 2 - squares[n])
        moves[at] = -_BIAS_SHARE * (1 - _MOMENTUM) * momentum[at] / (np.sqrt(squares[n] / remembered) + 1e-12)
    return moves


@kernel
def _measure(gradient: np.ndarray, matrices: np.ndarray, inverses: np.ndarray, measured: np.ndarray) -> None:
    for matrix in matrices:
        white, (taps, inputs, outputs) = _whitened(gradient, matrix, inverses, 1.0), matrix[2:]
        of_taps, of_inputs, of_outputs = _squares(measured, matrix)
        rows, columns = white.reshape(taps, -1), white.reshape(-1, outputs)
        of_taps += rows @ rows.T
        of_outputs += columns.T @ columns
        for tap in range(taps):
            of_inputs += columns[tap * inputs : (tap + 1) * inputs] @ columns[tap * inputs : (tap + 1) * inputs].T


@kernel
def _whitened(vector: np.ndarray, matrix: np.ndarray, inverses: np.ndarray, length: float) -> np.ndarray:
    """The part of `vector` that is this `matrix`, whitened and scaled to `length`."""
    first, _, taps, inputs, outputs = matrix
    of_taps, of_inputs, of_outputs = _squares(inverses, matrix)
    mixed = of_taps @ vector[first : first + taps * inputs * outputs].reshape(taps, -1)
    out = np.empty((taps, inputs, outputs), np.float32)
    for tap in range(taps):
        np.dot(of_inputs, mixed[tap].reshape(inputs, outputs), out[tap])
    white = (out.reshape(-1, outputs) @ of_outputs).ravel()
    white *= np.float32(length / (np.sqrt(white @ white) + 1e-30))
    return white


@kernel
def _squares(vector: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Views of a square for each axis of a `matrix`, whose row has its first weight, its first square and its sides."""
    _, first, taps, inputs, outputs = matrix
    second, third = first + taps**2, first + taps**2 + inputs**2
    return (
        vector[first:second].reshape(taps, taps),
        vector[second:third].reshape(inputs, inputs),
        vector[third : third + outputs**2].reshape(outputs, outputs),
    )
