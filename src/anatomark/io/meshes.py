"""Surfaces in PLY, STL, OBJ and VTK files, with their frame in the header as 3D Slicer writes it."""

import re
from pathlib import Path

import numpy as np

from anatomark.geometry import Mesh
from anatomark.io import limits, mesh_formats, obj, vtp
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading, trusting_structure
from anatomark.io.voxels import RAS_SIGNS
from anatomark.runtime.errors import AnatomarkError

_FORMATS = {
    ".ply": (mesh_formats.parse_ply, mesh_formats.ply_bytes),
    ".stl": (mesh_formats.parse_stl, mesh_formats.stl_bytes),
    ".vtk": (mesh_formats.parse_vtk, mesh_formats.vtk_bytes),
    ".vtp": (vtp.parse_vtp, vtp.vtp_bytes),
    ".obj": (obj.parse_obj, obj.obj_bytes),
}
MESH_SUFFIXES = tuple(_FORMATS)
_UNKNOWN_FORMAT = f"a mesh file must end in {', '.join(MESH_SUFFIXES)}"


def write_mesh(mesh: Mesh, path: str | Path) -> None:
    """Write .ply, .stl, .vtk, .vtp or .obj, marked SPACE=LPS. STL alone cannot keep the order of the vertices."""
    path = Path(path)
    if path.suffix.lower() not in _FORMATS:
        raise AnatomarkError(_UNKNOWN_FORMAT, file=path)
    with atomic_path(path) as partial:
        partial.write_bytes(_FORMATS[path.suffix.lower()][1](mesh, "anatomark output. SPACE=LPS"))


def read_mesh(path: str | Path) -> Mesh:
    """A text or binary .ply, .stl, .vtk, .vtp or .obj surface, in LPS mm, with its vertices in the file's order.

    As in 3D Slicer, a file is LPS unless its header says SPACE=RAS. Polygons are split into triangles.
    """
    mesh = _read(path := Path(path))
    if not np.isfinite(mesh.vertices).all():
        raise AnatomarkError("a vertex is not a number", "export it again", file=path)
    return mesh


def read_surface(path: str | Path) -> Mesh:
    """As `read_mesh`, for a specimen whose vertex numbers mean nothing, and which may be open or in pieces.

    Vertices that are not finite are dropped with their faces, as scanners leave them; so are those that no face uses.
    """
    mesh = _read(path := Path(path))
    finite = np.isfinite(mesh.vertices).all(axis=1)
    faces = mesh.faces if finite.all() else mesh.faces[finite[mesh.faces].all(axis=1)]
    if not len(faces):
        raise AnatomarkError("every face has a vertex that is not a number", "export it again", file=path)
    used = np.zeros(len(finite), bool)
    used[faces] = True
    return Mesh(mesh.vertices, faces).part(used)


def _read(path: Path) -> Mesh:
    with reading(path):
        if path.suffix.lower() not in _FORMATS:
            raise AnatomarkError(_UNKNOWN_FORMAT)
        limits.check_file_size(path, limits.MAX_MESH_BYTES)
        with np.errstate(invalid="ignore", over="ignore"), trusting_structure():
            vertices, faces, header = _FORMATS[path.suffix.lower()][0](path.read_bytes())
        if not len(faces):
            raise AnatomarkError("it has no faces", "export a surface, not points or lines")
        if faces.min() < 0 or faces.max() >= len(vertices):
            raise ValueError("a face lacks a vertex")
        return Mesh(vertices * RAS_SIGNS if re.search(rb"SPACE=RAS\b", header) else vertices, faces)
