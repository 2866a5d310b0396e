"""The positions along each normal that a boundary cost scores, and the surface points that it learns from."""

from collections.abc import Sequence

import numpy as np

from anatomark.geometry import Mesh
from anatomark.learning.context import Context
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.cost import SurfaceExample

PUBLISHED_POSITIONS = 15
PUBLISHED_REACH = 7.5
# The published reach in mm would stride over the anatomy of a small animal.
_LONGEST_REACH_VOXELS = 15


def line_offsets(context: Context, positions: int, reach: float | None) -> np.ndarray:
    """`positions` even offsets over +/- `reach` mm: by default 7.5 mm, or 15 voxels where that is less."""
    if reach is None:
        reach = min(PUBLISHED_REACH, _LONGEST_REACH_VOXELS * context.voxel)
    if positions < 3 or positions % 2 == 0:
        raise AnatomarkError(f"positions must be odd and at least 3, so that a vertex may stay, not {positions}")
    if not 0 < reach < np.inf:
        raise AnatomarkError(f"reach must be a positive length in mm, not {reach}")
    return np.linspace(-reach, reach, positions)


def line_points(mesh: Mesh, offsets: np.ndarray, vertices: slice = slice(None)) -> np.ndarray:
    """(vertices, offsets, 3) positions along the outward normals."""
    return mesh.vertices[vertices, None] + offsets[:, None] * mesh.normals[vertices, None]


def without_blind_spots(costs: np.ndarray, in_view: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """`costs` (vertices, offsets), with its line's highest cost at each position out of view or with a zero signal.

    A vertex that is itself out of view gets equal costs, and so stays.
    """
    usable = in_view & signals.reshape(*costs.shape, -1).any(axis=2) & in_view[:, [costs.shape[1] // 2]]
    highest = np.where(usable, costs, costs.min(axis=1, keepdims=True)).max(axis=1, keepdims=True)
    return np.where(usable, costs, highest)


def vertices_in_view(examples: Sequence[SurfaceExample]) -> list[np.ndarray]:
    """For each example, the numbers of the vertices that lie in its scan."""
    seen = [np.flatnonzero(example.scan.grid.contains(example.mesh.vertices)) for example in examples]
    if not any(map(len, seen)):
        raise AnatomarkError("no training surface lies inside its scan; check that both are in the same space")
    return seen


def draw_vertices(examples: Sequence[SurfaceExample], total: int, rng: np.random.Generator) -> list[np.ndarray]:
    """About `total` random vertices in view, in equal shares from each example."""
    share = -(-total // len(examples))
    return [np.resize(rng.permutation(seen), share if len(seen) else 0) for seen in vertices_in_view(examples)]
