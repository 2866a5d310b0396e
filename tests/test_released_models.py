"""Models of every released format keep opening, and say what the release that wrote them said.

Never remake a file in models/: a change that fails these tests needs a migration, or a setting that old files keep.
The models are narrow networks, briefly trained on the synthetic cohort:

    format-1            one lobe, with a refined detector and every boundary cost in turn
    format-1-any-pose   the default stages, on turned scans of two touching lobes, with the convolutional network
    format-1-published  the detector ensemble and the profile and dictionary costs, unrefined
    format-2            the default stages: one network for both lobes, and the shape fit that follows it
    format-2-atlas      an atlas, thick slices, a CT and an MR channel, and a structure of no fixed form inside another
    format-2-published  the profile cost with the published fit
    format-2-surfaces   landmarks and a curve on surfaces of either side
"""

import json
import re
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from models.outputs import outputs
from safetensors import safe_open

import anatomark
from anatomark.model.schema import FORMAT_VERSION, SCHEMA
from anatomark.runtime.registry import REGISTRY

MODELS = sorted(Path(__file__).with_name("models").glob("*.anatomark"))
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)

# Five times what other vector instructions and BLAS kernels change. The scans' voxels are 3 mm.
TOLERANCES = {"positions": {"atol": 0.05}, "chances": {"atol": 0.003}, "measures": {"rtol": 0.005}}
MOST_CHANGED_VOXELS = 2


def header(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["anatomark"])


def assert_as_recorded(model, path, but=""):
    recorded = dict(np.load(path.with_suffix(".npz")))
    scans = {key.split("/")[0] for key in recorded}
    found = {key: value for scan in sorted(scans) for key, value in outputs(model, scan).items()}
    assert found.keys() == recorded.keys()
    for key, wanted in recorded.items():
        kind = key.split("/")[1]
        if kind == "labels":
            assert np.count_nonzero(found[key] != wanted) <= MOST_CHANGED_VOXELS, key
        elif kind == "text":
            assert found[key].tolist() == wanted.tolist() or key.split("/")[2] == but, key
        else:
            np.testing.assert_allclose(found[key], wanted, err_msg=key, **TOLERANCES[kind])


@each_model
def test_it_predicts_what_it_did(path):
    assert_as_recorded(anatomark.load(path), path)


@each_model
def test_its_identity_is_the_checksum_in_its_file(path, tmp_path):
    model = anatomark.load(path)
    model.save(tmp_path / "again")
    assert model.fingerprint == header(path)["sha256"]
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@each_model
def test_a_changed_copy_is_another_model_in_todays_format_that_predicts_the_same(path, tmp_path):
    replace(anatomark.load(path), settings={}).save(tmp_path / "copy")
    copy, written = anatomark.load(tmp_path / "copy"), header(tmp_path / "copy")
    assert written["version"] == FORMAT_VERSION
    assert copy.fingerprint == written["sha256"] != header(path)["sha256"]
    assert written["model"]["fields"]["landmark_names"] == list(copy.landmark_names)
    assert (tmp_path / "copy").stat().st_size < 1.05 * path.stat().st_size
    assert_as_recorded(copy, path, but="model")


@each_model
def test_a_change_of_the_defaults_does_not_reach_it(path, monkeypatch):
    for cls in REGISTRY.values():
        monkeypatch.setattr(cls.__init__, "__defaults__", None)
    assert anatomark.load(path).review.familiar == 0.95


@pytest.mark.parametrize(
    ("field", "value"),
    [("steps", (None,)), ("say_of_the_whole", 0), ("frequencies", (2, 5)), ("pile_width", 0.2), ("error_share", 1.0)],
)
def test_the_stored_settings_are_the_ones_that_count(field, value):
    def changed(part):
        if isinstance(part, tuple):
            return tuple(map(changed, part))
        if not is_dataclass(part):
            return part
        own = {each.name: changed(getattr(part, each.name)) for each in fields(part)}
        return replace(part, **own | ({field: value} if field in own and "patterns" not in own else {}))

    path = MODELS[0].with_name("format-1-any-pose.anatomark")
    with pytest.raises(AssertionError):
        assert_as_recorded(changed(anatomark.load(path)), path, but="model")


def test_the_schema_lists_every_stored_class_and_field():
    anatomark.load(MODELS[0])
    own = {name: cls for name, cls in REGISTRY.items() if cls.__module__.startswith("anatomark.")}
    listed = {name: part.fields for name, part in SCHEMA.items()}
    assert {name: {field.name for field in fields(cls) if field.init} for name, cls in own.items()} == listed


@pytest.mark.parametrize(("version", "parts"), [(1, 28), (2, 59)])
def test_they_hold_every_part_of_their_format(version, parts):
    """Format 2's one other part, the regional cost's settings, is implied in the first model."""
    headers = [own for own in map(header, MODELS) if own["version"] <= version]
    assert len(set(re.findall(r'"part": "([^"]+)"', json.dumps(headers)))) == parts
