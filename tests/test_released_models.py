"""Models of every released format keep opening, whole, and predicting.

Never remake a file in models/: a change that fails these tests needs a new format version and a migration.
The format-1 model has one of every stored part, from the synthetic cohort; scan.nii.gz is one more case.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import anatomark
from anatomark.io.images import read_volume

MODELS = Path(__file__).with_name("models")


@pytest.fixture(scope="module")
def model():
    return anatomark.load(MODELS / "format-1.anatomark")


def test_format_1_opens_whole(model):
    with safe_open(MODELS / "format-1.anatomark", "numpy") as file:
        assert model.fingerprint == json.loads(file.metadata()["anatomark"])["sha256"]


def test_format_1_predicts_as_it_did(model):
    result = model.predict(MODELS / "scan.nii.gz")
    expected = json.loads((MODELS / "format-1.json").read_text())
    for name, position in expected.items():
        assert np.linalg.norm(result.landmarks[name] - position) < 1
    labels = read_volume(MODELS / "format-1-labels.nii.gz").array
    assert np.count_nonzero(result.labels.array != labels) < 0.03 * np.count_nonzero(labels)
