"""Training from one or two cases, and from cases that are held in memory."""

import shutil

import numpy as np
import pytest

import anatomark
from anatomark.check.dataset import check_held
from anatomark.geometry import Volume
from anatomark.geometry.overlap import dice
from anatomark.geometry.transforms import random_rotations
from anatomark.io.dataset import open_dataset
from anatomark.io.held import hold


def test_one_annotated_scan_trains_a_model_for_the_others_in_any_pose(cohort, tmp_path, run):
    data, cases = shutil.copytree(cohort, tmp_path / "data"), open_dataset(cohort).cases
    (data / "cases.csv").unlink(missing_ok=True)
    for path in (path for case in cases[1:] for path in (case.labels_path, case.landmarks_path)):
        (data / path.relative_to(cohort)).unlink()
    done = run("train", data, "-o", tmp_path / "one.anatomark", "--effort", 0.3, "--vertices", 200)
    assert done.code == 0 and "not calibrated" in done.err and repr(cases[1].name) in done.err
    assert "not calibrated" in (tmp_path / "one.report.html").read_text()
    model, scan, truth = anatomark.load(tmp_path / "one.anatomark"), cases[1].read_image(), cases[1].landmarks.positions
    result = model.predict(scan)
    assert result.axes is None and dice(result.labels.array > 0, cases[1].read_labels().array > 0) > 0.7
    assert "not calibrated" in [doubt.kind for doubt in result.doubts]
    turn = np.eye(4)
    turn[:3, :3] = random_rotations(np.random.default_rng(0), 1)[0]
    turned = model.predict(Volume(scan.array, scan.grid.moved(turn)))
    for found in (result.landmarks.positions, turned.landmarks.positions @ turn[:3, :3]):
        assert np.linalg.norm(found - truth, axis=1).mean() < 2 * scan.grid.spacing.max()


def test_cases_in_memory_make_the_data_set_of_their_folder(cohort):
    folder = open_dataset(cohort)
    held = hold(
        {
            "name": case.name,
            "image": case.read_image(),
            "labels": case.read_labels().array,
            "structures": folder.structures,
            "landmarks": {name: case.landmarks[name] for name in case.landmarks.names},
        }
        for case in reversed(folder.cases)
    )
    assert (held.structures, held.landmark_names) == (folder.structures, folder.landmark_names)
    assert not check_held(held)
    for own, other in zip(held.cases, folder.cases, strict=True):
        assert np.array_equal(own.read_labels().array, other.read_labels().array)
        assert np.array_equal(own.landmarks.positions, other.landmarks.positions, equal_nan=True)


def test_a_value_that_slid_in_memory_is_warned_of(shared):
    cases = open_dataset(shared / "faults/label_slid").cases
    held = hold({"name": case.name, "image": case.read_image(), "labels": case.read_labels()} for case in cases)
    (warning,) = check_held(held)
    assert str(warning).startswith("s1: its label 1 lies where the other cases have label 2")


IMAGE = np.arange(64.0).reshape(4, 4, 4), np.eye(4)


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([], "empty"),
        ([{"image": IMAGE, "label": IMAGE}], "item 1 of the list is not a case"),
        ([{"image": IMAGE}], "no labels or landmarks"),
        ([(IMAGE, np.ones((3, 3, 3)))], "shape"),
        ([(IMAGE, np.zeros((4, 4, 4)))], "case_0001: its labels are empty"),
        ([(IMAGE, (IMAGE[0] > 31) * value) for value in (1, 255)], "no case has both label 1 and label 255"),
        ([(IMAGE, {"tip": (50, 0, 0)})], "'tip' outside the image"),
        ([{"image": IMAGE, "landmarks": {"tip": (-1, -1, 1)}, "name": "a"}] * 2, "several cases are called 'a'"),
    ],
)
def test_faulty_cases_in_memory_are_refused(cases, message):
    with pytest.raises(anatomark.AnatomarkError, match=message):
        anatomark.train(cases)
