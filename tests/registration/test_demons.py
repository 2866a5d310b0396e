import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from anatomark.registration import PUBLISHED, jacobian_determinant, symmetric_demons, warp
from anatomark.runtime.errors import AnatomarkError

INNER = (..., *[slice(5, -5)] * 3)
both_settings = pytest.mark.parametrize("options", [{}, PUBLISHED], ids=["default", "published"])
shapes = st.tuples(*[st.integers(1, 9)] * 3)


def texture(shape, seed=0, sigma=2.0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), sigma, mode="wrap")
    return values / values.std()


def plain_warp(image, field):
    return ndimage.map_coordinates(image, np.indices(image.shape) + field, order=1, mode="nearest")


def compose(outer, inner):
    return inner + np.array([plain_warp(part, inner) for part in outer])


def length(field):
    return np.linalg.norm(field, axis=0)


@pytest.fixture(scope="module")
def deformed():
    """Two images, and the displacement with a[x] = b[x + displacement]."""
    shape = (30, 33, 28)
    displacement = 1.2 * np.array([texture(shape, seed, sigma=6) for seed in (1, 2, 3)])
    b = texture(shape)
    return ndimage.map_coordinates(b, np.indices(shape) + displacement, mode="nearest"), b, displacement


def plain_demons(a, b, iterations, diffusion, fluid, sigma_x):
    def smooth(field, sigma):
        return ndimage.gaussian_filter(field, (0, sigma, sigma, sigma), mode="nearest")

    def exponential(velocity):
        squarings = int(np.ceil(np.log2(max(length(velocity).max() / 0.5, 1))))
        field = velocity / 2**squarings
        for _ in range(squarings):
            field = compose(field, field)
        return field

    velocity = np.zeros((3, *a.shape))
    for _ in range(iterations + 1):
        fields = [smooth(exponential(sign * velocity), diffusion) for sign in (-1, 1)]
        a_half, b_half = plain_warp(a, fields[0]), plain_warp(b, fields[1])
        d, j = a_half - b_half, (np.array(np.gradient(a_half)) + np.array(np.gradient(b_half))) / 2
        velocity = smooth(velocity + d * j / (2 * ((j**2).sum(axis=0) + d**2 / sigma_x**2)), fluid)
    distance = sum((sum(np.gradient(field[n], axis=n) for n in range(3)) ** 2).sum() for field in fields)
    return (a_half + b_half) / 2, fields, distance


def test_published_options_follow_the_equations():
    a, b = texture((12, 14, 11), 1), texture((12, 14, 11), 2)
    midway, fields, distance = plain_demons(a, b, 8, 0.7, 1.0, 2.0)
    fit = symmetric_demons(a, b, **{**PUBLISHED, "iterations": (8,), "sigma_diffusion": 0.7})
    assert length(fields[0]).max() > 1
    np.testing.assert_allclose([fit.a_displacement, fit.b_displacement], fields, atol=5e-3)
    np.testing.assert_allclose(fit.midway, midway, atol=2e-3)
    assert fit.distance == pytest.approx(distance, rel=2e-3)


@both_settings
def test_swapping_the_images_mirrors_the_result(deformed, options):
    a, b, _ = deformed
    fit, swapped = symmetric_demons(a, b, **options), symmetric_demons(b, a, **options)
    np.testing.assert_allclose(fit.a_displacement, swapped.b_displacement, atol=1e-4)
    np.testing.assert_allclose(fit.b_halfway, swapped.a_halfway, atol=1e-4)
    assert fit.distance == pytest.approx(swapped.distance, rel=1e-4)


@both_settings
def test_a_known_deformation_is_recovered_by_fields_that_invert_each_other(deformed, options):
    a, b, truth = deformed
    fit = symmetric_demons(a, b, **options)
    whole = compose(fit.b_displacement, fit.b_displacement)
    assert length(whole - truth)[INNER].mean() < 0.2 * length(truth)[INNER].mean()
    assert length(compose(fit.a_displacement, fit.b_displacement))[INNER].mean() < 0.05
    np.testing.assert_allclose(fit.a_halfway, plain_warp(a, fit.a_displacement), atol=1e-4)


