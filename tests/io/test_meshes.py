import ast
import base64
import gc
import lzma
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from volume_files import damaged, refusal, seeds

from anatomark.geometry import Mesh
from anatomark.io.meshes import MESH_SUFFIXES, read_mesh, read_surface, write_mesh

BALL = trimesh.creation.icosphere(1)
PYRAMID = np.array([[0, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0], [1, 0.5, 3]])
CELLS = [[0, 1, 4], [0, 3, 2, 1], [1, 2, 4], [2, 3, 4], [3, 0, 4]]


def text(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()


@given(seeds, st.sampled_from(MESH_SUFFIXES))
def test_round_trip(tmp_path_factory, seed, suffix):
    mesh = Mesh(BALL.vertices * 30 + np.random.default_rng(seed).normal(size=BALL.vertices.shape), BALL.faces)
    write_mesh(mesh, path := tmp_path_factory.getbasetemp() / f"mesh{suffix}")
    back = read_mesh(path)
    assert b"SPACE=LPS" in path.read_bytes()[:80] and back.vertices.shape == mesh.vertices.shape
    np.testing.assert_allclose(back.vertices[back.faces], mesh.vertices[mesh.faces], atol=1e-5)
    assert suffix == ".stl" or np.array_equal(back.faces, mesh.faces)


@pytest.mark.parametrize("suffix", [".ply", ".stl", ".obj"])
def test_trimesh_reads_what_is_written(tmp_path, suffix):
    write_mesh(Mesh(BALL.vertices, BALL.faces), tmp_path / f"a{suffix}")
    np.testing.assert_allclose(trimesh.load(tmp_path / f"a{suffix}").triangles, BALL.triangles, atol=1e-6)


@pytest.mark.parametrize("options", [{"file_type": "stl_ascii"}, {"encoding": "ascii"}, {"vertex_normal": True}])
def test_what_trimesh_writes_is_read(tmp_path, options):
    BALL.export(path := tmp_path / ("a.stl" if "file_type" in options else "a.ply"), **options)
    mesh = read_mesh(path)
    np.testing.assert_allclose(mesh.vertices[mesh.faces], BALL.triangles, atol=1e-6)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_ras_is_turned_to_lps(tmp_path, suffix):
    write_mesh(Mesh(BALL.vertices + 5, BALL.faces), path := tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes().replace(b"SPACE=LPS", b"SPACE=RAS"))
    np.testing.assert_allclose(read_mesh(path).vertices.mean(axis=0), [-5, -5, 5], atol=1e-5)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("version", ["3.0", "5.1"])
def test_vtk_with_polygons_and_attributes(tmp_path, binary, version):
    def block(title, values, dtype):
        return f"{title}\n".encode() + (np.array(values, dtype).tobytes() + b"\n" if binary else text([values]))

    data = f"# vtk DataFile Version {version}\nout\n{'BINARY' if binary else 'ASCII'}\nDATASET POLYDATA\n".encode()
    data += block("POINTS 5 double", PYRAMID.ravel(), ">f8") + b"METADATA\nINFORMATION 0\n\n"
    if version == "5.1":
        data += block("POLYGONS 6 16\nOFFSETS vtktypeint64", [0, 3, 7, 10, 13, 16], ">i8")
        data += block("CONNECTIVITY vtktypeint64", np.concatenate(CELLS), ">i8")
    else:
        data += block("POLYGONS 5 21", np.concatenate([[len(cell), *cell] for cell in CELLS]), ">i4")
    (tmp_path / "a.vtk").write_bytes(data + block("POINT_DATA 5\nNORMALS n float", PYRAMID.ravel(), ">f4"))
    mesh = read_mesh(tmp_path / "a.vtk")
    np.testing.assert_array_equal(mesh.vertices, PYRAMID)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(2)


def test_vtk_strips_keep_their_winding(tmp_path):
    start = b"# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 5 float\n"
    (tmp_path / "a.vtk").write_bytes(start + text(PYRAMID) + b"TRIANGLE_STRIPS 1 5\n4 0 1 3 2\n")
    assert read_mesh(tmp_path / "a.vtk").faces.tolist() == [[0, 1, 3], [3, 1, 2]]
    (tmp_path / "a.vtk").write_bytes(start + text(PYRAMID))
    assert "no faces" in refusal(read_mesh, tmp_path / "a.vtk")


def test_text_ply_with_mixed_polygons_and_windows_lines(tmp_path):
    header = b"ply\nformat ascii 1.0\nelement vertex 5\n" + text(("property float", axis) for axis in "xyz")
    header += b"element face 5\nproperty list uchar int vertex_indices\nend_header\n"
    data = header + text(PYRAMID) + text([len(cell), *cell] for cell in CELLS)
    (tmp_path / "a.ply").write_bytes(data.replace(b"\n", b"\r\n"))
    mesh = read_mesh(tmp_path / "a.ply")
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(2)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_damage_is_read_or_refused_in_one_line(tmp_path, suffix):
    write_mesh(Mesh(BALL.vertices, BALL.faces), path := tmp_path / f"a{suffix}")
    whole = path.read_bytes()
    for seed in range(100):
        path.write_bytes(data := damaged(whole, seed))
        assert refusal(read_mesh, path) or len(data) >= len(whole) - 1 or suffix == ".obj"  # it states no counts


def test_obj_keeps_its_vertices_across_materials_textures_and_negative_indices(tmp_path):
    lines = [
        "\ufeff# C:\\models\\",
        "mtllib a.mtl",
        *(f"v {x} {y} {z} 0.5 0.5 0.5" for x, y, z in PYRAMID),
        "vt 0 0",
        "vn 0 0 1",
    ]
    lines += ["usemtl a", "f 1/1/1 2/1/1 5/1/1", "g b", "\tf 1//1 4//1 \\", "3//1 2//1 # base", "l 1 2", "usemtl b"]
    lines += ["f -4 -3 -1", "v 9 9 9", "f 3 4 -2", "f 4 1 5"]
    (tmp_path / "a.OBJ").write_bytes("\r\n".join(lines).encode())
    mesh = read_mesh(tmp_path / "a.OBJ")
    np.testing.assert_array_equal(mesh.vertices, [*PYRAMID, (9, 9, 9)])
    assert len(mesh.faces) == 6 and mesh.volume == pytest.approx(2)
    np.testing.assert_array_equal(read_surface(tmp_path / "a.OBJ").vertices, PYRAMID)


@pytest.mark.parametrize("place", ["ascii", "binary", "raw", "base64"])
@pytest.mark.parametrize("compressor", [None, "ZLib", "LZMA"])
def test_vtp_in_two_pieces_with_slicers_frame(tmp_path, place, compressor):
    appended = bytearray()

    def array(name, kind, values):
        content = np.array(values, np.dtype(kind.lower().replace("string", "u1")).newbyteorder(">")).tobytes()
        sizes, blocks = [len(content)], [content]
        if compressor:
            blocks = [
                {"ZLib": zlib, "LZMA": lzma}[compressor].compress(content[n : n + 64])
                for n in range(0, len(content), 64)
            ]
            sizes = [len(blocks), 64, len(content) % 64, *map(len, blocks)]
        parts = np.array(sizes, ">u8").tobytes(), b"".join(blocks)
        packed = b"".join(parts if place == "raw" else map(base64.b64encode, parts))
        start = f'<DataArray type="{kind}" Name="{name}" '
        if place in ("ascii", "binary"):
            return (
                f'{start}format="{place}">\n{(text([values]) if place == "ascii" else packed).decode()}\n</DataArray>'
            )
        appended.extend(packed)
        return f'{start}format="appended" offset="{len(appended) - len(packed)}"/>'

    xml = '<?xml version="1.0"?><VTKFile type="PolyData" byte_order="BigEndian" header_type="UInt64"'
    xml += f' compressor="vtk{compressor}DataCompressor">' if compressor else ">"
    xml += f"<PolyData><FieldData>{array('SPACE', 'String', list(b'RAS' + bytes(1)))}</FieldData>"
    for shift in (0, 10):
        xml += f'<Piece NumberOfPoints="5" NumberOfPolys="5"><Points>{array("", "Float64", PYRAMID.ravel() + shift)}'
        xml += f"</Points><Polys>{array('connectivity', 'Int64', np.concatenate(CELLS))}"
        xml += f"{array('offsets', 'Int32', [3, 7, 10, 13, 16])}</Polys></Piece>"
    rest = f'<AppendedData encoding="{place}">\n _'.encode() + appended + b"\n</AppendedData>" if appended else b""
    (tmp_path / "a.vtp").write_bytes(f"{xml}</PolyData>".encode() + rest + b"</VTKFile>")
    mesh = read_mesh(tmp_path / "a.vtp")
    np.testing.assert_array_equal(mesh.vertices, np.r_[PYRAMID, PYRAMID + 10] * (-1, -1, 1))
    assert mesh.volume == pytest.approx(4)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_specimen_loses_only_the_faces_of_a_vertex_that_is_not_finite(tmp_path, suffix, value):
    vertices = BALL.vertices.copy()
    vertices[7, 1] = value
    with np.errstate(invalid="ignore"):
        write_mesh(Mesh(vertices, BALL.faces), path := tmp_path / f"a{suffix}")
    assert "not a number" in refusal(read_mesh, path)
    mesh = read_surface(path)
    assert len(mesh.vertices) == len(vertices) - 1
    np.testing.assert_allclose(mesh.vertices[mesh.faces], BALL.triangles[(BALL.faces != 7).all(axis=1)], atol=1e-6)


def test_ply_files_are_read_in_several_threads_while_garbage_is_collected(tmp_path):
    write_mesh(Mesh(BALL.vertices, BALL.faces), tmp_path / "ball.ply")
    read_mesh(tmp_path / "ball.ply")

    def read(depth):  # the interpreter's fault shows between threads that are at different depths
        return read(depth - 1) if depth else len(read_mesh(tmp_path / "ball.ply").faces)

    def give_way(*_):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(1e-3)

    usual = gc.get_threshold()
    gc.callbacks.append(give_way)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            counts = set(pool.map(read, range(40)))
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.remove(give_way)
    assert counts == {len(BALL.faces)}
