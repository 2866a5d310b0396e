import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from studies import constellations, posed

from anatomark.geometry import Curve
from anatomark.io.dataset import open_dataset
from anatomark.morphometry.missing import completed
from anatomark.morphometry.model import centroid_sizes, component_scores, superimposed
from anatomark.morphometry.permutation import permutation_test
from anatomark.morphometry.sliding import bending_energy, slid
from anatomark.shapes.sides import mirror_images, mirrored


def landmarks_of(folder):
    return np.array([case.landmarks.positions for case in open_dataset(folder, images_required=False).cases])


def test_coordinates_are_scipys_fits_to_the_mean_in_its_tangent_space():
    shapes = posed(constellations(9))
    aligned = superimposed(shapes)
    mean = aligned.mean(axis=0)
    assert centroid_sizes(mean) == pytest.approx(centroid_sizes(shapes).mean())
    for own, shape in zip(aligned / np.linalg.norm(mean), shapes, strict=True):
        unit_mean, fitted, _ = procrustes(mean, shape)
        fitted /= np.linalg.norm(fitted)
        assert own == pytest.approx(fitted + (1 - np.vdot(fitted, unit_mean)) * unit_mean, abs=1e-8)


def test_size_can_be_kept():
    shapes = posed(constellations(6))
    for own, shape in zip(superimposed(shapes, keep_size=True), shapes, strict=True):
        assert pdist(own) == pytest.approx(pdist(shape))


@pytest.mark.parametrize("cases", [9, 60])
def test_components_agree_with_scikit_learn(cases):
    aligned = superimposed(posed(constellations(cases)))
    scores = component_scores(aligned)
    assert scores.shape[1] == min(cases - 1, 3 * 12 - 7)
    expected = PCA(scores.shape[1]).fit_transform(aligned.reshape(cases, -1))
    assert scores * np.sign(scores[0] * expected[0]) == pytest.approx(expected, abs=1e-7)


def test_mouse_skulls_give_what_r_gives(shared):
    """The values are from `shapes::procGPA` and `vegan::adonis2`, as benchmarks/shape_statistics.R calls them."""
    shapes = landmarks_of(shared / "data/mouse/train")
    aligned, groups = superimposed(shapes), np.eye(3)[np.arange(18) % 3, 1:]
    squares = np.sum(component_scores(aligned) ** 2, axis=0)
    assert 100 * squares[:3] / squares.sum() == pytest.approx([25.276992, 14.501676, 12.087221], rel=1e-5)
    test = permutation_test(aligned, groups, np.log(centroid_sizes(shapes))[:, None], np.arange(18))
    assert (test.r2, test.f) == pytest.approx((0.08280238, 0.75072708), rel=1e-5)


def test_missing_points_are_estimated_better_than_by_a_spline():
    truth = posed(constellations(30))
    lost = np.random.default_rng(0).random(truth.shape[:2]) < 0.15
    whole, mean = completed(np.where(lost[..., None], np.nan, truth)), superimposed(truth).mean(axis=0)
    splines = [
        RBFInterpolator(mean[~m], own[~m], kernel="linear", degree=1)(mean) for own, m in zip(truth, lost, strict=True)
    ]
    assert np.array_equal(whole[~lost], truth[~lost])
    errors = [np.linalg.norm(guess - truth, axis=2)[lost].mean() for guess in (whole, np.array(splines))]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("others", [[], [0], [1, 4, 5, 8]])
def test_the_rarer_side_is_found(others):
    flipped = np.isin(np.arange(10), others)
    shapes = posed(mirrored(constellations(10), flipped))
    shapes[::3, :4] = np.nan
    assert np.array_equal(mirror_images(shapes), flipped)
    assert np.array_equal(mirror_images(shapes, constellations(1, seed=5)[0]), flipped)


def test_flat_shapes_have_no_side():
    rng = np.random.default_rng(0)
    assert not mirror_images(posed(constellations(30) * [1, 1, 0] + rng.normal(0, 0.3, (30, 12, 3)))).any()
    assert not mirror_images(posed(constellations(30)[:, :3])).any()


def test_real_teeth_of_both_sides_are_told_apart(shared):
    teeth = landmarks_of(shared / "data/teeth/train")
    alike = mirrored(teeth, mirror_images(teeth))
    handedness = np.linalg.det(np.swapaxes(alike - alike.mean(axis=1, keepdims=True), 1, 2) @ superimposed(alike)[0])
    assert 0 < mirror_images(teeth).sum() <= len(teeth) / 2 and (handedness > 0).all()


def test_bending_energy_is_the_splines():
    source, target = constellations(2)
    weights = RBFInterpolator(source, target, kernel="linear", degree=1)._coeffs[:12]
    assert bending_energy(source) @ target == pytest.approx(weights, abs=1e-9)


@pytest.mark.parametrize("kind", ["open", "closed", "patch"])
def test_sliding_removes_the_spacing_of_semilandmarks(kind):
    """Every case is one shape, on which the semilandmarks are placed unevenly."""

    def place(steps):
        if kind == "patch":
            u, v = (np.mgrid[-2:3, -2:3].reshape(2, 25) + steps.reshape(2, 25)) * 3
            return np.column_stack([u, v, 0.02 * u**2 + 0.01 * v**2])
        angles = (np.arange(25) + steps[:25] * (np.arange(25) % 24 > 0)) * (
            2 * np.pi / 25 if kind == "closed" else 0.15
        )
        return np.column_stack([9 * np.cos(angles), 7 * np.sin(angles), np.sin(2 * angles)])

    steps = np.random.default_rng(0).uniform(-0.3, 0.3, (8, 50))
    shapes = posed(np.array([np.vstack([constellations(1)[0], place(own)]) for own in steps]))
    moved = slid(shapes, [Curve("ridge", tuple(range(12, 37)), kind == "closed", kind == "patch")])
    assert np.array_equal(moved[:, :12], shapes[:, :12])
    assert superimposed(moved).std(axis=0).mean() < 0.15 * superimposed(shapes).std(axis=0).mean()
