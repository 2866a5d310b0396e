"""The rotation-invariant descriptor of joint dictionary learning: 12 x 12 bins of gradient direction."""

import numpy as np

from anatomark.geometry.sampling import box_pattern
from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError

BINS = 12
# A mean gradient below this share of the values themselves is rounding error.
_FLAT = np.float32(1e-5)
_TINY = np.float32(1e-30)
_PEAK_REFINEMENTS = 2


def describe(boxes: np.ndarray, *, projected: bool = False) -> np.ndarray:
    """(n, 144) unit-length histograms of the gradient directions in `boxes` (n, side, side, side); zero if flat.

    Directions are taken in the box's own frame: the first axis is the commonest direction, and the second is the
    commonest at right angles to it. Rows of the 12 x 12 are equal steps along the third axis and columns are equal
    angles around it, so all bins have the same solid angle. With `projected`, the second axis is instead the commonest
    direction of all gradients' parts across the first, as in the dictionaries of release 0.1.

    >>> ramp = np.indices((5, 5, 5))[0]
    >>> np.allclose(describe(ramp[None]), describe(ramp.T[None]))
    True
    """
    boxes = np.ascontiguousarray(boxes, dtype=np.float32)
    if boxes.ndim != 4 or len(set(boxes.shape[1:])) != 1 or boxes.shape[1] < 2:
        raise AnatomarkError(f"boxes must have the shape (n, side, side, side), side 2 or more, not {boxes.shape}")
    cells = boxes.shape[1] - 1
    # A round window keeps the corners, which a rotation moves out of the box, from counting much.
    window = np.exp(-4 * (box_pattern(cells, cells, cells) ** 2).sum(axis=1) / cells**2)
    histograms = np.zeros((len(boxes), BINS * BINS), np.float32)
    _describe(boxes, (window / window.sum()).astype(np.float32), bool(projected), histograms)
    return histograms


@kernel
def _describe(boxes: np.ndarray, window: np.ndarray, projected: bool, histograms: np.ndarray) -> None:
    count = len(window)
    gradients, across = np.empty((3, count), np.float32), np.empty((3, count), np.float32)
    scratch = np.empty((4, count), np.float32)
    first, second = np.empty(3, np.float32), np.empty(3, np.float32)
    for n in range(len(boxes)):
        if not _gradients(boxes[n], window, gradients):
            continue
        _commonest_direction(gradients, scratch, first)
        for m in range(count):
            along = first[0] * gradients[0, m] + first[1] * gradients[1, m] + first[2] * gradients[2, m]
            for x in range(3):
                across[x, m] = gradients[x, m] - along * first[x]
        if not projected:
            _weigh_by_nearness(across, gradients, scratch[0])
        _commonest_direction(across, scratch, second)
        _bin(gradients, first, second, scratch, histograms[n])


@kernel
def _gradients(box: np.ndarray, window: np.ndarray, out: np.ndarray) -> bool:
    """The windowed gradient in each cell of eight samples, at a total size of one; False if the box is flat."""
    cells = len(box) - 1
    m = 0
    for i in range(cells):
        for j in range(cells):
            for k in range(cells):
                # The differences along the cell's four diagonals.
                a, b = box[i + 1, j + 1, k + 1] - box[i, j, k], box[i + 1, j + 1, k] - box[i, j, k + 1]
                c, d = box[i + 1, j, k + 1] - box[i, j + 1, k], box[i + 1, j, k] - box[i, j + 1, k + 1]
                out[0, m], out[1, m], out[2, m] = a + b + c + d, a + b - c - d, a - b + c - d
                m += 1
    total = np.float32(0)
    for m in range(len(window)):
        total += window[m] * (abs(out[0, m]) + abs(out[1, m]) + abs(out[2, m]))
    if not _FLAT * abs(box[0, 0, 0]) < total < np.inf:
        return False
    for x in range(3):
        for m in range(len(window)):
            out[x, m] *= window[m] / total
    return True


@kernel
def _vote(cosine: np.float32) -> np.float32:
    """A bell over the angle between two directions, at half height 23 degrees out."""
    bell = max(cosine, np.float32(0))
    bell *= bell
    bell *= bell
    return bell * bell


@kernel
def _weigh_by_nearness(across: np.ndarray, gradients: np.ndarray, weights: np.ndarray) -> None:
    """Scale each gradient's part `across` the first axis, so that on that great circle it votes as the gradient does.

    The bell is a power of the cosine, so it is the bell within the circle times the bell of the angle to the circle.
    """
    for m in range(len(weights)):
        part = across[0, m] ** 2 + across[1, m] ** 2 + across[2, m] ** 2
        whole = gradients[0, m] ** 2 + gradients[1, m] ** 2 + gradients[2, m] ** 2
        cosine = np.sqrt(max(part / (whole + _TINY), _FLAT))
        weights[m] = _vote(cosine) / cosine
    scale = np.float32(1) / weights.max()  # or the squares would underflow at a clean edge
    for x in range(3):
        for m in range(len(weights)):
            across[x, m] *= scale * weights[m]


