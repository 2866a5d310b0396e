import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import spsolve
from shapes.phantoms import sphere

from anatomark.shapes.membrane import folded_faces, relaxed, spread, unfolded

BALL = sphere()
COUNT = len(BALL.vertices)


@pytest.mark.parametrize("stiffness", [0.5, 8, 200])
@pytest.mark.parametrize("share_weighted", [1, 0.6])
def test_the_spread_solves_its_equations_as_scipy_does(stiffness, share_weighted):
    rng = np.random.default_rng(0)
    pulls = rng.normal(BALL.normals + 1, 0.5)
    weights = rng.uniform(0.5, 1.5, COUNT) * (rng.random(COUNT) < share_weighted)
    matrix = sparse.diags_array(weights) + stiffness / 6 * laplacian((BALL.neighbour_mean > 0).astype(float))
    expected = spsolve(matrix.tocsc(), pulls * weights[:, None])
    assert np.linalg.norm(spread(BALL, pulls, weights, stiffness) - expected) < 0.02 * np.linalg.norm(expected)


def test_no_pull_moves_nothing():
    assert not spread(BALL, np.zeros((COUNT, 3)), np.ones(COUNT), 4).any()


def test_relaxing_evens_the_mesh_and_keeps_its_shape():
    shaken = np.random.default_rng(0).normal(BALL.vertices, 0.25)
    uneven = BALL.moved(10 * shaken / np.linalg.norm(shaken, axis=1, keepdims=True))
    even = relaxed(uneven, 5)
    sides = [np.linalg.norm(np.diff(m.vertices[m.faces], axis=1), axis=-1).std() for m in (uneven, even)]
    assert sides[1] < sides[0] / 2
    np.testing.assert_allclose(np.linalg.norm(even.vertices, axis=1), 10, atol=0.05)


def test_a_fold_is_ironed_out_and_the_rest_stays():
    vertices = BALL.vertices.copy()
    vertices[0] += 2.5 * (vertices[BALL.neighbour_mean[[0]].indices[0]] - vertices[0])
    folded = BALL.moved(vertices)
    assert folded_faces(folded).any() and not folded_faces(BALL).any()
    ironed = unfolded(folded)
    assert not folded_faces(ironed).any()
    far = np.linalg.norm(BALL.vertices - BALL.vertices[0], axis=1) > 6
    assert np.array_equal(ironed.vertices[far], BALL.vertices[far])
