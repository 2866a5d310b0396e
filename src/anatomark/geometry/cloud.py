"""Surfaces as points with normals, and how far one lies from another."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from anatomark.geometry.mesh import Mesh
from anatomark.runtime.compiled import kernel


@dataclass(frozen=True, eq=False)
class Cloud:
    """`points` (n, 3) with outward unit `normals`, each standing for `areas` mm^2 of surface.

    Searches are quick, and thinning is even, if the points are in `spatial_order`.
    """

    points: np.ndarray
    normals: np.ndarray
    areas: np.ndarray

    @classmethod
    def of(cls, mesh: Mesh) -> "Cloud":
        """The vertices, in their own order."""
        return cls(mesh.vertices, mesh.normals, mesh.vertex_areas)

    @classmethod
    def joined(cls, clouds: Sequence["Cloud"]) -> "Cloud":
        return cls(*(np.concatenate([getattr(cloud, field.name) for cloud in clouds]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, chosen: np.ndarray) -> "Cloud":
        index = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Cloud(self.points.take(index, 0), self.normals.take(index, 0), self.areas.take(index))

    @cached_property
    def area(self) -> float:
        return float(self.areas.sum())

    @cached_property
    def centre(self) -> np.ndarray:
        return self.areas @ self.points / self.area

    @cached_property
    def covariance(self) -> np.ndarray:
        centred = self.points - self.centre
        return (centred.T * self.areas) @ centred / self.area

    @cached_property
    def radius(self) -> float:
        """The root-mean-square distance from the centre, and at least a point's own width."""
        return float(np.sqrt(self.covariance.trace() + self.area / len(self) / 6))

    def evenly(self, count: int) -> np.ndarray:
        """The indices of `count` points that stand for equal areas. A point may be taken more than once."""
        return _evenly(self.areas, self.area / count, count)

    def thinned(self, count: int) -> "Cloud":
        chosen = self[self.evenly(count)]
        return Cloud(chosen.points, chosen.normals, np.full(count, self.area / count))

    def moved(self, affine: np.ndarray) -> "Cloud":
        """The cloud under a (4, 4) map. Its areas stay as they are."""
        points, normals = _moved(self.points, self.normals, affine, np.linalg.inv(affine[:3, :3]))
        return Cloud(points, normals, self.areas)


def signed_distances(mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """Each point's distance from the surface in mm, negative inside, taking it to be flat around the nearest vertex."""
    distances, nearest = KDTree(mesh.vertices).query(points)
    heights = np.einsum("ni,ni->n", points - mesh.vertices[nearest], mesh.normals[nearest])
    return np.copysign(
        np.sqrt(heights**2 + np.maximum(distances**2 - heights**2 - mesh.edge_length**2 / 2, 0)), heights
    )


def spatial_order(points: np.ndarray) -> np.ndarray:
    """The order along a Z-shaped curve, in which neighbours in the list are mostly neighbours in space."""
    return np.sort(_morton_codes(np.ascontiguousarray(points))) & 0xFFFFFFFF


@kernel
def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the largest of `points` (n, 3) along each axis. NumPy is slow along such short rows."""
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for n in range(len(points)):
        for axis in range(3):
            low[axis], high[axis] = min(low[axis], points[n, axis]), max(high[axis], points[n, axis])
    return low, high


@kernel
def _moved(
    points: np.ndarray, normals: np.ndarray, affine: np.ndarray, inverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    moved, turned = np.empty(points.shape), np.empty(points.shape)
    for n in range(len(points)):
        squares = 0.0
        for a in range(3):
            place, direction = affine[a, 3], 0.0
            for b in range(3):
                place, direction = place + affine[a, b] * points[n, b], direction + inverse[b, a] * normals[n, b]
            moved[n, a], turned[n, a], squares = place, direction, squares + direction * direction
        for a in range(3):
            turned[n, a] /= np.sqrt(max(squares, 1e-30))
    return moved, turned


@kernel
def _evenly(areas: np.ndarray, share: float, count: int) -> np.ndarray:
    chosen, n, summed = np.empty(count, np.int64), 0, areas[0]
    for k in range(count):
        while summed < (k + 0.5) * share and n < len(areas) - 1:
            n += 1
            summed += areas[n]
        chosen[k] = n
    return chosen


@kernel
def _morton_codes(points: np.ndarray) -> np.ndarray:
    low, high = bounds(points)
    side = max((high - low).max(), 1e-30)
    codes = np.zeros(len(points), np.int64)
    for n in range(len(points)):
        for axis in range(3):
            bits = int((points[n, axis] - low[axis]) * (1023 / side))
            for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
                bits = (bits | bits << shift) & mask
            codes[n] |= bits << axis
        codes[n] = codes[n] << 32 | n  # sorting them with their indices is faster than an argsort
    return codes
