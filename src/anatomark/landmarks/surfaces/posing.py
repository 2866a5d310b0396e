"""Bringing the training specimens to one pose, size and side."""

from collections.abc import Sequence

import numpy as np

from anatomark.geometry.alignment import placement
from anatomark.geometry.cloud import Cloud
from anatomark.geometry.transforms import Similarity
from anatomark.landmarks.surfaces.search import PoseSearch
from anatomark.landmarks.surfaces.template import Template

_FEWEST_TO_TURN = 5
_LEAST_BREADTH = 0.05  # of the landmarks' length: nearer to one line they fix no turn
_CLEARLY = 2  # times the landmarks' misfit on one side that the other must have, or else the surface has a say
_LEAST_MISS = 0.05  # of a specimen's radius: landmarks that agree this well prefer no pose to another


def common_frame(clouds: Sequence[Cloud], landmarks: np.ndarray) -> np.ndarray:
    """(cases, 4, 4) maps into one frame, which has the usual size, and the side of most cases.

    `landmarks` (cases, n, 3) fix each map if they can, and the surface does if not.
    """
    first = int(np.isfinite(landmarks[..., 0]).sum(axis=1).argmax())
    reference = clouds[first]
    axes = np.linalg.eigh(reference.covariance)[1]
    start = placement(axes.T * np.linalg.det(axes), reference.centre, np.zeros(3))
    mean = moved(landmarks[first], start)
    search = PoseSearch((Template.of(reference.moved(start), mean),))

    def miss(case: int, affine: np.ndarray) -> float:
        squares = np.ma.masked_invalid((moved(landmarks[case], affine) - mean) ** 2).sum(axis=1).compressed()
        return float(np.sqrt(squares.sum() / max(len(squares), 1)))

    def first_map(case: int) -> np.ndarray:
        if fix_a_turn(landmarks[case], mean):
            fits = (similarity(landmarks[case], mean, mirrored) for mirrored in (False, True))
            better, worse = sorted(fits, key=lambda each: miss(case, each))
            if miss(case, worse) > _CLEARLY * miss(case, better) + _LEAST_MISS * reference.radius:
                return better
        poses = search.poses(clouds[case], mirror_cost=1.0)
        pose = min(poses, key=lambda p: p.cost**2 * (miss(case, p.best) + _LEAST_MISS * reference.radius))
        return without_shear(pose.best, clouds[case])

    maps = np.array([start if n == first else first_map(n) for n in range(len(clouds))])
    for _ in range(3):
        for n, own in enumerate(landmarks):
            if fix_a_turn(own, mean):
                maps[n] = similarity(own, mean, mirrors(maps[n]))
        placed = [moved(own, each) for own, each in zip(landmarks, maps, strict=True)]
        mean = np.ma.masked_invalid(placed).mean(axis=0).filled(np.nan)
    volumes = np.linalg.det(maps)
    factor = (-1 if np.mean(volumes < 0) > 0.5 else 1) / np.median(np.abs(volumes)) ** (1 / 3)
    return np.diag([factor, factor, factor, 1]) @ maps


def fix_a_turn(source: np.ndarray, target: np.ndarray) -> bool:
    """Whether the points that are NaN in neither are enough, and far enough from a line."""
    points = source[np.isfinite(source + target)[:, 0]]
    if len(points) < _FEWEST_TO_TURN:
        return False
    spreads = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return bool(spreads[1] > _LEAST_BREADTH * spreads[0])


def similarity(source: np.ndarray, target: np.ndarray, mirrored: bool) -> np.ndarray:
    """The (4, 4) map that turns `source` closest to `target`, with the same centre and size. NaN is left out."""
    known, sign = np.isfinite(source + target)[:, 0], -1 if mirrored else 1
    source, target = source[known], target[known]
    scale = np.sqrt(target.var(axis=0).sum() / source.var(axis=0).sum())
    turn = Similarity.fit(sign * source, target).rotation
    return placement(sign * scale * turn, source.mean(axis=0), target.mean(axis=0))


def without_shear(affine: np.ndarray, cloud: Cloud) -> np.ndarray:
    points = cloud.thinned(100).points
    return similarity(points, moved(points, affine), mirrors(affine))


def moved(points: np.ndarray, affine: np.ndarray) -> np.ndarray:
    return points @ affine[:3, :3].T + affine[:3, 3]


def mirrors(affine: np.ndarray) -> bool:
    return bool(np.linalg.det(affine) < 0)


def scale_of(affine: np.ndarray) -> float:
    return float(abs(np.linalg.det(affine)) ** (1 / 3))


def resized(cloud: Cloud, affine: np.ndarray) -> Cloud:
    """The cloud under a similarity, with its areas scaled too."""
    scale = scale_of(affine)
    return Cloud(moved(cloud.points, affine), cloud.normals @ (affine[:3, :3].T / scale), cloud.areas * scale**2)
