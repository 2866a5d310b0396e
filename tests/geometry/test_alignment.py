import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from shapes.phantoms import sphere

from anatomark.geometry.alignment import _FRICTION, Alignment, _normal_equations, placement
from anatomark.geometry.cloud import Cloud, spatial_order
from anatomark.geometry.mesh import unit
from anatomark.geometry.nearest import nearest


@pytest.mark.parametrize(("queries", "targets"), [(0, 5), (1, 1), (17, 7), (700, 900)])
@pytest.mark.parametrize("ordered", [False, True])
def test_the_nearest_points_are_those_of_a_tree(queries, targets, ordered):
    rng = np.random.default_rng(queries)
    own, other = (
        rng.normal(size=(n, 6)).astype(np.float32) * np.float32([9, 9, 3, 1, 1, 1]) for n in (queries, targets)
    )
    if ordered and queries:
        own, other = (points[spatial_order(points[:, :3].astype(float))] for points in (own, other))
    assert np.array_equal(nearest(own.T.copy(), other.T.copy(), np.arange(queries)), KDTree(other).query(own)[1])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_point_that_is_nowhere_pairs_with_a_real_one(value):
    other = np.random.default_rng(0).normal(size=(6, 300)).astype(np.float32)
    first, second = nearest(np.c_[np.full(6, value, np.float32), other[:, 7]], other, np.arange(2))
    assert 0 <= first < 300 and second == 7


@pytest.mark.parametrize(("freedom", "scales"), [("similarity", 1.2), ("affine", (1.2, 1, 0.9))])
def test_a_known_map_is_found(freedom, scales):
    ball = sphere(1)
    x, y, z = ball.vertices.T
    mesh = ball.moved(ball.vertices * (1 + 0.3 * np.sin(4 * x) * np.cos(3 * y) + 0.2 * np.sin(5 * z))[:, None] * 20)
    wanted = placement(Rotation.from_rotvec([0.1, -0.2, 0.1]).as_matrix() * scales, np.zeros(3), np.array([40, 5, -9]))
    source = Cloud.of(mesh)
    alignment = Alignment(source, source.moved(wanted))
    found = alignment.refined(alignment.starts(np.eye(3), cut=False)[0], 25, freedom)
    assert found.error < 1e-3
    np.testing.assert_allclose(found.affine, wanted, atol=0.02)


def test_a_moved_cloud_keeps_its_normals_across_the_surface():
    rng, cloud = np.random.default_rng(0), Cloud.of(sphere(1))
    linear, shift = rng.normal(size=(3, 3)), rng.normal(size=3)
    moved = cloud.moved(placement(linear, np.zeros(3), shift))
    np.testing.assert_allclose(moved.points, cloud.points @ linear.T + shift, atol=1e-9)
    np.testing.assert_allclose(moved.normals, unit(cloud.normals @ np.linalg.inv(linear)), atol=1e-9)


def test_the_normal_equations_are_the_plain_sums():
    rng = np.random.default_rng(0)
    (points, normals, offsets), weights = rng.normal(size=(3, 37, 3)), rng.random(37)
    metric, places = normals[:, None] * normals[..., None] + _FRICTION * np.eye(3), np.c_[points, np.ones(37)]
    matrix, side = _normal_equations(points, normals, offsets, weights)
    np.testing.assert_allclose(matrix.ravel(), np.einsum("n,nab,ni,nj->aibj", weights, metric, places, places).ravel())
    np.testing.assert_allclose(side, np.einsum("n,nab,ni,nb->ai", weights, metric, places, offsets).ravel())
