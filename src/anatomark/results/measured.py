"""The tables of `--points` and `--measure` in a folder of predictions.

They are made from the cases' files each time, so they follow corrections and cover the cases of earlier runs.
"""

import json
from collections.abc import Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from anatomark.geometry import Landmarks
from anatomark.io.atomic import safe_names
from anatomark.io.images import read_grid
from anatomark.io.landmarks import read_landmarks, write_cohort
from anatomark.io.measures import Measure
from anatomark.io.meshes import read_mesh
from anatomark.io.tables import write_text
from anatomark.model.trained import Model
from anatomark.results.folder import ResultFolder
from anatomark.results.manifest import HIDDEN
from anatomark.results.measuring import MEASUREMENTS, POINTS, Measuring, write_measurements
from anatomark.shapes.carried import CarriedPoint


def read_measuring(points: Path | None, measures: Path | None, model: Model) -> Measuring:
    means = {name: shape.mean for name, shape in model.shape_models.items()}
    return Measuring.read(points, measures, means, model.landmark_names)


def write_measured(folder: ResultFolder, model: Model, asked: Measuring, without: Collection[str]) -> None:
    """Write what is `asked` for, or else what the last run asked for, so that no table is left out of date."""
    measuring, carried, measured = _remembered(folder, asked), {}, {}
    records = [record for record in folder.manifest.records() if record.case not in without]
    for record in sorted(records, key=lambda record: record.case) if measuring.points or measuring.measures else ():
        carried[record.case] = _carried(folder.path, record.stem, model, measuring)
        path = folder.path / f"landmarks/{record.stem}.mrk.json"
        landmarks = read_landmarks(path) if measuring.measures and path.exists() else None
        measured[record.case] = measuring.measure(landmarks, carried[record.case])
    for name, wanted, write in [
        (POINTS, measuring.points, partial(write_cohort, carried)),
        (MEASUREMENTS, measuring.measures, partial(write_measurements, measured)),
    ]:
        if wanted and records:
            folder.write_summary(name, write)
        else:
            folder.remove_summary(name)


def _carried(root: Path, stem: str, model: Model, measuring: Measuring) -> Landmarks:
    names, vertices = safe_names(model.structures.values()), {}
    for structure in {point.structure for point in measuring.points.values()}:
        if (path := root / f"meshes/{stem}/{names[structure]}.ply").exists():
            points = read_mesh(path).vertices
            if len(points) == len(model.shape_models[structure].mean.vertices):
                vertices[structure] = points
    labels = root / f"labels/{stem}.nii.gz"
    view = read_grid(labels) if vertices and labels.exists() else None
    return measuring.carry(vertices, {name: ~view.contains(points) for name, points in vertices.items() if view})


def _remembered(folder: ResultFolder, asked: Measuring) -> Measuring:
    path = folder.path / HIDDEN / f"measuring-{folder.model}.json"
    if asked.points or asked.measures:
        write_text(path, json.dumps(asdict(asked), default=np.ndarray.tolist))
    elif path.exists():
        saved = json.loads(path.read_text(encoding="utf-8"))
        points = {
            name: CarriedPoint(point["structure"], np.array(point["vertices"]), np.array(point["weights"]))
            for name, point in saved["points"].items()
        }
        return Measuring(points, tuple(Measure(m["name"], m["kind"], tuple(m["points"])) for m in saved["measures"]))
    return asked
