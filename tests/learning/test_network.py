from itertools import pairwise

import numpy as np
import pytest
from scipy import special

from anatomark.learning.context import Context
from anatomark.learning.network import Network, train_network


def supply_of(function, rng):
    def supply(count):
        features = rng.uniform(-1, 1, (count, 4)).astype(np.float32)
        return features, function(features).astype(np.float32)

    return supply


def curved(x):
    return np.column_stack([np.sin(3 * x[:, 0]) * x[:, 1], np.abs(x[:, 2])])


def trained(function, loss, outputs, samples=60_000):
    rng = np.random.default_rng(0)
    network = train_network(supply_of(function, rng), loss, (48, 32), outputs, samples, rng)
    features, targets = supply_of(function, rng)(2000)
    return network(features), targets


@pytest.mark.parametrize("sizes", [(243, 64, 48, 5), (3, 1), (7, 33, 16), (16, 5, 50, 2, 17)])
@pytest.mark.parametrize("rows", [0, 1, 16, 37])
def test_a_network_gives_what_plain_matrices_do(sizes, rows):
    rng = np.random.default_rng(0)
    layers = tuple(rng.normal(0, m**-0.5, (m + 1, n)).astype(np.float32) for m, n in pairwise(sizes))
    features = rng.normal(size=(rows, sizes[0]))
    expected = features @ layers[0][:-1] + layers[0][-1]
    for layer in layers[1:]:
        expected = np.maximum(expected, 0) @ layer[:-1] + layer[-1]
    np.testing.assert_allclose(Network(layers)(features), expected, atol=1e-5)


def test_too_few_features_are_refused():
    with pytest.raises(ValueError, match="takes 4 features"):
        Network((np.ones((5, 2), np.float32),))(np.ones((8, 3)))


def test_a_curved_function_is_learnt():
    outputs, targets = trained(curved, np.subtract, 2)
    assert ((outputs - targets).std(axis=0) < 0.12 * targets.std(axis=0)).all()


def test_a_rule_that_no_plane_separates_is_learnt():
    outputs, targets = trained(lambda x: x[:, :1] * x[:, 1:2] > 0, lambda out, wanted: special.expit(out) - wanted, 1)
    assert np.mean((outputs > 0) == targets) > 0.97


def test_one_seed_gives_one_network_even_from_a_single_sample():
    first, second = (trained(curved, np.subtract, 2, samples=1)[0] for _ in range(2))
    assert np.isfinite(first).all() and np.array_equal(first, second)


def test_random_numbers_depend_on_the_seed_and_the_purpose_alone():
    first, again, *others = (Context(1, 1, seed).rng("a", n).random() for seed, n in [(0, 1), (0, 1), (0, 2), (1, 1)])
    assert first == again and first not in others
