"""Landmarks in CSV and TSV tables: one case or a cohort, with a row for each landmark or for each case."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from anatomark.geometry import Landmarks, Status
from anatomark.io.landmarks.points import (
    FRAMES,
    MM_PER_UNIT,
    PointList,
    curve_kind,
    curves_by_name,
    parse_frame,
    parse_unit,
)
from anatomark.io.landmarks.slicer import POSITION_STATUS
from anatomark.io.landmarks.untitled import parse_untitled
from anatomark.io.problems import listed
from anatomark.io.tables import Table, column_key, is_number, parse_numbers, parse_table
from anatomark.runtime.errors import AnatomarkError

HEADER = ("landmark", "status", "x_lps_mm", "y_lps_mm", "z_lps_mm")
_CASES = ("case", "specimen", "subject", "individual", "scan", "image", "file", "sample", "patient", "animal")
_CASE_COLUMNS = tuple(word + end for word in _CASES for end in ("", "_id", "id", "_name", "name"))
_CURVE_COLUMNS = ("curve", "curve_kind")
_REPEATS = ("rater", "observer", "annotator", "operator", "replicate", "repeat", "trial")
_NAME_COLUMNS = ("landmark", "landmark_name", "label", "name", "point", "landmark_id", "point_id", "lm")
_STATUS = POSITION_STATUS | {status.value: status for status in Status} | {"": None}
_DEFINED = {"1": Status.PRESENT, "true": Status.PRESENT, "0": Status.UNANNOTATED, "false": Status.UNANNOTATED}
_AXES = {"xyz": None, "lps": "LPS", "ras": "RAS", "ijk": "voxel"}
_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_FILLER = {"pos", "position", "coord", "coordinate", "world"}
# A line that says nothing but the frame or the unit, such as '# Coordinates in RAS (cm)'.
_HEADING = re.compile(
    rf"\W*((?:(?:coordinates|landmarks|points|space|orientation|in|lps|ras|{'|'.join(MM_PER_UNIT)})\b\W*+)++)",
    re.IGNORECASE,
)
_CODE = re.compile(r"[lr][ap][si]", re.IGNORECASE)  # a frame, though not all of these are known


@dataclass(frozen=True)
class _Triple:
    """Three coordinate columns, and what else their titles say."""

    columns: tuple[int, ...]
    name: str
    frame: str | None
    unit: str | None


class _Point(NamedTuple):
    line: int
    row: list[str]
    label: str
    numbers: list[float]
    status: Status | None
    curve: tuple[str, str]


def table_rows(landmarks: Landmarks) -> Iterator[list[object]]:
    """The rows under `HEADER`."""
    for name, status, position in zip(landmarks.names, landmarks.status, landmarks.positions.tolist(), strict=True):
        yield [name, status.value, *position]


def cohort_table(cohort: Mapping[str, Landmarks]) -> tuple[list[str], list[list[object]]]:
    """The header and the rows, with the case in the first column. Curves take two more columns."""
    curved, rows = any(landmarks.curves for landmarks in cohort.values()), []
    for case, landmarks in cohort.items():
        members = {index: [curve.name, curve_kind(curve)] for curve in landmarks.curves for index in curve.indices}
        rows += [[case, *row, *members.get(n, ["", ""] * curved)] for n, row in enumerate(table_rows(landmarks))]
    return ["case", *HEADER, *_CURVE_COLUMNS * curved], rows


def parse_landmark_table(text: str) -> dict[str | None, PointList]:
    """Each case's points; the key is None where the table has no column of cases."""
    table = parse_table(text, lambda cells: bool(_triples(cells))) or parse_untitled(text)
    triples = _triples(table.header)
    if len({triple.name for triple in triples}) == 1:  # one point in several frames: take the one that says most
        triples = [max(triples, key=lambda t: (t.frame in ("LPS", "RAS"), t.frame != "voxel", bool(t.unit)))]
    frame, unit = _frame_and_unit(table, triples)
    taken = {*map(table.column, (*_CURVE_COLUMNS, "status")), *(column for t in triples for column in t.columns)}
    others = [column for column in range(len(table.header)) if column not in taken]
    case, name = _case_and_name(table, triples, others)
    for line, row in table.rows[-1:]:
        if row[0].casefold() in _SUMMARIES and _STATUS.keys().isdisjoint(filter(None, row)):
            raise AnatomarkError(f"line {line} is a row of {row[0]!r} and not a landmark", "remove it")
    cells = [(line, [row[column] for column in t.columns]) for line, row in table.rows for t in triples]
    numbers = iter(parse_numbers(cells, table.delimiter))
    curve, kind = map(table.column, _CURVE_COLUMNS)
    cases: dict[str | None, list[_Point]] = defaultdict(list) if table.rows or case is not None else {None: []}
    for (line, row), status in zip(table.rows, _statuses(table), strict=True):
        if case is not None and not row[case]:
            raise AnatomarkError(f"line {line} names no case", f"fill in {table.header[case]!r} on every row")
        member = ("", "") if curve is None or kind is None else (row[curve], row[kind].casefold())
        for triple in triples:
            label = triple.name if len(triples) > 1 or name is None else row[name]
            cases[None if case is None else row[case]].append(_Point(line, row, label, next(numbers), status, member))
    for points in cases.values():
        _refuse_repeats(table, points, others)
    return {
        key: PointList.of(
            [point.label for point in points],
            [point.numbers for point in points],
            [point.status for point in points],
            frame=frame,
            unit=unit,
            curves=curves_by_name([point.curve for point in points]),
            lines=[point.line for point in points],
        )
        for key, points in cases.items()
    }


