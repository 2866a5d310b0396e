"""The folder of an analysis."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from anatomark.io.atomic import safe_names
from anatomark.io.cases import Dataset
from anatomark.io.folders import visible
from anatomark.io.landmarks import write_cohort, write_landmarks
from anatomark.io.meshes import write_mesh
from anatomark.morphometry import tables
from anatomark.morphometry.exports import write_exports
from anatomark.morphometry.model_files import as_landmarks, write_models, write_shape
from anatomark.morphometry.structure import StructureShapes
from anatomark.morphometry.study import ShapeAnalysis
from anatomark.results.measuring import MEASUREMENTS, POINTS, write_measurements
from anatomark.runtime.errors import AnatomarkError

_FOLDERS = ("meshes", "landmarks", "models", "comparisons", "exports")
_OWN_FILES = (
    *("meshes/*/*.ply", "landmarks/*.mrk.json", "models/*/model.npz"),
    *(f"models/*/{stem}.{suffix}" for stem in ("mean", "mode_*") for suffix in ("ply", "mrk.json")),
    *(f"comparisons/*/*/{name}" for name in ("mean_*.ply", "mean_*.mrk.json", "differences.csv")),
    *(f"exports/*/{stem}.{suffix}" for stem in ("coordinates", "procrustes") for suffix in ("tps", "csv")),
    *("exports/*/components.csv", "exports/*/sliders.csv", tables.TESTS, POINTS, MEASUREMENTS),
)


def check_destination(out: Path, dataset: Dataset | None, model: Path | None, overwrite: bool) -> None:
    """Raise unless writing to `out` spares the data, the earlier `model` and, without `overwrite`, all else."""
    cases = dataset.cases if dataset else ()
    filed = [path.resolve() for case in cases for path in (case.labels_path, case.landmarks_path) if path]
    filed += [path.resolve() for case in cases for path in case.mesh_paths.values()]
    homes = {path.parent for path in filed}
    homes |= {home.parent for home in homes if home.name.casefold().startswith(("labels", "landmarks", "images"))}
    written = {(out / folder).resolve() for folder in _FOLDERS}
    if out.resolve() in homes or any(written & {home, *home.parents} for home in homes):
        raise AnatomarkError("it holds the data", "give the results a folder of their own", file=out)
    if model and out.resolve() in (model.resolve(), *(model.resolve().parents[2:3] if model.suffix == ".npz" else ())):
        raise AnatomarkError("it holds the earlier model", "give the results a folder of their own", file=out)
    if out.exists() and not out.is_dir():
        raise AnatomarkError("it is a file", "give a folder for the results", file=out)
    if out.is_dir() and visible(out) and not overwrite:
        raise AnatomarkError("it is not empty", "choose another folder, or ask to overwrite it", file=out)
    if (out / "landmarks").is_dir() and visible(out / "landmarks") and not (out / tables.SPECIMENS).exists():
        raise AnatomarkError("it holds landmarks that no analysis wrote", "choose another folder", file=out)


def clear_earlier(out: Path) -> None:
    """An earlier analysis has another template, so nothing left from it would correspond to the new files."""
    for stale in [path for pattern in _OWN_FILES for path in out.glob(pattern) if (out / tables.MODES).exists()]:
        stale.unlink()
        with suppress(OSError):
            for folder in stale.relative_to(out).parents[:-1]:
                (out / folder).rmdir()


def write_analysis(analysis: ShapeAnalysis, dataset: Dataset, out: Path) -> None:
    clear_earlier(out)
    tables.write_tables(analysis, dataset, out)
    write_models({name: shapes.model for name, shapes in analysis.shapes.items()}, out)
    stems = safe_names(case.name for case in dataset.cases)
    for name, file_name in safe_names(analysis.shapes).items():
        shapes = analysis.shapes[name]
        for n, case in enumerate(shapes.cases):
            if shapes.matches:
                write_mesh(shapes.mesh(n), out / "meshes" / stems[case] / f"{file_name}.ply")
            elif shapes.model.names:
                notes = dict.fromkeys(np.array(shapes.model.names)[shapes.estimated[n]].tolist(), "estimated")
                landmarks = as_landmarks(shapes.model, shapes.points[n])
                write_landmarks(landmarks, out / "landmarks" / f"{stems[case]}.mrk.json", descriptions=notes)
        write_exports(shapes, out / "exports" / file_name)
        _write_comparisons(shapes, out / "comparisons" / file_name)
    if analysis.points:
        write_cohort(analysis.points, out / POINTS)
    if analysis.measurements:
        write_measurements(analysis.measurements, out / MEASUREMENTS)


def _write_comparisons(shapes: StructureShapes, folder: Path) -> None:
    for term, term_name in safe_names(shapes.comparisons).items():
        comparison = shapes.comparisons[term]
        for level, level_name in safe_names(comparison.means).items():
            write_shape(shapes.model, comparison.means[level], folder / term_name / f"mean_{level_name}")
        tables.write_differences(shapes, comparison, folder / term_name / "differences.csv")
