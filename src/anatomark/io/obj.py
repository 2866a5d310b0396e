"""Wavefront OBJ surfaces. trimesh splits these by material and texture, which loses the order of the vertices."""

import io
import re

import numpy as np

from anatomark.geometry import Mesh
from anatomark.io import limits
from anatomark.io.mesh_formats import Parsed, triangles
from anatomark.runtime.compiled import kernel

_NEWLINE, _RETURN, _SPACE, _HASH, _MINUS, _SLASH, _ZERO, _NINE, _F, _V = b"\n\r #-/09fv"


def obj_bytes(mesh: Mesh, comment: str) -> bytes:
    text = io.BytesIO()
    np.savetxt(text, mesh.vertices, "v %.9g %.9g %.9g", header=comment)
    np.savetxt(text, mesh.faces + 1, "f %d %d %d")
    return text.getvalue()


def parse_obj(data: bytes) -> Parsed:
    data = data.removeprefix(b"\xef\xbb\xbf")
    if re.search(rb"\\\r?\n", data):  # a line that goes on in the next
        data = re.sub(rb"(?m)^([ \t]*[vf]\s.*(?:\\\r?\n.*)+)", lambda line: re.sub(rb"\\\r?\n", b" ", line[0]), data)
    text = np.frombuffer(data, np.uint8)
    sizes = _scanned(text, np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64))
    count, letters, faces, indices = sizes
    limits.check_count(max(count, faces, indices // 4), limits.MAX_MESH_ELEMENTS, "vertices or faces")
    numbers, offsets, corners = np.empty(letters, np.uint8), np.zeros(faces + 1, np.int64), np.empty(indices, np.int64)
    _scanned(text, numbers, offsets, corners)
    if faces and offsets[-1] - offsets[-2] < 3:
        raise EOFError("its last face has fewer than three corners")
    vertices = np.fromstring(numbers.tobytes(), sep=" ").reshape(count, 3)
    return vertices, triangles(offsets, corners), b" ".join(re.findall(rb"#.*", data[:4096]))


@kernel
def _scanned(text: np.ndarray, numbers: np.ndarray, offsets: np.ndarray, corners: np.ndarray) -> tuple[int, ...]:
    """The counts of vertices, of their coordinates' letters, of faces and of corners. Empty arrays are not filled."""
    vertices = letters = faces = indices = at = word = 0
    kind, fills = 0, len(offsets) > 0
    while at < len(text):
        if text[at] <= _SPACE:
            word = 0 if text[at] == _NEWLINE or text[at] == _RETURN else word
            at += 1
            continue
        start = at
        while at < len(text) and text[at] > _SPACE:
            at += 1
        if word == 0:
            kind = text[start] if at == start + 1 else 0
            vertices, faces = vertices + (kind == _V), faces + (kind == _F)
        elif text[start] == _HASH:
            kind = 0
        elif kind == _V and word <= 3:  # colours may follow
            if fills:
                for n in range(at - start):
                    numbers[letters + n] = text[start + n]
                numbers[letters + at - start] = _SPACE
            letters += at - start + 1
        elif kind == _F:
            backwards, index = text[start] == _MINUS, 0
            for n in range(start + backwards, at):
                if text[n] == _SLASH:
                    break
                index = min(10 * index + text[n] - _ZERO, 1 << 40) if _ZERO <= text[n] <= _NINE else 1 << 40
            if fills:
                corners[indices] = vertices - index if backwards else index - 1
            indices += 1
        if fills:
            offsets[faces] = indices
        word += 1
    return vertices, letters, faces, indices
