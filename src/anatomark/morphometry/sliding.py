"""Sliding semilandmarks to least bending energy (Gunz, Mitteroecker and Bookstein 2005)."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import null_space
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from anatomark.geometry import Curve
from anatomark.geometry.landmarks import evenly_along
from anatomark.geometry.mesh import unit
from anatomark.morphometry.model import superimposed

_ROUNDS = 3
_NEIGHBOURS = 9  # points that give a patch its tangent plane
_FINE_STEPS = 10  # straight steps along a curve, for each of its points
_RESTRAINT = 1e-4  # of the usual stiffness; an affine motion, such as a whole ring turning, bends nothing


def slid(shapes: np.ndarray, curves: Sequence[Curve], mean: np.ndarray | None = None) -> np.ndarray:
    """Whole `shapes` (cases, points, 3) with their semilandmarks slid towards `mean`, or towards their own mean.

    A curve's points stay on the spline through the case's given ones, and an open curve keeps its ends. A patch's
    points stay in the planes of their given neighbours.
    """
    moved = shapes
    for _ in range(_ROUNDS if curves else 0):
        energy = bending_energy(superimposed(moved).mean(axis=0) if mean is None else mean)
        moved = np.array([_step(now, given, curves, energy) for now, given in zip(moved, shapes, strict=True)])
    return moved


def bending_energy(points: np.ndarray) -> np.ndarray:
    """(n, n) E, so that the thin-plate spline from `points` (n, 3) to y bends by trace(y' E y)."""
    bending = null_space(np.column_stack([np.ones(len(points)), points - points.mean(axis=0)]).T, rcond=1e-8)
    return bending @ np.linalg.pinv(-bending.T @ cdist(points, points) @ bending, 1e-10, hermitian=True) @ bending.T


def slider_rows(curves: Sequence[Curve]) -> list[tuple[int, int, int]]:
    """Each point that slides along a curve, between the points before and after it."""
    return [
        (curve.indices[n - 1], curve.indices[n], curve.indices[(n + 1) % len(curve.indices)])
        for curve in curves
        if not curve.patch and len(curve.indices) > 2
        for n in range(len(curve.indices))[slice(None) if curve.closed else slice(1, -1)]
    ]


def _step(points: np.ndarray, given: np.ndarray, curves: Sequence[Curve], energy: np.ndarray) -> np.ndarray:
    before, owners, after = np.reshape(slider_rows(curves), (-1, 3)).astype(int).T
    directions = unit(points[after] - points[before])
    for patch in (np.array(curve.indices) for curve in curves if curve.patch and len(curve.indices) > 3):
        owners, directions = np.r_[owners, patch.repeat(2)], np.vstack([directions, _tangent_planes(given[patch])])
    stiffness = energy[np.ix_(owners, owners)] * (directions @ directions.T)
    if not stiffness.any():
        return points
    stiffness += _RESTRAINT * stiffness.diagonal().mean() * np.eye(len(owners))
    distances = np.linalg.solve(stiffness, -np.einsum("ni,ni->n", directions, energy[owners] @ points))
    moved = points.copy()
    np.add.at(moved, owners, distances[:, None] * directions)
    for curve in curves:
        if sliders := [row[1] for row in slider_rows([curve])]:
            path = evenly_along(given[list(curve.indices)], _FINE_STEPS * len(curve.indices), closed=curve.closed)
            moved[sliders] = _onto(path, moved[sliders])
    return moved


def _tangent_planes(patch: np.ndarray) -> np.ndarray:
    """(2 n, 3): two directions along the surface at each point."""
    near = patch[KDTree(patch).query(patch, min(_NEIGHBOURS, len(patch)))[1]]
    return np.linalg.svd(near - near.mean(axis=1, keepdims=True))[2][:, :2].reshape(-1, 3)


def _onto(path: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The places on a finely stepped `path` that are nearest to `points`."""
    nearest, steps = KDTree(path).query(points)[1], np.gradient(path, axis=0)
    along = np.einsum("ni,ni->n", points - path[nearest], steps[nearest]) / (
        np.sum(steps[nearest] ** 2, axis=1) + 1e-30
    )
    return path[nearest] + np.clip(along, -0.5, 0.5)[:, None] * steps[nearest]
