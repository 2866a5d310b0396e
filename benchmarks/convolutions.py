"""The labeller's convolutions against PyTorch's on one thread: forwards, and forwards and backwards.

    pip install torch    # its CPU build is enough
    python benchmarks/convolutions.py

Rates count the multiplications and additions of a direct convolution. PyTorch gets two crops at once in its
channels-last layout, as that is where it is fastest.
"""

import time
from functools import partial

import numpy as np
import torch

from anatomark.learning import winograd
from anatomark.runtime.workers import single_threaded

LAYERS = [(32, 3, (8, 12, 12)), (32, 1, (4, 20, 20)), (32, 3, (32, 48, 64))]  # channels, taps across slices, cells


def seconds(function):
    function()
    times = []
    while sum(times) < 0.5:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return np.median(times)


def ours(features, weights, backwards):
    matrices, adjoint = winograd.components(weights[None]), backwards and winograd.adjoint_components(weights[None])
    for crop in features:
        states = winograd.convolve(crop, matrices, np.zeros((1, crop.shape[-1]), np.float32))
        if backwards:
            winograd.backpropagate(states[1], states, adjoint)


def theirs(features, weights, backwards):
    with torch.set_grad_enabled(backwards):
        out = torch.nn.functional.conv3d(features.relu(), weights, padding=[n // 2 for n in weights.shape[2:]])
        if backwards:
            out.backward(out.detach())


if __name__ == "__main__":
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    print("| Layer | Pass | anatomark, GFLOP/s | PyTorch | Ratio |\n|---|---|---|---|---|")
    for channels, taps, cells in LAYERS:
        features = rng.standard_normal((2, *cells, channels), np.float32)
        weights = rng.standard_normal((3, 3, taps, channels, channels), np.float32)
        tensors = [
            torch.tensor(array).contiguous(memory_format=torch.channels_last_3d).requires_grad_()
            for array in (features.transpose(0, 4, 1, 2, 3), weights.transpose(4, 3, 2, 0, 1))
        ]
        for name, backwards in (("forwards", False), ("both ways", True)):
            work = 2e-9 * features.size * 9 * taps * channels * (1 + 2 * backwards)
            with single_threaded():
                own = work / seconds(partial(ours, features, weights, backwards))
                peer = work / seconds(partial(theirs, *tensors, backwards))
            print(f"| {taps} x 3 x 3 on {cells} | {name} | {own:.0f} | {peer:.0f} | {own / peer:.1f} |")