def _frame_and_unit(table: Table, triples: list[_Triple]) -> tuple[str | None, str | None]:
    if len({(triple.frame, triple.unit) for triple in triples}) > 1:
        raise AnatomarkError("its columns state different frames or units", "title all of them like tip_x_lps_mm")
    frames = {t.frame for t in triples} | {parse_frame(w) for w in _stated(table, "frame", "coordinate_?system")}
    units = {t.unit for t in triples} | {parse_unit(word) for word in _stated(table, "units?")}
    for line in table.preamble.splitlines():
        if found := _HEADING.fullmatch(line):
            words = [word.casefold() for word in re.findall(r"[^\W_]+", found[1])]
            frames |= {FRAMES[word] for word in words if word in ("lps", "ras")}
            units |= {parse_unit(word) for word in words if word in MM_PER_UNIT}
    if table.column("defined") is not None and table.column("locked") is not None:
        units.add("mm")  # Slicer's own table
    frame, unit = _only(frames, "frames"), _only(units, "units")
    if frame == "voxel" and unit:
        raise AnatomarkError(f"it states both voxel indices and the unit {unit}", "title the columns like x_lps_mm")
    return frame, unit


def _case_and_name(table: Table, triples: list[_Triple], others: list[int]) -> tuple[int | None, int | None]:
    """The columns that name the case and the landmark, if any do."""
    case, name = table.column(*_CASE_COLUMNS), table.column(*_NAME_COLUMNS)
    if len(triples) > 1:
        case = table.column(*_CASE_COLUMNS, "id", "name", "", "unnamed_0")
        if name is not None and name != case:
            raise AnatomarkError("it has several sets of coordinates for each landmark", "keep one")
        if case is None and len(table.rows) > 1:
            raise AnatomarkError("it has a column for each coordinate but none that names the case", "title one 'case'")
        return case, None
    if case is None and (column := table.column("id")) is not None:
        runs = [(key, len(list(run))) for key, run in groupby(row[column] for _, row in table.rows)]
        # A point's id differs from row to row, while a case's stands over all of its rows.
        case = column if len(dict(runs)) == len(runs) > 1 and all(length > 1 for _, length in runs) else None
    return case, _names_column(table, case, others) if name is None else name


def _names_column(table: Table, case: int | None, others: list[int]) -> int | None:
    """Under an unusual title: a first column of text, or words that tell each case's points apart, or else 'id'."""
    free = [column for column in others if column not in (case, *map(table.column, _REPEATS))]
    for column in free:
        cells = [("" if case is None else row[case], row[column]) for _, row in table.rows]
        are_names = all(cell[:1].isalpha() for _, cell in cells) and len(cells) == len(set(cells)) > len(dict(cells))
        if are_names or (column == 0 and any(cell and not is_number(cell) for _, cell in cells)):
            return column
    return table.column("id") if table.column("id") in free else None


