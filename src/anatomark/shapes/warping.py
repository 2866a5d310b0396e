"""Bending space smoothly. Unlike a membrane, this moves both faces of a thin wall together."""

import numpy as np

from anatomark.geometry.alignment import Pulls
from anatomark.geometry.cloud import Cloud, bounds
from anatomark.runtime.compiled import kernel

_FRICTION = 0.25  # the weight of a pull along the surface, beside one across it
_INERTIA = 0.02  # of the usual weight at a node; where there is much less, space stays as it is
_MOST_NODES = 40**3


def warped(points: np.ndarray, pulled: Cloud, pulls: Pulls, cell: float) -> np.ndarray:
    """`points` (n, 3) after a move that varies over about `cell` mm, and follows the `pulls` on those of `pulled`."""
    low, high = bounds(points)
    cell = max(cell, float(np.cbrt((high - low).prod() / _MOST_NODES)))
    shape = ((high - low) / cell).astype(int) + 2
    origin = (low + high - (shape - 1) * cell) / 2
    sums = np.zeros((*shape, 12), np.float32)
    _gather(sums, (pulled.points - origin) / cell, pulled.normals, pulls.offsets, pulls.weights)
    return _displaced(points, origin, cell, _solved(sums))


@kernel
def _gather(sums: np.ndarray, places: np.ndarray, normals: np.ndarray, pulls: np.ndarray, weights: np.ndarray) -> None:
    """Each node's least-squares problem for its move, as three rows of a matrix and a right side, blurred."""
    terms = np.empty(12, np.float32)
    for n in range(len(places)):
        for a in range(3):
            terms[4 * a + 3] = 0
            for b in range(3):
                terms[4 * a + b] = weights[n] * (normals[n, a] * normals[n, b] + _FRICTION * (a == b))
                terms[4 * a + 3] += terms[4 * a + b] * pulls[n, b]
        for corner in range(8):
            i, j, k, share = _corner(places[n, 0], places[n, 1], places[n, 2], corner, sums.shape)
            for term in range(12):
                sums[i, j, k, term] += np.float32(share) * terms[term]
    old, new = np.empty(sums.size, np.float32), sums.reshape(-1)
    for axis in range(3):
        step = sums.strides[axis] // sums.itemsize
        run = step * sums.shape[axis]
        for n in range(len(new)):
            old[n] = np.float32(0.5) * new[n]
        for first in range(0, len(new), run):
            _add_to(new[first + step : first + run], old[first : first + run - step])
            _add_to(new[first : first + run - step], old[first + step : first + run])


@kernel
def _add_to(sums: np.ndarray, terms: np.ndarray) -> None:
    for n in range(len(sums)):
        sums[n] += terms[n]


@kernel
def _solved(sums: np.ndarray) -> np.ndarray:
    nodes = sums.reshape(-1, 12)
    total = squares = 1e-30
    for n in range(len(nodes)):
        weight = nodes[n, 0] + nodes[n, 5] + nodes[n, 10]
        total, squares = total + weight, squares + weight * weight
    inertia, moves = _INERTIA * squares / total / 3, np.empty((len(nodes), 3))
    for n in range(len(nodes)):
        a, d, f = nodes[n, 0] + inertia, nodes[n, 5] + inertia, nodes[n, 10] + inertia
        b, c, e, x, y, z = nodes[n, 1], nodes[n, 2], nodes[n, 6], nodes[n, 3], nodes[n, 7], nodes[n, 11]
        # Cramer's rule for a symmetric matrix.
        aa, ab, ac = d * f - e * e, c * e - b * f, b * e - c * d
        bb, bc, cc = a * f - c * c, b * c - a * e, a * d - b * b
        scale = 1 / (a * aa + b * ab + c * ac)
        moves[n, 0] = scale * (aa * x + ab * y + ac * z)
        moves[n, 1] = scale * (ab * x + bb * y + bc * z)
        moves[n, 2] = scale * (ac * x + bc * y + cc * z)
    return moves.reshape(sums.shape[0], sums.shape[1], sums.shape[2], 3)


@kernel
def _displaced(points: np.ndarray, origin: np.ndarray, cell: float, moves: np.ndarray) -> np.ndarray:
    moved = np.empty_like(points)
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        u, v, w = (x - origin[0]) / cell, (y - origin[1]) / cell, (z - origin[2]) / cell
        for corner in range(8):
            i, j, k, share = _corner(u, v, w, corner, moves.shape)
            x, y, z = x + share * moves[i, j, k, 0], y + share * moves[i, j, k, 1], z + share * moves[i, j, k, 2]
        moved[n, 0], moved[n, 1], moved[n, 2] = x, y, z
    return moved


@kernel
def _corner(x: float, y: float, z: float, corner: int, shape: tuple[int, ...]) -> tuple[int, int, int, float]:
    """One of the eight nodes around a place, and its trilinear share."""
    i = min(max(int(x), 0), shape[0] - 2) + (corner >> 2)
    j = min(max(int(y), 0), shape[1] - 2) + (corner >> 1 & 1)
    k = min(max(int(z), 0), shape[2] - 2) + (corner & 1)
    return i, j, k, (1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k))
