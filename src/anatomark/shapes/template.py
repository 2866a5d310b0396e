"""An even mesh of one mask, with a closed surface for each chosen piece and cavity."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.components import Components
from anatomark.geometry.sampling import resample
from anatomark.geometry.transforms import nearest_rotation
from anatomark.shapes.drawing import level_surface
from anatomark.shapes.membrane import relaxed
from anatomark.shapes.region import Region, shrunk

_FEWEST_VERTICES = 40  # of one surface
_CROSSINGS = 1.5  # vertices that marching cubes puts on a square of one step, on average


def rough_template(region: Region, components: Sequence[int], vertices: int) -> Mesh:
    """A mesh of about this many vertices that lies just around these `components` of the mask."""
    found = Components.of(region.drawn.array)
    masks = [Volume(mask, region.grid.cropped(box)) for box, mask in map(found.alone, components)]
    areas = np.array([_area(mask) for mask in masks])
    counts = np.maximum(vertices * areas / areas.sum(), _FEWEST_VERTICES)
    points, faces = [np.empty((0, 3))], []
    for number, mask, area, count in zip(components, masks, areas, counts, strict=True):
        step = np.sqrt(_CROSSINGS * area / count)
        for _ in range(4):
            mesh = _around(mask, step)
            if abs(np.log(len(mesh.vertices) / count)) < 0.1:
                break
            step *= np.sqrt(len(mesh.vertices) / count)
        faces.append(mesh.faces[:, :: 1 if found.solid[number] else -1] + sum(map(len, points)))
        points.append(relaxed(mesh, 10).vertices)
    return Mesh(np.concatenate(points), np.concatenate(faces))


def tunnels(mesh: Mesh) -> int:
    """The number of handles of a closed mesh, by Euler's formula."""
    return int(mesh.surface_numbers.max() + 1 - (len(mesh.vertices) - len(mesh.faces) // 2) // 2)


def _area(mask: Volume) -> float:
    faces = [np.count_nonzero(np.diff(mask.array, axis=axis, prepend=False, append=False)) for axis in range(3)]
    return float(np.sum(faces / mask.grid.spacing) * mask.grid.voxel_volume / _CROSSINGS)


def _around(mask: Volume, step: float) -> Mesh:
    """One closed surface with edges of about `step` mm, swollen enough that a wall one voxel thick stays whole."""
    coarse = shrunk(mask, step / 2)
    spare = np.ceil(1.5 * step / coarse.grid.spacing).astype(int)
    values = np.pad(coarse.array / np.float32(255), np.column_stack([spare, spare]))
    padded = Grid.from_axes(values.shape, coarse.grid.axes, coarse.grid.to_world(-spare))
    blurred = Volume(ndimage.gaussian_filter(values, 0.5 * step / padded.spacing, truncate=3), padded)
    axes = nearest_rotation(padded.axes * np.sign(np.linalg.det(padded.axes)))
    grid = Grid.around(
        padded.corners,
        step,
        margin=step / 2,
        rotation=axes,
    )
    values = np.sqrt(np.maximum(resample(blurred, grid, outside=0).array, 0))
    values -= np.sqrt(min(0.3, 0.3 * mask.grid.spacing.min() / step, 0.3 * values.max() ** 2))
    found = Components.of(values > 0)
    body = found.painted(np.arange(len(found.sizes)) == found.pieces[0])
    return outer_surface(level_surface(Volume(np.where(body, values, -np.abs(values)), grid)))


def outer_surface(mesh: Mesh) -> Mesh:
    """The surface that encloses most: not a cavity's, nor that of a speck which hangs on the body by a corner."""
    corners = mesh.faces[:, 0]
    volumes = np.einsum("fi,fi->f", mesh.face_vectors, mesh.vertices[corners])
    return mesh.part(mesh.surface_numbers == np.bincount(mesh.surface_numbers[corners], volumes).argmax())
