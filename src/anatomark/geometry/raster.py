"""From closed meshes to voxels, and the boxes that hold either."""

from collections.abc import Collection, Mapping
from math import ceil, floor

import numpy as np

from anatomark.geometry.cloud import bounds, signed_distances
from anatomark.geometry.grid import Grid
from anatomark.geometry.mesh import Mesh
from anatomark.runtime.compiled import kernel

# Moves the rays off the vertices and edges of meshes that were themselves made on this grid.
_NUDGE = np.array([1.37e-6, 2.71e-6, 0.0])

Box = tuple[slice, ...]


def bounding_box(grid: Grid, points: np.ndarray, margin: int = 0) -> Box:
    """The voxels around `points`, with `margin` more on each side; never empty."""
    ends = zip(*(end.tolist() for end in bounds(grid.to_index(points))), grid.shape, strict=True)
    return tuple(
        slice(floor(min(max(low - margin, 0), size - 1)), ceil(min(max(high + margin, 0), size - 1)) + 1)
        for low, high, size in ends
    )


def box_of(mask: np.ndarray, margins: np.ndarray | int = 0) -> Box:
    """The voxels around those of a `mask` that is not empty, with `margins` more on each side."""
    plane = np.asarray(mask.any(axis=0))
    used = map(np.flatnonzero, (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)))
    spares = np.broadcast_to(margins, 3)
    return tuple(slice(max(own[0] - spare, 0), own[-1] + 1 + spare) for own, spare in zip(used, spares, strict=True))


def dilated(mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
    """A boolean `mask` with the voxels that share a face with it, or with `corners` any point. SciPy's dilation takes
    ten times as long.
    """
    wider = mask.copy(order="K")
    for axis in range(mask.ndim):
        own, grown = (wider.copy(order="K") if corners else mask).swapaxes(0, axis), wider.swapaxes(0, axis)
        grown[1:] |= own[:-1]
        grown[:-1] |= own[1:]
    return wider


def rasterise(mesh: Mesh, grid: Grid) -> np.ndarray:
    """Whether each voxel's centre is inside `mesh`."""
    inside = np.zeros(grid.shape, bool)
    box = bounding_box(grid, mesh.vertices)
    part = grid.cropped(box)
    winding = np.zeros(part.shape, np.int8)
    _wind(part.to_index(mesh.vertices) + _NUDGE, mesh.faces, winding)
    inside[box] = winding > 0 if np.linalg.det(grid.axes) > 0 else winding < 0
    return inside


def paint(meshes: Mapping[int, Mesh], grid: Grid, touching: Collection[tuple[int, int]] = ()) -> np.ndarray:
    """A label array in which each voxel has the value of the mesh that holds it.

    A voxel inside several meshes goes to the one that it lies deepest in, and so does a voxel left in a crack
    between two structures that `touching` pairs.
    """
    labels = np.zeros(grid.shape, np.min_scalar_type(max(meshes, default=0)), order="F")
    if not meshes:
        return labels
    box = bounding_box(grid, np.concatenate([mesh.vertices for mesh in meshes.values()]), 1)
    part, painted = grid.cropped(box), labels[box]
    disputed = np.zeros(part.shape, bool)
    for value, mesh in meshes.items():
        own = bounding_box(part, mesh.vertices)
        inside = rasterise(mesh, part.cropped(own))
        disputed[own] |= inside & (painted[own] > 0)
        painted[own][inside] = value
    for axis in range(3 if touching else 0):
        line, cracks = np.moveaxis(painted, axis, 0), np.moveaxis(disputed, axis, 0)
        between = np.nonzero((line[1:-1] == 0) & (line[:-2] > 0) & (line[2:] > 0))
        sides = np.sort([line[:-2][between], line[2:][between]], axis=0).astype(np.int64)
        cracks[1:-1][between] |= np.isin(sides[0] << 32 | sides[1], [min(p) << 32 | max(p) for p in touching])
    if disputed.any():
        points = part.to_world(np.argwhere(disputed))
        heights = [signed_distances(mesh, points) for mesh in meshes.values()]
        painted[disputed] = np.array(list(meshes))[np.argmin(heights, axis=0)]
    return labels


@kernel
def _wind(vertices: np.ndarray, faces: np.ndarray, winding: np.ndarray) -> None:
    """Count the signed crossings of a ray along the last axis up to each voxel."""
    for face in range(len(faces)):
        a, b, c = vertices[faces[face, 0]], vertices[faces[face, 1]], vertices[faces[face, 2]]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        if area == 0:
            continue
        first_i, last_i = int(np.ceil(min(a[0], b[0], c[0]))), int(np.floor(max(a[0], b[0], c[0])))
        first_j, last_j = int(np.ceil(min(a[1], b[1], c[1]))), int(np.floor(max(a[1], b[1], c[1])))
        for i in range(max(first_i, 0), min(last_i + 1, winding.shape[0])):
            for j in range(max(first_j, 0), min(last_j + 1, winding.shape[1])):
                u = ((b[0] - i) * (c[1] - j) - (b[1] - j) * (c[0] - i)) / area
                v = ((c[0] - i) * (a[1] - j) - (c[1] - j) * (a[0] - i)) / area
                w = ((a[0] - i) * (b[1] - j) - (a[1] - j) * (b[0] - i)) / area
                if u >= 0 and v >= 0 and w >= 0:
                    k = max(int(np.ceil(u * a[2] + v * b[2] + w * c[2])), 0)
                    if k < winding.shape[2]:
                        winding[i, j, k] += -1 if area > 0 else 1
    for i in range(winding.shape[0]):
        for j in range(winding.shape[1]):
            for k in range(1, winding.shape[2]):
                winding[i, j, k] += winding[i, j, k - 1]
