"""Faults that only surfaces have, and what must be set aside before their landmarks are compared."""

from collections.abc import Mapping, Sequence

import numpy as np

from anatomark.check import frames
from anatomark.check.constellations import MIRROR, median
from anatomark.check.scans import Summary
from anatomark.geometry.transforms import Similarity
from anatomark.io.landmarks.files import which_case
from anatomark.io.landmarks.points import PointList
from anatomark.io.problems import Problems, listed
from anatomark.landmarks.surfaces.search import is_symmetric

_ON, _OFF = 0.007, 0.02  # from the surface, in sides of a square with its area


def check_surfaces(summaries: Sequence[Summary], points: Mapping[str, PointList], problems: Problems) -> None:
    for case in (summary.case for summary in summaries if summary.cloud):
        if path := case.labels_path or next(iter(case.mesh_paths.values()), None):
            problems.error(path, "its specimen is a surface, on which only landmarks are learnt", "move it away")
    placed = [summary for summary in summaries if summary.heights]
    usually_on = median(np.array([s.heights[frames.STATED] for s in placed])) < _ON if placed else False
    for summary in placed:
        case, heights = summary.case, summary.heights
        assert case.landmarks is not None and case.landmarks_path is not None
        path, where = case.landmarks_path, which_case(case.landmarks_path, case.name)
        middles = {reading: np.nanmedian(own) for reading, own in heights.items()}
        best = min(middles, key=middles.__getitem__)
        if middles[best] < min(_ON, middles[frames.STATED] / 5) and middles[frames.STATED] > _ON:
            other = frames.describe(best, points[case.name])
            message = f"{where}its landmarks lie off the surface, but would lie on it if read as {other}"
            problems.add(case.landmarks.present.sum() > 2, path, message, frames.mend(best, points[case.name]))
        elif (off := usually_on & (heights[frames.STATED] > _OFF)).any():
            names = listed(case.landmarks.names[n] for n in np.flatnonzero(off))
            message = f"{where}it has {names} off the surface, where the other cases have them on it"
            mend = "check that the file is this specimen's, and mark landmarks on broken-off parts as missing"
            problems.add(off.sum() > max(2, case.landmarks.present.sum() / 2), path, message, mend)


def at_one_size_and_side(points: np.ndarray, specimen: Summary) -> np.ndarray:
    """The cases' `points` (cases, n, 3), as large as the first fullest case's and, if the anatomy has one, of its side.

    Landmarks of a symmetric `specimen` stay as they are, since there a mirror image means that names are swapped.
    """
    assert specimen.cloud is not None
    usual = points[np.isfinite(points[..., 0]).sum(axis=1).argmax()]
    sides, points = [1] if is_symmetric(specimen.cloud) else [1, MIRROR], points.copy()
    for own in points:
        known = np.isfinite(own + usual)[:, 0]
        if known.sum() >= 3:
            own *= np.sqrt(usual[known].var(axis=0).sum() / own[known].var(axis=0).sum())
            options = [own[known] * side for side in sides]
            misses = [np.sum((Similarity.fit(each, usual[known]).apply(each) - usual[known]) ** 2) for each in options]
            own *= sides[np.argmin(misses)]
    return points
