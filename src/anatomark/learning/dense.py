"""A linear layer on very many rows, with its rectifier and bias in the same pass over memory."""

import numpy as np

from anatomark.runtime.compiled import kernel
from anatomark.runtime.simd import LANES, ROWS, aligned_empty, load, multiply_block, splat, store, where_positive

_CHUNK = 64  # rows, which stay in the CPU's first cache


def apply(rows: np.ndarray, matrix: np.ndarray, bias: np.ndarray, rectifies: bool) -> np.ndarray:
    """`rows` @ `matrix` + `bias`, of max(`rows`, 0) if it `rectifies`. Widths are multiples of 16."""
    out = aligned_empty(len(rows) + ROWS, len(bias))
    _apply(rows, matrix, bias, rectifies, out)
    return out[: len(rows)]


def backpropagate(
    gradient: np.ndarray, rows: np.ndarray, matrix: np.ndarray, rectifies: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of `rows`, the matrix and the bias. Rows that are not rectified are data, and get an empty one."""
    through = aligned_empty(len(rows), rows.shape[1] * rectifies)
    of_matrix, of_bias = np.zeros_like(matrix), np.zeros(matrix.shape[1], np.float32)
    _backpropagate(gradient, rows, np.ascontiguousarray(matrix.T), rectifies, through, of_matrix, of_bias)
    return through, of_matrix, of_bias


@kernel
def _apply(rows: np.ndarray, matrix: np.ndarray, bias: np.ndarray, rectifies: bool, out: np.ndarray) -> None:
    inputs, outputs = matrix.shape
    active = np.zeros(_CHUNK * inputs, np.float32)
    for first in range(0, len(rows), _CHUNK):
        count = min(_CHUNK, len(rows) - first)
        _copy(rows, first * inputs, count * inputs, rectifies, active)
        for row in range(first, first + count):
            for lane in range(0, outputs, LANES):
                store(out, row * outputs + lane, load(bias, lane))
        for lane in range(0, outputs, LANES):
            for row in range(0, count, ROWS):
                to = ((first + row) * outputs + lane, outputs)
                multiply_block(active, (row * inputs, inputs, 1), matrix, (lane, outputs), out, to, inputs, True)


@kernel
def _backpropagate(
    gradient: np.ndarray,
    rows: np.ndarray,
    transposed: np.ndarray,
    rectifies: bool,
    through: np.ndarray,
    of_matrix: np.ndarray,
    of_bias: np.ndarray,
) -> None:
    outputs, inputs = transposed.shape
    active, passed = np.zeros(_CHUNK * inputs, np.float32), np.empty(_CHUNK * inputs, np.float32)
    chunk = np.zeros(_CHUNK * outputs, np.float32)
    for first in range(0, len(rows), _CHUNK):
        count = min(_CHUNK, len(rows) - first)
        _copy(rows, first * inputs, count * inputs, rectifies, active)
        _copy(gradient, first * outputs, count * outputs, False, chunk)
        for lane in range(0, outputs, LANES):
            summed = splat(0)
            for row in range(count):
                summed = summed + load(chunk, row * outputs + lane)
            store(of_bias, lane, load(of_bias, lane) + summed)
            for term in range(0, inputs, ROWS):
                to = (term * outputs + lane, outputs)
                multiply_block(active, (term, 1, inputs), chunk, (lane, outputs), of_matrix, to, count, True)
        if rectifies:
            for lane in range(0, inputs, LANES):
                for row in range(0, count, ROWS):
                    to = (row * inputs + lane, inputs)
                    multiply_block(
                        chunk, (row * outputs, outputs, 1), transposed, (lane, inputs), passed, to, outputs, False
                    )
            for at in range(0, count * inputs, LANES):
                store(through, first * inputs + at, where_positive(load(active, at), load(passed, at)))


@kernel
def _copy(source: np.ndarray, first: int, size: int, rectifies: bool, out: np.ndarray) -> None:
    for at in range(0, size, LANES):
        vector = load(source, first + at)
        store(out, at, where_positive(vector, vector) if rectifies else vector)
