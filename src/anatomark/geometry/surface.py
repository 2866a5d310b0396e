"""A surface scan as a specimen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from anatomark.geometry.cloud import Cloud, spatial_order
from anatomark.geometry.grid import Grid
from anatomark.geometry.mesh import Mesh, unit
from anatomark.geometry.volume import Volume
from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError

_SAMPLES = 80_000
_SHELL_PARTS = 70  # voxels along the side of a square with the surface's area
_MOST_VOXELS = 2**21
_STRAY = 20  # times the distance from the middle that holds nine tenths of the vertices
_FACES_TRIED = 16  # for a closest point: those under the nearest samples
_PLASTIC = 1.324717957244746  # multiples of its inverse powers fill a square evenly


@dataclass(frozen=True, eq=False)
class SampledSurface:
    """A `cloud` that covers a surface evenly, in spatial order, and the (n, 3, 3) `triangles` that its points lie on.

    It has one size for a mesh of any fineness. Its normals point to either side, so that winding never matters.
    """

    cloud: Cloud
    triangles: np.ndarray

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.cloud.points, leafsize=64, balanced_tree=False, compact_nodes=False)

    def nearest(self, points: np.ndarray) -> Cloud:
        """The sample that is nearest to each of `points` (n, 3)."""
        return self.cloud[self._tree.query(points)[1]]

    def closest(self, points: np.ndarray) -> np.ndarray:
        """The point of the mesh that is closest to each of `points` (n, 3); NaN for NaN.

        It lies exactly on a face. Where faces are smaller than the samples' spacing, it is closest to within that.
        """
        found, known = np.full(points.shape, np.nan), np.isfinite(points).all(axis=1)
        found[known] = _closest_on(self.triangles[self._tree.query(points[known], _FACES_TRIED)[1]], points[known])
        return found

    def distances(self, points: np.ndarray) -> np.ndarray:
        """(n,) mm from each point to the mesh."""
        return np.linalg.norm(self.closest(points) - points, axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Surface(Volume):
    """A specimen that is a `mesh`, which may be open, in pieces, and wound any way.

    `array` shows it as a coarse bright shell, for whatever pictures or bounds a scan.
    """

    mesh: Mesh
    sampled: SampledSurface

    @classmethod
    def of(cls, mesh: Mesh) -> "Surface":
        """Faces with a vertex that is not finite, or that lies far from all the rest, are left out."""
        sampled = _sampled(mesh := _without_strays(mesh))
        cloud, side = sampled.cloud, np.sqrt(sampled.cloud.area)
        step = max(side / _SHELL_PARTS, (np.prod(np.ptp(cloud.points, axis=0) + side / 5) / _MOST_VOXELS) ** (1 / 3))
        grid = Grid.around(cloud.points, step, margin=side / 10)
        return cls(draw_shell(cloud.thinned(_SAMPLES // 8), grid, 1.5).array, grid, mesh=mesh, sampled=sampled)


def draw_shell(samples: Cloud, grid: Grid, width: float) -> Volume:
    """Bytes that fall from 255 on the surface to 0 at `width` voxels from it. `grid` has cubic voxels."""
    step = grid.spacing[0]
    gap = np.sqrt(samples.area / len(samples)) / step
    indices, normals = grid.to_index(samples.points), samples.normals @ grid.axes / step
    return Volume(_shell(indices.astype(np.float32), normals.astype(np.float32), grid.shape, width, 0.8 * gap), grid)


def _without_strays(mesh: Mesh) -> Mesh:
    vertices, faces = mesh.vertices, mesh.faces
    some = vertices[faces[:: 1 + len(faces) // 5000].ravel()]
    if not len(some := some[np.isfinite(some).all(axis=1)]):
        raise AnatomarkError("it has no faces", "export a surface, not points or lines")
    middle = np.median(some, axis=0)
    sound = (np.abs(vertices - middle) <= _STRAY * np.quantile(np.linalg.norm(some - middle, axis=1), 0.9)).all(axis=1)
    if sound.all():
        return mesh
    return Mesh(vertices[sound], (sound.cumsum() - 1)[faces[sound[faces].all(axis=1)]])


def _sampled(mesh: Mesh) -> SampledSurface:
    areas = face_areas(mesh.vertices, mesh.faces)
    if not areas.sum() > 0:
        raise AnatomarkError("its faces have no area", "export the surface again")
    order = spatial_order(mesh.vertices.take(mesh.faces[:, 0], 0))
    ends, numbers = areas[order].cumsum(), np.arange(_SAMPLES) + 0.5
    faces = order[np.searchsorted(ends, numbers * (ends[-1] / _SAMPLES))]
    points, normals = _points_on(mesh.vertices, mesh.faces.take(faces, 0))
    order = spatial_order(points)
    cloud = Cloud(points.take(order, 0), _smoothed(normals.take(order, 0)), np.full(_SAMPLES, ends[-1] / _SAMPLES))
    return SampledSurface(cloud, mesh.vertices.take(mesh.faces.take(faces[order], 0), 0))


def _closest_on(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each point, the closest point of its own (k, 3, 3) triangles: within one of them, or on an edge."""
    offsets, edges = points[:, None, None] - triangles, np.roll(triangles, -1, axis=2) - triangles
    along = np.clip((offsets * edges).sum(axis=-1) / (edges**2).sum(axis=-1), 0, 1)
    normals = unit(np.cross(edges[:, :, :1], edges[:, :, 1:2]))
    within = ((np.cross(edges, offsets) * normals).sum(axis=-1) >= 0).all(axis=-1)[..., None, None]
    feet = points[:, None, None] - (offsets * normals).sum(axis=-1, keepdims=True) * normals
    options = np.where(within, feet, triangles + along[..., None] * edges).reshape(len(points), 3 * _FACES_TRIED, 3)
    return options[np.arange(len(points)), np.linalg.norm(options - points[:, None], axis=-1).argmin(axis=1)]


