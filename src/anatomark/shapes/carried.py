"""Points that are placed once on a mean shape, and carried to every shape that corresponds to it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from anatomark.geometry import Mesh
from anatomark.geometry.raster import signed_distances
from anatomark.geometry.transforms import farthest_points
from anatomark.runtime.errors import AnatomarkError

_MOST_KNOTS = 300
_FACES_TRIED = 24
_ON_SURFACE, _NEAR_SURFACE = 0.01, 0.15  # of the shape's radius
_CLEARLY_NEARER = 2.0


@dataclass(frozen=True, eq=False)
class CarriedPoint:
    """A weighted sum of some `vertices` of one `structure`."""

    structure: str
    vertices: np.ndarray
    weights: np.ndarray

    @classmethod
    def placed(cls, name: str, position: np.ndarray, means: Mapping[str, Mesh]) -> "CarriedPoint":
        """The point at `position` on the nearest of `means`, or on the one that a `name` 'STRUCTURE: POINT' gives.

        A point on the surface stays on it. One inside or beside it follows the thin-plate spline of the whole shape.
        """
        named = [structure for structure in means if name.startswith(f"{structure}:")]
        candidates = named or [structure for structure, mean in means.items() if len(mean.faces)] or list(means)
        feet = [cls(structure, *_foot(means[structure], position)) for structure in candidates]
        gaps = np.array([np.linalg.norm(foot.on(means[foot.structure].vertices) - position) for foot in feet])
        foot, gap = feet[gaps.argmin()], gaps.min()
        mean = means[foot.structure]
        if len(feet) > 1 and (gap > mean.edge_length or np.sort(gaps)[1] < _CLEARLY_NEARER * gap):
            mend = f"put its structure before its name, as in '{foot.structure}: {name}'"
            raise AnatomarkError(f"the point {name!r} is not clearly on one structure's mean shape", mend)
        if len(mean.faces) and gap < _ON_SURFACE * mean.radius:
            return foot
        beyond = signed_distances(mean, position[None])[0] / _NEAR_SURFACE if len(mean.faces) else gap
        if beyond > mean.radius:
            mend = "place it on models/STRUCTURE/mean.ply, which `anatomark shapes` writes for a data set or a model"
            raise AnatomarkError(f"the point {name!r} lies {gap:.3g} mm from the mean shape of {foot.structure}", mend)
        return cls(foot.structure, *_spline_weights(mean.vertices, position))

    @property
    def nearest(self) -> int:
        """The vertex that counts most."""
        return int(self.vertices[self.weights.argmax()])

    def on(self, vertices: np.ndarray) -> np.ndarray:
        return self.weights @ vertices[self.vertices]


def knot_points(points: np.ndarray) -> np.ndarray:
    """The indices of a few hundred of `points` at most, evenly spread and all different, in rising order."""
    chosen = farthest_points(points, _MOST_KNOTS)
    return np.sort(chosen[np.unique(points[chosen], axis=0, return_index=True)[1]])


def _foot(mesh: Mesh, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and weights of the place on `mesh` that is nearest to `position`."""
    from trimesh.triangles import closest_point, points_to_barycentric

    nearest = np.array([np.linalg.norm(mesh.vertices - position, axis=1).argmin()])
    faces = mesh.faces[mesh.face_normals.any(axis=1)]
    if not len(faces):
        return nearest, np.ones(1)
    tried = KDTree(mesh.vertices[faces].mean(axis=1)).query(position, range(1, min(_FACES_TRIED, len(faces)) + 1))[1]
    faces = np.vstack([faces[tried], faces[(faces == nearest).any(axis=1)]])
    places = closest_point(mesh.vertices[faces], np.tile(position, (len(faces), 1)))
    best = [np.linalg.norm(places - position, axis=1).argmin()]
    return faces[best][0], points_to_barycentric(mesh.vertices[faces[best]], places[best])[0]


def _spline_weights(points: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.interpolate import RBFInterpolator

    knots = knot_points(points)
    if np.linalg.matrix_rank(points[knots] - points.mean(axis=0), rtol=1e-3) < 3:
        raise AnatomarkError("the mean shape is flat, so it carries no point beside it", "add landmarks off its plane")
    return knots, RBFInterpolator(points[knots], np.eye(len(knots)), kernel="linear", degree=1)(position[None])[0]
