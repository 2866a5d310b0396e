"""Meshes on masks: a structure's corresponding mesh, or a plain surface."""

from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.alignment import Alignment, Pulls, placement, pulls
from anatomark.geometry.cloud import Cloud, spatial_order
from anatomark.geometry.transforms import ALIKE_DEGREES, Similarity, rotation_angle
from anatomark.shapes.isosurface import TRUNCATED_SHARE, Isosurface
from anatomark.shapes.membrane import relaxed, spread, unfolded
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.parts import grouped
from anatomark.shapes.warping import warped

_ALIGNING_POINTS = 300
_SPRING = 0.01  # holds the anatomy's rotation about an axis that the shape hardly fixes, such as a tube's
_HINT_GAINS = 0.8  # of the squared distance without it
_WARPS = (0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.12, 0.1)  # each step's cell, as a share of the radius
_ROUGH_WARPS = (0.5, 0.35, 0.25, 0.18)
_STIFFNESSES = (6.0, 1.5)
_SHRUNK = 1e-3  # the size of a lacking part, beside its usual one


@dataclass(frozen=True, eq=False)
class Drawing:
    """`mesh` lies on the mask, and goes on beyond the scan's edge. A part that the mask lacks is shrunk to a point.

    In `completed` such a part has its usual size. `seen` (vertices,) is false there, and beyond the scan's edge.
    """

    mesh: Mesh
    completed: Mesh
    seen: np.ndarray


def draw_mesh(
    target: Volume, model: ShapeModel, rotation: np.ndarray, *, view: Grid | None = None, start: Mesh | None = None
) -> Drawing | None:
    """The model's mesh on `target`, or None if that is empty.

    `target` is a mask, or a field of floats that is positive inside. If it is cropped, `view` is the whole scan's grid.
    `rotation` (3, 3) gives the anatomy's axes. `start` is a mesh of the model's vertices near the structure: it tells
    which parts are there, and offers a pose, which is taken only if it leads to the better fit.
    """
    surface = Isosurface.of(target, view)
    return draw_template(model.mean, surface, rotation, start) if surface else None


def draw_template(
    template: Mesh, target: Isosurface, rotation: np.ndarray, start: Mesh | None = None, *, rough: bool = False
) -> Drawing:
    """`draw_mesh`, for any closed `template` of the structure's usual size, in the anatomy's axes.

    A `rough` drawing follows only the broad form, in a third of the time.
    """
    numbers = template.surface_numbers  # found once for a model, and handed on to each moved mesh
    mesh, hint = template.moved(template.vertices @ rotation.T), None
    if start is not None:
        mesh = mesh.moved(mesh.vertices + start.vertices.mean(axis=0) - mesh.vertices.mean(axis=0))
        hint = Similarity.fit(mesh.vertices, start.vertices)
    vertices, present = mesh.vertices.copy(), np.zeros(len(mesh.vertices), bool)
    for group in grouped(mesh, target, placed=hint is not None):
        own = np.isin(numbers, group.surfaces, kind="sort")  # for so few, that only compares
        points = np.isin(target.owners, group.components, kind="sort")
        vertices[own], present[own] = _followed(mesh.part(own), target, points, hint, rough).vertices, True
    drawn = mesh.moved(vertices).part(present)
    for _ in range(0 if rough else 2):  # each undoes a little of the other
        drawn = unfolded(_with_volume(drawn, target), 9)
    if present.all():
        return Drawing(drawn, drawn, target.seen(drawn.vertices))
    vertices[~present] = Similarity.fit(mesh.vertices[present], drawn.vertices).apply(mesh.vertices[~present])
    vertices[present] = drawn.vertices
    shrunk = vertices.copy()
    for number in np.unique(numbers[~present]):
        own = numbers == number
        shrunk[own] += (1 - _SHRUNK) * (vertices[own].mean(axis=0) - vertices[own])
    return Drawing(mesh.moved(shrunk), mesh.moved(vertices), present & target.seen(vertices))


def plain_surface(target: Volume) -> Mesh | None:
    """A closed mesh of every piece and cavity of a mask or field, with no correspondence; None if it is empty."""
    surface = Isosurface.of(target)
    return _with_volume(relaxed(level_surface(surface.field), 2), surface, whole=True) if surface else None


def level_surface(field: Volume) -> Mesh:
    """The zero level of a field whose border is negative, facing outwards."""
    from skimage.measure import marching_cubes

    # A voxel at the level itself would give faces without area.
    least = np.float32(1e-3 * np.abs(field.array).mean())
    points, faces, *_ = marching_cubes(np.where(field.array > 0, field.array + least, field.array - least), 0.0)
    mesh = Mesh(field.grid.to_world(points), faces)
    return mesh if mesh.volume > 0 else Mesh(mesh.vertices, faces[:, ::-1])


