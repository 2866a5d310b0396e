"""Keeping a moving mesh smooth, even and free of folds."""

import numpy as np

from anatomark.geometry import Mesh
from anatomark.runtime.compiled import kernel

_FOLD_COSINE = 0.1
_STRIDE = 0.6  # of the way to the neighbours' middle, in one round


def spread(mesh: Mesh, pulls: np.ndarray, weights: np.ndarray, stiffness: float) -> np.ndarray:
    """The smooth (n, 3) displacement closest to `pulls`, each counted by its weight.

    A vertex of weight one shares its pull with those about sqrt(stiffness) / 2 edges away.
    """
    weights = weights + 1e-6
    right_side = np.ascontiguousarray(pulls * weights[:, None], dtype=np.float32)
    steps = int(6 + 4 * np.sqrt(stiffness / max(weights.mean(), 0.05)))
    return _solve(*_links(mesh), weights.astype(np.float32), np.float32(stiffness / 6), right_side, steps)


def relaxed(mesh: Mesh, rounds: int = 1) -> Mesh:
    """Slide vertices within the surface towards the middle of their neighbours."""
    for _ in range(rounds):
        mesh = mesh.moved(_slid(mesh.vertices, mesh.normals, *_links(mesh)))
    return mesh


def folded_faces(mesh: Mesh) -> np.ndarray:
    """Whether each face is turned against the surface at one of its corners."""
    return _folds(mesh.faces, mesh.face_vectors, mesh.normals)


def unfolded(mesh: Mesh, rounds: int = 40) -> Mesh:
    """Iron out folds, leaving the rest of the surface where it is."""
    for attempt in range(rounds):
        folds = folded_faces(mesh)
        if not folds.any():
            break
        mesh = mesh.moved(_ironed(mesh.vertices, mesh.faces[folds].ravel(), attempt // 3, *_links(mesh)))
    return mesh


def _links(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Where each vertex's neighbours start in a list, and that list. Unsigned numbers index faster."""
    links = mesh.neighbour_mean
    return np.asarray(links.indptr, np.int32).view(np.uint32), np.asarray(links.indices, np.int32).view(np.uint32)


@kernel
def _to_middle(vertices: np.ndarray, v: int, starts: np.ndarray, neighbours: np.ndarray) -> tuple[float, float, float]:
    x = y = z = 0.0
    for link in range(starts[v], starts[v + 1]):
        other = neighbours[np.uint32(link)]
        x, y, z = x + vertices[other, 0], y + vertices[other, 1], z + vertices[other, 2]
    share = np.float32(1) / np.float32(max(starts[v + 1] - starts[v], 1))
    return share * x - vertices[v, 0], share * y - vertices[v, 1], share * z - vertices[v, 2]


@kernel
def _slid(vertices: np.ndarray, normals: np.ndarray, starts: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    moved = np.empty_like(vertices)
    for v in range(len(vertices)):
        step = _to_middle(vertices, v, starts, neighbours)
        height = step[0] * normals[v, 0] + step[1] * normals[v, 1] + step[2] * normals[v, 2]
        for axis in range(3):
            moved[v, axis] = vertices[v, axis] + _STRIDE * (step[axis] - height * normals[v, axis])
    return moved


@kernel
def _folds(faces: np.ndarray, face_vectors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    folded = np.zeros(len(faces), np.bool_)
    for face in range(len(faces)):
        x, y, z = face_vectors[face, 0], face_vectors[face, 1], face_vectors[face, 2]
        least = _FOLD_COSINE * np.sqrt(max(x * x + y * y + z * z, 1e-30))
        for corner in range(3):
            v = np.uint32(faces[face, corner])
            folded[face] |= x * normals[v, 0] + y * normals[v, 1] + z * normals[v, 2] < least
    return folded


@kernel
def _ironed(
    vertices: np.ndarray, seeds: np.ndarray, rings: int, starts: np.ndarray, neighbours: np.ndarray
) -> np.ndarray:
    """The vertices within `rings` edges of the `seeds` move twice towards the middle of their neighbours."""
    loose = np.zeros(len(vertices), np.bool_)
    loose[seeds] = True
    for _ in range(rings):
        for v in np.flatnonzero(loose):
            for link in range(starts[v], starts[v + 1]):
                loose[neighbours[link]] = True
    near, moved = np.flatnonzero(loose), vertices.copy()
    steps = np.empty((len(near), 3))
    for _ in range(2):
        for n in range(len(near)):
            steps[n, 0], steps[n, 1], steps[n, 2] = _to_middle(moved, near[n], starts, neighbours)
        for n in range(len(near)):
            for axis in range(3):
                moved[near[n], axis] += _STRIDE * steps[n, axis]
    return moved


@kernel
def _solve(
    starts: np.ndarray, neighbours: np.ndarray, weights: np.ndarray, tension: float, right_side: np.ndarray, steps: int
) -> np.ndarray:
    """Conjugate gradients on (weights + tension * graph Laplacian) x = right_side."""
    count = len(weights)
    solution, product = np.zeros((count, 3), np.float32), np.empty((count, 3), np.float32)
    residual, direction = right_side.copy(), right_side.copy()
    x, r, p, q = solution.reshape(-1), residual.reshape(-1), direction.reshape(-1), product.reshape(-1)
    size = np.float32(0)
    for n in range(len(r)):
        size += r[n] * r[n]
    enough = size * np.float32(1e-6)
    for _ in range(steps):
        if size <= enough:
            break
        for v in range(count):
            a = b = c = np.float32(0)
            for link in range(starts[v], starts[v + 1]):
                other = neighbours[np.uint32(link)]
                a, b, c = a + direction[other, 0], b + direction[other, 1], c + direction[other, 2]
            diagonal = weights[v] + tension * np.float32(starts[v + 1] - starts[v])
            product[v, 0] = diagonal * direction[v, 0] - tension * a
            product[v, 1] = diagonal * direction[v, 1] - tension * b
            product[v, 2] = diagonal * direction[v, 2] - tension * c
        curvature = new_size = np.float32(0)
        for n in range(len(r)):
            curvature += p[n] * q[n]
        length = size / curvature
        for n in range(len(r)):
            x[n] += length * p[n]
            r[n] -= length * q[n]
            new_size += r[n] * r[n]
        for n in range(len(r)):
            p[n] = r[n] + new_size / size * p[n]
        size = new_size
    return solution
