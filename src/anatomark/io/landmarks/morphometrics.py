"""The cohort files of geometric morphometrics, as geomorph and MorphoJ read them: TPS, NTS and morphologika.

They have no place for names, the frame or the reason why a point is absent, so those that are written here hold them
in a comment.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from urllib.parse import quote, unquote

import numpy as np

from anatomark.geometry import Curve, Landmarks, Status
from anatomark.io import limits
from anatomark.io.landmarks.points import PointList, coordinates, curve_kind, curves_by_name, parse_frame, parse_unit
from anatomark.io.tables import Row, parse_numbers, word_rows
from anatomark.runtime.errors import AnatomarkError

Cohort = dict[str | None, PointList]

_OURS = "anatomark"
_NTS_HEADER = re.compile(r"1 (\d{1,9})([LBE]?) (\d{1,9})([LBE]?) (?:0|1 (\S+))(?: DIM ?= ?(\d))?", re.IGNORECASE)


@dataclass
class _Block:
    """The points under a line LM3= or POINTS=."""

    count: str
    closed: bool = False
    rows: list[Row] = field(default_factory=list)


@dataclass
class _Specimen:
    line: int
    blocks: list[_Block]
    fields: dict[str, str] = field(default_factory=dict)


def format_tps(cohort: Mapping[str, Landmarks]) -> str:
    """Every case must have the same landmarks in the same order. The points of a patch go among the fixed ones."""
    lines = []
    for case, landmarks in cohort.items():
        curves = [curve.indices for curve in landmarks.curves if not curve.patch]
        patches = [index for curve in landmarks.curves if curve.patch for index in curve.indices]
        fixed, rows = [*np.flatnonzero(landmarks.fixed), *patches], _format_rows(landmarks)
        lines += [f"LM3={len(fixed)}", *(rows[index] for index in fixed), *[f"CURVES={len(curves)}"] * bool(curves)]
        for indices in curves:
            lines += [f"POINTS={len(indices)}", *(rows[index] for index in indices)]
        # Readers look for keywords anywhere in a line. So users' text must not hold an equals sign, and geomorph takes
        # the scale from the first line that says SCALE.
        name = "ID=" + re.sub(r"[%=]|[^\S ]|[\x00-\x1f]", lambda found: quote(found[0]), case)
        lines += ["SCALE=1", name] if "SCALE" in name else [name, "SCALE=1"]
        written = [landmarks.names[index] for indices in (fixed, *curves) for index in indices]
        lines.append(f"COMMENT={_format_notes(landmarks.select(written))}")
    return "\n".join(lines) + "\n"


def format_nts(cohort: Mapping[str, Landmarks]) -> str:
    """A row for each case, all with the same landmarks in the same order."""
    count = max(map(len, cohort.values()), default=0)
    lines = [f'" {_format_notes(landmarks)}' for landmarks in cohort.values()]
    lines += [f"1 {len(cohort)}L {3 * count} 0 DIM=3", *map(_quoted, cohort)]
    return "\n".join([*lines, *(row for landmarks in cohort.values() for row in _format_rows(landmarks))]) + "\n"


def _format_rows(landmarks: Landmarks) -> list[str]:
    return [
        " ".join(np.format_float_positional(x, trim="0") for x in position) if present else "NA NA NA"
        for position, present in zip(landmarks.positions, landmarks.present, strict=True)
    ]


def _format_notes(landmarks: Landmarks) -> str:
    def numbers(indices: Sequence[int] | np.ndarray) -> str:
        return ",".join(str(index + 1) for index in indices)

    curves = ";".join(f"{_quoted(c.name)}:{curve_kind(c)}:{numbers(c.indices)}" for c in landmarks.curves)
    names, missing = ",".join(map(_quoted, landmarks.names)), numbers(np.flatnonzero(landmarks.missing))
    return f"{_OURS} frame:LPS unit:mm names:{names} missing:{missing}" + f" curves:{curves}" * bool(curves)


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _notes(comment: str) -> dict[str, str]:
    words = comment.split()
    return {word.partition(":")[0]: word.partition(":")[2] for word in words} if words[:1] == [_OURS] else {}


def _points(numbers: np.ndarray, notes: Mapping[str, str], curves: Sequence[Curve] = ()) -> PointList:
    """With what `_format_notes` wrote, if anything."""
    if not notes:
        return PointList.of([""] * len(numbers), numbers, frame=None, unit=None, curves=curves)
    labels = [unquote(name) for name in notes["names"].split(",")] if notes.get("names") else [""] * len(numbers)
    if len(labels) != len(numbers):
        raise AnatomarkError(f"it has {len(numbers)} points, but its comment names {len(labels)}", "export it again")
    members = {
        number: (unquote(name), kind)
        for name, kind, listed in re.findall(r"([^:;]+):(\w+):([\d,]+)", notes.get("curves", ""))
        for number in listed.split(",")
    }
    missing, serials = set(notes.get("missing", "").split(",")), [str(n + 1) for n in range(len(numbers))]
    absent = [Status.MISSING if serial in missing else Status.UNANNOTATED for serial in serials]
    return PointList.of(
        labels,
        numbers,
        [status if np.isnan(own).all() else Status.PRESENT for status, own in zip(absent, numbers, strict=True)],
        frame=parse_frame(notes["frame"]) if "frame" in notes else None,
        unit=parse_unit(notes["unit"]) if "unit" in notes else None,
        curves=curves_by_name([members.get(serial, ("", "")) for serial in serials]) or curves,
    )


def parse_tps(text: str) -> Cohort:
    """Each specimen's landmarks, curves and outlines by its ID, or else its image's name."""
    specimens: list[_Specimen] = []
    for line, content in enumerate(text.splitlines(), 1):
        key, equals, value = (part.strip() for part in content.partition("="))
        if equals and key.upper() in ("LM", "LM3"):
            specimens.append(_Specimen(line, [_Block(value)]))
        elif key and not specimens:
            raise AnatomarkError(f"line {line} comes before LM3=, with which a 3D TPS file starts", "remove it")
        elif equals and key.upper() == "POINTS":
            section = [word for word in specimens[-1].fields if word in ("CURVES", "OUTLINES")][-1:]
            specimens[-1].blocks.append(_Block(value, closed=section == ["OUTLINES"]))
        elif equals:
            specimens[-1].fields[key.upper()] = value
        elif key and "VARIABLES" not in specimens[-1].fields:
            specimens[-1].blocks[-1].rows.append((line, key.split()))
    if not specimens:
        raise AnatomarkError("it holds no specimen", "a 3D TPS file starts with a line LM3=")
    scaled = any("SCALE" in specimen.fields for specimen in specimens)
    cohort: Cohort = {}
    for specimen in specimens:
        image = PureWindowsPath(specimen.fields.get("IMAGE", "")).name
        notes = _notes(specimen.fields.get("COMMENT", ""))
        case = specimen.fields.get("ID", "")
        # tpsDig numbers its specimens and names only their images.
        case = image if image and (not case or case.isdigit()) else unquote(case) if notes else case
        if case in cohort or (not case and len(specimens) > 1):
            cause = f"the specimen at line {specimen.line} has no ID of its own"
            raise AnatomarkError(cause, "give it a line ID=CASE")
        blocks, curves = [coordinates(block.rows, block.count) for block in specimen.blocks], []
        starts = np.cumsum([len(numbers) for numbers in blocks]).tolist()
        for block, start in zip(specimen.blocks[1:], starts, strict=False):
            curves += [Curve("", tuple(range(start, start + len(block.rows))), block.closed)] * bool(block.rows)
        points = _points(np.vstack(blocks), notes, curves)
        points.numbers[:] *= _scale(specimen, case) if scaled else 1  # only now, since placeholders are not scaled
        cohort[case or None] = points
    return cohort


def _scale(specimen: _Specimen, case: str) -> float:
    stated = specimen.fields.get("SCALE")
    scale = parse_numbers([(specimen.line, [stated or ""])])[0][0]
    if not 0 < scale < 1e9:
        what = f"the SCALE {stated[:40]}" if stated else "an empty SCALE" if stated == "" else "no SCALE, as others do"
        which = f"the specimen {case!r}" if case else "the specimen"
        raise AnatomarkError(f"{which} at line {specimen.line} has {what}", "give a positive one, or 1 for none")
    return scale


def parse_nts(text: str) -> Cohort:
    """An NTSYS matrix with a row for each specimen, or for each landmark of one. IDAV calls it .dta."""
    lines = word_rows(text)
    notes = [own for _, words in lines if words[0] == '"' and (own := _notes(" ".join(words[1:])))]
    lines = [row for row in lines if row[1][0][0] not in "\"'"]
    header = _NTS_HEADER.fullmatch(" ".join(lines[0][1])) if lines else None
    if header is None:
        raise AnatomarkError("it does not start like the NTS matrix '1 20L 90 0 DIM=3'", "export it again")
    height, width, row_labels, column_labels = int(header[1]), int(header[3]), header[2].upper(), header[4]
    if width % 3 or (header[6] or str(width)) != "3":
        cause = f"its points are {header[6]}D" if header[6] not in (None, "3") else "it does not hold triples of DIM=3"
        raise AnatomarkError(cause, "only 3D landmarks can be read")
    words = [(line, word) for line, cells in lines[1:] for word in cells]
    expected = height * (width + bool(row_labels)) + width * bool(column_labels)
    if len(words) != expected or not words:
        cause = f"its header announces {expected:,} labels and numbers, but {len(words):,} follow"
        raise AnatomarkError(cause, "export it again, with no spaces in its labels")
    # Labels come before the numbers (L), or at the beginning (B) or the end (E) of each row.
    leading = height * (row_labels == "L")
    labelled, words = words[:leading], words[leading + width * bool(column_labels) :]
    if row_labels in ("B", "E"):
        each = slice(width * (row_labels == "E"), None, width + 1)
        labelled = words[each]
        del words[each]
    labels = [unquote(word) if notes else word for _, word in labelled] or [""] * height
    numbers = np.reshape(parse_numbers([(line, [word]) for line, word in words]), (height, -1, 3))
    if header[5]:
        numbers[(numbers == parse_numbers([(lines[0][0], [header[5]])])[0][0]).all(axis=2)] = np.nan
    if width == 3 and not notes:
        return {None: PointList.of(labels, numbers[:, 0], frame=None, unit=None)}
    return _by_name(labels, [_points(own, notes[n] if len(notes) == height else {}) for n, own in enumerate(numbers)])


def parse_morphologika(text: str) -> Cohort:
    sections: dict[str, list[Row]] = {}
    rows: list[Row] = []
    for line, words in word_rows(text):
        if title := re.fullmatch(r"\[(\w+)\]", words[0]):
            rows = sections.setdefault(title[1].casefold(), [])
        elif words[0][0] not in "'\"":
            rows.append((line, words))
    sizes = [" ".join(words) for key in ("individuals", "landmarks") for _, words in sections.get(key, [])]
    if len(sizes) != 2 or not all(re.fullmatch(r"[1-9]\d{0,8}", size) for size in sizes):
        raise AnatomarkError("it lacks morphologika's numbers of [individuals] and [landmarks]", "export it again")
    cases, count = map(int, sizes)
    limits.check_count(count, limits.MAX_LANDMARKS, "landmarks")
    numbers = coordinates(sections.get("rawpoints", []), str(cases * count)).reshape(cases, count, 3)
    names = [" ".join(words) for _, words in sections.get("names", [])] or [""] * cases
    return _by_name(names, [_points(own, {}) for own in numbers])


def _by_name(names: Sequence[str], specimens: Sequence[PointList]) -> Cohort:
    if len(set(names)) != len(specimens) or len(names) != len(specimens):
        cause = f"it has {len(specimens)} specimens but {len(set(names) - {''})} different names for them"
        raise AnatomarkError(cause, "name each after its case")
    return {name or None: points for name, points in zip(names, specimens, strict=True)}