def _followed(mesh: Mesh, target: Isosurface, points: np.ndarray, hint: Similarity | None, rough: bool) -> Mesh:
    """`mesh` on these `points` of the target: by an affine map, by bending space ever more finely, as a membrane."""
    cloud, real = target.cloud[points], target.shown[points]
    order = spatial_order(mesh.vertices)
    own = Cloud.of(mesh)[order]
    affine = _aligned(own, cloud, real, target.view, hint)
    mesh = mesh.moved(mesh.vertices @ affine[:3, :3].T + affine[:3, 3])
    coarsest = target.field.grid.spacing.max() / 2

    def drawn_by(vertices: np.ndarray, count: int) -> tuple[Cloud, Pulls]:
        source, chosen = Cloud(mesh.vertices, mesh.normals, own.areas)[vertices], cloud.evenly(count)
        # The face that the scan's edge cuts seeks no vertex, but draws out any that end before it.
        seeking = target.view.contains(source.points), real[chosen]
        return source, pulls(source, cloud[chosen], max(np.sqrt(cloud.area / count), coarsest), seeking)

    for share in _ROUGH_WARPS if rough else _WARPS:
        cell = max(share * cloud.radius, np.sqrt(cloud.area / len(order)))
        count = int(np.clip(1.5 * cloud.area / cell**2, _ALIGNING_POINTS, max(len(order) / 3, _ALIGNING_POINTS)))
        mesh = mesh.moved(warped(mesh.vertices, *drawn_by(order[own.evenly(count)], count), cell))
    if rough:
        return mesh
    back = np.argsort(order)
    for stiffness in _STIFFNESSES:
        _, pull = drawn_by(order, len(order))
        mesh = relaxed(mesh.moved(mesh.vertices + spread(mesh, pull.offsets[back], pull.weights[back], stiffness)), 2)
    for _ in range(2):
        mesh = _settled(unfolded(relaxed(mesh), 4), target, max(mesh.edge_length, coarsest))
    return unfolded(mesh, 6)


def _aligned(source: Cloud, target: Cloud, real: np.ndarray, view: Grid, hint: Similarity | None) -> np.ndarray:
    """The (4, 4) map that lays `source` on the `real` points of `target`; a similarity if many others are cut."""
    cut = target.areas[~real].sum() > TRUNCATED_SHARE * target.area
    if np.count_nonzero(real) < 4:
        return Alignment(source, target).starts(np.eye(3), cut=False)[0]
    alignment = Alignment(source, target[real] if cut else target, target_view=view, spring=_SPRING)
    alignment = alignment.thinned(_ALIGNING_POINTS, cut=cut)
    fits = [alignment.refined(start, 4) for start in alignment.starts(np.eye(3), cut=cut)]
    best = min(fits, key=lambda fit: fit.error)
    if hint is not None and (cut or rotation_angle(hint.rotation) > ALIKE_DEGREES):
        held = replace(alignment, rest=hint.rotation)
        offered = held.refined(placement(hint.scale * hint.rotation, np.zeros(3), hint.translation), 4)
        if offered.error < _HINT_GAINS * best.error:
            alignment, best = held, offered
    return (alignment.refined(best.affine, 6) if cut else alignment.refined(best.affine, 3, "affine")).affine


def _settled(mesh: Mesh, target: Isosurface, reach: float) -> Mesh:
    """Each vertex moved along its normal onto the surface, if that is within `reach` mm."""
    heights = target.heights(mesh, reach)
    found = np.isfinite(heights) & target.view.contains(mesh.vertices)
    moves = np.where(found, heights, 0)[:, None] * mesh.normals
    return mesh.moved(mesh.vertices + spread(mesh, moves, found + 0.05, 0.5))


def _with_volume(mesh: Mesh, target: Isosurface, *, whole: bool = False) -> Mesh:
    """`mesh`, moved out or in by half a voxel at most until it has the mask's volume: within the scan, or as a `whole`.

    Flat faces and smoothing both shave what is convex, and of a thin sheet that is a large share.
    """
    view, cut, offset, grown = target.view, target.is_cut and not whole, 0.0, mesh
    for _ in range(4):
        within = mesh.moved(view.clipped(grown.vertices)) if cut else grown
        lacking = target.volume - within.volume
        if abs(lacking) < 2e-3 * target.volume:
            break
        area = within.vertex_areas @ (target.seen(grown.vertices) + 0.05) if cut else within.area
        offset = float(np.clip(offset + lacking / area, -target.voxel / 2, target.voxel / 2))
        grown = mesh.moved(mesh.vertices + offset * mesh.normals)
    return grown
