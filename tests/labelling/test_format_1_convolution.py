import numpy as np
from scipy import ndimage

from anatomark.labelling.fitted.convolution import ConvNet

BALL = np.abs(np.indices((3, 3, 3)) - 1).sum(axis=0) <= 2
CHANNELS = 32


def dense(network, features, there):
    """The same network on a whole array (i, j, k, features), with zeros at the cells that are not `there`."""
    stem, *convolutions, head = network.layers
    state = features @ stem[:-1] + stem[-1]
    for layer, dilation in zip(convolutions, network.dilations, strict=True):
        active, taps = np.maximum(state, 0) * there[..., None], layer[:-1].reshape(BALL.sum(), CHANNELS, CHANNELS)
        for tap, offset in zip(taps, np.argwhere(BALL) - 1, strict=True):
            state = state + ndimage.shift(active, [*(-dilation * offset), 0], order=0) @ tap
        state = state + layer[-1]
    return np.maximum(state, 0) @ head[:-1] + head[-1]


def test_it_equals_a_dense_convolution_on_scattered_cells_in_any_order():
    rng = np.random.default_rng(0)
    sizes = [(3, CHANNELS), *[(BALL.sum() * CHANNELS, CHANNELS)] * 2, (CHANNELS, 2)]
    network = ConvNet(tuple(rng.normal(0, m**-0.5, (m + 1, n)).astype(np.float32) for m, n in sizes), (1, 3))
    features, there = rng.standard_normal((9, 8, 7, 3), np.float32), rng.random((9, 8, 7)) < 0.8
    cells = rng.permutation(np.argwhere(there))
    outputs = network(features[tuple(cells.T)], cells - 5)
    np.testing.assert_allclose(outputs, dense(network, features, there)[tuple(cells.T)], atol=1e-4)
