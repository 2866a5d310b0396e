"""DICOM as a hospital exports it: scans and their contours together, paired by their references."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from anatomark.io import images
from anatomark.io.blame import reading
from anatomark.io.channels import ScanFiles
from anatomark.io.dicom import rtstruct
from anatomark.io.dicom.references import Annotation, modality, read_annotation
from anatomark.io.dicom.series import Series, choose, find_series
from anatomark.io.folders import dicom_files, is_dicom
from anatomark.io.label_scheme import name_key
from anatomark.io.landmarks.gathering import Found
from anatomark.io.landmarks.points import PointList
from anatomark.io.problems import Problems, called, listed
from anatomark.runtime.errors import AnatomarkError


def cases_in(folder: Path, problems: Problems) -> dict[str, Path]:
    """Where all patients' files share one `folder`, each segmentation or structure set is a case."""
    paths = [annotation.path for annotation in _annotations(folder, problems)]
    uses = Counter(map(images.case_name, paths))
    return {
        name if uses[name] == 1 else "_".join((*path.parent.relative_to(folder).parts, name)): path
        for name, path in zip(map(images.case_name, paths), paths, strict=True)
    }


def pair(scans: dict[str, ScanFiles], labels: dict[str, Path], problems: Problems) -> dict[str, str]:
    """Adds the `labels` that lie among a scan's files, and settles each scan's series by what its labels refer to.

    Returns a group for each case, where the patients' IDs tell any apart.
    """
    patients, series_in = {}, cache(find_series)
    for case, scan in scans.items():
        with problems.catching(scan.path):
            given = labels.get(case)
            if given is None:
                found = _annotations(scan.path, problems) if scan.path.is_dir() else []
            else:
                found = [own] if is_dicom(given) and (own := read_annotation(given)) else []
            if found and images.is_dicom_scan(scan.path):
                labels[case] = found[0].path  # so that a failure below is this case's only error
                annotation, scans[case] = _paired(scan, found, series_in)
                labels[case], patients[case] = annotation.path, annotation.patient
    first: dict[str, str] = {}
    groups = {case: first.setdefault(patient, case) for case, patient in patients.items() if patient}
    return groups if len(first) > 1 else {}


def take_points(labels: dict[str, Path], wanted: tuple[str, ...] | None, problems: Problems) -> Found:
    """The points of the structure sets among `labels`, from which those with nothing else are removed.

    Plans hold points of passing use, so only those count that are `wanted` or, by default, that half the cases have.
    """
    found: dict[str, tuple[Path, dict[str, np.ndarray]]] = {}
    for case, path in list(labels.items()):
        with problems.catching(path):
            if is_dicom(path) and modality(path) == "RTSTRUCT":
                found[case] = path, rtstruct.read_points(path)
                if found[case][1] and not rtstruct.has_structures(path):
                    del labels[case]
    uses = Counter(name_key(name) for _, points in found.values() for name in points)
    keys = (
        {key for key, count in uses.items() if 2 * count >= len(found)}
        if wanted is None
        else set(map(name_key, wanted))
    )
    rare = [(path, name) for path, points in found.values() for name in points if name_key(name) not in keys]
    if rare and wanted is None:
        message = f"few cases have {called('point', sorted({name for _, name in rare}))}, which will not be learnt"
        problems.warn(rare[0][0], message, 'list the points to learn in dataset.json, as "landmarks": ["apex"]')
    return {
        case: (path, PointList.in_lps(kept))
        for case, (path, points) in found.items()
        if (kept := {name: point for name, point in points.items() if name_key(name) in keys})
    }


def _annotations(folder: Path, problems: Problems) -> list[Annotation]:
    found = []
    for path in dicom_files(folder, nested=True):
        with problems.catching(path):
            found.append(read_annotation(path))
    return [annotation for annotation in found if annotation]


def _paired(
    scan: ScanFiles, found: list[Annotation], series_in: Callable[[Path], list[Series]]
) -> tuple[Annotation, ScanFiles]:
    with reading(scan.path):
        everything = series_in(scan.path)
        offered = everything if scan.series is None else [choose(_in_reach(everything, found), scan.series)]
        pairs = [(own, series) for own in found for series in offered if series.uid in own.series] or [
            (own, series) for own in found for series in offered if series.frame_of_reference in own.frames_of_reference
        ]
        annotations = list(dict.fromkeys(own for own, _ in pairs)) or found
        series = choose(list(dict.fromkeys(series for _, series in pairs)) or offered, None)
        if len(annotations) > 1:
            raise AnatomarkError(
                f"it holds several sets of structures for one series: {listed(own.path.name for own in annotations)}",
                "keep one, or copy the one to use to labels/CASE.dcm",
            )
        return annotations[0], scan if len(everything) == 1 else _narrowed(scan, series)


def _narrowed(scan: ScanFiles, series: Series) -> ScanFiles:
    """So that reading one case does not look through every patient's files."""
    members = tuple(dict.fromkeys(frame.path for frame in series.frames))
    own = next(
        own
        for own in find_series(scan.path, members)
        if own.phase in ("", series.phase) and own.grid.matches(series.grid)
    )
    return replace(scan, series=own.number, members=members)


def _in_reach(everything: list[Series], found: list[Annotation]) -> list[Series]:
    """Among many patients' series, a description need only tell apart those that share the contours' space."""
    spaces = frozenset().union(*(own.frames_of_reference for own in found))
    return [series for series in everything if series.frame_of_reference in spaces] or everything
