"""3 x 3 x 3 and 1 x 3 x 3 convolutions of rectified features, with a quarter of the multiplications.

Within each slice they are Winograd's F(4 x 4, 3 x 3) (Lavin and Gray 2016): a window of 6 x 6 cells becomes 36
components, each is multiplied by a matrix of its own, and the products become a tile of 4 x 4 cells. Across slices
they are direct. Features are C-ordered float32 [slice, row, column, channel], with channels in multiples of 16, and
count as zero beyond their edges. Weights are [row tap, column tap, slice tap, channel in, channel out].
"""

from typing import Any

import numpy as np

from anatomark.runtime.compiled import kernel
from anatomark.runtime.simd import (
    LANES,
    ROWS,
    aligned_empty,
    inlined,
    load,
    multiply_block,
    splat,
    store,
    where_positive,
)

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TO_COMPONENTS = np.kron(_G, _G).astype(np.float32)
TILE = 4
_ROWS_AT_ONCE = 36  # tiles: enough to reuse each matrix, and few enough to stay in the CPU's cache
_NOTHING = np.empty((0, 0, 0, 0), np.float32)


def components(weights: np.ndarray) -> np.ndarray:
    """`weights`, or a stack of them, as `convolve` takes them: [component, slice tap, channel in, channel out]."""
    stack = weights.shape[:-5]
    out = aligned_empty(*stack, 36, *weights.shape[-3:])
    np.matmul(_TO_COMPONENTS, weights.reshape(*stack, 9, -1), out=out.reshape(*stack, 36, -1))
    return out


def adjoint_components(weights: np.ndarray) -> np.ndarray:
    """The same, as `backpropagate` takes them."""
    return components(np.ascontiguousarray(weights[..., ::-1, ::-1, ::-1, :, :].swapaxes(-1, -2)))


