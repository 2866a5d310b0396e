import json
import pickle
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pytest
import safetensors.numpy
from shapes import phantoms
from volume_files import damaged, refusal

from anatomark.geometry import Curve, Landmarks
from anatomark.io.landmarks import write_landmarks
from anatomark.model import file as model_file
from anatomark.model.methods import COSTS, DETECTORS
from anatomark.model.schema import FORMAT_VERSION
from anatomark.model.trained import load
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import REGISTRY
from anatomark.training.run import run_training

QUICK = {"effort": 0.02, "vertices": 100}
CURVES = (Curve("rim", (0,), closed=True),)
EGG = {1: phantoms.ellipsoid(0, (30, 20, 24))}


@pytest.fixture(scope="module")
def three_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret_study")
    for number in range(3):
        case = phantoms.subject(number, EGG, step=6)
        phantoms.write_case(folder, number, case.image, case.labels)
        point = Landmarks.from_dict({"egg's end": case.place(np.array([30.0, 0, 0]))})
        write_landmarks(replace(point, curves=CURVES), folder / f"landmarks/case_{number:02}.mrk.json")
    return folder


@pytest.fixture(scope="module")
def model(three_cases):
    return run_training(three_cases, jobs=1, **QUICK).model


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "saved.anatomark")
    return tmp_path / "saved.anatomark"


@pytest.mark.parametrize(("detector", "cost"), list(zip_longest(DETECTORS, COSTS, fillvalue="learned")))
def test_a_loaded_model_predicts_exactly_as_the_trained_one(three_cases, model, tmp_path, detector, cost):
    if (detector, cost) != ("learned", "learned"):
        model = run_training(three_cases, detector=detector, cost=cost, jobs=1, **QUICK).model
    model.save(tmp_path / "model")
    image = phantoms.subject(0, EGG, step=6).image
    before, after = model.predict(image), load(tmp_path / "model").predict(image)
    assert before.meshes and before.landmarks.present.any()
    assert (before.model, before.doubts, list(before.meshes)) == (after.model, after.doubts, list(after.meshes))
    np.testing.assert_array_equal(before.landmarks.positions, after.landmarks.positions)
    np.testing.assert_array_equal(before.probabilities, after.probabilities)
    np.testing.assert_array_equal(before.labels.array, after.labels.array)
    for name, mesh in before.meshes.items():
        np.testing.assert_array_equal(mesh.vertices, after.meshes[name].vertices)


def test_the_bytes_depend_on_the_seed_but_not_on_the_jobs(three_cases, model, path, tmp_path):
    run_training(three_cases, jobs=2, **QUICK).model.save(tmp_path / "two")
    assert (tmp_path / "two").read_bytes() == path.read_bytes()
    other = run_training(three_cases, jobs=1, seed=1, **QUICK).model
    assert replace(other, settings=model.settings).fingerprint != model.fingerprint


def test_curves_are_learnt_stored_and_predicted_as_curves(path, three_cases):
    assert load(path).predict(three_cases / "images/case_00.nii.gz").landmarks.curves == CURVES


def test_the_file_names_no_case_or_path(path):
    content = path.read_bytes()
    assert b"egg's end" in content
    assert not [text for text in (b"case_0", b"secret_study", b".nii", b"pytest") if text in content]


@pytest.mark.parametrize("seed", range(12))
def test_damage_is_noticed(path, seed):
    path.write_bytes(damaged(path.read_bytes(), seed))
    assert "damaged" in refusal(load, path)


@pytest.mark.parametrize("place", [0, 9, 200, 20_000, -1])
def test_one_changed_bit_is_noticed(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    assert "damaged" in refusal(load, path)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"version https://git-lfs.github.com/spec/v1\n",
        pickle.dumps({"weights": [1, 2]}),
        safetensors.numpy.save({"weights": np.ones(3)}),
        safetensors.numpy.save({"weights": np.ones(3)}, {"format": "pt"}),
        safetensors.numpy.save({"weights": np.ones(3)}, {"anatomark": json.dumps([1])}),
    ],
    ids=["empty", "text", "pickle", "safetensors", "another library's", "odd header"],
)
def test_a_foreign_file_is_refused(tmp_path, content):
    (tmp_path / "foreign").write_bytes(content)
    assert "no anatomark model" in refusal(load, tmp_path / "foreign")


def test_a_path_without_a_file_is_explained(tmp_path):
    assert "no such file" in refusal(load, tmp_path / "absent")
    assert "folder" in refusal(load, tmp_path)


def test_a_newer_file_asks_for_an_upgrade(model, tmp_path):
    file = model_file.ModelFile.of(model, "model")
    replace(file, version=FORMAT_VERSION + 1).write(tmp_path / "newer")
    assert "upgrade" in refusal(load, tmp_path / "newer")
    file.tree["fields"]["novelty"] = 1
    file.write(tmp_path / "wider")
    assert "'novelty', from a newer release; upgrade" in refusal(load, tmp_path / "wider")


def test_an_unknown_part_is_named(path, monkeypatch):
    monkeypatch.delitem(REGISTRY, "locator")
    assert "'locator'" in refusal(load, path)


def test_another_file_is_overwritten_only_when_asked(model, path):
    content, other = path.read_bytes(), replace(model, voxel=9.0)
    model.save(path)
    with pytest.raises(AnatomarkError, match="exists already"):
        other.save(path)
    assert path.read_bytes() == content
    other.save(path, overwrite=True)
    assert load(path).voxel == 9 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_is_never_replaced(model, tmp_path, overwrite):
    with pytest.raises(AnatomarkError, match="is a folder"):
        model.save(tmp_path, overwrite=overwrite)


def test_a_part_that_cannot_be_stored_leaves_no_file(model, tmp_path):
    with pytest.raises(AnatomarkError, match="a set cannot be saved"):
        replace(model, settings={"odd": {1}}).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
