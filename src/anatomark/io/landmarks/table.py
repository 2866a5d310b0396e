"""Landmarks in CSV and TSV tables: one case or a cohort, with a row for each landmark or for each case."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from anatomark.geometry import Landmarks, Status
from anatomark.io.landmarks.points import FRAMES, MM_PER_UNIT, PointList, parse_frame, parse_unit
from anatomark.io.landmarks.slicer import POSITION_STATUS
from anatomark.io.tables import Row, Table, column_key, is_number, parse_numbers, parse_table, split_rows
from anatomark.runtime.errors import AnatomarkError

HEADER = ("landmark", "status", "x_lps_mm", "y_lps_mm", "z_lps_mm")
_CASES = ("case", "case_id", "case_name", "specimen", "specimen_id", "subject", "subject_id", "scan", "image")
_CASE_COLUMNS = (*_CASES, "file", "filename", "file_name", "sample", "sample_name", "patient", "patient_id")

_NAME_COLUMNS = ("landmark", "landmark_name", "label", "name", "point", "landmark_id", "point_id", "lm")
_STATUS = POSITION_STATUS | {status.value: status for status in Status} | {"": None}
_DEFINED = {"1": Status.PRESENT, "true": Status.PRESENT, "0": Status.UNANNOTATED, "false": Status.UNANNOTATED}
_AXES = {"xyz": None, "lps": "LPS", "ras": "RAS", "ijk": "voxel"}
_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_FILLER = {"pos", "position", "coord", "coordinate", "world"}


@dataclass(frozen=True)
class _Triple:
    """Three coordinate columns, and what else their titles say."""

    columns: tuple[int, ...]
    name: str
    frame: str | None
    unit: str | None


def table_rows(landmarks: Landmarks) -> Iterator[list[object]]:
    """The rows under `HEADER`."""
    for name, status, position in zip(landmarks.names, landmarks.status, landmarks.positions.tolist(), strict=True):
        yield [name, status.value, *position]


def parse_landmark_table(text: str) -> dict[str | None, PointList]:
    """Each case's points; the key is None where the table has no column of cases."""
    table = parse_table(text, lambda cells: bool(_triples(cells))) or _untitled(text)
    triples = _triples(table.header)
    if len({triple.name for triple in triples}) == 1:  # one point in several frames: take the one that says most
        triples = [max(triples, key=lambda t: (t.frame in ("LPS", "RAS"), t.frame != "voxel", bool(t.unit)))]
    if len({(triple.frame, triple.unit) for triple in triples}) > 1:
        raise AnatomarkError("its columns state different frames or units; title all of them like tip_x_lps_mm")
    frames = {t.frame for t in triples} | {parse_frame(w) for w in _stated(table, "frame", "coordinate_?system")}
    units = {t.unit for t in triples} | {parse_unit(word) for word in _stated(table, "units?")}
    if table.column("defined") is not None and table.column("locked") is not None:
        units.add("mm")  # Slicer's own table
    frame, unit = _only(frames, "frames"), _only(units, "units")
    if frame == "voxel" and unit:
        raise AnatomarkError(f"it states both voxel indices and the unit {unit}; title the columns like x_lps_mm")
    case, name = table.column(*_CASE_COLUMNS), table.column(*_NAME_COLUMNS)
    if len(triples) > 1:
        case = table.column(*_CASE_COLUMNS, "id", "name", "")
        if name is not None and name != case:
            raise AnatomarkError("it has several sets of coordinates for each landmark; keep one")
        if case is None and len(table.rows) > 1:
            raise AnatomarkError("it has a column for each coordinate but none that names the case; title one 'case'")
    elif name is None:
        name = _text_column(table, {case, table.column("status"), *triples[0].columns})
    for line, row in table.rows[-1:]:
        if row[0].casefold() in _SUMMARIES and _STATUS.keys().isdisjoint(filter(None, row)):
            raise AnatomarkError(f"line {line} is a row of {row[0]!r} and not a landmark; remove it")
    cells = [(line, [row[column] for column in t.columns]) for line, row in table.rows for t in triples]
    numbers = iter(parse_numbers(cells, table.delimiter))
    cases: dict[str | None, list[tuple[str, list[float], Status | None]]] = defaultdict(list)
    for (line, row), status in zip(table.rows, _statuses(table), strict=True):
        if case is not None and not row[case]:
            raise AnatomarkError(f"line {line} names no case; fill in the column {table.header[case]!r} on every row")
        for triple in triples:
            label = triple.name if len(triples) > 1 or name is None else row[name]
            cases[None if case is None else row[case]].append((label, next(numbers), status))
    if not cases:
        return {None: PointList.of([], [], frame=frame, unit=unit)} if case is None else {}
    return {
        key: PointList.of(
            [p[0] for p in points], [p[1] for p in points], [p[2] for p in points], frame=frame, unit=unit
        )
        for key, points in cases.items()
    }


