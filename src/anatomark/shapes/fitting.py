"""The active shape model: search along the normals, keep to the shape model, then move freely."""

from collections.abc import Sequence

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.shapes.cost import BoundaryCost, Profiles
from anatomark.shapes.membrane import relaxed, spread, unfolded
from anatomark.shapes.model import ShapeModel

# For each step, the share of the surface's width over which a free-form move is smoothed; None keeps to the model.
_STEPS = (None, None, None, 0.08, 0.05, 0.03, 0.02)


def fit_shape(scan: Scan, start: Mesh, rotation: np.ndarray, model: ShapeModel, costs: Sequence[BoundaryCost]) -> Mesh:
    """The surface that `costs` lead to from `start`, a mesh of the model's vertices. Later costs take later steps."""
    mesh = start
    for step, smoothing in enumerate(_STEPS):
        seen = scan.grid.contains(mesh.vertices)
        if seen.sum() < 10:
            break
        cost = costs[step * len(costs) // len(_STEPS)]
        moves, trust = _choose(cost.search(scan, mesh, rotation))
        pulls, weights = mesh.normals * moves[:, None], trust * seen
        weights = weights / weights[seen].mean()
        if smoothing is None:
            # Only the move along the normal is known, so a plain least-squares step would fall short.
            mesh = model.project(mesh.vertices + 1.5 * pulls, weights + 0.01, noise=10 * mesh.edge_length)
        else:
            stiffness = 4 * smoothing**2 * len(mesh.vertices)
            mesh = relaxed(mesh.moved(mesh.vertices + spread(mesh, pulls, weights, stiffness)))
    return unfolded(mesh)


def _choose(profiles: Profiles) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's move in mm, and how far to trust it."""
    if not profiles.temperature:
        return profiles.cheapest(), np.ones(len(profiles.costs))
    chances = np.exp((profiles.costs.min(axis=1, keepdims=True) - profiles.costs) / profiles.temperature)
    chances /= chances.sum(axis=1, keepdims=True)
    moves = chances @ profiles.offsets
    variances = np.maximum(chances @ profiles.offsets**2 - moves**2, 0)
    searched = np.ptp(profiles.costs, axis=1) > 0
    return moves, (searched + 1e-6) / (variances + np.ptp(profiles.offsets) ** 2 / 100)
