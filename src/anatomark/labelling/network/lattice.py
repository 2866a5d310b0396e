"""The voxels that the network works on, and how they are laid in a scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

import numpy as np

from anatomark.geometry import Grid
from anatomark.runtime.registry import stored

_THICK = 2.0  # slices this many voxels apart slip against each other, and are never interpolated in training
_VOXELS_A_THICKNESS = 10  # of the thinnest structure; finer voxels add work and no accuracy
_MOST_VOXELS, _MOST_VOXELS_IN_THE_BOX = 2e6, 6e6  # in a usual anatomy, and in the box that holds them all
_FEWEST_SLICES = 12  # in the anatomy, for cells to join two of them


@stored("lattice")
@dataclass(frozen=True, eq=False)
class Lattice:
    """The columns of `axes` are the directions of the slices, rows and columns in the anatomy's axes, and `steps` the
    voxel's sides in mm. `box` (2, 3) holds every structure, in mm from the anatomy's centre along its axes.

    A cell of level n has `folds[n]` voxels, and is one voxel of level n + 1.
    """

    axes: np.ndarray
    steps: np.ndarray
    folds: np.ndarray
    box: np.ndarray
    thick: bool
    # Interpolation blurs, so a scan keeps its own voxels where they differ no more than augmentation makes them.
    kept_degrees: float = 20
    kept_ratio: float = 1.15
    kept_slice_ratio: float = 2.0

    @classmethod
    def plan(
        cls,
        grids: Sequence[Grid],
        rotations: Sequence[np.ndarray],
        boxes: np.ndarray,
        thickness: float,
        levels: int,
    ) -> "Lattice":
        """From each case's grid, anatomical axes and (2, 3) box, and the thinnest structure's `thickness` in mm."""
        own = [rotation.T @ grid.axes for grid, rotation in zip(grids, rotations, strict=True)]
        thick = bool(np.median([grid.spacing.max() / grid.spacing.min() for grid in grids]) > _THICK)
        first = own[0][:, np.argsort(-grids[0].spacing.round(3), kind="stable")]
        matched = np.array([_matched(axes, first, thick) for axes in own])
        spacings = np.linalg.norm(matched, axis=1)
        axes, steps = _orthonormal((matched / spacings[:, None]).sum(axis=0)), np.median(spacings, axis=0)
        steps[1:] = steps[1:].mean()
        box, size = (
            np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)]),
            np.median(np.ptp(boxes, axis=1), axis=0),
        )
        box += np.outer([-1, 1], 0.08 * size + 0.04 * size.mean())
        least = max(thickness / _VOXELS_A_THICKNESS, steps.min())
        largest_voxel = max(size.prod() / _MOST_VOXELS, np.ptp(box, axis=0).prod() / _MOST_VOXELS_IN_THE_BOX)
        while np.maximum(steps, least).prod() < largest_voxel:
            least *= 1.05
        steps = np.where(least > 1.25 * steps, least, steps)
        folds, voxel = [], steps
        for _ in range(levels):
            joins = voxel[0] <= 1.8 * voxel[1] and np.abs(axes[:, 0]) @ size >= _FEWEST_SLICES * voxel[0]
            folds.append([1 + joins, 2, 2])
            voxel = voxel * folds[-1]
        return cls(axes, steps, np.array(folds), box, bool(thick and steps[0] > _THICK * steps[1]))

    @cached_property
    def scales(self) -> np.ndarray:
        """(levels + 1, 3): the finest voxels in a voxel of each level, and last in a cell of the coarsest."""
        return np.cumprod([[1, 1, 1], *self.folds], axis=0)

    def voxel_axes(self, grid: Grid, rotation: np.ndarray) -> np.ndarray:
        """(3, 3): the finest voxel's edges in the world, for a scan on `grid` whose anatomy has these axes."""
        wanted = rotation @ self.axes
        sliced = self.thick and grid.spacing.max() > _THICK * grid.spacing.min()
        own = _matched(grid.axes, wanted, sliced)
        spacing = np.linalg.norm(own, axis=0)
        directions = own / spacing
        if np.einsum("ij,ij->j", directions, wanted).min() < np.cos(np.radians(self.kept_degrees)):
            normal = np.linalg.inv(directions)[0]
            if not sliced or normal @ wanted[:, 0] < 0.5:
                return wanted * self.steps
            in_plane = wanted[:, 1:] - np.outer(normal, normal @ wanted[:, 1:]) / (normal @ normal)
            directions[:, 1:] = _orthonormal(in_plane)
        ratios = [self.kept_slice_ratio if self.thick else self.kept_ratio, self.kept_ratio, self.kept_ratio]
        return directions * np.where(np.abs(np.log(spacing / self.steps)) <= np.log(ratios) + 1e-3, spacing, self.steps)

    def covering(self, grid: Grid, rotation: np.ndarray, centre: np.ndarray, spare: np.ndarray | int = 0) -> Grid:
        """The finest voxels of the part of `box` around `centre` that the scan shows; at least one.

        `spare` (2, 3) widens it by so many voxels before and after.
        """
        origin = grid.to_world(np.clip(np.rint(grid.to_index(centre)), 0, np.array(grid.shape) - 1))
        unit = Grid.from_axes((1, 1, 1), self.voxel_axes(grid, rotation), origin)
        box, view = (
            unit.to_index(centre + np.array(list(product(*self.box.T))) @ rotation.T),
            unit.to_index(grid.corners),
        )
        first, last = np.floor(view.min(axis=0) + 0.501), np.ceil(view.max(axis=0) - 0.501)
        low, high = np.clip(
            np.rint([box.min(axis=0), box.max(axis=0)]) + spare * np.array([[-1], [1]]), first, np.maximum(first, last)
        )
        return Grid.from_axes(tuple(high - low + 1), unit.axes, unit.to_world(low))


def _matched(axes: np.ndarray, wanted: np.ndarray, thickest_first: bool) -> np.ndarray:
    """The columns of `axes`, in the order and with the signs that bring them closest to those of `wanted`."""
    lengths = np.linalg.norm(axes, axis=0)
    cosines = (wanted / np.linalg.norm(wanted, axis=0)).T @ axes / lengths
    orders = [list(order) for order in permutations(range(3)) if not thickest_first or order[0] == lengths.argmax()]
    order = max(orders, key=lambda order: np.abs(cosines[range(3), order]).sum())
    return axes[:, order] * np.where(cosines[range(3), order] < 0, -1, 1)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(columns, full_matrices=False)
    return left @ right
