import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from models.outputs import frozen_scan

import anatomark
from anatomark.cli.synthetic import synthetic_case
from anatomark.model.review import Review


@pytest.fixture(scope="module")
def path(cohort):
    return cohort / "images/synthetic_03.nii.gz"


@pytest.fixture(scope="module")
def prediction(training, path):
    return training.model.predict(path)


def test_labels_go_back_to_each_library_in_the_scans_place(prediction, path):
    image, labels = sitk.ReadImage(path), prediction.to_sitk()
    assert labels.GetOrigin() == pytest.approx(image.GetOrigin())
    assert labels.GetDirection() == pytest.approx(image.GetDirection())
    array, affine = prediction.to_array()
    assert set(np.unique(array)) == {0, 1, 2}
    np.testing.assert_array_equal(sitk.GetArrayFromImage(labels).T, array)
    np.testing.assert_array_equal(prediction.to_nibabel().get_fdata(), array)
    for found in (affine, prediction.to_nibabel().affine):
        np.testing.assert_allclose(found, nibabel.load(path).affine)


def test_a_notebook_shows_the_viewer(prediction):
    assert "large lobe" in prediction._repr_html_()


def test_a_model_shows_itself_in_one_short_line(training):
    text = repr(training.model)
    assert len(text) < 250 and "4 landmarks ('apex'" in text and "'large lobe'" in text and "cases=8" in text


def test_radii_hold_about_nine_in_ten_unseen_landmarks(training):
    ratios = []
    for number in range(100, 112):
        image, _, truth = synthetic_case(number, side=32)
        result = training.model.predict(image)
        ratios.extend(np.linalg.norm(result.landmarks.positions - truth.positions, axis=1) / result.radii)
    ratios = np.array(ratios)[np.isfinite(ratios)]
    assert len(ratios) > 40 and np.mean(ratios < 1) >= 0.8 and np.mean(ratios < 0.4) < 0.8


@pytest.mark.parametrize("landmarks", [3, 50, 1000])
def test_chance_alone_flags_one_case_in_six_however_many_landmarks_it_has(landmarks):
    review = Review(radius_spread=0.16)
    radii = np.random.default_rng(0).lognormal(0, review.radius_spread, (1000, landmarks))
    assert np.mean(radii.max(axis=1) > review.widest(landmarks)) == pytest.approx(1 / 6, abs=0.04)


def test_doubts_are_sentences_with_fields():
    model = anatomark.load(Path(__file__).with_name("models") / "format-1-published.anatomark")
    result = model.predict(frozen_scan("short"))
    landmark, structure = pickle.loads(pickle.dumps(result.doubts))
    assert (landmark, structure) == ("landmark bead is uncertain", "small lobe has a low quality score")
    assert (landmark.kind, landmark.landmark, landmark.structure) == ("improbable landmark", "bead", None)
    assert landmark.value == result.probabilities[3] < landmark.threshold
    assert (structure.kind, structure.structure) == ("low quality", "small lobe")
    assert structure.value == result.structures["small lobe"].quality < structure.threshold
