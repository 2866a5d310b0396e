"""Named points, and the curves of semilandmarks among them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import stored

_FINE_STEPS = 32  # straight steps for each point, over which a spline's length is summed


class Status(StrEnum):
    PRESENT = "present"
    MISSING = "missing"  # known not to be in the scan
    UNANNOTATED = "unannotated"  # nobody has said where it is, or whether it is there


@stored("curve")
@dataclass(frozen=True)
class Curve:
    """Semilandmarks: `indices` into the landmarks, in their order along the curve. No point is in two curves.

    A `closed` curve runs from its last point back to its first. The points of a `patch` cover a piece of surface, and
    no line runs through them.
    """

    name: str
    indices: tuple[int, ...]
    closed: bool = False
    patch: bool = False


@dataclass(frozen=True, eq=False)
class Landmarks:
    """`positions` is (n, 3) in LPS mm, and NaN wherever the status is not `PRESENT`. It includes the `curves`' points.

    >>> Landmarks.from_dict({"tip": (1, 2, 3), "base": None})["tip"].tolist()
    [1.0, 2.0, 3.0]
    """

    names: tuple[str, ...]
    positions: np.ndarray
    status: tuple[Status, ...]
    curves: tuple[Curve, ...] = ()

    def __post_init__(self) -> None:
        positions = np.array(self.positions, dtype=float).reshape(-1, 3)
        if not len(self.names) == len(positions) == len(self.status):
            raise AnatomarkError("landmarks need one position and one status for each name")
        positions[~self.present] = np.nan
        if not np.isfinite(positions[self.present]).all():
            raise AnatomarkError("a landmark that is present needs three finite coordinates")
        on_curves = [index for curve in self.curves for index in curve.indices]
        if len(set(on_curves).intersection(range(len(self)))) < len(on_curves):
            raise AnatomarkError("each point of a curve must be one of the landmarks, and in no other curve")
        object.__setattr__(self, "positions", positions)

    @classmethod
    def from_dict(cls, points: Mapping[str, Sequence[float] | np.ndarray | None]) -> "Landmarks":
        """None marks a landmark as missing."""
        positions = np.array([[np.nan] * 3 if p is None else p for p in points.values()], dtype=float)
        return cls(
            tuple(points), positions, tuple(Status.MISSING if p is None else Status.PRESENT for p in points.values())
        )

    @property
    def present(self) -> np.ndarray:
        return np.array([s is Status.PRESENT for s in self.status], dtype=bool)

    @property
    def missing(self) -> np.ndarray:
        return np.array([s is Status.MISSING for s in self.status], dtype=bool)

    @property
    def fixed(self) -> np.ndarray:
        """(n,) whether each point is on no curve or patch."""
        return np.isin(np.arange(len(self)), off_curves(len(self), self.curves))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: str) -> np.ndarray | None:
        """The position, or None where the landmark is not present."""
        if name not in self.names:
            raise KeyError(name)
        index = self.names.index(name)
        return self.positions[index] if self.status[index] is Status.PRESENT else None

    def select(self, names: Sequence[str]) -> "Landmarks":
        """These landmarks in this order, and the curves that stay whole. One not listed here comes out unannotated."""
        known = {name: row for row, name in enumerate(self.names)}
        rows, status = [known.get(name, -1) for name in names], (*self.status, Status.UNANNOTATED)
        positions = np.vstack([self.positions, np.full(3, np.nan)])[rows]
        places = {name: place for place, name in enumerate(names)}
        curves = tuple(
            replace(curve, indices=tuple(places[self.names[index]] for index in curve.indices))
            for curve in self.curves
            if all(self.names[index] in places for index in curve.indices)
        )
        return Landmarks(tuple(names), positions, tuple(status[row] for row in rows), curves)

    def with_curves_of(self, source: "Landmarks", pairs: Iterable[tuple[Curve, Curve]]) -> "Landmarks":
        """These landmarks, with the second curve of each pair spread evenly along the first, which is `source`'s.

        A curve with a gap has no known length. So it is passed over, unless it is missing as a whole.
        """
        positions, status = self.positions.copy(), np.array(self.status, dtype=object)
        for theirs, ours in pairs:
            given, wanted = list(theirs.indices), list(ours.indices)
            if source.present[given].all() and len(given) > 1:
                positions[wanted] = evenly_along(source.positions[given], len(wanted), closed=ours.closed)
                status[wanted] = Status.PRESENT
            elif source.missing[given].all():
                status[wanted] = Status.MISSING
        return replace(self, positions=positions, status=tuple(map(Status, status)))


def off_curves(count: int, curves: Iterable[Curve]) -> list[int]:
    """The indices of the fixed landmarks among `count` points."""
    return sorted(set(range(count)).difference(*(curve.indices for curve in curves)))


def evenly_along(points: np.ndarray, count: int, *, closed: bool = False) -> np.ndarray:
    """`count` points at equal distances along the cubic spline through `points` (n, 3), starting at the first.

    >>> evenly_along(np.array([[0.0, 0, 0], [1, 0, 0], [6, 0, 0]]), 4)[:, 0].round(6).tolist()
    [0.0, 2.0, 4.0, 6.0]
    """
    from scipy.interpolate import CubicSpline

    def travelled(path: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])

    path = np.vstack([points, points[:1]]) if closed else points
    knots, kept = np.unique(travelled(path), return_index=True)  # a double click leaves one point twice
    if len(knots) < 2:
        return np.repeat(points[:1], count, axis=0)
    kept[-1] = len(path) - 1
    spline = CubicSpline(knots, path[kept], bc_type="periodic" if closed else "natural")
    fine = np.linspace(0, knots[-1], _FINE_STEPS * max(count, len(knots)))
    lengths = travelled(spline(fine))
    return spline(np.interp(np.linspace(0, lengths[-1], count, endpoint=not closed), lengths, fine))
