"""The report of an analysis."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist

from anatomark.geometry import Mesh
from anatomark.geometry.mesh import unit
from anatomark.geometry.transforms import normal_frames
from anatomark.io.cases import Dataset
from anatomark.io.problems import Remark
from anatomark.morphometry.structure import Comparison, StructureShapes
from anatomark.morphometry.study import ShapeAnalysis
from anatomark.morphometry.surfaces import having_surfaces
from anatomark.morphometry.tables import SIGNIFICANT, case_facts, rows_of_tests
from anatomark.preparation import Annotations
from anatomark.report.charts import line_chart, scatter_chart
from anatomark.report.page import COLOURS, figure, plain, write_page
from anatomark.report.shapes import MODES_SHOWN, correspondence_row, modes_figure
from anatomark.report.surfaces import pack_mesh, pack_values, thinned, vertices_each
from anatomark.report.suspects import suspects

_MEASURES = {"compactness": "% of variance", "generalisation": "RMS error, mm", "specificity": "RMS distance, mm"}
_SCATTERED_MODES = ((0, 1), (0, 2), (1, 2))
_MOST_BALLS = 1500
_QUANTITY_BANDS = 3


def write_shape_report(analysis: ShapeAnalysis, dataset: Dataset, annotations: Annotations | None, path: Path) -> None:
    most = vertices_each(sum(1 + len(shapes.comparisons) for shapes in analysis.shapes.values()))
    sections = [
        _section(name, shapes, analysis.outliers[name], colour, most)
        for colour, (name, shapes) in enumerate(analysis.shapes.items())
    ]
    write_page(
        path,
        "shapes.html",
        cases=len(dataset.cases),
        shapes=sections,
        meshes=[correspondence_row(name, s.matches.values(), s.model) for name, s in analysis.structures.items()],
        tests=list(rows_of_tests(analysis)),
        suspects=_suspects(analysis, dataset, annotations),
        measurements=analysis.measurements,
    )


def _suspects(analysis: ShapeAnalysis, dataset: Dataset, annotations: Annotations | None) -> dict[str, Any]:
    pictured, plain_cases = list[str](), []
    for name, own in analysis.outliers.items():
        if annotations and name in analysis.structures:
            pictured += [Remark.on(case, reason) for case, reason in own.items()]
        else:
            plain_cases += [{"name": case, "reasons": [reason], "picture": None} for case, reason in own.items()]
    if not annotations:
        return {"cases": plain_cases, "other": analysis.warnings}
    found = suspects(having_surfaces(dataset), annotations, {}, [*pictured, *analysis.warnings])
    return found | {"cases": found["cases"] + plain_cases}


def _section(name: str, shapes: StructureShapes, outliers: dict[str, str], colour: int, most: int) -> dict[str, Any]:
    model, quality, counts = shapes.model, shapes.quality, np.arange(len(shapes.model.deviations) + 1)
    shares = np.diff(quality.compactness) if quality else model.deviations**2 / np.sum(model.deviations**2)
    solid, owners = (model.mean, np.arange(len(model.mean.vertices))) if len(model.mean.faces) else _balls(model.mean)
    most = most if len(model.mean.faces) else len(owners)
    moves = model.modes[:MODES_SHOWN, owners] * model.deviations[:MODES_SHOWN, None, None]
    curves = {key: vars(quality)[key] * (100 if key == "compactness" else 1) for key in _MEASURES if quality}
    return {
        "name": name,
        "model": model,
        "earlier": quality is None,
        "has_meshes": bool(shapes.matches),
        "figure": modes_figure(solid, moves, shares, colour, most),
        "charts": {
            key: line_chart({name: (counts, values)}, "modes", _MEASURES[key], whole_x=True)
            for key, values in curves.items()
            if len(counts) > 1
        },
        "scatters": [] if shapes.comparisons else _scatters(shapes, shares, None),
        "comparisons": [
            {
                "term": term,
                "comparison": comparison,
                "scatters": _scatters(shapes, shares, comparison),
                "figure": _means_figure(comparison, solid, owners, most),
                "differing": np.flatnonzero(comparison.test.point_p <= SIGNIFICANT).tolist(),
                "tested": int(np.isfinite(comparison.test.point_p).sum()),
            }
            for term, comparison in shapes.comparisons.items()
        ],
        "rows": case_facts(shapes, outliers),
    }


def _scatters(shapes: StructureShapes, shares: np.ndarray, comparison: Comparison | None) -> list[Any]:
    """Pairs of the first modes, in mm so that their spreads compare, with a colour for each group."""
    model = shapes.model
    scores = np.array(list(shapes.coefficients.values())) * model.deviations / np.sqrt(len(model.mean.vertices))
    groups = {"": np.arange(len(scores))} if comparison is None else _groups(comparison)
    titles = [f"mode {n} ({share:.0%}), mm" for n, share in enumerate(shares, 1)]
    if len(titles) == 1:
        scores, titles = np.column_stack([scores, shapes.centroid_sizes]), [*titles, "centroid size, mm"]
    return [
        scatter_chart(
            {group: {shapes.cases[n]: scores[n, [x, y]] for n in rows} for group, rows in groups.items()},
            titles[x],
            titles[y],
        )
        for x, y in _SCATTERED_MODES
        if y < len(titles)
    ]


def _groups(comparison: Comparison) -> dict[str, np.ndarray]:
    """The rows of each group, or of each third of a quantity."""
    term, rows = comparison.term, comparison.rows
    if term.levels:
        return {level: rows[term.values == n] for n, level in enumerate(term.levels)}
    edges = np.quantile(term.values, np.arange(1, _QUANTITY_BANDS) / _QUANTITY_BANDS)
    bands, groups = np.searchsorted(edges, term.values), {}
    for inside in (bands == n for n in np.unique(bands)):
        low, high = (_stated(comparison, end(term.values[inside])) for end in (np.min, np.max))
        groups[f"{low} to {high}"] = rows[inside]
    return groups


def _stated(comparison: Comparison, value: float) -> str:
    return f"{figure(np.exp(value), 4)} mm" if comparison.term.logarithmic else figure(value, 3)


def _means_figure(comparison: Comparison, solid: Mesh, owners: np.ndarray, most: int) -> dict[str, Any]:
    kept, term = owners[thinned(solid.faces, most)[0]], comparison.term
    means = np.array(list(comparison.means.values()))[: len(COLOURS)]
    names = term.levels or [f"{term.name} {_stated(comparison, value)}" for value in term.shown().values()]
    return {
        "mesh": pack_mesh(solid, most),
        "names": list(names)[: len(means)],
        "colours": list(range(len(means))) if term.levels else [0, len(_groups(comparison)) - 1],
        "moves": [pack_values(move[kept]) for move in means - means.mean(axis=0)],
        "differences": pack_values(comparison.differences[kept, None]),
        "significant": pack_values((comparison.test.point_p[kept, None] <= SIGNIFICANT).astype(float)),
        "top": plain(comparison.differences.max() or 1),
    }


def _balls(landmarks: Mesh) -> tuple[Mesh, np.ndarray]:
    """A ball on each landmark and rods to its neighbours, and the landmark that each of their vertices follows."""
    shown = np.arange(0, len(landmarks.vertices), len(landmarks.vertices) // _MOST_BALLS + 1)
    points = landmarks.vertices[shown]
    radius = min(0.045 * landmarks.radius, 0.4 * np.median(KDTree(points).query(points, 2)[0][:, 1]))
    steps = np.mgrid[-1:2, -1:2, -1:2].reshape(3, -1).T
    ball = unit(steps[steps.any(axis=1)].astype(float))
    ends = np.transpose(minimum_spanning_tree(cdist(points, points)).nonzero())
    ring = np.array([[0, 1, 0], [0, -0.5, 0.87], [0, -0.5, -0.87]])
    rings = ring @ normal_frames(unit(points[ends[:, 1]] - points[ends[:, 0]])).mT
    offsets = np.vstack([np.tile(ball, (len(points), 1)), 0.25 * np.tile(rings, (1, 2, 1)).reshape(-1, 3)])
    owners = shown[np.r_[np.arange(len(points)).repeat(len(ball)), ends.repeat(3)]]
    faces = [_hull(ball) + n * len(ball) for n in range(len(points))]
    rod = _hull(np.vstack([ring - np.eye(3)[0], ring + np.eye(3)[0]]))
    faces += [rod + len(points) * len(ball) + 6 * n for n in range(len(ends))]
    return Mesh(landmarks.vertices[owners] + radius * offsets, np.vstack(faces)), owners


def _hull(points: np.ndarray) -> np.ndarray:
    """The faces of a convex shape around the origin, looking outwards."""
    faces = ConvexHull(points).simplices
    return np.where(np.linalg.det(points[faces])[:, None] > 0, faces, faces[:, ::-1])
