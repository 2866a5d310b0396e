"""Coordinates as geomorph and MorphoJ read them."""

import re
from pathlib import Path

import numpy as np

from anatomark.geometry import Landmarks, Status
from anatomark.geometry.transforms import farthest_points
from anatomark.io.landmarks import write_cohort
from anatomark.io.tables import write_table
from anatomark.morphometry.model import component_scores
from anatomark.morphometry.sliding import slider_rows
from anatomark.morphometry.structure import StructureShapes

_VERTICES = 100


def write_exports(shapes: StructureShapes, folder: Path) -> None:
    """A mesh is given by some evenly spread vertices, as those programs are not made for thousands."""
    model, mean = shapes.model, shapes.model.mean.vertices
    chosen = np.arange(len(mean)) if model.names else np.sort(farthest_points(mean, _VERTICES))
    names = model.names or tuple(f"vertex_{n}" for n in chosen)
    size = 1 if model.keeps_size else np.linalg.norm(mean)
    # MorphoJ splits rows at these marks, even inside quotes.
    cases = [re.sub(r'[,;\t"]', "_", case) for case in shapes.cases]
    header = ["case", *(f"{axis}{n}" if model.names else f"{axis}_{n - 1}" for n in chosen + 1 for axis in "xyz")]
    coordinates, procrustes = shapes.prepared[:, chosen].round(6), (shapes.aligned[:, chosen] / size).round(10)
    for stem, values in {"coordinates": coordinates, "procrustes": procrustes}.items():
        rows = values.reshape(len(values), -1).tolist()
        write_table(folder / f"{stem}.csv", header, ([case, *row] for case, row in zip(cases, rows, strict=True)))
    present = (Status.PRESENT,) * len(names)
    cohort = {case: Landmarks(names, points, present) for case, points in zip(cases, coordinates, strict=True)}
    write_cohort(cohort, folder / "coordinates.tps")
    if shapes.quality:
        scores = (component_scores(shapes.aligned) / size).round(10)
        coefficients = np.array(list(shapes.coefficients.values()))
        scores[:, : len(model.modes)] *= np.sign(np.sum(scores[:, : len(model.modes)] * coefficients, axis=0))
        titles = ["case", *(f"PC{n + 1}" for n in range(scores.shape[1]))]
        write_table(
            folder / "components.csv", titles, ([c, *row] for c, row in zip(cases, scores.tolist(), strict=True))
        )
    if model.names and (sliders := slider_rows(model.curves)):
        write_table(folder / "sliders.csv", ["before", "slide", "after"], np.add(sliders, 1).tolist())
