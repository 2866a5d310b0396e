"""Keeping a moving mesh smooth, even and free of folds."""

import numpy as np

from anatomark.geometry import Mesh
from anatomark.runtime.compiled import kernel

_FOLD_COSINE = 0.1


def spread(mesh: Mesh, pulls: np.ndarray, weights: np.ndarray, stiffness: float) -> np.ndarray:
    """The smooth (n, 3) displacement closest to `pulls`, each counted by its weight.

    A vertex of weight one shares its pull with those about sqrt(stiffness) / 2 edges away.
    """
    links = mesh.neighbour_mean
    weights = weights + 1e-6
    right_side = np.ascontiguousarray(pulls * weights[:, None], dtype=np.float32)
    steps = int(6 + 4 * np.sqrt(stiffness / max(weights.mean(), 0.05)))
    starts, neighbours = links.indptr.astype(np.uint32), links.indices.astype(np.uint32)
    return _solve(starts, neighbours, weights.astype(np.float32), np.float32(stiffness / 6), right_side, steps)


def relaxed(mesh: Mesh, rounds: int = 1) -> Mesh:
    """Slide vertices within the surface towards the middle of their neighbours."""
    for _ in range(rounds):
        step = mesh.neighbour_mean @ mesh.vertices - mesh.vertices
        step -= mesh.normals * np.einsum("ni,ni->n", step, mesh.normals)[:, None]
        mesh = mesh.moved(mesh.vertices + 0.6 * step)
    return mesh


def folded_faces(mesh: Mesh) -> np.ndarray:
    """Whether each face is turned against the surface at one of its corners."""
    return np.einsum("fi,fci->fc", mesh.face_normals, mesh.normals[mesh.faces]).min(axis=1) < _FOLD_COSINE


def unfolded(mesh: Mesh, rounds: int = 40) -> Mesh:
    """Iron out folds, leaving the rest of the surface where it is."""
    for attempt in range(rounds):
        folds = folded_faces(mesh)
        if not folds.any():
            break
        loose = np.zeros(len(mesh.vertices), np.float32)
        loose[mesh.faces[folds]] = 1
        near = np.flatnonzero(mesh.smoothed(loose, attempt // 3))
        vertices, links = mesh.vertices.copy(), mesh.neighbour_mean[near]
        for _ in range(2):
            vertices[near] += 0.6 * (links @ vertices - vertices[near])
        mesh = mesh.moved(vertices)
    return mesh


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
