import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import ConvexHull, Delaunay
from shapes.phantoms import sphere
from skimage.measure import marching_cubes
from volume_files import random_grid, seeds

from anatomark.geometry import Grid, Mesh
from anatomark.geometry.cloud import signed_distances
from anatomark.geometry.raster import dilated, paint, rasterise

GRID = Grid.around(np.array([[-24.0, -12, -12], [24, 12, 12]]), 1.0)


@given(seeds, st.sampled_from([0.0, 0.5]))
def test_a_convex_body_on_oblique_sheared_and_mirrored_grids(seed, shear):
    grid = random_grid(seed, (9, 11, 10), shear)
    corners = grid.to_world(np.random.default_rng(seed).uniform(-3, 13, (12, 3)))  # some are out of view
    hull = ConvexHull(corners)
    outward = np.einsum("fi,fi->f", Mesh(corners, hull.simplices).face_normals, hull.equations[:, :3]) > 0
    mesh = Mesh(corners, np.where(outward[:, None], hull.simplices, hull.simplices[:, ::-1]))
    assert np.array_equal(rasterise(mesh, grid).ravel(), Delaunay(corners).find_simplex(grid.points()) >= 0)


@given(seeds)
def test_a_surface_made_on_the_grid_gives_its_mask_back(seed):
    grid, mask = random_grid(seed, (8, 8, 8)), np.pad(np.random.default_rng(seed).random((6, 6, 6)) < 0.5, 1)
    index, faces, *_ = marching_cubes(mask.astype(float), 0.4)
    mesh = Mesh(grid.to_world(index), faces)
    mesh = mesh if mesh.volume > 0 else Mesh(mesh.vertices, faces[:, ::-1])
    assert np.array_equal(rasterise(mesh, grid), mask)


def test_a_mesh_beyond_or_around_the_grid():
    assert not rasterise(sphere(5, (100, 0, 0)), GRID).any()
    assert not rasterise(sphere(5, (0, 0, -100)), GRID).any()
    assert rasterise(sphere(200), GRID).all()


def test_overlapping_structures_meet_halfway_in_either_order():
    left, right = sphere(10, (-7.5, 0, 0)), sphere(10, (8.5, 0, 0))
    labels = paint({1: left, 300: right}, GRID)
    assert np.array_equal(labels, paint({300: right, 1: left}, GRID))
    union, x = rasterise(left, GRID) | rasterise(right, GRID), GRID.points()[:, 0].reshape(GRID.shape)
    assert np.array_equal(labels, union * np.where(x < 0.5, 1, 300))


def test_a_crack_is_closed_only_between_structures_that_touch():
    meshes = {1: sphere(10, (-10.6, 0, 0)), 2: sphere(10, (10.4, 0, 0)), 3: sphere(2, (0, 9, 9))}
    apart, joined = paint(meshes, GRID, [(1, 3)]), paint(meshes, GRID, [(1, 2)])
    assert apart[23:26, 12, 12].tolist() == [1, 0, 2] and joined[23:26, 12, 12].tolist() == [1, 2, 2]
    assert not (joined != apart)[np.arange(49) != 24].any()


def test_no_meshes_paint_nothing():
    assert not paint({}, GRID).any()


def test_signed_distances_to_a_sphere():
    points = np.random.default_rng(0).normal(0, 8, (300, 3))
    np.testing.assert_allclose(signed_distances(sphere(), points), np.linalg.norm(points, axis=1) - 10, atol=0.25)


def test_measures_of_a_mesh_agree_with_trimesh():
    peer = trimesh.creation.torus(10, 3).apply_translation((100, -50, 7))
    mesh = Mesh(peer.vertices, peer.faces)
    assert (mesh.area, mesh.volume) == pytest.approx((peer.area, peer.volume))
    np.testing.assert_allclose(mesh.face_normals, peer.face_normals, atol=1e-9)
    np.testing.assert_allclose(mesh.normals, peer.vertex_normals, atol=0.05)
    means = [peer.vertices[around].mean(axis=0) for around in peer.vertex_neighbors]
    np.testing.assert_allclose(mesh.neighbour_mean @ mesh.vertices, means, atol=1e-4)


@pytest.mark.parametrize("corners", [False, True])
def test_dilation_is_scipys(corners):
    mask, around = (
        np.random.default_rng(0).random((9, 7, 8)) < 0.03,
        ndimage.generate_binary_structure(3, 1 + 2 * corners),
    )
    assert np.array_equal(dilated(mask, corners=corners), ndimage.binary_dilation(mask, around))