@kernel
def _cross(vertices: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    u, v, w = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
    x, y, z = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
    return v * z - w * y, w * x - u * z, u * y - v * x


@kernel
def face_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    areas = np.empty(len(faces))
    for n in range(len(faces)):
        x, y, z = _cross(vertices, faces[n, 0], faces[n, 1], faces[n, 2])
        areas[n] = np.sqrt(x * x + y * y + z * z) / 2
    return areas


@kernel
def _points_on(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point and the unit normal of each face. Repeats of a face cover it evenly, however it is wound."""
    points, normals = np.empty((len(faces), 3)), np.empty((len(faces), 3))
    for n in range(len(faces)):
        a, c = min(faces[n, 0], faces[n, 1], faces[n, 2]), max(faces[n, 0], faces[n, 1], faces[n, 2])
        b = faces[n, 0] + faces[n, 1] + faces[n, 2] - a - c
        s, t = (n / _PLASTIC) % 1, (n / _PLASTIC**2) % 1
        if s + t > 1:
            s, t = 1 - s, 1 - t
        cross = _cross(vertices, a, b, c)
        length = np.sqrt(cross[0] ** 2 + cross[1] ** 2 + cross[2] ** 2)
        for axis in range(3):
            points[n, axis] = (1 - s - t) * vertices[a, axis] + s * vertices[b, axis] + t * vertices[c, axis]
            normals[n, axis] = cross[axis] / length
    return points, normals


@kernel
def _smoothed(normals: np.ndarray) -> np.ndarray:
    """Each normal averaged with its neighbours' in the list, turned to its side, which evens out noise and steps."""
    smooth = np.empty_like(normals)
    for n in range(len(normals)):
        x = y = z = 0.0
        for m in range(max(n - 3, 0), min(n + 4, len(normals))):
            alike = normals[n, 0] * normals[m, 0] + normals[n, 1] * normals[m, 1] + normals[n, 2] * normals[m, 2]
            x, y, z = x + alike * normals[m, 0], y + alike * normals[m, 1], z + alike * normals[m, 2]
        length = np.sqrt(x * x + y * y + z * z)
        smooth[n, 0], smooth[n, 1], smooth[n, 2] = x / length, y / length, z / length
    return smooth


@kernel
def _shell(points: np.ndarray, normals: np.ndarray, shape: tuple[int, ...], width: float, gap: float) -> np.ndarray:
    """Each point stands for a flat disc of radius `gap`. All lengths are in voxels."""
    shell = np.zeros(shape, np.uint8)
    reach, disc, gain = np.float32(width), np.float32(gap * gap), np.float32(1 / width**2)
    zero, one = np.float32(0), np.float32(1)
    for n in range(len(points)):
        x, y, z, a, b, c = points[n, 0], points[n, 1], points[n, 2], normals[n, 0], normals[n, 1], normals[n, 2]
        first, last = max(int(z - reach) + 1, 0), min(int(z + reach) + 1, shape[2])
        for i in range(max(int(x - reach) + 1, 0), min(int(x + reach) + 1, shape[0])):
            for j in range(max(int(y - reach) + 1, 0), min(int(y + reach) + 1, shape[1])):
                u, v = np.float32(i) - x, np.float32(j) - y
                for k in range(first, last):
                    w = np.float32(k) - z
                    height = u * a + v * b + w * c
                    nearness = max(one - gain * max(height * height, u * u + v * v + w * w - disc), zero)
                    at = np.uint32(i), np.uint32(j), np.uint32(k)
                    shell[at] = max(shell[at], np.uint8(np.float32(255) * nearness * nearness))
    return shell