@both_settings
@pytest.mark.parametrize("sigma", [0.1, 1.5, 4.0])
def test_unrelated_images_do_not_fold_space(options, sigma):
    fit = symmetric_demons(texture((24,) * 3, 1, sigma), texture((24,) * 3, 2, sigma), **options)
    assert min(jacobian_determinant(fit.a_displacement).min(), jacobian_determinant(fit.b_displacement).min()) > 0


def test_the_midway_image_has_the_shape_between_and_distance_grows_with_the_change():
    radius = length(np.indices((28, 28, 28)) - 13.5)
    near, far = (symmetric_demons(np.tanh(5 - radius), np.tanh(other - radius)) for other in (6, 9))
    assert np.abs(far.midway - np.tanh(7 - radius)).max() < 0.35
    assert 0 < 4 * near.distance < far.distance


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 0), (1e30, 0), (1, 1e9), (1000, -1000)])
def test_the_intensity_scale_does_not_matter(deformed, gain, offset):
    a, b, _ = deformed
    fit, scaled = symmetric_demons(a, b), symmetric_demons(gain * a + offset, gain * b + offset)
    np.testing.assert_allclose((scaled.midway - offset) / gain, fit.midway, atol=1e-3)


@given(shapes, st.sampled_from([bool, np.uint8, np.int16, np.float16, np.float64]))
def test_an_image_of_any_shape_and_type_is_at_no_distance_from_itself(shape, dtype):
    image = np.asfortranarray(np.random.default_rng(0).integers(0, 200, shape).astype(dtype))
    fit = symmetric_demons(image, image)
    assert fit.distance == 0
    np.testing.assert_allclose(fit.midway, image, atol=1e-3)


def test_single_slices_are_registered_in_their_plane():
    b = texture((1, 32, 32))
    fit = symmetric_demons(np.roll(b, 2, axis=2), b)
    np.testing.assert_allclose(np.median(fit.a_displacement, axis=(1, 2, 3)), [0, 0, 1], atol=0.1)


@given(shapes, st.floats(0, 20))
def test_warp_matches_scipy(shape, reach):
    rng = np.random.default_rng(0)
    image, field = rng.random(shape), rng.normal(0, reach, (3, *shape))
    np.testing.assert_allclose(warp(image, field), plain_warp(image, field), atol=1e-5)


def test_jacobian_of_a_linear_map_is_its_determinant():
    matrix = np.array([[-1.0, 0.2, 0], [0.3, 1.5, 0], [0, 0.4, 2]])
    field = np.tensordot(matrix - np.eye(3), np.indices((4, 5, 6)), 1)
    np.testing.assert_allclose(jacobian_determinant(field), np.linalg.det(matrix), rtol=1e-5)


@pytest.mark.parametrize(
    ("a", "b", "options", "cause"),
    [
        (np.zeros((4, 4, 4)), np.zeros((4, 4, 5)), {}, "one shape"),
        (np.zeros((4, 4)), np.zeros((4, 4)), {}, "3D"),
        (np.zeros((4, 4, 4)), np.full((4, 4, 4), np.nan), {}, "NaN"),
        (np.zeros((4, 4, 4)), np.zeros((4, 4, 4), complex), {}, "real"),
        (np.zeros((1, 1, 5000)), np.zeros((1, 1, 5000)), {}, "too large"),
        (np.zeros((4, 4, 4)), np.zeros((4, 4, 4)), {"iterations": ()}, "level"),
        (np.zeros((4, 4, 4)), np.zeros((4, 4, 4)), {"sigma_x": 0}, "sigma_x"),
    ],
)
def test_bad_input_is_named(a, b, options, cause):
    with pytest.raises(AnatomarkError, match=cause):
        symmetric_demons(a, b, **options)
