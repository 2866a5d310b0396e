"""3D Slicer's markups: .mrk.json and .fcsv."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from anatomark.geometry import Curve, Landmarks, Status
from anatomark.io.landmarks.points import CURVE_KINDS, PointList, parse_frame, parse_unit
from anatomark.io.tables import Row, as_text, parse_numbers, split_rows
from anatomark.runtime.errors import AnatomarkError

SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
# In the order of the numbers that .fcsv gives them. A preview is a point that still follows the mouse.
POSITION_STATUS = {
    "undefined": Status.UNANNOTATED,
    "preview": Status.UNANNOTATED,
    "defined": Status.PRESENT,
    "missing": Status.MISSING,
}
NUMBERED = re.compile(r"(.*)-(\d{1,9})", re.DOTALL)  # the list's name and a counter

_CURVE_TYPES = {"Curve": "open", "ClosedCurve": "closed", "GridSurface": "patch"}
_PATCH = " (patch)"  # ends the name of a point list that is one, as Slicer itself has no such type
_WORD = {Status.UNANNOTATED: "undefined", Status.PRESENT: "defined", Status.MISSING: "missing"}
_BY_CODE = {str(code): status for code, status in enumerate(POSITION_STATUS.values())}
_CODE = {status: list(POSITION_STATUS).index(word) for status, word in _WORD.items()}
_FRAME_CODES = {"0": "RAS", "1": "LPS", "2": "voxel"}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SLICER3_COLUMNS = "label,x,y,z,sel,vis"
_STATUS_COLUMN = 14  # Slicer adds it, and one more, without listing them in the header
_STATUS_SINCE = [4, 13]
_NOWHERE = [float("nan")] * 3


def parse_markups(document: dict[str, Any], name: str = "") -> PointList:
    """The point list, curves and patches of a .mrk.json document. `name` is for a markup that has none.

    Rulers and boxes beside them are left out.
    """
    markups = [markup for markup in _objects(document, "markups") if _objects(markup, "controlPoints")]
    used = [markup for markup in markups if _type(markup) in ("Fiducial", *_CURVE_TYPES)] or markups or [{}]
    points = PointList.joined([_markup(markup, name if len(used) == 1 else "") for markup in used])
    others = dict.fromkeys(_type(markup) for markup in markups if not any(markup is own for own in used))
    unused = ((f"its markup of the type {kind[:40]!r} is not read", "use points or a curve") for kind in others)
    return replace(points, unused=(*points.unused, *unused))


def _type(markup: dict[str, Any]) -> str:
    return str(markup.get("type", "Fiducial"))


def _markup(markup: dict[str, Any], name: str) -> PointList:
    if _type(markup) in ("ROI", "Plane"):
        raise AnatomarkError(f"it holds a markup of the type {_type(markup)}, not landmarks", "save a point list")
    unit = markup.get("coordinateUnits", "mm")
    points = _objects(markup, "controlPoints")
    labels = ["" if point.get("label") is None else str(point["label"]) for point in points]
    name, curves = str(markup.get("name") or name or list_name(labels) or ""), []
    if points and (kind := "patch" if name.endswith(_PATCH) else _CURVE_TYPES.get(_type(markup))):
        curves = [Curve(name.removesuffix(_PATCH), tuple(range(len(points))), *CURVE_KINDS[kind])]
    return PointList.of(
        labels,
        [json_position(point.get("position")) for point in points],
        [_status(point) for point in points],
        frame=parse_frame(str(markup.get("coordinateSystem", "LPS"))),
        unit=parse_unit(str(unit[0] if isinstance(unit, list) and unit else unit)),
        curves=curves,
    )


def list_name(labels: Sequence[str]) -> str | None:
    """'F' for the labels that Slicer makes up: F-1, F-2 and so on. None for any others."""
    names = {found[1] if (found := NUMBERED.fullmatch(label)) else None for label in labels}
    return names.pop() if len(names) == 1 else None


def json_position(value: object) -> list[float]:
    """Three numbers from JSON, or three NaN for anything else."""
    if isinstance(value, list) and len(value) == 3 and all(type(x) in (int, float) and abs(x) < 1e300 for x in value):
        return value
    return _NOWHERE


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    children = parent.get(key, [])
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise AnatomarkError(f"its {key!r} is not a list of objects", "save it again from Slicer")
    return children


def _status(point: dict[str, Any]) -> Status:
    word = str(point.get("positionStatus", "defined" if point.get("position") else "undefined")).strip().casefold()
    if word not in POSITION_STATUS:
        raise AnatomarkError(f"the positionStatus {word[:40]!r} is not known", "use defined, missing or undefined")
    return POSITION_STATUS[word]


def format_markups(landmarks: Landmarks, descriptions: Mapping[str, str]) -> str:
    points = [
        {
            "id": str(index + 1),
            "label": name,
            "description": descriptions.get(name, ""),
            "associatedNodeID": "",
            **({"position": landmarks.positions[index].tolist()} if status is Status.PRESENT else {}),
            "orientation": [-1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 1.0],
            "selected": True,
            "locked": False,
            "visibility": True,
            "positionStatus": _WORD[status],
        }
        for index, (name, status) in enumerate(zip(landmarks.names, landmarks.status, strict=True))
    ]
    fixed = list(compress(points, landmarks.fixed))
    markups = [_format_markup({"type": "Fiducial"}, fixed)] if fixed or not points else []
    for curve in landmarks.curves:
        kind = "Fiducial" if curve.patch else "ClosedCurve" if curve.closed else "Curve"
        head = {"type": kind, "name": curve.name + _PATCH * curve.patch}
        markups.append(_format_markup(head, [points[index] for index in curve.indices]))
    return json.dumps({"@schema": SCHEMA, "markups": markups}, indent=4, ensure_ascii=False) + "\n"


def _format_markup(head: dict[str, Any], points: list[dict[str, Any]]) -> dict[str, Any]:
    return head | {
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "locked": False,
        "fixedNumberOfControlPoints": False,
        "labelFormat": "%N-%d",
        "lastUsedControlPointNumber": len(points),
        "controlPoints": points,
        "measurements": [],
    }


def parse_fcsv(text: str) -> PointList:
    """Any version of .fcsv. Slicer 3 wrote RAS; later ones differ in what they take a file without a frame for."""
    if "\n" in text:
        text = text.replace("\r", "")  # Slicer copies a stray one into the middle of a row
    # A spreadsheet may have saved the rows with another separator, which shows before the first number.
    separator = re.search(r'^[^#,;\t\n]*([,;\t]) *"?[-+\u2212]?[\d.]', text, re.MULTILINE)
    delimiter = separator[1] if separator else ","
    header: dict[str, str] = {}
    rows: list[Row] = []
    padding = 0  # a spreadsheet pads the header to the width of any columns that were added
    for line, cells in split_rows(text, delimiter):
        if cells[0].startswith("#"):
            key, _, value = ",".join(cells).lstrip("#").partition("=")
            header[key.replace(" ", "").casefold()] = value.strip(" ,;\t").casefold()
            padding = max(padding, len(cells))
        elif len(cells) == 1 or any(cells[1:]):  # a spreadsheet's title is one cell in a padded row
            rows.append((line, cells))
    modern = "markupsfiducialfileversion" in header or any(len(cells) > 11 for _, cells in rows)
    columns = re.split(r"\s*[,;\t]\s*", header.get("columns", _COLUMNS if modern else _SLICER3_COLUMNS))
    if not {"x", "y", "z"} <= set(columns) or not (header or rows):
        raise AnatomarkError("it has no columns x, y and z", "save it again from Slicer")
    used = [columns.index(column) for column in ("x", "y", "z", "label") if column in columns]
    for line, cells in rows:
        if len(cells) <= max(used) or any(cells[max(padding, _STATUS_COLUMN + 2 if modern else len(columns)) :]):
            raise AnatomarkError(
                f"line {line} has {len(cells)} cells for {len(columns)} columns", "save it from Slicer"
            )
    from_slicer = "columns" in header or any(key.startswith(("markups", "fiduciallist")) for key in header)
    frame = header.get("coordinatesystem", "RAS" if from_slicer and not modern else None)
    version = [int(part) for part in re.findall(r"\d{1,9}", header.get("markupsfiducialfileversion", ""))]
    has_status = len(columns) <= _STATUS_COLUMN and (version or _STATUS_SINCE) >= _STATUS_SINCE
    return PointList.of(
        [cells[used[3]] if len(used) > 3 else "" for _, cells in rows],
        parse_numbers([(line, [cells[index] for index in used[:3]]) for line, cells in rows], delimiter),
        [_fcsv_status(row) for row in rows] if has_status else None,
        frame=None if frame is None else parse_frame(_FRAME_CODES.get(frame, frame)),
        unit="mm",
        lines=[line for line, _ in rows],
    )


def _fcsv_status(row: Row) -> Status | None:
    line, cells = row
    code = cells[_STATUS_COLUMN].removesuffix(".0") if len(cells) > _STATUS_COLUMN else ""
    if code and code not in _BY_CODE:
        raise AnatomarkError(f"line {line}: {code[:40]!r} is not a position status", "save the file again from Slicer")
    return _BY_CODE.get(code)


def format_fcsv(landmarks: Landmarks, descriptions: Mapping[str, str]) -> str:
    lines = io.StringIO()
    lines.write(f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {_COLUMNS}\n")
    writer = csv.writer(lines, lineterminator="\n")
    for index, (name, status) in enumerate(zip(landmarks.names, landmarks.status, strict=True)):
        # Slicer needs numbers even for a point that is not placed.
        position = landmarks.positions[index].tolist() if status is Status.PRESENT else [0, 0, 0]
        # Slicer reads a line at a time, whatever the quotes say.
        texts = [as_text(re.sub(r"[\r\n]+", " ", text)) for text in (name, descriptions.get(name, ""))]
        writer.writerow([index + 1, *position, 0, 0, 0, 1, 1, 1, 0, *texts, "", _CODE[status], 0])
    return lines.getvalue()
