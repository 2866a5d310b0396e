"""Landmarks against their scan, and the other ways in which their file's numbers could have been meant."""

import numpy as np

from anatomark.geometry import Grid, Landmarks
from anatomark.io.landmarks.points import PointList
from anatomark.io.voxels import RAS_SIGNS

STATED = "as stated"
OTHER_FRAME = "other frame"
VOXELS = "voxel indices"
OTHER_UNIT = "another unit"

_ORDERS = ("kji", "jik", "ikj", "jki", "kij")  # first as NumPy and napari count, and as MATLAB does
_FACTORS = (1000, 10, 0.1, 0.001)
_LEAST_SPREAD = 0.02  # of the scan's diagonal: any points fit a scan if they are shrunk enough


def voxels_outside(points: np.ndarray, grid: Grid) -> np.ndarray:
    """How many voxels beyond the scan's edge each point lies; negative inside, and NaN for NaN."""
    index = grid.to_index(points)
    return np.maximum(-0.5 - index, index + 0.5 - grid.shape).max(axis=-1)


def readings(landmarks: Landmarks, points: PointList, grid: Grid) -> dict[str, np.ndarray]:
    """The positions (n, 3) under each other reading of the file that puts every landmark inside the scan."""
    positions, present = landmarks.positions, landmarks.present
    if not present.any():
        return {}
    if points.frame == "voxel":
        others = {"LPS mm": points.numbers, "RAS mm": points.numbers * RAS_SIGNS}
        for order in _ORDERS:
            numbers = points.numbers[:, [order.index(axis) for axis in "ijk"]]
            others[f"{VOXELS} in the order {', '.join(order)}"] = grid.to_world(numbers)
    else:
        others = {OTHER_FRAME: positions * RAS_SIGNS, VOXELS: grid.to_world(points.numbers)}
        spread, diagonal = (np.linalg.norm(np.ptp(part, axis=0)) for part in (positions[present], grid.corners))
        for factor in _FACTORS:
            if factor * spread > _LEAST_SPREAD * diagonal:
                others[f"{OTHER_UNIT} (multiplied by {factor:g})"] = positions * factor
    return {name: other for name, other in others.items() if (voxels_outside(other[present], grid) <= 0.5).all()}


def describe(reading: str, points: PointList) -> str:
    """The reading's name in a message."""
    return ("LPS" if points.frame == "RAS" else "RAS") if reading == OTHER_FRAME else reading


def mend(reading: str, points: PointList) -> str:
    if reading == OTHER_FRAME:
        return f"if the numbers are {describe(reading, points)}, correct the file's header, or --frame if it has none"
    if reading.startswith(f"{VOXELS} in"):
        return "title the columns with those letters, in that order"
    return "correct the frame or unit in the file's header, or export the points again in LPS mm"
