"""The folder models/ of an analysis."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from urllib.parse import unquote
from zipfile import BadZipFile

import numpy as np

from anatomark.geometry import Curve, Landmarks, Mesh
from anatomark.io.atomic import atomic_path, safe_names
from anatomark.io.landmarks import write_landmarks
from anatomark.io.meshes import write_mesh
from anatomark.io.problems import listed
from anatomark.morphometry.model import ProcrustesModel
from anatomark.runtime.errors import AnatomarkError

_MODES_AS_FILES = 5
_MODE_DEVIATIONS = 2


def load_shape_model(path: str | os.PathLike[str], structure: str | None = None) -> ProcrustesModel:
    """A structure's shape model, from an analysis's folder, its `model.npz`, or a model file that `train` wrote.

    `structure` is its name, or "landmarks"; it is needed only if there are several.
    """
    models = read_models(Path(path))
    if structure is None and len(models) == 1:
        return next(iter(models.values()))
    if structure not in models:
        raise AnatomarkError(f"it has the shape models {listed(models, 20)}", "name one of them", file=Path(path))
    return models[structure]


def read_models(path: Path) -> dict[str, ProcrustesModel]:
    """Every shape model at `path`, by name."""
    if path.is_file() and path.suffix != ".npz":
        from anatomark.model.trained import load

        models = {name: ProcrustesModel(s.mean, s.modes, s.deviations) for name, s in load(path).shape_models.items()}
    else:
        models = dict(map(_read, [path] if path.is_file() else sorted(path.glob("models/*/model.npz"))))
    if not models:
        raise AnatomarkError("it holds no shape model", "give a folder that `anatomark shapes` wrote", file=path)
    return models


def write_models(models: Mapping[str, ProcrustesModel], out: Path) -> None:
    for name, file_name in safe_names(models).items():
        model, folder = models[name], out / "models" / file_name
        write_shape(model, model.mean.vertices, folder / "mean")
        for n, direction in enumerate(np.eye(len(model.deviations))[:_MODES_AS_FILES], 1):
            for side, sign in (("minus", -1), ("plus", 1)):
                write_shape(
                    model, model.shape(sign * _MODE_DEVIATIONS * direction).vertices, folder / f"mode_{n}_{side}"
                )
        about = {"name": name, "keeps_size": model.keeps_size, "names": model.names, "parts": model.parts}
        with atomic_path(folder / "model.npz") as partial:
            np.savez(
                partial,
                mean=model.mean.vertices,
                faces=model.mean.faces,
                modes=model.modes,
                deviations=model.deviations,
                about=json.dumps(about | {"curves": [asdict(curve) for curve in model.curves]}),
            )


def write_shape(model: ProcrustesModel, points: np.ndarray, stem: Path) -> None:
    """One shape of `model`, as a mesh or as landmarks."""
    if model.names:
        write_landmarks(as_landmarks(model, points), Path(f"{stem}.mrk.json"))
    else:
        write_mesh(model.mean.moved(points), Path(f"{stem}.ply"))


def as_landmarks(model: ProcrustesModel, points: np.ndarray) -> Landmarks:
    plain = Landmarks.from_dict(dict(zip(model.names, points, strict=True)))
    return Landmarks(plain.names, points, plain.status, model.curves)


def _read(path: Path) -> tuple[str, ProcrustesModel]:
    try:
        with np.load(path) as file:
            about = json.loads(str(file.get("about", "{}")))
            mean, deviations = Mesh(file["mean"], file["faces"]), file["deviations"]
            modes = file["modes"].reshape(len(deviations), len(mean.vertices), 3)
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise AnatomarkError("it is damaged, or no shape model", "run `anatomark shapes` again", file=path) from error
    return about.get("name", unquote(path.parent.name)), ProcrustesModel(
        mean,
        modes,
        deviations,
        about.get("keeps_size", False),
        tuple(about.get("names", ())),
        tuple(Curve(**curve | {"indices": tuple(curve["indices"])}) for curve in about.get("curves", ())),
        tuple(about.get("parts", ())),
    )
