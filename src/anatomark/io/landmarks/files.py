"""Reading and writing landmark files, by their suffix."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from anatomark.geometry import Grid, Landmarks
from anatomark.io.blame import reading, trusting_structure
from anatomark.io.folders import ending
from anatomark.io.landmarks import imported, morphometrics, slicer, table
from anatomark.io.landmarks.points import PointList, mentions
from anatomark.io.tables import parse_json, read_text, write_table, write_text
from anatomark.runtime.errors import AnatomarkError

_Parser = Callable[[str], PointList | dict[str | None, PointList]]
_BY_SUFFIX: dict[str, _Parser] = {
    ".fcsv": slicer.parse_fcsv,
    ".tps": morphometrics.parse_tps,
    ".nts": morphometrics.parse_nts,
    ".dta": morphometrics.parse_nts,
    ".tag": imported.parse_tag,
    ".mps": imported.parse_mps,
    ".pp": imported.parse_picked_points,
    ".landmarkascii": imported.parse_amira,
    ".csv": table.parse_landmark_table,
    ".tsv": table.parse_landmark_table,
}
# Many programs share the other suffixes, so a file's first words tell. What fits none of these is a table.
_BY_START: dict[str, _Parser] = {
    r"(?:(?:point|index)\s+)?\d+[ \t]*[\r\n]|point\s+\d+\s+;": imported.parse_elastix,
    r"version 1\.0\s+\d": imported.parse_idav,
    r"# ?(?:amiramesh|avizo)": imported.parse_amira,
    r"(?:'[^\r\n]*[\r\n]\s*+)*+\[individuals\]": morphometrics.parse_morphologika,
    r"lm3?\s*=": morphometrics.parse_tps,
}
READ_SUFFIXES = (".mrk.json", ".json", *_BY_SUFFIX, ".txt", ".pts", ".am", ".dcm")
COHORT_SUFFIXES = (".csv", ".tps", ".nts")
WRITE_SUFFIXES = (".mrk.json", ".json", ".fcsv", *COHORT_SUFFIXES)
VOXEL_COHORT = "all_landmarks_voxel.json"


def landmark_suffix(path: Path) -> str | None:
    return ending(path, READ_SUFFIXES)


def landmark_case(path: Path) -> str:
    """The case that a landmark file is named after."""
    return path.name[: len(path.name) - len(landmark_suffix(path) or "")]


def which_case(path: Path, case: str) -> str:
    """The start of a message about `case`, which is empty if the file's own name says it."""
    return "" if landmark_case(path) == case else f"in the case {case!r}, "


def read_points(path: Path, curve_name: str = "") -> dict[str | None, PointList]:
    """The file's points as it gives them, by case; the key is None where the file names no case."""
    with reading(path), trusting_structure():
        suffix = landmark_suffix(path)
        if suffix is None:
            raise AnatomarkError("it is not a landmark file", f"these end in {', '.join(READ_SUFFIXES)}")
        if suffix == ".dcm":
            return {None: _read_structure_set(path)}
        text = read_text(path)
        if suffix.endswith(".json"):
            return _parse_json(text, path.name, curve_name)
        fitting = (parse for start, parse in _BY_START.items() if re.match(start, text.lstrip(), re.IGNORECASE))
        suffix = ".fcsv" if "Markups fiducial file" in text[:100] else suffix  # a spreadsheet saves it as .csv
        found = (_BY_SUFFIX.get(suffix) or next(fitting, table.parse_landmark_table))(text)
        cohort: morphometrics.Cohort = {None: found} if isinstance(found, PointList) else found
        words = mentions(text)
        return {_without_suffix(case, cohort): replace(points, mentioned=words) for case, points in cohort.items()}


def _read_structure_set(path: Path) -> PointList:
    from anatomark.io.dicom import rtstruct

    if not (points := rtstruct.read_points(path)):
        raise AnatomarkError("it holds no points", "put a structure set of contours in labels/")
    return PointList.in_lps(points)


def _without_suffix(case: str | None, cohort: Mapping[str | None, PointList]) -> str | None:
    """Cohort files often give the specimen's file name for the case."""
    name = case and re.sub(r"(?i)(?<=.)\.(nii(\.gz)?|nrrd|mh[ad]|ply|stl|obj|vt[kp])\Z", "", case)
    return case if name in cohort else name


