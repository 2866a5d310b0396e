"""Axial, coronal and sagittal pictures of a scan, however its voxels are stored."""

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


@dataclass(frozen=True, eq=False)
class Outlines:
    """What to draw around: a label map's values, or the inside of a mesh as value 1. `colours` is {value: number}."""

    source: Volume | Mesh
    colours: Mapping[int, int]
    dashed: bool = False


def orthogonal_views(
    image: Volume, centre: np.ndarray, around: np.ndarray, outlines: Sequence[Outlines] = (), pixels: int = 256
) -> dict[str, Any]:
    """Three views through `centre` that span the points `around` (n, 3), with at most `pixels` square pixels a side.

    Each plane's `origin` is its top left corner in mm along the rightward and downward directions of `PLANES`.
    """
    step = max(float(np.ptp(around, axis=0).max()) / pixels, float(image.grid.spacing.min()) / 2)
    grids = [_plane(axes, centre, around, step) for axes in PLANES]
    values = [_cut(image, grid) for grid in grids]
    labels = [[_labels(each.source, grid) for grid in grids] for each in outlines]
    tissue = np.concatenate([v[found > 0] for v, found in zip(values, labels[0], strict=True)]) if labels else None
    shown = window(np.concatenate([v.ravel() for v in values]), tissue)
    planes = []
    for n, (axes, grid) in enumerate(zip(PLANES, grids, strict=True)):
        voxel = np.abs(axes @ image.grid.axes).max(axis=1) / step
        contours = [
            {"colour": each.colours[value], "dashed": each.dashed, "path": _path(found[n], value, box, voxel)}
            for each, found in zip(outlines, labels, strict=True)
            for value, box in _boxes(found[n], each.colours).items()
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


def point_views(image: Volume, name: str, truth: np.ndarray, guess: np.ndarray | None) -> dict[str, Any]:
    """A figure of views through an annotated landmark, with the `guess` at it seen along each view's normal."""
    marks = [{"name": f"{name}, annotated", "position": plain(truth), "truth": True, "chosen": True}]
    if guess is not None:
        marks.append({"name": f"{name}, predicted", "position": plain(guess), "chosen": True})
    reach = close_up_reaches(image.grid, np.array(0 if guess is None else np.abs(guess - truth).max()))
    return {"views": orthogonal_views(image, truth, truth + np.array([[-reach], [reach]])), "marks": marks}


def structure_views(
    image: Volume, points: np.ndarray, outlines: Sequence[Outlines], centre: np.ndarray | None = None
) -> dict[str, Any]:
    """A figure of views around a structure's `points` (n, 3), through `centre` or else their own."""
    box = padded_box(points, image.grid, 0.15)
    centre = np.clip(points, *box).mean(axis=0) if centre is None else centre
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


def _cut(volume: Volume, plane: Grid, *, labels: bool = False) -> np.ndarray:
    """The values on a plane: NaN, or label 0, outside the volume. SciPy reads the usual dtypes in place."""
    if volume.array.dtype.char in "eg" or not volume.array.dtype.isnative:
        near = volume.cropped(bounding_box(volume.grid, plane.corners, 1))
        volume = Volume(near.array.astype(np.float32), near.grid)
    to_index = volume.grid.world_to_index @ plane.index_to_world
    rows, columns = np.arange(plane.shape[0])[:, None], np.arange(plane.shape[1])
    index = np.array([rows * down + (columns * right + start) for down, right, _, start in to_index[:3]])
    inside = np.all([np.abs(i - (n - 1) / 2) <= n / 2 for i, n in zip(index, volume.grid.shape, strict=True)], axis=0)
    kind, order = (np.int64, 0) if labels else (np.float32, 1)
    values = ndimage.map_coordinates(volume.array, index, kind, order=order, mode="nearest")
    values[~inside] = 0 if labels else np.nan
    return values


def _labels(source: Volume | Mesh, plane: Grid) -> np.ndarray:
    return rasterise(source, plane)[..., 0] if isinstance(source, Mesh) else _cut(source, plane, labels=True)


def _boxes(labels: np.ndarray, values: Mapping[int, int]) -> dict[int, tuple[slice, ...]]:
    found = {value: ndimage.find_objects((labels == value).view(np.uint8)) for value in values}
    return {value: boxes[0] for value, boxes in found.items() if boxes}


def _path(labels: np.ndarray, value: int, box: tuple[slice, ...], voxel: np.ndarray) -> str:
    """An SVG path around one value. The corners of voxels, which are `voxel` (2,) pixels large, are rounded off."""
    blur = np.maximum(0.35 * voxel, 0.45)
    margin = int(2 * blur.max()) + 2
    field = ndimage.gaussian_filter(np.pad(labels[box] == value, margin).astype(np.float32), blur, mode="constant")
    corner = np.array([box[1].start, box[0].start]) - margin + 0.5
    path = ""
    for line in contour_generator(z=field, line_type="Separate").lines(0.5):
        points = np.rint((np.asarray(line)[: -1 : 2 if len(line) > 24 else 1] + corner) * _PATH_STEPS).astype(int)
        moves = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())).replace(" -", "-")
        path += f"M{points[0, 0]} {points[0, 1]}l{moves}z"
    return path