def _triples(header: list[str]) -> list[_Triple]:
    """Sets of three titles that differ only in the axis, such as x, y, z or tip_x, tip_y, tip_z or X1, Y1, Z1."""
    groups: dict[tuple[str, str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for column, title in enumerate(header):
        if len(title) > 200:
            continue
        for letter in re.finditer(r"(?<![^\W\d_])[xyzlpsraijk](?![^\W\d_])", title, re.IGNORECASE):
            before, after = title[: letter.start()], title[letter.end() :]
            for axes in _AXES:
                # Other letters than x, y and z are too common in landmarks' names to be read as axes there.
                if letter[0].lower() in axes and (axes == "xyz" or not _describe(before, after)[0]):
                    groups[axes, column_key(before), column_key(after)][letter[0].lower()].append(column)
                    groups[axes, column_key(before), column_key(after)].setdefault("at", [letter.start()])
    triples, incomplete = [], []
    for (axes, _, _), found in groups.items():
        if axes == "xyz" and sum(axis in found for axis in axes) == 2:
            incomplete.append(header[min(min(found[axis]) for axis in axes if axis in found)])
        elif all(axis in found for axis in axes):
            title = header[min(found[axis][0] for axis in axes)]
            if any(len(found[axis]) > 1 for axis in axes):
                raise AnatomarkError(f"several columns are titled {title!r}; title them like tip_x, tip_y, tip_z")
            name, frame, unit = _describe(title[: found["at"][0]], title[found["at"][0] + 1 :])
            triples.append(_Triple(tuple(found[axis][0] for axis in axes), name, frame or _AXES[axes], unit))
    if incomplete and any(triple.name for triple in triples):
        raise AnatomarkError(
            f"the column {incomplete[0]!r} lacks one of its two fellows; give x, y and z for each landmark"
        )
    return triples


def _describe(before: str, after: str) -> tuple[str, str | None, str | None]:
    """The landmark's name, the frame and the unit in the words on either side of a title's axis letter."""
    head, tail = (list(re.finditer(r"[^\W_]+", part)) for part in (before, after))
    words = []
    while tail and tail[-1][0].casefold() in (*FRAMES, *MM_PER_UNIT, *_FILLER, "in"):
        words.append(tail.pop()[0].casefold())
    if all(word[0].casefold() in (*FRAMES, *_FILLER) for word in head):
        words, before = words + [word[0].casefold() for word in head], ""
    name = " ".join(part.strip(" _.-:") for part in (before, after[: tail[-1].end()] if tail else ""))
    frame = next((FRAMES[word] for word in words if word in FRAMES), None)
    return name.strip(), frame, next((word for word in words if word in MM_PER_UNIT), None)


def _stated(table: Table, *keys: str) -> set[str]:
    """The values given for any of `keys` in a column of that title, or in a line such as '# unit = mm' above."""
    pattern = "|".join(keys)
    above = rf"^[# ]*(?:{pattern.replace('_', '[ _]')}) *[:=] *(\w+) *$"
    columns = [index for index, title in enumerate(table.header) if re.fullmatch(pattern, column_key(title))]
    values = {row[column] for _, row in table.rows for column in columns}
    return (values | set(re.findall(above, table.preamble, re.IGNORECASE | re.MULTILINE))) - {""}


def _only(values: set[str | None], what: str) -> str | None:
    stated = sorted(value for value in values if value)
    if len(stated) > 1:
        raise AnatomarkError(f"it states several {what} ({', '.join(stated)}); use one throughout")
    return stated[0] if stated else None


def _text_column(table: Table, taken: set[int | None]) -> int | None:
    """The names under a title that is not a usual one: a first column of text, or else the column 'id'."""
    if 0 not in taken and any(row[0] and not is_number(row[0]) for _, row in table.rows):
        return 0
    return table.column("id")


def _statuses(table: Table) -> Iterator[Status | None]:
    column, meanings = table.column("status", "position_status", "positionstatus"), _STATUS
    if column is None:
        column, meanings = table.column("defined"), dict(_DEFINED)
    for line, row in table.rows:
        if column is not None and row[column].casefold() not in meanings:
            raise AnatomarkError(
                f"line {line}: {row[column][:40]!r} under {table.header[column]!r} is not known; "
                f"use {', '.join(Status) if meanings is _STATUS else '1 or 0'}"
            )
        yield None if column is None else meanings[row[column].casefold()]


def _untitled(text: str) -> Table:
    """Rows of three numbers, or of a name and three numbers, without column titles."""
    for delimiter in (delimiter for delimiter in "\t;, " if delimiter in text):
        rows: list[Row] = [row for row in split_rows(text, delimiter) if not row[1][0].startswith("#")]
        if delimiter == " ":
            rows = [(line, [cell for cell in cells if cell]) for line, cells in rows]
        widths = {len(cells) for _, cells in rows}
        if widths not in ({3}, {4}) or not all(map(is_number, rows[0][1][-3:])):
            continue
        first = [cells[0] for _, cells in rows]
        if widths == {3}:
            return Table(["x", "y", "z"], rows, delimiter, "")
        if not all(map(is_number, first)) or first == [str(n + 1) for n in range(len(first))]:
            return Table(["landmark", "x", "y", "z"], rows, delimiter, "")
    raise AnatomarkError("it has no three columns of 3D coordinates; title them like x_lps_mm, y_lps_mm, z_lps_mm")
