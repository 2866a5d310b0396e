"""VTK's XML surfaces (.vtp): text, inline or appended, raw or in base 64, plain or compressed."""

import base64
import lzma
import re
import zlib
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

import numpy as np

from anatomark.geometry import Mesh
from anatomark.io import limits
from anatomark.io.mesh_formats import Parsed, triangles
from anatomark.runtime.errors import AnatomarkError

_DECOMPRESSORS = {"vtkZLibDataCompressor": zlib.decompressobj, "vtkLZMADataCompressor": lzma.LZMADecompressor}


def vtp_bytes(mesh: Mesh, comment: str) -> bytes:
    def array(name: str, kind: str, values: np.ndarray, components: int = 1) -> str:
        content = values.astype(np.dtype(kind.lower()).newbyteorder("<")).tobytes()
        text = base64.b64encode(len(content).to_bytes(4, "little") + content).decode()
        attributes = f'type="{kind}" Name="{name}" NumberOfComponents="{components}" format="binary"'
        return f"<DataArray {attributes}>{text}</DataArray>"

    lines = (
        f"<!-- {comment} -->",
        '<VTKFile type="PolyData" version="0.1" byte_order="LittleEndian"><PolyData>',
        '<FieldData><Array type="String" Name="SPACE" NumberOfTuples="1" format="ascii">76 80 83 0</Array></FieldData>',
        f'<Piece NumberOfPoints="{len(mesh.vertices)}" NumberOfPolys="{len(mesh.faces)}">',
        f"<Points>{array('Points', 'Float32', mesh.vertices, 3)}</Points>",
        f"<Polys>{array('connectivity', 'Int32', mesh.faces)}",
        f"{array('offsets', 'Int32', 3 * np.arange(1, len(mesh.faces) + 1))}</Polys>",
        "</Piece></PolyData></VTKFile>\n",
    )
    return "\n".join(lines).encode()


def parse_vtp(data: bytes) -> Parsed:
    file = _File(data)
    vertices, faces = [np.empty((0, 3))], [np.empty((0, 3), np.int64)]
    for piece in file.root.iterfind("PolyData/Piece"):
        if not (count := int(piece.attrib["NumberOfPoints"])):
            continue
        for kind in ("Polys", "Strips"):
            if cells := int(piece.get(f"NumberOf{kind}", 0)):
                ends, corners = (
                    file.values(piece, f"{kind}/*[@Name='{name}']") for name in ("offsets", "connectivity")
                )
                offsets = np.r_[0, ends.astype(np.int64).reshape(cells)]
                own = triangles(offsets, corners.astype(np.int64), strips=kind == "Strips")
                faces.append(own + sum(map(len, vertices)))
        vertices.append(file.values(piece, "Points/DataArray").reshape(count, 3))
        limits.check_count(max(sum(map(len, part)) for part in (vertices, faces)), limits.MAX_MESH_ELEMENTS, "elements")
    header, space = data[: data.index(b"<VTKFile")], "PolyData/FieldData/*[@Name='SPACE']"
    if file.root.find(space) is not None:  # where 3D Slicer states the frame
        header += b" SPACE=" + file.values(file.root, space).tobytes()
    return np.concatenate(vertices), np.concatenate(faces), header


class _File:
    def __init__(self, data: bytes) -> None:
        # Raw appended bytes are not XML.
        appended = re.search(rb"<AppendedData([^>]*)>\s*_", data)
        self.root = ElementTree.fromstring(data[: appended.start()] + b"</VTKFile>" if appended else data)
        if self.root.get("type") != "PolyData":
            raise AnatomarkError("it is not a VTK surface (PolyData)", "extract the surface and save it as .ply")
        if self.root.get("compressor") not in (None, "", *_DECOMPRESSORS):
            raise AnatomarkError("its compression is neither zlib nor LZMA", "save it with zlib, or as .ply")
        self.appended = memoryview(data)[appended.end() : data.rindex(b"</AppendedData>")] if appended else b""
        self.raw = bool(appended and b"raw" in appended[1])
        self.offsets = {int(array.attrib["offset"]) for array in self.root.iterfind(".//*[@offset]")}

    def values(self, parent: ElementTree.Element, path: str) -> np.ndarray:
        if (array := parent.find(path)) is None:
            raise ValueError(f"it lacks {path}")
        dtype = self._dtype(array.attrib["type"])
        if array.get("format") == "ascii":
            return np.fromstring(array.text or "", sep=" ").astype(dtype)
        if array.get("format") != "appended":
            return np.frombuffer(self._unpacked(_decoded((array.text or "").encode())), dtype)
        start = int(array.attrib["offset"])
        block = bytes(self.appended[start : min((end for end in self.offsets if end > start), default=None)])
        return np.frombuffer(self._unpacked(block if self.raw else _decoded(block)), dtype)

    def _dtype(self, name: str) -> np.dtype:
        dtype = np.dtype("uint8" if name == "String" else name.lower())
        return dtype.newbyteorder(">" if self.root.get("byte_order") == "BigEndian" else "<")

    def _unpacked(self, block: bytes) -> bytes:
        """An array's bytes, from behind their size, or behind the number and sizes of their compressed blocks."""
        word = self._dtype(self.root.get("header_type", "UInt32"))
        count = int(np.frombuffer(block, word, 1)[0])
        if not self.root.get("compressor"):
            return np.frombuffer(block, np.uint8, count, word.itemsize).tobytes()
        _, full, _, *sizes = np.frombuffer(block, word, 3 + count).tolist()
        limits.check_count(count * full, limits.MAX_MESH_BYTES, "bytes when unpacked")
        ends = np.cumsum([(3 + count) * word.itemsize, *sizes])
        decompressor: Any = _DECOMPRESSORS[self.root.attrib["compressor"]]
        try:
            return b"".join(decompressor().decompress(block[a:b], max(full, 1)) for a, b in pairwise(ends.tolist()))
        except lzma.LZMAError as error:
            raise ValueError(error) from error


def _decoded(text: bytes) -> bytes:
    """The sizes and the content may each be encoded on their own, so that padding stands between them."""
    return b"".join(base64.b64decode(part + b"==") for part in text.split(b"=") if part.strip())
