"""Formats that are read but not written: MNI .tag, MITK .mps, elastix, VerSe and nnLandmark."""

import re
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from anatomark.geometry import Status
from anatomark.io.landmarks.points import PointList
from anatomark.io.landmarks.slicer import json_position
from anatomark.io.tables import Row, parse_numbers
from anatomark.runtime.errors import AnatomarkError


def parse_tag(text: str) -> PointList:
    """MNI tag points, which are RAS mm. Of a file for two volumes, the first volume's."""
    lines = [re.findall(r'"[^"]*"|[%#].*|[;=]|[^\s;="%#]+', line) for line in text.splitlines()]
    rows = [(n, [word for word in words if word[0] not in "%#"]) for n, words in enumerate(lines, 1)]
    start = next((n for n, words in rows if [word.casefold() for word in words[:2]] == ["points", "="]), 0)
    volumes = re.search(r"volumes = ([12]) ;", " ".join(w for _, words in rows[:start] for w in words).casefold())
    if volumes is None:
        raise AnatomarkError("it lacks the lines 'Volumes = 1;' and 'Points =' of an MNI tag file; export it again")
    body = [(n, words) for n, words in [(start, rows[start - 1][1][2:]), *rows[start:]] if words]
    if not body or body[-1][1][-1] != ";":
        raise AnatomarkError("its points do not end with ';', so it may be cut short; export it again")
    width, labels, cells = 3 * int(volumes[1]), [], []
    for line, words in body:
        words = [word for word in words if word != ";"]
        if not words:
            continue
        # After the coordinates may come a weight, a structure and a patient, and then a label.
        if len(words) - width not in (0, 1, 3, 4):
            raise AnatomarkError(f"line {line} is not a point of {width} coordinates; export the file again")
        labels.append(words[-1].strip('"') if len(words) - width in (1, 4) else "")
        cells.append((line, words[:3]))
    return PointList.of(labels, parse_numbers(cells), frame="RAS", unit="mm")


def parse_mps(text: str) -> PointList:
    """An MITK point set, labelled by its ids. MITK's world is ITK's: LPS mm."""
    if "<!DOCTYPE" in text:
        raise AnatomarkError("it declares a document type, which no MITK point set does; save it again from MITK")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise AnatomarkError(f"it is not valid XML ({error}); save it again from MITK") from None
    series = root.findall("point_set/time_series[point]") + root.findall("point_set[point]")  # or, of old, no time
    if root.tag != "point_set_file" or len(series) > 1:
        raise AnatomarkError("it is not one MITK point set at one time step; save one point set on its own")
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
        raise AnatomarkError("a point or the geometry lacks a number; save it again from MITK") from None
    labels = [point.findtext("id", "") for point in points]
    found = PointList.of(labels, numbers, [Status.PRESENT] * len(points), frame="LPS", unit="mm")
    return replace(found, labels_are_ids=True)


def is_elastix(text: str) -> bool:
    return bool(re.match(r"\s*(?:(?:point|index)\s+)?\d+[ \t]*[\r\n]|Point\s+\d+\s+;", text, re.IGNORECASE))


def parse_elastix(text: str) -> PointList:
    """An input point file ('point' for LPS mm, 'index' for voxels), or the output points of transformix."""
    frame: str | None = "LPS"
    if "OutputPoint" in text:
        lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
        rows: list[Row] = [(n, line.partition("OutputPoint = [")[2].partition("]")[0].split()) for n, line in lines]
    else:
        rows = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
        head = rows.pop(0)[1]
        if len(head) == 1 and not head[0].isdigit():
            head += rows.pop(0)[1]
        # elastix itself takes a file without the keyword for indices, but other tools write millimetres this way.
        frame = {"point": "LPS", "index": "voxel"}.get(head[0].casefold())
        if head[-1] != str(len(rows)):
            raise AnatomarkError(f"it announces {head[-1][:20]} points but has {len(rows)}; correct that number")
    for line, cells in rows:
        if len(cells) != 3:
            raise AnatomarkError(f"line {line} is a {len(cells)}D point; only 3D landmarks can be read")
    return PointList.of([""] * len(rows), parse_numbers(rows), frame=frame, unit="mm" if frame == "LPS" else None)


def parse_verse(entries: list[Any]) -> PointList:
    """VerSe centroids: voxel indices into the scan turned to the stated direction, labelled by vertebra number."""
    direction = entries[0].get("direction") if entries and isinstance(entries[0], dict) else None
    if not isinstance(direction, list) or not all(isinstance(e, dict) and "label" in e for e in entries[1:]):
        raise AnatomarkError(
            "it is not a VerSe centroid list that starts with its 'direction'; "
            "use the files of VerSe's subject-based release"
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


def parse_voxel_cohort(document: dict[str, Any]) -> dict[str | None, PointList]:
    """nnLandmark's all_landmarks_voxel.json: {case: {landmark: [i, j, k]}}."""
    if not all(isinstance(points, dict) for points in document.values()):
        raise AnatomarkError("it is not of the form {case: {landmark: [i, j, k]}}; write it as nnLandmark does")
    return {
        case: PointList.of(
            list(points),
            [json_position(position) for position in points.values()],
            [Status.PRESENT if position else Status.UNANNOTATED for position in points.values()],
            frame="voxel",
            unit=None,
        )
        for case, points in document.items()
    }
