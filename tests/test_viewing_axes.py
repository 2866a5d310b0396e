"""Where pose varies, a prediction says along which axes to look at its specimen."""

from pathlib import Path

import numpy as np
from models.outputs import frozen_scan
from scipy.spatial.transform import Rotation

import anatomark
from anatomark.geometry import Grid, Landmarks, Volume
from anatomark.geometry.transforms import rotation_angle
from anatomark.model.correction import corrected

TURN = Rotation.from_rotvec([1.0, -0.5, 0.8]).as_matrix()


def test_axes_turn_with_the_specimen_and_with_corrected_landmarks():
    model, scan = (
        anatomark.load(Path(__file__).with_name("models") / "format-1-any-pose.anatomark"),
        frozen_scan("turned"),
    )
    grid = Grid.from_axes(scan.grid.shape, TURN @ scan.grid.axes, np.zeros(3))
    first, second = model.predict(scan), model.predict(Volume(scan.array, grid))
    assert np.allclose(first.axes.T @ first.axes, np.eye(3)) and np.linalg.det(first.axes) > 0
    assert rotation_angle((TURN @ first.axes).T @ second.axes) < 10
    width, length, height = np.vstack([mesh.vertices for mesh in first.meshes.values()]).dot(first.axes).std(axis=0)
    assert min(width, length) > height

    own = first.landmarks
    turned = corrected(model, first, landmarks=Landmarks(own.names, own.positions @ TURN.T, own.status))
    assert rotation_angle((TURN @ first.axes).T @ turned.axes) < 10


def test_scans_of_one_pose_keep_their_own_axes(training):
    assert training.model.predict(training.dataset.cases[0].image_path).axes is None
