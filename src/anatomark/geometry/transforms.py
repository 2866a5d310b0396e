"""Rotations, frames and least-squares alignment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from anatomark.runtime.compiled import kernel

REFLECTION = np.diag([-1.0, 1, 1])  # from left to right
ALIKE_DEGREES = 25  # closest points lead from one of two such rotations to the other
_ROUNDS = 6
_FLATTEST = 1e-6  # determinant of a matrix of unit norm, below which its inverse is too inexact
_POLAR_STEPS = 7  # take that one to a rotation within rounding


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
        arrays = source, target, np.ones(len(source)) if weights is None else weights
        if not np.shape(source) == np.shape(target) == (len(arrays[2]), 3):
            raise ValueError("give a target and any weight for each point")
        source_centre, target_centre, covariance, spread = _moments(*(np.ascontiguousarray(a, float) for a in arrays))
        rotation = nearest_rotation(covariance)
        scale = float(np.vdot(rotation, covariance) / spread) if scaling and spread > 0 else 1.0
        return cls(rotation, scale, target_centre - scale * rotation @ source_centre)

    def apply(self, points: np.ndarray) -> np.ndarray:
        return points @ (self.scale * self.rotation.T) + self.translation

    def undo(self, points: np.ndarray) -> np.ndarray:
        return (points - self.translation) @ (self.rotation / self.scale)


def procrustes(
    shapes: np.ndarray, rotations: Sequence[np.ndarray] | None = None
) -> tuple[np.ndarray, list[Similarity]]:
    """The mean of `shapes` (cases, points, 3), and the transform from it to each. NaN points are left out.

    The mean is centred, of average size, and turned so that the transforms agree on average with `rotations`.
    Each case needs three points, and each point a case.
    """
    known = np.isfinite(shapes[..., 0])
    mean = shapes[known.sum(axis=1).argmax()]
    for round_ in range(_ROUNDS + len(shapes)):
        placed = np.isfinite(mean[:, 0])
        shared = known & placed
        usable = np.flatnonzero(shared.sum(axis=1) >= min(3, shared.sum(axis=1).max())).tolist()
        # Cases that each show only a stretch of the anatomy, as of a spine, join the mean one after another.
        if round_ >= _ROUNDS and not (known[usable] & ~placed).any():
            break
        poses = [Similarity.fit(mean.compress(shared[n], 0), shapes[n].compress(shared[n], 0)) for n in usable]
        aligned = np.array([pose.undo(shapes[n]) for pose, n in zip(poses, usable, strict=True)])
        counts = known[usable].sum(axis=0)[:, None]
        mean = np.nansum(aligned, axis=0) / np.where(counts, counts, np.nan)
        wanted = [np.eye(3) if rotations is None else rotations[n] for n in usable]
        turn = nearest_rotation(np.sum([w.T @ pose.rotation for w, pose in zip(wanted, poses, strict=True)], axis=0))
        mean = (mean - np.nanmean(mean, axis=0)) @ turn.T * np.mean([pose.scale for pose in poses])
    mean = np.nan_to_num(mean)
    return mean, [
        Similarity.fit(mean.compress(use, 0), shape.compress(use, 0)) for shape, use in zip(shapes, known, strict=True)
    ]


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """The indices of `count` points that are spread as widely as a greedy choice can."""
    chosen = [int(np.linalg.norm(points - points.mean(axis=0), axis=1).argmax())]
    distances = np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(int(distances.argmax()))
    return np.array(chosen)


def nearest_rotation(matrices: np.ndarray) -> np.ndarray:
    """The proper rotation closest to each (..., 3, 3) matrix."""
    rotations = np.array(matrices, float, order="C")
    flat = rotations.reshape(-1, 3, 3)
    if len(others := _make_orthogonal(flat)):
        left, _, right = np.linalg.svd(flat[others])
        left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
        flat[others] = left @ right
    return rotations


def rotation_angle(rotations: np.ndarray) -> np.ndarray:
    """Degrees turned by each (..., 3, 3) rotation."""
    return np.degrees(np.arccos(np.clip((np.trace(rotations, axis1=-2, axis2=-1) - 1) / 2, -1, 1)))


def proper(matrices: np.ndarray) -> np.ndarray:
    """Each (..., 3, 3) rotation as it is, and each reflection followed by `REFLECTION`, which makes it a rotation."""
    return np.where(np.linalg.det(matrices)[..., None, None] < 0, REFLECTION @ matrices, matrices)


def usual_rotation(rotations: np.ndarray) -> np.ndarray:
    """The mean of the largest group of (n, 3, 3) rotations that are alike, which a few turned ones do not move."""
    some = rotations[:: len(rotations) // 200 + 1]
    alike = rotation_angle(some.transpose(0, 2, 1)[:, None] @ rotations) < ALIKE_DEGREES
    return nearest_rotation(rotations[alike[alike.sum(axis=1).argmax()]].sum(axis=0))


def random_rotations(rng: np.random.Generator, count: int, degrees: float | np.ndarray | None = None) -> np.ndarray:
    """(count, 3, 3): uniform over all rotations, or with a standard deviation of `degrees` about each axis."""
    if degrees is None:
        return Rotation.from_quat(rng.standard_normal((count, 4))).as_matrix()
    return Rotation.from_rotvec(rng.standard_normal((count, 3)) * np.radians(degrees)[..., None]).as_matrix()


def normal_frames(normals: np.ndarray, guides: np.ndarray | None = None) -> np.ndarray:
    """(n, 3, 3) right-handed frames whose first column is the normal and whose second leans towards `guides`."""
    guides = least_aligned_axes(normals) if guides is None else np.broadcast_to(guides, normals.shape)
    return _frames(np.array(normals, float, order="C"), np.array(guides, float, order="C"))


def least_aligned_axes(normals: np.ndarray) -> np.ndarray:
    """For each normal, the coordinate axis most nearly perpendicular to it."""
    return np.eye(3)[np.abs(normals).argmin(axis=1)]


@kernel
def _make_orthogonal(matrices: np.ndarray) -> np.ndarray:
    """Newton's polar iteration, in place. It leaves the flat and the mirrored alone, and returns their indices."""
    cofactors, left = np.empty((3, 3)), np.zeros(len(matrices), np.bool_)
    for n, own in enumerate(matrices):
        for step in range(_POLAR_STEPS):
            squares = inverse_squares = 0.0
            for i, j in np.ndindex(3, 3):
                a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
                cofactors[i, j] = cofactor = own[a, c] * own[b, d] - own[a, d] * own[b, c]
                squares, inverse_squares = squares + own[i, j] ** 2, inverse_squares + cofactor**2
            determinant = own[0, 0] * cofactors[0, 0] + own[0, 1] * cofactors[0, 1] + own[0, 2] * cofactors[0, 2]
            if not step and not determinant > _FLATTEST * squares * np.sqrt(squares):
                left[n] = True
                break
            scale = np.sqrt(np.sqrt(inverse_squares / squares) / determinant)  # makes the two terms equally large
            for i, j in np.ndindex(3, 3):
                own[i, j] = 0.5 * (scale * own[i, j] + cofactors[i, j] / (scale * determinant))
    return np.flatnonzero(left)


