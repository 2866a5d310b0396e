"""The shape model of an analysis: Procrustes alignment, principal components, and completing partial shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import RBFInterpolator

from anatomark.geometry import Curve, Mesh
from anatomark.geometry.transforms import Similarity, nearest_rotation
from anatomark.shapes.carried import knot_points
from anatomark.shapes.model import ShapeModel, kept_modes, with_usual_signs

_MOST_ROUNDS, _SETTLED = 100, 1e-9


@dataclass(frozen=True, eq=False)
class ProcrustesModel(ShapeModel):
    """A shape model in the tangent space of its mean. With `keeps_size`, shapes are aligned but not scaled.

    A model of landmarks has their `names` and `curves`, and no faces. One of several structures together names these
    `parts`, whose points follow one another.
    """

    keeps_size: bool = False
    names: tuple[str, ...] = ()
    curves: tuple[Curve, ...] = ()
    parts: tuple[str, ...] = ()

    @classmethod
    def of_aligned(cls, aligned: np.ndarray, faces: np.ndarray, **fields: Any) -> "ProcrustesModel":
        """The principal components of `aligned` (cases, points, 3), as `superimposed` returns them."""
        mean, scores = aligned.mean(axis=0), component_scores(aligned)
        singular = np.linalg.norm(scores, axis=0)
        count = kept_modes(singular, len(aligned))
        modes = with_usual_signs(np.tensordot(scores[:, :count] / singular[:count] ** 2, aligned - mean, (0, 0)))
        deviations = singular[:count] / np.sqrt(max(len(aligned) - 1, 1))
        return cls(Mesh(mean, faces), modes.astype(np.float32), deviations, **fields)

    def aligned(self, mesh: Mesh) -> np.ndarray:
        return self.align(mesh.vertices[None])[0]

    def align(self, shapes: np.ndarray) -> np.ndarray:
        """The Procrustes coordinates of whole `shapes` (cases, points, 3), in the mean's frame."""
        centre = self.mean.vertices.mean(axis=0)
        return _tangent(_standardised(shapes, self.keeps_size), self.mean.vertices - centre, self.keeps_size) + centre

    def complete(self, points: np.ndarray) -> np.ndarray:
        """`points` (points, 3) in any pose, with estimates where they are NaN. The known ones stay as they are."""
        known = np.isfinite(points[:, 0])
        if known.all():
            return points
        shape = self.likeliest(points)
        # What the modes leave unexplained is spread from the known points, so that the two parts meet with no step.
        knots = np.flatnonzero(known)[knot_points(shape[known])]
        spread = RBFInterpolator(shape[knots], (points - shape)[knots], kernel="linear", degree=0)
        shape[~known] += spread(shape[~known])
        return np.where(known[:, None], points, shape)

    def _index(self, key: Any) -> int:
        return self.names.index(key) if key in self.names else super()._index(key)

    def _pose(self, source: np.ndarray, target: np.ndarray) -> Similarity:
        return Similarity.fit(source, target, scaling=not self.keeps_size)

    def _pose_motions(self) -> np.ndarray:
        return super()._pose_motions()[: 6 if self.keeps_size else 7]


def centroid_sizes(shapes: np.ndarray) -> np.ndarray:
    """The root of the summed squared distances of each shape's points from their centre."""
    return np.linalg.norm(shapes - shapes.mean(axis=-2, keepdims=True), axis=(-2, -1))


def superimposed(shapes: np.ndarray, keep_size: bool = False, axes: Sequence[np.ndarray] | None = None) -> np.ndarray:
    """Generalised Procrustes analysis of whole `shapes` (cases, points, 3), in mm at their mean centroid size.

    Shapes are scaled to one size, turned onto their mean, and projected orthogonally onto its tangent space. The mean
    is turned as the cases lie on average, or as they lie in their anatomical `axes`.
    """
    standard = _standardised(shapes, keep_size)
    mean = standard[0]
    for _ in range(_MOST_ROUNDS):
        rotations = _rotations(standard, mean)
        mean, before = (standard @ rotations).mean(axis=0), mean
        if np.linalg.norm(mean - before) < _SETTLED * np.linalg.norm(mean):
            break
    mean = mean @ nearest_rotation((rotations.mT if axes is None else rotations.mT @ np.array(axes)).sum(axis=0))
    if not keep_size:
        mean *= centroid_sizes(shapes).mean() / np.linalg.norm(mean)
    return _tangent(standard, mean, keep_size)


def component_scores(aligned: np.ndarray) -> np.ndarray:
    """(cases, components): all principal components of `aligned` (cases, points, 3), which keep every distance."""
    centred = (aligned - aligned.mean(axis=0)).reshape(len(aligned), -1)
    wide = len(centred) < centred.shape[1]
    squares, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    real = np.flatnonzero(squares > max(1e-12 * squares[-1], 1e-14 * np.sum(aligned[0] ** 2)))[::-1]
    return vectors[:, real] * np.sqrt(squares[real]) if wide else centred @ vectors[:, real]


def _standardised(shapes: np.ndarray, keep_size: bool) -> np.ndarray:
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    return centred if keep_size else centred / np.linalg.norm(centred, axis=(1, 2), keepdims=True)


def _rotations(standard: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return nearest_rotation(standard.mT @ mean)


def _tangent(standard: np.ndarray, mean: np.ndarray, keep_size: bool) -> np.ndarray:
    turned = standard @ _rotations(standard, mean)
    if keep_size:
        return turned
    size = np.linalg.norm(mean)
    return size * turned + (1 - np.tensordot(turned, mean, 2) / size)[:, None, None] * mean
