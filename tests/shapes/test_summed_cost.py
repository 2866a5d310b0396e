from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import approx_fprime, minimize
from shapes.phantoms import sphere

from anatomark.geometry.transforms import Similarity, random_rotations
from anatomark.shapes.cost import Profiles
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.summed_cost import PosedShape, SummedFit, descend, summed_cost, without_pressure

BALL = sphere(1.0, subdivisions=2)
OFFSETS = np.linspace(-6, 6, 25)
ANY_VOLUME = (0, 1e9)


@pytest.fixture(scope="module")
def shape():
    rng = np.random.default_rng(0)
    model = ShapeModel.learn([BALL.moved(BALL.vertices * rng.normal([26, 20, 15], 0.5)) for _ in range(12)])
    return PosedShape(model, Similarity(random_rotations(rng, 1)[0], 1.1, np.array([5.0, -9, 30])), np.array([0.5, -1]))


def towards(shape, half_axes):
    """Each point's cost: about its squared distance from an ellipsoid that lies a little off `shape`."""
    return lambda points: (20 * (np.linalg.norm((shape.pose.undo(points) - 1) / half_axes, axis=-1) - 1)) ** 2


def searched(cost, mesh):
    return Profiles(OFFSETS, cost(mesh.vertices[:, None] + OFFSETS[:, None] * mesh.normals[:, None]))


def test_the_sum_is_of_splines_and_its_gradient_agrees_with_finite_differences():
    rng = np.random.default_rng(0)
    profiles, moves = Profiles(OFFSETS, rng.random((60, 25))), rng.uniform(-7.5, 7.5, 60)
    total, gradient = summed_cost(profiles, moves)
    knots = -9.25 + 0.5 * np.arange(38)
    splines = [BSpline(knots, np.pad(line, 5, "edge"), 2) for line in profiles.costs]
    assert total == pytest.approx(sum(spline(move) for spline, move in zip(splines, moves, strict=True)))
    np.testing.assert_allclose(gradient, approx_fprime(moves, lambda x: summed_cost(profiles, x)[0]), atol=1e-5)


@pytest.mark.parametrize("bumps", [0, 6])
def test_the_motions_agree_with_finite_differences(shape, bumps):
    shape = PosedShape.with_bumps(shape.mesh, bumps) if bumps else shape
    motions = shape.motions()
    for motion, change in zip(motions, 1e-3 * np.eye(len(motions)), strict=True):
        wanted = (shape.changed(change).mesh.vertices - shape.changed(-change).mesh.vertices) / 2e-3
        np.testing.assert_allclose(motion, wanted, atol=1e-3)


@pytest.mark.parametrize(("half_axes", "at_the_bound"), [((26.5, 20, 15), False), ((26, 17, 17), True)])
def test_it_reaches_what_a_plain_minimiser_of_the_published_objective_does(shape, half_axes, at_the_bound):
    cost, bound, found = towards(shape, half_axes), shape.model.bound, shape
    for _ in range(10):
        found = descend(found, searched(cost, found.mesh), 1.0, ANY_VOLUME)
    plain = minimize(
        lambda change: cost(shape.changed(change).mesh.vertices).mean(),
        np.zeros(9),
        constraints={"type": "ineq", "fun": lambda change: bound - np.sum(shape.changed(change).coefficients ** 2)},
        options={"eps": 1e-4},
    )
    assert cost(shape.mesh.vertices).mean() > 3 * plain.fun
    assert cost(found.mesh.vertices).mean() == pytest.approx(plain.fun, rel=0.03, abs=0.003)
    share = found.coefficients @ found.coefficients / bound
    assert share == pytest.approx(1, abs=1e-3) if at_the_bound else share < 0.9


def test_the_sum_finds_a_surface_that_no_vertex_finds_alone(shape):
    cost, rng = towards(shape, (26, 20, 15)), np.random.default_rng(0)

    def search(mesh, reach):
        return Profiles(OFFSETS, np.minimum(searched(cost, mesh).costs, 9) + rng.normal(0, 6, (162, 25)))

    start = shape.mesh.moved(shape.mesh.vertices + 2)
    alone = start.vertices + search(start, 0).cheapest()[:, None] * start.normals
    fitted = SummedFit(bumps=(0,) * 8).run(search, start, shape.model)
    assert cost(fitted.vertices).mean() < 0.2 * min(cost(alone).mean(), cost(start.vertices).mean())


def test_bumps_leave_the_model(shape):
    cost = towards(shape, (26, 17, 17))
    within, free = (
        cost(fit.run(lambda mesh, reach: searched(cost, mesh), shape.mesh, shape.model).vertices).mean()
        for fit in (SummedFit(bumps=(0,) * 8), SummedFit())
    )
    assert free < 0.1 * within


@pytest.mark.parametrize(("slope", "growth"), [(1, 1 / 1.2), (-1, 1.2), (0, 1)])
def test_a_cost_that_only_falls_neither_collapses_nor_bursts_the_shape(shape, slope, growth):
    start, profiles = shape.model.mean_at(shape.mesh), Profiles(OFFSETS, np.tile(slope * OFFSETS, (162, 1)))
    fitted = replace(SummedFit(), growth=1.2).run(lambda mesh, reach: profiles, start, shape.model)
    assert fitted.volume / start.volume == pytest.approx(growth, rel=0.04)


def test_levelling_finds_a_surface_whose_outside_is_cheaper_than_its_inside(shape):
    truth = shape.model.mean_at(shape.mesh)
    cost = towards(shape, np.ptp(shape.model.mean.vertices, axis=0) / 2)

    def search(mesh, reach):
        return Profiles(OFFSETS, np.minimum(searched(cost, mesh).costs, 4) - 3 * OFFSETS)

    plain, levelled = (SummedFit(levelled=on).run(search, truth, shape.model).volume for on in (False, True))
    assert plain > 1.15 * truth.volume
    assert levelled == pytest.approx(truth.volume, rel=0.05)


def test_levelling_keeps_what_differs_between_lines_and_leaves_flat_ones_flat():
    costs = np.array([3 * OFFSETS + OFFSETS**2, OFFSETS, np.ones(25)])
    np.testing.assert_allclose(without_pressure(costs), [OFFSETS + OFFSETS**2, -OFFSETS, np.ones(25)], atol=1e-9)
    assert not without_pressure(np.zeros((2, 25))).any()
