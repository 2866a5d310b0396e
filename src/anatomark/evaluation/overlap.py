"""Comparing two label maps on one grid."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.spatial import KDTree

from anatomark.geometry import Grid
from anatomark.geometry.overlap import dice
from anatomark.io.label_arrays import label_boxes

Measures = tuple[float, float, float, float, float]


def compare_labels(
    truth: np.ndarray, predicted: np.ndarray, grid: Grid, values: Mapping[int, int | None]
) -> Iterator[tuple[int, Measures]]:
    """For each true label that either has: Dice, mean and 95th-percentile distance (mm), and both volumes (mm^3).

    `values` gives the predicted label for each true one. Distances run between the centres of surface voxels, from each
    surface to the other, and are pooled.
    """
    true_boxes, predicted_boxes = label_boxes(truth), label_boxes(predicted)
    for label, own in values.items():
        boxes = [box for box in (true_boxes.get(label), predicted_boxes.get(own or 0)) if box]
        if not boxes:
            continue
        box = tuple(slice(min(s.start for s in axis), max(s.stop for s in axis)) for axis in zip(*boxes, strict=True))
        a, b = truth[box] == label, predicted[box] == (own or -1)
        sizes = np.count_nonzero(a), np.count_nonzero(b)
        overlap = dice(a, b) if sizes[0] else np.nan
        distances = _surface_distances(a, b, grid.axes) if all(sizes) else np.array([np.nan])
        volumes = sizes[0] * grid.voxel_volume, sizes[1] * grid.voxel_volume
        yield label, (overlap, float(distances.mean()), float(np.percentile(distances, 95)), *volumes)


def _surface(mask: np.ndarray) -> np.ndarray:
    """The voxels of `mask` with a face that is not against another."""
    inner, core = np.zeros_like(mask), (slice(1, -1),) * 3
    inner[core] = mask[core]
    for axis in range(3):
        for side in (slice(None, -2), slice(2, None)):
            inner[core] &= mask[(*core[:axis], side, *core[axis + 1 :])]
    inner ^= mask
    return inner


def _surface_distances(a: np.ndarray, b: np.ndarray, axes: np.ndarray) -> np.ndarray:
    points = [np.argwhere(_surface(mask).T)[:, ::-1] @ axes.T for mask in (a, b)]
    trees = [KDTree(own, leafsize=32, balanced_tree=False) for own in points]
    return np.concatenate([trees[0].query(points[1])[0], trees[1].query(points[0])[0]])
