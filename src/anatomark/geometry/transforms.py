"""Rotations, frames and least-squares alignment."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from anatomark.geometry.mesh import unit


@dataclass(frozen=True, eq=False)
class Similarity:
    """x -> scale * rotation @ x + translation, never mirrored."""

    rotation: np.ndarray
    scale: float
    translation: np.ndarray

    @classmethod
    def fit(
        cls, source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None, *, scaling: bool = True
    ) -> "Similarity":
        """The transform that takes `source` (n, 3) closest to `target`."""
        weights = np.full(len(source), 1 / len(source)) if weights is None else weights / weights.sum()
        source_centre, target_centre = weights @ source, weights @ target
        centred = source - source_centre
        covariance = (target - target_centre).T @ (centred * weights[:, None])
        rotation = nearest_rotation(covariance)
        spread = weights @ np.einsum("ni,ni->n", centred, centred)
        scale = float(np.vdot(rotation, covariance) / spread) if scaling and spread > 0 else 1.0
        return cls(rotation, scale, target_centre - scale * rotation @ source_centre)

    def apply(self, points: np.ndarray) -> np.ndarray:
        return points @ (self.scale * self.rotation.T) + self.translation

    def undo(self, points: np.ndarray) -> np.ndarray:
        return (points - self.translation) @ (self.rotation / self.scale)


def nearest_rotation(matrices: np.ndarray) -> np.ndarray:
    """The proper rotation closest to each (..., 3, 3) matrix."""
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def rotation_angle(rotations: np.ndarray) -> np.ndarray:
    """Degrees turned by each (..., 3, 3) rotation."""
    return np.degrees(np.arccos(np.clip((np.trace(rotations, axis1=-2, axis2=-1) - 1) / 2, -1, 1)))


def random_rotations(rng: np.random.Generator, count: int, degrees: float | np.ndarray | None = None) -> np.ndarray:
    """(count, 3, 3): uniform over all rotations, or with a standard deviation of `degrees` about each axis."""
    if degrees is None:
        return Rotation.from_quat(rng.standard_normal((count, 4))).as_matrix()
    return Rotation.from_rotvec(rng.standard_normal((count, 3)) * np.radians(degrees)[..., None]).as_matrix()


def normal_frames(normals: np.ndarray, guides: np.ndarray | None = None) -> np.ndarray:
    """(n, 3, 3) right-handed frames whose first column is the normal and whose second leans towards `guides`."""
    if guides is None:
        guides = least_aligned_axes(normals)
    third = unit(np.cross(normals, guides))
    return np.stack([normals, np.cross(third, normals), third], axis=-1)


def least_aligned_axes(normals: np.ndarray) -> np.ndarray:
    """For each normal, the coordinate axis most nearly perpendicular to it."""
    return np.eye(3)[np.abs(normals).argmin(axis=1)]
