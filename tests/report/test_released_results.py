"""A folder of results that release 0.1.0 wrote keeps opening and resuming, whole.

Never remake models/results-0.1.0.zip. Its out/ has the scans a and b, as format-1.anatomark predicted them then.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pages import cases, settled
from result_files import contents, rows

from anatomark.io.labels import read_labels, write_labels

MODELS = Path(__file__).parents[1] / "models"


@pytest.fixture
def out(tmp_path):
    shutil.unpack_archive(MODELS / "results-0.1.0.zip", tmp_path)
    return tmp_path / "out"


@pytest.fixture
def predict(run, out):
    def predict(*names):
        scans = (out.with_name("scans") / f"{name}.nii.gz" for name in names)
        return run("predict", MODELS / "format-1.anatomark", *scans, "-o", out, "--jobs", 1)

    return predict


def test_its_cases_keep_their_files_and_rows_and_follow_corrections(predict, out):
    files = {name: data for name, data in contents(out).items() if "/" in name}
    tables = {name: rows(out / name) for name in ("landmarks.csv", "structures.csv")}
    result = predict("c")
    assert (result.code, result.err) == (0, "")
    for name, old in tables.items():
        assert all(was.items() <= row.items() for was, row in zip(old, rows(out / name)[: len(old)], strict=True))
    assert {(row["corresponds"], row["corrected"]) for row in rows(out / "structures.csv")} == {("True", "False")}
    assert [(row["case"], row["status"]) for row in rows(out / "flags.csv")][:2] == [("a", "no flag"), ("b", "no flag")]
    assert "Predicted 0 scans, 1 done before" in predict("a").out
    assert files.items() <= contents(out).items() and not list(out.glob("new-*"))

    labels = read_labels(out / "labels/b.nii.gz")
    write_labels(replace(labels, array=np.roll(labels.array, 1, axis=0)), out / "labels/b.nii.gz")
    assert "1 rebuilt" in predict("b").out
    assert np.array_equal(read_labels(out / "exports/seg.nrrd/b.seg.nrrd").array, np.roll(labels.array, 1, axis=0))


def test_its_cases_keep_their_pictures_until_their_scans_give_better_ones(predict, out, visit):
    predict("a")
    page = settled(visit(out / "report.html"))
    assert sorted(cases(page)) == ["a", "b"]
    for case, scrolling in {"a": 3, "b": 0}.items():
        page.click(f"#cases td:text-is('{case}')")
        settled(page).click("[data-subject='structure large lobe']")
        assert (page.locator(".plane").count(), page.locator(".contour").count()) == (scrolling, 3)
        page.click("[data-subject='landmark fork']")
        assert page.locator(".chosen circle.line").count() == 3