def convolve(features: np.ndarray, matrices: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """A stack of `features` and of their state after each residual block.

    A block adds its bias, and the convolution of max(state, 0) with its `components`.
    """
    states = aligned_empty(len(matrices) + 1, *features.shape)
    _forwards(features, matrices, biases, states, _NOTHING)
    return states


def convolve_runs(
    features: np.ndarray, matrices: np.ndarray, bias: np.ndarray, runs: np.ndarray, out: np.ndarray
) -> None:
    """One block of `convolve`, written to `out` only in the `runs` of `tile_runs`.

    The first and the last slice only pad the others, and are in no run.
    """
    _convolve_runs(features, matrices, bias, runs, out, _NOTHING)


@kernel
def tile_runs(tiles: np.ndarray) -> np.ndarray:
    """(n, 4): the top, left, first slice and length of each stack of the chosen `tiles` [slice, row, column]."""
    runs, count = np.empty((np.count_nonzero(tiles), 4), np.int64), 0
    for row in range(tiles.shape[1]):
        for column in range(tiles.shape[2]):
            length = 0
            for z in range(len(tiles)):
                length += tiles[z, row, column]
                if length and (length == _ROWS_AT_ONCE or z == len(tiles) - 1 or not tiles[z + 1, row, column]):
                    runs[count] = TILE * row, TILE * column, z + 1 - length, length
                    count, length = count + 1, 0
    return runs[:count]


def backpropagate(
    gradient: np.ndarray, states: np.ndarray, adjoints: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the `gradient` at the last of `convolve`'s states: those at the first, the weights and the biases."""
    passed, sums = aligned_empty(2, *gradient.shape), aligned_empty(*adjoints.shape[1:])
    flipped, of_biases = _backwards(gradient, states, adjoints, passed, sums)
    flipped = flipped.reshape(-1, 3, 3, *adjoints.shape[2:])
    return passed[0], flipped[:, ::-1, ::-1, ::-1].swapaxes(4, 5), of_biases


# All blocks run in one call, since threads queue for the interpreter after each.
@kernel
def _forwards(
    features: np.ndarray, matrices: np.ndarray, biases: np.ndarray, states: np.ndarray, nothing: np.ndarray
) -> None:
    for at in range(0, features.size, LANES):
        store(states, at, load(features, at))
    for n in range(len(matrices)):
        _convolve(states[n], matrices[n], biases[n], states[n], states[n + 1], nothing, nothing)


@kernel
def _backwards(
    gradient: np.ndarray, states: np.ndarray, adjoints: np.ndarray, passed: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    blocks, width = len(adjoints), gradient.shape[3]
    flipped, of_biases = np.empty((blocks, 9, sums.size // 36), np.float32), np.empty((blocks, width), np.float32)
    no_bias, ones = np.zeros(width, np.float32), np.ones(gradient.size // width, np.float32)
    for n in range(blocks - 1, -1, -1):
        np.dot(ones, gradient.reshape(-1, width), of_biases[n])
        _convolve(gradient, adjoints[n], no_bias, gradient, passed[n % 2], states[n], sums)
        np.dot(_TO_COMPONENTS.T, sums.reshape(36, -1), flipped[n])
        gradient = passed[n % 2]
    return flipped, of_biases


@kernel
def _convolve(
    source: np.ndarray,
    matrices: np.ndarray,
    bias: np.ndarray,
    onto: np.ndarray,
    out: np.ndarray,
    gate: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Forwards, `source` is rectified. Backwards, the output passes where `gate` is positive, and `sums` gets the
    components of the weights' gradient, which are products of the same windows with the tiles of `gate`.
    """
    slices, height, width, inputs = source.shape
    taps, outputs, backwards = matrices.shape[1], matrices.shape[3], gate.size > 0
    across = (width + 3) // 4
    tiles = (height + 3) // 4 * across
    # A tile's slices lie in successive rows, so the three that an output needs are one run of memory.
    pad = taps // 2
    period = slices + pad
    group = min(max(_ROWS_AT_ONCE // period, 1), tiles)
    most = (group * period + ROWS - 1) // ROWS * ROWS
    # The odd vector keeps the components from sharing cache sets.
    in_stride, out_stride, terms = (most + 2) * inputs + LANES, most * outputs + LANES, taps * inputs
    windows, products = np.zeros(36 * in_stride, np.float32), np.empty(36 * out_stride, np.float32)
    gates, scratch = np.zeros(36 * out_stride if backwards else 0, np.float32), np.empty(36 * LANES, np.float32)
    for first in range(0, tiles, group):
        count = min(group, tiles - first)
        rows = count * period - pad
        for n in range(count):
            top, left = 4 * ((first + n) // across), 4 * ((first + n) % across)
            _spread_windows(source, top, left, not backwards, windows, (n * period + pad) * inputs, in_stride, scratch)
            if backwards:
                _spread_tiles(gate, top, left, gates, n * period * outputs, out_stride, scratch)
        for part in range(36):
            a, b, c = part * in_stride, part * terms * outputs, part * out_stride
            for lane in range(0, outputs, LANES):
                for row in range(0, rows, ROWS):
                    to = (c + row * outputs + lane, outputs)
                    multiply_block(
                        windows,
                        (a + row * inputs, inputs, 1),
                        matrices,
                        (b + lane, outputs),
                        products,
                        to,
                        terms,
                        False,
                    )
                for term in range(0, terms if backwards else 0, ROWS):
                    to = (b + term * outputs + lane, outputs)
                    multiply_block(
                        windows, (a + term, 1, inputs), gates, (c + lane, outputs), sums, to, rows, first > 0
                    )
        for n in range(count):
            top, left = 4 * ((first + n) // across), 4 * ((first + n) % across)
            _gather_tiles(products, n * period * outputs, out_stride, bias, gate, onto, out, top, left, scratch)


@kernel
def _convolve_runs(
    source: np.ndarray, matrices: np.ndarray, bias: np.ndarray, runs: np.ndarray, out: np.ndarray, no_gate: np.ndarray
) -> None:
    _, taps, inputs, outputs = matrices.shape
    pad, most = taps // 2, _ROWS_AT_ONCE + 2 * ROWS
    in_stride, out_stride, terms = (most + 2) * inputs + LANES, most * outputs + LANES, taps * inputs
    windows, products = np.zeros(36 * in_stride, np.float32), np.empty(36 * out_stride, np.float32)
    scratch, first, rows = np.empty(36 * LANES, np.float32), 0, 0
    for n in range(len(runs)):
        top, left, z, length = runs[n]
        _spread_windows(source[z - pad : z + length + pad], top, left, True, windows, rows * inputs, in_stride, scratch)
        rows += length + 2 * pad
        if n + 1 < len(runs) and rows + runs[n + 1, 3] <= most - ROWS:
            continue
        for part in range(36):
            for lane in range(0, outputs, LANES):
                by = (part * terms * outputs + lane, outputs)
                for row in range(0, rows - 2 * pad, ROWS):
                    of, to = part * in_stride + row * inputs, part * out_stride + row * outputs + lane
                    multiply_block(windows, (of, inputs, 1), matrices, by, products, (to, outputs), terms, False)
        rows = 0
        for top, left, z, length in runs[first : n + 1]:
            onto, own = source[z : z + length], out[z : z + length]
            _gather_tiles(products, rows * outputs, out_stride, bias, no_gate, onto, own, top, left, scratch)
            rows += length + 2 * pad
        first, rows = n + 1, 0


@kernel
def _spread_windows(
    source: np.ndarray,
    top: int,
    left: int,
    rectifies: bool,
    out: np.ndarray,
    first: int,
    stride: int,
    scratch: np.ndarray,
) -> None:
    """The components of the window around one tile, in every slice."""
    slices, height, width, channels = source.shape
    zero, line = splat(0), width * channels
    for z in range(slices):
        for lane in range(0, channels, LANES):
            for i in range(6):
                d0 = d1 = d2 = d3 = d4 = d5 = zero
                if 0 <= top + i - 1 < height:
                    at = (z * height + top + i - 1) * line + left * channels + lane
                    d0 = load(source, at - channels) if left > 0 else zero
                    d1 = load(source, at)
                    d2 = load(source, at + channels) if left + 1 < width else zero
                    d3 = load(source, at + 2 * channels) if left + 2 < width else zero
                    d4 = load(source, at + 3 * channels) if left + 3 < width else zero
                    d5 = load(source, at + 4 * channels) if left + 4 < width else zero
                    if rectifies:
                        d0, d1, d2 = where_positive(d0, d0), where_positive(d1, d1), where_positive(d2, d2)
                        d3, d4, d5 = where_positive(d3, d3), where_positive(d4, d4), where_positive(d5, d5)
                _put(scratch, i * LANES, 6 * LANES, _from_window(d0, d1, d2, d3, d4, d5))
            for j in range(6):
                d0, d1, d2, d3, d4, d5 = _get(scratch, 6 * j * LANES, LANES)
                _put(out, first + j * stride + z * channels + lane, 6 * stride, _from_window(d0, d1, d2, d3, d4, d5))


@kernel
def _spread_tiles(
    source: np.ndarray, top: int, left: int, out: np.ndarray, first: int, stride: int, scratch: np.ndarray
) -> None:
    """The transpose of `_gather_tiles`, on one rectified tile in every slice."""
    slices, height, width, channels = source.shape
    zero = splat(0)
    for z in range(slices):
        for lane in range(0, channels, LANES):
            for i in range(4):
                d0 = d1 = d2 = d3 = zero
                if top + i < height:
                    at = ((z * height + top + i) * width + left) * channels + lane
                    d0 = load(source, at)
                    d1 = load(source, at + channels) if left + 1 < width else zero
                    d2 = load(source, at + 2 * channels) if left + 2 < width else zero
                    d3 = load(source, at + 3 * channels) if left + 3 < width else zero
                d0, d1 = where_positive(d0, d0), where_positive(d1, d1)
                _put(scratch, i * LANES, 6 * LANES, _from_tile(d0, d1, where_positive(d2, d2), where_positive(d3, d3)))
            for j in range(6):
                d0, d1, d2, d3, _, _ = _get(scratch, 6 * j * LANES, LANES)
                _put(out, first + j * stride + z * channels + lane, 6 * stride, _from_tile(d0, d1, d2, d3))


@kernel
def _gather_tiles(
    products: np.ndarray,
    first: int,
    stride: int,
    bias: np.ndarray,
    gate: np.ndarray,
    onto: np.ndarray,
    out: np.ndarray,
    top: int,
    left: int,
    scratch: np.ndarray,
) -> None:
    """One tile of the output in every slice, from its components."""
    slices, height, width, channels = out.shape
    gates = gate.size > 0
    for z in range(slices):
        for lane in range(0, channels, LANES):
            for j in range(6):
                cells = _to_tile(_get(products, first + j * stride + z * channels + lane, 6 * stride))
                for i in range(4):
                    store(scratch, (6 * i + j) * LANES, cells[i])
            for i in range(min(4, height - top)):
                cells = _to_tile(_get(scratch, 6 * i * LANES, LANES))
                for j in range(4):
                    if left + j < width:
                        at = ((z * height + top + i) * width + left + j) * channels + lane
                        value = where_positive(load(gate, at), cells[j]) if gates else cells[j] + load(bias, lane)
                        store(out, at, value + load(onto, at))


@inlined
def _get(array: np.ndarray, at: int, stride: int) -> Any:
    first, second, third = load(array, at), load(array, at + stride), load(array, at + 2 * stride)
    return (
        first,
        second,
        third,
        load(array, at + 3 * stride),
        load(array, at + 4 * stride),
        load(array, at + 5 * stride),
    )


@inlined
def _put(array: np.ndarray, at: int, stride: int, vectors: Any) -> None:
    for n in range(6):
        store(array, at + n * stride, vectors[n])


@inlined
def _from_window(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> Any:
    """Lavin and Gray's B', along one axis."""
    two, four = splat(2), splat(4)
    even, odd, wide_even, wide_odd = d4 - four * d2, d3 - four * d1, d4 - d2, d3 - d1
    first, last = four * (d0 - d2) + wide_even, d5 - d3 - four * wide_odd
    return first, even + odd, even - odd, wide_even + two * wide_odd, wide_even - two * wide_odd, last


@inlined
def _to_tile(m: Any) -> Any:
    """A', along one axis."""
    near_sum, near_gap, far_sum, far_gap = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + near_sum + far_sum,
        near_gap + splat(2) * far_gap,
        near_sum + splat(4) * far_sum,
        near_gap + splat(8) * far_gap + m[5],
    )


@inlined
def _from_tile(d0: Any, d1: Any, d2: Any, d3: Any) -> Any:
    """A, along one axis."""
    two, four = splat(2), splat(4)
    even, odd, wide_even, wide_odd = d0 + d2, d1 + d3, d0 + four * d2, d1 + four * d3
    return d0, even + odd, even - odd, wide_even + two * wide_odd, wide_even - two * wide_odd, d3
