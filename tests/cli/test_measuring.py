import numpy as np
import pytest
from result_files import rows

from anatomark.geometry import Landmarks
from anatomark.io.images import read_volume
from anatomark.io.landmarks import read_cohort, read_landmarks, write_landmarks
from anatomark.io.meshes import read_mesh


def test_predict_carries_points_and_its_measures_follow_corrections(cohort, model_path, run, tmp_path):
    scan, out = cohort / "images/synthetic_01.nii.gz", tmp_path / "out"
    assert run("shapes", model_path, "-o", tmp_path / "model").code == 0
    mean = read_mesh(tmp_path / "model/models/large lobe/mean.ply")
    write_landmarks(Landmarks.from_dict({"spot": mean.vertices[40]}), tmp_path / "points.mrk.json")
    (tmp_path / "measures.csv").write_text("reach,distance,spot,apex\n")
    files = ["--points", tmp_path / "points.mrk.json", "--measure", tmp_path / "measures.csv"]
    assert "no landmark or point 'spot'" in run("predict", model_path, scan, "-o", out, *files[2:]).err
    assert not out.exists()

    assert run("predict", model_path, scan, "-o", out, *files, "-j", 1).code == 0
    spot = read_mesh(out / "meshes/synthetic_01/large lobe.ply").vertices[40]
    landmarks = read_landmarks(out / "landmarks/synthetic_01.mrk.json")
    assert read_cohort(out / "points.csv")["synthetic_01"]["spot"] == pytest.approx(spot, abs=1e-3)
    reach = float(rows(out / "measurements.csv")[0]["reach"])
    assert reach == pytest.approx(np.linalg.norm(spot - landmarks["apex"]), abs=1e-3)
    image, labels = read_volume(scan).array, read_volume(out / "labels/synthetic_01.nii.gz").array
    for row in rows(out / "structures.csv"):
        assert float(row["mean_intensity"]) == pytest.approx(image[labels == int(row["label"])].mean(), rel=1e-5)

    moved = {name: landmarks[name] for name in landmarks.names} | {"apex": np.add(spot, [3, 4, 0])}
    write_landmarks(Landmarks.from_dict(moved), out / "landmarks/synthetic_01.mrk.json")
    assert run("predict", model_path, scan, "-o", out, "-j", 1).code == 0
    assert float(rows(out / "measurements.csv")[0]["reach"]) == pytest.approx(5, abs=1e-3)
