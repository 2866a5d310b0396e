"""A shape study, from landmarks, masks or meshes to its tables and its report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from anatomark.check.dataset import MIN_CASES, check_annotations
from anatomark.geometry import Landmarks
from anatomark.io.dataset import Dataset, survey
from anatomark.io.measures import read_measures
from anatomark.io.problems import Problems, called, listed, raise_first_error
from anatomark.morphometry.covariates import Covariate, read_covariate, subjects
from anatomark.morphometry.model import ProcrustesModel
from anatomark.morphometry.model_files import read_models
from anatomark.morphometry.outliers import odd_cases
from anatomark.morphometry.outputs import check_destination, write_analysis
from anatomark.morphometry.page import write_shape_report
from anatomark.morphometry.specimens import LANDMARKS, TOGETHER, Specimens, joined, landmark_specimens
from anatomark.morphometry.structure import Comparison, StructureShapes, analysed, compared, measured_covariate
from anatomark.morphometry.study import ShapeAnalysis
from anatomark.morphometry.surfaces import having_surfaces, surface_specimens
from anatomark.preparation import Annotations
from anatomark.results.measuring import Measuring, read_placed
from anatomark.results.review import REJECTED, REVIEW, read_review
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers, single_threaded
from anatomark.training.checks import check_options

Place = str | os.PathLike[str]


def analyse_shapes(
    data: Place | Dataset,
    out: Place,
    *,
    compare: str | Sequence[str] = (),
    adjust: str | Sequence[str] = (),
    together: Sequence[str] | None = None,
    keep_size: bool = False,
    slide: bool = True,
    model: Place | None = None,
    points: Place | None = None,
    measure: Place | None = None,
    vertices: int | None = None,
    frame: str | None = None,
    unit: str | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> ShapeAnalysis:
    """Analyse the shapes of a data set's landmarks, labels or meshes, and write models, tables and a report to `out`.

    The keywords are the options of `anatomark shapes`. `compare` and `adjust` name columns of cases.csv, or "size".
    `together` names structures to analyse as one, or is empty for all. `model` is an earlier analysis's folder, and
    `points` and `measure` are files. `out` must be new or empty, unless `overwrite` is set; even then, it must not be
    the folder of the data.
    """
    check_options(vertices=vertices, jobs=jobs)
    compare, adjust = ([names] if isinstance(names, str) else list(names) for names in (compare, adjust))
    out, warnings, untested = Path(out), list[str](), list[str]()
    points_file, measure_file, model_path = (Path(path) if path else None for path in (points, measure, model))
    if adjust and not compare:
        raise AnatomarkError("there is no test to adjust", "give --compare too")
    if model_path and (vertices or keep_size or not slide or together is not None):
        raise AnatomarkError("an earlier model fixes the vertices, the size, the sliding and what is analysed together")
    models = read_models(model_path) if model_path else {}
    dataset = _cohort(data, frame, unit, 1 if models else MIN_CASES, jobs, warnings)
    check_destination(out, dataset, model_path, overwrite)
    # Whatever the user has typed wrongly is refused before the long work.
    columns = {name: read_covariate(name, dataset.cases) for name in [*compare, *adjust]}
    placed = read_placed(points_file, dataset.landmark_names)
    if measure_file:
        read_measures(measure_file, [*dataset.landmark_names, *placed])
    parts = next((each.parts for each in models.values() if each.parts), ()) or _parts(dataset, together)

    cohorts, annotations = _specimens(dataset, models, parts, vertices, Workers(jobs), warnings)
    groups = dict(zip(_names(dataset), subjects(dataset.cases, compare), strict=True))
    shapes = {}
    with single_threaded():
        for name, specimens in cohorts.items():
            own = analysed(specimens, [groups[case] for case in specimens.cases], keep_size, slide, models.get(name))
            tests = _comparisons(name, own, dataset, columns, compare, adjust, untested)
            shapes[name] = replace(own, comparisons=dict(tests))
    if compare and not any(own.comparisons for own in shapes.values()):
        raise AnatomarkError(untested[-1])
    means = {name: own.model.mean for name, own in shapes.items() if not own.model.parts}
    measuring = Measuring.read(points_file, measure_file, means, dataset.landmark_names)
    carried = {case: _carried(measuring, shapes, case) for case in _names(dataset) if measuring.points}
    measured = {
        c.name: measuring.measure(c.landmarks, carried.get(c.name)) for c in dataset.cases if measuring.measures
    }
    outliers = {name: odd_cases(name, own) for name, own in shapes.items()}
    warnings += [*untested, *_column_warnings(dataset, columns, compare), *_shape_warnings(shapes)]
    analysis = ShapeAnalysis(shapes, tuple(warnings), outliers, carried, measured)
    write_analysis(analysis, dataset, out)
    write_shape_report(analysis, dataset, annotations, out / "report.html")
    return analysis


def _names(dataset: Dataset) -> list[str]:
    return [case.name for case in dataset.cases]


def _cohort(
    data: Place | Dataset, frame: str | None, unit: str | None, fewest: int, jobs: int | None, warnings: list[str]
) -> Dataset:
    """The cases that have annotations, and that no review has rejected, once they are checked."""
    if isinstance(data, Dataset):
        dataset, rejected, points, problems = data, [], {}, Problems()
    else:
        found = survey(Path(data), channel=None, frame=frame, unit=unit, images_required=False)
        dataset, points, problems = found.dataset, found.points, found.problems
        raise_first_error(problems)
        review = read_review(Path(data))
        rejected = [name for name in _names(dataset) if REJECTED in (review.of(name), review.of(unquote(name)))]
    if rejected:
        warnings.append(f"{REVIEW} rejects {called('case', rejected)}, which the analysis leaves out")
    dataset = dataset.subset(
        n
        for n, case in enumerate(dataset.cases)
        if (case.labels_path or case.mesh_paths or case.landmarks) and case.name not in rejected
    )
    if len(dataset.cases) < fewest:
        raise AnatomarkError(
            f"shapes need at least {fewest} cases with landmarks, labels or meshes, and the data set has "
            f"{len(dataset.cases)}{f' besides the {len(rejected)} that {REVIEW} rejects' if rejected else ''}",
            "put them in its folder landmarks/, labels/ or meshes/",
        )
    problems += check_annotations(dataset, points, jobs)
    raise_first_error(problems)
    warnings += [problem.as_remark() for problem in problems]
    return dataset


def _parts(dataset: Dataset, together: Sequence[str] | None) -> tuple[str, ...]:
    structures = list(dataset.structures.values())
    if taken := set(structures) & {*[LANDMARKS] * bool(dataset.landmark_names), *[TOGETHER] * (together is not None)}:
        raise AnatomarkError(f"the analysis needs the name {min(taken)!r}", "rename that structure in dataset.json")
    if together is None:
        return ()
    parts, known = tuple(dict.fromkeys(together or structures)), structures + [LANDMARKS] * bool(dataset.landmark_names)
    if len(parts) < 2 or not set(parts) <= set(known):
        raise AnatomarkError(f"--together takes two or more of {listed(known, 20)}")
    return parts


def _specimens(
    dataset: Dataset,
    models: Mapping[str, ProcrustesModel],
    parts: Sequence[str],
    vertices: int | None,
    workers: Workers,
    warnings: list[str],
) -> tuple[dict[str, Specimens], Annotations | None]:
    """The corresponding points of each thing to analyse, by its name."""
    structures = {label: name for label, name in dataset.structures.items() if not models or name in models}
    if strangers := [name for name in dataset.structures.values() if name not in structures.values()]:
        warnings.append(f"the model lacks {called('structure', strangers)}, so the analysis is of the rest")
    cohorts, annotations = dict[str, Specimens](), None
    if structures:
        having = having_surfaces(replace(dataset, structures=structures))
        own = {name: model for name, model in models.items() if name in structures.values()}
        cohorts, annotations = surface_specimens(having, vertices, workers, warnings, own)
    formless = [structures[label] for label, form in annotations.forms.items() if not form.fixed] if annotations else []
    warnings += [
        f"{name} is in fewer than {MIN_CASES} cases, so it has no modes; label it in more"
        for name in structures.values()
        if not models and name not in formless and (name not in cohorts or len(cohorts[name].cases) < MIN_CASES)
    ]
    names = models[LANDMARKS].names if LANDMARKS in models else None
    if (names or not models) and (landmarks := landmark_specimens(dataset, warnings, names)):
        cohorts[LANDMARKS] = landmarks
    if not cohorts and models:
        raise AnatomarkError(f"no case has any of the model's {listed(models)}", "name the structures as it does")
    if not cohorts and formless:
        raise AnatomarkError(
            f"{listed(formless)} has no fixed form, so its meshes cannot correspond", "check the masks"
        )
    if not cohorts:
        cause = "no case has a labelled voxel, or three landmarks that are not in a line"
        raise AnatomarkError(cause, "check the files, and the values in dataset.json")
    if parts and (lacking := [part for part in parts if part not in cohorts]):
        warnings.append(f"the structures are not analysed together, as no case has {listed(lacking)}")
    elif parts:
        cohorts[TOGETHER] = joined({part: cohorts[part] for part in parts}, warnings)
    return cohorts, annotations


def _comparisons(
    name: str,
    shapes: StructureShapes,
    dataset: Dataset,
    columns: Mapping[str, Covariate | str],
    compare: Sequence[str],
    adjust: Sequence[str],
    warnings: list[str],
) -> Iterator[tuple[str, Comparison]]:
    rows = np.flatnonzero(np.isin(_names(dataset), shapes.cases))
    own = {
        key: measured_covariate(shapes, column)
        if isinstance(column, str)
        else replace(column, values=column.values[rows])
        for key, column in columns.items()
    }
    for key in compare:
        others = [own[other] for other in adjust if own[other].name != own[key].name]
        owners = np.array(subjects(dataset.cases, [key, *adjust]))[rows]
        try:
            yield key, compared(shapes, own[key], others, owners)
        except AnatomarkError as error:
            warnings.append(f"{key!r} is not tested on {name}: {error}")


def _carried(measuring: Measuring, shapes: Mapping[str, StructureShapes], case: str) -> Landmarks:
    rows = {name: own.cases.index(case) for name, own in shapes.items() if case in own.coefficients}
    return measuring.carry(
        {name: shapes[name].points[n] for name, n in rows.items()},
        {name: shapes[name].estimated[n] for name, n in rows.items()},
    )


def _column_warnings(dataset: Dataset, columns: Mapping[str, Covariate | str], compare: Sequence[str]) -> Iterator[str]:
    for column in (column for column in columns.values() if isinstance(column, Covariate)):
        if lacking := np.array(_names(dataset))[np.isnan(column.values)].tolist():
            yield f"cases.csv gives no {column.name} for {called('case', lacking)}, which its tests leave out"
        if column.may_be_codes:
            yield f"{column.name} is taken as a quantity; if its numbers stand for groups, write them as words"
    if compare and subjects(dataset.cases, list(columns)) == _names(dataset) != subjects(dataset.cases, ()):
        yield "the groups are a term, so each case counts as a subject; name repeated subjects in a column subject"


def _shape_warnings(shapes: Mapping[str, StructureShapes]) -> Iterator[str]:
    for name, own in shapes.items():
        if flipped := np.array(own.cases)[own.mirrored].tolist():
            yield f"{name}: {called('case', flipped)} of the other side had to be mirrored; the tables say which"
        for term, each in own.comparisons.items():
            if single := len(each.rows) - each.test.cases:
                yield f"{name}: {term} is tested within subjects, which leaves out those with one scan ({single:,})"
        if own.model.names and (partial := np.array(own.cases)[own.estimated.any(axis=1)].tolist()):
            yield f"{name}: missing points ({own.estimated.sum():,}) are estimated for {called('case', partial)}"
