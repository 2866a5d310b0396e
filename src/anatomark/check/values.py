"""Labels that are well formed but mean something else: another structure in some cases, or other axes in all."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from anatomark.check.frames import STATED
from anatomark.check.scans import Summary
from anatomark.io.layouts import unnamed
from anatomark.io.problems import Problems, listed

_WHITE = (255, 65535)  # what image editors and thresholds give a mask
_ODD, _BETTER = 6.0, 4.0  # squared usual errors from which a case is odd, and how much better another reading must be
_LEAST_SIZE_ERROR, _LEAST_PLACE_ERROR = 0.15, 0.3  # in logarithms of the volume, and in a structure's radius
_EDGE = 0.1  # standard deviations of a scan's brightness
_MOST_LACKING = 8


def check_values(summaries: Sequence[Summary], structures: Mapping[int, str], problems: Problems) -> bool:
    """Returns whether two values are certainly one structure."""
    cases = [summary for summary in summaries if summary.centres and summary.grid and summary.case.labels_path]
    if len(structures) < 2 or len(cases) < 3:
        return False
    places = np.full((len(cases), len(structures), 3), np.nan)  # from the middle of each scan
    sizes = np.full(places.shape[:2], np.nan)
    for n, case in enumerate(cases):
        assert case.centres and case.grid
        for column, value in enumerate(structures):
            if value in case.centres:
                places[n, column] = case.centres[value] - case.grid.corners.mean(axis=0)
                sizes[n, column] = np.log(case.volumes[value])
    used = np.isfinite(sizes).any(axis=0)
    values = np.array(list(structures))[used].tolist()
    cohort = _Cohort(places[:, used], sizes[:, used])
    known = len(problems)
    _check_never_together(cohort, values, structures, cases, problems)
    if len(problems) == known:
        _check_slid(cohort, values, structures, cases, problems)
    return any(problem.severity == "error" for problem in problems[known:])


def check_swapped_axes(summaries: Sequence[Summary], problems: Problems) -> None:
    """Labels follow edges in their scan. This holds for each case alone, so it finds a mistake that all share."""
    for summary in summaries:
        contrasts = summary.contrasts
        best = max(contrasts, key=contrasts.__getitem__, default=STATED)
        if best != STATED and summary.case.labels_path and contrasts[best] > max(_EDGE, _BETTER * contrasts[STATED]):
            message = f"its labels follow no edges in the scan, but would with the voxel axes {best} swapped"
            problems.warn(summary.case.labels_path, message, "look at them over the scan, and transpose the array")


class _Cohort:
    """The structures' usual places (n, 3) and sizes (n,), and by how much cases differ from them."""

    def __init__(self, places: np.ndarray, sizes: np.ndarray) -> None:
        self.places, self.sizes, self.has = places, sizes, np.isfinite(sizes)
        self.place, self.size = np.nanmedian(places, axis=0), np.nanmedian(sizes, axis=0)
        self.radius = (np.exp(self.size) * 3 / (4 * np.pi)) ** (1 / 3)
        shifts = np.nanmedian(places - self.place, axis=1)
        misses = np.linalg.norm(places - self.place - shifts[:, None], axis=2)
        least = _LEAST_PLACE_ERROR * self.radius
        self.shift_error = max(np.median(np.linalg.norm(shifts, axis=1)), np.median(least))
        self.place_error = np.maximum(np.nanmedian(misses, axis=0), least)
        self.size_error = np.maximum(1.5 * np.nanmedian(np.abs(sizes - self.size), axis=0), _LEAST_SIZE_ERROR)

    def misfit(self, case: int, meant: np.ndarray) -> np.ndarray:
        """In squared usual errors, for each of the case's structures if they are those of the columns `meant`."""
        own = self.has[case]
        offsets = self.places[case, own] - self.place[meant]
        shift = np.median(offsets, axis=0)
        return (
            (np.linalg.norm(offsets - shift, axis=1) / self.place_error[meant]) ** 2
            + ((self.sizes[case, own] - self.size[meant]) / self.size_error[meant]) ** 2
            + (np.linalg.norm(shift) / self.shift_error) ** 2 / len(meant)
        )


def _check_never_together(
    cohort: _Cohort, values: list[int], names: Mapping[int, str], cases: list[Summary], problems: Problems
) -> None:
    together = cohort.has.T.astype(int) @ cohort.has
    for one, other in combinations(range(len(values)), 2):
        if together[one, other]:
            continue
        low, high = sorted((values[one], values[other]))
        near = bool(np.linalg.norm(cohort.place[one] - cohort.place[other]) < cohort.radius[one])
        certain = high in _WHITE and names[high] == unnamed(high) and (near or len(values) == 2)
        if certain or (near and abs(cohort.size[one] - cohort.size[other]) < 3 * _LEAST_SIZE_ERROR):
            rarer = min((one, other), key=lambda column: cohort.has[:, column].sum())
            having = [case.case for case, has in zip(cases, cohort.has[:, rarer], strict=True) if has]
            assert having[0].labels_path
            message = (
                f"no case has both {_describe(low, names)} and {_describe(high, names)}, so they seem to be one "
                f"structure; {listed(case.name for case in having)} have {_describe(values[rarer], names)}"
            )
            problems.add(certain, having[0].labels_path, message, "use the same value or name in every case")


def _check_slid(
    cohort: _Cohort, values: list[int], names: Mapping[int, str], cases: list[Summary], problems: Problems
) -> None:
    """Where a structure is left out, programs that number segments in their order give the next ones its value."""
    usual = cohort.has.mean(axis=0) > 0.5
    for n, case in enumerate(cases):
        own, lacking = np.flatnonzero(cohort.has[n]), np.flatnonzero(usual & ~cohort.has[n])
        if not len(lacking):
            continue
        stated = cohort.misfit(n, own)
        meant = min(_other_readings(own, lacking[:_MOST_LACKING]), key=lambda other: cohort.misfit(n, other).sum())
        moved, misfit = meant != own, cohort.misfit(n, meant)
        if stated[moved].mean() > max(_ODD, _BETTER * misfit[moved].mean()) and misfit[moved].mean() < 2 * _ODD:
            one, other = (_describe(values[columns[moved][0]], names) for columns in (own, meant))
            more = f", and {moved.sum() - 1} more likewise" if moved.sum() > 1 else ""
            assert case.case.labels_path
            message = f"its {one} lies where the other cases have {other}{more}"
            problems.warn(case.case.labels_path, message, "check that no value slid where a structure was left out")


def _other_readings(own: np.ndarray, lacking: np.ndarray) -> Iterator[np.ndarray]:
    """One structure taken for a lacking one, or a run of them each taken for its neighbour towards that."""
    for free in lacking:
        order = np.sort(np.r_[own, free])
        for n in range(len(own)):
            yield np.where(np.arange(len(own)) == n, free, own)
            yield order[order != own[n]]


def _describe(value: int, names: Mapping[int, str]) -> str:
    return f"label {value}" if names[value] == unnamed(value) else f"{names[value]!r} (label {value})"
