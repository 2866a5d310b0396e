"""Each case's points, from the files and folders of a cohort. Nothing that may hold landmarks is left out unsaid."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from anatomark.io.folders import visible
from anatomark.io.landmarks import files
from anatomark.io.landmarks.points import PointList
from anatomark.io.problems import Problems

Found = dict[str, tuple[Path, PointList]]  # each case's file or folder, and its points

_NO_LANDMARKS = re.compile(r"~\$.*|(readme|licen[cs]e|sources)(\.\w+)?|thumbs\.db|desktop\.ini", re.IGNORECASE)
_SEPARATORS = " _-."


def entries(folder: Path) -> list[Path]:
    """What a folder holds, without notes and the leavings of spreadsheets and Windows."""
    return [path for path in visible(folder) if not _NO_LANDMARKS.fullmatch(path.name)]


def is_landmark_file(path: Path) -> bool:
    return bool(files.landmark_suffix(path)) and not path.is_dir()


def gather(paths: Collection[Path], scans: Collection[str], problems: Problems) -> Found:
    """`paths` are files of one case or of many, and folders that each hold the files of one case.

    Slicer saves each curve on its own, so a file of curves called CASE_NAME belongs to CASE.
    """
    found: Found = {}
    unread, loose = [], any(map(is_landmark_file, paths))
    for path in paths:
        own = path.name if path.is_dir() else files.landmark_case(path)
        if not is_landmark_file(path) and not (path.is_dir() and (own in scans or not loose)):
            unread.append(path)
            continue
        with problems.catching(path):
            cohort = _read_folder(path, problems) if path.is_dir() else files.read_points(path)
            if not cohort and len(paths) > 1:
                problems.warn(path, "it holds no landmarks", "fill it in, or remove it")
            for case, points in cohort.items():
                name = own if case is None or (len(cohort) == 1 and own in scans and case not in scans) else case
                if found.setdefault(name, (path, points))[0] != path:
                    message = f"{found[name][0].name!r} has landmarks for the case {name!r} too"
                    problems.error(path, message, "remove one of them")
    _join_curve_files(found, scans, problems)
    _report_unread(unread, set(scans) - found.keys(), problems)
    for case, (path, points) in found.items():
        for cause, mend in points.unused:
            problems.warn(path, files.which_case(path, case) + cause, mend)
    return found


def _read_folder(folder: Path, problems: Problems) -> dict[str | None, PointList]:
    paths = entries(folder)
    _report_unread((path for path in paths if not is_landmark_file(path)), (), problems)
    parts = [part for path in filter(is_landmark_file, paths) for part in _read_part(path, folder.name)]
    return {None: PointList.joined(parts)} if parts else {}


def _read_part(path: Path, case: str) -> Iterable[PointList]:
    """A curve without a name takes its file's."""
    return files.read_points(path, files.landmark_case(path).removeprefix(case).strip(_SEPARATORS)).values()


def _join_curve_files(found: Found, scans: Collection[str], problems: Problems) -> None:
    curve_files = {case for case, (_, points) in found.items() if points.curves and not points.fixed} - set(scans)
    for name in sorted(curve_files):
        starts = [name[:end] for end, letter in enumerate(name) if letter in _SEPARATORS]
        owners = [start for start in starts if start in scans or (start in found and start not in curve_files)]
        if owners and name == files.landmark_case(found[name][0]):
            case, (path, _) = owners[-1], found.pop(name)
            with problems.catching(path):
                home, *earlier = found.get(case, (path,))
                found[case] = home, PointList.joined([*earlier, *_read_part(path, case)])


def _report_unread(paths: Iterable[Path], lacking: Collection[str], problems: Problems) -> None:
    """It is an error if the file is named after a case that is `lacking` landmarks."""
    for path in paths:
        if path.is_dir():
            problems.warn(path, "it is not read, as it is named after no case", "rename it, or move it away")
        else:
            mend = f"save its landmarks as {', '.join(files.WRITE_SUFFIXES)}, or move it away"
            problems.add(path.stem in lacking, path, "it is not read, as it ends like no landmark file", mend)
