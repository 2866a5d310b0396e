"""Triangle surfaces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored


@stored("mesh")
@dataclass(frozen=True, eq=False)
class Mesh:
    """`vertices` (n, 3) in LPS mm, and `faces` (m, 3) wound anticlockwise as seen from outside."""

    vertices: np.ndarray
    faces: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "vertices", np.ascontiguousarray(self.vertices, dtype=np.float64))
        object.__setattr__(self, "faces", np.ascontiguousarray(self.faces, dtype=np.int32))

    def moved(self, vertices: np.ndarray) -> "Mesh":
        """The same faces on other vertices."""
        mesh = Mesh(vertices, self.faces)
        mesh.__dict__["neighbour_mean"] = self.neighbour_mean
        if "surface_numbers" in self.__dict__:
            mesh.__dict__["surface_numbers"] = self.surface_numbers
        return mesh

    def bare(self) -> "Mesh":
        """A copy that shares no normals or areas, which once worked out take four times the vertices' memory."""
        return self.moved(self.vertices)

    def part(self, chosen: np.ndarray) -> "Mesh":
        """The whole surfaces whose vertices are `chosen` (n,), in their order."""
        if chosen.all():
            return self
        return Mesh(self.vertices[chosen], (chosen.cumsum() - 1)[self.faces[chosen[self.faces[:, 0]]]])

    @cached_property
    def surface_numbers(self) -> np.ndarray:
        """(n,): the connected surface that each vertex is on, counted from 0."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.neighbour_mean, connection="strong")[1]

    @cached_property
    def neighbour_mean(self) -> sparse.csr_array:
        """(n, n): multiplying by it averages per-vertex values over each vertex's neighbours."""
        count = len(self.vertices)
        start, end = self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()
        links = sparse.csr_array(
            (np.ones(2 * len(start), np.float32), (np.r_[start, end], np.r_[end, start])), (count, count)
        )
        degree = np.diff(links.indptr)
        links.data = 1 / np.repeat(degree, degree).astype(np.float32)
        return links

    @cached_property
    def _area_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        return _area_vectors(self.vertices, self.faces)

    @cached_property
    def normals(self) -> np.ndarray:
        """(n, 3) outward unit normals at the vertices."""
        return _unit_rows(self._area_vectors[1])

    @property
    def vertex_areas(self) -> np.ndarray:
        """(n,) mm^2 of surface that each vertex stands for, as seen along its normal."""
        return np.einsum("ni,ni->n", self._area_vectors[1], self.normals) / 3

    @property
    def face_vectors(self) -> np.ndarray:
        """(m, 3): each face's outward normal times its area."""
        return self._area_vectors[0]

    @property
    def face_normals(self) -> np.ndarray:
        return _unit_rows(self._area_vectors[0])

    @cached_property
    def area(self) -> float:
        return float(np.sqrt(np.einsum("fi,fi->f", self._area_vectors[0], self._area_vectors[0])).sum())

    @property
    def volume(self) -> float:
        """Enclosed mm^3; negative if the faces look inwards."""
        return float(np.vdot(self._area_vectors[1], self.vertices - self.vertices[0]) / 9)

    @cached_property
    def radius(self) -> float:
        """The vertices' root-mean-square distance from their mean."""
        return float(np.sqrt(self.vertices.var(axis=0).sum()))

    @property
    def edge_length(self) -> float:
        """The side of an equilateral triangle of the mean face area."""
        return float(np.sqrt(self.area / len(self.faces) * 4 / np.sqrt(3)))

    def smoothed(self, values: np.ndarray, rounds: int) -> np.ndarray:
        """Per-vertex `values` (n, ...) spread over the surface, by about sqrt(rounds / 2) edges."""
        for _ in range(rounds):
            values = 0.25 * values + 0.75 * (self.neighbour_mean @ values)
        return values


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows scaled to length one; zero rows stay zero."""
    return vectors / np.sqrt(np.maximum(np.einsum("...i,...i", vectors, vectors), 1e-30))[..., None]


@kernel
def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    """`unit` for an (n, 3) array, several times faster."""
    scaled = np.empty_like(vectors)
    for n in range(len(vectors)):
        x, y, z = vectors[n, 0], vectors[n, 1], vectors[n, 2]
        scale = 1 / np.sqrt(max(x * x + y * y + z * z, 1e-30))
        scaled[n, 0], scaled[n, 1], scaled[n, 2] = scale * x, scale * y, scale * z
    return scaled


@kernel
def _area_vectors(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each face's normal times its area, and the sum of those around each vertex."""
    of_faces, of_vertices = np.empty((len(faces), 3)), np.zeros((len(vertices), 3))
    for face in range(len(faces)):
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        i, j, k = vertices[a, 0], vertices[a, 1], vertices[a, 2]
        p, q, r = vertices[b, 0] - i, vertices[b, 1] - j, vertices[b, 2] - k
        u, v, w = vertices[c, 0] - i, vertices[c, 1] - j, vertices[c, 2] - k
        x, y, z = 0.5 * (q * w - r * v), 0.5 * (r * u - p * w), 0.5 * (p * v - q * u)
        of_faces[face, 0], of_faces[face, 1], of_faces[face, 2] = x, y, z
        for corner in (a, b, c):
            of_vertices[corner, 0] += x
            of_vertices[corner, 1] += y
            of_vertices[corner, 2] += z
    return of_faces, of_vertices
