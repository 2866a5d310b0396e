"""The statistical shape model: x = T(mean + M b), with b inside the 98% Mahalanobis bound."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import chdtri

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import Similarity, procrustes
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import stored

_BOUND_SHARE = 0.98
_KEPT_VARIANCE = 0.98
_MOST_MODES = 60
# The noise of given points, as a share of a point's usual deviation. To guess far points well, near ones must not be
# followed closely: 1.5 did best on skulls, femora and teeth.
_NOISE_TO_PASS_THROUGH, _NOISE_TO_GUESS = 0.1, 1.5
_INDEPENDENT_POINTS = 50  # more points than this on one shape share their errors, and say no more
_POSE_ROUNDS = 4


@stored("shape-model")
@dataclass(frozen=True, eq=False)
class ShapeModel:
    """`mean` is centred, of average size and in the anatomy's axes. `modes` (k, vertices, 3) are orthonormal, and
    `deviations` (k,) are the standard deviations along them. Coefficients are in these standard deviations.
    """

    mean: Mesh
    modes: np.ndarray
    deviations: np.ndarray

    @classmethod
    def learn(cls, meshes: Sequence[Mesh], rotations: Sequence[np.ndarray] | None = None) -> "ShapeModel":
        """Procrustes alignment and PCA of corresponding meshes. `rotations` give each case's anatomical axes.

        The modes keep 98% of the variance. One is always dropped, so that they do not span the training shapes exactly.
        """
        shapes = np.array([mesh.vertices for mesh in meshes])
        mean, poses = procrustes(shapes, rotations)
        residuals = np.array([pose.undo(shape) - mean for pose, shape in zip(poses, shapes, strict=True)])
        _, singular, modes = np.linalg.svd(residuals.reshape(len(shapes), -1), full_matrices=False)
        count = kept_modes(singular, len(shapes))
        modes = with_usual_signs(modes[:count].reshape(count, len(mean), 3))
        deviations = singular[:count] / np.sqrt(max(len(shapes) - 1, 1))
        return cls(meshes[0].moved(mean), modes.astype(np.float32), deviations)

    @cached_property
    def bound(self) -> float:
        """The largest squared length that the coefficients may have."""
        return float(chdtri(max(len(self.deviations), 1), 1 - _BOUND_SHARE))

    @cached_property
    def _basis(self) -> np.ndarray:
        return (self.modes.reshape(-1, self.mean.vertices.size) * self.deviations[:, None]).astype(np.float32)

    def shape(self, coefficients: np.ndarray) -> Mesh:
        """The shape with these coefficients, in the model's own frame."""
        return self.mean.moved(self.mean.vertices + (np.asarray(coefficients, np.float32) @ self._basis).reshape(-1, 3))

    def sample(self, count: int, seed: int | None = None) -> list[Mesh]:
        """`count` random shapes in the model's own frame, with independent standard normal coefficients."""
        return [self.shape(row) for row in np.random.default_rng(seed).standard_normal((count, len(self.deviations)))]

    def condition(self, points: Mapping[Any, Any], noise: float | None = None, *, align: bool = True) -> Self:
        """The model of the shapes that pass through `points`, {vertex index: (x, y, z) in mm}, and lie where they do.

        `noise` is the standard deviation in mm of each given coordinate; by default, a tenth of a point's usual
        deviation. With `align` the points may be in any pose, and three are needed. Without it they
        are in the model's own frame, and one is enough.
        """
        indices, targets = [self._index(key) for key in points], np.array(list(points.values()), float)
        if targets.shape != (len(indices), 3) or not np.isfinite(targets).all():
            raise AnatomarkError("each point to condition on needs three finite coordinates")
        if align and not fixes_pose(targets):
            raise AnatomarkError("a pose needs three points that are not in a line; give more, or `align=False`")
        noise = _NOISE_TO_PASS_THROUGH * self._usual_noise(len(indices)) if noise is None else noise
        mean, basis, covariance = self._posterior(np.array(indices), targets, noise, align)
        values, vectors = np.linalg.eigh(covariance)
        _, deviations, modes = np.linalg.svd((vectors * np.sqrt(np.abs(values))).T @ basis, full_matrices=False)
        modes = modes.reshape(self.modes.shape).astype(np.float32)
        return replace(self, mean=self.mean.moved(mean), modes=modes, deviations=deviations)

    def likeliest(self, points: np.ndarray) -> np.ndarray:
        """The likeliest shape's (vertices, 3), given `points` (vertices, 3) in any pose that are NaN where unknown."""
        known = np.flatnonzero(np.isfinite(points[:, 0]))
        return self._posterior(known, points[known], _NOISE_TO_GUESS * self._usual_noise(len(known)), True)[0]

    def mean_at(self, mesh: Mesh) -> Mesh:
        """The mean shape in the pose and size of `mesh`."""
        return self.mean.moved(self._pose(self.mean.vertices, mesh.vertices).apply(self.mean.vertices))

    def aligned(self, mesh: Mesh) -> np.ndarray:
        """A corresponding mesh's (vertices, 3) in the pose and size of the mean."""
        return Similarity.fit(self.mean.vertices, mesh.vertices).undo(mesh.vertices)

    def coefficients(self, mesh: Mesh) -> np.ndarray:
        """Where a corresponding mesh lies along each mode, unbounded."""
        return np.tensordot(self.modes, self.aligned(mesh) - self.mean.vertices, 2) / self.deviations

    def project(self, targets: np.ndarray, weights: np.ndarray, noise: float = 0.0) -> Mesh:
        """The allowed shape closest to `targets` (vertices, 3), each counted by its weight.

        `noise` is the standard deviation in mm of a target of weight one; it draws the shape towards the mean.
        """
        weighted = self._basis * np.repeat(weights, 3).astype(np.float32)
        normal = weighted @ self._basis.T + (noise**2 + 1e-6) * np.eye(len(weighted))
        shape = self.mean
        for _ in range(2):
            pose = Similarity.fit(shape.vertices, targets, weights)
            residual = (pose.undo(targets) - self.mean.vertices).astype(np.float32)
            coefficients = np.linalg.solve(normal, weighted @ residual.ravel())
            shape = self.shape(
                coefficients * min(1, np.sqrt(self.bound / np.maximum(coefficients @ coefficients, 1e-12)))
            )
        return shape.moved(Similarity.fit(shape.vertices, targets, weights).apply(shape.vertices))

    def _index(self, key: Any) -> int:
        if not isinstance(key, int | np.integer) or not 0 <= key < len(self.mean.vertices):
            raise AnatomarkError(f"the shape has no point {key!r}; give an index below {len(self.mean.vertices):,}")
        return int(key)

    def _pose(self, source: np.ndarray, target: np.ndarray) -> Similarity:
        return Similarity.fit(source, target)

    def _pose_motions(self) -> np.ndarray:
        """(7, vertices, 3): how small shifts, turns and a change of size move the mean."""
        centred, axes = self.mean.vertices - self.mean.vertices.mean(axis=0), np.eye(3)[:, None]
        return np.concatenate([axes + 0 * centred, np.cross(axes, centred), centred[None]])

    def _usual_noise(self, points: int) -> float:
        variance = np.sum(self.deviations**2) / self.mean.vertices.size
        return float(np.sqrt(variance * max(points / _INDEPENDENT_POINTS, 1)))

    def _posterior(
        self, known: np.ndarray, targets: np.ndarray, noise: float, align: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likeliest vertices, the (k, 3 vertices) basis in the targets' frame, and its coefficients' covariance."""
        mean, basis = self.mean.vertices, self._basis.astype(float)
        columns = (3 * known[:, None] + np.arange(3)).ravel()
        if align:  # what a mode does to the known points is no evidence, as far as another pose would do the same
            motions = self._pose_motions().reshape(-1, mean.size)
            basis -= basis[:, columns] @ np.linalg.pinv(motions[:, columns]) @ motions
        seen, variance = basis[:, columns], noise**2 + (1e-6 * self.mean.radius) ** 2
        covariance = np.linalg.inv(seen @ seen.T / variance + np.eye(len(basis)))
        pose, shape = Similarity(np.eye(3), 1.0, np.zeros(3)), mean
        for _ in range(_POSE_ROUNDS if align else 1):
            pose = self._pose(shape[known], targets) if align else pose
            coefficients = covariance @ (seen @ (pose.undo(targets) - mean[known]).ravel()) / variance
            shape = mean + (coefficients @ basis).reshape(-1, 3)
        turned = basis.reshape(-1, 3) @ (pose.scale * pose.rotation.T)
        return pose.apply(shape), turned.reshape(basis.shape), covariance


def kept_modes(singular: np.ndarray, cases: int) -> int:
    """How many modes a model keeps, given the singular values of its cases' residuals."""
    enough = np.searchsorted(np.cumsum(singular**2), _KEPT_VARIANCE * np.sum(singular**2)) + 1
    return max(0, min(int(enough), _MOST_MODES, cases - 2, int((singular > 1e-6).sum())))


def with_usual_signs(modes: np.ndarray) -> np.ndarray:
    """`modes` (k, vertices, 3), each with its largest value positive, since the sign is otherwise arbitrary."""
    return modes * np.where(modes.max(axis=(1, 2)) >= -modes.min(axis=(1, 2)), 1, -1)[:, None, None]


def fixes_pose(points: np.ndarray) -> bool:
    """Whether those of `points` (n, 3) that are not NaN are three or more, and not in a line."""
    points = points[np.isfinite(points[:, 0])]
    return len(points) >= 3 and bool(np.linalg.matrix_rank(points - points.mean(axis=0), rtol=1e-4) >= 2)
