"""The points and measures that a user asks for on every case, and their tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from anatomark.geometry import Landmarks, Mesh
from anatomark.io.blame import reading
from anatomark.io.landmarks.files import read_landmarks, read_points
from anatomark.io.measures import Measure, read_measures
from anatomark.io.tables import write_table
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.carried import CarriedPoint

POINTS, MEASUREMENTS = "points.csv", "measurements.csv"


@dataclass(frozen=True, eq=False)
class Measuring:
    """What `--points` and `--measure` ask for."""

    points: dict[str, CarriedPoint] = field(default_factory=dict)
    measures: tuple[Measure, ...] = ()

    @classmethod
    def read(
        cls, points: Path | None, measures: Path | None, means: Mapping[str, Mesh], landmarks: Sequence[str]
    ) -> "Measuring":
        """The `points` lie on the `means`. The `measures` may use them and the `landmarks`."""
        placed = read_placed(points, landmarks)
        carried = {}
        if points:
            with reading(points):
                if not means:
                    raise AnatomarkError("there is no mean shape to carry its points", "measure the landmarks instead")
                carried = {name: CarriedPoint.placed(name, position, means) for name, position in placed.items()}
        return cls(carried, read_measures(measures, [*landmarks, *placed]) if measures else ())

    def carry(self, vertices: Mapping[str, np.ndarray], unseen: Mapping[str, np.ndarray]) -> Landmarks:
        """The points on one case's `vertices`, by structure. A point is missing if its structure is, or is unseen."""
        found = dict[str, np.ndarray | None].fromkeys(self.points)
        for name, point in self.points.items():
            if point.structure in vertices and not (
                point.structure in unseen and unseen[point.structure][point.nearest]
            ):
                found[name] = point.on(vertices[point.structure])
        return Landmarks.from_dict(found)

    def measure(self, *sources: Landmarks | None) -> dict[str, float]:
        """Each measure of one case, from its landmarks and its carried points."""
        known = Landmarks.from_dict({name: each[name] for each in sources if each for name in each.names})
        return {measure.name: round(measure.of(known), 6) for measure in self.measures}


def read_placed(path: Path | None, landmarks: Sequence[str]) -> dict[str, np.ndarray]:
    """The points of a `--points` file by name. Like the mean shape's file, it is in LPS mm unless it says otherwise."""
    if path is None:
        return {}
    stated = next(iter(read_points(path).values()))
    points = read_landmarks(path, frame=stated.frame or "LPS", unit=stated.unit or "mm")
    if not points.present.any():
        raise AnatomarkError("it has no points", "place some on the mean shape", file=path)
    placed = {points.names[n]: points.positions[n] for n in np.flatnonzero(points.present)}
    if taken := sorted(placed.keys() & set(landmarks)):
        raise AnatomarkError(f"its point {taken[0]!r} has a landmark's name", "rename it", file=path)
    return placed


def write_measurements(values: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """A row for each case of `values`, which has one at least."""
    write_table(path, ["case", *next(iter(values.values()))], ([case, *own.values()] for case, own in values.items()))
