"""Meshes in point-to-point correspondence, from masks alone.

One template is drawn onto every mask. It starts as the most typical mask, and is then remade from the mean of a
first round, so that it belongs to no single subject.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.intensity import Intensity
from anatomark.geometry.overlap import dice
from anatomark.geometry.raster import rasterise
from anatomark.geometry.sampling import resample
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers
from anatomark.shapes.membrane import relaxed, unfolded
from anatomark.shapes.outline import Outline, drawn_onto, pairs, solid

_FIRST_ROUND_CASES = 12
_FIRST_ROUND_VERTICES = 1200
_FEWEST_VERTICES, _MOST_VERTICES = 600, 8000
_MOST_VOXELS_A_TEMPLATE = 200**3
_TEMPLATE_HOLDS = 0.75  # Dice of a template against its own mask, below which it has too few vertices


@dataclass(frozen=True, eq=False)
class Match:
    """A case's corresponding mesh, its Dice against the mask, and whether the scan's edge cuts the structure."""

    mesh: Mesh
    dice: float
    cut: bool


@dataclass(frozen=True, eq=False)
class Region:
    """One structure's voxels in one case, without islands or holes, cropped, and no finer than the working voxel."""

    mask: Volume
    view: Grid

    @classmethod
    def of(cls, mask: Volume, view: Grid, voxel: float) -> "Region":
        """`mask` is boolean, with two voxels to spare on each side that is not an edge of `view`."""
        shrunk = Scan.from_volume(mask, Intensity(np.array([0.0, 1.0])), voxel).levels[0]
        if shrunk.array.max() < 128:
            shrunk = Volume(mask.canonical().array * np.uint8(255), mask.canonical().grid)
        inside = shrunk.array >= 128
        kept = solid(inside)
        return cls(Volume(np.where(kept == inside, shrunk.array, kept * np.uint8(255)), shrunk.grid), view)

    @property
    def inside(self) -> np.ndarray:
        return self.mask.array >= 128

    @property
    def cut_share(self) -> float:
        """The largest face that the scan's edge cuts, as a share of the largest section parallel to it."""
        inside, share = self.inside, 0.0
        for axis in range(3):
            sections = inside.sum(axis=tuple({0, 1, 2} - {axis}))
            share = max(share, max(sections[0], sections[-1]) / sections.max())
        return share

    @property
    def thickness(self) -> float:
        """Twice the volume over the area, in mm: a sheet's thickness, or a rod's radius."""
        inside = np.pad(self.inside, 1)
        crossings = [np.count_nonzero(np.diff(inside, axis=axis)) for axis in range(3)]
        # The faces of voxels have one and a half times the area of the smooth surface, on average.
        return float(3 * inside.sum() / np.sum(crossings / self.mask.grid.spacing))

    def outline(self) -> Outline:
        field = ndimage.gaussian_filter(self.mask.array / np.float32(255), 0.5, mode="nearest") - np.float32(0.499)
        return Outline.of(Volume(field, self.mask.grid), self.view)

    def moments(self, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre, and the standard deviation along each column of `rotation`."""
        index = np.argwhere(self.inside)
        points = self.mask.grid.to_world(index[:: max(1, len(index) // 20_000)])
        return points.mean(axis=0), (points @ rotation).std(axis=0) + 0.3 * self.mask.grid.spacing.min()

    def dice(self, mesh: Mesh) -> float:
        return dice(rasterise(mesh, self.mask.grid), self.inside)


def correspond(
    regions: Sequence[Region], rotations: Sequence[np.ndarray], voxel: float, vertices: int | None, workers: Workers
) -> list[Match]:
    """One mesh for each region. `rotations` give each case's anatomical axes, roughly.

    The meshes have about `vertices` vertices; by default one every voxel or so, between 600 and 8,000. A shape
    too thin for that many gets more.
    """
    moments = workers.map(lambda n: regions[n].moments(rotations[n]), range(len(regions)))
    cuts = np.array([region.cut_share for region in regions])
    whole = np.flatnonzero(cuts <= max(0.25, np.median(cuts)))
    size = np.median([moments[n][1] for n in whole], axis=0)
    first_round = whole[np.linspace(0, len(whole) - 1, min(len(whole), _FIRST_ROUND_CASES)).astype(int)]

    def placement(n: int) -> tuple[np.ndarray, np.ndarray]:
        """The linear map and offset from the template's space into case n."""
        return rotations[n] * (moments[n][1] / size if n in whole else 1), moments[n][0]

    def drawn(template: Mesh, n: int, steps: int) -> Mesh:
        linear, offset = placement(n)
        outline = regions[n].outline()
        mesh = _aligned(template.moved(template.vertices @ linear.T + offset), outline, rigid=n not in whole)
        return drawn_onto(mesh, outline, np.geomspace(len(mesh.vertices) / 8, 1.5, steps))

    def in_template_space(n: int, grid: Grid) -> np.ndarray:
        linear, offset = placement(n)
        placed = Grid.from_axes(grid.shape, linear @ grid.axes, linear @ grid.index_to_world[:3, 3] + offset)
        return resample(regions[n].mask, placed, gain=1 / 255, outside=0).array

    thickness = float(np.median([regions[n].thickness for n in first_round]))

    def resolving(box: np.ndarray, step: float) -> Grid:
        """A grid of `step` mm, or finer if blurring on it would erase the structure."""
        finest = np.prod(np.ptp(box, axis=0) / _MOST_VOXELS_A_TEMPLATE ** (1 / 3)) ** (1 / 3)
        return Grid.around(box, float(min(step, max(thickness / 2.5, finest))))

    grid = resolving(np.array([-3.5 * size, 3.5 * size]), np.prod(7 * size) ** (1 / 3) / 80)
    masks = workers.map(lambda n: _softened(in_template_space(n, grid)), first_round)
    template = _template(Volume(_most_typical(np.array(masks)), grid), _FIRST_ROUND_VERTICES)
    rough = workers.map(lambda n: drawn(template, n, 12), first_round)
    shapes = [
        (m.vertices - placement(n)[1]) @ np.linalg.inv(placement(n)[0]).T
        for m, n in zip(rough, first_round, strict=True)
    ]
    mean = template.moved(np.mean(shapes, axis=0))
    margin = 2 * mean.edge_length
    grid = resolving(np.array([mean.vertices.min(axis=0) - margin, mean.vertices.max(axis=0) + margin]), margin / 8)
    vertices = vertices or int(np.clip(1.4 * mean.area / voxel**2, _FEWEST_VERTICES, _MOST_VERTICES))
    template = _template(Volume(rasterise(mean, grid).astype(np.float32), grid), vertices)

    def match(n: int) -> Match:
        mesh = drawn(template, n, 16)
        return Match(mesh, regions[n].dice(mesh), bool(cuts[n] > 0))

    return workers.map(match, range(len(regions)))


def _softened(mask: np.ndarray) -> np.ndarray:
    return solid(ndimage.gaussian_filter(mask, 0.8) > 0.4)


def _most_typical(masks: np.ndarray) -> np.ndarray:
    """Of the masks with the commonest number of pieces and the fewest tunnels, the one most like the others."""
    from skimage.measure import euler_number

    pieces = np.array([ndimage.label(mask)[1] for mask in masks])
    tunnels = pieces - [euler_number(mask, connectivity=1) for mask in masks]
    overlap = (masks * masks.mean(axis=0, dtype=np.float32)).sum(axis=(1, 2, 3))
    likeness = overlap / (masks.sum(axis=(1, 2, 3)) + max(masks.sum(), 1) / len(masks))
    usual_tunnels = np.sort(tunnels)[len(tunnels) // 4]
    best = np.lexsort((-likeness, np.abs(tunnels - usual_tunnels), pieces != np.bincount(pieces).argmax()))[0]
    return masks[best].astype(np.float32)


def _template(mask: Volume, vertices: int) -> Mesh:
    """An even mesh on a mask of zeros and ones, with about this many vertices or as many more as its shape needs."""
    padded = Grid.from_axes(tuple(np.add(mask.grid.shape, 8)), mask.grid.axes, mask.grid.to_world(np.full(3, -4)))
    field = Volume(ndimage.gaussian_filter(np.pad(mask.array, 4), 1.0) - np.float32(0.45), padded)
    outline = Outline.of(field, padded)
    if not len(outline.points):
        raise AnatomarkError("it is too thin for its size to be given a mesh; thicken its masks, or leave it out")
    # Marching cubes makes one vertex for each crossing, so their number gives the step that yields `vertices`.
    step = float(padded.spacing[0] * np.sqrt(len(outline.points) / vertices))
    while True:
        mesh = _meshed(outline, step)
        if mesh is not None and (
            step <= padded.spacing[0] or dice(rasterise(mesh, padded), field.array > 0) > _TEMPLATE_HOLDS
        ):
            return mesh
        step /= 1.25


def _meshed(outline: Outline, step: float) -> Mesh | None:
    """A mesh with edges of about `step` mm, or None if nothing is left of the shape at that step."""
    from skimage.measure import marching_cubes

    field = outline.field
    coarse = Grid.around(outline.points, step, margin=1.5 * step)
    # A slightly swollen surface keeps thin parts in one piece on the coarse grid.
    blurred = Volume(ndimage.gaussian_filter(field.array, 0.4 * step / field.grid.spacing[0]), field.grid)
    values = resample(blurred, coarse, outside=-0.45).array + 0.1
    if values.max() <= 0:
        return None
    values = np.where(solid(values > 0), np.maximum(values, 0.01), np.minimum(values, -0.01))
    points, faces, *_ = marching_cubes(np.pad(values, 1, constant_values=-1), 0.0)
    mesh = Mesh(coarse.to_world(points - 1), faces)
    mesh = mesh if mesh.volume > 0 else Mesh(mesh.vertices, faces[:, ::-1])
    return unfolded(relaxed(drawn_onto(relaxed(mesh, 10), outline, [4, 2]), 5))


def _aligned(mesh: Mesh, outline: Outline, *, rigid: bool) -> Mesh:
    """`mesh` after the affine map that best lays it on the outline; a cut outline gives only a shift at first."""
    if not len(outline.points):
        return mesh
    reach = np.sqrt(mesh.area) / 20
    outline = outline.thinned(reach)
    for step in range(24 if rigid else 6):
        pulls, weights = pairs(mesh, outline, reach)
        centred = mesh.vertices - mesh.vertices.mean(axis=0)
        design = np.column_stack([centred / centred.std(), np.ones(len(centred))])
        restraint = (1e3 if step < 16 else 0.2) if rigid else 0.02
        normal = design.T @ (design * weights[:, None]) + np.diag([restraint] * 3 + [1e-9]) * max(weights.sum(), 1)
        mesh = mesh.moved(mesh.vertices + 1.5 * design @ np.linalg.solve(normal, design.T @ (pulls * weights[:, None])))
    return mesh
