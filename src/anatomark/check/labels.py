"""Faults in which structures the label files hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from anatomark.check.constellations import Constellations, reversed_pairs, sided_pairs
from anatomark.check.landmarks import likeliest_swap, swap_message
from anatomark.check.names import Gap, gaps
from anatomark.check.scans import Summary
from anatomark.check.values import Cohort, check_never_together, check_numbering
from anatomark.io.problems import Problems, called, listed
from anatomark.landmarks.spatial import FEWEST_TO_COMPARE


def check_listed(summaries: Sequence[Summary], root: Path | None, problems: Problems) -> None:
    """Values and names that are none of the data set's. Harmless ones are mentioned only with its `root`."""
    labelled = [(s, s.case.labels_path) for s in summaries if s.centres is not None and s.case.labels_path]
    having = Counter(value for summary, _ in labelled for value in summary.centres or ())
    uses = Counter(stranger for summary, _ in labelled for stranger in summary.strangers)
    usual = {key for key, count in (having + uses).items() if count > len(labelled) / 2}
    background: set[int | str] = set()
    for summary, path in labelled:
        own = summary.centres or {}
        lacking = [name for value, name in summary.case.structures.items() if value in usual and value not in own]
        odd = sorted(summary.strangers - usual if own else summary.strangers, key=str)
        if odd and (lacking or not own):
            message = f"it holds {listed(odd)}, which the data set's structures do not include"
            message += f", and lacks {listed(lacking)}" if lacking else ""
            certain = not own or Gap(0, lacking, list(map(str, odd))).renamed
            mend = 'use the same labels in every case, or list other names under "aliases" in dataset.json'
            problems.add(certain, path, message, mend)
        else:
            background |= summary.strangers
    if background and root:
        message = f"label files hold {listed(sorted(background, key=str))}, which will count as background"
        problems.warn(root / "dataset.json", message, "list there every structure to learn")


def check_empty(summaries: Sequence[Summary], predicted: bool, problems: Problems) -> None:
    for summary in summaries:
        landmarks, path = summary.case.landmarks, summary.case.labels_path
        if path and summary.centres == {} and not summary.strangers:
            # In a prediction, or beside landmarks that are all missing, it says that the anatomy is not in the scan.
            meant = predicted or (landmarks is not None and landmarks.missing.all())
            problems.add(not meant, path, "its labels are empty", "draw the structures, or move the case away")


def check_structures(
    summaries: Sequence[Summary], structures: Mapping[int, str], problems: Problems, *, sides: bool
) -> None:
    """Each value must mean one structure in every case. With `sides`, a mirror image counts as a swap."""
    cases = [summary for summary in summaries if summary.centres and summary.case.labels_path]
    used = {value: name for value, name in structures.items() if any(value in case.traits for case in cases)}
    if len(used) < 2 or len(cases) < 2:
        return
    cohort, names = Cohort(cases, used), list(used.values())
    known = len(problems)
    check_never_together(cohort, problems)
    merged = problems[known:]
    if len(cases) < FEWEST_TO_COMPARE:
        return
    uses = dict(zip(names, cohort.has.sum(axis=0), strict=True))
    for gap in () if any(problem.severity == "error" for problem in merged) else gaps(cohort.has, names):
        if gap.rare and gap.renamed and all(uses[name] < FEWEST_TO_COMPARE for name in gap.rare):
            message = f"it has {called('structure', gap.rare)} where other cases have {listed(gap.lacking)}"
            problems.error(cohort.paths[gap.case], message, "use the same names and values in every case")
    if sides:
        _check_swaps(cohort, names, problems)
    if not merged:
        check_numbering(cohort, problems)


def _check_swaps(cohort: Cohort, names: list[str], problems: Problems) -> None:
    arrangements, sided = Constellations(cohort.centres), sided_pairs(names)
    # Up to three centres have no arrangement to speak of, which leaves their directions.
    pairs = sided or (list(combinations(range(len(names)), 2)) if len(names) < 4 else [])
    backwards = reversed_pairs(cohort.centres, pairs)
    for index, path in enumerate(cohort.paths):
        if swap := likeliest_swap(arrangements, index, sided, backwards.get(index, [])):
            certain = swap[1] and set(map(frozenset, swap[0])) <= set(map(frozenset, sided))
            problems.add(certain, path, swap_message(names, swap[0]), "exchange their labels")
