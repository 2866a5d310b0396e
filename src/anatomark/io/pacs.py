"""DICOM as a hospital exports it: scans and their contours together, paired by their references."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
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
    """Each segmentation or structure set as a case; none if each is with its scan in its patient's own subfolder."""
    found, homes = _annotations(folder, unread := Problems()), dict[Path, set[str]]()
    for own in found:
        homes.setdefault(folder / own.path.relative_to(folder).parts[0], set()).update({own.patient} - {""})
    is_shared = any(len(patients) > 1 for patients in homes.values()) or any(dicom_files(folder, nested=False))
    is_apart = bool(homes) and not any(map(_readable_series, homes)) and _readable_series(folder)
    if not (found and (is_shared or is_apart or (folder / "DICOMDIR").exists())):
        return {}
    problems += unread
    everything = _readable_series(folder)
    if bare := [series.frames[0].path.name for series in everything if not any(_shares(own, series) for own in found)]:
        problems.warn(folder, f"nothing is drawn on the series of {listed(bare)}", "add its contours to learn from it")
    placed = [own for own in found if own.frames_of_reference and len(everything) > 1]
    lost = [own.path for own in placed if not any(_shares(own, series) for series in everything)]
    for path in lost:
        problems.error(path, "the series that it was drawn on is not in the data set", "add that, or move it away")
    uses = Counter((names := {own.path: images.case_name(own.path) for own in found if own.path not in lost}).values())
    return {"_".join((*path.parent.relative_to(folder).parts * (uses[n] > 1), n)): path for path, n in names.items()}


def _readable_series(folder: Path) -> list[Series]:
    with suppress(AnatomarkError), reading(folder):  # it is reported with each case
        return find_series(folder)
    return []


def _shares(annotation: Annotation, series: Series) -> bool:
    return series.uid in annotation.series or series.frame_of_reference in annotation.frames_of_reference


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
    usual = [key for key, count in uses.items() if 2 * count >= len(found)]
    keys = set(map(name_key, usual if wanted is None else wanted))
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
        # Among many patients' series, a description need only tell apart those that share the contours' space.
        near = [series for series in everything if any(_shares(own, series) for own in found)] or everything
        offered = near if scan.series is None else [choose(near, scan.series)]
        pairs = [(own, series) for own in found for series in offered if _shares(own, series)]
        pairs = [(own, series) for own, series in pairs if series.uid in own.series] or pairs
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
    parts = (own for own in find_series(scan.path, members) if own.phase in ("", series.phase))
    own = next(own for own in parts if own.grid.matches(series.grid))
    return replace(scan, series=own.number, members=members)
