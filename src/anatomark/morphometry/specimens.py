"""A cohort's corresponding points, before any statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from anatomark.geometry import Curve
from anatomark.io.cases import Dataset
from anatomark.io.problems import Remark, called, listed
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.correspondence import Match
from anatomark.shapes.model import fixes_pose

LANDMARKS, TOGETHER = "landmarks", "together"
NO_FACES = np.empty((0, 3), np.int32)
_FEWEST_HAVING = 2  # cases with a landmark, for it to have any variation


@dataclass(frozen=True, eq=False)
class Specimens:
    """The `points` (cases, points, 3) of one structure or of the landmarks, where they lie, and NaN where unknown.

    `mirrored` are the cases known so far to be of the other side, and `axes` the cases' anatomical axes, if known.
    The other fields are as in `ProcrustesModel` and `StructureShapes`.
    """

    cases: tuple[str, ...]
    points: np.ndarray
    estimated: np.ndarray
    mirrored: np.ndarray
    faces: np.ndarray = field(default_factory=NO_FACES.copy)
    axes: list[np.ndarray] | None = None
    matches: dict[str, Match] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    curves: tuple[Curve, ...] = ()
    parts: tuple[str, ...] = ()


def landmark_specimens(dataset: Dataset, warnings: list[str], names: Sequence[str] | None = None) -> Specimens | None:
    """The cases whose landmarks fix a pose, with the landmarks `names` or else all that enough cases have."""
    given = {case.name: case.landmarks for case in dataset.cases if case.landmarks is not None}
    if not given:
        return None
    if names is None:
        rare = np.sum([own.present & fixes_pose(own.positions) for own in given.values()], axis=0) < _FEWEST_HAVING
        names = [name for name, out in zip(dataset.landmark_names, rare, strict=True) if not out]
        if names and rare.any():
            left_out = called("landmark", np.array(dataset.landmark_names)[rare].tolist())
            warnings.append(f"fewer than {_FEWEST_HAVING} cases have {left_out}, so the analysis is of the others")
    elif strangers := [name for name in dataset.landmark_names if name not in names]:
        if len(strangers) == len(dataset.landmark_names):
            raise AnatomarkError(f"no landmark is among the model's, {listed(names)}", "name them as it does")
        warnings.append(f"the model lacks {called('landmark', strangers)}, so the analysis is of the others")
    chosen = {case: own.select(names) for case, own in given.items()}
    usable = {case: own for case, own in chosen.items() if fixes_pose(own.positions)}
    if not usable:
        warnings.append("the landmarks are not analysed, as a shape needs three that are not in a line")
        return None
    warnings += [
        Remark.on(case, "it lacks three landmarks to align by, and is left out")
        for case in chosen
        if case not in usable
    ]
    points = np.array([own.positions for own in usable.values()])
    unknown, flipped, curves = np.isnan(points[..., 0]), np.zeros(len(points), bool), next(iter(usable.values())).curves
    return Specimens(tuple(usable), points, unknown, flipped, names=tuple(names), curves=curves)


def joined(parts: Mapping[str, Specimens], warnings: list[str]) -> Specimens:
    """The cases that have all of `parts`, with each one's points after those of the last."""
    every = sorted({case for part in parts.values() for case in part.cases})
    cases = tuple(case for case in every if all(case in part.cases for part in parts.values()))
    rows = [(part, np.isin(part.cases, cases)) for part in parts.values()]
    if not cases:
        raise AnatomarkError(f"no case has all of {listed(parts)}", "name fewer after --together")
    if lacking := sorted(set(every) - set(cases)):
        warnings.append(f"the structures together leave out {called('case', lacking)}, for lack of one of them")
    starts = np.cumsum([0, *(part.points.shape[1] for part in parts.values())]).tolist()
    placed = list(zip(parts.values(), starts, strict=False))
    curves = [replace(c, indices=tuple(n + start for n in c.indices)) for part, start in placed for c in part.curves]
    posed = next((dict(zip(part.cases, part.axes, strict=True)) for part in parts.values() if part.axes), None)
    return Specimens(
        cases,
        np.hstack([part.points[own] for part, own in rows]),
        np.hstack([part.estimated[own] for part, own in rows]),
        np.all([part.mirrored[own] for part, own in rows], axis=0),
        np.vstack([part.faces + start for part, start in placed]),
        [posed[case] for case in cases] if posed else None,
        curves=tuple(curves),
        parts=tuple(parts),
    )
