"""What a person corrects or decides flows into every other file."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from ball_scans import BALL, ball_prediction, ball_structure, within
from result_files import contents, rows
from scipy import ndimage

from anatomark.geometry import Curve, LabelMap, Landmarks
from anatomark.geometry.overlap import dice
from anatomark.geometry.raster import rasterise
from anatomark.io.dataset import open_dataset
from anatomark.io.labels import read_labels, write_labels
from anatomark.io.landmarks import read_landmarks, write_landmarks
from anatomark.io.meshes import read_mesh
from anatomark.model.doubts import Doubt
from anatomark.results.corrections import Corrections
from anatomark.results.saving import save_prediction

LABELS, SEGMENTATION, POINTS = "labels/a.nii.gz", "exports/seg.nrrd/a.seg.nrrd", "landmarks/a.mrk.json"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def predict(run, model_path, cohort, out, tmp_path):
    """Predicts the scan "a" again. It has been predicted once, with three exports."""
    scan = shutil.copy(cohort / "images/synthetic_00.nii.gz", tmp_path / "a.nii.gz")

    def predict(*more, scan=scan):
        return run("predict", model_path, scan, "-o", out, "--jobs", 1, *more)

    assert predict("--format", "seg.nrrd,stl,fcsv").code == 0
    return predict


def redraw(out, change, target=LABELS, names=None):
    """Saves the labels, as `change` makes them of their array."""
    labels = read_labels(out / SEGMENTATION)
    labels = replace(labels, array=change(labels.array).astype(np.uint8), names=names or labels.names)
    write_labels(labels, out / target)
    return labels


def grown(array):
    """The large lobe, two voxels further along one axis."""
    line = np.array([0, 0, 1, 1, 1], bool).reshape(1, 1, 5)
    return np.where(ndimage.binary_dilation(array == 1, line) & (array == 0), 1, array)


def move(path, change):
    document = json.loads(path.read_text())
    change(document["markups"][0]["controlPoints"])
    path.write_text(json.dumps(document))


def changed(before, after):
    names = (name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    return {"pictures" if name.startswith("report-pictures") else name for name in names}


@pytest.mark.parametrize("target", [LABELS, SEGMENTATION, "labels/a.nii.seg.nrrd"])
def test_every_derived_file_follows_a_corrected_mask(predict, out, training, target):
    before, old_rows = contents(out), rows(out / "structures.csv")
    labels = redraw(out, grown, target)
    mine = (out / target).read_bytes(), (out / target).stat().st_mtime_ns
    result = predict()
    assert result.code == 0 and "1 rebuilt from corrections" in result.out
    assert ((out / target).read_bytes(), (out / target).stat().st_mtime_ns) == mine
    assert changed(before, contents(out)) == {
        *(target, LABELS, SEGMENTATION, "meshes/a/large lobe.ply", "exports/stl/a/large lobe.stl"),
        *("structures.csv", "flags.csv", "report.html", "pictures"),
    }
    for name in (LABELS, SEGMENTATION):
        np.testing.assert_array_equal(read_labels(out / name).array, labels.array)

    mesh, shape = read_mesh(out / "meshes/a/large lobe.ply"), training.model.shape_models["large lobe"]
    assert np.array_equal(mesh.faces, shape.mean.faces) and dice(rasterise(mesh, labels.grid), labels.mask(1)) > 0.95
    large, small = rows(out / "structures.csv")
    assert (large["corrected"], large["quality"], small) == ("True", "", old_rows[1])
    assert float(large["volume_mm3"]) == pytest.approx(labels.mask(1).sum() * 27)
    assert float(large["volume_mm3"]) > 1.15 * float(old_rows[0]["volume_mm3"])
    assert float(large["area_mm2"]) == pytest.approx(mesh.area, rel=1e-4)
    assert float(large["mode_1"]) == pytest.approx(shape.coefficients(mesh)[0], abs=1e-3)
    assert rows(out / "flags.csv")[0]["corrected"] == "True"

    after = contents(out)
    assert "1 done before" in predict().out and contents(out) == after
    (out / target).unlink()
    assert "is gone" in predict().err and contents(out) == before


def test_a_structure_can_be_erased_and_drawn_where_the_model_found_none(predict, out, training, tmp_path):
    labels = read_labels(out / SEGMENTATION)
    redraw(out, lambda array: array == 1)
    assert predict().code == 0 and not list(out.rglob("small lobe.*"))
    assert [(row["found"], row["corrected"]) for row in rows(out / "structures.csv")][1] == ("False", "True")

    found = training.model.predict(tmp_path / "a.nii.gz")
    lost = replace(
        found,
        labels=replace(found.labels, array=found.labels.array * (found.labels.array == 1)),
        structures=found.structures | {"small lobe": replace(found.structures["small lobe"], mesh=None)},
        doubts=(Doubt.of("structure not found", None, 0.7, structure="small lobe"), Doubt.of("unfamiliar scan", 0, 1)),
    )
    write_labels(labels, out / LABELS)
    drawn = Corrections(out, [LABELS]).applied(training.model, lost)
    apart = np.linalg.norm(drawn.meshes["small lobe"].vertices - found.meshes["small lobe"].vertices, axis=1)
    assert apart.mean() < 3 and drawn.doubts == lost.doubts[1:]


def test_moved_removed_and_new_landmarks_flow_through(predict, out):
    before, old = contents(out), read_landmarks(out / POINTS)

    def correct(points):
        points[0]["position"][2] += 5
        points[2]["positionStatus"] = "missing"
        points.append(points[1] | {"label": "mine", "id": "9"})

    move(out / POINTS, correct)
    result = predict("--format", "csv")
    assert result.code == 0 and "does not know 'mine'" in result.err
    assert not changed(before, contents(out)) & {LABELS, "structures.csv", "meshes/a/large lobe.ply"}
    wanted = old.positions + np.array([[0, 0, 5], [0, 0, 0], [np.nan] * 3, [0, 0, 0]])
    for name in ("exports/fcsv/a.fcsv", "exports/csv/a.csv", "landmarks.csv"):
        np.testing.assert_allclose(read_landmarks(out / name).positions, wanted, atol=1e-4)
    table = rows(out / "landmarks.csv")
    assert [(row["corrected"], row["radius_mm"] == "") for row in table] == [("True", True), ("False", False)] * 2


def test_measurements_follow_a_correction(predict, out, tmp_path):
    (tmp_path / "measures.csv").write_text("name,kind,a,b\nspan,distance,apex,tip\n")
    assert predict("--measure", tmp_path / "measures.csv").code == 0
    tip = read_landmarks(out / POINTS)["tip"]
    move(out / POINTS, lambda points: points[0].update(position=(tip + np.array([3, 4, 0])).tolist()))
    assert predict().code == 0 and float(rows(out / "measurements.csv")[0]["span"]) == pytest.approx(5)


def test_a_file_that_was_only_saved_again_corrects_nothing(predict, out):
    before = contents(out)
    move(out / POINTS, lambda points: None)
    assert predict().code == 0 and changed(before, contents(out)) == {POINTS}


def test_corrections_that_cannot_be_followed_fail_their_case_and_lose_nothing(predict, out):
    def refusal():
        kept = {name: data for name, data in contents(out).items() if "/" in name and not name.startswith("report")}
        result = predict()
        assert result.code == 1 and kept.items() <= contents(out).items()
        assert [row["status"] for row in rows(out / "flags.csv")] == ["failed"]
        assert not (out / "structures.csv").exists()
        return result.err

    redraw(out, grown)
    redraw(out, lambda array: array == 1, SEGMENTATION)
    assert "have both been corrected" in refusal()
    (out / LABELS).write_bytes(b"damaged")
    assert LABELS in refusal()
    (out / LABELS).unlink()
    redraw(out, lambda array: array, SEGMENTATION, {1: "liver"})
    assert "'liver', which the model does not know, and lacks 'large lobe'" in refusal()


def test_a_segmentation_beside_the_labels_can_replace_them_and_is_never_deleted(predict, out, tmp_path):
    before = contents(out)
    labels = redraw(out, grown, "labels/a.seg.nrrd")
    (out / LABELS).unlink()
    assert predict().code == 0 and "done before" in predict().out
    (out / "images").mkdir()
    shutil.copy(tmp_path / "a.nii.gz", out / "images")
    np.testing.assert_array_equal(open_dataset(out).cases[0].read_labels().array, labels.array)
    assert predict("--overwrite").code == 0 and (out / "superseded/1/labels/a.seg.nrrd").exists()
    assert (out / LABELS).read_bytes() == before[LABELS]


def test_a_correction_whose_scan_is_not_given_is_pointed_out(predict, out, cohort):
    redraw(out, grown)
    assert "give its scan too" in predict(scan=cohort / "images/synthetic_01.nii.gz").err


def test_overlaps_formless_structures_and_curves_survive_a_correction(training, tmp_path):
    ball = ball_prediction(np.eye(3))
    grid, organ = ball.image.grid, ball.labels.array > 0

    def labels(radius):
        array = np.select([within(grid, radius), organ], [1, 3]).astype(np.uint8)
        return LabelMap(array, grid, names={1: "scar", 3: "ball"}, covered={3: organ})

    points = replace(
        Landmarks.from_dict({name: BALL + n for n, name in enumerate("pabc")}), curves=(Curve("rim", (1, 2, 3)),)
    )
    structures = ball.structures | {"scar": ball_structure(1, 2, corresponds=False)}
    found = replace(
        ball, labels=labels(2), structures=structures, landmarks=points, probabilities=[1] * 4, radii=[1] * 4
    )
    write_labels(labels(4), tmp_path / LABELS)
    write_landmarks(Landmarks.from_dict({"p": BALL - 1}), tmp_path / POINTS)
    after = Corrections(tmp_path, [LABELS, POINTS]).applied(training.model, found)
    assert after.structures["ball"] is ball.structures["ball"] and np.array_equal(after.labels.mask(3), organ)
    scar = after.structures["scar"]
    assert scar.corrected and not scar.corresponds and scar.mesh.volume == pytest.approx(scar.volume, rel=0.02)
    assert after.corrected_landmarks == ("p",) and after.landmarks.present.all() and after.landmarks.curves


def test_decisions_and_flags_are_in_the_tables_also_for_landmarks_alone(tmp_path):
    doubt = Doubt.of("vague landmark", 3, 2.5, landmark="far")
    points = ball_prediction(np.eye(3) * 5, labels=None, structures={})
    (tmp_path / "review.csv").write_text("Case;Decision;note\n'=a;Rejected;blurred\nb;;\n")
    for case, doubts in {"=a": (doubt,), "b": ()}.items():
        save_prediction(replace(points, doubts=doubts), tmp_path, case, (), False)
    reason = "landmark far is uncertain (radius in mm 3, above the threshold of 2.5)"
    assert [list(row.values()) for row in rows(tmp_path / "flags.csv")] == [
        ["'=a", "check", reason, "False", "rejected"],
        ["b", "no flag", "", "False", ""],
    ]
    assert [row["decision"] for row in rows(tmp_path / "landmarks.csv")] == ["rejected", "rejected", "", ""]


def test_predict_carries_decisions_and_refuses_unclear_ones(predict, out):
    (out / "review.csv").write_text("case,decision\na,accepted\n")
    assert "Predicted 0 scans" in predict().out
    assert {row["decision"] for row in rows(out / "structures.csv")} == {"accepted"}
    for text, message in {"a,maybe": "'maybe' is no decision", "a,accept\na,reject": "both accepted and"}.items():
        (out / "review.csv").write_text(f"case,decision\n{text}\n")
        assert message in predict().err
