"""Models of every released format keep opening, and say what the release that wrote them said.

Never remake a file in models/: a change that fails these tests needs a migration, or a setting that old files keep.
The models are narrow networks, briefly trained on the synthetic cohort:

    format-1            one lobe, with a refined detector and every boundary cost in turn
    format-1-any-pose   the default stages, on turned scans of two touching lobes, with the convolutional network
    format-1-published  the detector ensemble and the profile and dictionary costs, unrefined
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from models.outputs import outputs
from safetensors import safe_open

import anatomark

MODELS = sorted(Path(__file__).with_name("models").glob("*.anatomark"))
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)

# Five times what other vector instructions and BLAS kernels change. The scans' voxels are 3 mm.
TOLERANCES = {"positions": {"atol": 0.05}, "chances": {"atol": 0.003}, "measures": {"rtol": 0.005}}
MOST_CHANGED_VOXELS = 2


def header(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["anatomark"])


def assert_as_recorded(model, path):
    recorded = dict(np.load(path.with_suffix(".npz")))
    scans = {key.split("/")[0] for key in recorded}
    found = {key: value for scan in sorted(scans) for key, value in outputs(model, scan).items()}
    assert found.keys() == recorded.keys()
    for key, wanted in recorded.items():
        kind = key.split("/")[1]
        if kind == "labels":
            assert np.count_nonzero(found[key] != wanted) <= MOST_CHANGED_VOXELS, key
        elif kind == "text":
            assert found[key].tolist() == wanted.tolist(), key
        else:
            np.testing.assert_allclose(found[key], wanted, err_msg=key, **TOLERANCES[kind])


@each_model
def test_it_predicts_what_it_did(path):
    assert_as_recorded(anatomark.load(path), path)


@each_model
def test_its_identity_is_the_checksum_in_its_file(path, tmp_path):
    model = anatomark.load(path)
    model.save(tmp_path / "again")
    assert model.fingerprint == anatomark.load(tmp_path / "again").fingerprint == header(path)["sha256"]


def test_they_hold_every_part_of_format_1():
    held = {name for path in MODELS for name in re.findall(r'"part": "([^"]+)"', json.dumps(header(path)))}
    assert len(held) == 28
