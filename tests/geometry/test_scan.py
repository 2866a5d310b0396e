import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from volume_files import random_grid, seeds

from anatomark.geometry import Grid, Scan, Volume, scan
from anatomark.geometry.intensity import Intensity, guess_modality, looked_up, percentiles, survey

UNIT = Intensity(np.array([0.0, 1.0]))
CUBE = Grid((24, 24, 24), np.eye(4))
BODY = np.linalg.norm(CUBE.points() - 11.5, axis=1).reshape(CUBE.shape) < 11
TISSUE = np.random.default_rng(0).normal(0, 1, CUBE.shape)
CT, MR = np.where(BODY, 40 + 30 * TISSUE, -1000), np.abs(400 * BODY + 30 * TISSUE)


def normalised(array, intensity=None):
    return Scan.from_volume(Volume(array, Grid(array.shape, np.eye(4))), intensity).levels[0].array.astype(int)


@given(seeds, st.sampled_from([None, 2.5]))
def test_every_level_keeps_the_view_the_mean_and_positions(seed, voxel):
    rng = np.random.default_rng(seed)
    grid = random_grid(seed, tuple(rng.integers(17, 30, 3)), shear=0.2)
    slopes = rng.uniform(-0.3, 0.3, 3)

    def ramp(points):
        return 0.5 + ((grid.to_index(points) + 0.5) / grid.shape - 0.5) @ slopes

    for level in Scan.from_volume(Volume(ramp(grid.points()).reshape(grid.shape), grid), UNIT, voxel).levels:
        np.testing.assert_allclose(np.sort(level.grid.corners, axis=0), np.sort(grid.corners, axis=0), atol=1e-6)
        assert level.array.mean() / 255 == pytest.approx(0.5, abs=0.005)
        errors = (level.array.ravel() / 255 - ramp(level.grid.points())).reshape(level.grid.shape)
        assert np.abs(errors[1:-1, 1:-1, 1:-1]).max(initial=0) < 0.012


def test_shrinking_by_a_whole_factor_averages_blocks_whatever_the_slab(monkeypatch):
    array = np.random.default_rng(0).random(CUBE.shape)
    expected = 255 * array.reshape(8, 3, 8, 3, 8, 3).mean(axis=(1, 3, 5)).T
    for voxels in (10**6, 1):
        monkeypatch.setattr(scan, "_SLAB_VOXELS", voxels)
        np.testing.assert_allclose(Scan.from_volume(Volume(array, CUBE), UNIT, 3).levels[0].array, expected, atol=0.6)


@pytest.mark.parametrize(
    ("array", "modality"),
    [
        (CT, "ct"),
        (np.clip(CT, -160, 240), "ct"),
        (np.where(CUBE.points()[:, 0].reshape(CUBE.shape) < 4, -3024, CT), "ct"),
        (np.where(CUBE.points()[:, 0].reshape(CUBE.shape) < 4, -32768, CT), "ct"),
        (np.where(TISSUE > 2, np.nan, CT), "ct"),
        (MR, "mr"),
        (MR * 1e4, "mr"),
        ((MR - MR.mean()) / MR.std(), "mr"),
        (MR * 40 - 32768, "mr"),
        (np.full(CUBE.shape, -32768), "mr"),
    ],
)
def test_the_modality_is_guessed(array, modality):
    assert guess_modality([survey(Volume(array, CUBE))] * 3) == modality


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (1e6, 0), (3, -500)])
def test_mr_does_not_depend_on_the_scanners_scale(gain, offset):
    assert np.abs(normalised(gain * MR + offset) - normalised(MR)).max() <= 1


def test_mr_does_not_depend_on_the_air_in_view_or_a_hot_voxel():
    wide = np.pad(MR, 12)
    wide[0, 0, 0] = 1e5
    assert np.abs(normalised(wide)[12:-12, 12:-12, 12:-12] - normalised(MR)).max() <= 6


def test_ct_values_mean_the_same_in_every_scan():
    intensity = Intensity.for_ct(CT[BODY])
    assert (np.diff(intensity.knots) > 0).all()
    assert np.array_equal(normalised(CT, intensity)[8:16, 8:16, 8:16], normalised(CT[8:16, 8:16, 8:16], intensity))
    assert np.ptp(normalised(CT, intensity)[BODY.T]) == 255


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("intensity", [None, Intensity.for_ct(CT[BODY])])
def test_voxels_that_are_not_finite_spoil_no_others(intensity):
    spoilt = MR / 8
    spoilt[0, 0, 0], spoilt[1, 1, 1], spoilt[2, 2, 2] = np.nan, -np.inf, np.inf
    values = normalised(spoilt, intensity)
    assert [values[n, n, n] for n in range(3)] == [0, 0, 255]
    assert np.abs(values - normalised(MR / 8, intensity))[3:].max() <= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 0.1, -1000, 1e20, -3e38, np.nan])
def test_a_constant_scan_is_black(value):
    assert not normalised(np.full((7, 8, 9), value)).any()


@pytest.mark.parametrize("count", [1, 2, 1001])
def test_percentiles_are_numpys(count):
    values, percents = np.sort(TISSUE.ravel()[:count]), [0, 0.5, 50, 98, 100]
    np.testing.assert_allclose(percentiles(values, percents), np.percentile(values, percents))


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4"])
def test_each_value_gets_the_nearest_entry_of_a_curve(dtype):
    values, curve = (100 + 30 * TISSUE).clip(0, 255).astype(dtype).T[::-1], np.arange(12, dtype=np.float32) ** 2
    if dtype == "f4":
        values[0, 0, :3] = np.nan, np.inf, -np.inf
    plain = np.nan_to_num(values.astype(float), nan=0, posinf=255, neginf=0)
    nearest = np.abs(plain[..., None] - np.linspace(60.3, 150, 12)).argmin(axis=-1)
    assert np.array_equal(looked_up(values, 60.3, 150, curve), curve[nearest])
