"""What goes into the figures."""

import base64
import io
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from ball_scans import BALL, ball_prediction, ball_scan, sphere, storage_orders, within
from PIL import Image
from result_files import contents
from scipy.spatial.transform import Rotation

from anatomark import report
from anatomark.evaluation.overlap import mask_pairs
from anatomark.geometry import Grid, LabelMap, Mesh, Volume
from anatomark.landmarks.patches import PATCH_SIDE, landmark_patches
from anatomark.report.appearance import _appearance, _middles, _planes, affordable_cases
from anatomark.report.charts import HEIGHT, WIDTH, cumulative_chart
from anatomark.report.error_map import error_map, vertex_errors
from anatomark.report.pictures import window
from anatomark.report.slices import Outlines, orthogonal_views
from anatomark.report.stacks import GreyScale
from anatomark.report.surfaces import pack_mesh
from anatomark.report.suspects import suspects

ON_SCREEN = [(9, -6), (9, -12), (-6, -12)]  # right and down in the axial, coronal and sagittal view


def pixels(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


@pytest.mark.parametrize("axes", storage_orders())
def test_pictures_and_contours_are_anatomical_and_true_to_scale(axes):
    image, labels = ball_scan(axes)
    ball = sphere(7)
    outlines = [Outlines(Volume(labels.array > 0, labels.grid), 0), Outlines(ball.moved(ball.vertices + BALL), 1)]
    views = orthogonal_views(image, BALL, image.grid.corners, outlines)
    for plane, expected in zip(views["planes"], ON_SCREEN, strict=True):
        bright = (np.argwhere(pixels(plane["image"]) > 128)[:, ::-1] + 0.5) * views["step"]
        assert len(plane["contours"]) == 2
        paths = [np.array(re.findall(r"-?\d+", each["path"]), int).reshape(-1, 2) for each in plane["contours"]]
        for points in (bright, *(path.cumsum(axis=0) * views["pathStep"] for path in paths)):
            assert (points.min(axis=0) + points.max(axis=0)) / 2 + plane["origin"] == pytest.approx(expected, abs=0.8)
            assert np.ptp(points, axis=0) == pytest.approx([14, 14], abs=1.3 + views["step"])  # a voxel and a pixel


def test_a_contour_stays_open_at_the_pictures_edge():
    image, labels = ball_scan(np.eye(3))
    views = orthogonal_views(
        image, BALL, BALL + np.array([[-9], [0]]), [Outlines(Volume(labels.array > 0, labels.grid), 0)]
    )
    moves = np.array(re.findall(r"-?\d+", views["planes"][0]["contours"][0]["path"]), int).reshape(-1, 2)[1:]
    assert np.linalg.norm(moves, axis=1).sum() * views["pathStep"] == pytest.approx(np.pi * 7 / 2, rel=0.15)


@pytest.mark.parametrize("dtype", ["f2", ">i2", "u8", "?", "f8"])
def test_any_kind_of_voxel_gives_the_same_picture(dtype):
    image, _ = ball_scan(np.eye(3) * 2)
    scans = [ball_prediction(np.eye(3) * 2, image=Volume(image.array.astype(k), image.grid)) for k in (dtype, "f4")]
    shown = [pixels(report.case_panel(each, "")["pictures"]["stacks"][0]["sheets"][0]).astype(int) for each in scans]
    assert np.ptp(shown[0]) > 200
    assert np.abs(shown[0] - shown[1]).mean() < 1


def test_an_organ_keeps_its_contrast_beside_air_and_bone():
    organ = np.random.default_rng(0).normal(100, 15, 1000)
    low, high = window(np.r_[np.full(3000, -1000.0), organ, np.full(200, 1200.0), np.nan], organ)
    assert -250 < low < 40 and 160 < high < 450


def test_the_grey_scale_keeps_an_organs_detail_and_reaches_air_and_bone():
    organ = np.random.default_rng(0).normal(100, 15, 1000)
    scale = GreyScale.of(np.r_[np.full(3000, -1000.0), organ, np.full(200, 1200.0)], organ)
    values, levels = np.arange(-1000, 1201, dtype=np.int16).reshape(-1, 1, 1), np.empty((2201, 1, 1), np.uint8)
    scale.write(values, levels)
    errors = np.abs(np.interp(levels, scale.levels, scale.values) - values)
    assert errors[np.abs(values - 100) < 100].max() < 1.5 and errors.max() < 20


def test_a_panel_does_not_copy_the_scan():
    grid = Grid.from_axes((512, 512, 512), np.eye(3), np.zeros(3))
    labels = np.zeros(grid.shape, np.uint8, order="F")
    labels[100:200, 100:200, 100:200] = 3
    image = Volume(np.broadcast_to(np.arange(512, dtype=np.int16), grid.shape), grid)
    huge = ball_prediction(image=image, labels=LabelMap(labels, grid))
    tracemalloc.start()
    report.case_panel(huge, "huge")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 512**3 / 8


def test_a_report_keeps_only_its_own_pictures_and_a_failed_write_keeps_the_old_one(tmp_path):
    first, second = (report.case_panel(ball_prediction(np.eye(3) * step), "a") for step in (3, 4))
    report.write_prediction_report(tmp_path, [first], {})
    (tmp_path / "report-pictures/mine.js").touch()
    before = contents(tmp_path)
    with pytest.raises(KeyError):
        report.write_prediction_report(tmp_path, [first, {"pictures": ""}], {})
    assert contents(tmp_path) == before
    report.write_prediction_report(tmp_path, [second], {})
    assert contents(tmp_path).keys() & before.keys() == {"report.html", "report-pictures/mine.js"}


def test_a_thinned_mesh_keeps_its_shape_and_its_correspondence():
    ball = sphere(20, 4)
    packed, other = pack_mesh(ball, 1000), pack_mesh(ball.moved(ball.vertices * [3, 1, 1]), 1000)
    points, faces = (
        np.frombuffer(base64.b64decode(text), "<u2") for text in (packed["vertices"]["data"], packed["faces"])
    )
    thin = Mesh(points.reshape(-1, 3) * packed["vertices"]["step"] + packed["vertices"]["low"], faces.reshape(-1, 3))
    assert 200 < len(thin.vertices) <= 1000
    assert packed["faces"] == other["faces"]
    assert np.linalg.norm(thin.vertices, axis=1) == pytest.approx(20, abs=0.002)
    assert thin.volume == pytest.approx(ball.volume, rel=0.03)


def test_a_miss_keeps_the_cumulative_curve_below_the_top():
    chart = cumulative_chart({"a": np.array([1, 2, 4, np.inf, np.nan]), "none": np.array([np.nan])}, "mm")
    x, y = np.array([point.split(",") for point in chart.lines["a"].split()], float).T
    assert list(chart.lines) == ["a"]
    assert np.interp(np.array([0.5, 1.5, 3, 4]) / 4 * WIDTH, x, 1 - y / HEIGHT) == pytest.approx(
        [0, 0.25, 0.5, 0.75], abs=0.01
    )


def test_the_error_map_has_the_tables_distances_where_they_occur_and_no_speckle():
    _, truth = ball_scan(np.diag([1.0, 1.0, 2.0]), radius=10)
    centre, up = BALL + np.array([0, 0, 5]), sphere(10, 4).vertices[:, 2]
    [(_, pair)] = mask_pairs(truth, LabelMap(within(truth.grid, 10, centre) * np.uint8(3), truth.grid), {3: 3})
    mesh = sphere(10, 4, centre)
    found = error_map([(mesh, vertex_errors(mesh, pair))])
    assert found.overall == pytest.approx(pair.measures()[1])
    assert np.nanmean(found.errors) == pytest.approx(found.overall, rel=0.1)
    assert found.errors[up < -9].mean() > 3.5 and found.errors[np.abs(up + 2.5) < 1].mean() < 1.3
    assert np.nanmax(np.abs(found.errors - mesh.neighbour_mean @ found.errors)) < 0.15


def test_errors_of_other_templates_land_on_the_same_part_of_the_surface():
    def measured(subdivisions, turn):
        x, y, z = (ball := sphere(1, subdivisions)).vertices.T
        lopsided = np.c_[30 * x, 16 * y * (1 + 0.5 * x), 8 * z + 8 * x**2 + 4 * y**2]
        return ball.moved(lopsided @ turn.T + 100), np.c_[2 + x + y, np.ones_like(x)] / len(x)

    turns = Rotation.random(3, random_state=3).as_matrix()
    own = measured(3, turns[0])
    found = error_map([measured(4, turns[2]), own, measured(3, turns[1])])
    assert found.cases == 3
    assert np.abs(found.errors - own[1][:, 0] / own[1][:, 1]).max() < 0.05


def test_a_dented_mesh_is_the_first_suspect(training):
    annotations, label = training.prepared.annotations, 1
    match = annotations.matches[label][3]
    centre = match.mesh.vertices.mean(axis=0)
    flat = replace(match, shape=match.mesh.moved((match.mesh.vertices - centre) * [1, 0.3, 1] + centre))
    changed = replace(annotations, matches={label: annotations.matches[label] | {3: flat}})
    first = suspects(training.dataset, changed, {label: training.model.pipeline.structures[0].shape}, ())["cases"][0]
    assert first["name"] == training.dataset.cases[3].name
    assert "unusual shape" in first["reasons"][0]


def test_cases_beyond_those_registered_join_the_category_of_their_like(training):
    examples = list(training.prepared.examples.values())
    found = _appearance(examples * 2, 0, training.prepared.context, most=10)
    assert found.registered.sum() == 10
    with_twin = [n for n in range(len(examples)) if found.registered[n] != found.registered[n + len(examples)]]
    assert with_twin and len(set(found.labels)) > 1
    assert all(found.labels[n] == found.labels[n + len(examples)] for n in with_twin)


@pytest.mark.parametrize(("landmarks", "effort"), [(1, 1), (45, 1), (45, 0.05), (1000, 0.001)])
def test_registrations_grow_no_faster_than_the_training(landmarks, effort):
    most = affordable_cases(landmarks, False, effort)
    pairs = [landmarks * cases * (cases - 1) / 2 for cases in (most, most + 1)]
    assert most >= 1 and pairs[0] <= effort * 100 * (landmarks + 3) < pairs[1]


def test_midway_images_lie_the_same_way_as_the_gallery(training):
    example = training.prepared.examples[0]
    fine = _planes(example, 1, 3.0).reshape(3, PATCH_SIDE, 2, PATCH_SIDE, 2).mean(axis=(2, 4))
    coarse = _middles(landmark_patches([example], 1, 3.0, PATCH_SIDE))[0]
    assert min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(fine, coarse, strict=True)) > 0.95
