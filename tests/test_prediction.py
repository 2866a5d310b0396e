import nibabel
import numpy as np
import pytest
import SimpleITK as sitk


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
