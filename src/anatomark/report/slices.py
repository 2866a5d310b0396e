"""Fixed axial, coronal and sagittal pictures of a scan, however its voxels are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from contourpy import contour_generator
from scipy import ndimage

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.raster import bounding_box, rasterise
from anatomark.report.page import plain
from anatomark.report.pictures import grey, jpeg, window

# For each view, the LPS directions that run down and to the right on the screen, as radiologists have them.
PLANES = np.array([[[0, 1, 0], [1, 0, 0]], [[0, 0, -1], [1, 0, 0]], [[0, 0, -1], [0, 1, 0]]], float)
_PATH_STEPS = 4  # whole steps a pixel, which keeps paths short
_SEARCHED_SIDE, _THICKNESS = 48, 2.0  # in voxels of the search for where to cut


@dataclass(frozen=True, eq=False)
class Outlines:
    """A boolean mask or a closed mesh to draw around, in the colour of this number."""

    source: Volume | Mesh
    colour: int
    dashed: bool = False

    @property
    def points(self) -> np.ndarray:
        """(n, 3) points that span it."""
        return self.source.vertices if isinstance(self.source, Mesh) else self.source.grid.corners

    def on(self, grid: Grid) -> np.ndarray:
        """Whether each voxel of `grid` is inside."""
        if isinstance(self.source, Mesh):
            return rasterise(self.source, grid)
        to_index = self.source.grid.world_to_index @ grid.index_to_world
        return ndimage.affine_transform(self.source.array, to_index, 0, grid.shape, order=0, mode="grid-constant")


def orthogonal_views(
    image: Volume, centre: np.ndarray, around: np.ndarray, outlines: Sequence[Outlines] = (), pixels: int = 256
) -> dict[str, Any]:
    """Three views through `centre` that span the points `around` (n, 3), with at most `pixels` square pixels a side.

    Each plane's `origin` is its top left corner in mm along the rightward and downward directions of `PLANES`.
    """
    step = max(float(np.ptp(around, axis=0).max()) / pixels, float(image.grid.spacing.min()) / 2)
    grids = [_plane(axes, centre, around, step) for axes in PLANES]
    values = [_cut(image, grid) for grid in grids]
    insides = [[each.on(grid)[..., 0] for grid in grids] for each in outlines]
    tissue = np.concatenate([v[inside] for v, inside in zip(values, insides[0], strict=True)]) if insides else None
    shown = window(np.concatenate([v.ravel() for v in values]), tissue)
    planes = []
    for n, (axes, grid) in enumerate(zip(PLANES, grids, strict=True)):
        voxel = np.abs(axes @ image.grid.axes).max(axis=1) / step
        contours = [
            {"colour": each.colour, "dashed": each.dashed, "path": _path(inside[n], voxel)}
            for each, inside in zip(outlines, insides, strict=True)
            if inside[n].any()
        ]
        planes.append(
            {
                "image": jpeg(grey(values[n], *shown)),
                "origin": plain(axes[::-1] @ grid.to_world(np.array([-0.5, -0.5, 0]))),
                "size": plain(np.array(grid.shape[1::-1]) * step),
                "contours": contours,
            }
        )
    return {"centre": plain(centre), "step": step, "pathStep": step / _PATH_STEPS, "planes": planes}


def close_up_reaches(view: Grid, distances: np.ndarray) -> np.ndarray:
    """How far a close-up must see, in mm, to show a landmark's surroundings and what lies `distances` from it."""
    extent = (np.prod(view.shape) * view.voxel_volume) ** (1 / 3)
    return np.fmax(max(extent / 7, 8 * view.spacing.min()), 1.5 * np.minimum(distances, extent))


