"""Learn 3D landmarks and corresponding meshes from tens of annotated scans.

model = anatomark.train("DATA")
model.save("liver.anatomark")
result = anatomark.load("liver.anatomark").predict("scan.nii.gz")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import stored

if TYPE_CHECKING:
    from anatomark.api import Model, Prediction, load, run_training, train

__all__ = ["AnatomarkError", "Model", "Prediction", "load", "run_training", "stored", "train"]

# Imported on first use, so that `anatomark --help` does not wait for NumPy and Numba.
_PACKAGES = ("evaluation", "geometry", "io", "landmarks", "learning", "registration", "report", "shapes", "sparse")


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("anatomark.api"), name)
    if name in _PACKAGES:
        return import_module(f"anatomark.{name}")
    raise AttributeError(f"module 'anatomark' has no attribute {name!r}")
