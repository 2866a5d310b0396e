"""Surfaces as specimens, from the check to the report."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from specimens import NAMES, specimen, spindle, write_specimens

import anatomark
from anatomark.check.dataset import check_dataset
from anatomark.geometry import Mesh
from anatomark.geometry.mesh import unit
from anatomark.geometry.surface import Surface
from anatomark.io.landmarks import read_landmarks, write_landmarks
from anatomark.io.meshes import write_mesh
from anatomark.landmarks.surfaces.rims import rim_distances
from anatomark.landmarks.surfaces.search import is_symmetric
from anatomark.report import write_training_report
from anatomark.report.panel import case_panel


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = write_specimens(tmp_path_factory.mktemp("surfaces"), 5)
    (root / "cases.csv").write_text("case,group,side\ns0,0,\ns1,1,L\ns2,2,\ns3,3,\ns4,4,\n")
    return root


@pytest.fixture(scope="module")
def trained(data):
    return anatomark.run_training(data, effort=0.1, jobs=1)


def errors(result, truth):
    return np.linalg.norm(result.landmarks.positions - truth.positions, axis=1)


def kinds(result):
    return {doubt.kind for doubt in result.doubts}


def part(mesh, kept):
    return Mesh(mesh.vertices, mesh.faces[kept[mesh.faces].all(axis=1)])


@pytest.mark.parametrize(("size", "mirrored", "side"), [(0.5, False, "right"), (2.5, True, "left")])
def test_any_pose_size_and_side(trained, size, mirrored, side):
    mesh, truth = specimen(10, size, mirrored)
    result = trained.model.predict(mesh)
    assert result.side == side and errors(result, truth).max() < 0.8 * size
    assert not kinds(result) & {"ambiguous pose", "fragment", "landmark at a break"}
    heights = result.image.sampled.distances(result.landmarks.positions)
    assert heights[:5].max() < 1e-6 and heights[5] > 5 * size


def test_an_untidy_mesh_gives_what_a_clean_one_does(trained):
    mesh, _ = specimen(11)
    rng, scrap = np.random.default_rng(0), trimesh.creation.icosphere(1, radius=2)
    corners = mesh.vertices[rng.permuted(mesh.faces[rng.random(len(mesh.faces)) > 0.03], axis=1)]
    corners = np.r_[corners, (scrap.vertices + mesh.vertices[0] + 60)[scrap.faces]].reshape(-1, 3)
    corners[::500] = np.nan
    untidy = trained.model.predict(Mesh(corners, np.arange(len(corners)).reshape(-1, 3)))
    assert errors(untidy, trained.model.predict(mesh).landmarks).max() < 0.4
    assert not kinds(untidy) & {"fragment", "landmark at a break"}
    assert case_panel(untidy, "untidy")["pictures"]["specimen"]["faces"]


def test_a_landmark_on_a_broken_off_part_is_missing(trained):
    mesh, truth = specimen(12)
    kept = np.linalg.norm(mesh.vertices - truth["long"], axis=1) > 9
    result = trained.model.predict(part(mesh, kept))
    assert result.landmarks["long"] is None and errors(result, truth)[1:].max() < 1


@pytest.mark.parametrize("name", ["long", "blunt", "sharp"])
def test_a_landmark_just_beyond_a_cut_is_missing(trained, name):
    mesh, truth = specimen(12)
    way = unit(np.cross(truth[name] - truth["c"], truth["low"] - truth["c"]))
    kept = (mesh.vertices - truth[name]) @ way < -1
    result = trained.model.predict(part(mesh, kept))
    within = (truth.positions - truth[name]) @ way < -3
    assert result.landmarks[name] is None and result.landmarks.present[within].all()


def test_a_landmark_at_the_edge_of_a_chip_is_flagged_unless_training_had_a_rim_there(trained):
    mesh, truth = specimen(12)
    beside = truth["low"] + 3 * unit(np.cross(truth["low"] - truth["c"], [0, 0, 1]))
    chipped, pipeline = part(mesh, np.linalg.norm(mesh.vertices - beside, axis=1) > 2.7), trained.model.pipeline
    result = trained.model.predict(chipped)
    assert [doubt.landmark for doubt in result.doubts if doubt.kind == "landmark at a break"] == ["low"]
    assert result.landmarks.present.all() and "fragment" not in kinds(result)
    rimmed = replace(pipeline, landmarks=replace(pipeline.landmarks, clearances=np.zeros(6)))
    assert "landmark at a break" not in kinds(replace(trained.model, pipeline=rimmed).predict(chipped))


def test_rims_are_where_a_surface_ends_and_not_at_its_ridges_or_tips():
    ball, reaches = trimesh.creation.icosphere(5, 10), np.array([20, 20, 5])
    bowl = Surface.of(part(Mesh(ball.vertices, ball.faces), ball.vertices[:, 2] < 0)).sampled.cloud
    found = rim_distances(bowl, np.array([[10, 0, 0], [0, 0, -10], [0, 0, -10]]), reaches)
    np.testing.assert_allclose(found, [0, 10 * np.sqrt(2), np.inf], atol=1)
    cone = trimesh.creation.cone(10, 20)
    closed = Surface.of(Mesh(cone.vertices, cone.faces)).sampled.cloud
    assert np.isinf(rim_distances(closed, np.array([[10, 0, 0], [0, 0, 0], [0, 0, 20]]), reaches)).all()


def test_half_a_specimen_is_flagged_as_a_fragment(trained):
    mesh, truth = specimen(12)
    result = trained.model.predict(part(mesh, (mesh.vertices - truth["c"]) @ (truth["long"] - truth["c"]) > 0))
    (doubt,) = (doubt for doubt in result.doubts if doubt.kind == "fragment")
    assert doubt.value == pytest.approx(0.45, abs=0.1)


@pytest.mark.parametrize(("taper", "ambiguous"), [(0, True), (0.3, False)])
def test_a_shape_that_fits_as_well_upside_down_is_flagged(taper, ambiguous):
    model = anatomark.train([spindle(n, taper) for n in range(3)], effort=0.05, jobs=1)
    for mesh, truth in (spindle(n, taper) for n in range(10, 14)):
        result = model.predict(mesh)
        assert ("ambiguous pose" in kinds(result)) == ambiguous
        assert ambiguous or errors(result, truth).max() < 2


def test_other_things_are_not_found_and_scans_are_refused(trained):
    result = trained.model.predict(trimesh.creation.box((30, 20, 10)))
    assert result.landmarks.missing.all() and result.side is None and result.doubts[0].kind == "anatomy not found"
    with pytest.raises(anatomark.AnatomarkError, match="the model takes a surface"):
        trained.model.predict((np.zeros((8, 8, 8)), np.eye(4)))


def test_only_anatomy_that_mirrors_itself_is_symmetric():
    mesh, truth = specimen(0)
    half = mesh.vertices - truth["c"] + [15, 0, 0]
    pair = Mesh(np.r_[half, half * [-1, 1, 1]], np.r_[mesh.faces, mesh.faces + len(half)])
    found = [is_symmetric(Surface.of(own).sampled.cloud) for own in (mesh, pair)]
    assert found == [False, True]


def test_the_commands_take_surfaces(trained, tmp_path, run):
    test = write_specimens(tmp_path / "test", 2)
    trained.model.save(model := tmp_path / "horns.anatomark")
    write_training_report(trained, tmp_path / "training.html")
    assert "surface scans" in (tmp_path / "training.html").read_text()
    assert run("predict", model, test / "images", "-o", tmp_path / "out", "--jobs", 1).code == 0
    with (tmp_path / "out/landmarks.csv").open() as file:
        assert {(row["case"], row["side"]) for row in csv.DictReader(file)} == {("s0", "right"), ("s1", "left")}
    assert "<td>left</td>" in (tmp_path / "out/report.html").read_text()
    assert run("evaluate", test, tmp_path / "out", "--jobs", 1).code == 0


def test_check_accepts_sizes_and_sides_but_not_another_frame_or_a_slip(data, trained, tmp_path):
    assert not trained.warnings
    root = shutil.copytree(data, tmp_path / "data")
    turned, slipped = root / "landmarks/s2.mrk.json", root / "landmarks/s3.mrk.json"
    own = read_landmarks(turned)
    write_landmarks(replace(own, positions=own.positions * [-1, -1, 1]), turned)
    own = read_landmarks(slipped)
    write_landmarks(
        replace(own, positions=np.r_[[own["long"] * 0.8 + own["blunt"] * 0.2 + 2], own.positions[1:]]), slipped
    )
    write_mesh(specimen(9)[0], root / "images/new.ply")
    found = {problem.file.name: problem for problem in reversed(check_dataset(root, jobs=1))}
    assert "read as RAS" in found["s2.mrk.json"].message and "'long' off the surface" in found["s3.mrk.json"].message
    assert found["images"].severity == "warning" and "'new'" in found["images"].message


def test_one_specimen_held_in_memory_is_enough():
    with pytest.warns(UserWarning, match="not calibrated"):
        model = anatomark.train([specimen(0)], effort=0.1, jobs=1)
    mesh, truth = specimen(13, mirrored=True)
    result = model.predict(mesh)
    assert result.landmarks.names[:5] == NAMES and result.side == "mirrored" and errors(result, truth).max() < 1.2
