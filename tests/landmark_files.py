"""Small made-up data sets for the tests of landmark files, data sets and their check."""

import json

import numpy as np

from anatomark.geometry import Grid, Landmarks, Volume
from anatomark.io.images import write_volume
from anatomark.io.landmarks import write_landmarks

SPACING = np.array([2.0, 2.0, 3.0])
CENTRED = Grid.from_axes((32, 32, 20), np.diag(SPACING), -SPACING * [15.5, 15.5, 9.5])
PLACES = {
    "nose": (0, -22, 4),
    "eye_left": (12, -12, 14),
    "eye_right": (-12, -12, 14),
    "ear_left": (20, 6, -2),
    "ear_right": (-20, 6, -2),
    "nape": (0, 20, -16),
}


def phantom(seed, grid=CENTRED, rotation=None):
    """A scan with a bright spot at each landmark, its labels (1 and 2 around the ears) and its landmarks."""
    rng = np.random.default_rng(seed)
    points = np.array(list(PLACES.values())) + rng.normal(0, 0.5, (len(PLACES), 3))
    points = (points if rotation is None else points @ rotation.T) + grid.corners.mean(axis=0)
    distances = np.linalg.norm(grid.points()[:, None] - points, axis=2).reshape(*grid.shape, -1)
    image = 200 * (distances.min(axis=-1) < 5) + rng.integers(0, 20, grid.shape)
    labels = (distances[..., 3] < 5) + 2 * (distances[..., 4] < 5)
    landmarks = Landmarks.from_dict(dict(zip(PLACES, points, strict=True)))
    return Volume(image.astype(np.int16), grid), Volume(labels.astype(np.uint8), grid), landmarks


def write_case(root, name, image, labels=None, landmarks=None):
    write_volume(image, root / "images" / f"{name}.nii.gz")
    if labels is not None:
        write_volume(labels, root / "labels" / f"{name}.nii.gz")
    if landmarks is not None:
        write_landmarks(landmarks, root / "landmarks" / f"{name}.mrk.json")


def write_dataset(root, count=5, grid=CENTRED):
    for seed in range(count):
        write_case(root, f"case{seed}", *phantom(seed, grid))
    labels = {"background": 0, "left lobe": 1, "right lobe": 2}
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"0": "CT"}, "labels": labels}))
    return root


def assert_same(found, expected, tolerance=1e-9):
    assert found.names == expected.names
    assert found.status == expected.status
    np.testing.assert_allclose(found.positions, expected.positions, rtol=0, atol=tolerance)
