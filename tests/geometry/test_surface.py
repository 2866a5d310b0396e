import numpy as np
import pytest
import trimesh
from specimens import specimen

from anatomark import AnatomarkError
from anatomark.geometry import Grid, Mesh
from anatomark.geometry.surface import Surface, draw_shell


def test_closest_points_are_those_of_a_search_of_every_face():
    mesh, _ = specimen(0)
    points = np.random.default_rng(0).normal(mesh.vertices[::200], 0.5)
    triangles = mesh.vertices[mesh.faces]
    every = [trimesh.triangles.closest_point(triangles, np.tile(point, (len(triangles), 1))) for point in points]
    wanted = np.linalg.norm(every - points[:, None], axis=-1).min(axis=1)
    assert Surface.of(mesh).sampled.distances(points) == pytest.approx(wanted, abs=1e-3)


def test_a_shell_falls_away_with_the_distance_from_a_sphere():
    ball = trimesh.creation.icosphere(4, radius=10)
    grid = Grid.around(ball.vertices, 1.0, margin=3)
    shell = draw_shell(Surface.of(Mesh(ball.vertices, ball.faces)).sampled.cloud, grid, 2.5)
    wanted = np.maximum(1 - ((np.linalg.norm(grid.points(), axis=1) - 10) / 2.5) ** 2, 0) ** 2
    assert np.abs(shell.array.ravel() / 255 - wanted).max() < 0.04


def test_stray_vertices_change_neither_the_area_nor_the_grid():
    mesh, _ = specimen(0)
    count, clean = len(mesh.vertices), Surface.of(mesh)
    vertices = np.r_[mesh.vertices, [[np.nan] * 3, [1e30] * 3]]
    untidy = Surface.of(Mesh(vertices, np.r_[mesh.faces, [[0, 1, count], [0, 1, count + 1]]]))
    assert untidy.grid.matches(clean.grid) and untidy.sampled.cloud.area == pytest.approx(mesh.area)


def test_faces_without_area_are_refused():
    with pytest.raises(AnatomarkError, match="no area"):
        Surface.of(Mesh(np.arange(9).reshape(3, 3), [[0, 1, 2]]))
