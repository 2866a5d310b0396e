"""K-SVD (Aharon, Elad and Bruckstein), with one power step in place of each singular value decomposition."""

from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import single_threaded
from anatomark.sparse.pursuit import as_rows, omp, squared_lengths

_DUPLICATE_COSINE = 0.99
_FEWEST_USERS = 4
_BATCH_PER_ATOM = 20
# Atoms overshoot their fit at first, which speeds them up, and fall short at last, which averages over batches.
_FIRST_STRIDE, _LAST_STRIDE = 1.5, 0.2


@single_threaded()
def ksvd(
    signals: ArrayLike,
    atoms: int = 500,
    sparsity: int = 4,
    *,
    iterations: int = 60,
    order_recursive: bool = False,
    seed: int | np.random.Generator = 0,
) -> np.ndarray:
    """Learn (atoms, features) unit atoms such that `omp` leaves little of the rows of `signals` (n, features).

    Each iteration codes the next `20 * atoms` of the shuffled signals, refits each atom to the signals that use it,
    and replaces atoms that repeat another or that fewer than four signals use. `order_recursive` is `omp`'s.

    >>> signals = np.random.default_rng(0).standard_normal((200, 8))
    >>> ksvd(signals, atoms=16, sparsity=2).shape
    (16, 8)
    """
    rows = as_rows(signals, "signals")
    informative = np.flatnonzero(squared_lengths(rows))
    if atoms < 1 or iterations < 1:
        raise AnatomarkError(f"atoms and iterations must be at least 1, not {atoms} and {iterations}")
    if len(informative) < atoms:
        raise AnatomarkError(f"{len(informative)} non-zero signals cannot train {atoms} atoms; ask for fewer atoms")
    shuffled = np.random.default_rng(seed).permutation(informative)
    dictionary = _unit(rows[shuffled[-atoms:]])
    batch = min(_BATCH_PER_ATOM * atoms, len(shuffled))
    strides = np.linspace(_FIRST_STRIDE, max(_LAST_STRIDE, batch / len(shuffled)), iterations, dtype=np.float32)
    for iteration, stride in enumerate(strides):
        errors = rows[shuffled[(iteration * batch + np.arange(batch)) % len(shuffled)]]
        code = omp(errors, dictionary, sparsity, order_recursive=order_recursive)
        uses, starts = _uses_by_atom(code.indices, atoms)
        _subtract(errors, dictionary, code.indices, code.coefficients)
        _refit_atoms(errors, dictionary, code.coefficients.reshape(-1), uses, uses // sparsity, starts, stride)
        _replace_idle_atoms(dictionary, errors, code.coefficients, uses, starts)
    return dictionary


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def _uses_by_atom(indices: np.ndarray, atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """Atom a is at the places `uses[starts[a]:starts[a + 1]]` of the flattened code."""
    # NumPy sorts 16-bit keys by radix, in linear time.
    keys = (indices.reshape(-1) + 1).astype(np.min_scalar_type(atoms))
    return np.argsort(keys, kind="stable"), np.cumsum(np.bincount(keys, minlength=atoms + 1))


def _replace_idle_atoms(
    dictionary: np.ndarray, errors: np.ndarray, coefficients: np.ndarray, uses: np.ndarray, starts: np.ndarray
) -> None:
    """Turn each idle atom into a variant of one whose signals are worst served, leaning towards their main error.

    The textbook takes the worst-served signal itself, which would copy training data into the dictionary.
    """
    counts, users = np.diff(starts), uses // coefficients.shape[1]
    idle = (counts < _FEWEST_USERS) | (np.abs(np.tril(dictionary @ dictionary.T, -1)).max(axis=1) > _DUPLICATE_COSINE)
    if not idle.any():
        return
    squared = np.einsum("ni,ni->n", errors, errors)
    burdens = np.diff(np.r_[0, np.cumsum(squared[users], dtype=float)][starts])
    donors = [atom for atom in np.argsort(-burdens) if not idle[atom] and burdens[atom] > 0]
    for atom, donor in zip(np.flatnonzero(idle), cycle(donors), strict=False):
        served = users[starts[donor] : starts[donor + 1]]
        theirs = errors[served]
        direction = theirs[squared[served].argmax()]
        for _ in range(3):
            direction = _unit(direction) @ theirs.T @ theirs
        dictionary[atom] = _unit(dictionary[donor] + 0.7 * _unit(direction))


@kernel
def _subtract(signals: np.ndarray, dictionary: np.ndarray, indices: np.ndarray, coefficients: np.ndarray) -> None:
    for n in range(len(signals)):
        for k in range(indices.shape[1]):
            atom, weight = indices[n, k], coefficients[n, k]
            for x in range(signals.shape[1]):
                signals[n, x] -= weight * dictionary[atom, x]


@kernel
def _refit_atoms(
    errors: np.ndarray,
    dictionary: np.ndarray,
    coefficients: np.ndarray,
    uses: np.ndarray,
    users: np.ndarray,
    starts: np.ndarray,
    stride: float,
) -> None:
    """Atom by atom, go `stride` times the way to the rank-one fit of what its users lack, and update `errors`."""
    features = dictionary.shape[1]
    new = np.empty(features, np.float32)
    for atom in range(len(dictionary)):
        old = dictionary[atom]
        new[:] = 0
        energy = np.float32(0)
        for use in range(starts[atom], starts[atom + 1]):
            weight, error = coefficients[uses[use]], errors[users[use]]
            energy += weight * weight
            for x in range(features):
                new[x] += weight * error[x]
        if energy == 0:
            continue
        length, overlap = np.float32(0), np.float32(0)
        for x in range(features):
            new[x] = old[x] + stride / energy * new[x]
            length += new[x] * new[x]
        for x in range(features):
            new[x] /= np.sqrt(length)
            overlap += new[x] * old[x]
        for use in range(starts[atom], starts[atom + 1]):
            weight, error = coefficients[uses[use]], errors[users[use]]
            refitted = weight * overlap
            for x in range(features):
                refitted += error[x] * new[x]
            for x in range(features):
                error[x] += weight * old[x] - refitted * new[x]
        for x in range(features):
            old[x] = new[x]
