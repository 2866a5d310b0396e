import os
import time

import numpy as np
import pytest
from scipy import ndimage

from anatomark.api import load
from anatomark.io.images import write_volume
from anatomark.io.labels import read_labels
from anatomark.io.meshes import read_mesh
from anatomark.morphometry import analyse_shapes


def test_predicted_meshes_are_kept_and_a_corrected_mask_is_followed(cohort, model_path, tmp_path):
    model, folder = load(model_path), tmp_path / "predicted"
    for path in sorted(cohort.glob("images/*"))[:3]:
        model.predict(path).save(folder)
    path = folder / "labels/synthetic_01.nii.gz"
    labels = read_labels(path)
    rim = np.argwhere(ndimage.binary_dilation(labels.array == 1) & (labels.array == 0))
    labels.array[tuple(rim[: len(rim) // 8].T)] = 1
    write_volume(labels, path)
    os.utime(path, (time.time() + 60,) * 2)
    lobe = analyse_shapes(folder, tmp_path / "out").structures["large lobe"]
    for case, match in lobe.matches.items():
        predicted = read_mesh(folder / f"meshes/{case}/large lobe.ply")
        assert np.array_equal(match.mesh.faces, predicted.faces)
        assert np.array_equal(match.mesh.vertices, predicted.vertices) == (case != "synthetic_01")
        assert np.linalg.norm(match.mesh.vertices - predicted.vertices, axis=1).mean() < 0.2 * predicted.radius
    volume = np.sum(labels.array == 1) * labels.grid.voxel_volume
    assert lobe.matches["synthetic_01"].mesh.volume == pytest.approx(volume, rel=0.02)
