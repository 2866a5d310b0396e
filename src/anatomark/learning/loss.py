"""Softmax, cross-entropy and soft Dice on (voxels, classes) arrays whose rows are whole vectors.

A voxel's target is a row of `allowed`, which has a one for each class that the voxel may be. That is one class where
the annotation is complete, several where a structure was not drawn, and none where the voxel teaches nothing.
"""

import numpy as np

from anatomark.runtime.compiled import kernel
from anatomark.runtime.simd import LANES, larger, largest, load, splat, store, total, where_positive

_LEAST_LOGIT = -24.0  # below a row's largest; smaller chances would soon be denormal, which is slow


@kernel
def softmax(logits: np.ndarray) -> None:
    """Turn each row into chances, in place."""
    width, one = logits.shape[1], splat(1)
    for first in range(0, logits.size, width):
        top, summed = load(logits, first), splat(0)
        for at in range(first + LANES, first + width, LANES):
            top = larger(top, load(logits, at))
        top = splat(largest(top))
        for at in range(first, first + width, LANES):
            # exp(x) is exp(x / 64) to the 64th power, and near zero five terms of its series are enough.
            x = larger(load(logits, at) - top, splat(_LEAST_LOGIT)) * splat(1 / 64)
            power = one + x * (one + x * (splat(1 / 2) + x * (splat(1 / 6) + x * splat(1 / 24))))
            for _ in range(6):
                power = power * power
            store(logits, at, power)
            summed = summed + power
        share = splat(np.float32(1) / total(summed))
        for at in range(first, first + width, LANES):
            store(logits, at, load(logits, at) * share)


@kernel
def overlaps(chances: np.ndarray, targets: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """(3, classes): the soft volumes of the intersection, the prediction and the target."""
    width, counts = chances.shape[1], allowed.sum(axis=1) > 0
    sums = np.zeros((3, width), np.float32)
    for n in range(len(chances)):
        if counts[targets[n]]:
            for lane in range(0, width, LANES):
                chance, wanted = load(chances, n * width + lane), load(allowed, targets[n] * width + lane)
                store(sums, lane, load(sums, lane) + chance * wanted)
                store(sums, width + lane, load(sums, width + lane) + chance)
                store(sums, 2 * width + lane, load(sums, 2 * width + lane) + wanted)
    return sums


@kernel
def logit_gradient(
    chances: np.ndarray,
    targets: np.ndarray,
    allowed: np.ndarray,
    everywhere: np.ndarray,
    inside: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Replace `chances` by the gradient, at their logits, of a cross-entropy with `weights` for each target, plus a
    loss whose slope in each class's chance is `everywhere`, and `inside` more where the class is allowed.
    """
    width = chances.shape[1]
    for n in range(len(chances)):
        first, row, weight = n * width, targets[n] * width, weights[targets[n]]
        right, mean = splat(0), splat(0)
        for lane in range(0, width, LANES):
            chance, wanted = load(chances, first + lane), load(allowed, row + lane)
            right = right + chance * wanted
            mean = mean + chance * (load(everywhere, lane) + wanted * load(inside, lane))
        offset, pull = splat(weight - total(mean)), splat(weight / total(right))
        for lane in range(0, width, LANES):
            slope = load(everywhere, lane) + offset + load(allowed, row + lane) * (load(inside, lane) - pull)
            store(chances, first + lane, where_positive(splat(weight), load(chances, first + lane) * slope))
