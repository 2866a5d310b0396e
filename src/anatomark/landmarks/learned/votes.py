"""Votes: a network's guess at the offset from a probe to a point, with the guess's own standard error."""

import numpy as np


def read_votes(
    outputs: np.ndarray, centres: np.ndarray, frames: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """From (n, points, 4) outputs in `unit` mm: world positions (n, points, 3) and errors (n, points) in mm."""
    positions = centres[:, None] + unit * outputs[..., :3] @ np.swapaxes(frames, -1, -2)
    return positions, unit * _errors(outputs)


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
    """The densest place among weighted votes (n, 3), by mean shift with a kernel of `width` mm."""
    strongest = np.argsort(-weights, kind="stable")[:256]
    positions, weights = positions[strongest], weights[strongest] / weights.max()

    def closeness(places: np.ndarray) -> np.ndarray:
        offsets = places[:, None] - positions
        return weights / (1 + np.einsum("sni,sni->sn", offsets, offsets) / width**2) ** 2

    place = positions[closeness(positions[:32]).sum(axis=1).argmax()]
    for _ in range(4):
        shares = closeness(place[None])[0]
        place = shares @ positions / shares.sum()
    return place


def _errors(outputs: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(outputs[..., 3] - 1, -6, 3))
