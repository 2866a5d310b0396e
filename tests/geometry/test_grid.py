from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from volume_files import random_grid, seeds

from anatomark.geometry import Grid, Landmarks, Status, Volume
from anatomark.geometry.transforms import random_rotations
from anatomark.runtime.errors import AnatomarkError

shears = st.sampled_from([0.0, 0.4])


@given(seeds, shears)
def test_world_and_index_are_inverses(seed, shear):
    grid, index = random_grid(seed, shear=shear), np.random.default_rng(seed).normal(0, 10, (5, 3))
    np.testing.assert_allclose(grid.to_index(grid.to_world(index)), index, atol=1e-8)


@given(seeds, shears)
def test_the_view_ends_half_a_voxel_beyond_the_centres(seed, shear):
    grid = random_grid(seed, shear=shear)
    index = np.random.default_rng(seed).uniform(-1, grid.shape, (200, 3))
    inside = ((index > -0.5) & (index < np.array(grid.shape) - 0.5)).all(axis=1)
    assert np.array_equal(grid.contains(grid.to_world(index)), inside)
    np.testing.assert_allclose(grid.depth(grid.corners), 0, atol=1e-8)


@given(seeds, st.tuples(*[st.sampled_from([np.s_[:], np.s_[1:], np.s_[::-1], np.s_[::2], np.s_[-1:99]])] * 3))
def test_cropping_keeps_voxels_in_place(seed, box):
    grid = random_grid(seed, shear=0.2)
    np.testing.assert_allclose(grid.cropped(box).points(), grid.points().reshape(*grid.shape, 3)[box].reshape(-1, 3))


@given(seeds)
def test_a_grid_around_points_holds_them_with_the_margin_and_little_more(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(50, 10, (rng.integers(1, 9), 3))
    grid = Grid.around(points, 1.5, margin=3, rotation=random_rotations(rng, 1)[0])
    assert 3 <= grid.depth(points).min() <= 3 + 1.5


@given(seeds, st.sampled_from(list(permutations(range(3)))), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_the_canonical_volume_is_the_same_however_it_was_stored(seed, order, steps):
    grid = random_grid(seed)
    volume = Volume(np.arange(np.prod(grid.shape)).reshape(grid.shape), grid)
    array = volume.array.transpose(order)
    stored = Volume(array, Grid(array.shape, grid.index_to_world[:, [*order, 3]]))
    canonical = stored.cropped(tuple(slice(None, None, step) for step in steps)).canonical()
    assert np.array_equal(canonical.array, volume.canonical().array)
    np.testing.assert_allclose(canonical.grid.points(), grid.points()[canonical.array.ravel()], atol=1e-8)
    assert (np.diag(canonical.grid.axes[::-1]) > 0).all()


def test_grids_match_only_to_a_hundredth_of_a_voxel():
    grid = Grid((4, 4, 4), np.eye(4))
    assert grid.matches(Grid.from_axes(grid.shape, np.eye(3), np.full(3, 0.005)))
    assert not grid.matches(Grid.from_axes(grid.shape, np.eye(3), np.full(3, 0.02)))


@pytest.mark.parametrize(
    ("shape", "affine"),
    [((2, 2), np.eye(4)), ((2, 0, 2), np.eye(4)), ((2, 2, 2), np.diag([1, 0, 1, 1])), ((2, 2, 2), np.eye(4) * np.nan)],
)
def test_an_impossible_grid_is_refused(shape, affine):
    with pytest.raises(AnatomarkError):
        Grid(shape, affine)


def test_selecting_landmarks_keeps_missing_and_unannotated_apart():
    chosen = Landmarks.from_dict({"a": (1, 2, 3), "b": None}).select(["c", "b", "a"])
    assert chosen.status == (Status.UNANNOTATED, Status.MISSING, Status.PRESENT)
    assert chosen["c"] is None and chosen["b"] is None and chosen["a"].tolist() == [1, 2, 3]
