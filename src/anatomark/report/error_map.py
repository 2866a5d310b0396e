"""The evaluation's surface distances, laid on the mean predicted surface."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from anatomark.evaluation.overlap import MaskPair
from anatomark.geometry import Mesh
from anatomark.geometry.alignment import Alignment
from anatomark.geometry.cloud import Cloud
from anatomark.geometry.transforms import procrustes

_SMOOTHED_VOXELS, _SMOOTHING_ROUNDS = 2, (2, 200)
_LEAST_SHARE = 0.01  # of the usual number of voxels, for a vertex to count as seen
_ALIGNING_POINTS = 1000
_TURNING_MUST_GAIN = 0.55  # of the squared distance, so that a nearly symmetric shape is not turned over for nothing


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """`errors` (vertices,) are mm, and NaN where no scan had the surface in view. Weighted by the surface voxels
    near each vertex, their mean is `overall`: the mean surface distance of the `cases`.
    """

    mean: Mesh
    errors: np.ndarray
    overall: float
    cases: int


def vertex_errors(mesh: Mesh, pair: MaskPair) -> np.ndarray:
    """(vertices, 2): each vertex's part of the mean surface distance, and its share of the surface voxels.

    A voxel goes to its nearest vertex. Its distance is a whole number of voxels, so both are smoothed over a few.
    """
    points, distances = pair.surface_distances()
    nearest = KDTree(mesh.vertices).query(points)[1]
    sums = np.column_stack([np.bincount(nearest, each, len(mesh.vertices)) for each in (distances, None)])
    rounds = 2 * (_SMOOTHED_VOXELS * pair.grid.voxel_volume ** (1 / 3) / mesh.edge_length) ** 2
    for _ in range(int(np.clip(rounds, *_SMOOTHING_ROUNDS))):
        sums = (sums + 3 * (mesh.neighbour_mean.T @ sums)) / 4  # the transpose keeps their totals
    return sums / len(points)


def error_map(measured: Sequence[tuple[Mesh, np.ndarray]]) -> ErrorMap:
    """Pool each mesh's `vertex_errors`. Meshes of other templates, as each fold of a cross-validation has, are
    carried to the commonest one through the nearest vertices of their aligned means.
    """
    templates = defaultdict(list)
    for mesh, errors in measured:
        templates[len(mesh.vertices), mesh.faces.tobytes()].append((mesh, errors))
    groups = sorted(templates.values(), key=len, reverse=True)
    means = [group[0][0].moved(procrustes(np.array([mesh.vertices for mesh, _ in group]))[0]) for group in groups]
    nearest = [np.arange(len(means[0].vertices)), *(_nearest_vertices(means[0], mean) for mean in means[1:])]
    sums = [np.sum([errors for _, errors in group], axis=0) for group in groups]
    carried = [own[order] * len(own) / len(order) for own, order in zip(sums, nearest, strict=True)]
    parts, shares = np.sum(carried, axis=0).T
    errors = parts / np.where(shares > _LEAST_SHARE * shares.mean(), shares, np.nan)
    overall = np.mean([errors[:, 0].sum() for _, errors in measured])
    return ErrorMap(means[0], errors, float(overall), len(measured))


def _nearest_vertices(source: Mesh, target: Mesh) -> np.ndarray:
    """For each vertex of `source`, the nearest of `target` once the two shapes are aligned."""
    alignment = Alignment(Cloud.of(source), Cloud.of(target)).thinned(_ALIGNING_POINTS, cut=False)
    (upright,), (turned,) = alignment.searched([np.eye(3)]), alignment.searched(alignment.principal_turns())
    best = turned if turned.error < _TURNING_MUST_GAIN * upright.error else upright
    return KDTree(target.vertices).query(Cloud.of(source).moved(best.affine).points)[1]
