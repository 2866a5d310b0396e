"""Surfaces in PLY, STL and legacy VTK files, with their frame in the header as 3D Slicer writes it."""

import re
from pathlib import Path

import numpy as np

from anatomark.geometry import Mesh
from anatomark.io import limits, mesh_formats
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading
from anatomark.io.voxels import RAS_SIGNS
from anatomark.runtime.errors import AnatomarkError

_FORMATS = {
    ".ply": (mesh_formats.parse_ply, mesh_formats.ply_bytes),
    ".stl": (mesh_formats.parse_stl, mesh_formats.stl_bytes),
    ".vtk": (mesh_formats.parse_vtk, mesh_formats.vtk_bytes),
}
MESH_SUFFIXES = tuple(_FORMATS)
_UNKNOWN_FORMAT = f"a mesh file must end in {', '.join(MESH_SUFFIXES)}"


def write_mesh(mesh: Mesh, path: str | Path) -> None:
    """Write binary .ply, .stl or .vtk, marked SPACE=LPS. STL alone cannot keep the order of the vertices."""
    path = Path(path)
    if path.suffix.lower() not in _FORMATS:
        raise AnatomarkError(f"{path}: {_UNKNOWN_FORMAT}")
    with atomic_path(path) as partial:
        partial.write_bytes(_FORMATS[path.suffix.lower()][1](mesh, "anatomark output. SPACE=LPS"))


def read_mesh(path: str | Path) -> Mesh:
    """A text or binary .ply, .stl or .vtk surface, in LPS mm and with its vertices in the file's order.

    As in 3D Slicer, a file is LPS unless its header says SPACE=RAS. Polygons are split into triangles.
    """
    path = Path(path)
    with reading(path):
        if path.suffix.lower() not in _FORMATS:
            raise AnatomarkError(_UNKNOWN_FORMAT)
        limits.check_file_size(path, limits.MAX_MESH_BYTES)
        with np.errstate(invalid="ignore", over="ignore"):
            vertices, faces, header = _FORMATS[path.suffix.lower()][0](path.read_bytes())
        if not len(faces):
            raise AnatomarkError("it has no faces; export a surface, not points or lines")
        if not np.isfinite(vertices).all() or faces.min() < 0 or faces.max() >= len(vertices):
            raise ValueError("a face lacks a vertex, or a vertex is not a number")
        return Mesh(vertices * RAS_SIGNS if re.search(rb"SPACE=RAS\b", header) else vertices, faces)
