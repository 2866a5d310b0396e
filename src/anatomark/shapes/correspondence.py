"""Meshes in point-to-point correspondence, from masks alone.

One template is drawn onto every mask. It starts as the most typical mask, and is then replaced by the mean of
what it draws, so that it belongs to no single subject.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import REFLECTION, Similarity, nearest_rotation, proper
from anatomark.runtime.workers import Workers
from anatomark.shapes.drawing import draw_template
from anatomark.shapes.form import Form, Layout, usual_parts
from anatomark.shapes.membrane import relaxed, unfolded
from anatomark.shapes.region import Region
from anatomark.shapes.template import rough_template, tunnels

_ROUNDS, _MOST_AVERAGED, _FEWEST_AVERAGED = 2, 12, 4  # the cases whose mean is the next template
_AVERAGED_IN_ALL = 200  # masks of all structures, so that these rounds do not outlast the rest of the preparation
_MOST_TORN = 0.09  # organs, vessels and skulls reach 0.07, and heart scars 0.11
_CANDIDATES = 5  # masks that are meshed, to choose the first template from
_FEWEST_VERTICES, _MOST_VERTICES = 600, 8000
_MOST_FOR_THIN_SHAPES = 32_000
_TEMPLATE_HOLDS = 0.8  # Dice of a template against its own mask, below which it has too few vertices


@dataclass(frozen=True, eq=False)
class Match:
    """A case's corresponding `mesh`, its Dice against the mask, and whether the scan's edge cuts the structure.

    `mask_volume` is in mm^3, and NaN if the user gave only the mesh.
    `shape` is the mesh as a shape model takes it: with any part that the case lacks filled in, and reflected in x if
    the case is `mirrored`. `seen` (vertices,) is false on a lacking part, and beyond the scan's edge.
    """

    mesh: Mesh
    dice: float
    cut: bool
    shape: Mesh
    seen: np.ndarray
    mask_volume: float = np.nan
    mirrored: bool = False

    @classmethod
    def given(cls, mesh: Mesh, region: Region) -> "Match":
        """For the user's own mesh, all of which is known."""
        return cls(
            mesh, region.dice(mesh), region.cut_share > 0, mesh, np.ones(len(mesh.vertices), bool), region.volume
        )


def correspond(
    regions: Sequence[Region], axes: Sequence[np.ndarray], vertices: int | None, workers: Workers, among: int = 1
) -> tuple[Form, list[Match]]:
    """A structure's form, and a mesh for each of its masks; none if it has no fixed form.

    `axes` give each case's anatomical axes, roughly, and reflect if it is of the other side. The meshes have about
    `vertices` vertices: by default one for each voxel's face, from 600 to 8,000. A shape too thin for those gets more.
    It is `among` so many structures.
    """
    cases = range(len(regions))
    layouts = workers.map(lambda n: Layout.of(regions[n].drawn, axes[n]), cases)
    rotations = list(proper(np.array(axes)))
    alike = [
        region.turned(REFLECTION) if np.linalg.det(own) < 0 else region
        for region, own in zip(regions, axes, strict=True)
    ]

    def matched(template: Mesh, chosen: Sequence[int]) -> list[Match]:
        return workers.map(lambda n: match(template, regions[n], axes[n]), chosen)

    template = _first_template(alike, rotations, layouts, vertices, workers)
    averaged = int(np.clip(_AVERAGED_IN_ALL / among, _FEWEST_AVERAGED, _MOST_AVERAGED))
    first = np.unique(np.linspace(0, len(regions) - 1, averaged).astype(int)).tolist()
    for _ in range(_ROUNDS):
        matches = matched(template, first)
        template = _mean(template, matches, [rotations[n] for n in first])
    torn = sorted(workers.map(lambda k: _torn(template, matches[k], regions[first[k]]), range(len(first))))
    # One bad mask must not cost a structure its form.
    fixed = bool(np.mean(torn[: max(len(torn) - 1, 1)]) < _MOST_TORN)
    return Form.learn(layouts, fixed=fixed), matched(template, cases) if fixed else []


def match(template: Mesh, region: Region, axes: np.ndarray) -> Match:
    """`template`, such as a shape model's mean, drawn onto one mask. `axes` are as in `correspond`."""
    if np.linalg.det(axes) < 0:
        found = match(template, region.turned(REFLECTION), REFLECTION @ axes)
        return replace(found, mesh=Mesh(found.mesh.vertices @ REFLECTION, template.faces[:, ::-1]), mirrored=True)
    drawing = draw_template(template, region.surface(), axes)
    mesh, shape = drawing.mesh.bare(), drawing.completed.bare()
    return Match(mesh, region.dice(mesh), region.cut_share > 0, shape, drawing.seen, region.volume)


