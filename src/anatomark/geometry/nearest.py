"""Exact nearest neighbours among points with normals, in a tree that branches sixteen ways."""

from typing import Any

import numpy as np

from anatomark.runtime.compiled import kernel
from anatomark.runtime.simd import LANES, first_lane, inlined, lanes_above, larger, largest, load, splat

_FAR = np.float32(1e30)  # fills up a vector; its square is infinite, so it is never the closer


@kernel
def nearest(queries: np.ndarray, targets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each `chosen` column of `queries` (6, n), the closest column of `targets` (6, m). Both are float32.

    Runs of targets are skipped by the boxes of their first three rows, so it is quick for those in spatial order.
    """
    points = np.full((-(-targets.shape[1] // LANES), 6, LANES), _FAR)
    for axis in range(6):
        for t in range(targets.shape[1]):
            points[t // LANES, axis, t % LANES] = targets[axis, t]
    leaves = _boxes(points, 0, targets.shape[1])
    branches = _boxes(leaves, 3, len(points))
    found, best = np.empty(len(chosen), np.int64), 0
    for n, q in enumerate(chosen):
        place = splat(queries[0, q]), splat(queries[1, q]), splat(queries[2, q])
        normal = splat(queries[3, q]), splat(queries[4, q]), splat(queries[5, q])
        # The last answer lies close by, and so rules out most of the tree.
        first = best // LANES
        bound, best = _closer(points, first, place, normal, np.float32(-np.inf), best)
        for top in range(len(branches)):
            near_branches = lanes_above(_box_nearness(branches, top, place), splat(bound))
            while near_branches:
                branch = top * LANES + first_lane(near_branches)
                near_branches &= near_branches - 1
                nearness = _box_nearness(leaves, branch, place)
                near_leaves = lanes_above(nearness, splat(bound))
                while near_leaves:
                    leaf = branch * LANES + first_lane(near_leaves)
                    near_leaves &= near_leaves - 1
                    if leaf != first:
                        bound, best = _closer(points, leaf, place, normal, bound, best)
                        near_leaves &= lanes_above(nearness, splat(bound))
        found[n] = best
    return found


@kernel
def _boxes(children: np.ndarray, high: int, count: int) -> np.ndarray:
    """[parent, low and then high corner, lane] around each vector of `children`, whose high corners start at `high`."""
    boxes = np.full((-(-len(children) // LANES), 6, LANES), _FAR)
    for n in range(len(children)):
        for axis in range(3):
            least, most = children[n, axis, 0], children[n, high + axis, 0]
            for lane in range(1, min(LANES, count - n * LANES)):
                least, most = min(least, children[n, axis, lane]), max(most, children[n, high + axis, lane])
            boxes[n // LANES, axis, n % LANES], boxes[n // LANES, 3 + axis, n % LANES] = least, most
    return boxes


@inlined
def _box_nearness(boxes: np.ndarray, n: int, place: Any) -> Any:
    """Nearness is the negated squared distance."""
    nearness = splat(0)
    for axis in range(3):
        low, high = load(boxes, (6 * n + axis) * LANES), load(boxes, (6 * n + 3 + axis) * LANES)
        gap = larger(splat(0), larger(low - place[axis], place[axis] - high))  # in this order NaN stays NaN
        nearness = nearness - gap * gap
    return nearness


@inlined
def _closer(points: np.ndarray, leaf: int, place: Any, normal: Any, bound: Any, best: int) -> tuple[Any, int]:
    """The nearness and the index of a leaf's closest point, or `bound` and `best` if that is no closer."""
    by_place = by_normal = splat(0)
    for axis in range(3):
        gap = load(points, (6 * leaf + axis) * LANES) - place[axis]
        turn = load(points, (6 * leaf + 3 + axis) * LANES) - normal[axis]
        by_place, by_normal = by_place - gap * gap, by_normal - turn * turn
    nearness = by_place + by_normal
    if not lanes_above(nearness, splat(bound)):
        return bound, best
    top = largest(nearness)
    return top, leaf * LANES + first_lane(~lanes_above(splat(top), nearness))
