"""The edge of a region of voxels, and how a mesh is drawn onto it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.mesh import unit
from anatomark.geometry.sampling import sample
from anatomark.shapes.membrane import relaxed, spread, unfolded

SMALLEST_PIECE = 0.1  # of the largest piece; smaller ones are stray islands
_STENCIL = np.concatenate([np.eye(3), -np.eye(3)])


@dataclass(frozen=True, eq=False)
class Outline:
    """`field` is positive inside the region. `points` lie on its zero level, with outward `normals`.

    There are no points where the region runs out of `view`, the grid of the whole scan.
    """

    field: Volume
    view: Grid
    points: np.ndarray
    normals: np.ndarray

    @classmethod
    def of(cls, field: Volume, view: Grid) -> "Outline":
        values, crossings = field.array, []
        for axis in range(3):
            before = (slice(None),) * axis + (slice(None, -1),)
            after = (slice(None),) * axis + (slice(1, None),)
            where = np.nonzero((values[before] > 0) != (values[after] > 0))
            index = np.stack(where, axis=1).astype(float)
            index[:, axis] += values[before][where] / (values[before][where] - values[after][where])
            crossings.append(index)
        points = field.grid.to_world(np.concatenate(crossings))
        around = sample(field, points, field.grid.axes, _STENCIL)
        return cls(field, view, points, unit((around[:, 3:] - around[:, :3]) @ field.grid.world_to_index[:3, :3]))

    def thinned(self, spacing: float) -> "Outline":
        """About one point for each `spacing` mm square of surface."""
        cells = ((self.points - self.points.min(axis=0)) / spacing).astype(np.int64)
        side = np.einsum("ni,i->n", self.normals, [0.6, 0.5, 0.6]) > 0  # keeps both faces of a thin sheet
        _, keep = np.unique(cells @ [1 << 41, 1 << 21, 2] + side, return_index=True)
        return Outline(self.field, self.view, self.points[keep], self.normals[keep])


def solid(mask: np.ndarray) -> np.ndarray:
    """`mask` without its stray islands and enclosed holes."""
    pieces, _ = ndimage.label(mask)
    sizes = np.bincount(pieces.ravel(), minlength=2)
    sizes[0] = 0
    mask = (sizes >= max(SMALLEST_PIECE * sizes.max(), 1))[pieces]
    gaps, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return gaps[1:-1, 1:-1, 1:-1] != gaps[0, 0, 0]


def pairs(mesh: Mesh, outline: Outline, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's pull towards the outline, and its weight.

    Vertices seek outline points and outline points seek vertices, so that the mesh also enters lobes that it does not
    yet reach. A point that faces the other way counts as `2 * reach` mm further off.
    """
    seen = np.flatnonzero(outline.view.contains(mesh.vertices))
    count = len(mesh.vertices)
    if not len(seen):
        return np.zeros((count, 3)), np.zeros(count)
    own = np.hstack([mesh.vertices, reach * mesh.normals])
    other = np.hstack([outline.points, reach * outline.normals])
    sought = KDTree(other, balanced_tree=False, compact_nodes=False).query(own[seen], eps=0.5)[1]
    seeking = KDTree(own, balanced_tree=False, compact_nodes=False).query(other, eps=0.5)[1]
    vertices, points = np.r_[seen, seeking], np.r_[sought, np.arange(len(other))]
    shares = np.r_[np.full(len(seen), 0.5), np.full(len(other), 0.5 * len(seen) / len(other))]
    offsets = outline.points[points] - mesh.vertices[vertices]
    # The outline is only sampled, so short sideways offsets are noise.
    heights = outline.normals[points] * np.einsum("ni,ni->n", offsets, outline.normals[points])[:, None]
    sideways = offsets - heights
    squared = np.einsum("ni,ni->n", sideways, sideways)
    offsets = heights + sideways * (squared / (squared + mesh.edge_length**2))[:, None]
    weights = np.bincount(vertices, shares, count)
    pulls = np.stack([np.bincount(vertices, shares * offset, count) for offset in offsets.T], axis=1)
    return pulls / np.maximum(weights, 1e-9)[:, None], weights


def drawn_onto(mesh: Mesh, outline: Outline, stiffnesses: Iterable[float]) -> Mesh:
    """Deform `mesh` onto the outline, one step for each stiffness, and settle it on the zero level."""
    if not len(outline.points):
        return mesh
    edge = mesh.edge_length
    outline = outline.thinned(edge)
    for stiffness in stiffnesses:
        pulls, weights = pairs(mesh, outline, 1.5 * edge)
        mesh = relaxed(mesh.moved(mesh.vertices + spread(mesh, pulls, weights, stiffness)), 2)
    for _ in range(3):
        mesh = _settled(unfolded(relaxed(mesh), 4), outline, edge)
    return unfolded(mesh)


def _settled(mesh: Mesh, outline: Outline, edge: float) -> Mesh:
    offsets = np.linspace(-edge, edge, 9)
    values = sample(outline.field, mesh.vertices, mesh.normals[:, :, None] * [1, 0, 0], offsets[:, None] * [1, 0, 0])
    leaves = (values[:, :-1] > 0) & (values[:, 1:] <= 0)
    drop = np.where(leaves, values[:, :-1] - values[:, 1:], 1)
    crossings = np.where(leaves, offsets[:-1] + values[:, :-1] / drop * (offsets[1] - offsets[0]), np.inf)
    moves = crossings[np.arange(len(values)), np.abs(crossings).argmin(axis=1)]
    found = np.isfinite(moves) & outline.view.contains(mesh.vertices)
    pulls = np.where(found, moves, 0)[:, None] * mesh.normals
    return mesh.moved(mesh.vertices + spread(mesh, pulls, found + 0.05, 0.5))
