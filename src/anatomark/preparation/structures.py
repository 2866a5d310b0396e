"""One case's structures, from its labels or its meshes."""

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.raster import bounding_box, rasterise
from anatomark.io.dataset import Case
from anatomark.io.label_arrays import label_boxes
from anatomark.shapes.correspondence import Region

_MESH_AGREES = 0.98  # Dice with its mask, above which a user's own mesh is taken as it is


def read_structures(
    case: Case, grid: Grid, names: dict[int, str], voxel: float
) -> tuple[dict[int, Region], dict[int, Mesh], set[tuple[int, int]]]:
    """A case's regions, the user's own meshes that agree with them, and the pairs of labels that touch."""
    regions, contacts = {}, set()
    labels = case.read_labels(grid) if names else None
    if labels is not None:
        turned = labels.canonical()
        for label, tight in label_boxes(turned.array).items():
            if label in names:
                spare = np.ceil(2 + 3 * voxel / turned.grid.spacing).astype(int)
                part = turned.cropped(
                    tuple(slice(max(s.start - m, 0), s.stop + m) for s, m in zip(tight, spare, strict=True))
                )
                mask = part.array == label
                regions[label] = Region.of(Volume(mask, part.grid), grid, voxel)
                if len(names) > 1:
                    beside = np.unique(part.array[ndimage.binary_dilation(mask)])
                    contacts |= {(label, int(other)) for other in beside if other > label and other in names}
    given, meshes = case.read_meshes(), {}
    for label, name in names.items():
        if (mesh := given.get(name)) is not None:
            mesh = mesh if mesh.volume > 0 else Mesh(mesh.vertices, mesh.faces[:, ::-1])
            around = grid.cropped(bounding_box(grid, mesh.vertices, 2 + int(3 * voxel / grid.spacing.min())))
            mask = rasterise(mesh, around)
            if label not in regions:
                if mask.any() and labels is None:
                    regions[label], meshes[label] = Region.of(Volume(mask, around), grid, voxel), mesh
            # A predicted mesh left beside a mask that has since been corrected must not override it.
            elif regions[label].dice(mesh) > _MESH_AGREES:
                meshes[label] = mesh
    return regions, meshes, contacts
