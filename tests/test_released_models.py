"""Models of every released format keep opening, whole, and predicting.

Never remake a file in models/: a change that fails these tests needs a new format version and a migration.
The format-1 model has one of every stored part, from the synthetic cohort with only its first lobe.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import anatomark
from anatomark.cli import synthetic

MODELS = Path(__file__).with_name("models")


@pytest.fixture(scope="module")
def model():
    return anatomark.load(MODELS / "format-1.anatomark")


def test_format_1_opens_whole(model):
    with safe_open(MODELS / "format-1.anatomark", "numpy") as file:
        assert model.fingerprint == json.loads(file.metadata()["anatomark"])["sha256"]


def test_format_1_predicts_as_it_did(model, monkeypatch):
    monkeypatch.setattr(synthetic, "_LOBES", synthetic._LOBES[:1])
    image = synthetic.synthetic_case(20, side=32)[0]
    result = model.predict(image)
    expected = json.loads((MODELS / "format-1.json").read_text())
    for name, position in expected["landmarks"].items():
        assert np.linalg.norm(result.landmarks[name] - position) < 1
    # The mask is kept as the flat indices at which it switches on or off.
    voxels = np.arange(image.array.size).reshape(image.grid.shape)
    labels = np.searchsorted(expected["label_changes"], voxels, "right") % 2
    assert np.count_nonzero(result.labels.array != labels) < 0.03 * np.count_nonzero(labels)
