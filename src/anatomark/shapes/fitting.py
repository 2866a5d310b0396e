"""The active shape model: search along the normals, keep to the shape model, then move freely.

The paper's two costs bring its fit with them (`summed_cost`). With any other, each vertex chooses its own place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored
from anatomark.shapes.cost import BoundaryCost, Profiles
from anatomark.shapes.dictionary_cost import JointDictionaryCost
from anatomark.shapes.membrane import relaxed, spread, unfolded
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.profile_cost import ProfileCost


@stored("shape-fit-settings")
@dataclass(frozen=True)
class FitSettings:
    """The fit's schedule. Each of the `steps` is the share of the surface's width over which a free-form move is
    smoothed, or None to keep to the shape model.
    """

    steps: tuple[float | None, ...] = (None, None, None, 0.08, 0.05, 0.03, 0.02)  # the model first, as it cannot stray
    overshoot: float = 1.5  # only the move along the normal is known, so a plain least-squares step would fall short
    noise_edges: float = 10  # neighbours' errors are alike, so each vertex says little against the mean shape
    least_weight: float = 0.01  # holds what is out of view in place
    least_variance: float = 0.01  # of the search's length squared, so that no one vertex is trusted without limit
    fewest_in_view: int = 10  # vertices, below which nothing steers the fit


def fit_shape(
    scan: Scan,
    start: Mesh,
    rotation: np.ndarray,
    model: ShapeModel,
    costs: Sequence[BoundaryCost],
    settings: FitSettings = FitSettings(),
) -> Mesh:
    """The surface that `costs` lead to from `start`, a mesh of the model's vertices. Later costs take later steps."""
    if len(costs) == 1 and isinstance(only := costs[0], JointDictionaryCost | ProfileCost) and only.fit:

        def search(mesh: Mesh, reach: float) -> Profiles:
            return replace(only, offsets=only.offsets * max(1, reach / only.offsets[-1])).search(scan, mesh, rotation)

        return only.fit.run(search, start, model)
    mesh = start
    for step, smoothing in enumerate(settings.steps):
        seen = scan.grid.contains(mesh.vertices)
        if seen.sum() < settings.fewest_in_view:
            break
        cost = costs[step * len(costs) // len(settings.steps)]
        moves, trust = _choose(cost.search(scan, mesh, rotation), settings.least_variance)
        pulls, weights = mesh.normals * moves[:, None], trust * seen
        weights = weights / weights[seen].mean()
        if smoothing is None:
            targets = mesh.vertices + settings.overshoot * pulls
            noise = settings.noise_edges * mesh.edge_length
            mesh = model.project(targets, weights + settings.least_weight, noise=noise)
        else:
            stiffness = 4 * smoothing**2 * len(mesh.vertices)
            mesh = relaxed(mesh.moved(mesh.vertices + spread(mesh, pulls, weights, stiffness)))
    return unfolded(mesh)


def _choose(profiles: Profiles, least_variance: float) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's move in mm, and how far to trust it."""
    if not profiles.temperature:
        return profiles.cheapest(), np.ones(len(profiles.costs))
    offsets = np.asarray(profiles.offsets, float)
    searched, moves, variances = _expected(profiles.costs, offsets, 1 / profiles.temperature)
    return moves, (searched + 1e-6) / (variances + np.ptp(offsets) ** 2 * least_variance)


@kernel
def _expected(costs: np.ndarray, offsets: np.ndarray, sharpness: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row, whether its costs differ, and the mean and variance of the `offsets` under their softmax."""
    searched, means, variances = np.empty(len(costs), np.bool_), np.empty(len(costs)), np.empty(len(costs))
    for n in range(len(costs)):
        least = most = costs[n, 0]
        for k in range(len(offsets)):
            least, most = min(least, costs[n, k]), max(most, costs[n, k])
        total = first = second = 0.0
        for k, offset in enumerate(offsets):
            weight = np.exp(np.float32((least - costs[n, k]) * sharpness)) if most > least else 1.0
            total, first, second = total + weight, first + weight * offset, second + weight * offset * offset
        searched[n], means[n], variances[n] = most > least, first / total, max(second / total - (first / total) ** 2, 0)
    return searched, means, variances
