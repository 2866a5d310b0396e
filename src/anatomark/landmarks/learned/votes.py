"""Votes: a network's guess at the offset from a probe to a point, with the guess's own standard error."""

import numpy as np

from anatomark.runtime.compiled import kernel

_MOST_VOTES, _STARTS, _SHIFTS = 256, 32, 4  # of a consensus


def read_votes(
    outputs: np.ndarray, centres: np.ndarray, frames: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """From (n, points, 4) outputs in `unit` mm: world positions (n, points, 3) and errors (n, points) in mm."""
    frames = np.ascontiguousarray(frames).reshape(-1, 3, 3)
    return _positions(np.ascontiguousarray(outputs), centres, frames, unit), unit * _errors(outputs)


def offsets_in(frames: np.ndarray, centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The (n, points, 3) coordinates of `points` in each probe's frame."""
    across = np.cross(frames[:, :, [1, 2, 0]], frames[:, :, [2, 0, 1]], axis=1)
    volumes = np.einsum("ni,ni->n", frames[:, :, 0], across[:, :, 0])
    return (points - centres[:, None]) @ across / volumes[:, None, None]


def vote_gradient(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of a Laplace likelihood, tempered so that easy probes do not drown the rest."""
    misses = outputs[..., :3] - targets
    errors = _errors(outputs)[..., None]
    lengths = np.sqrt(np.einsum("...i,...i", misses, misses)[..., None] + (0.3 * errors) ** 2)
    return np.concatenate([misses / (lengths * np.sqrt(errors)), 0.5 * np.maximum(1 - lengths / errors, -4)], axis=-1)


def consensus(positions: np.ndarray, weights: np.ndarray, width: float) -> np.ndarray:
    """For each point, the densest place among its weighted votes (n, points, 3), by mean shift with a kernel of
    `width` mm.
    """
    return _mean_shift(positions, weights, np.argsort(-weights.T)[:, :_MOST_VOTES].copy(), width)


def piled(votes: np.ndarray, weights: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The peaks among `votes` (n, 3) that are each spread by a Gaussian of `width` mm, and the weight at each."""
    exponents = _exponents(((votes - votes[0]).T / width).astype(np.float32, order="C"))
    closeness = np.exp(exponents)
    piles = closeness @ weights
    peaks = _peaks(exponents, piles)
    return closeness[peaks] * weights @ votes / np.maximum(piles[peaks, None], 1e-30), piles[peaks]


@kernel
def mean_vote(votes: np.ndarray, errors: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean of `votes` (n, 3), each by its share over its squared error, and how far they may be from it."""
    mean, total, squares = np.zeros(3), 0.0, 0.0
    for n in range(len(votes)):
        weight = shares[n] / errors[n] ** 2
        total += weight
        for axis in range(3):
            mean[axis] += weight * votes[n, axis]
    for axis in range(3):
        mean[axis] /= total
        for n in range(len(votes)):
            squares += shares[n] * (((votes[n, axis] - mean[axis]) / errors[n]) ** 2 + 1 / 3)
    return mean, np.sqrt(squares / total)


def _errors(outputs: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(np.maximum(outputs[..., 3] - 1, -6), 3))


@kernel
def _positions(outputs: np.ndarray, centres: np.ndarray, frames: np.ndarray, unit: float) -> np.ndarray:
    positions = np.empty((*outputs.shape[:2], 3))
    for n in range(len(outputs)):
        own = n if len(frames) > 1 else 0
        for point in range(outputs.shape[1]):
            for axis in range(3):
                offset = 0.0
                for m in range(3):
                    offset += frames[own, axis, m] * outputs[n, point, m]
                positions[n, point, axis] = centres[n, axis] + unit * offset
    return positions


@kernel
def _mean_shift(positions: np.ndarray, weights: np.ndarray, strongest: np.ndarray, width: float) -> np.ndarray:
    found, votes = np.empty((len(strongest), 3)), np.empty((4, strongest.shape[1]))
    for point in range(len(strongest)):
        for m, n in enumerate(strongest[point]):
            for axis in range(3):
                votes[axis, m] = positions[n, point, axis] / width
            votes[3, m] = weights[n, point]
        densest, place = -1.0, (np.nan, np.nan, np.nan)
        for m in range(min(_STARTS, votes.shape[1])):
            start = votes[0, m], votes[1, m], votes[2, m]
            density, _ = _shifted(votes, start)
            if density > densest:
                densest, place = density, start
        for _round in range(_SHIFTS):
            _, place = _shifted(votes, place)
        for axis in range(3):
            found[point, axis] = width * place[axis]
    return found


@kernel
def _shifted(votes: np.ndarray, place: tuple[float, ...]) -> tuple[float, tuple[float, ...]]:
    """The density at `place` and the mean of the votes around it. The rows of `votes` are x, y, z and the weight."""
    density = x = y = z = 0.0
    for m in range(votes.shape[1]):
        square = (votes[0, m] - place[0]) ** 2 + (votes[1, m] - place[1]) ** 2 + (votes[2, m] - place[2]) ** 2
        share = votes[3, m] / (1 + square) ** 2
        density, x, y, z = density + share, x + share * votes[0, m], y + share * votes[1, m], z + share * votes[2, m]
    return density, (x / density, y / density, z / density)


@kernel
def _exponents(votes: np.ndarray) -> np.ndarray:
    """Minus half the squared gaps between `votes` (3, n), but never so low as to give slow subnormal numbers."""
    exponents = np.empty((votes.shape[1], votes.shape[1]), np.float32)
    for n in range(len(exponents)):
        x, y, z = votes[0, n], votes[1, n], votes[2, n]
        for m in range(len(exponents)):
            square = (votes[0, m] - x) ** 2 + (votes[1, m] - y) ** 2 + (votes[2, m] - z) ** 2
            exponents[n, m] = np.float32(-0.5) * min(square, np.float32(60))
    return exponents


@kernel
def _peaks(exponents: np.ndarray, piles: np.ndarray) -> np.ndarray:
    """Whether each vote's pile is the largest within two widths of it. Of equal ones, the first counts."""
    peaks = np.empty(len(piles), np.bool_)
    for n in range(len(piles)):
        m = 0
        while m < len(piles) and not (exponents[n, m] > -2 and (piles[m], -m) > (piles[n], -n)):
            m += 1
        peaks[n] = m == len(piles)
    return peaks