@kernel
def _commonest_direction(vectors: np.ndarray, scratch: np.ndarray, peak: np.ndarray) -> None:
    """The maximum of the length-weighted histogram of `vectors` (3, n).

    A bin is centred on every vector, since fixed bins would tie the answer to the box's axes.
    """
    count = vectors.shape[1]
    x, y, z, lengths = scratch[0], scratch[1], scratch[2], scratch[3]
    for m in range(count):
        lengths[m] = np.sqrt(vectors[0, m] ** 2 + vectors[1, m] ** 2 + vectors[2, m] ** 2 + _TINY)
    for axis in range(3):
        for m in range(count):
            scratch[axis, m] = vectors[axis, m] / lengths[m]
    best, most = 0, np.float32(-1)
    for centre in range(count):
        votes = np.float32(0)
        for m in range(count):
            votes += lengths[m] * _vote(x[centre] * x[m] + y[centre] * y[m] + z[centre] * z[m])
        if votes > most:
            best, most = centre, votes
    a, b, c = x[best], y[best], z[best]
    for _ in range(_PEAK_REFINEMENTS):
        sum_x = sum_y = sum_z = np.float32(0)
        for m in range(count):
            weight = lengths[m] * _vote(a * x[m] + b * y[m] + c * z[m])
            sum_x, sum_y, sum_z = sum_x + weight * x[m], sum_y + weight * y[m], sum_z + weight * z[m]
        length = np.sqrt(sum_x**2 + sum_y**2 + sum_z**2 + _TINY)
        a, b, c = sum_x / length, sum_y / length, sum_z / length
    peak[0], peak[1], peak[2] = a, b, c


@kernel
def _angle(y: np.float32, x: np.float32) -> np.float32:
    """arctan2 to within 0.1 degrees, in a form that vectorises."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + _TINY)
    angle = ratio * (
        np.float32(np.pi / 4) + (np.float32(1) - ratio) * (np.float32(0.2447) + np.float32(0.0663) * ratio)
    )
    angle = np.float32(np.pi / 2) - angle if abs(y) > abs(x) else angle
    angle = np.float32(np.pi) - angle if x < 0 else angle
    return -angle if y < 0 else angle


@kernel
def _bin(gradients: np.ndarray, first: np.ndarray, second: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """Share each gradient's length among the four nearest bins, and scale the histogram to unit length."""
    a0, a1, a2 = first[0], first[1], first[2]
    # Across a perfect edge `second` is rounding error, and may point anywhere.
    overlap = a0 * second[0] + a1 * second[1] + a2 * second[2]
    b0, b1, b2 = second[0] - overlap * a0, second[1] - overlap * a1, second[2] - overlap * a2
    c0, c1, c2 = a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0
    half, last = np.float32(BINS / 2), np.float32(BINS - 1)
    rows, columns, lengths = scratch[0], scratch[1], scratch[2]
    for m in range(len(lengths)):
        x, y, z = gradients[0, m], gradients[1, m], gradients[2, m]
        length = np.sqrt(x * x + y * y + z * z + _TINY)
        height = (c0 * x + c1 * y + c2 * z) / length
        lengths[m] = length
        rows[m] = min(max(half * height + last / np.float32(2), np.float32(0)), last)
        columns[m] = half + half / np.float32(np.pi) * _angle(b0 * x + b1 * y + b2 * z, a0 * x + a1 * y + a2 * z)
    for m in range(len(lengths)):
        row, column = min(np.uint32(rows[m]), np.uint32(BINS - 2)), min(np.uint32(columns[m]), np.uint32(BINS - 1))
        upper, right = lengths[m] * (rows[m] - np.float32(row)), columns[m] - np.float32(column)
        lower, left = lengths[m] - upper, np.float32(1) - right
        here = np.uint32(row * BINS + column)
        beside = np.uint32(row * BINS + (column + 1 if column < BINS - 1 else 0))
        out[here] += lower * left
        out[beside] += lower * right
        out[np.uint32(here + BINS)] += upper * left
        out[np.uint32(beside + BINS)] += upper * right
    energy = np.float32(0)
    for m in range(len(out)):
        energy += out[m] * out[m]
    scale = np.float32(1) / np.sqrt(energy)
    for m in range(len(out)):
        out[m] *= scale
