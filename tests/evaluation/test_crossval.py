import json
import shutil

import pytest
from result_files import cases, rows

from anatomark.evaluation import crossval, evaluate


@pytest.fixture
def data(cohort, tmp_path):
    folder = shutil.copytree(cohort, tmp_path / "data")
    (folder / "cases.csv").write_text("case,group\n" + "".join(f"synthetic_{n:02},p{n // 2}\n" for n in range(8)))
    return folder


@pytest.fixture
def trained(training, monkeypatch):
    """The groups of each training, which is spared by handing back the ready model. The second is interrupted."""
    groups = []

    def record(dataset, **_):
        groups.append({case.group for case in dataset.cases})
        if len(groups) == 2:
            raise KeyboardInterrupt
        return training

    monkeypatch.setattr(crossval, "run_training", record)
    return groups


def test_folds_keep_groups_apart_and_a_stopped_run_goes_on(run, data, trained, tmp_path):
    out = tmp_path / "out"
    command = "crossval", data, "-o", out, "--folds", 2, "-j", 1
    assert run(*command).code == 130 and len(list((out / "labels").iterdir())) == 4
    result = run(*command)
    assert result.code == 0 and "90% radius held" in result.out and "correlation with Dice" in result.out
    assert len(trained) == 3 and trained[1] == trained[2] and len(cases(out)) == 8
    assert all(row["group"] not in trained[int(row["fold"]) - 1] for row in rows(out / "folds.csv"))
    evaluation = evaluate(data, out)
    assert json.loads((out / "scores.json").read_text()) == pytest.approx(evaluation.summary, abs=1e-6)
    assert len(evaluation.candidates) == 8 and len(evaluation.candidates["synthetic_00"]["fork"])

    assert "other settings" in run(*command, "--effort", 2).err
    points = data / "landmarks/synthetic_00.mrk.json"
    document = json.loads(points.read_text())
    document["markups"][0]["controlPoints"][0]["position"][0] += 0.5
    points.write_text(json.dumps(document))
    assert "other settings" in run(*command).err and len(trained) == 3


def test_the_data_set_cannot_be_its_own_output(run, data):
    result = run("crossval", data, "-o", data, "--overwrite")
    assert result.code == 1 and "annotations" in result.err