def point_views(image: Volume, truths: Mapping[str, np.ndarray], guesses: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """A figure of views through the first annotated landmark. The others, and the `guesses` at them, are seen along
    each view's normal.
    """
    marks = [
        {"name": f"{name}, {kind}", "position": plain(position), "truth": kind == "annotated", "chosen": True}
        for kind, points in (("annotated", truths), ("predicted", guesses))
        for name, position in points.items()
    ]
    points = np.array([*truths.values(), *guesses.values()])
    low, high = points.min(axis=0), points.max(axis=0)
    reach = close_up_reaches(image.grid, (high - low).max() / 2)
    return {"views": orthogonal_views(image, points[0], (low + high) / 2 + [[-reach], [reach]]), "marks": marks}


def structure_views(image: Volume, outlines: Sequence[Outlines]) -> dict[str, Any]:
    """A figure of views through the thickest part of what differs between two `outlines`, or of a single one."""
    box = padded_box(np.vstack([each.points for each in outlines]), image.grid, 0.15)
    grid = Grid.around(box, max(np.ptp(box, axis=0).max() / _SEARCHED_SIDE, image.grid.spacing.min()))
    in_view = image.grid.contains(grid.points()).reshape(grid.shape)
    insides = [each.on(grid) & in_view for each in outlines]
    differing = np.logical_xor.reduce(insides)
    thickness = ndimage.gaussian_filter((differing if differing.any() else insides[0]).astype(np.float32), _THICKNESS)
    centre = grid.to_world(np.array(np.unravel_index(thickness.argmax(), grid.shape)))
    return {"views": orthogonal_views(image, centre, box, outlines), "marks": []}


def padded_box(points: np.ndarray, view: Grid, margin: float) -> np.ndarray:
    """(2, 3) corners around `points`, with `margin` times their span to spare, and no wider than the `view`."""
    spare = margin * np.ptp(points, axis=0).max() + 2 * view.spacing.max()
    box = np.array([points.min(axis=0) - spare, points.max(axis=0) + spare])
    return np.clip(box, view.corners.min(axis=0), view.corners.max(axis=0))


def _plane(axes: np.ndarray, centre: np.ndarray, around: np.ndarray, step: float) -> Grid:
    """A grid (rows, columns, 1) through `centre`."""
    flat = (around - centre) @ axes.T
    low, high = flat.min(axis=0), flat.max(axis=0)
    shape = np.maximum(np.rint((high - low) / step), 2)
    origin = centre + ((low + high - (shape - 1) * step) / 2) @ axes
    return Grid.from_axes((*shape, 1), step * np.column_stack([*axes, np.cross(*axes)]), origin)


def _cut(volume: Volume, plane: Grid) -> np.ndarray:
    """The values on a plane: NaN outside the volume. SciPy reads the usual dtypes in place."""
    if volume.array.dtype.char in "eg" or not volume.array.dtype.isnative:
        near = volume.cropped(bounding_box(volume.grid, plane.corners, 1))
        volume = Volume(near.array.astype(np.float32), near.grid)
    to_index = volume.grid.world_to_index @ plane.index_to_world
    rows, columns = np.arange(plane.shape[0])[:, None], np.arange(plane.shape[1])
    index = np.array([rows * down + (columns * right + start) for down, right, _, start in to_index[:3]])
    inside = np.all([np.abs(i - (n - 1) / 2) <= n / 2 for i, n in zip(index, volume.grid.shape, strict=True)], axis=0)
    values = ndimage.map_coordinates(volume.array, index, np.float32, order=1, mode="nearest")
    values[~inside] = np.nan
    return values


def _path(inside: np.ndarray, voxel: np.ndarray) -> str:
    """An SVG path around a mask, open at the picture's edge. Its voxels, `voxel` (2,) pixels large, are rounded off."""
    field = ndimage.gaussian_filter(inside.astype(np.float32), np.maximum(0.35 * voxel, 0.45), mode="nearest")
    path = ""
    for line in map(np.asarray, contour_generator(z=field, line_type="Separate").lines(0.5)):
        kept = np.r_[0 : len(line) - 1 : 2 if len(line) > 24 else 1, -1]
        points = np.rint((line[kept] + 0.5) * _PATH_STEPS).astype(int)
        moves = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())).replace(" -", "-")
        path += f"M{points[0, 0]} {points[0, 1]}l{moves}"
    return path
