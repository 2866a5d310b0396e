"""How each case is turned, and which side it is of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry.transforms import (
    ALIKE_DEGREES,
    REFLECTION,
    procrustes,
    proper,
    rotation_angle,
    usual_rotation,
)
from anatomark.runtime.workers import Workers
from anatomark.shapes.orientation import orient
from anatomark.shapes.region import Region
from anatomark.shapes.sides import mirror_images

_TURNED_DEGREES = 40
_TURNED_SHARE, _MOST = 0.1, 0.45  # of the cases
_SLAB_SHARE = 0.04  # of the structures' surface on the scan's edge
_LEAST_BREADTH = 0.02  # of a scan's side; landmarks nearer to one line fix no rotation


@dataclass(frozen=True, eq=False)
class Poses:
    """For each case, the `axes` by which its meshes are drawn, which reflect if it is of the other side, and the
    `frames` in which its scan is learnt from. The frames are the scan's own, unless it is turned or pose `varies`.

    `unknown` are the cases whose annotations fix no pose.
    """

    axes: list[np.ndarray]
    frames: list[np.ndarray]
    varies: bool
    unknown: list[int]


def find_poses(
    landmarks: np.ndarray, regions: Sequence[dict[int, Region]], extent: float, workers: Workers, *, mirror: bool
) -> Poses:
    """From the landmarks if they are enough, or else the masks. Sides are told apart only with `mirror`."""
    axes, slab = np.tile(np.eye(3), (len(regions), 1, 1)), np.zeros(len(regions), bool)
    broad = np.array([_breadth(points[np.isfinite(points[:, 0])]) > _LEAST_BREADTH * extent for points in landmarks])
    if broad.all() or (not any(regions) and broad.mean() >= 0.5):
        posed = np.flatnonzero(broad).tolist()
        axes[posed] = _from_landmarks(landmarks[posed], mirror)
    elif posed := [n for n, found in enumerate(regions) if found]:
        axes[posed] = orient([regions[n] for n in posed], workers, mirror=mirror)
        slab[posed] = [np.median([own.cut_share for own in regions[n].values()]) > _SLAB_SHARE for n in posed]
    else:
        return Poses(list(axes), list(axes), False, [])
    axes[posed] = axes[posed] @ usual_rotation(proper(axes[posed])).T
    rotations = proper(axes)
    angles = rotation_angle(rotations)
    # A slab through an organ, as of a heart, is planned on it: new ones will be turned as these are, and no further.
    turned = (angles > _TURNED_DEGREES) & ~slab
    several = np.count_nonzero(turned) > max(_TURNED_SHARE * len(posed), 1)
    varies = several or np.mean(angles[posed] > _TURNED_DEGREES) > _MOST
    if not varies:
        # Predictions start upright too, so that a vertex means the same in both.
        slight = angles < ALIKE_DEGREES
        axes[slight] = np.where(np.linalg.det(axes[slight])[:, None, None] < 0, REFLECTION, np.eye(3))
        rotations[~turned] = np.eye(3)
    return Poses(list(axes), list(rotations), bool(varies), sorted({*range(len(regions))} - {*posed}))


def _from_landmarks(landmarks: np.ndarray, mirror: bool) -> np.ndarray:
    reflected = mirror_images(landmarks) if mirror else np.zeros(len(landmarks), bool)
    sides = np.where(reflected[:, None, None], REFLECTION, np.eye(3))
    return sides @ np.array([pose.rotation for pose in procrustes(landmarks @ sides)[1]])


def _breadth(points: np.ndarray) -> float:
    """How far points spread about their best line, which is how well they fix a rotation."""
    if len(points) < 3:
        return 0.0
    return float(np.linalg.svd(points - points.mean(axis=0), compute_uv=False)[1] / np.sqrt(len(points)))