@kernel
def _moments(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The two weighted centres, the covariance of `target` with `source`, and the latter's mean squared radius."""
    own, other, covariance, spread, total = np.empty(3), np.empty(3), np.empty((3, 3)), 0.0, weights.sum()
    for a in range(3):
        x = y = 0.0
        for n in range(len(source)):
            x, y = x + weights[n] * source[n, a], y + weights[n] * target[n, a]
        own[a], other[a] = x / total, y / total
    for a in range(3):
        x = y = z = 0.0
        for n in range(len(source)):
            arm = weights[n] * (target[n, a] - other[a])
            x += arm * (source[n, 0] - own[0])
            y += arm * (source[n, 1] - own[1])
            z += arm * (source[n, 2] - own[2])
            spread += weights[n] * (source[n, a] - own[a]) ** 2
        covariance[a, 0], covariance[a, 1], covariance[a, 2] = x / total, y / total, z / total
    return own, other, covariance, spread / total


@kernel
def _frames(normals: np.ndarray, guides: np.ndarray) -> np.ndarray:
    frames = np.empty((len(normals), 3, 3))
    for n in range(len(normals)):
        a, b, c = normals[n, 0], normals[n, 1], normals[n, 2]
        u, v, w = guides[n, 0], guides[n, 1], guides[n, 2]
        x, y, z = b * w - c * v, c * u - a * w, a * v - b * u
        scale = 1 / np.sqrt(max(x * x + y * y + z * z, 1e-30))
        x, y, z = scale * x, scale * y, scale * z
        for axis, row in enumerate(((a, y * c - z * b, x), (b, z * a - x * c, y), (c, x * b - y * a, z))):
            frames[n, axis, 0], frames[n, axis, 1], frames[n, axis, 2] = row
    return frames
