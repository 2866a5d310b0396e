"""Every problem in a data set, at once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomark.check.edges import check_edges
from anatomark.check.labels import check_empty, check_listed, check_structures
from anatomark.check.landmarks import check_landmarks, check_placeholders
from anatomark.check.scans import Summary, measure_labels, summarise, summarise_labels
from anatomark.check.surfaces import check_surfaces
from anatomark.io import images, layouts
from anatomark.io.dataset import Dataset, Survey, survey
from anatomark.io.landmarks import read_cohort
from anatomark.io.landmarks.points import PointList
from anatomark.io.problems import Problem, Problems, called, listed
from anatomark.landmarks.spatial import FEWEST_TO_COMPARE
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers

__all__ = ["FEWEST_EXAMPLES", "MIN_CASES", "Problem", "check_dataset", "fewest_examples"]

MIN_CASES = FEWEST_TO_COMPARE
FEWEST_EXAMPLES = 2
_ODD_SIZE = 8.0  # times the usual field of view


def check_dataset(
    path: str | Path,
    *,
    channel: int | str | None = None,
    frame: str | None = None,
    unit: str | None = None,
    series: str | None = None,
    spacing: images.Spacing = None,
    jobs: int | None = None,
    images_required: bool = True,
) -> list[Problem]:
    """The errors and then the warnings, by file. The options are those of `open_dataset`.

    Each scan is read once, and at most `jobs` are in memory at a time.
    """
    found = survey(Path(path), channel, frame, unit, images_required, series, spacing)
    problems, cases = found.problems, found.dataset.cases
    summaries = Workers(jobs).map(lambda case: summarise(case, found.points.get(case.name)), cases)
    problems.extend(problem for summary in summaries for problem in summary.problems)
    _check_scans(summaries, problems)
    check_listed(summaries, found.root, problems)
    _check_labels(summaries, found.dataset.structures, found.predicted, problems)
    _check_meshes(summaries, problems)
    check_surfaces(summaries, found.points, problems)
    check_landmarks(summaries, found.points, problems)
    _check_unused_table(found)
    _check_unused_exports(found)
    _check_counts(found, summaries)
    return _in_order(problems)


def check_annotations(dataset: Dataset, points: Mapping[str, PointList], jobs: int | None) -> list[Problem]:
    """What would be misread by any use of the annotations, in any pose and of either side. No scan's voxels are read.

    `points` are those of a `Survey`, if there is one.
    """
    summaries, problems = Workers(jobs).map(summarise_labels, dataset.cases), Problems()
    problems.extend(problem for summary in summaries for problem in summary.problems)
    check_listed(summaries, None, problems)
    check_structures(summaries, dataset.structures, problems, sides=False)
    check_placeholders(summaries, points, problems)
    return _in_order(problems)


def check_held(dataset: Dataset) -> list[Problem]:
    """The warnings about the labels of cases in memory, each under its case's name. The first error is raised."""
    summaries, problems = [], Problems()
    for case in dataset.cases:
        if labels := case.read_labels():
            summaries.append(summary := Summary(replace(case, labels_path=Path(case.name))))
            measure_labels(summary, labels, case.read_image())
            problems += summary.problems
    _check_labels(summaries, dataset.structures, False, problems)
    if error := next((problem for problem in problems if problem.severity == "error"), None):
        raise error.as_error()
    return _in_order(problems)


def _check_labels(summaries: Sequence[Summary], names: Mapping[int, str], predicted: bool, problems: Problems) -> None:
    check_empty(summaries, predicted, problems)
    check_edges({s.case.labels_path: s.edges for s in summaries if s.edges and s.case.labels_path}, problems)
    check_structures(summaries, names, problems, sides=True)


def _in_order(problems: Problems) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: (problem.severity, problem.file))


def fewest_examples(cases: int) -> int:
    """Of a landmark or a structure among so many `cases`, without which training stops."""
    return FEWEST_EXAMPLES if cases >= MIN_CASES else 1


