"""Small cohorts of corresponding points, whose variation is known."""

import numpy as np
from scipy.spatial import ConvexHull

from anatomark.geometry import Landmarks, Mesh
from anatomark.geometry.transforms import random_rotations
from anatomark.io.landmarks import write_cohort
from anatomark.io.meshes import write_mesh

NAMES = [f"p{n}" for n in range(12)]


def egg(count=150):
    """A closed mesh with no symmetry."""
    heights, turns = np.linspace(-1, 1, count + 2)[1:-1], np.arange(count) * np.pi * (3 - np.sqrt(5))
    ball = np.column_stack([np.sqrt(1 - heights**2) * np.cos(turns), np.sqrt(1 - heights**2) * np.sin(turns), heights])
    faces = ConvexHull(ball).simplices
    faces = np.where(np.linalg.det(ball[faces])[:, None] > 0, faces, faces[:, ::-1])
    x, y, z = ball.T
    return Mesh(np.column_stack([14 * x + 3 * y**2, 9 * y + 3 * z**2, 6 * z + 3 * x**2]), faces)


def broken(mesh, kept):
    """The faces whose vertices are all `kept`."""
    return Mesh(mesh.vertices, mesh.faces[kept[mesh.faces].all(axis=1)])


def varied(mean, cases, seed=0, noise=0.03):
    """(cases, points, 3): `mean` under three smooth modes, which are the same whatever the seed, and noise."""
    modes = np.sin(mean @ np.random.default_rng(99).normal(0, 0.12, (3, 3, 3)) + 1)
    rng = np.random.default_rng(seed)
    shapes = mean + np.tensordot(rng.normal(0, [0.9, 0.6, 0.4], (cases, 3)), modes, 1)
    return shapes + rng.normal(0, noise, shapes.shape)


def constellations(cases, seed=0, noise=0.03):
    return varied(np.random.default_rng(7).normal(0, [10, 7, 5], (len(NAMES), 3)), cases, seed, noise)


def posed(shapes, seed=0, scaled=True):
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.8, 1.25, (len(shapes), 1, 1)) if scaled else 1
    return sizes * shapes @ random_rotations(rng, len(shapes)) + rng.normal(0, 50, (len(shapes), 1, 3))


def write_study(folder, shapes, faces=None, structure="egg", **columns):
    """Landmarks, or meshes if there are `faces`, and a cases.csv with the `columns`."""
    cases = [f"c{n:02}" for n in range(len(shapes))]
    if faces is None:
        rows = ({name: None if np.isnan(p[0]) else p for name, p in zip(NAMES, own, strict=True)} for own in shapes)
        write_cohort(dict(zip(cases, map(Landmarks.from_dict, rows), strict=True)), folder / "landmarks.csv")
    for case, points in zip(cases, shapes, strict=True) if faces is not None else ():
        write_mesh(Mesh(points, faces), folder / "meshes" / case / f"{structure}.ply")
    if columns:
        lines = [["case", *columns], *zip(cases, *columns.values(), strict=True)]
        (folder / "cases.csv").write_text("".join(";".join(map(str, line)) + "\n" for line in lines))
    return folder
