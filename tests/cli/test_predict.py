import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from result_files import cases, contents, rows
from volume_files import write_series

import anatomark
from anatomark.geometry import Grid, Volume
from anatomark.io.dataset import open_dataset
from anatomark.io.images import read_volume, write_volume
from anatomark.io.labels import read_labels
from anatomark.io.landmarks import read_landmarks
from anatomark.io.meshes import read_mesh
from anatomark.results.folder import open_results
from anatomark.results.sources import Source


@pytest.fixture
def scan(cohort, tmp_path):
    """Copies the cohort's scan of a number to a path."""

    def copy(number, name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(cohort / f"images/synthetic_{number:02}.nii.gz", tmp_path / name)

    return copy


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def predict(run, model_path, out):
    return lambda *more, model=model_path: run("predict", model, "-o", out, "--jobs", 1, *more)


@pytest.fixture
def other_model(training, tmp_path):
    replace(training.model, settings={"seed": 1}).save(tmp_path / "other.anatomark")
    return tmp_path / "other.anatomark"


def correct(path):
    document = json.loads(path.read_text())
    document["markups"][0]["controlPoints"][0]["position"][0] += 1
    path.write_text(json.dumps(document))
    return path.read_bytes()


def test_writes_the_layout_and_every_export_with_the_models_own_result(predict, scan, out, training):
    path = scan(3, "images/a.nii.gz")
    assert predict(path, "--format", "fcsv,csv,tps", "--format", "stl,vtk,seg.nrrd", "--candidates").code == 0
    wanted = training.model.predict(path)
    for name in ("landmarks/a.mrk.json", "exports/fcsv/a.fcsv", "exports/csv/a.csv", "exports/tps/a.tps"):
        np.testing.assert_allclose(read_landmarks(out / name).positions, wanted.landmarks.positions, atol=1e-4)
    for name in ("labels/a.nii.gz", "exports/seg.nrrd/a.seg.nrrd"):
        np.testing.assert_array_equal(read_labels(out / name).array, wanted.labels.array)
    for name in ("meshes/a/small lobe.ply", "exports/stl/a/small lobe.stl", "exports/vtk/a/small lobe.vtk"):
        assert read_mesh(out / name).volume == pytest.approx(wanted.meshes["small lobe"].volume, rel=1e-4)
    points = rows(out / "landmarks.csv")
    assert (
        ",".join(points[0])
        == "case,landmark,status,x_lps_mm,y_lps_mm,z_lps_mm,probability,radius_mm,corrected,decision"
    )
    assert [(row["status"], row["x_lps_mm"]) for row in points if row["landmark"] == "bead"] == [("missing", "")]
    structure = rows(out / "structures.csv")[1]
    assert float(structure["volume_mm3"]) == pytest.approx((wanted.labels.array == 2).sum() * 27)
    assert float(structure["mode_1"]) == pytest.approx(wanted.structures["small lobe"].coefficients[0], rel=1e-4)
    assert len(rows(out / "candidates/a.csv")) == sum(map(len, wanted.candidates.values()))
    shutil.copytree(path.parent, out / "images")
    assert open_dataset(out).structures == training.model.structures


def test_processes_give_the_same_files_as_one_job(run, predict, model_path, cohort, out, tmp_path):
    scans = sorted((cohort / "images").iterdir())[:4]
    assert predict(*scans).code == run("predict", model_path, *scans, "-o", tmp_path / "two", "-j", 2).code == 0
    assert contents(out) == contents(tmp_path / "two")


def test_bad_inputs_are_reported_and_the_rest_finish(predict, scan, out, tmp_path):
    scan(0, "in/good.nii.gz")
    (tmp_path / "in/[red]bad\x1b.nii.gz").write_bytes(b"not a scan")
    result = predict(tmp_path / "in", tmp_path / "absent.nii")
    assert result.code == 1 and "2 failed" in result.out
    assert [line.startswith("error: ") for line in result.err.splitlines()] == [True, True]
    assert "[red]bad\\x1b.nii.gz" in result.err and "absent.nii" in result.err
    assert cases(out) == ["good"] and "[red]bad" in (out / "report.html").read_text()


def test_running_again_does_only_what_is_lacking(predict, scan, out, tmp_path):
    scan(0, "in/first.nii.gz")
    predict(tmp_path / "in")
    before, written = contents(out), (out / "labels/first.nii.gz").stat().st_mtime_ns
    (tmp_path / "in").rename(tmp_path / "moved")
    assert "Predicted 0 scans, 1 done before" in predict(tmp_path / "moved").out
    (out / "landmarks/first.mrk.json").unlink()
    assert predict(tmp_path / "moved").code == 0 and contents(out) == before
    predict(scan(1, "second.nii.gz"))
    assert cases(out) == ["first", "second"] and "first" in (out / "report.html").read_text()
    assert (out / "labels/first.nii.gz").stat().st_mtime_ns == written


def test_corrections_are_kept_unless_asked(predict, scan, out):
    path, points = scan(0, "a.nii.gz"), out / "landmarks/a.mrk.json"
    predict(path)
    original, corrected = contents(out), correct(points)
    (out / "landmarks.csv").write_text("mine")
    result = predict(path, "--format", "fcsv")
    assert result.code == 0 and "has been corrected" in result.err and (out / "exports/fcsv/a.fcsv").exists()
    assert points.read_bytes() == corrected and (out / "landmarks.csv").read_text() == "mine"
    assert [row["corrected"] for row in rows(out / "new-landmarks.csv")] == ["True", "False", "False", "False"]
    assert predict(path, "--overwrite").code == 0 and contents(out) == original


def test_a_changed_scan_never_keeps_its_old_results(predict, scan, out):
    path, points = scan(0, "a.nii.gz"), out / "landmarks/a.mrk.json"
    predict(path)
    first = points.read_bytes()
    assert predict(scan(1, "a.nii.gz")).code == 0
    assert points.read_bytes() != first == (out / "superseded/1/landmarks/a.mrk.json").read_bytes()
    corrected = correct(points)
    result = predict(scan(2, "a.nii.gz"))
    assert result.code == 1 and "has changed" in result.err and points.read_bytes() == corrected
    path.write_bytes(b"")
    assert predict(path, "--overwrite").code == 1
    assert not points.exists() and not (out / "landmarks.csv").exists()


def test_another_models_results_are_refused_or_set_aside(predict, scan, out, other_model):
    a, b = scan(0, "a.nii.gz"), scan(1, "b.nii.gz")
    predict(a, b)
    before = contents(out)
    result = predict(a, model=other_model)
    assert result.code == 1 and "another model" in result.err and contents(out) == before
    assert predict(a, "--overwrite", model=other_model).code == 0
    assert cases(out) == ["a"] and not (out / "labels/b.nii.gz").exists()
    assert (out / "superseded/1/labels/b.nii.gz").read_bytes() == before["labels/b.nii.gz"]


def test_a_folder_that_was_emptied_starts_afresh(predict, scan, out, other_model):
    predict(scan(0, "a.nii.gz"))
    for name in contents(out):
        (out / name).unlink()
    assert predict(scan(1, "b.nii.gz"), model=other_model).code == 0 and cases(out) == ["b"]


def test_the_users_own_files_and_the_inputs_are_safe(predict, scan, out):
    path = scan(0, "out/labels/a.nii.gz")
    original = path.read_bytes()
    assert "exists already" in predict(scan(1, "a.nii.gz")).err
    result = predict(path, "--overwrite")
    assert result.code == 1 and "it is an input" in result.err and path.read_bytes() == original


def test_scans_of_one_name_stay_apart_within_and_between_runs(predict, scan, out):
    paths = [scan(number, f"p{number}/ct.nii.gz") for number in range(4)]
    predict(paths[0], paths[1], paths[1])
    assert cases(out) == ["p0_ct", "p1_ct"]
    predict(paths[2])
    predict(paths[3])
    assert "Predicted 0 scans" in predict(*paths).out
    assert cases(out) == ["ct", "p0_ct", "p1_ct", "p3_ct"]
    assert len({path.read_bytes() for path in (out / "labels").iterdir()}) == 4


def test_odd_names_stay_text(predict, scan, out):
    assert predict(scan(0, "=1+1 é.nii.gz"), scan(1, "plain.nii.gz")).code == 0
    assert cases(out) == ["'=1+1 é", "plain"] and (out / "labels/=1+1 é.nii.gz").exists()


def test_nnunet_channels(predict, scan, out, tmp_path):
    scan(0, "imagesTs/a_0000.nii.gz"), scan(1, "imagesTs/a_0001.nii.gz")
    assert "--channel" in predict(tmp_path / "imagesTs").err
    assert predict(tmp_path / "imagesTs", "--channel", 1).code == 0 and cases(out) == ["a"]
    assert read_volume(out / "labels/a.nii.gz").grid.matches(read_volume(tmp_path / "imagesTs/a_0001.nii.gz").grid)


def test_a_model_of_several_channels_gathers_them(predict, training, scan, out, tmp_path):
    own, model = training.model, tmp_path / "two.anatomark"
    pipeline = replace(own.pipeline, labeller=own.pipeline.labeller.fit)  # it reads the first channel alone
    replace(own, pipeline=pipeline, channel_names=("T1", "T2"), further_intensities=(own.intensity,)).save(model)
    first, _, _ = (scan(0, f"in/{name}.nii.gz") for name in ("a_0000", "a_0001", "b_0000"))
    result = predict(tmp_path / "in", model=model)
    assert result.code == 1 and "'b' lacks the channel 'T2'" in result.err and cases(out) == ["a"]
    prediction = anatomark.load(model).predict(first)
    assert prediction.case == "a" and len(prediction.image.further) == 1


def test_a_batch_of_mixed_formats_passes_nothing_over_unsaid(predict, scan, out, tmp_path):
    volume = read_volume(scan(0, "in/sub-1/anat/sub-1_T1w.nii.gz"))
    (tmp_path / "in/stack").mkdir()
    (tmp_path / "in/b.vff").touch()
    for k, plane in enumerate(volume.array.T):
        tifffile.imwrite(tmp_path / f"in/stack/{k}.tif", plane)
    result = predict(tmp_path / "in")
    assert result.code == 1 and "'b.vff'" in result.err and "--spacing" in result.err and cases(out) == ["sub-1_T1w"]
    assert predict(tmp_path / "in", "--spacing", ",".join(map(str, volume.grid.spacing))).code == 0
    np.testing.assert_allclose(read_labels(out / "labels/stack.nii.gz").grid.spacing, volume.grid.spacing, rtol=1e-6)


def test_rtstruct_and_an_export_that_fails(predict, cohort, out, tmp_path, monkeypatch):
    volume = read_volume(cohort / "images/synthetic_01.nii.gz")
    write_series(tmp_path / "study", volume.array, volume.grid)
    monkeypatch.setattr("anatomark.io.dicom.seg_writing.write_labels", lambda *_: {}["PRIVATE"])
    result = predict(tmp_path / "study", "--format", "rtstruct,dicom-seg")
    assert "dicom-seg file could not be written" in result.err and "PRIVATE" not in result.err
    labels, contours = read_labels(out / "labels/study.nii.gz"), out / "exports/rtstruct/study.dcm"
    assert labels.array.any()
    np.testing.assert_array_equal(read_labels(contours, labels.grid).array, labels.array)
    points = read_landmarks(out / "landmarks/study.mrk.json")
    np.testing.assert_allclose(read_landmarks(contours).positions, points.positions, atol=1e-3)


def test_dicom_series_and_seg(predict, cohort, out, tmp_path):
    for number in (1, 2):
        volume = read_volume(cohort / f"images/synthetic_{number:02}.nii.gz")
        tags = {"SeriesNumber": number, "SeriesInstanceUID": f"2.25.1{number}"}
        write_series(tmp_path / "study", volume.array, volume.grid, prefix=f"{number}-", **tags)
    assert "--series" in predict(tmp_path / "study").err
    assert predict(tmp_path / "study", "--series", 2, "--format", "dicom-seg").code == 0
    labels = read_labels(out / "labels/study.nii.gz")
    np.testing.assert_array_equal(read_labels(out / "exports/dicom-seg/study.dcm", labels.grid).array, labels.array)
    assert predict(tmp_path / "study", "--series", 1).code == 0 and cases(out) == ["study", "study_series_1"]
    naming = [path.name for path in out.rglob("*") if path.is_file() and b"PRIVATE" in path.read_bytes()]
    assert naming == ["study.dcm"]


def test_a_tilted_scan_gets_a_seg_nrrd_too(predict, cohort, out, tmp_path):
    volume = read_volume(cohort / "images/synthetic_00.nii.gz")
    grid = Grid(volume.grid.shape, volume.grid.index_to_world + np.outer([0, 0.2, 0, 0], [0, 0, 1, 0]))
    write_volume(Volume(volume.array, grid), tmp_path / "a.nrrd")
    assert "tilted" in predict(tmp_path / "a.nrrd").err
    assert read_labels(out / "exports/seg.nrrd/a.seg.nrrd").grid.matches(grid)


def test_a_full_disk_stops_the_run_with_one_line_and_it_can_go_on(predict, scan, out, monkeypatch):
    path, write = scan(0, "a.nii.gz"), Path.write_bytes

    def fill(target, data):
        if target.is_relative_to(out / "meshes"):
            write(target, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(target, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill)
        result = predict(path)
    assert (result.code, result.err) == (1, f"error: {out}: no space left on device\n")
    assert sorted(contents(out)) == ["labels/a.nii.gz", "landmarks/a.mrk.json"]
    assert predict(path).code == 0 and read_mesh(out / "meshes/a/large lobe.ply").volume > 0


def test_a_crash_in_the_first_scan_fails_only_that_scan_in_every_run(predict, scan, out, monkeypatch):
    paths, read = [scan(0, "a.nii.gz"), scan(1, "b.nii.gz")], Source.read
    assert predict(paths[0]).code == 0
    os.utime(paths[0], (0, 0))  # so that it must be read again, to tell whether it has changed
    monkeypatch.setattr(Source, "read", lambda source: os._exit(1) if source.case == "a" else read(source))
    for _ in range(2):
        result = predict(*paths)
        assert result.code == 1 and f"{paths[0]}: the process working on it died" in result.err
        assert cases(out) == ["b"]


def test_a_second_run_is_kept_out(predict, scan, out):
    with open_results(out, ""):
        assert "another run" in predict(scan(0, "a.nii.gz")).err


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_worker_and_goes_on(number, predict, model_path, cohort, out):
    command = [sys.executable, "-m", "anatomark", "predict", model_path, cohort, "-o", out, "-j", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while len(list(out.glob("landmarks/s*"))) < 2 and process.poll() is None:
            time.sleep(0.005)
        os.kill(process.pid, number)
        message = process.communicate(timeout=60)[1]  # a worker that lived on would hold the pipe open
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert "Traceback" not in message and ("interrupted" in message) == (number == signal.SIGINT)
    result = predict(cohort)
    assert (result.code, result.err) == (0, "") and "done before" in result.out
    assert len(cases(out)) == 8 and len(contents(out)) == 8 * 5 + 4


def test_saving_from_python_writes_what_the_command_does(predict, scan, out, model_path, tmp_path):
    path, saved = scan(0, "a.nii.gz"), tmp_path / "saved"
    predict(path)
    model = anatomark.load(model_path)
    prediction = model.predict(path)
    prediction.save(saved, "a")
    assert contents(saved) == {name: data for name, data in contents(out).items() if not name.startswith("report")}
    corrected = correct(saved / "landmarks/a.mrk.json")
    with pytest.warns(UserWarning, match="corrected|nothing was saved"):
        prediction.save(saved, "a", formats=["fcsv"])
    assert not (saved / "exports").exists()
    another = model.predict(scan(1, "b.nii.gz"))
    with pytest.raises(anatomark.AnatomarkError, match="another scan"):
        another.save(saved, "a")
    with pytest.raises(anatomark.AnatomarkError, match="another model"):
        replace(another, model="other").save(saved, "b")
    another.save(saved, "../b")
    assert cases(saved) == ["../b", "a"] and (saved / "landmarks/a.mrk.json").read_bytes() == corrected
