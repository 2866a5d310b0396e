"""Reading and writing landmark files, by their suffix."""

from collections.abc import Mapping
from pathlib import Path

from anatomark.geometry import Grid, Landmarks
from anatomark.io.blame import reading
from anatomark.io.folders import ending, visible
from anatomark.io.images import case_name
from anatomark.io.landmarks import imported, slicer, table, tps
from anatomark.io.landmarks.points import PointList
from anatomark.io.tables import parse_json, read_text, write_table, write_text
from anatomark.runtime.errors import AnatomarkError

READ_SUFFIXES = (".mrk.json", ".json", ".fcsv", ".csv", ".tsv", ".txt", ".pts", ".tps", ".tag", ".mps")
WRITE_SUFFIXES = (".mrk.json", ".json", ".fcsv", ".csv", ".tps")
COHORT_SUFFIXES = (".csv", ".tps")
VOXEL_COHORT = "all_landmarks_voxel.json"


def landmark_suffix(path: Path) -> str | None:
    return ending(path, READ_SUFFIXES)


def landmark_case(path: Path) -> str:
    """The case that a landmark file is named after."""
    return path.name[: len(path.name) - len(landmark_suffix(path) or "")]


def which_case(path: Path, case: str) -> str:
    """The start of a message about `case`, which is empty if the file's own name says it."""
    return "" if landmark_case(path) == case else f"in the case {case!r}, "


def landmark_files(folder: Path) -> list[Path]:
    """The landmark files in a folder, without notes and the lock files of spreadsheets."""
    files = [path for path in visible(folder) if landmark_suffix(path) and not path.is_dir()]
    return [path for path in files if not path.name.casefold().startswith(("~$", "readme", "license", "sources"))]


def read_points(path: Path) -> dict[str | None, PointList]:
    """The file's points as it gives them, by case; the key is None where the file names no case."""
    with reading(path):
        suffix = landmark_suffix(path)
        if suffix is None:
            raise AnatomarkError(f"it is not a landmark file; these end in {', '.join(READ_SUFFIXES)}")
        text = read_text(path)
        if suffix.endswith(".json"):
            return _parse_json(text, path.name)
        if suffix in (".txt", ".pts") and imported.is_elastix(text):
            return {None: imported.parse_elastix(text)}
        if parse := {".fcsv": slicer.parse_fcsv, ".tag": imported.parse_tag, ".mps": imported.parse_mps}.get(suffix):
            return {None: parse(text)}
        cohort = tps.parse_tps(text) if suffix == ".tps" else table.parse_landmark_table(text)
        return {_without_suffix(case, cohort): points for case, points in cohort.items()}


def _without_suffix(case: str | None, cohort: Mapping[str | None, PointList]) -> str | None:
    """Tables often give the scan's file name for the case."""
    if case is None or "/" in case or not case.lower().endswith((".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")):
        return case
    name = case_name(Path(case))
    return case if name in cohort else name


def _parse_json(text: str, file_name: str) -> dict[str | None, PointList]:
    document = parse_json(text)
    if isinstance(document, list):
        return {None: imported.parse_verse(document)}
    if isinstance(document, dict) and "markups" in document:
        return {None: slicer.parse_markups(document)}
    if isinstance(document, dict) and file_name.endswith(("landmarks_voxel.json", "landmark_voxel.json")):
        return imported.parse_voxel_cohort(document)
    raise AnatomarkError("it holds neither Slicer markups nor VerSe centroids; save the landmarks as .mrk.json or .csv")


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
            raise AnatomarkError(f"it holds {len(cohort)} cases ({', '.join(map(repr, list(cohort)[:5]))}); {wanted}")
        return cohort[case].to_landmarks(image, frame, unit)


def read_cohort(
    path: str | Path, *, images: Mapping[str, Grid] | None = None, frame: str | None = None, unit: str | None = None
) -> dict[str, Landmarks]:
    """Every case in a table or a TPS file, as `read_landmarks` reads one. An unnamed case takes the file's name."""
    path = Path(path)
    cohort = {case or landmark_case(path): points for case, points in read_points(path).items()}
    with reading(path):
        return {case: points.to_landmarks((images or {}).get(case), frame, unit) for case, points in cohort.items()}


def write_landmarks(landmarks: Landmarks, path: str | Path, *, descriptions: Mapping[str, str] | None = None) -> None:
    """Writes .mrk.json, .fcsv, .csv or .tps atomically, in LPS mm. Slicer shows `descriptions` beside their names."""
    path = Path(path)
    suffix = writable_suffix(path, WRITE_SUFFIXES)
    if suffix == ".csv":
        write_table(path, table.HEADER, table.table_rows(landmarks))
    elif suffix == ".tps":
        write_cohort({landmark_case(path): landmarks}, path)
    else:
        write_text(
            path, (slicer.format_fcsv if suffix == ".fcsv" else slicer.format_markups)(landmarks, descriptions or {})
        )


def write_cohort(cohort: Mapping[str, Landmarks], path: str | Path) -> None:
    """Writes many cases to one .csv or .tps file. In TPS every case lists every name, in one order."""
    path = Path(path)
    if writable_suffix(path, COHORT_SUFFIXES) == ".csv":
        rows = ([case, *row] for case, landmarks in cohort.items() for row in table.table_rows(landmarks))
        write_table(path, ("case", *table.HEADER), rows)
    else:
        names = tuple(dict.fromkeys(name for landmarks in cohort.values() for name in landmarks.names))
        write_text(path, tps.format_tps({case: landmarks.select(names) for case, landmarks in cohort.items()}))


def writable_suffix(path: Path, suffixes: tuple[str, ...]) -> str:
    suffix = landmark_suffix(path)
    if suffix is None or suffix not in suffixes:
        raise AnatomarkError(f"{path}: these landmarks cannot be written in that format; use {', '.join(suffixes)}")
    return suffix
