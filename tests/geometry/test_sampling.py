import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from volume_files import random_grid, seeds

from anatomark.geometry import Grid, Volume
from anatomark.geometry.sampling import ball_pattern, resample, sample


def reference(volume, points):
    index = np.moveaxis(volume.grid.to_index(points), -1, 0)
    return ndimage.map_coordinates(volume.array.astype(float), index, order=1, mode="nearest")


def random_volume(seed, shape=None, dtype=np.float32):
    grid = random_grid(seed, shape, shear=0.3)
    return Volume(np.random.default_rng(seed).uniform(0, 255, grid.shape).astype(dtype), grid)


@given(
    seeds,
    st.sampled_from([None, (1, 5, 4), (5, 1, 4), (5, 4, 1), (1, 1, 1)]),
    st.sampled_from([np.uint8, np.int16, np.float32]),
    st.sampled_from([None, -7.0]),
)
def test_samples_agree_with_scipy(seed, shape, dtype, outside):
    volume, rng = random_volume(seed, shape, dtype), np.random.default_rng(seed)
    centres = volume.grid.to_world(rng.uniform(-1, volume.grid.shape, (6, 3)))
    frames, pattern = rng.normal(0, 0.5, (6, 3, 3)), ball_pattern(3)
    points = centres[:, None] + pattern @ frames.swapaxes(1, 2)
    expected = 0.5 * reference(volume, points)
    if outside:
        expected[~volume.grid.contains(points)] = outside
    np.testing.assert_allclose(sample(volume, centres, frames, pattern, gain=0.5, outside=outside), expected, atol=2e-3)


@given(seeds)
def test_resampling_agrees_with_scipy(seed):
    volume = random_volume(seed)
    grid = Grid.around(volume.grid.corners, 2.0)
    np.testing.assert_allclose(resample(volume, grid).array.ravel(), reference(volume, grid.points()), atol=0.01)


def test_a_narrowed_view_hides_the_rest():
    volume = random_volume(0, (8, 4, 4))
    values = sample(volume, volume.grid.points(), outside=-1, view=np.array([[0.25, 0, 0], [0.75, 1, 1]]))
    values = values.reshape(volume.grid.shape)
    np.testing.assert_allclose(values[2:6], volume.array[2:6], atol=0.01)
    assert (values[:2] == -1).all() and (values[6:] == -1).all()


def test_samples_fill_only_their_own_columns():
    volume, out = random_volume(0), np.full((2, 4), -1, np.float32)
    sample(volume, volume.grid.points()[:2], np.eye(3), np.zeros((2, 3)), out=out, column=1)
    np.testing.assert_allclose(out, [[-1, value, value, -1] for value in volume.array.flat[:2]], atol=0.01)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 1e30])
def test_wild_positions_never_read_beyond_the_array(wild):
    volume = Volume(np.full((3, 3, 3), 5, np.uint8), Grid((3, 3, 3), np.eye(4)))
    assert (sample(volume, np.full((2, 3), wild), np.full((3, 3), wild), ball_pattern(5)) == 5).all()
