"""How each case is turned."""

from collections.abc import Sequence

import numpy as np

from anatomark.geometry.transforms import nearest_rotation, procrustes, rotation_angle
from anatomark.runtime.workers import Workers
from anatomark.shapes.orientation import orient
from anatomark.shapes.region import Region

_TURNED_DEGREES, _TURNED_SHARE = 40, 0.15  # pose varies if more of the cases are turned further from the mean
_LEAST_BREADTH = 0.02  # of a scan's side; landmarks nearer to one line fix no rotation


def find_rotations(
    landmarks: np.ndarray, regions: Sequence[dict[int, Region]], extent: float, workers: Workers
) -> dict[int, np.ndarray]:
    """The anatomical axes of each case whose annotations fix them, or nothing if all lie about the same way."""
    broad = np.array([_breadth(points[np.isfinite(points[:, 0])]) > _LEAST_BREADTH * extent for points in landmarks])
    if broad.all() or (not any(regions) and broad.mean() >= 0.5):
        posed = np.flatnonzero(broad).tolist()
        rotations = np.array([pose.rotation for pose in procrustes(landmarks[posed])[1]])
    elif posed := [n for n, found in enumerate(regions) if found]:
        rotations = np.array(orient([regions[n] for n in posed], workers))
        rotations = rotations @ nearest_rotation(rotations.sum(axis=0)).T
    else:
        return {}
    varies = np.mean(rotation_angle(rotations) > _TURNED_DEGREES) > _TURNED_SHARE
    return dict(zip(posed, rotations, strict=True)) if varies else {}


def _breadth(points: np.ndarray) -> float:
    """How far points spread about their best line, which is how well they fix a rotation."""
    if len(points) < 3:
        return 0.0
    return float(np.linalg.svd(points - points.mean(axis=0), compute_uv=False)[1] / np.sqrt(len(points)))
