"""A folder that holds the DICOM files of several patients or examinations."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from anatomark.io import folders
from anatomark.io.blame import reading
from anatomark.io.dicom.frames import read_header, text
from anatomark.io.dicom.references import ANNOTATIONS
from anatomark.io.dicom.series import choose, find_series, is_scan
from anatomark.runtime.errors import AnatomarkError

_SAMPLED = 12  # files, as reading every header of every scan would slow the start of any batch
_UNKNOWN = ("", "")


def split_studies(folder: Path, series: str | None) -> dict[Path, tuple[Path, ...]]:
    """Each study's files; none if `folder` has one study, or `series` singles out one scan of it.

    They are keyed by what to name the study after, as no patient's details may go into a name: a folder of its own, or
    else its only annotation, or else its first slice.
    """
    files = list(folders.dicom_files(folder, nested=False)) or list(folders.dicom_files(folder, nested=True))
    seen = {_describe(path)[0] for path in {*files[:: 1 + len(files) // _SAMPLED], *files[-1:]}} - {_UNKNOWN}
    if len(seen) < 2:
        return {}
    # A description is meant for every patient, even if only one has it.
    if len({patient for patient, _ in seen}) == 1 or not series or series.replace(".", "").isdecimal():
        with suppress(AnatomarkError), reading(folder):
            choose(find_series(folder, files), series)
            return {}
    studies: dict[tuple[str, str], dict[Path, str]] = defaultdict(dict)
    for path in files:
        study, kind = _describe(path)
        studies[study][path] = kind
    studies = {study: kinds for study, kinds in studies.items() if "scan" in kinds.values()}
    if len(studies.keys() - {_UNKNOWN}) < 2:
        return {}
    homes = [Path(os.path.commonpath([path.parent for path in kinds])) for kinds in studies.values()]
    found = {}
    for home, kinds in zip(homes, studies.values(), strict=True):
        slices, drawn = ([path for path in kinds if kinds[path] == kind] for kind in ("scan", "annotation"))
        is_own = home != folder and homes.count(home) == 1
        found[home if is_own else drawn[0] if len(drawn) == 1 else slices[0]] = tuple(kinds)
    return found


def _describe(path: Path) -> tuple[tuple[str, str], str]:
    """A file's patient and study, and its kind. A damaged one counts as a scan, so that reading it says why."""
    with suppress(AnatomarkError), reading(path):
        header = read_header(path)
        if (study := (text(header, "PatientID"), text(header, "StudyInstanceUID"))) != _UNKNOWN:
            is_drawn = text(header, "Modality") in ANNOTATIONS
            return study, "scan" if is_scan(header) else "annotation" if is_drawn else "other"
    return _UNKNOWN, "scan"
