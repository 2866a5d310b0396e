"""Named points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from anatomark.runtime.errors import AnatomarkError


class Status(StrEnum):
    PRESENT = "present"
    MISSING = "missing"  # known not to be in the scan
    UNANNOTATED = "unannotated"  # nobody has said where it is, or whether it is there


@dataclass(frozen=True, eq=False)
class Landmarks:
    """`positions` is (n, 3) in LPS mm, and NaN wherever the status is not `PRESENT`.

    >>> Landmarks.from_dict({"tip": (1, 2, 3), "base": None})["tip"].tolist()
    [1.0, 2.0, 3.0]
    """

    names: tuple[str, ...]
    positions: np.ndarray
    status: tuple[Status, ...]

    def __post_init__(self) -> None:
        positions = np.array(self.positions, dtype=float).reshape(-1, 3)
        if not len(self.names) == len(positions) == len(self.status):
            raise AnatomarkError("landmarks need one position and one status for each name")
        positions[~self.present] = np.nan
        if not np.isfinite(positions[self.present]).all():
            raise AnatomarkError("a landmark that is present needs three finite coordinates")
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

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: str) -> np.ndarray | None:
        """The position, or None where the landmark is not present."""
        if name not in self.names:
            raise KeyError(name)
        index = self.names.index(name)
        return self.positions[index] if self.status[index] is Status.PRESENT else None

    def select(self, names: Sequence[str]) -> "Landmarks":
        """These landmarks in this order; one that is not listed here comes out as unannotated."""
        known = dict(zip(self.names, zip(self.positions, self.status, strict=True), strict=True))
        rows = [known.get(name, (np.full(3, np.nan), Status.UNANNOTATED)) for name in names]
        return Landmarks(tuple(names), np.array([row[0] for row in rows]), tuple(row[1] for row in rows))
