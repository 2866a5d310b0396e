"""Which scans a batch takes, and that it speaks of those that it leaves."""

import nibabel
import numpy as np
import pytest

from anatomark.results.sources import find_sources


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4)), root / name)


@pytest.mark.parametrize(
    ("taken", "left", "named"),
    [
        ("imagesTs/a.nii", "imagesTr/b.nii", "imagesTr"),
        ("images/a.nii", "b.nii", "b.nii"),
        ("images/a.nii", "labels/a.nii", None),
    ],
)
def test_scans_beside_the_folder_that_is_taken_are_named(tmp_path, taken, left, named):
    write(tmp_path, taken, left)
    (tmp_path / "dataset.json").write_text("{}")
    warnings = []
    sources, failures = find_sources([tmp_path], warn=warnings.append)
    assert [source.case for source in sources] == ["a"] and not failures
    assert [f"give {named!r} too" in warning for warning in warnings] == ([True] if named else [])


def test_a_bids_subject_without_the_chosen_kind_fails(tmp_path):
    write(tmp_path, "sub-1/anat/sub-1_T1w.nii", "sub-1/anat/sub-1_T2w.nii", "sub-2/anat/sub-2_T2w.nii")
    sources, failures = find_sources([tmp_path], series="T1w")
    assert [source.case for source in sources] == ["sub-1_T1w"]
    assert failures == {"sub-2": "none of its scans has 'T1w' in its name"}
