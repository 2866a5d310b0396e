"""Scans of a ball, and predictions of them that need no model."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from anatomark.geometry import Grid, LabelMap, Landmarks, Mesh, Volume
from anatomark.model.prediction import Prediction, Structure

BALL = np.array([9.0, -6.0, 12.0])  # left, anterior and superior


def sphere(radius=1.0, subdivisions=3, centre=0):
    mesh = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(mesh.vertices + centre, mesh.faces)


def within(grid, radius, centre=BALL):
    return (np.linalg.norm(grid.points() - centre, axis=1) < radius).reshape(grid.shape)


def ball_scan(axes, radius=7):
    shape = np.ceil(50 / np.linalg.norm(axes, axis=0))
    grid = Grid.from_axes(tuple(shape), axes, -axes @ (shape - 1) / 2)
    inside = within(grid, radius)
    return Volume(inside * np.int16(100), grid), LabelMap(inside * np.uint8(3), grid)


def storage_orders():
    rng = np.random.default_rng(0)
    flipped = [np.eye(3)[:, order] * rng.choice([-1, 1], 3) for order in permutations(range(3))]
    return [turn * [0.7, 0.9, 1.3] for turn in (*flipped, *Rotation.random(3, random_state=1).as_matrix())]


def ball_structure(label, radius, centre=BALL, **changes):
    mesh = sphere(radius, 2, centre)
    return replace(Structure(label, mesh, 0.9, False, mesh.volume, mesh.area, np.zeros(0)), **changes)


def ball_prediction(steps=((1, 0, 0), (0, 1, 0), (0, 0, 2)), **changes):
    """A ball of radius 7, with the landmark "pole" on top of it and "far" in the opposite corner of the scan."""
    image, labels = ball_scan(np.array(steps, float))
    landmarks = Landmarks.from_dict({"pole": np.add(BALL, [0, 0, 7]), "far": (-20, 20, -20)})
    chances, radii = np.array([0.9, 0.4]), np.array([2.0, 3.0])
    return replace(
        Prediction(image, landmarks, chances, radii, {}, labels, {"ball": ball_structure(3, 7)}, ()), **changes
    )
