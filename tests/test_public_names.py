"""The names that users' programs rely on. One that a release's docs showed is never taken off this list."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

# Imported, called or listed beside an equation in the docs and examples of 0.1.0.
RELEASED = """
    AnatomarkError load run_training stored train Model.predict Model.save Model.fingerprint Model.structures
    Prediction.save Prediction.to_sitk Prediction.to_nibabel Prediction.to_array Prediction.meshes
    Prediction._repr_html_ evaluation.evaluate morphometry.analyse_shapes preparation.prepare learning.context.Context
    geometry.Mesh geometry.Scan.sample geometry.sampling.ball_pattern geometry.transforms.Similarity
    io.dataset.open_dataset io.images.read_volume io.labels.read_labels io.labels.write_labels io.meshes.read_mesh
    io.meshes.write_mesh io.landmarks.convert io.landmarks.read_landmarks io.landmarks.write_landmarks
    io.landmarks.read_cohort io.landmarks.write_cohort
    report.case_panel report.write_prediction_report report.write_training_report report.write_evaluation_report
    landmarks.detector.Candidates landmarks.detector.LandmarkExample landmarks.detector.Location
    landmarks.appearance.PatchModel landmarks.baseline.train_baseline landmarks.baseline.train_pca_boost
    landmarks.boosting.madaboost landmarks.categories.categorize landmarks.ensemble.train_ensemble
    landmarks.features.local_features landmarks.members.Lesson landmarks.members.MergedDetector landmarks.roc.roc_curve
    landmarks.spectral.alignment landmarks.spectral.local_similarity landmarks.spectral.spectral_clusters
    landmarks.view.View registration.PUBLISHED registration.jacobian_determinant registration.symmetric_demons
    registration.warp registration.Registration registration.fields.exponential registration.demons._forces
    registration.demons._iterate registration.demons._meet
    shapes.cost.BoundaryCost.search shapes.cost.Profiles shapes.cost.SurfaceExample shapes.descriptor.describe
    shapes.dictionary_cost.describe_boxes shapes.dictionary_cost.train_jdl shapes.profile_cost.train_pca
    shapes.regional_cost.train_dictionary shapes.fitting.fit_shape shapes.model.ShapeModel.bound
    shapes.model.ShapeModel.learn shapes.model.ShapeModel.project shapes.model.ShapeModel.shape sparse.ksvd sparse.omp
"""


def referenced():
    text = (Path(__file__).resolve().parents[1] / "docs/api.md").read_text("utf-8")
    top, modules = text.split("## Modules of")
    yield from re.findall(r"^\| `(\w+)", top, re.MULTILINE)
    for module, names in re.findall(r"^\| `([\w.]+)` \| ([^|]+)\|", modules, re.MULTILINE):
        yield from (f"{module}.{name}" for name in re.findall(r"`([\w.]+)`", names))


@pytest.mark.parametrize("names", [RELEASED.split(), list(referenced())], ids=["released", "API reference"])
def test_they_exist(names):
    assert len(names) > 50
    for name in names:
        pkgutil.resolve_name(f"anatomark.{name}")


def test_importing_the_package_alone_loads_no_slow_library():
    subprocess.run([sys.executable, "-c", "import sys, anatomark; sys.exit('numpy' in sys.modules)"], check=True)
