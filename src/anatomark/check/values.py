"""Label values that mean another structure in some cases."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from anatomark.check.constellations import median
from anatomark.check.scans import Summary
from anatomark.io.layouts import unnamed
from anatomark.io.problems import Problems, listed

_WHITE = (255, 65535)  # what image editors and thresholds give a mask
_ODD, _BETTER = 12.0, 2.0  # misfit by which, and times which, another numbering must be better
_LEAST_ERRORS = np.array([0.15, 0.05, 0.05, 0.05, 0.2])  # of the `traits`
_LEAST_PLACE_ERROR = 0.3  # of a structure's radius
_TAILS = 4  # degrees of freedom of the errors' distribution, as disease makes single traits far from usual


class Cohort:
    """The structures' usual `place` (n, 3) from the middle of a scan, their `usual` traits, and how these vary."""

    def __init__(self, summaries: Sequence[Summary], names: Mapping[int, str]) -> None:
        """Each of the `summaries` has some of the structures `names`, and each of those is in some."""
        self.names, self.cases = names, [summary.case.name for summary in summaries]
        self.paths = [path for summary in summaries if (path := summary.case.labels_path)]
        nowhere, unknown = np.full(3, np.nan), np.full(len(_LEAST_ERRORS), np.nan)
        self.centres = np.array([[(s.centres or {}).get(value, nowhere) for value in names] for s in summaries])
        self.traits = np.array([[s.traits.get(value, unknown) for value in names] for s in summaries])
        self.has = np.isfinite(self.centres[..., 0])
        self.places = self.centres - np.array([summary.middle for summary in summaries])[:, None]
        self.place, self.usual = median(self.places), median(self.traits)
        self.radius = (np.exp(self.usual[:, 0]) * 3 / (4 * np.pi)) ** (1 / 3)
        shifts = np.nanmedian(self.places - self.place, axis=1)
        misses = np.linalg.norm(self.places - self.place - shifts[:, None], axis=2)
        least = _LEAST_PLACE_ERROR * self.radius
        self.shift_error = max(np.median(np.linalg.norm(shifts, axis=1)), np.median(least))
        self.place_error = np.maximum(median(misses), least)
        self.errors = np.fmax(1.5 * median(np.abs(self.traits - self.usual)), _LEAST_ERRORS)

    def misfits(self, case: int, meant: np.ndarray | None) -> np.ndarray:
        """Of each of the case's structures (rows) as each of the cohort's (columns), from the traits and the place.

        The whole is moved as if its structures were those of the columns `meant`. Without them, places do not count.
        """
        own = self.has[case]
        found = np.nansum(_misfit((self.traits[case, own, None] - self.usual) / self.errors), axis=2)
        if meant is None:
            return found
        shift = np.median(self.places[case, own] - self.place[meant], axis=0)
        misses = np.linalg.norm(self.places[case, own, None] - shift - self.place, axis=2)
        whole = _misfit(np.linalg.norm(shift) / self.shift_error) / len(meant)
        return found + 3 * (_misfit(misses / self.place_error) + whole)

    def numbering(self, case: int) -> np.ndarray:
        """The columns that suit the case's structures best."""
        from scipy.optimize import linear_sum_assignment

        def assigned(meant: np.ndarray | None) -> np.ndarray:
            return linear_sum_assignment(self.misfits(case, meant))[1]

        own = np.flatnonzero(self.has[case])
        if len(own) == 1:  # it alone sets the shift, so its place would confirm any start
            options = list(np.arange(len(self.names))[:, None])
        else:
            options = [assigned(assigned(start)) for start in (None, own)]
        return min(options, key=lambda meant: self.misfits(case, meant)[np.arange(len(own)), meant].sum())

    def describe(self, column: int) -> str:
        value, name = list(self.names.items())[column]
        return f"label {value}" if name == unnamed(value) else f"{name!r} (label {value})"


def _misfit(errors: np.ndarray) -> np.ndarray:
    """Twice the negative log likelihood under Student's distribution: about the square, for small `errors`."""
    return (_TAILS + 1) * np.log1p(errors**2 / _TAILS)


def check_never_together(cohort: Cohort, problems: Problems) -> None:
    values, together = list(cohort.names), cohort.has.T.astype(int) @ cohort.has
    for one, other in combinations(range(len(values)), 2):
        if together[one, other]:
            continue
        low, high = sorted((one, other), key=values.__getitem__)
        near = bool(np.linalg.norm(cohort.place[one] - cohort.place[other]) < cohort.radius[one])
        is_white = values[high] in _WHITE and cohort.names[values[high]] == unnamed(values[high])
        certain = is_white and (near or len(values) == 2)
        if certain or (near and abs(cohort.usual[one, 0] - cohort.usual[other, 0]) < 3 * _LEAST_ERRORS[0]):
            rarer = min((one, other), key=lambda column: cohort.has[:, column].sum())
            having = np.flatnonzero(cohort.has[:, rarer])
            message = (
                f"no case has both {cohort.describe(low)} and {cohort.describe(high)}, so they seem to be one "
                f"structure; {listed(cohort.cases[n] for n in having)} have {cohort.describe(rarer)}"
            )
            problems.add(certain, cohort.paths[having[0]], message, "use the same value or name in every case")


def check_numbering(cohort: Cohort, problems: Problems) -> None:
    """Where a program numbers segments in their order, one that is left out or drawn late passes its value on.

    Files that have `problems` already are passed over.
    """
    faulty = {problem.file for problem in problems}
    for n, path in enumerate(cohort.paths):
        own = np.flatnonzero(cohort.has[n])
        rows = np.arange(len(own))
        if path in faulty or cohort.misfits(n, own)[rows, own].max() < _ODD:
            continue
        meant = cohort.numbering(n)
        moved = meant != own
        # Twins also change places in a subject who lay the other way round, so an exchange must show in the traits.
        exchanged = set(meant) == set(own)
        before, after = (cohort.misfits(n, None if exchanged else each)[rows, each] for each in (own, meant))
        if (before - after).sum() > _ODD * moved.sum() and before[moved].sum() > _BETTER * after[moved].sum():
            one, other = (cohort.describe(columns[moved][0]) for columns in (own, meant))
            more = f", and {moved.sum() - 1} more likewise" if moved.sum() > 1 else ""
            message = f"its {one} lies where the other cases have {other}{more}"
            problems.warn(path, message, "check that no value slid or was exchanged, as where a structure was left out")
