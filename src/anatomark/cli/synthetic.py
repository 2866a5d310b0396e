"""A synthetic cohort, for the demo and for tests. It imitates no real anatomy."""

import json
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from anatomark.geometry import Grid, LabelMap, Landmarks, Volume
from anatomark.io.images import write_volume
from anatomark.io.landmarks import write_landmarks
from anatomark.io.tables import write_text

STRUCTURES = {1: "large lobe", 2: "small lobe"}

# Lengths are mm in the undeformed anatomy.
_FIELD = 96.0
_LOBES = (((-10, -8, 6), (21, 16, 22)), ((16, -8, 10), (16, 12, 14)))  # centres and half-axes
_LANDMARKS = {"apex": (-10, -8, 28), "tip": (32, -8, 10), "fork": (4, 22, 4), "bead": (-16, 14, -36)}
# Where the branches end that leave the fork, in each of its three variants.
_FORKS = (
    ((-11, 0, 18), (11, 0, 18)),
    ((-20, 0, 0), (20, 0, 0)),
    ((-15, 0, -11), (15, 0, -11), (0, 0, 20)),
)
_SHORT_VIEW = 0.25  # the share of slices that a short scan lacks, which leaves out the bead


def synthetic_case(number: int, *, side: int = 48, seed: int = 0) -> tuple[Volume, LabelMap, Landmarks]:
    """One scan of `side` voxels a side, its two touching structures and its four landmarks.

    The vessel at "fork" branches in the way numbered `number % 3`, and every fourth scan stops short of "bead".
    """
    rng = np.random.default_rng([seed, number])
    step, lacking = _FIELD / side, round(side * _SHORT_VIEW) if number % 4 == 3 else 0
    origin = rng.uniform(-50, 50, 3)
    corner = origin + step * (np.array([0, 0, lacking]) - (side - 1) / 2)
    grid = Grid.from_axes((side, side, side - lacking), step * np.eye(3), corner)
    centre, scales = origin + rng.uniform(-3, 3, 3), rng.uniform(0.92, 1.08, 3)
    linear = Rotation.from_rotvec(rng.normal(0, 0.07, 3)).as_matrix() * scales
    waves, phases, heights = rng.normal(0, 0.06, (3, 5)), rng.uniform(0, 2 * np.pi, 5), rng.normal(0, 1.0, (5, 3))

    def undeformed(points: np.ndarray) -> np.ndarray:
        return (points - centre) @ linear + np.sin((points - centre) @ waves + phases) @ heights

    wanted = np.array(list(_LANDMARKS.values()), float)
    positions = wanted + centre
    for _ in range(30):
        positions += wanted - undeformed(positions)
    values, labels = _anatomy(undeformed(grid.points()), number % len(_FORKS))
    image = ndimage.gaussian_filter(values.reshape(grid.shape), 0.6) + rng.normal(0, 10, grid.shape)
    in_view = grid.contains(positions)
    return (
        Volume(image.round().astype(np.int16), grid),
        LabelMap(labels.reshape(grid.shape), grid, names=STRUCTURES),
        Landmarks.from_dict({name: positions[n] if in_view[n] else None for n, name in enumerate(_LANDMARKS)}),
    )


def write_cohort(folder: str | Path, cases: int, *, first: int = 0, side: int = 48, seed: int = 0) -> Path:
    """Write a data set of the `synthetic_case`s numbered from `first`, and return its folder."""
    folder = Path(folder)
    for number in range(first, first + cases):
        image, labels, landmarks = synthetic_case(number, side=side, seed=seed)
        write_volume(image, folder / f"images/synthetic_{number:02}.nii.gz")
        write_volume(labels, folder / f"labels/synthetic_{number:02}.nii.gz")
        write_landmarks(landmarks, folder / f"landmarks/synthetic_{number:02}.mrk.json")
    values = {"background": 0} | {name: value for value, name in STRUCTURES.items()}
    write_text(folder / "dataset.json", json.dumps({"description": "synthetic", "labels": values}, indent=2))
    return folder


def _anatomy(points: np.ndarray, variant: int) -> tuple[np.ndarray, np.ndarray]:
    """The intensity and label (n,) at each of `points` (n, 3)."""
    values = np.where(np.linalg.norm(points / (46, 40, 90), axis=1) < 1, 20.0, -1000.0)
    reach = np.array([np.linalg.norm((points - centre) / axes, axis=1) for centre, axes in _LOBES])
    labels = np.where(reach.min(axis=0) < 1, reach.argmin(axis=0) + 1, 0).astype(np.uint8)
    values += np.array([0, 70, 130])[labels]
    from_fork = points - _LANDMARKS["fork"]
    for end in np.array([(0, 0, -24), *_FORKS[variant]]):
        along = np.clip(from_fork @ end / (end @ end), 0, 1)
        values[np.linalg.norm(from_fork - along[:, None] * end, axis=1) < 3] = 260
    values[np.linalg.norm(points - _LANDMARKS["bead"], axis=1) < 4.5] = 400
    return values, labels
