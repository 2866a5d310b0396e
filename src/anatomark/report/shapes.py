"""Shape models on a page, and the report of a shape analysis."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anatomark.io.cases import Dataset
from anatomark.preparation import Annotations
from anatomark.report.charts import line_chart
from anatomark.report.page import plain, write_page
from anatomark.report.surfaces import pack_mesh, pack_values, thinned, vertices_each
from anatomark.report.suspects import suspects
from anatomark.shapes.model import ShapeModel

_MODES_SHOWN = 6
_MEASURES = {"compactness": "% of variance", "generalisation": "RMS error, mm", "specificity": "RMS distance, mm"}


def shape_sections(
    dataset: Dataset, annotations: Annotations, shapes: Mapping[int, ShapeModel]
) -> list[dict[str, Any]]:
    """For each structure, how well its meshes fit their masks, and the figure of its first modes."""
    most, sections = vertices_each(len(shapes)), []
    for colour, (label, shape) in enumerate(shapes.items()):
        matches, mean = annotations.matches[label].values(), shape.mean.vertices
        squares = sum(np.sum((shape.aligned(match.mesh) - mean) ** 2) for match in matches)
        kept, deviations = thinned(shape.mean.faces, most)[0], shape.deviations[:_MODES_SHOWN]
        modes = [
            pack_values(mode[kept].astype(float) * size) for mode, size in zip(shape.modes, deviations, strict=False)
        ]
        shares = plain(deviations**2 * (len(matches) - 1) / squares)
        sections.append(
            {
                "name": dataset.structures[label],
                "cases": len(matches),
                "cut": sum(match.cut for match in matches),
                "vertices": len(mean),
                "modes": len(shape.deviations),
                "volume": np.median([match.mesh.volume for match in matches]),
                "dice": np.median([match.dice for match in matches]),
                "worst_dice": min(match.dice for match in matches),
                "figure": {"mesh": pack_mesh(shape.mean, most), "modes": modes, "shares": shares, "colour": colour},
            }
        )
    return sections


def write_shape_report(
    dataset: Dataset,
    annotations: Annotations,
    shapes: Mapping[int, ShapeModel],
    measures: Mapping[int, Mapping[str, np.ndarray]],
    warnings: Sequence[str],
    path: str | Path,
) -> None:
    """`measures[label]` has the compactness, generalisation and specificity with 0, 1, 2 ... modes."""
    sections = shape_sections(dataset, annotations, shapes)
    for section, (label, shape) in zip(sections, shapes.items(), strict=True):
        counts = np.arange(len(shape.deviations) + 1)
        curves = {name: measures[label][name] * (100 if name == "compactness" else 1) for name in _MEASURES}
        section["charts"] = {
            name: line_chart({section["name"]: (counts, values)}, "modes", _MEASURES[name], whole_x=True)
            for name, values in curves.items()
            if len(counts) > 1
        }
        section["rows"] = [
            (dataset.cases[n].name, match, shape.coefficients(match.mesh)[:3])
            for n, match in annotations.matches[label].items()
        ]
    doubts = suspects(dataset, annotations, shapes, warnings)
    write_page(path, "shapes.html", cases=len(dataset.cases), shapes=sections, suspects=doubts)
