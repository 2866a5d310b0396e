import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import orthogonal_mp

from anatomark.geometry.mesh import unit
from anatomark.runtime.errors import AnatomarkError
from anatomark.sparse import omp


def dense(code, atoms):
    matrix = np.zeros((len(code.indices), atoms))
    np.add.at(matrix, (np.arange(len(matrix))[:, None], code.indices), code.coefficients)
    return matrix


@pytest.mark.parametrize("shift", [0.0, 1.5], ids=["incoherent", "coherent"])
def test_matches_scikit_learn(shift):
    rng = np.random.default_rng(0)
    atoms, signals = unit(rng.normal(shift, size=(500, 144))), rng.normal(shift, size=(600, 144))
    expected = orthogonal_mp(atoms.T, signals.T, n_nonzero_coefs=4, precompute=True).T
    code = omp(signals, atoms, sparsity=4)
    np.testing.assert_allclose(dense(code, 500), expected, atol=2e-4)
    np.testing.assert_allclose(code.residuals, ((signals - expected @ atoms) ** 2).sum(axis=1), rtol=1e-4)


def test_order_recursive_adds_the_atom_that_leaves_least():
    rng = np.random.default_rng(1)
    atoms, signals = rng.normal(1, size=(20, 10)), rng.normal(1, size=(15, 10))
    code = omp(signals, atoms, 3, order_recursive=True)
    for signal, found in zip(signals, code.indices.tolist(), strict=True):
        chosen = []
        for _ in range(3):
            left = {a: np.linalg.lstsq(atoms[[*chosen, a]].T, signal)[1][0] for a in range(20) if a not in chosen}
            chosen.append(min(left, key=left.get))
        assert found == chosen
    assert (code.indices != omp(signals, atoms, 3).indices).any()


@given(st.integers(0, 999), st.integers(1, 70), st.integers(1, 12), st.integers(1, 8), st.booleans())
def test_residuals_are_those_of_the_code_for_any_dictionary(seed, count, features, sparsity, order_recursive):
    rng = np.random.default_rng(seed)
    atoms = rng.standard_normal((count, features)) * rng.choice([0, 0.01, 1, 100], (count, 1))
    atoms[-1] = atoms[0]
    signals = unit(rng.standard_normal((5, features)))
    code = omp(signals, atoms, min(sparsity, count), order_recursive=order_recursive)
    actual = ((signals - dense(code, count) @ atoms) ** 2).sum(axis=1)
    np.testing.assert_allclose(code.residuals, actual, atol=1e-3)


def test_stops_once_a_signal_is_explained():
    code = omp([[0, 2, 0], [0, 0, 0]], np.eye(3), 2)
    assert code.indices.tolist() == [[1, -1], [-1, -1]]
    assert code.coefficients.tolist() == [[2, 0], [0, 0]]
    assert code.residuals.tolist() == [0, 0]


def test_no_signals_give_an_empty_code():
    assert omp(np.empty((0, 3)), np.eye(3), 2).indices.shape == (0, 2)


@pytest.mark.parametrize(
    ("signals", "atoms", "sparsity", "message"),
    [
        (np.ones((2, 4)), np.ones((4, 9)), 2, "transpose"),
        (np.ones(3), np.eye(3), 1, "2D"),
        (np.ones((2, 3)), np.eye(3), 4, "sparsity"),
        (np.ones((2, 3)), np.eye(3), 0, "sparsity"),
        (np.full((2, 3), np.nan), np.eye(3), 1, "NaN"),
        (np.ones((2, 3)), np.full((3, 3), np.inf), 1, "finite"),
    ],
)
def test_refuses_bad_input(signals, atoms, sparsity, message):
    with pytest.raises(AnatomarkError, match=message):
        omp(signals, atoms, sparsity)
