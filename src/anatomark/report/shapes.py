"""Shape models on a page."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from anatomark.geometry import Mesh
from anatomark.io.cases import Dataset
from anatomark.preparation import Annotations
from anatomark.report.page import plain
from anatomark.report.surfaces import pack_mesh, pack_values, thinned, vertices_each
from anatomark.shapes.correspondence import Match
from anatomark.shapes.model import ShapeModel

MODES_SHOWN = 6


def shape_sections(
    dataset: Dataset, annotations: Annotations, shapes: Mapping[int, ShapeModel]
) -> list[dict[str, Any]]:
    """For each structure, how well its meshes fit their masks, and the figure of its first modes."""
    most, sections = vertices_each(len(shapes)), []
    for colour, (label, shape) in enumerate(shapes.items()):
        matches, mean = annotations.matches[label].values(), shape.mean.vertices
        squares = sum(np.sum((shape.aligned(match.shape) - mean) ** 2) for match in matches)
        moves = (shape.modes * shape.deviations[:, None, None])[:MODES_SHOWN]
        figure = modes_figure(shape.mean, moves, shape.deviations**2 * (len(matches) - 1) / squares, colour, most)
        sections.append(correspondence_row(dataset.structures[label], matches, shape) | {"figure": figure})
    return sections


def correspondence_row(name: str, matches: Collection[Match], shape: ShapeModel) -> dict[str, Any]:
    return {
        "name": name,
        "cases": len(matches),
        "cut": sum(match.cut for match in matches),
        "vertices": len(shape.mean.vertices),
        "modes": len(shape.deviations),
        "volume": np.median([abs(match.mesh.bare().volume) for match in matches]),
        "dice": np.median([match.dice for match in matches]),
        "worst_dice": min(match.dice for match in matches),
    }


def modes_figure(mean: Mesh, moves: np.ndarray, shares: np.ndarray, colour: int, most: int) -> dict[str, Any]:
    """`moves` (modes, vertices, 3) are one standard deviation of each mode, which explains `shares` of the variance."""
    kept = thinned(mean.faces, most)[0]
    modes = [pack_values(move[kept]) for move in moves]
    return {"mesh": pack_mesh(mean, most), "modes": modes, "shares": plain(shares[: len(moves)]), "colour": colour}
