import numpy as np
import pytest
from scipy.linalg import subspace_angles
from shapes.phantoms import sphere

from anatomark.geometry import Grid, Scan, Volume
from anatomark.geometry.transforms import Similarity, random_rotations
from anatomark.landmarks.detector import LandmarkExample
from anatomark.shapes.cost import Profiles
from anatomark.shapes.fitting import fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.tips import find_tips

BALL = sphere(20)
# Swellings along the normal that no turn, shift or scaling can imitate.
X, Y, Z = BALL.vertices.T / 20
PLANTED = np.array([BALL.vertices * swelling[:, None] for swelling in (X**2 - Y**2, X * Y * Z)])
PLANTED /= np.linalg.norm(PLANTED, axis=(1, 2), keepdims=True)
DEVIATIONS = np.array([20.0, 8.0])
EVERY_VERTEX = np.ones(len(X))
POSE = Similarity(random_rotations(np.random.default_rng(1), 1)[0], 1.1, np.array([5.0, -7, 3]))


def planted(coefficients):
    return BALL.moved(BALL.vertices + np.tensordot(DEVIATIONS * coefficients, PLANTED, 1))


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    rotations = random_rotations(rng, 150)
    meshes = [BALL.moved(planted(rng.normal(size=2)).vertices @ r.T + rng.normal(0, 50, 3)) for r in rotations]
    return ShapeModel.learn(meshes, rotations)


def test_planted_modes_are_recovered_from_any_pose(model):
    np.testing.assert_allclose(model.mean.vertices, BALL.vertices, atol=0.3)
    assert model.deviations == pytest.approx(DEVIATIONS, rel=0.15)
    assert np.degrees(subspace_angles(model.modes.reshape(2, -1).T, PLANTED.reshape(2, -1).T)).max() < 2


def test_the_bound_holds_98_percent_of_shapes(model):
    lengths = np.sum(np.random.default_rng(0).normal(size=(50_000, 2)) ** 2, axis=1)
    assert np.mean(lengths < model.bound) == pytest.approx(0.98, abs=0.002)


def test_a_likely_shape_is_kept_and_an_unlikely_one_is_brought_to_the_bound(model):
    likely = POSE.apply(model.shape([1, -1.5]).vertices)
    np.testing.assert_allclose(model.project(likely, EVERY_VERTEX).vertices, likely, atol=0.02)
    np.testing.assert_allclose(model.coefficients(BALL.moved(likely)), [1, -1.5], atol=0.02)
    bounded = model.coefficients(model.project(POSE.apply(model.shape([4, 4]).vertices), EVERY_VERTEX))
    assert bounded @ bounded == pytest.approx(model.bound, rel=0.03)


def test_vertices_of_no_weight_are_filled_in(model):
    truth, seen = POSE.apply(model.shape([1.5, 1]).vertices), Z > -0.5
    found = model.project(np.where(seen[:, None], truth, 0), seen.astype(float))
    np.testing.assert_allclose(found.vertices, truth, atol=0.1)


@pytest.mark.parametrize("coefficients", [[(0, 0)], [(1, 0), (-1, 1)], [(1, 1)] * 5], ids=["one", "two", "alike"])
def test_too_few_shapes_give_no_modes_but_still_a_pose(coefficients):
    model = ShapeModel.learn([planted(c) for c in coefficients])
    assert model.modes.shape == (0, len(X), 3) and model.coefficients(BALL).shape == (0,)
    target = POSE.apply(model.mean.vertices)
    np.testing.assert_allclose(model.project(target, EVERY_VERTEX).vertices, target, atol=1e-6)


class EggCost:
    """Cheapest on an ellipsoid that the shape model cannot make."""

    half_axes = np.array([22.0, 19, 25])

    def __init__(self, temperature):
        self.temperature = temperature

    def search(self, scan, mesh, rotation):
        offsets = np.linspace(-6, 6, 49)
        points = mesh.vertices[:, None] + offsets[:, None] * mesh.normals[:, None]
        return Profiles(offsets, (20 * (np.linalg.norm(points / self.half_axes, axis=-1) - 1)) ** 2, self.temperature)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_the_fit_follows_the_cost_beyond_the_shape_model(model, temperature):
    grid = Grid.around(2 * BALL.vertices, 10.0)
    scan, start = Scan.from_volume(Volume(np.zeros(grid.shape), grid)), BALL.moved(BALL.vertices + np.array([4, 0, -3]))
    mesh = fit_shape(scan, start, np.eye(3), model, [EggCost(temperature)])
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices / EggCost.half_axes, axis=1), 1, atol=0.02)


def test_only_a_landmark_that_keeps_to_an_extreme_is_a_tip():
    rng = np.random.default_rng(0)
    meshes = {n: sphere(rng.uniform(15, 30, 3), rng.normal(0, 20, 3)) for n in range(6)}
    tops = {n: mesh.vertices[mesh.vertices[:, 2].argmax()] for n, mesh in meshes.items()}
    examples = {
        n: LandmarkExample(None, np.array([meshes[n].vertices.mean(axis=0), top]), np.zeros(2, bool), np.eye(3), n)
        for n, top in tops.items()
    }
    (tip,) = find_tips(examples, {4: meshes}, [5.0, 5.0], 1.0)
    assert (tip.landmark, tip.label, tip.direction.tolist()) == (1, 4, [0, 0, 1])
    np.testing.assert_allclose(tip.on(BALL, np.eye(3)), (0, 0, 20), atol=0.3)
