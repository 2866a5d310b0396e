"""Comparing two label maps on one grid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from anatomark.geometry import Grid, LabelMap
from anatomark.geometry.overlap import dice
from anatomark.io.masks import split_masks

Measures = tuple[float, float, float, float, float]


@dataclass(frozen=True, eq=False)
class MaskPair:
    """One structure's whole `truth` and `predicted` masks on `grid`, a box that holds both, less what is `ignored`."""

    truth: np.ndarray
    predicted: np.ndarray
    ignored: np.ndarray | None
    grid: Grid

    def measures(self) -> Measures:
        """Dice, the mean and 95th-percentile surface distance (mm), and both volumes (mm^3)."""
        sizes = np.count_nonzero(self.truth), np.count_nonzero(self.predicted)
        overlap = dice(self.truth, self.predicted) if sizes[0] else np.nan
        distances = self.surface_distances()[1] if all(sizes) else np.array([np.nan])
        volumes = sizes[0] * self.grid.voxel_volume, sizes[1] * self.grid.voxel_volume
        return overlap, float(distances.mean()), float(np.percentile(distances, 95)), *volumes

    def surface_distances(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres (n, 3) of both masks' surface voxels, and how far each is from the other surface, in mm."""
        masks = self.predicted, self.truth
        surfaces = [_surface(mask) for mask in masks]
        if self.ignored is not None:
            # Where the ignored voxels cut them, the two would agree by that alone.
            drawn = [_surface(mask | self.ignored) & mask for mask in masks]
            surfaces = drawn if all(each.any() for each in drawn) else surfaces
        points = [self.grid.to_world(np.argwhere(each.T)[:, ::-1]) for each in surfaces]
        trees = [KDTree(own, leafsize=32, balanced_tree=False) for own in reversed(points)]
        return np.vstack(points), np.concatenate([tree.query(own)[0] for tree, own in zip(trees, points, strict=True)])


def mask_pairs(
    truth: LabelMap, predicted: LabelMap | None, values: Mapping[int, int | None]
) -> Iterator[tuple[int, MaskPair]]:
    """A pair for each true label that either has. `values` gives the predicted label for each true one."""
    true_masks, predicted_masks = split_masks(truth), split_masks(predicted) if predicted else {}
    for label, own in values.items():
        masks = true_masks.get(label), predicted_masks.get(own or 0)
        if not (boxes := [mask.box for mask in masks if mask]):
            continue
        # The spare voxel shows whether what lies beside a mask is ignored.
        box = tuple(
            slice(max(min(part.start for part in axis) - 1, 0), min(max(part.stop for part in axis) + 1, side))
            for side, *axis in zip(truth.grid.shape, *boxes, strict=True)
        )
        grid, ignored = truth.grid.cropped(box), None if truth.ignored is None else truth.ignored[box]
        a, b = (mask.within(box) if mask else np.zeros(grid.shape, bool, order="F") for mask in masks)
        if ignored is not None:
            a, b = a & ~ignored, b & ~ignored
        if a.any() or b.any():
            yield label, MaskPair(a, b, ignored, grid)


def _surface(mask: np.ndarray) -> np.ndarray:
    """The voxels of `mask` with a face that is not against another."""
    inner, core = np.zeros_like(mask), (slice(1, -1),) * 3
    inner[core] = mask[core]
    for axis in range(3):
        for side in (slice(None, -2), slice(2, None)):
            inner[core] &= mask[(*core[:axis], side, *core[axis + 1 :])]
    inner ^= mask
    return inner