def _check_counts(found: Survey, summaries: Sequence[Summary]) -> None:
    dataset, problems = found.dataset, found.problems
    fewest, enough = fewest_examples(len(dataset.cases)), min(MIN_CASES, len(dataset.cases))
    if len(dataset.cases) >= MIN_CASES and len({case.group for case in dataset.cases}) == 1:
        problems.warn(found.root, "all cases are in one group, so none can be held out", "correct cases.csv")
    # Files that could not be read have their own errors, and may well hold what seems rare. Other errors,
    # such as a misspelt name, may be why it is rare, so it is only a warning beside them.
    faulty = {problem.file for problem in problems if problem.severity == "error"}
    landmarks = np.zeros(len(dataset.landmark_names))
    for case in dataset.cases:
        landmarks += case.landmarks_path in faulty if case.landmarks is None else case.landmarks.present
    structures: Counter[int] = Counter()
    for summary in summaries:
        meshed = {value for value, name in dataset.structures.items() if name in summary.topologies}
        structures.update(
            dataset.structures.keys() if summary.case.labels_path in faulty else {*(summary.centres or ()), *meshed}
        )
    counts: dict[str, dict[str, float]] = {
        "landmark": dict(zip(dataset.landmark_names, landmarks.tolist(), strict=True)),
        "structure": {name: structures[value] for value, name in dataset.structures.items()},
    }
    learnable = any(count >= (enough if fewest > 1 else 1) for own in counts.values() for count in own.values())
    for kind, own in counts.items():
        if rare := [name for name, count in own.items() if count < enough]:
            # Training passes over a structure that no case has, but stops at anything else with too few examples.
            stops = any(own[name] < fewest and (own[name] or kind == "landmark") for name in rare)
            message = f"too few cases have {called(kind, rare)} to learn from"
            mend = f"annotate each in at least {enough} case{'s' * (enough > 1)}, or remove it"
            problems.add((stops and not faulty) or not learnable, found.root, message, mend)


def _check_scans(summaries: Sequence[Summary], problems: Problems) -> None:
    first: dict[bytes, Summary] = {}
    for summary in summaries:
        if summary.voxels_turned and summary.case.image_path:
            other = first.setdefault(summary.voxels_turned, summary)
            same, apart = other.voxels == summary.voxels, other.case.group != summary.case.group
            if other is not summary and (same or apart):
                message = f"it is a {'' if same else 'flipped or turned '}duplicate of the scan {other.case.name!r}"
                mend = "remove one, or give both one group in cases.csv" if apart else "remove one, unless it is meant"
                problems.add(same and apart, summary.case.image_path, message, mend)
    sizes = {s.case.image_path: np.ptp(s.grid.corners, axis=0).max() for s in summaries if s.grid and s.case.image_path}
    usual = np.median(list(sizes.values())) if len(sizes) >= MIN_CASES else np.nan
    for path, size in sizes.items():
        if max(size / usual, usual / size) > _ODD_SIZE:
            message = f"it is {size:.4g} mm across where most scans are about {usual:.4g} mm"
            problems.warn(path, message, "check the voxel size and its unit in the header")


def _check_meshes(summaries: Sequence[Summary], problems: Problems) -> None:
    uses = Counter(pair for summary in summaries for pair in summary.topologies.items())
    usual = dict(pair for pair, _ in reversed(uses.most_common()))
    for summary in summaries:
        for structure, topology in summary.topologies.items():
            path = summary.case.mesh_paths[structure]
            if structure not in summary.case.structures.values():
                message = f"{structure!r} is none of the structures {listed(summary.case.structures.values())}"
                problems.error(path, message, "name the mesh after its structure, as dataset.json gives it")
            elif topology != usual[structure]:
                message = (
                    f"its {topology[0]:,} vertices and their faces do not correspond to the {usual[structure][0]:,} "
                    "of the other cases"
                )
                problems.error(path, message, "give meshes with the same faces in every case, or labels alone")


def _check_unused_table(found: Survey) -> None:
    """Corrections made in landmarks.csv would be lost without a word, since landmarks/ comes first."""
    table = layouts.part(found.root, "landmarks.csv")
    cases = [case for case in found.dataset.cases if case.landmarks is not None and case.landmarks_path != table]
    if table is None or not cases:
        return
    try:
        rows = read_cohort(table)
    except AnatomarkError:
        rows = {}
    differing = [
        case.name
        for case in cases
        if case.name not in rows
        or case.landmarks is None
        or not np.allclose(
            rows[case.name].select(case.landmarks.names).positions, case.landmarks.positions, atol=0.01, equal_nan=True
        )
    ]
    if differing:
        message = f"it is not used, and differs from the files in landmarks/ for {listed(differing)}"
        found.problems.warn(table, message, "make corrections in landmarks/, or remove that folder to use the table")


def _check_unused_exports(found: Survey) -> None:
    """So would those made in a prediction's .seg.nrrd, which is the file that is best opened in 3D Slicer."""
    for case in found.dataset.cases:
        path, export = case.labels_path, case.layers_path
        with suppress(AnatomarkError):  # labels that cannot be read have their own error
            if path and export and (used := case.read_labels()):
                exported = replace(case, labels_path=export).read_labels(used.grid)
                if exported and not np.array_equal(exported.array, used.array):
                    message = f"it is not used, and differs from labels/{path.name}"
                    mend = "if it holds your corrections, move it to labels/ in place of that file, or else delete it"
                    found.problems.add(export.stat().st_mtime > path.stat().st_mtime, export, message, mend)
