"""Batch orthogonal matching pursuit: one matrix product for a block of signals, then only the atoms' Gram matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import single_threaded

# Signals whose correlations stay in the cache between the product and the pursuit.
_BLOCK = 512
# Zero atoms fill the dictionary to a multiple of this, so that vector loops have no remainder.
_LANES = 64
_LARGEST = np.int32(2**31 - 1)
# Below these shares of an atom's and a signal's squared length, float32 holds only rounding error.
_DEPENDENT = np.float32(1e-5)
_EXPLAINED = np.float32(1e-11)


@dataclass(frozen=True, eq=False)
class SparseCode:
    """Signal n is about `coefficients[n] @ atoms[indices[n]]`, and `residuals[n]` is the squared error of that.

    `indices` and `coefficients` are (signals, sparsity), in the order chosen. Where fewer atoms explain a signal
    fully, the remaining places have index -1 and coefficient 0.
    """

    indices: np.ndarray
    coefficients: np.ndarray
    residuals: np.ndarray


@stored("sparse dictionary")
@dataclass(frozen=True, eq=False)
class Dictionary:
    """`atoms` (atoms, features) of any length, with their Gram matrix kept between calls of `omp`."""

    atoms: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "atoms", as_rows(self.atoms, "atoms"))
        if not len(self.atoms) or not np.isfinite(self.atoms).all():
            raise AnatomarkError("a dictionary needs at least one atom, and finite values only")

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The unit atoms as columns, their Gram matrix, and the factors that made them unit."""
        lengths = np.linalg.norm(self.atoms.astype(float), axis=1)
        scales = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0).astype(np.float32)
        columns = _aligned(self.atoms.shape[1], -(-len(scales) // _LANES) * _LANES)
        columns[:, : len(scales)] = self.atoms.T * scales
        return columns, np.matmul(columns.T, columns, out=_aligned(columns.shape[1], columns.shape[1])), scales


@single_threaded()
def omp(
    signals: ArrayLike, dictionary: ArrayLike | Dictionary, sparsity: int = 4, *, order_recursive: bool = False
) -> SparseCode:
    """Approximate each row of `signals` (n, features) by `sparsity` rows of `dictionary` (atoms, features), in float32.

    Each step adds the atom most correlated with the residual, as scikit-learn does. With `order_recursive` it adds
    the atom that leaves the least residual after refitting, as SPAMS does.

    >>> code = omp([[0.0, 3.0, 1.0]], np.eye(3), sparsity=1)
    >>> code.indices.tolist(), code.coefficients.tolist(), code.residuals.tolist()
    ([[1]], [[3.0]], [1.0])
    """
    rows = as_rows(signals, "signals")
    if not isinstance(dictionary, Dictionary):
        dictionary = Dictionary(np.asarray(dictionary))
    columns, gram, scales = dictionary._tables
    if rows.shape[1] != len(columns):
        raise AnatomarkError(
            f"signals have {rows.shape[1]} features but atoms have {len(columns)}; both go in rows, so transpose one"
        )
    if not 1 <= sparsity <= len(scales):
        raise AnatomarkError(f"sparsity must be from 1 to the number of atoms ({len(scales)}), not {sparsity}")
    indices = np.full((len(rows), sparsity), -1, np.int32)
    coefficients = np.zeros((len(rows), sparsity), np.float32)
    residuals = squared_lengths(rows)
    correlations, scratch = _aligned(min(_BLOCK, len(rows)), len(gram)), _aligned(sparsity + 2, len(gram))
    for first in range(0, len(rows), _BLOCK):
        part = slice(first, first + _BLOCK)
        block = np.matmul(rows[part], columns, out=correlations[: len(rows) - first])
        _pursue(block, gram, scales, bool(order_recursive), scratch, indices[part], coefficients[part], residuals[part])
    return SparseCode(indices, coefficients, residuals)


def as_rows(values: ArrayLike, name: str) -> np.ndarray:
    """`values` as a C-ordered float32 matrix."""
    rows = np.ascontiguousarray(values, dtype=np.float32)
    if rows.ndim != 2 or not rows.shape[1]:
        raise AnatomarkError(f"{name} must be the rows of a 2D array, not of shape {rows.shape}")
    return rows


def squared_lengths(signals: np.ndarray) -> np.ndarray:
    """Each row's sum of squares, which must be finite."""
    squares = np.einsum("ni,ni->n", signals, signals)
    if not np.isfinite(squares).all():
        raise AnatomarkError("signals hold NaN, infinity or values too large for float32; remove or scale them")
    return squares


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(rows * columns + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


@kernel
def _pursue(
    correlations: np.ndarray,
    gram: np.ndarray,
    scales: np.ndarray,
    order_recursive: bool,
    scratch: np.ndarray,
    indices: np.ndarray,
    coefficients: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Gram-Schmidt on the chosen atoms, carried out on their inner products with all the atoms."""
    atoms, sparsity = len(gram), indices.shape[1]
    basis = scratch[2:]  # each orthonormal direction's product with each atom
    free = scratch[1]  # each atom's squared length outside those directions
    scores = scratch[0]
    score_bits, numbers = scores.view(np.int32), np.arange(atoms).astype(np.int32)
    along, lengths = np.empty(sparsity, np.float32), np.empty(sparsity, np.float32)
    for n in range(len(correlations)):
        for a in range(atoms):
            scores[a] = correlations[n, a] * correlations[n, a]
            free[a] = 1
        negligible = _EXPLAINED * residuals[n]
        count = 0
        while count < sparsity:
            # Positive floats order as their bits do, and integer reductions vectorise where an argmax does not.
            top, best = np.int32(0), np.int32(atoms - 1)
            for a in range(atoms):
                top = max(top, score_bits[a])
            for a in range(atoms):
                best = min(best, np.int32(numbers[a] | -np.int32(score_bits[a] != top) & _LARGEST))
            if scores[best] <= negligible:
                break
            lengths[count] = np.sqrt(free[best])
            shrink = np.float32(1) / lengths[count]
            step = correlations[n, best] * shrink
            indices[n, count], along[count] = best, step
            residuals[n] = max(residuals[n] - step * step, np.float32(0))
            count += 1
            if count == sparsity:
                break
            new = count - 1
            for a in range(atoms):
                basis[new, a] = gram[best, a] * shrink
            for old in range(new):
                overlap = basis[old, best] * shrink
                for a in range(atoms):
                    basis[new, a] -= overlap * basis[old, a]
            for a in range(atoms):
                left = correlations[n, a] - step * basis[new, a]
                room = free[a] - basis[new, a] * basis[new, a]
                correlations[n, a], free[a] = left, room
                scores[a] = left * left if room > _DEPENDENT else np.float32(0)
            if order_recursive:
                for a in range(atoms):
                    scores[a] /= max(free[a], _DEPENDENT)
        for k in range(count - 1, -1, -1):
            for later in range(k + 1, count):
                along[k] -= basis[k, indices[n, later]] * along[later]
            along[k] /= lengths[k]
            coefficients[n, k] = along[k] * scales[indices[n, k]]
