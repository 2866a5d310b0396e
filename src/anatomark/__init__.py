"""Learn 3D landmarks and corresponding meshes from tens of annotated scans.

model = anatomark.train("DATA")
model.save("liver.anatomark")
result = anatomark.load("liver.anatomark").predict("scan.nii.gz")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anatomark.errors import AnatomarkError
from anatomark.parts import stored

if TYPE_CHECKING:
    from anatomark.model import Model, load
    from anatomark.prediction import Prediction
    from anatomark.training import run_training, train

__all__ = ["AnatomarkError", "Model", "Prediction", "load", "run_training", "stored", "train"]

# Imported on first use, so that `anatomark --help` does not wait for NumPy and Numba.
_HOMES = {
    "Model": "model",
    "load": "model",
    "Prediction": "prediction",
    "run_training": "training",
    "train": "training",
}
_PACKAGES = ("evaluation", "geometry", "io", "landmarks", "learning", "registration", "report", "shapes", "sparse")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"anatomark.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"anatomark.{name}")
    raise AttributeError(f"module 'anatomark' has no attribute {name!r}")
