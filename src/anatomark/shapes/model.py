"""The statistical shape model: x = T(mean + M b), with b inside the 98% Mahalanobis bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import Similarity, procrustes
from anatomark.runtime.registry import stored

_BOUND_SHARE = 0.98
_KEPT_VARIANCE = 0.98
_MOST_MODES = 60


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
        enough = np.searchsorted(np.cumsum(singular**2), _KEPT_VARIANCE * np.sum(singular**2)) + 1
        count = max(0, min(int(enough), _MOST_MODES, len(shapes) - 2, int((singular > 1e-6).sum())))
        modes = modes[:count] * np.sign(modes[np.arange(count), np.abs(modes[:count]).argmax(axis=1)])[:, None]
        deviations = singular[:count] / np.sqrt(max(len(shapes) - 1, 1))
        return cls(meshes[0].moved(mean), modes.reshape(count, len(mean), 3).astype(np.float32), deviations)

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

    def mean_at(self, mesh: Mesh) -> Mesh:
        """The mean shape in the pose and size of `mesh`."""
        return self.mean.moved(Similarity.fit(self.mean.vertices, mesh.vertices).apply(self.mean.vertices))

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
