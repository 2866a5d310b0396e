"""The bytes of PLY, STL and legacy VTK files. Each parser gives vertices (n, 3), triangles (m, 3) and the header.

Of the libraries, only VTK itself reads its surfaces, and it takes over 500 MB to install.
"""

import io
import re
import threading

import numpy as np

from anatomark.geometry import Mesh
from anatomark.io import limits
from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError

Parsed = tuple[np.ndarray, np.ndarray, bytes]

# NumPy parses trimesh's types with `ast`, which can fail in two threads at once in Python 3.11.
_ONE_PLY_AT_A_TIME = threading.Lock()
_STL_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_VTK_TYPES = {
    **{b"float": ">f4", b"double": ">f8", b"int": ">i4", b"vtkidtype": ">i4", b"long": ">i8", b"short": ">i2"},
    **{b"vtktypeint32": ">i4", b"vtktypeint64": ">i8", b"unsigned_char": "u1", b"char": "i1", b"unsigned_int": ">u4"},
}
_VTK_SECTION = re.compile(
    rb"^[ \t]*(POINTS|POLYGONS|TRIANGLE_STRIPS|VERTICES|LINES|OFFSETS|CONNECTIVITY|\w{4,5}_DATA)[ \t]([^\n]*)\n", re.M
)


def ply_bytes(mesh: Mesh, comment: str) -> bytes:
    header = (
        f"ply\nformat binary_little_endian 1.0\ncomment {comment}\ncomment SPACE=LPS\n"
        f"element vertex {len(mesh.vertices)}\nproperty float x\nproperty float y\nproperty float z\n"
        f"element face {len(mesh.faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    return header.encode() + mesh.vertices.astype("<f4").tobytes() + faces.tobytes()


def stl_bytes(mesh: Mesh, comment: str) -> bytes:
    facets = np.zeros(len(mesh.faces), _STL_FACET)
    facets["normal"], facets["corners"] = mesh.face_normals, mesh.vertices[mesh.faces]
    return comment.encode().ljust(80, b"\0") + len(facets).to_bytes(4, "little") + facets.tobytes()


def vtk_bytes(mesh: Mesh, comment: str) -> bytes:
    cells = np.insert(mesh.faces, 0, 3, axis=1)
    parts = (
        f"# vtk DataFile Version 4.2\n{comment}\nBINARY\nDATASET POLYDATA\nPOINTS {len(mesh.vertices)} float".encode(),
        mesh.vertices.astype(">f4").tobytes(),
        f"POLYGONS {len(cells)} {cells.size}".encode(),
        cells.astype(">i4").tobytes(),
    )
    return b"\n".join(parts) + b"\n"


def parse_ply(data: bytes) -> Parsed:
    header = data[: data.index(b"end_header")]
    counts = {name: int(count) for name, count in re.findall(rb"^element\s+(\S+)\s+(\d+)", header, re.MULTILINE)}
    limits.check_count(max(counts.values()), limits.MAX_MESH_ELEMENTS, "vertices or faces")
    if plain := _plain_text_ply(data, header, counts):
        return *plain, header
    from trimesh.exchange.ply import load_ply

    with _ONE_PLY_AT_A_TIME:
        found = load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)
    vertices, faces = np.asarray(found["vertices"], float), np.asarray(found.get("faces", np.empty((0, 3))), np.int64)
    if vertices.shape != (counts[b"vertex"], 3) or len(faces) < counts.get(b"face", 0):
        raise EOFError("fewer vertices or faces than its header claims")
    return vertices, triangles(np.arange(len(faces) + 1) * faces.shape[1], faces.ravel()), header


def _plain_text_ply(data: bytes, header: bytes, counts: dict[bytes, int]) -> tuple[np.ndarray, np.ndarray] | None:
    """The vertices and faces of text in the usual layout, which trimesh reads a line at a time; else None."""
    layout = rb"element vertex \d+\s+(property \w+ [xyz]\s+){3}((?:property \w+ \w+\s+)*)element face \d+\s+"
    found = re.search(layout + rb"property list \w+ \w+ vertex_ind\w+\s+$", header)
    if (
        not found
        or len(counts) > 2
        or b"format ascii" not in header
        or not re.search(rb"x\s.*y\s.*z\s", found[0], re.S)
    ):
        return None
    numbers = np.fromstring(data[len(header) + len(b"end_header") :], sep=" ")
    rows, cells = np.split(numbers, [counts[b"vertex"] * (3 + found[2].count(b"property"))])
    return rows.reshape(counts[b"vertex"], -1)[:, :3], triangles(*_counted(cells.astype(np.int64), counts[b"face"]))


def parse_stl(data: bytes) -> Parsed:
    count = int.from_bytes(data[80:84], "little")
    # Binary files may start with "solid" too, but only text spells out its facets.
    if re.match(rb"\s*solid[^\n]*\n\s*facet", data, re.IGNORECASE):
        if b"endsolid" not in data[-1024:].lower():
            raise EOFError("no endsolid")
        from trimesh.exchange.stl import load_stl_ascii

        found, header = load_stl_ascii(io.BytesIO(data)), data.lstrip().partition(b"\n")[0]
        solids = found["geometry"].values() if "geometry" in found else [found]
        corners = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
    else:
        limits.check_count(count, limits.MAX_MESH_ELEMENTS, "faces")
        # trimesh refuses the padding that some programs write after the facets.
        corners, header = np.frombuffer(data, _STL_FACET, count, 84)["corners"], data[:80]
    # Adding zero turns -0 into 0, so that equal numbers have equal bits.
    corners = (corners + corners.dtype.type(0)).reshape(-1, 3)
    first, numbers = _first_of_equals(corners.view(np.uint32))
    return corners[first], numbers.reshape(-1, 3), header


