"""The fast layers against plain NumPy, on sizes that leave tiles, blocks and vectors partly empty."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special
from scipy.linalg import sqrtm

from anatomark.learning import dense, loss, winograd
from anatomark.learning.shampoo import Shampoo
from anatomark.runtime.simd import padded


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def windows(array, taps):
    return sliding_window_view(np.pad(array, [(taps // 2,) * 2, (1, 1), (1, 1), (0, 0)]), (taps, 3, 3), (0, 1, 2))


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 7, 10), (2, 21, 18), (41, 4, 5)])
def test_winograd_is_a_convolution_and_so_are_its_gradients(shape, taps):
    features, gradient, weights, biases = normal(0, (*shape, 32), (*shape, 32), (3, 3, 3, taps, 32, 32), (3, 32))
    weights, expected = weights / 30, [features]
    for own, bias in zip(weights, biases, strict=True):
        around = windows(np.maximum(expected[-1], 0), taps)
        expected.append(expected[-1] + bias + np.einsum("zyxckij,ijkco->zyxo", around, own, optimize=True))
    states = winograd.convolve(features, winograd.components(weights), biases)
    np.testing.assert_allclose(states, expected, atol=1e-3)

    through, of_weights, of_biases = winograd.backpropagate(gradient, states, winograd.adjoint_components(weights))
    for n in (2, 1, 0):
        around, turned = windows(np.maximum(states[n], 0), taps), weights[n, ::-1, ::-1, ::-1]
        wanted = np.einsum("zyxckij,zyxo->ijkco", around, gradient, optimize=True)
        np.testing.assert_allclose(of_weights[n], wanted, atol=1e-2)
        np.testing.assert_allclose(of_biases[n], gradient.sum(axis=(0, 1, 2)), atol=1e-2)
        passed = np.einsum("zyxokij,ijkco->zyxc", windows(gradient, taps), turned, optimize=True)
        gradient = gradient + passed * (states[n] > 0)
    np.testing.assert_allclose(through, gradient, atol=1e-3)


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize(("shape", "share"), [((1, 1, 1), 1), ((9, 21, 18), 0.5), ((80, 4, 5), 1), ((3, 4, 4), 0)])
def test_a_convolution_in_some_tiles_is_that_of_all(shape, share, taps):
    features, weights, bias = normal(0, (shape[0] + 2, *shape[1:], 16), (3, 3, taps, 16, 16), 16)
    tiles = np.random.default_rng(0).random((len(features), -(-shape[1] // 4), -(-shape[2] // 4))) < share
    tiles[[0, -1]] = False
    matrices, out = winograd.components(weights), np.zeros_like(features)
    winograd.convolve_runs(features, matrices, bias, winograd.tile_runs(tiles), out)
    chosen = tiles.repeat(4, 1).repeat(4, 2)[:, : shape[1], : shape[2], None]
    np.testing.assert_allclose(out, chosen * winograd.convolve(features, matrices[None], bias[None])[1], atol=1e-4)


@pytest.mark.parametrize("count", [1, 63, 130])
def test_a_dense_layer_and_its_gradients(count):
    rows, gradient, matrix, bias = normal(0, (count, 48), (count, 16), (48, 16), 16)
    active = np.maximum(rows, 0)
    np.testing.assert_allclose(dense.apply(rows, matrix, bias, True), active @ matrix + bias, atol=1e-4)
    np.testing.assert_allclose(dense.apply(rows, matrix, bias, False), rows @ matrix + bias, atol=1e-4)
    expected = gradient @ matrix.T * (rows > 0), active.T @ gradient, gradient.sum(axis=0)
    for own, wanted in zip(dense.backpropagate(gradient, rows, matrix, True), expected, strict=True):
        np.testing.assert_allclose(own, wanted, atol=1e-4)


@pytest.mark.parametrize("classes", [3, 37])
def test_softmax_of_wide_logits(classes):
    logits = 20 * normal(0, (50, classes))[0] + 300
    chances = padded(logits, -1e4)
    loss.softmax(chances)
    np.testing.assert_allclose(chances, padded(special.softmax(logits, axis=1)), atol=2e-5)


def test_the_loss_gradient_against_finite_differences():
    """Class 2 was not drawn, so it cannot be told from the background, and target 3 teaches nothing."""
    allowed = np.array([[1, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]])
    targets, weights = np.array([0, 1, 1, 3, 0], np.uint8), np.array([1, 2, 1, 0], np.float32)
    logits, everywhere, inside = normal(0, (5, 3), 3, 3)

    def total(logits):
        chances, wanted = special.softmax(logits[targets < 3], axis=1), allowed[targets[targets < 3]]
        entropy = -weights[targets[targets < 3]] @ np.log((chances * wanted).sum(axis=1))
        return entropy + (chances * (everywhere + inside * wanted)).sum()

    nudges = 1e-5 * np.eye(15).reshape(15, 5, 3)
    expected = [(total(logits + nudge) - total(logits - nudge)) / 2e-5 for nudge in nudges]
    chances = padded(special.softmax(logits, axis=1))
    np.testing.assert_allclose(
        loss.overlaps(chances, targets, padded(allowed))[:, 1],
        [chances[1:3, 1].sum(), chances[targets < 3, 1].sum(), 2],
        rtol=1e-5,
    )
    loss.logit_gradient(chances, targets, padded(allowed), padded(everywhere), padded(inside), weights)
    np.testing.assert_allclose(chances[:, :3].ravel(), expected, atol=1e-5)


def test_shampoo_solves_a_badly_conditioned_problem():
    rng, (wanted,) = np.random.default_rng(0), normal(1, (16, 4))
    mixing = (np.linalg.qr(rng.standard_normal((16, 16)))[0] * np.geomspace(1, 0.03, 16)).T.astype(np.float32)
    weights = np.zeros_like(wanted)
    optimiser = Shampoo([weights.shape])
    for step in range(400):
        inputs = rng.standard_normal((64, 16), np.float32) @ mixing
        moves = optimiser.moves((inputs.T @ inputs @ (weights - wanted)).ravel())
        weights += 0.2 * (1 - step / 400) * moves.reshape(weights.shape)
    assert np.abs(weights - wanted).max() < 0.05


def test_shampoo_whitens_each_axis_of_each_array_by_its_own_covariance():
    shapes, rng = [(5,), (3, 3, 4, 6), (7, 2), (2,)], np.random.default_rng(0)
    gradients = [rng.standard_normal(shape, np.float32) for shape in shapes]
    moves = Shampoo(shapes).moves(np.concatenate(gradients, None))

    def plain(gradient):
        if gradient.ndim == 1:
            return -0.05 * np.sign(gradient)
        white = tensor = gradient.reshape(-1, *gradient.shape[-2:]).astype(float)
        for axis in range(3):
            rows = np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)
            covariance = rows @ rows.T * len(rows) / np.sum(rows**2) + 0.02 * np.eye(len(rows))
            white = np.moveaxis(np.tensordot(np.linalg.inv(sqrtm(covariance)), white, (1, axis)), 0, axis)
        return -white * np.sqrt(white.shape[-1]) / np.linalg.norm(white)

    np.testing.assert_allclose(moves, np.concatenate([*map(plain, gradients)], None), atol=1e-4)
