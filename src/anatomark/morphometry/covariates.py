"""The columns of cases.csv, as terms of a test."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.io.cases import Case
from anatomark.io.layouts import SUBJECT
from anatomark.io.problems import listed
from anatomark.io.tables import column_key, is_blank, is_number, parse_numbers
from anatomark.runtime.errors import AnatomarkError

SIZE, MIRRORED = "size", "mirrored"
_MEASURED = {"size": SIZE, "centroid_size": SIZE, "centroid_size_mm": SIZE, "mirrored": MIRRORED}
_GROUP_NAMES = ("none", "null")
_MOST_CODES = 6
_SHOWN_PERCENTILES = (10, 90)


@dataclass(frozen=True, eq=False)
class Covariate:
    """A value for each case, NaN where it has none. With `levels` the values are indices into these group names."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()
    logarithmic: bool = False

    def of(self, rows: np.ndarray) -> "Covariate":
        """For these cases, with only the levels that they have."""
        if not self.levels:
            return replace(self, values=self.values[rows])
        used, values = np.unique(self.values[rows].astype(int), return_inverse=True)
        return Covariate(self.name, values, tuple(self.levels[n] for n in used))

    def design(self, values: np.ndarray | None = None) -> np.ndarray:
        """The columns of a linear model, for its own values or for these."""
        values = self.values if values is None else values
        return np.eye(len(self.levels))[values.astype(int), 1:] if self.levels else values[:, None]

    def shown(self) -> dict[str, float]:
        """The values at which the mean shape is shown, by name: each group, or a low and a high one."""
        if self.levels:
            return {level: n for n, level in enumerate(self.levels)}
        low, high = np.percentile(self.values, _SHOWN_PERCENTILES)
        return {"low": low, "high": high} if low < high else {"low": self.values.min(), "high": self.values.max()}

    @property
    def may_be_codes(self) -> bool:
        """Whether its numbers are so few and so regular that they may stand for groups."""
        distinct = np.unique(self.values[np.isfinite(self.values)])
        return not self.levels and 2 < len(distinct) <= _MOST_CODES and bool((np.diff(distinct) == 1).all())


def read_covariate(name: str, cases: Sequence[Case]) -> Covariate | str:
    """The column `name`; or `SIZE` or `MIRRORED`, which the analysis measures, if cases.csv has no such column.

    A column of numbers is continuous, unless it has only two. Any other names groups, in any letter case.
    """
    titles = list(dict.fromkeys(title for case in cases for title in case.covariates))
    title = name if name in titles else next((t for t in titles if column_key(t) == column_key(name)), None)
    if title is None and column_key(name) in _MEASURED:
        return _MEASURED[column_key(name)]
    if title is None and not titles:
        mend = f"add one to the data's folder, with a first line like 'case,{name}' and each case's name as its file's"
        raise AnatomarkError(f"no cases.csv gives the cases a column {name!r}", mend)
    if title is None:
        raise AnatomarkError(f"cases.csv has no column {name!r}", f"choose from {listed([SIZE, *titles], 20)}")
    cells = [case.covariates.get(title, "") for case in cases]
    # Among words, "none" and "null" name groups, as of a treatment or a genotype.
    named = _GROUP_NAMES if not any(map(is_number, cells)) else ()
    cells = ["" if is_blank(cell) and cell.casefold() not in named else cell for cell in cells]
    distinct = set(cells) - {""}
    words = sorted(cell for cell in distinct if not is_number(cell))
    if distinct and not words:
        try:
            values = np.array(parse_numbers([(0, cells)])[0])
        except AnatomarkError as error:
            cause = f"the commas in the column {title!r} of cases.csv may mark decimals or thousands"
            raise AnatomarkError(cause, "write its numbers with a decimal point") from error
        if len(np.unique(values[np.isfinite(values)])) > 2:
            return Covariate(title, values)
        cells = [f"{value:.12g}" if cell else "" for cell, value in zip(cells, values, strict=True)]
    elif len(distinct) - len(words) > max(len(words), 2):
        cause = f"the column {title!r} of cases.csv holds numbers, and also {listed(words)}"
        raise AnatomarkError(cause, "write plain numbers, and leave unknown ones empty")
    spellings = {cell.casefold(): cell for cell, _ in reversed(Counter(filter(None, cells)).most_common())}
    if len(spellings) < 2:
        raise AnatomarkError(f"the column {title!r} of cases.csv does not vary", "give it two values or more")
    codes = {key: n for n, key in enumerate(sorted(spellings))}
    values = np.array([codes.get(cell.casefold(), np.nan) for cell in cells], float)
    return Covariate(title, values, tuple(spellings[key] for key in codes))


def subjects(cases: Sequence[Case], terms: Sequence[str]) -> list[str]:
    """Whose scan each case is. That is its group, unless the groups are themselves among the `terms` of a test."""
    if not {"group", "group_id", *SUBJECT} & set(keys := [column_key(term) for term in terms]):
        return [case.group for case in cases]
    others = [title for case in cases for title in case.covariates if column_key(title) in set(SUBJECT) - set(keys)]
    return [(others and case.covariates.get(others[0])) or case.name for case in cases]
