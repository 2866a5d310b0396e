"""The mean error at each vertex, on the mean predicted surface."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from anatomark.geometry import LabelMap, Mesh, Volume
from anatomark.geometry.raster import bounding_box
from anatomark.geometry.transforms import Similarity, procrustes
from anatomark.shapes.outline import Outline

_ALIGNING_POINTS = 400
_ALIGNING_ROUNDS = 15
_FLIPS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
_TURNING_MUST_GAIN = 0.75  # so that a nearly symmetric shape is not turned over for nothing


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """`errors` (vertices,) are mm, averaged over `cases`; NaN at a vertex that no scan had in view."""

    mean: Mesh
    errors: np.ndarray
    cases: int


def vertex_errors(mesh: Mesh, truth: LabelMap, label: int, box: tuple[slice, ...]) -> np.ndarray:
    """Each vertex's distance in mm from the edge of `label`, whose voxels lie in `box`; NaN out of view."""
    corners = truth.grid.cropped(box).corners
    part = truth.cropped(bounding_box(truth.grid, corners, 1))
    field = np.ascontiguousarray(part.array == label) - np.float32(0.5)
    outline = Outline.of(Volume(field, part.grid), truth.grid)
    if not len(outline.points):
        return np.full(len(mesh.vertices), np.nan)
    distances, nearest = KDTree(outline.points).query(mesh.vertices)
    # The outline's points are a voxel apart, so that much of the way along the surface is no error.
    heights = np.einsum("ni,ni->n", mesh.vertices - outline.points[nearest], outline.normals[nearest])
    beside = np.maximum(distances**2 - heights**2 - np.sum(np.sort(truth.grid.spacing)[1:] ** 2) / 4, 0)
    return np.where(truth.grid.contains(mesh.vertices), np.sqrt(heights**2 + beside), np.nan)


def error_map(measured: Sequence[tuple[Mesh, np.ndarray]]) -> ErrorMap:
    """Average each mesh's `vertex_errors`. Meshes of other templates, as each fold of a cross-validation has, are
    carried to the commonest one through the nearest vertices of their aligned means.
    """
    templates = defaultdict(list)
    for mesh, errors in measured:
        templates[len(mesh.vertices), mesh.faces.tobytes()].append((mesh, errors))
    groups = sorted(templates.values(), key=len, reverse=True)
    means = [procrustes(np.array([mesh.vertices for mesh, _ in group]))[0] for group in groups]
    nearest = [np.arange(len(means[0])), *(_nearest_vertices(means[0], mean) for mean in means[1:])]
    carried = [errors[order] for group, order in zip(groups, nearest, strict=True) for _, errors in group]
    mean = Mesh(means[0], groups[0][0][0].faces)
    return ErrorMap(mean, np.ma.masked_invalid(carried).mean(axis=0).filled(np.nan), len(measured))


def _nearest_vertices(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each point of `source`, the nearest of `target` once the two centred shapes are aligned."""
    tree, few = KDTree(target), source[:: len(source) // _ALIGNING_POINTS + 1]
    axes = [np.linalg.eigh(points.T @ points)[1] for points in (source, target)]
    turns = [axes[1] * flip * np.linalg.det(axes[1] @ axes[0]) @ axes[0].T for flip in _FLIPS]
    poses, gaps = [], list[float]()
    for turn in [np.eye(3), *turns]:
        pose = Similarity(turn, float(target.std() / source.std()), np.zeros(3))
        for _ in range(_ALIGNING_ROUNDS):
            distances, nearest = tree.query(pose.apply(few))
            fit = Similarity.fit(pose.scale * few, target[nearest], scaling=False)
            pose = Similarity(fit.rotation, pose.scale, fit.translation)
        poses.append(pose)
        gaps.append(distances.mean() * (1 if gaps else _TURNING_MUST_GAIN))
    return tree.query(poses[int(np.argmin(gaps))].apply(source))[1]