@kernel
def _first_of_equals(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and each row's number among those. Hashing is far quicker than sorting."""
    bits = int(np.log2(len(rows) + 1)) + 2
    table = np.full(1 << bits, -1, np.int32)
    first, numbers, count = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32), 0
    for n in range(len(rows)):
        code = np.uint64(0)
        for column in range(rows.shape[1]):
            code = (code ^ code >> np.uint64(29) ^ np.uint64(rows[n, column])) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(code >> np.uint64(64 - bits))
        while table[slot] >= 0:
            same = True
            for column in range(rows.shape[1]):
                same &= rows[table[slot], column] == rows[n, column]
            if same:
                break
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot], first[count], numbers[n] = n, n, count
            count += 1
        numbers[n] = numbers[table[slot]]
    return first[:count], numbers


def parse_vtk(data: bytes) -> Parsed:
    start = re.match(rb"# vtk DataFile Version (\d+)[^\n]*\n([^\n]*)\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", data, re.I)
    if start is None or start[4].upper() != b"POLYDATA":
        raise AnatomarkError("it is not a legacy VTK surface (POLYDATA)", "extract the surface and save it as .ply")
    body = _VtkBody(data, start.end(), binary=start[3].upper() == b"BINARY")
    vertices, faces = np.empty((0, 3)), [np.empty((0, 3), np.int64)]
    while section := body.section():
        name, (count, detail, *_) = section
        limits.check_count(int(count), limits.MAX_MESH_ELEMENTS, "vertices or faces")
        if name == b"POINTS":
            vertices = body.numbers(3 * int(count), detail).reshape(-1, 3)
            continue
        cells = body.cells(int(count), int(detail), with_offsets=int(start[1]) >= 5)
        if name in (b"POLYGONS", b"TRIANGLE_STRIPS"):
            faces.append(triangles(*cells, strips=name == b"TRIANGLE_STRIPS"))
    return vertices, np.concatenate(faces), start[2]


class _VtkBody:
    def __init__(self, data: bytes, position: int, *, binary: bool) -> None:
        self.data, self.position, self.binary = data, position, binary

    def section(self) -> tuple[bytes, list[bytes]] | None:
        """The keyword and arguments of the next section about geometry."""
        found = _VTK_SECTION.search(self.data, self.position)
        if found is None or found[1].endswith(b"_DATA"):
            return None
        self.position = found.end()
        return found[1], found[2].split()

    def numbers(self, count: int, kind: bytes) -> np.ndarray:
        dtype, start = np.dtype(_VTK_TYPES[kind.lower()]), self.position
        if self.binary:
            values = np.frombuffer(self.data, dtype, count, start)
            self.position += values.nbytes
        else:
            keyword = re.compile(rb"\n[ \t]*[A-Z]{2}").search(self.data, start - 1)
            self.position = keyword.start() + 1 if keyword else len(self.data)
            values = np.fromstring(self.data[start : self.position], sep=" ")
        if len(values) != count:
            raise EOFError(f"{len(values)} numbers where {count} should be")
        return values.astype(float if dtype.kind == "f" else np.int64)

    def cells(self, count: int, size: int, *, with_offsets: bool) -> tuple[np.ndarray, np.ndarray]:
        """Where each cell starts (and the last ends) in the list of vertex numbers, and that list."""
        if with_offsets:
            offsets, corners = (self.numbers(n, (self.section() or (b"", [b""]))[1][0]) for n in (count, size))
            return offsets, corners
        return _counted(self.numbers(size, b"int"), count)


def _counted(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and corners of `count` cells, from a list in which each cell's size stands before its corners."""
    if len(values) == 4 * count and (values[::4] == 3).all():
        return np.arange(count + 1) * 3, values.reshape(-1, 4)[:, 1:].ravel()
    starts = [0]
    while len(starts) <= count and starts[-1] < len(values):
        starts.append(starts[-1] + max(values.item(starts[-1]), 0) + 1)
    if len(starts) <= count:
        raise EOFError("fewer faces than its header claims")
    return starts - np.arange(count + 1), np.delete(values, starts[:-1])


def triangles(offsets: np.ndarray, corners: np.ndarray, *, strips: bool = False) -> np.ndarray:
    """Polygons as fans, or triangle strips unrolled. Cell n is `corners[offsets[n] : offsets[n + 1]]`."""
    sizes = np.diff(offsets)
    if len(sizes) and (offsets[0] != 0 or offsets[-1] != len(corners) or sizes.min() < 0):
        raise ValueError("its cells do not add up")
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    counts = np.maximum(sizes - 2, 0)
    first = np.repeat(offsets[:-1], counts)
    step = np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    at, odd = first + step, step % 2
    return corners[np.stack([at + odd, at + 1 - odd, at + 2] if strips else [first, at + 1, at + 2], axis=1)]
