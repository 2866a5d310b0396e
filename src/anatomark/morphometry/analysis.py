"""Shape statistics from labels alone: corresponding meshes, their shape model, and how good that model is."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anatomark.check.dataset import MIN_CASES
from anatomark.geometry.transforms import Similarity
from anatomark.io.atomic import atomic_path, safe_names
from anatomark.io.dataset import Dataset, open_dataset
from anatomark.io.folders import visible
from anatomark.io.meshes import write_mesh
from anatomark.io.tables import write_table
from anatomark.preparation import annotate
from anatomark.report.shapes import write_shape_report
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers, single_threaded
from anatomark.shapes.correspondence import Match
from anatomark.shapes.model import ShapeModel
from anatomark.training.checks import check_options, correspondence_warnings
from anatomark.training.folds import folds

_MOST_FOLDS = 50
_RANDOM_SHAPES = 1000
_MODES_AS_MESHES = 5
_MODE_DEVIATIONS = 2
_COEFFICIENTS, _MODES = "coefficients.csv", "modes.csv"


@dataclass(frozen=True, eq=False)
class Quality:
    """Each array has a value for 0, 1, 2 ... modes. Distances are root mean squares over the vertices, in mm.

    `compactness` is the share of variance explained, `generalisation` the mean error in rebuilding a left-out shape,
    and `specificity` the mean distance from a random shape of the model to the nearest real one.
    """

    compactness: np.ndarray
    generalisation: np.ndarray
    specificity: np.ndarray


@dataclass(frozen=True, eq=False)
class StructureShapes:
    """`matches` and `coefficients` are keyed by case name. Coefficients are in standard deviations."""

    model: ShapeModel
    matches: dict[str, Match]
    coefficients: dict[str, np.ndarray]
    quality: Quality


@dataclass(frozen=True, eq=False)
class ShapeAnalysis:
    """`structures` are keyed by name, and `warnings` are one line each."""

    structures: dict[str, StructureShapes]
    warnings: tuple[str, ...]


def analyse_shapes(
    data: str | os.PathLike[str] | Dataset,
    out: str | os.PathLike[str],
    *,
    vertices: int | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> ShapeAnalysis:
    """Put a data set's labels or meshes in correspondence, and write meshes, models, tables and a report to `out`.

    No scan is needed. `vertices` is roughly each mesh's vertex count. `out` must be new or empty, unless `overwrite`
    is set; even then, it must not be the folder of the data.
    """
    check_options(vertices=vertices, jobs=jobs)
    out, dataset = Path(out), data if isinstance(data, Dataset) else open_dataset(Path(data), images_required=False)
    dataset = dataset.subset(n for n, case in enumerate(dataset.cases) if case.labels_path or case.mesh_paths)
    if len(dataset.cases) < MIN_CASES:
        raise AnatomarkError(
            f"shapes need at least {MIN_CASES} cases with labels or meshes, and the data set has {len(dataset.cases)}; "
            "put them in its folder labels/"
        )
    _check_destination(out, dataset, overwrite)
    annotations = annotate(dataset, vertices, Workers(jobs))
    if not annotations.matches:
        raise AnatomarkError("no case has a labelled voxel; check the label files and the values in dataset.json")

    warnings, structures = correspondence_warnings(dataset, annotations), {}
    with single_threaded():
        for label, matches in annotations.matches.items():
            meshes, cases = [match.mesh for match in matches.values()], [dataset.cases[n] for n in matches]
            model = ShapeModel.learn(meshes, [annotations.rotations[n] for n in matches])
            aligned = np.array([model.aligned(mesh) for mesh in meshes])
            structures[label] = StructureShapes(
                model,
                {case.name: match for case, match in zip(cases, matches.values(), strict=True)},
                {case.name: model.coefficients(mesh) for case, mesh in zip(cases, meshes, strict=True)},
                model_quality(aligned, [case.group for case in cases], len(model.deviations)),
            )
    warnings += [
        f"{name} is in fewer than {MIN_CASES} cases, so it has no modes; label it in more"
        for label, name in dataset.structures.items()
        if len(annotations.matches.get(label, ())) < MIN_CASES
    ]
    analysis = ShapeAnalysis({dataset.structures[label]: each for label, each in structures.items()}, tuple(warnings))
    _write(analysis, dataset, out)
    models = {label: each.model for label, each in structures.items()}
    measures = {label: vars(each.quality) for label, each in structures.items()}
    write_shape_report(dataset, annotations, models, measures, warnings, out / "report.html")
    return analysis


def model_quality(shapes: np.ndarray, groups: Sequence[str], modes: int) -> Quality:
    """The three measures of a PCA model of aligned `shapes` (cases, vertices, 3), with up to `modes` modes.

    For generalisation one group is left out at a time; beyond 50 groups, a fiftieth of them.
    """
    centred = (shapes - shapes.mean(axis=0)).reshape(len(shapes), -1) / np.sqrt(shapes.shape[1])
    # In these few coordinates, the distance between two shapes is their root mean square distance.
    variances, vectors = np.linalg.eigh(centred @ centred.T)
    variances = np.maximum(variances[::-1], 0)
    scores = vectors[:, ::-1] * np.sqrt(variances)

    errors = np.full((len(shapes), modes + 1), np.nan)
    parts = folds(groups if len(set(groups)) > 1 else [str(n) for n in range(len(groups))], _MOST_FOLDS)
    for left_out in parts if len(parts) > 1 else ():
        kept = np.delete(scores, left_out, axis=0)
        offsets = scores[left_out] - kept.mean(axis=0)
        axes = np.linalg.svd(kept - kept.mean(axis=0), full_matrices=False)[2][: min(modes, len(kept) - 1)]
        explained = np.pad((offsets @ axes.T) ** 2, [(0, 0), (1, modes - len(axes))]).cumsum(axis=1)
        errors[left_out] = np.sqrt(np.maximum((offsets**2).sum(axis=1, keepdims=True) - explained, 0))

    deviations = np.sqrt(variances[:modes] / max(len(shapes) - 1, 1))
    draws = np.random.default_rng(0).standard_normal((modes, _RANDOM_SHAPES, 1)) * deviations[:, None, None]
    squares = np.tile((scores**2).sum(axis=1), (_RANDOM_SHAPES, 1))
    specificity = [np.sqrt(squares.min())]
    for draw, score in zip(draws, scores.T, strict=False):
        squares += draw * (draw - 2 * score)
        specificity.append(np.sqrt(np.maximum(squares.min(axis=1), 0)).mean())
    compactness = np.r_[0, variances[:modes].cumsum()] / (variances.sum() or 1)
    return Quality(compactness, errors.mean(axis=0), np.array(specificity))


def _check_destination(out: Path, dataset: Dataset, overwrite: bool) -> None:
    inputs = [path for case in dataset.cases for path in (case.labels_path, *case.mesh_paths.values()) if path]
    written = {(out / folder).resolve() for folder in ("meshes", "models")}
    if any(out.resolve() in path.parents[:2] or written & {*path.parents} for path in map(Path.resolve, inputs)):
        raise AnatomarkError(f"{out}: it holds the data; give the results a folder of their own")
    if out.exists() and not out.is_dir():
        raise AnatomarkError(f"{out}: it is a file; give a folder for the results")
    if out.is_dir() and visible(out) and not overwrite:
        raise AnatomarkError(f"{out}: it is not empty; choose another folder, or ask to overwrite it")


def _write(analysis: ShapeAnalysis, dataset: Dataset, out: Path) -> None:
    if (out / _MODES).exists():
        # An earlier analysis has another template, so any mesh left from it would not correspond to the new ones.
        for pattern in ("meshes/*/*.ply", "models/*/mean.ply", "models/*/mode_*.ply", "models/*/model.npz"):
            for stale in list(out.glob(pattern)):
                stale.unlink()
                if not any(stale.parent.iterdir()):
                    stale.parent.rmdir()
    write_table(
        out / _MODES,
        ["structure", "mode", "deviation_mm", "compactness", "generalisation_mm", "specificity_mm"],
        _mode_rows(analysis),
    )
    case_folders, file_names = safe_names(case.name for case in dataset.cases), safe_names(dataset.structures.values())
    for name, structure in analysis.structures.items():
        for case, match in structure.matches.items():
            write_mesh(match.mesh, out / "meshes" / case_folders[case] / f"{file_names[name]}.ply")
        _write_model(structure.model, out / "models" / file_names[name])
    most = max(len(structure.model.deviations) for structure in analysis.structures.values())
    header = ["case", "group", "structure", "dice", "cut", "volume_mm3", "area_mm2", "scale"]
    header += [f"mode_{n + 1}" for n in range(most)]
    rows = _case_rows(analysis, dataset)
    write_table(out / _COEFFICIENTS, header, (row + [None] * (len(header) - len(row)) for row in rows))


def _write_model(model: ShapeModel, folder: Path) -> None:
    write_mesh(model.mean, folder / "mean.ply")
    for n, direction in enumerate(np.eye(len(model.deviations))[:_MODES_AS_MESHES], 1):
        for side, sign in (("minus", -1), ("plus", 1)):
            write_mesh(model.shape(sign * _MODE_DEVIATIONS * direction), folder / f"mode_{n}_{side}.ply")
    with atomic_path(folder / "model.npz") as partial:
        np.savez(
            partial, mean=model.mean.vertices, faces=model.mean.faces, modes=model.modes, deviations=model.deviations
        )


def _mode_rows(analysis: ShapeAnalysis) -> Iterator[list[object]]:
    for name, structure in analysis.structures.items():
        model, quality = structure.model, structure.quality
        deviations = np.r_[np.nan, model.deviations / np.sqrt(len(model.mean.vertices))]
        for mode, values in enumerate(np.column_stack([deviations, *vars(quality).values()]).round(6)):
            yield [name, mode, *values]


def _case_rows(analysis: ShapeAnalysis, dataset: Dataset) -> Iterator[list[object]]:
    for case in dataset.cases:
        for name, structure in analysis.structures.items():
            if match := structure.matches.get(case.name):
                scale = Similarity.fit(structure.model.mean.vertices, match.mesh.vertices).scale
                measures = np.r_[match.mesh.volume, match.mesh.area, scale, structure.coefficients[case.name]]
                yield [case.name, case.group, name, round(match.dice, 4), int(match.cut), *measures.round(6)]
