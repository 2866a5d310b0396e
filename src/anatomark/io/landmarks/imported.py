"""Formats that are read but not written: MNI, MITK, MeshLab, Amira, IDAV, elastix, VerSe and nnLandmark."""

import re
from dataclasses import replace
from itertools import dropwhile, islice, takewhile
from typing import Any
from xml.etree import ElementTree

import numpy as np

from anatomark.geometry import Status
from anatomark.io.landmarks.points import PointList, coordinates, curves_by_name, parse_unit
from anatomark.io.landmarks.slicer import json_position
from anatomark.io.tables import Row, parse_numbers, word_rows
from anatomark.runtime.errors import AnatomarkError


def parse_tag(text: str) -> PointList:
    """MNI tag points, which are RAS mm. Of a file for two volumes, the first volume's."""
    lines = [re.findall(r'"[^"]*"|[%#].*|[;=]|[^\s;="%#]+', line) for line in text.splitlines()]
    rows = [(n, [word for word in words if word[0] not in "%#"]) for n, words in enumerate(lines, 1)]
    start = next((n for n, words in rows if [word.casefold() for word in words[:2]] == ["points", "="]), 0)
    volumes = re.search(r"volumes = ([12]) ;", " ".join(w for _, words in rows[:start] for w in words).casefold())
    if volumes is None:
        raise AnatomarkError("it lacks the lines 'Volumes = 1;' and 'Points =' of an MNI tag file", "export it again")
    body = [(n, words) for n, words in [(start, rows[start - 1][1][2:]), *rows[start:]] if words]
    if not body or body[-1][1][-1] != ";":
        raise AnatomarkError("its points do not end with ';', so it may be cut short", "export it again")
    width, labels, cells = 3 * int(volumes[1]), [], []
    for line, words in body:
        words = [word for word in words if word != ";"]
        if not words:
            continue
        # After the coordinates may come a weight, a structure and a patient, and then a label.
        if len(words) - width not in (0, 1, 3, 4):
            raise AnatomarkError(f"line {line} is not a point of {width} coordinates", "export the file again")
        labels.append(words[-1].strip('"') if len(words) - width in (1, 4) else "")
        cells.append((line, words[:3]))
    return PointList.of(labels, parse_numbers(cells), frame="RAS", unit="mm", labels_are_kinds=True)


def _parse_xml(text: str) -> ElementTree.Element:
    if re.search(r"<!DOCTYPE(?!\s+\w+\s*>)", text):  # its entities could expand without end
        raise AnatomarkError("it defines a document type, which no landmark file does", "export it again")
    try:
        return ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise AnatomarkError(f"it is not valid XML ({error})", "export it again") from None


def parse_mps(text: str) -> PointList:
    """An MITK point set, labelled by its ids. MITK's world is ITK's: LPS mm."""
    root = _parse_xml(text)
    series = root.findall("point_set/time_series[point]") + root.findall("point_set[point]")  # or, of old, no time
    if root.tag != "point_set_file" or len(series) > 1:
        raise AnatomarkError("it is not one MITK point set at one time step", "save one point set on its own")
    steps = series[0] if series else root
    points, matrix, offset = steps.findall("point"), steps.find("*/IndexToWorld"), steps.find("*/Offset")
    try:
        numbers = np.reshape([[float(point.findtext(axis, "")) for axis in "xyz"] for point in points], (-1, 3))
        with np.errstate(all="ignore"):
            if matrix is not None:
                numbers = numbers @ [[float(matrix.get(f"m_{i}_{j}", "")) for i in range(3)] for j in range(3)]
            if offset is not None:
                numbers = numbers + np.array([float(offset.get(axis, "")) for axis in "xyz"])
    except ValueError:
        raise AnatomarkError("a point or the geometry lacks a number", "save it again from MITK") from None
    labels = [point.findtext("id", "") for point in points]
    found = PointList.of(labels, numbers, [Status.PRESENT] * len(points), frame="LPS", unit="mm")
    return replace(found, labels_are_ids=True)


def parse_picked_points(text: str) -> PointList:
    """MeshLab's .pp. A point that is not active has not been placed."""
    root = _parse_xml(text)
    if root.tag != "PickedPoints":
        raise AnatomarkError("it is not a list of MeshLab's picked points", "save it again from MeshLab")
    points = root.findall("point")
    try:
        numbers = [[float(point.get(axis, "").replace(",", ".")) for axis in "xyz"] for point in points]
    except ValueError:
        raise AnatomarkError("a point lacks a number", "save it again from MeshLab") from None
    status = [Status.UNANNOTATED if point.get("active") == "0" else None for point in points]
    return PointList.of([point.get("name", "") for point in points], numbers, status, frame=None, unit=None)


