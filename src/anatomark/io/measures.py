"""Named distances and angles between landmarks, and the file that defines them."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anatomark.geometry import Landmarks
from anatomark.io.blame import reading
from anatomark.io.problems import listed
from anatomark.io.tables import column_key, read_text, split_rows
from anatomark.runtime.errors import AnatomarkError

_POINTS = {"distance": (2,), "angle": (3, 4), "plane": (4,), "height": (4,)}
_EXAMPLE = "write each row like 'length,distance,tip,base'"


@dataclass(frozen=True)
class Measure:
    """A `distance` between two `points`; an `angle` at the second of three, or between the lines of two pairs; or the
    first point's distance from the `plane` through three more, which as a `height` has the sign of the right-hand rule.
    """

    name: str
    kind: str
    points: tuple[str, ...]

    def of(self, landmarks: Landmarks) -> float:
        """In mm or degrees; NaN if a point is not present, or the points fix no line or plane."""
        a, b, *rest = landmarks.select(self.points).positions
        if self.kind == "distance":
            return float(np.linalg.norm(a - b))
        if self.kind == "angle":
            one, other = (a - b, rest[0] - b) if len(rest) == 1 else (b - a, rest[1] - rest[0])
            angle = np.arctan2(np.linalg.norm(np.cross(one, other)), one @ other)
            return float(np.degrees(angle)) if one.any() and other.any() else np.nan
        normal = np.cross(rest[0] - b, rest[1] - b)
        height = float((a - b) @ normal / np.linalg.norm(normal)) if normal.any() else np.nan
        return height if self.kind == "height" else abs(height)


def read_measures(path: Path, points: Collection[str]) -> tuple[Measure, ...]:
    """A table with a row for each measure: its name, its kind, and its points, which are among `points`."""
    measures: dict[str, Measure] = {}
    with reading(path):
        text = "\n".join("" if line.startswith("#") else line for line in read_text(path).splitlines())
        for count, (line, cells) in enumerate(split_rows(text, max(",;\t", key=text.count))):
            name, kind, *used = [*cells, ""]
            if not count and column_key(kind) in ("kind", "type"):
                continue
            measure = Measure(name, column_key(kind), tuple(filter(None, used)))
            if not name or name in measures or column_key(name) == "case":
                raise AnatomarkError(f"line {line}: the name {name!r} is empty or taken", "give it one of its own")
            _check(measure, line, points)
            measures[name] = measure
        if not measures:
            raise AnatomarkError("it defines no measure", _EXAMPLE)
    return tuple(measures.values())


def _check(measure: Measure, line: int, points: Collection[str]) -> None:
    if measure.kind not in _POINTS:
        raise AnatomarkError(f"line {line}: its second cell is none of the kinds {', '.join(_POINTS)}", _EXAMPLE)
    if len(measure.points) not in _POINTS[measure.kind]:
        counts = " or ".join(map(str, _POINTS[measure.kind]))
        raise AnatomarkError(f"line {line}: the kind {measure.kind} takes {counts} points", "give each its own cell")
    for name in measure.points:
        if name not in points:
            choices = difflib.get_close_matches(name, points) or points
            mend = f"choose from {listed(choices)}" if choices else "place it on the mean shape, and give --points"
            raise AnatomarkError(f"line {line}: there is no landmark or point {name!r}", mend)
