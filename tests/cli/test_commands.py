import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import anatomark
from anatomark.cli import parser
from anatomark.cli import training as train_command
from anatomark.geometry import Volume
from anatomark.io.images import case_name, read_volume, write_volume
from anatomark.io.landmarks import read_landmarks
from anatomark.model.methods import COSTS, DETECTORS
from anatomark.results.rendering import FORMATS


@pytest.fixture
def requests(training, monkeypatch):
    """The options of each training, which is spared by handing back the ready model."""
    seen = []
    monkeypatch.setattr(train_command, "run_training", lambda _, **options: seen.append(options) or training)
    return seen


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "anatomark", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--detector" in done.stdout and "argparse" in done.stderr and "numpy" not in done.stderr


def test_help_names_every_method_and_format(run):
    for command in ("demo", "check", "train", "predict", "evaluate", "crossval", "shapes", "convert"):
        assert run(command, "--help").out.startswith(f"usage: anatomark {command}")
    assert all(name in run("train", "--help").out for name in (*DETECTORS, *COSTS))
    assert {*parser._FORMATS, "candidates"} == set(FORMATS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "COMMAND"),
        ("train data", "-o"),
        ("train data -o model --jobs 0", "at least 1"),
        ("train data -o model --effort nan", "above 0"),
        ("train data -o model --detector best", "ensemble"),
        ("train data -o model --atoms 9", "--cost jdl"),
        ("train data -o .", "folder"),
        ("train data -o file/model", "cannot be written"),
        ("train [bold]data[/x] -o model", "[bold]data[/x]"),
        ("predict file scan -o out", "no anatomark model"),
        ("predict file scan -o out --format obj", "seg.nrrd"),
        ("evaluate . .", "no annotations"),
        ("convert absent.fcsv out.csv", "no such file"),
        ("demo -o .", "other files"),
    ],
)
def test_mistakes_get_one_line(run, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("text")
    result = run(*arguments.split())
    assert result.code and result.err.startswith("error: ") and result.err.count("\n") == 1 and cause in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_train_passes_its_options_and_keeps_an_existing_model(run, cohort, requests, tmp_path):
    path = tmp_path / "liver.anatomark"
    path.write_text("earlier")
    assert "--overwrite" in run("train", cohort, "-o", path).err and not requests
    options = ["--overwrite", "--cost", "jdl", "--lambda", 0, "--atoms", 20, "--seed", 3, "--no-refine"]
    result = run("train", cohort, "-o", path, *options)
    assert result.code == 0 and "Expected accuracy" in result.out and "small lobe" in result.out
    [given] = requests
    assert (given["cost"].keywords, given["seed"], given["refine"]) == ({"atoms": 20, "weight": 0}, 3, False)
    assert anatomark.load(path).landmark_names and "small lobe" in (tmp_path / "liver.report.html").read_text()


def test_check_and_train_list_every_error(run, cohort, requests, tmp_path):
    assert "8 cases with 2 structures and 4 landmarks" in run("check", cohort).out
    data = shutil.copytree(cohort, tmp_path / "data")
    for name in ("images/synthetic_01.nii.gz", "labels/synthetic_02.nii.gz"):
        (data / name).write_text("damaged")
    for result in (run("check", data), run("train", data, "-o", tmp_path / "model")):
        printed = result.out + result.err
        assert result.code == 1 and all(text in printed for text in ("synthetic_01", "synthetic_02", "2 errors"))
    assert not requests


def test_overlapping_masks_pass_the_check_and_some_can_be_chosen(run, cohort, tmp_path):
    (tmp_path / "images").symlink_to(cohort / "images")
    for path in (cohort / "labels").iterdir():
        labels = read_volume(path)
        for name, mask in (("both", labels.array > 0), ("small", labels.array == 2)):
            write_volume(Volume(mask, labels.grid), tmp_path / "labels" / case_name(path) / f"{name}.nii.gz")
    result = run("check", tmp_path)
    assert result.code == 0 and "8 cases with 2 structures" in result.out
    (tmp_path / "dataset.json").write_text('{"labels": {"both": 1}}')
    assert "8 cases with 1 structure " in run("check", tmp_path).out


def test_convert(run, tmp_path):
    (tmp_path / "a.csv").write_text("name,x,y,z\ntip,1,2,3\n")
    command = "convert", tmp_path / "a.csv", tmp_path / "a.fcsv"
    assert "--frame" in run(*command).err
    assert run(*command, "--frame", "ras", "--unit", "cm").code == 0
    np.testing.assert_allclose(read_landmarks(tmp_path / "a.fcsv")["tip"], [-10, -20, 30])
    assert "--overwrite" in run(*command, "--frame", "lps", "--unit", "cm").err


def test_shapes(run, cohort, tmp_path):
    assert run("shapes", cohort, "-o", tmp_path, "--vertices", 100).code == 0
    assert len(list(tmp_path.glob("meshes/*/small lobe.ply"))) == 8


def test_the_demo_says_that_it_is_synthetic_and_scores_well(run, tmp_path):
    result = run("demo", "-o", tmp_path, "--effort", 0.03)
    scores = json.loads((tmp_path / "predicted/scores.json").read_text())
    assert result.code == 0 and "synthetic" in result.out and f"{scores['dice']:.3f}" in result.out
    assert scores["dice"] > 0.9 and scores["within_10mm"] > 0.9


def test_the_range_of_the_expected_dice_is_students_for_many_scans_and_wide_for_few():
    def ends(dice):
        return [float(each) for each in re.findall(r"\d\.\d+", train_command._likely_range(dice))]

    many = np.random.default_rng(0).normal(0.8, 0.1, 200).tolist()
    assert ends(many) == pytest.approx(stats.ttest_1samp(many, 0).confidence_interval(0.9), abs=1e-3)
    assert ends([0.8, 0.8])[0] < 0.75 and ends([0.8])[0] < 0.7 and ends([0.2, 0.9]) == pytest.approx([0.1, 1], abs=0.1)