def _parse_json(text: str, file_name: str, curve_name: str) -> dict[str | None, PointList]:
    document = parse_json(text)
    if isinstance(document, list):
        return {None: imported.parse_verse(document)}
    if isinstance(document, dict) and "markups" in document:
        return {None: slicer.parse_markups(document, curve_name)}
    if isinstance(document, dict) and file_name.endswith(("landmarks_voxel.json", "landmark_voxel.json")):
        return imported.parse_voxel_cohort(document)
    raise AnatomarkError("it holds neither Slicer markups nor VerSe centroids", "save them as .mrk.json or .csv")


def read_landmarks(
    path: str | Path,
    *,
    image: Grid | None = None,
    frame: str | None = None,
    unit: str | None = None,
    case: str | None = None,
) -> Landmarks:
    """One case's landmarks in LPS mm, from a file of any known format.

    `frame` ("LPS", "RAS" or "voxel") and `unit` ("mm", "cm", "m" or "um") are for files that do not state their own.
    Voxel indices count from 0 and need `image`. `case` chooses from a file that holds a cohort. Points without a
    name are named by their number.
    """
    cohort = read_points(Path(path))
    with reading(Path(path)):
        if None in cohort or (case is None and len(cohort) == 1):
            return next(iter(cohort.values())).to_landmarks(image, frame, unit)
        if case not in cohort:
            wanted = "choose one" if case is None else f"none is {case!r}"
            raise AnatomarkError(f"it holds {len(cohort)} cases ({', '.join(map(repr, list(cohort)[:5]))})", wanted)
        return cohort[case].to_landmarks(image, frame, unit)


def read_cohort(
    path: str | Path, *, images: Mapping[str, Grid] | None = None, frame: str | None = None, unit: str | None = None
) -> dict[str, Landmarks]:
    """Every case in a table, TPS, NTS or morphologika file, as `read_landmarks` reads one.

    An unnamed case takes the file's name.
    """
    path = Path(path)
    cohort = {case or landmark_case(path): points for case, points in read_points(path).items()}
    with reading(path):
        return {case: points.to_landmarks((images or {}).get(case), frame, unit) for case, points in cohort.items()}


def write_landmarks(landmarks: Landmarks, path: str | Path, *, descriptions: Mapping[str, str] | None = None) -> None:
    """Writes .mrk.json, .fcsv, .csv, .tps or .nts atomically, in LPS mm. Slicer shows `descriptions` beside the names.

    Curves stay curves, except in .fcsv, which has only points.
    """
    path = Path(path)
    suffix = writable_suffix(path, WRITE_SUFFIXES)
    if suffix == ".csv":
        header, rows = table.cohort_table({"": landmarks})
        write_table(path, header[1:], (row[1:] for row in rows))
    elif suffix in COHORT_SUFFIXES:
        write_cohort({landmark_case(path): landmarks}, path)
    else:
        write_text(
            path, (slicer.format_fcsv if suffix == ".fcsv" else slicer.format_markups)(landmarks, descriptions or {})
        )


def write_cohort(cohort: Mapping[str, Landmarks], path: str | Path) -> None:
    """Writes many cases to one .csv, .tps or .nts file. In the last two, every case lists every name, in one order."""
    path = Path(path)
    if (suffix := writable_suffix(path, COHORT_SUFFIXES)) == ".csv":
        write_table(path, *table.cohort_table(cohort))
    else:
        names = tuple(dict.fromkeys(name for landmarks in cohort.values() for name in landmarks.names))
        alike = {case: landmarks.select(names) for case, landmarks in cohort.items()}
        curves = max((landmarks.curves for landmarks in alike.values()), key=len, default=())
        alike = {case: replace(landmarks, curves=curves) for case, landmarks in alike.items()}
        write_text(path, morphometrics.format_tps(alike) if suffix == ".tps" else morphometrics.format_nts(alike))


def writable_suffix(path: Path, suffixes: tuple[str, ...]) -> str:
    suffix = landmark_suffix(path)
    if suffix is None or suffix not in suffixes:
        raise AnatomarkError(
            "these landmarks cannot be written in that format", f"use {', '.join(suffixes)}", file=path
        )
    return suffix
