"""The perceptron's and the votes' gradients are written by hand. Here they are held to finite differences."""

import numpy as np
from scipy.optimize import approx_fprime

from anatomark.landmarks.learned.votes import read_votes, vote_gradient
from anatomark.learning.network import train_network
from anatomark.learning.optimiser import WhitenedSteps


def test_each_layer_is_moved_by_the_gradient_of_the_loss(monkeypatch):
    rng, momenta = np.random.default_rng(0), []
    features, targets = rng.normal(size=(64, 3)).astype(np.float32), rng.normal(size=(64, 2)).astype(np.float32)

    class Standing(WhitenedSteps):
        def step(self, inputs, gradients, length):
            super().step(inputs, gradients, 0.0)
            momenta.extend(self._momenta)

    monkeypatch.setattr("anatomark.learning.network.WhitenedSteps", Standing)
    trained = train_network(lambda count: (features, targets), np.subtract, (5, 4), 2, 64, rng)
    layers = [layer.astype(float) for layer in trained.layers]
    assert len(momenta) == len(layers) == 3
    for depth, gradient in enumerate(momenta):

        def loss(weights, depth=depth):
            changed = (*layers[:depth], weights.reshape(layers[depth].shape), *layers[depth + 1 :])
            values = features
            for n, layer in enumerate(changed):
                values = (np.maximum(values, 0) if n else values) @ layer[:-1] + layer[-1]
            return np.sum((values - targets) ** 2) / 2

        # A unit whose inputs are all zero stands on its kink, where the gradient takes the flat side.
        wanted = approx_fprime(layers[depth].ravel(), loss, -1e-7)
        np.testing.assert_allclose(gradient.ravel(), wanted, atol=1e-4)


def test_a_votes_gradient_is_that_of_a_laplace_likelihood_with_each_part_weighted():
    rng = np.random.default_rng(0)
    outputs, targets = rng.normal(size=(40, 1, 4)), rng.normal(size=(40, 1, 3))
    errors = read_votes(outputs, np.zeros((40, 3)), np.eye(3), 1.0)[1]

    def loss(flat):
        votes, scales = read_votes(flat.reshape(outputs.shape), np.zeros((40, 3)), np.eye(3), 1.0)
        lengths = np.hypot(np.linalg.norm(votes - targets, axis=2), 0.3 * errors)  # the rounding is held still
        return np.sum(lengths / scales + np.log(scales))

    wanted = approx_fprime(outputs.ravel(), loss).reshape(outputs.shape)
    found = vote_gradient(outputs, targets)
    assert 0 < (wanted[..., 3] < -4).sum() < 30
    np.testing.assert_allclose(found[..., :3], wanted[..., :3] * np.sqrt(errors)[..., None], atol=1e-3)
    np.testing.assert_allclose(found[..., 3], np.maximum(wanted[..., 3], -4) / 2, atol=1e-3)
