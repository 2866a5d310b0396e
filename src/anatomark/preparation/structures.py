"""One case's structures, from its labels or its meshes."""

from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, Mesh, Volume, raster
from anatomark.io.dataset import Case
from anatomark.io.label_arrays import bounding_box, label_boxes
from anatomark.shapes.region import Region

_MESH_AGREES = 0.98  # Dice with its mask, above which a user's own mesh is taken as it is


@dataclass(frozen=True, eq=False)
class Structures:
    """One case's `regions` and the user's own `meshes` that agree with them, by label, and the pairs that touch."""

    regions: dict[int, Region]
    meshes: dict[int, Mesh]
    contacts: set[tuple[int, int]]
    ignored: Region | None  # the voxels of which the annotation says nothing


def read_structures(case: Case, grid: Grid, names: dict[int, str], voxel: float) -> Structures:
    regions, contacts = {}, set()
    labels = case.read_labels(grid) if names else None
    if labels is not None:
        boxes = label_boxes(labels.array) | {label: bounding_box(mask) for label, mask in labels.covered.items()}
        spare = np.ceil(2 + 3 * voxel / grid.spacing).astype(int)
        for label in sorted(label for label in names if boxes.get(label)):
            box = tuple(slice(max(s.start - m, 0), s.stop + m) for s, m in zip(boxes[label] or (), spare, strict=True))
            part = labels.cropped(box)
            mask = labels.covered[label][box] if label in labels.covered else part.array == label
            regions[label] = Region.of(Volume(mask, part.grid), grid, voxel)
            if len(names) > 1:
                beside = np.unique(part.array.T[(raster.dilated(mask) & (part.array != label)).T]).tolist()
                contacts |= {(min(label, other), max(label, other)) for other in beside if other in names}
    given, meshes = case.read_meshes(), {}
    for label, name in names.items():
        if (mesh := given.get(name)) is not None:
            mesh = mesh if mesh.volume > 0 else Mesh(mesh.vertices, mesh.faces[:, ::-1])
            around = grid.cropped(raster.bounding_box(grid, mesh.vertices, 2 + int(3 * voxel / grid.spacing.min())))
            mask = raster.rasterise(mesh, around)
            if label not in regions:
                if mask.any() and labels is None:
                    regions[label], meshes[label] = Region.of(Volume(mask, around), grid, voxel), mesh
            # A predicted mesh left beside a mask that has since been corrected must not override it.
            elif regions[label].dice(mesh) > _MESH_AGREES:
                meshes[label] = mesh
    ignored = None
    if labels is not None and labels.ignored is not None and labels.ignored.any():
        ignored = Region.of(Volume(labels.ignored, grid), grid, voxel)
    return Structures(regions, meshes, contacts, ignored)
