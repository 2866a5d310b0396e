"""The tables of an analysis."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from anatomark.io.cases import Dataset
from anatomark.io.tables import column_key, is_number, write_table
from anatomark.morphometry.model import centroid_sizes
from anatomark.morphometry.structure import Comparison, StructureShapes
from anatomark.morphometry.study import ShapeAnalysis

COEFFICIENTS, MODES, SPECIMENS, TESTS = "coefficients.csv", "modes.csv", "specimens.csv", "tests.csv"
SIGNIFICANT = 0.05

_MODES_A_SPECIMEN = 10
_BEFORE_MODES = ("dice", "cut", "volume_mm3", "area_mm2", "scale")
_AFTER_MODES = ("centroid_size_mm", "distance_mm", "mirrored", "estimated_points", "outlier", "mask_volume_mm3")

Row = dict[str, object]


def write_tables(analysis: ShapeAnalysis, dataset: Dataset, out: Path) -> None:
    header = ["structure", "mode", "deviation_mm", "compactness", "generalisation_mm", "specificity_mm"]
    write_table(out / MODES, header, _mode_rows(analysis))
    facts = {name: case_facts(shapes, analysis.outliers[name]) for name, shapes in analysis.shapes.items()}
    modes = [f"mode_{n + 1}" for n in range(max(len(shapes.model.deviations) for shapes in analysis.shapes.values()))]
    titles = [*_BEFORE_MODES, *modes, *_AFTER_MODES]
    rows = (
        [case.name, case.group, name, *map(own[case.name].get, titles)]
        for case in dataset.cases
        for name, own in facts.items()
        if case.name in own
    )
    write_table(out / COEFFICIENTS, ["case", "group", "structure", *titles], rows)
    shown = [title for title in titles if title not in modes[_MODES_A_SPECIMEN:]]
    _write_rows(out / SPECIMENS, list(_specimen_rows(analysis, dataset, facts, shown)))
    if tests := list(rows_of_tests(analysis)):
        _write_rows(out / TESTS, tests)


def case_facts(shapes: StructureShapes, outliers: dict[str, str]) -> dict[str, Row]:
    """Each case's values by their columns' titles."""
    facts, usual_size = {}, centroid_sizes(shapes.model.mean.vertices)
    for n, case in enumerate(shapes.cases):
        values = {
            "scale": shapes.centroid_sizes[n] / usual_size,
            "centroid_size_mm": shapes.centroid_sizes[n],
            "distance_mm": shapes.distances[n],
            **{f"mode_{mode}": value for mode, value in enumerate(shapes.coefficients[case], 1)},
        }
        marks = {
            "mirrored": shapes.mirrored[n],
            "estimated_points": shapes.estimated[n].sum(),
            "outlier": case in outliers,
        }
        if match := shapes.matches.get(case):
            volume, area = shapes.volumes_and_areas[n]
            values |= {"dice": round(match.dice, 4), "volume_mm3": volume, "area_mm2": area}
            values["mask_volume_mm3"] = match.mask_volume
            marks["cut"] = match.cut
        facts[case] = Row({key: round(float(value), 6) for key, value in values.items()})
        facts[case] |= {key: int(value) for key, value in marks.items()}
    return facts


def rows_of_tests(analysis: ShapeAnalysis) -> Iterator[Row]:
    for name, shapes in analysis.shapes.items():
        for term, comparison in shapes.comparisons.items():
            test = comparison.test
            figures = {"ss": test.ss, "r2": test.r2, "f": test.f, "z": test.z, "difference_mm": comparison.difference}
            yield {
                "structure": name,
                "term": term,
                "adjusted_for": "; ".join(comparison.adjusted),
                "cases": test.cases,
                "subjects": test.subjects,
                "tested": "within subjects" if test.within else "between subjects",
                "df": test.df,
                "residual_df": test.residual_df,
                **{title: float(f"{value:.7g}") for title, value in figures.items()},
                "points_differing": int(np.sum(test.point_p <= SIGNIFICANT)),
                "p": test.p,
            }


def write_differences(shapes: StructureShapes, comparison: Comparison, path: Path) -> None:
    """A row for each landmark or vertex."""
    columns = {"difference_mm": comparison.differences}
    if shapes.matches and len(comparison.means) == 2:
        first, second = comparison.means.values()
        columns["outward_mm"] = np.einsum("ni,ni->n", second - first, shapes.model.mean.normals)
    columns |= {"f": comparison.test.point_f, "p_corrected": comparison.test.point_p}
    values = np.column_stack(list(columns.values())).round(6).tolist()
    rows = ([point, *row] for point, row in zip(shapes.model.names or range(len(values)), values, strict=True))
    write_table(path, ["point", *columns], rows)


def _write_rows(path: Path, rows: list[Row]) -> None:
    write_table(path, list(rows[0]), (list(row.values()) for row in rows))


def _mode_rows(analysis: ShapeAnalysis) -> Iterator[list[object]]:
    for name, shapes in analysis.shapes.items():
        model = shapes.model
        deviations = np.r_[np.nan, model.deviations / np.sqrt(len(model.mean.vertices))]
        measures = vars(shapes.quality).values() if shapes.quality else np.full((3, len(deviations)), np.nan)
        for mode, values in enumerate(np.column_stack([deviations, *measures]).round(6)):
            yield [name, mode, *values]


def _specimen_rows(
    analysis: ShapeAnalysis, dataset: Dataset, facts: dict[str, dict[str, Row]], titles: list[str]
) -> Iterator[Row]:
    covariates = dict.fromkeys(title for case in dataset.cases for title in case.covariates)
    columns = [(name, title) for name, own in facts.items() for title in titles if title in next(iter(own.values()))]
    for case in dataset.cases:
        row: Row = {"case": case.name, "group": case.group}
        row |= {title: _typed(case.covariates.get(title, "")) for title in covariates if column_key(title) != "group"}
        row |= {f"{name}_{title}": facts[name].get(case.name, {}).get(title) for name, title in columns}
        measured = analysis.measurements.get(case.name, {})
        yield row | {f"measured_{name}" if name in row else name: value for name, value in measured.items()}


def _typed(cell: str) -> str | float:
    """A number with a sign or a decimal comma as a number, which as text would not be read back as one."""
    return float(cell.replace(",", ".").replace("\u2212", "-")) if is_number(cell) and not cell.isdecimal() else cell
