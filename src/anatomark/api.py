"""What `import anatomark` offers: models whose predictions can also save and show themselves.

The layers below pass plain values around, and so need to know nothing of output folders or pages.
"""

import os
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from anatomark.io.dataset import Dataset
from anatomark.model import prediction, trained
from anatomark.results.saving import save_prediction
from anatomark.training import run
from anatomark.training.run import Training

T = TypeVar("T")
Options = ParamSpec("Options")


class Prediction(prediction.Prediction):
    __doc__ = prediction.Prediction.__doc__

    def save(
        self, folder: str | Path, case: str | None = None, *, formats: Collection[str] = (), overwrite: bool = False
    ) -> None:
        """Write the labels, landmarks and meshes as `anatomark predict` does, and add their rows to its tables.

        `formats` adds any of "fcsv", "csv", "tps", "stl", "vtk", "seg.nrrd", "dicom-seg", "rtstruct" and "candidates".
        Without `overwrite`, a corrected case is left as it is, and a folder with another model's results or another
        scan of this name is refused.
        """
        save_prediction(self, Path(folder), self.case if case is None else case, formats, overwrite)

    def _repr_html_(self) -> str:
        from anatomark.report import prediction_html

        return prediction_html(self)


class Model(trained.Model):
    __doc__ = trained.Model.__doc__

    @wraps(trained.Model.predict, assigned=["__doc__"])
    def predict(self, *arguments: Any, **options: Any) -> Prediction:
        return _as(Prediction, super().predict(*arguments, **options))


def load(path: str | Path) -> Model:
    """Open a model file. It holds only arrays and plain values, so opening it runs no code."""
    return _as(Model, trained.load(path))


def train(data: str | os.PathLike[str] | Dataset | Iterable[Any], **options: Any) -> Model:
    """Train a model on a folder of annotated specimens, or a list of cases. The options are those of `run_training`."""
    training = run_training(data, **options)
    for warning in training.warnings:
        warnings.warn(warning, stacklevel=2)
    return _as(Model, training.model)


def _with_public_model(function: Callable[Options, Training]) -> Callable[Options, Training]:
    @wraps(function, assigned=["__name__", "__qualname__", "__doc__"])
    def public(*arguments: Options.args, **options: Options.kwargs) -> Training:
        training = function(*arguments, **options)
        return replace(training, model=_as(Model, training.model))

    return public


run_training = _with_public_model(run.run_training)


def _as(public: type[T], plain: Any) -> T:
    """The same value, with the methods of its `public` subclass."""
    value = object.__new__(public)
    vars(value).update(vars(plain))
    return value
