"""Meshes made small enough for a page."""

import base64
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from anatomark.geometry import Mesh
from anatomark.geometry.surface import face_areas

_VERTICES_A_PAGE, _VERTICES_A_FIGURE = 40_000, 5000
_LEVELS = 2**16 - 1


def vertices_each(figures: int) -> int:
    """How many vertices each of a page's 3D figures may have."""
    return min(_VERTICES_A_FIGURE, _VERTICES_A_PAGE // max(figures, 1))


def thinned(faces: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` (from 100) vertices to keep, and the faces on them. Only `faces` counts, so that corresponding
    meshes stay in correspondence and can share their faces.
    """
    return _thinned(np.asarray(faces, np.int32).tobytes(), max(most, 100))


def pack_mesh(mesh: Mesh, most: int) -> dict[str, Any]:
    """The mesh with at most `most` vertices, which 16 bits must be able to count."""
    kept, faces = thinned(mesh.faces, most)
    return {"vertices": pack_values(mesh.vertices[kept]), "faces": _text(faces)}


def clustered(mesh: Mesh, about: int) -> Mesh:
    """A scanned surface with `about` so many vertices or fewer: the mean of those in each cell of a lattice.

    Unlike `thinned`, it takes millions of faces, and ones that share no vertices.
    """
    if len(mesh.vertices) <= about:
        return mesh
    vertices = mesh.vertices
    side = np.sqrt(1.3 * face_areas(vertices, mesh.faces).sum() / about)
    cells = ((vertices - vertices.min(axis=0)) / side).astype(np.int64)
    _, owners, counts = np.unique(cells @ [2**42, 2**21, 1], return_inverse=True, return_counts=True)
    faces = owners.astype(np.int32)[mesh.faces]
    faces = faces[(faces[:, 0] != faces[:, 1]) & (faces[:, 1] != faces[:, 2]) & (faces[:, 2] != faces[:, 0])]
    return (
        Mesh(np.column_stack([np.bincount(owners, own) / counts for own in vertices.T]), faces) if len(faces) else mesh
    )


def pack_values(values: np.ndarray) -> dict[str, Any]:
    """Finite (n, columns) values in 16 bits each: `low[column] + step * data`."""
    low, step = values.min(axis=0), float(np.ptp(values, axis=0).max()) / _LEVELS or 1.0
    return {"low": low.tolist(), "step": step, "data": _text(np.rint((values - low) / step))}


def _text(numbers: np.ndarray) -> str:
    return base64.b64encode(numbers.astype("<u2").tobytes()).decode()


@lru_cache(maxsize=256)
def _thinned(face_bytes: bytes, most: int) -> tuple[np.ndarray, np.ndarray]:
    faces: np.ndarray = np.frombuffer(face_bytes, np.int32).reshape(-1, 3)
    kept = np.arange(faces.max(initial=-1) + 1)
    while True:
        used, faces = np.unique(faces, return_inverse=True)
        kept, faces = kept[used], faces.reshape(-1, 3)
        if len(kept) <= most:
            return kept, faces
        faces = _owners(faces, len(kept))[faces]
        faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _owners(faces: np.ndarray, count: int) -> np.ndarray:
    """For each vertex, itself or the neighbour that it merges into. About one in four stays."""
    start, end = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    links = sparse.csr_array((np.ones(2 * len(start), bool), (np.r_[start, end], np.r_[end, start])), (count, count))
    neighbours, first, owners = links.indices.tolist(), links.indptr.tolist(), [-1] * count
    for vertex in range(count):
        if owners[vertex] < 0:
            for other in [vertex, *neighbours[first[vertex] : first[vertex + 1]]]:
                if owners[other] < 0:
                    owners[other] = vertex
    return np.array(owners)