def _torn(mean: Mesh, drawn: Match, region: Region) -> float:
    """The share of edges over twice or under half their usual length, plus a third of the area's share in the air."""
    start, end = mean.faces[drawn.seen[mean.faces[:, 0]], :2].T
    if not len(start):
        return 0.0
    own, usual = (np.linalg.norm(m.vertices[start] - m.vertices[end], axis=1) + 1e-9 for m in (drawn.mesh, mean))
    stretches = np.log2(own / usual)
    surface = region.surface()
    astray = np.isnan(surface.heights(drawn.mesh, max(surface.voxel, region.grid.spacing.max() / 2)))
    in_the_air = np.average(astray, weights=drawn.mesh.vertex_areas * drawn.seen + 1e-12)
    return float(np.mean(np.abs(stretches - np.median(stretches)) > 1) + in_the_air / 3)


def _first_template(
    regions: Sequence[Region],
    rotations: Sequence[np.ndarray],
    layouts: Sequence[Layout],
    vertices: int | None,
    workers: Workers,
) -> Mesh:
    """The mesh of a typical mask that has all usual parts and the usual tunnels, centred in the anatomy's axes."""
    parts = [layout.numbers[usual].tolist() for layout, usual in zip(layouts, usual_parts(layouts), strict=True)]
    complete = [n for n, own in enumerate(parts) if len(own) == max(map(len, parts))]
    whole = [n for n in complete if not regions[n].truncated]
    mostly_cut = 4 * len(whole) < len(complete)
    cases = complete if mostly_cut else whole[:: -(-len(whole) // (4 * _CANDIDATES))]

    def measured(n: int) -> list[float]:
        cloud = regions[n].surface().cloud
        return [cloud.area, *np.sqrt(np.diag(rotations[n].T @ cloud.covariance @ rotations[n])) + regions[n].voxel]

    sizes = np.log(workers.map(measured, cases))
    # If the scans cut most masks, the longest show the most.
    oddness = -sizes[:, 1:].max(axis=1) if mostly_cut else np.abs(sizes - np.median(sizes, axis=0)).sum(axis=1)
    ranked = np.argsort(oddness, kind="stable")[:_CANDIDATES]
    area = np.exp(sizes[ranked[0], 0])
    voxel = np.median([np.cbrt(np.maximum(region.grid.spacing, region.voxel).prod()) for region in regions])
    vertices = vertices or int(np.clip(area / voxel**2, _FEWEST_VERTICES, _MOST_VERTICES))
    candidates = [cases[rank] for rank in ranked]
    meshes = workers.map(lambda n: rough_template(regions[n], parts[n], vertices), candidates)
    counts = [tunnels(mesh) for mesh in meshes]
    # Gaps between thick slices and in thin walls add tunnels more often than a break removes one.
    best = counts.index(sorted(counts)[(len(counts) - 1) // 4])
    n, mesh = candidates[best], meshes[best]
    region, surface = regions[n], regions[n].surface()
    while True:
        mesh = draw_template(mesh, surface, np.eye(3), start=mesh).completed
        finest = mesh.edge_length < region.grid.spacing.min() or 2 * vertices > _MOST_FOR_THIN_SHAPES
        if finest or region.dice(mesh) > _TEMPLATE_HOLDS:
            return mesh.moved((mesh.vertices - mesh.vertices.mean(axis=0)) @ rotations[n])
        vertices *= 2
        mesh = rough_template(region, parts[n], vertices)


def _mean(template: Mesh, matches: Sequence[Match], rotations: Sequence[np.ndarray]) -> Mesh:
    """The mean of the meshes, each aligned on what was seen of it: of their mean size, and in their usual pose."""
    poses = [Similarity.fit(template.vertices, match.shape.vertices, match.seen + 1e-6) for match in matches]
    mean = np.mean([pose.undo(match.shape.vertices) for pose, match in zip(poses, matches, strict=True)], axis=0)
    turn = nearest_rotation(np.sum([own.T @ pose.rotation for own, pose in zip(rotations, poses, strict=True)], axis=0))
    mean = (mean - mean.mean(axis=0)) @ turn.T * np.median([pose.scale for pose in poses])
    return unfolded(relaxed(template.moved(mean), 3), 12)
