"""Which landmark of one case is which of another."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from anatomark.geometry import Landmarks
from anatomark.io.landmarks.points import PointList, unique_names

_NUMBERED = re.compile(r"(.*)-(\d{1,9})", re.DOTALL)  # Slicer's labels: the list's name and a counter
_SLICER_LIST = re.compile(r"(?:F|MarkupsFiducial|PointList)(?:_\d+)*")
_SEPARATORS = " _-.:"


@dataclass(frozen=True)
class Matching:
    """`names` for the whole cohort, and `own`: for each case, the cohort's name for each point of its file.

    `refused` gives the cause and the mend for a case that could not be matched. `doubtful` cases were matched by
    order although the numbers in their labels skip or run backwards.
    """

    names: tuple[str, ...]
    own: dict[str, tuple[str, ...]]
    refused: dict[str, tuple[str, str]]
    doubtful: tuple[str, ...]

    def apply(self, case: str, landmarks: Landmarks) -> Landmarks:
        """The case's landmarks under the cohort's names and in its order."""
        return Landmarks(self.own[case], landmarks.positions, landmarks.status).select(self.names)

    def arrange(self, case: str, points: PointList) -> PointList:
        """As `apply`, for a file's own numbers. A landmark that the file leaves out has no label."""
        numbers, own = self.apply(case, Landmarks(points.labels, points.numbers, points.status)), set(self.own[case])
        labels = tuple(name if name in own else "" for name in self.names)
        return replace(points, labels=labels, numbers=numbers.positions, status=numbers.status)


def match_names(labels: Mapping[str, Sequence[str]]) -> Matching:
    """Matches each case's labels by name, or by order where they are absent, automatic or carry the case's name."""
    stripped = {case: _without_case(case, own) for case, own in labels.items()}
    uses = Counter(label for own in stripped.values() for label in set(own))
    alike = len(set(stripped.values())) == 1
    named, ordered, refused = {}, [], {}
    for case, own in stripped.items():
        repeated = [label for label, count in Counter(own).items() if count > 1]
        if own and (not any(own) or len(repeated) == len(set(own))):
            ordered.append(case)
        elif (repeated or not all(own)) and not alike:
            cause = f"several landmarks are called {max(repeated)!r}" if any(repeated) else "a landmark has no name"
            refused[case] = (cause, "give each landmark a name of its own")
        elif own and _is_automatic(labels[case], own, uses, len(labels)):
            ordered.append(case)
        else:
            named[case] = unique_names(own)
    own_names = _one_spelling(named)
    names = _union(list(own_names.values()))
    if ordered and not names:
        lengths = Counter(len(labels[case]) for case in ordered)
        usual = max((stripped[case] for case in ordered), key=lambda own: (lengths[len(own)], len(own)))
        kept = all(tuple(labels[case]) == usual for case in ordered) and len(set(usual)) == len(usual)
        names = unique_names(usual if kept else [""] * len(usual))
    same_order = len({own for own in own_names.values() if len(own) == len(names)}) <= 1
    for case in ordered:
        if len(labels[case]) != len(names):
            cause = f"it has {len(labels[case])} landmarks without names of their own, where {len(names)} are expected"
            refused[case] = (cause, "name them, or add the others in their places as skipped points")
        elif not same_order:
            cause = "its landmarks have no names of their own, and the other cases list theirs in several orders"
            refused[case] = (cause, "name them")
        else:
            own_names[case] = names
    doubtful = tuple(case for case in ordered if case in own_names and not _counts_up(labels[case]))
    return Matching(names, own_names, refused, doubtful)


def _is_automatic(labels: Sequence[str], stripped: tuple[str, ...], uses: Counter[str], cases: int) -> bool:
    """Whether a tool made the labels up. `uses` counts the cases that have each label once `stripped` of their name."""
    list_name, only_here = _list_name(labels), all(uses[label] == 1 for label in stripped)
    if stripped != tuple(labels):
        return list_name is not None or all(map(str.isdigit, stripped)) or (only_here and cases > 1)
    if list_name is None or all(uses[label] > max(1, cases / 2) for label in labels):
        return False
    return only_here or bool(_SLICER_LIST.fullmatch(list_name))


def _without_case(case: str, labels: Sequence[str]) -> tuple[str, ...]:
    """The labels with the case's name taken out, if every one of them holds it as a word."""
    joined = r"[^\W_]" if len(case) < 4 else r"\d"  # a short name turns up inside other words by chance
    word = re.compile(rf"(?<![^\W_]){re.escape(case)}(?!{joined})", re.IGNORECASE)
    rest = tuple(word.sub("", label, count=1).strip(_SEPARATORS) for label in labels)
    return rest if all(rest) and all(map(word.search, labels)) else tuple(labels)


def _list_name(labels: Sequence[str]) -> str | None:
    """'F' for F-1, F-2 and so on; None for labels of any other form."""
    names = {found[1] if (found := _NUMBERED.fullmatch(label)) else None for label in labels}
    return names.pop() if len(names) == 1 else None


def _counts_up(labels: Sequence[str]) -> bool:
    numbers = [int(found[2]) for label in labels if (found := _NUMBERED.fullmatch(label))]
    return not numbers or numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _one_spelling(named: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Names that differ only in letter case take the commonest spelling, unless some case has both."""
    counts = Counter(name for own in named.values() for name in own)
    key = {name: name.casefold() for name in counts}
    distinct = {k for own in named.values() for k, count in Counter(key[name] for name in own).items() if count > 1}
    usual = {key[name]: name for name, _ in reversed(counts.most_common())}
    return {
        case: tuple(name if key[name] in distinct else usual[key[name]] for name in own) for case, own in named.items()
    }


def _union(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Every name, in the order of the longest list and then of first appearance."""
    return tuple(dict.fromkeys(name for own in sorted(lists, key=len, reverse=True) for name in own))
