"""Fitting a shape model to an open surface, which is a part of a specimen in any pose."""

from itertools import product

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import REFLECTION, Similarity, farthest_points
from anatomark.morphometry.model import ProcrustesModel
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.correspondence import Match
from anatomark.shapes.model import fixes_pose

_OPEN = 0.01  # the area of a disc whose rim is as long as all holes' rims, as a share of the surface's
_SOUGHT_POINTS, _SURFACE_POINTS = 120, 40_000
_FIRST_STEPS, _KEPT_STARTS, _LAST_STEPS, _BENDING_STEPS = 5, 5, 30, 8
_MIRRORING_GAINS = 1.4  # in squared distance
_FACING = 0.5  # cosine between the normals of paired points


def is_open(mesh: Mesh) -> bool:
    """Whether the surface has more than pinholes."""
    places = np.unique(mesh.vertices, axis=0, return_inverse=True)
    faces = places[1].ravel()[mesh.faces]
    ends = np.sort([faces.ravel(), np.roll(faces, 1, axis=1).ravel()], axis=0).astype(np.int64)
    edges, counts = np.unique(ends[0] * len(places[0]) + ends[1], return_counts=True)
    start, end = np.divmod(edges[counts == 1], len(places[0]))
    return bool(np.linalg.norm(places[0][start] - places[0][end], axis=1).sum() ** 2 / (4 * np.pi) > _OPEN * mesh.area)


def fitted_fragment(model: ProcrustesModel, fragment: Mesh) -> Match:
    """The model's vertices on `fragment` where it has surface, and as the model expects elsewhere."""
    points, normals = _sampled(fragment)
    few = points[farthest_points(points[: 20 * _SOUGHT_POINTS], _SOUGHT_POINTS)]
    (error, pose), (other_error, other_pose) = (_placed(model.mean, few @ side) for side in (np.eye(3), REFLECTION))
    if flipped := bool(error > _MIRRORING_GAINS * other_error):
        pose, points, normals = other_pose, points @ REFLECTION, normals @ REFLECTION
    shape, tree = model.mean.moved(pose.apply(model.mean.vertices)), KDTree(points)
    spacing = np.sqrt(fragment.area / len(points))
    for step in range(2 * _BENDING_STEPS):
        nearest = tree.query(shape.vertices)[1]
        offsets, facing = points[nearest] - shape.vertices, np.einsum("ni,ni->n", normals[nearest], shape.normals)
        heights = np.einsum("ni,ni->n", offsets, normals[nearest])[:, None] * normals[nearest]
        # Beyond the fragment's rim, the nearest point lies beside a vertex and not above it.
        seen = np.linalg.norm(offsets - heights, axis=1) < 2 * spacing + 0.2 * np.linalg.norm(heights, axis=1)
        seen &= facing * np.sign(np.sum(facing[seen])) > _FACING
        targets = np.where(seen[:, None], shape.vertices + heights, np.nan)
        if not fixes_pose(targets):
            raise AnatomarkError("an open surface fits no part of the model", "check its unit, or close it")
        shape = shape.moved(model.likeliest(targets))
        if step >= _BENDING_STEPS:
            rest = np.nan_to_num(targets - shape.vertices)
            shape = shape.moved(
                shape.vertices + shape.smoothed(rest, 4) / (shape.smoothed(seen[:, None] * 1.0, 4) + 0.05)
            )
    shape = shape.moved(model.complete(targets))
    mesh = Mesh(shape.vertices @ REFLECTION, shape.faces[:, ::-1]) if flipped else shape
    return Match(mesh, np.nan, True, shape, seen, mirrored=flipped)


def _sampled(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Random points of the surface, and its normals there."""
    rng, corners = np.random.default_rng(0), mesh.vertices[mesh.faces]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    faces = rng.choice(len(areas), _SURFACE_POINTS, p=areas / areas.sum())
    return np.einsum("nc,nci->ni", rng.dirichlet(np.ones(3), len(faces)), corners[faces]), mesh.face_normals[faces]


def _placed(mean: Mesh, points: np.ndarray) -> tuple[float, Similarity]:
    """The rigid pose of `mean` that passes nearest to all of `points`, and their mean squared distance from it."""
    tree = KDTree(mean.vertices)

    def refined(pose: Similarity, steps: int) -> tuple[float, Similarity]:
        for _ in range(steps):
            own = pose.undo(points)
            distances, nearest = tree.query(own)
            normals = mean.normals[nearest]
            heights = np.einsum("ni,ni->n", own - mean.vertices[nearest], normals)
            # Distances to the tangent planes let the fragment slide along a shaft in a few steps.
            motions = np.hstack([np.cross(own, normals) / mean.radius, normals])
            step = np.linalg.solve(motions.T @ motions + 0.3 * np.eye(6), -motions.T @ heights)
            moved = Rotation.from_rotvec(step[:3] / mean.radius).apply(own) + step[3:]
            pose = Similarity.fit(moved, points, scaling=False)
        return float(np.mean(heights**2 + np.maximum(distances - mean.edge_length, 0) ** 2)), pose

    axes, own_axes = (np.linalg.eigh(np.cov(each.T))[1] for each in (mean.vertices, points))
    axes, own_axes = axes * np.linalg.det(axes), own_axes * np.linalg.det(own_axes)
    turns = [np.eye(3), *(own_axes @ Rotation.create_group("O").as_matrix() @ axes.T)]
    reach = np.linalg.norm(points - points.mean(axis=0), axis=1).max()
    ends = mean.vertices[farthest_points(mean.vertices, 4)]
    centres = [
        mean.vertices.mean(axis=0),
        *(mean.vertices[near].mean(axis=0) for near in tree.query_ball_point(ends, 1.5 * reach)),
    ]
    starts = [Similarity(turn, 1.0, points.mean(axis=0) - turn @ centre) for turn, centre in product(turns, centres)]
    fits = sorted((refined(start, _FIRST_STEPS) for start in starts), key=lambda fit: fit[0])
    return min((refined(pose, _LAST_STEPS) for _, pose in fits[:_KEPT_STARTS]), key=lambda fit: fit[0])