def parse_amira(text: str) -> PointList:
    """A landmark set of Amira or Avizo."""
    count = re.search(r"define\s+Markers\s+(\d+)", text)
    blocks = re.findall(r"Markers\s*\{\s*float\[3\]\s+Coordinates\d*\s*\}[\s=]*(@\d+)", text)
    if count is None or len(blocks) != 1:
        raise AnatomarkError(f"it holds {len(blocks)} sets of Amira landmarks", "export one set, as landmarkAscii")
    data = dropwhile(lambda row: row[1] != blocks, word_rows(text))
    rows = list(takewhile(lambda row: not row[1][0].startswith("@"), islice(data, 1, None)))
    unit = re.search(r'Units\s*\{\s*Coordinates\s+"([^"]+)"', text)
    numbers = coordinates(rows, count[1])
    return PointList.of([""] * len(rows), numbers, frame=None, unit=parse_unit(unit[1]) if unit else None)


def parse_idav(text: str) -> PointList:
    """The .pts of IDAV's Landmark Editor: S000 is a single point, C000-000 is on a curve and P000-000 on a patch."""
    _, (_, count), *rows = word_rows(text)
    labels = [cells[0] for _, cells in rows]
    numbers = coordinates([(line, cells[1:]) for line, cells in rows], count[0])
    groups = [found[1] if (found := re.fullmatch(r"([CP]\d+)-\d+", label)) else "" for label in labels]
    curves = curves_by_name([(group, "patch" if group.startswith("P") else "open") for group in groups])
    return PointList.of(labels, numbers, frame=None, unit=None, curves=curves)


def parse_elastix(text: str) -> PointList:
    """An input point file ('point' for LPS mm, 'index' for voxels), or the output points of transformix."""
    frame: str | None = "LPS"
    count = None
    if "OutputPoint" in text:
        lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
        rows: list[Row] = [(n, line.partition("OutputPoint = [")[2].partition("]")[0].split()) for n, line in lines]
    else:
        rows = word_rows(text)
        head = rows.pop(0)[1]
        if len(head) == 1 and not head[0].isdigit():
            head += rows.pop(0)[1]
        # elastix itself takes a file without the keyword for indices, but other tools write millimetres this way.
        frame = {"point": "LPS", "index": "voxel"}.get(head[0].casefold())
        count = head[-1]
    return PointList.of([""] * len(rows), coordinates(rows, count), frame=frame, unit="mm" if frame == "LPS" else None)


def parse_verse(entries: list[Any]) -> PointList:
    """VerSe centroids: voxel indices into the scan turned to the stated direction, labelled by vertebra number."""
    direction = entries[0].get("direction") if entries and isinstance(entries[0], dict) else None
    if not isinstance(direction, list) or not all(isinstance(e, dict) and "label" in e for e in entries[1:]):
        raise AnatomarkError(
            "it is not a VerSe centroid list that starts with its 'direction'",
            "use the files of VerSe's subject-based release",
        )
    positions = [[entry.get(axis) for axis in "XYZ"] for entry in entries[1:]]
    return PointList.of(
        [str(entry["label"]) for entry in entries[1:]],
        [json_position(position) for position in positions],
        [None if all(x != x for x in position) else Status.PRESENT for position in positions],  # NaN: not placed
        frame="voxel",
        unit=None,
        axes="".join(map(str, direction)).upper(),
    )


def _unless_damaged(position: object) -> Status | None:
    """What is neither empty nor three numbers counts as present, and so is refused."""
    return Status.PRESENT if position and np.isnan(json_position(position)).all() else None


def parse_voxel_cohort(document: dict[str, Any]) -> dict[str | None, PointList]:
    """nnLandmark's all_landmarks_voxel.json: {case: {landmark: [i, j, k]}}."""
    if not all(isinstance(points, dict) for points in document.values()):
        raise AnatomarkError("it is not of the form {case: {landmark: [i, j, k]}}", "write it as nnLandmark does")
    return {
        case: PointList.of(
            list(points),
            [json_position(position) for position in points.values()],
            [_unless_damaged(position) for position in points.values()],
            frame="voxel",
            unit=None,
        )
        for case, points in document.items()
    }
