"""The surface of a mask or a field, between its voxels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.cloud import Cloud, spatial_order
from anatomark.geometry.components import Components
from anatomark.geometry.raster import box_of
from anatomark.runtime.compiled import kernel

# A surface with more of its area on the scan's edge says little of the structure's size. A long bone's shaft has 1%.
TRUNCATED_SHARE = 0.004
_BLUR = 0.1  # each neighbour's share along an axis: the most at which a lone voxel still lies inside
_LEAST_MARGIN = 0.12  # of a mask's values from the surface's level, so that specks and threads keep some width


@dataclass(frozen=True, eq=False)
class Isosurface:
    """The zero level of `field`, which is positive inside. A negative border closes it at the voxels' outer faces.

    `view` is the grid of the whole scan. The surface is cut where it lies on that grid's edge.
    """

    field: Volume
    view: Grid

    @classmethod
    def of(cls, target: Volume, view: Grid | None = None) -> "Isosurface | None":
        """`target` is a mask of booleans or integers, or a field of floats. None if nothing in it is positive."""
        view, target = view or target.grid, target.canonical()
        inside = target.array > 0
        if not inside.any():
            return None
        box = box_of(inside, 2)
        grid = target.grid.cropped(box)
        if target.array.dtype.kind == "f":
            values = np.nan_to_num(
                np.pad(np.array(target.array[box], np.float32, order="C"), 1, "edge"), copy=False, nan=-1e-6
            )
        else:
            values = _blurred(np.pad(np.ascontiguousarray(inside[box]), 2, "edge").view(np.uint8))
        for axis in range(3):
            faces = values.swapaxes(0, axis)
            faces[[0, -1]] = -np.abs(faces[[0, -1]])
        return cls(Volume(values, Grid.from_axes(values.shape, grid.axes, grid.to_world(np.full(3, -1)))), view)

    @cached_property
    def components(self) -> Components:
        return Components.of(self.field.array > 0)

    @cached_property
    def voxel(self) -> float:
        """The side of a cube as large as a voxel, in mm."""
        return float(np.cbrt(self.field.grid.voxel_volume))

    @property
    def volume(self) -> float:
        """Of the voxels inside, in mm^3."""
        return float(self.components.sizes[self.components.solid].sum() * self.field.grid.voxel_volume)

    @cached_property
    def _crossings(self) -> tuple[Cloud, np.ndarray]:
        grid = self.field.grid
        points, normals, areas, sides = _crossings(self.field.array, grid.index_to_world, grid.world_to_index)
        order = spatial_order(points)
        return Cloud(points, normals, areas * grid.voxel_volume)[order], sides.take(order, 0)

    @property
    def cloud(self) -> Cloud:
        """A point between each two neighbouring voxels of which one is inside."""
        return self._crossings[0]

    @cached_property
    def owners(self) -> np.ndarray:
        """For each point of `cloud`, the component that it bounds: a cavity, or else a piece."""
        if len(self.components.sizes) == 2:
            return np.ones(len(self.cloud), np.int32)
        sides = self.components.at(self._crossings[1])
        return np.where(sides[:, 1] > 0, sides[:, 1], sides[:, 0])

    @cached_property
    def is_cut(self) -> bool:
        """Whether it may reach the scan's edge."""
        return not self.view.contains(self.field.grid.corners).all()

    @cached_property
    def shown(self) -> np.ndarray:
        """Whether each point of `cloud` is the structure's own, and not on the scan's edge."""
        return self.seen(self.cloud.points) if self.is_cut else np.ones(len(self.cloud), bool)

    def seen(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is within the scan, and not on its edge."""
        return self.view.contains(points, margin=0.1)

    def heights(self, mesh: Mesh, reach: float) -> np.ndarray:
        """How far along its normal each vertex's nearest way out of the surface lies; NaN if not within `reach` mm."""
        grid = self.field.grid
        directions = mesh.normals @ (reach * grid.world_to_index[:3, :3].T)
        steps = int(np.clip(np.ceil(2 * reach / grid.spacing.min()), 3, 12))
        return reach * _exits(self.field.array, grid.to_index(mesh.vertices), directions, steps)


@kernel
def _blurred(mask: np.ndarray) -> np.ndarray:
    """The field of a mask of zeros and ones, without its outermost voxels."""
    side, middle = np.float32(_BLUR), np.float32(1 - 2 * _BLUR)
    margin, half = np.float32(_LEAST_MARGIN), np.float32(0.5)
    field = np.empty((mask.shape[0] - 2, mask.shape[1] - 2, mask.shape[2] - 2), np.float32)
    plane, line = np.empty(mask.shape[1:], np.float32), np.empty(mask.shape[2], np.float32)
    for i in range(len(field)):
        for j in range(mask.shape[1]):
            for k in range(mask.shape[2]):
                around = np.float32(mask[i, j, k]) + np.float32(mask[i + 2, j, k])
                plane[j, k] = middle * np.float32(mask[i + 1, j, k]) + side * around
        for j in range(field.shape[1]):
            for k in range(len(line)):
                line[k] = middle * plane[j + 1, k] + side * (plane[j, k] + plane[j + 2, k])
            for k in range(field.shape[2]):
                value = middle * line[k + 1] + side * (line[k] + line[k + 2]) - half
                field[i, j, k] = max(value, margin) if value > 0 else min(value, -margin)
    return field


@kernel
def _crossings(
    field: np.ndarray, index_to_world: np.ndarray, world_to_index: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Points, normals, areas for a voxel of unit volume, and the flat indices of the inner and the outer voxel."""
    flat, strides = field.reshape(-1), (field.shape[1] * field.shape[2], field.shape[2], 1)
    count = 0
    for stride in strides:
        before, after = flat[:-stride], flat[stride:]
        for n in range(len(before)):
            count += (before[n] > 0) != (after[n] > 0)
    points, normals, areas = np.empty((count, 3)), np.zeros((count, 3)), np.empty(count)
    sides, slope, index, at = np.empty((count, 2), np.int64), np.empty(3), np.empty(3), 0
    for axis in range(3):
        before, after = flat[: -strides[axis]], flat[strides[axis] :]
        for n in range(len(before)):
            if (before[n] > 0) == (after[n] > 0):
                continue
            m, share = n + strides[axis], before[n] / (before[n] - after[n])
            index[0], index[1], index[2] = n // strides[0], n % strides[0] // strides[1], n % strides[1]
            index[axis] += share
            for other in range(3):
                step = strides[other]
                slope[other] = after[n] - before[n]
                if other != axis:
                    slope[other] = 0.25 * (flat[n + step] - flat[n - step] + flat[m + step] - flat[m - step])
            length = 0.0
            for x in range(3):
                points[at, x] = index_to_world[x, 3]
                for other in range(3):
                    points[at, x] += index_to_world[x, other] * index[other]
                    normals[at, x] -= world_to_index[other, x] * slope[other]
                length += normals[at, x] ** 2
            areas[at] = 0.0
            for x in range(3):
                normals[at, x] /= np.sqrt(length)
                areas[at] += normals[at, x] * world_to_index[axis, x]
            areas[at] = abs(areas[at])
            sides[at, 0], sides[at, 1] = (n, m) if before[n] > 0 else (m, n)
            at += 1
    return points, normals, areas, sides


@kernel
def _exits(field: np.ndarray, places: np.ndarray, directions: np.ndarray, steps: int) -> np.ndarray:
    """The multiple of each direction, from -1 to 1 and nearest to 0, at which the field falls through zero."""
    exits = np.full(len(places), np.nan)
    for n in range(len(places)):
        ahead = behind = _value(field, places, directions, n, 0.0)
        for step in range(steps):
            further = _value(field, places, directions, n, (step + 1) / steps)
            if ahead > 0 >= further:
                exits[n] = (step + ahead / (ahead - further)) / steps
                break
            back = _value(field, places, directions, n, -(step + 1) / steps)
            if back > 0 >= behind:
                exits[n] = -(step + behind / (behind - back)) / steps
                break
            ahead, behind = further, back
    return exits


@kernel
def _value(field: np.ndarray, places: np.ndarray, directions: np.ndarray, n: int, along: float) -> float:
    x = min(max(places[n, 0] + along * directions[n, 0], 0.0), field.shape[0] - 1.001)
    y = min(max(places[n, 1] + along * directions[n, 1], 0.0), field.shape[1] - 1.001)
    z = min(max(places[n, 2] + along * directions[n, 2], 0.0), field.shape[2] - 1.001)
    i, j, k, value = int(x), int(y), int(z), 0.0
    for di, u in ((0, i + 1 - x), (1, x - i)):
        for dj, v in ((0, j + 1 - y), (1, y - j)):
            value += u * v * ((k + 1 - z) * field[i + di, j + dj, k] + (z - k) * field[i + di, j + dj, k + 1])
    return value
