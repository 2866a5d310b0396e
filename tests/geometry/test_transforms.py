import numpy as np
import pytest
from hypothesis import given
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from volume_files import seeds

from anatomark.geometry.mesh import unit
from anatomark.geometry.transforms import (
    Similarity,
    farthest_points,
    nearest_rotation,
    normal_frames,
    procrustes,
    random_rotations,
    rotation_angle,
)


def random_pose(rng):
    return Similarity(random_rotations(rng, 1)[0], rng.uniform(0.5, 2), rng.normal(0, 100, 3))


@given(seeds)
def test_a_similarity_is_recovered_despite_a_point_of_no_weight(seed):
    rng = np.random.default_rng(seed)
    pose, source = random_pose(rng), rng.normal(0, 10, (rng.integers(4, 9), 3))
    target = pose.apply(source)
    found = Similarity.fit(source, np.r_[[[999, 0, 0]], target[1:]], np.arange(len(source), dtype=float))
    np.testing.assert_allclose(found.apply(source), target, atol=1e-6)
    np.testing.assert_allclose(found.undo(target), source, atol=1e-6)


@given(seeds)
def test_a_mirror_image_gets_scipys_proper_rotation(seed):
    source = np.random.default_rng(seed).normal(0, (9, 5, 2), (8, 3))
    source -= source.mean(axis=0)
    found = Similarity.fit(source, source * (-1, 1, 1), scaling=False)
    np.testing.assert_allclose(
        found.rotation, Rotation.align_vectors(source * (-1, 1, 1), source)[0].as_matrix(), atol=1e-6
    )
    assert found.scale == 1


@given(seeds)
def test_procrustes_recovers_a_shape_from_cases_with_gaps(seed):
    rng = np.random.default_rng(seed)
    shape, poses = rng.normal(0, 10, (9, 3)), [random_pose(rng) for _ in range(6)]
    whole = np.array([pose.apply(shape) for pose in poses])
    gappy = whole.copy()
    for case, points in enumerate(gappy):
        points[(case + np.arange(3)) % 9] = np.nan
    mean, found = procrustes(gappy, [pose.rotation for pose in poses])
    np.testing.assert_allclose(mean, (shape - shape.mean(axis=0)) * np.mean([p.scale for p in poses]), atol=1e-6)
    np.testing.assert_allclose([pose.apply(mean) for pose in found], whole, atol=1e-6)


def test_procrustes_chains_cases_that_share_few_points():
    rng = np.random.default_rng(0)
    shape = rng.normal(0, 10, (20, 3))
    cases = np.full((17, 20, 3), np.nan)
    for first, points in enumerate(cases):
        points[first : first + 4] = random_pose(rng).apply(shape[first : first + 4])
    ratios = pdist(procrustes(cases)[0]) / pdist(shape)
    assert ratios == pytest.approx(ratios[0], rel=1e-4)


@given(seeds)
def test_frames_are_right_handed_and_start_with_the_normal(seed):
    normals = np.r_[unit(np.random.default_rng(seed).normal(size=(5, 3))), np.eye(3)]
    frames = normal_frames(normals)
    assert np.array_equal(frames[..., 0], normals)
    np.testing.assert_allclose(frames.swapaxes(1, 2) @ frames, np.broadcast_to(np.eye(3), frames.shape), atol=1e-9)
    np.testing.assert_allclose(np.linalg.det(frames), 1)


def test_random_rotations_have_the_spread_asked_for():
    rng = np.random.default_rng(0)
    assert np.sqrt(np.mean(rotation_angle(random_rotations(rng, 4000, 5)) ** 2) / 3) == pytest.approx(5, rel=0.05)
    assert np.abs(random_rotations(rng, 4000).mean(axis=0)).max() < 0.04


def test_farthest_points_take_the_ends_and_then_the_middle():
    line = np.outer(np.arange(11), [1, 0, 0])
    assert farthest_points(line, 3).tolist() == [0, 10, 5]
    assert sorted(farthest_points(line[:2], 5)) == [0, 1]


@pytest.mark.parametrize(
    "stretches", [(3, 2, 1), (1, 1, 2e-5), (1e9, 1e7, 2e5), (1, 1e-5, 1e-6), (3, 2, 0), (3, 2, -1)]
)
def test_the_nearest_rotation_undoes_any_stretch(stretches):
    turns, axes = random_rotations(np.random.default_rng(0), 40).reshape(2, 4, 5, 3, 3)
    np.testing.assert_allclose(nearest_rotation(turns @ axes * stretches @ axes.mT), turns, atol=1e-9)
