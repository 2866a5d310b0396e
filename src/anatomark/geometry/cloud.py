"""Surfaces as points with normals, and how far one lies from another."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from anatomark.geometry.mesh import Mesh, unit
from anatomark.runtime.compiled import kernel

_QUERIES, _TARGETS = 16, 8  # in a block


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
        return np.searchsorted(self.areas.cumsum(), (np.arange(count) + 0.5) * (self.area / count))

    def thinned(self, count: int) -> "Cloud":
        chosen = self[self.evenly(count)]
        return Cloud(chosen.points, chosen.normals, np.full(count, self.area / count))

    def moved(self, affine: np.ndarray) -> "Cloud":
        """The cloud under a (4, 4) map. Its areas stay as they are."""
        linear = affine[:3, :3]
        return Cloud(self.points @ linear.T + affine[:3, 3], unit(self.normals @ np.linalg.inv(linear)), self.areas)


def signed_distances(mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """Each point's distance from the surface in mm, negative inside, taking it to be flat around the nearest vertex."""
    distances, nearest = KDTree(mesh.vertices).query(points)
    heights = np.einsum("ni,ni->n", points - mesh.vertices[nearest], mesh.normals[nearest])
    return np.copysign(
        np.sqrt(heights**2 + np.maximum(distances**2 - heights**2 - mesh.edge_length**2 / 2, 0)), heights
    )


def spatial_order(points: np.ndarray) -> np.ndarray:
    """The order along a Z-shaped curve, in which neighbours in the list are mostly neighbours in space."""
    return np.argsort(_morton_codes(np.ascontiguousarray(points)))


@kernel
def _morton_codes(points: np.ndarray) -> np.ndarray:
    low, side = np.empty(3), 1e-30
    for axis in range(3):
        low[axis] = points[:, axis].min()
        side = max(side, points[:, axis].max() - low[axis])
    codes = np.zeros(len(points), np.int64)
    for n in range(len(points)):
        for axis in range(3):
            bits = int((points[n, axis] - low[axis]) * (1023 / side))
            for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
                bits = (bits | bits << shift) & mask
            codes[n] |= bits << axis
        codes[n] = codes[n] << 32 | n  # no two are equal, so every sort gives one order
    return codes


@kernel
def nearest(queries: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each column of `queries` (6, n), the closest column of `targets` (6, m). Both are float32.

    Blocks of columns are skipped by the boxes of their first three rows, so it is quick for those in spatial order.
    """
    count, blocks = queries.shape[1], -(-targets.shape[1] // _TARGETS)
    low, high = np.full((3, blocks), np.inf, np.float32), np.full((3, blocks), -np.inf, np.float32)
    for axis in range(3):
        for t in range(targets.shape[1]):
            low[axis, t // _TARGETS] = min(low[axis, t // _TARGETS], targets[axis, t])
            high[axis, t // _TARGETS] = max(high[axis, t // _TARGETS], targets[axis, t])
    found, gaps = np.zeros(count, np.int64), np.empty(blocks, np.float32)
    own, best, which = np.empty((6, _QUERIES), np.float32), np.empty(_QUERIES, np.float32), np.zeros(_QUERIES, np.int32)
    for first in range(0, count, _QUERIES):
        for axis in range(6):
            for q in range(_QUERIES):
                own[axis, q] = queries[axis, min(first + q, count - 1)]
        gaps[:] = 0
        for axis in range(3):
            least, most = own[axis].min(), own[axis].max()
            for block in range(blocks):
                gap = max(low[axis, block] - most, least - high[axis, block], np.float32(0))
                gaps[block] += gap * gap
        best[:] = np.inf
        # The closest blocks come first, as they rule out most others.
        closest, worst = gaps.min(), np.float32(np.inf)
        for sweep in range(2):
            for block in range(blocks):
                if gaps[block] >= worst or (gaps[block] > closest) != sweep:
                    continue
                for t in range(block * _TARGETS, min((block + 1) * _TARGETS, targets.shape[1])):
                    a, b, c = targets[0, t], targets[1, t], targets[2, t]
                    d, e, f = targets[3, t], targets[4, t], targets[5, t]
                    for q in range(own.shape[1]):
                        u, v, w = own[0, q] - a, own[1, q] - b, own[2, q] - c
                        x, y, z = own[3, q] - d, own[4, q] - e, own[5, q] - f
                        squared = u * u + v * v + w * w + x * x + y * y + z * z
                        which[q] = t if squared < best[q] else which[q]
                        best[q] = min(squared, best[q])
                worst = np.float32(0)
                for q in range(_QUERIES):
                    worst = max(worst, best[q])
        for q in range(min(_QUERIES, count - first)):
            found[first + q] = which[q]
    return found