def _refuse_repeats(table: Table, points: list[_Point], others: list[int]) -> None:
    """A name that comes again within a case is another rater's point or another case's, and no new landmark.

    Points that all have one name, or none, are repeats if a column is the rater's or divides them into equal sets.
    """
    mend = "keep one row for each landmark of a case, name each, and title the column of cases 'case'"
    first: dict[tuple[str, str], _Point] = {}
    named, raters = len({point.label for point in points}) > 1, set(map(table.column, _REPEATS))
    for point in points:
        other = first.setdefault((point.curve[0], point.label), point)
        differing = [column for column in others if point.row[column] != other.row[column]]
        in_words = not all(is_number(point.row[column]) for column in differing)
        if other is not point and ((point.label and (named or in_words)) or raters.intersection(differing)):
            what = f"the landmark {point.label!r} is" if point.label else "the landmarks are"
            apart = f", which differ under {listed(table.header[n] for n in differing)}" if differing else ""
            raise AnatomarkError(f"{what} repeated in lines {other.line} and {point.line}{apart}", mend)
    for column in others if len(first) == 1 else ():
        sizes = list(Counter(point.row[column] for point in points).values())
        if len(sizes) > 1 and min(sizes) == max(sizes) > 1:
            raise AnatomarkError(f"its points seem repeated, in equal sets under {table.header[column]!r}", mend)


def _triples(header: list[str]) -> list[_Triple]:
    """Sets of three titles that differ only in the axis, such as x, y, z or tip_x, tip_y, tip_z or X1, Y1, Z1."""
    groups: dict[tuple[str, str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    header = [re.sub(r"(?<=[a-z]{2})(?=[XYZ]\b)", "_", title) for title in header]  # PosX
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
                raise AnatomarkError(f"several columns are titled {title!r}", "title them like tip_x, tip_y, tip_z")
            name, frame, unit = _describe(title[: found["at"][0]], title[found["at"][0] + 1 :])
            triples.append(_Triple(tuple(found[axis][0] for axis in axes), name, frame or _AXES[axes], unit))
    if incomplete and any(triple.name for triple in triples):
        raise AnatomarkError(f"the column {incomplete[0]!r} lacks one of its fellows", "give each landmark x, y and z")
    return triples


def _describe(before: str, after: str) -> tuple[str, str | None, str | None]:
    """The landmark's name, the frame and the unit in the words on either side of a title's axis letter."""
    head, tail = (list(re.finditer(r"[^\W_]+", part)) for part in (before, after))
    words = []
    while tail and (tail[-1][0].casefold() in (*FRAMES, *MM_PER_UNIT, *_FILLER, "in") or _CODE.fullmatch(tail[-1][0])):
        words.append(tail.pop()[0].casefold())
    if all(word[0].casefold() in (*FRAMES, *_FILLER) for word in head):
        words, before = words + [word[0].casefold() for word in head], ""
    name = " ".join(part.strip(" _.-:") for part in (before, after[: tail[-1].end()] if tail else ""))
    frame = next((parse_frame(word) for word in words if word in FRAMES or _CODE.fullmatch(word)), None)
    units = [word for word in words if word in MM_PER_UNIT] or ["inch"] * (words[:1] == ["in"])
    return name.strip(), frame, parse_unit(units[0]) if units else None


def _stated(table: Table, *keys: str) -> set[str]:
    """The values given for any of `keys` in a column of that title, or in a line such as '# unit = mm' above."""
    pattern = "|".join(keys)
    above = rf"(?<![^\W_])(?:{pattern.replace('_', '[ _]')}) *[:=] *([^\W\d_]+)"
    columns = [index for index, title in enumerate(table.header) if re.fullmatch(pattern, column_key(title))]
    values = {row[column] for _, row in table.rows for column in columns}
    return (values | set(re.findall(above, table.preamble, re.IGNORECASE))) - {""}


def _only(values: set[str | None], what: str) -> str | None:
    stated = sorted(value for value in values if value)
    if len(stated) > 1:
        raise AnatomarkError(f"it states several {what} ({', '.join(stated)})", "use one throughout")
    return stated[0] if stated else None


def _statuses(table: Table) -> Iterator[Status | None]:
    column, meanings = table.column("status", "position_status", "positionstatus"), _STATUS
    if column is None:
        column, meanings = table.column("defined"), dict(_DEFINED)
    for line, row in table.rows:
        if column is not None and row[column].casefold() not in meanings:
            raise AnatomarkError(
                f"line {line}: {row[column][:40]!r} under {table.header[column]!r} is not known",
                f"use {', '.join(Status) if meanings is _STATUS else '1 or 0'}",
            )
        yield None if column is None else meanings[row[column].casefold()]
