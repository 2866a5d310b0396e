import numpy as np
import pytest

from anatomark.geometry.mesh import unit
from anatomark.runtime.errors import AnatomarkError
from anatomark.sparse import ksvd, omp


def planted(seed):
    """The synthetic experiment of Aharon, Elad and Bruckstein: 1,500 noisy mixtures of 3 among 50 atoms."""
    rng = np.random.default_rng(seed)
    atoms = unit(rng.standard_normal((50, 20)))
    used = atoms[rng.random((1500, 50)).argsort(axis=1)[:, :3]]
    return atoms, np.einsum("nk,nkf->nf", rng.standard_normal((1500, 3)), used) + rng.normal(0, 0.02, (1500, 20))


@pytest.mark.parametrize("seed", range(3))
def test_recovers_a_planted_dictionary(seed):
    atoms, signals = planted(seed)
    learnt = ksvd(signals, 50, 3)
    np.testing.assert_allclose(np.linalg.norm(learnt, axis=1), 1, atol=1e-5)
    assert (np.abs(learnt @ atoms.T).max(axis=0) > 0.99).sum() >= 47


def test_one_atom_is_the_first_singular_vector():
    signals = np.random.default_rng(0).standard_normal((400, 6)) * [3, 1, 1, 1, 1, 1]
    assert abs(ksvd(signals[:20], 1, 1)[0] @ np.linalg.svd(signals[:20])[2][0]) > 0.9999


def test_duplicate_and_unused_atoms_are_replaced():
    # Most signals are one vector, so most atoms start as copies of it.
    _, signals = planted(0)
    signals[300:] = signals[0]
    learnt = ksvd(signals, 30, 2)
    assert np.abs(np.tril(learnt @ learnt.T, -1)).max() < 0.99
    assert set(omp(signals, learnt, 2).indices.ravel()) >= set(range(30))


def test_an_outlier_is_not_copied_into_the_dictionary():
    rng = np.random.default_rng(0)
    signals = unit(rng.standard_normal((120, 60)))
    assert np.abs(ksvd(signals, 40, 2) @ signals.T).max() < 0.95


def test_the_seed_decides_the_result_and_the_input_is_kept():
    signals = planted(0)[1].astype(np.float32)
    before = signals.copy()
    first, again, other = (ksvd(signals, 20, 2, iterations=3, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(signals, before)


def test_zero_signals_do_not_count():
    with pytest.raises(AnatomarkError, match="3 non-zero signals cannot train 4 atoms"):
        ksvd(np.vstack([np.eye(3), np.zeros((9, 3))]), 4, 1)
