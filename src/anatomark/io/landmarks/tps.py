"""TPS files, as geomorph and MorphoJ read them.

The format has no place for names, the frame or the reason why a point is absent, so a COMMENT line holds them.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from urllib.parse import quote, unquote

import numpy as np

from anatomark.geometry import Landmarks, Status
from anatomark.io.landmarks.points import PointList, parse_frame, parse_unit
from anatomark.io.tables import Row, parse_numbers
from anatomark.runtime.errors import AnatomarkError

_OURS = "anatomark"


@dataclass
class _Specimen:
    line: int
    count: str
    rows: list[Row] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)


def format_tps(cohort: Mapping[str, Landmarks]) -> str:
    """Every case must have the same landmarks in the same order."""
    lines = []
    for case, landmarks in cohort.items():
        lines.append(f"LM3={len(landmarks)}")
        lines += [
            " ".join(np.format_float_positional(x, trim="0") for x in position) if present else "NA NA NA"
            for position, present in zip(landmarks.positions, landmarks.present, strict=True)
        ]
        names = ",".join(quote(name, safe="", errors="replace") for name in landmarks.names)
        missing = ",".join(str(index + 1) for index in np.flatnonzero(landmarks.missing))
        # Readers look for keywords anywhere in a line, so users' text must not hold an equals sign.
        lines.append("ID=" + re.sub(r"[%=]|[^\S ]|[\x00-\x1f]", lambda found: quote(found[0]), case))
        lines.append("SCALE=1")
        lines.append(f"COMMENT={_OURS} frame:LPS unit:mm names:{names} missing:{missing}")
    return "\n".join(lines) + "\n"


def parse_tps(text: str) -> dict[str | None, PointList]:
    """Each specimen's fixed landmarks by its ID, or else its image's name. Curves and outlines are left out."""
    specimens: list[_Specimen] = []
    for line, content in enumerate(text.splitlines(), 1):
        key, equals, value = (part.strip() for part in content.partition("="))
        if equals and key.upper() in ("LM", "LM3"):
            specimens.append(_Specimen(line, value))
        elif key and not specimens:
            raise AnatomarkError(f"line {line} comes before any line LM3=, with which a 3D TPS file starts; remove it")
        elif equals:
            specimens[-1].fields[key.upper()] = value
        elif key and not specimens[-1].fields.keys() & {"CURVES", "OUTLINES", "VARIABLES"}:
            specimens[-1].rows.append((line, key.split()))
    if not specimens:
        raise AnatomarkError("it holds no specimen; a 3D TPS file starts with a line LM3=")
    cohort: dict[str | None, PointList] = {}
    for specimen in specimens:
        image = PureWindowsPath(specimen.fields.get("IMAGE", "")).name
        case = specimen.fields.get("ID", "")
        # tpsDig numbers its specimens and names only their images.
        case = image if image and (not case or case.isdigit()) else unquote(case) if _notes(specimen) else case
        if case in cohort or (not case and len(specimens) > 1):
            raise AnatomarkError(f"the specimen at line {specimen.line} has no ID of its own; give it a line ID=CASE")
        cohort[case or None] = _points(specimen)
    return cohort


def _notes(specimen: _Specimen) -> dict[str, str]:
    words = specimen.fields.get("COMMENT", "").split()
    return {word.partition(":")[0]: word.partition(":")[2] for word in words} if words[:1] == [_OURS] else {}


def _points(specimen: _Specimen) -> PointList:
    count, notes = len(specimen.rows), _notes(specimen)
    for line, cells in specimen.rows:
        if len(cells) != 3:
            raise AnatomarkError(f"line {line} has {len(cells)} numbers; only 3D landmarks can be read")
    labels = [unquote(name) for name in notes["names"].split(",")] if notes.get("names") else [""] * count
    if specimen.count != str(count) or len(labels) != count:
        raise AnatomarkError(
            f"the specimen at line {specimen.line} has {count} points, which its LM3= or COMMENT= line "
            "contradicts; export the file again"
        )
    numbers = np.reshape(parse_numbers(specimen.rows), (count, 3))
    if not notes:  # other tools' marks for a point that was not placed
        numbers[np.isin(numbers, (-1, 9999, -9999, -999)).all(axis=1) & (np.ptp(numbers, axis=1) == 0)] = np.nan
    scale = parse_numbers([(specimen.line, [specimen.fields.get("SCALE") or "1"])])[0][0]
    if not 0 < scale < 1e9:
        raise AnatomarkError(f"the specimen at line {specimen.line} has the SCALE {scale}; give a positive one")
    missing, blank = set(notes.get("missing", "").split(",")), np.isnan(numbers).all(axis=1)
    return PointList.of(
        labels,
        numbers * scale,
        [Status.MISSING if blank[index] and str(index + 1) in missing else None for index in range(count)],
        frame=parse_frame(notes["frame"]) if "frame" in notes else None,
        unit=parse_unit(notes["unit"]) if "unit" in notes else None,
    )
