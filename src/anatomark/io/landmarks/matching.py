"""Which landmark of one case is which of another."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from anatomark.geometry import Curve, Landmarks
from anatomark.io.landmarks.points import PointList, names_along, unique_names, unnamed_curve
from anatomark.io.landmarks.slicer import NUMBERED, list_name
from anatomark.io.problems import listed

_SLICER_LIST = re.compile(r"(?:F|MarkupsFiducial|PointList)(?:_\d+)*")
_SLICER_CURVE = re.compile(r"(?:OC|CC|(?:Markups|Open|Closed)*Curve)(?:_\d+)*", re.IGNORECASE)
_COUNTED = re.compile(r"(?:lm|landmark|point|pt|marker)[ _.]?(\d{1,9})", re.IGNORECASE)
_SEPARATORS = " _-.:"


@dataclass(frozen=True)
class Matching:
    """`names` and `curves` for the whole cohort, and `own`: for each case, the cohort's name for each of its points.

    `refused` gives the cause and the mend for a case that could not be matched. `doubtful` cases were matched by
    order although the numbers in their labels skip or run backwards. `resampled` pairs a case's curves with those of
    the cohort, where the cases differ in their number of points.
    """

    names: tuple[str, ...]
    own: dict[str, tuple[str, ...]]
    refused: dict[str, tuple[str, str]]
    doubtful: tuple[str, ...]
    curves: tuple[Curve, ...] = ()
    resampled: dict[str, list[tuple[Curve, Curve]]] = field(default_factory=dict)

    def apply(self, case: str, landmarks: Landmarks) -> Landmarks:
        """The case's landmarks under the cohort's names and in its order."""
        renamed = Landmarks(self.own[case], landmarks.positions, landmarks.status).select(self.names)
        return replace(renamed, curves=self.curves).with_curves_of(landmarks, self.resampled.get(case, ()))

    def arrange(self, case: str, points: PointList) -> PointList:
        """As `apply`, for a file's own numbers. A landmark that the file leaves out has no label."""
        numbers, own = self.apply(case, Landmarks(points.labels, points.numbers, points.status)), set(self.own[case])
        labels = tuple(
            name if name in own or given else ""
            for name, given in zip(self.names, numbers.present | numbers.missing, strict=True)
        )
        return replace(points, labels=labels, numbers=numbers.positions, status=numbers.status, curves=self.curves)


def match_points(cohort: Mapping[str, PointList]) -> Matching:
    """Matches the fixed landmarks and the curves as `match_names` does, and the points along a curve by their order."""
    fixed = match_names({case: _picked(points.names, points.fixed) for case, points in cohort.items()})
    versions, refused = _match_curves(cohort)
    own = {case: dict(zip(cohort[case].fixed, names, strict=True)) for case, names in fixed.own.items()}
    along, taken = dict[str, tuple[str, ...]](), set[str]()
    resampled: dict[str, list[tuple[Curve, str]]] = {}
    for name, curves in versions.items():
        counts = sorted(len(curve.indices) for curve in curves.values())
        count, labels = counts[len(counts) // 2], {_picked(cohort[c].labels, curves[c].indices) for c in curves}
        along[name] = labels.pop() if len(labels) == 1 and taken.isdisjoint(*labels) else names_along(name, count)
        taken.update(along[name])
        for case, curve in curves.items():
            if len(curve.indices) == count:
                own.get(case, {}).update(zip(curve.indices, along[name], strict=True))
            elif curve.patch:
                cause = f"its patch {curve.name!r} has {len(curve.indices)} points where most cases have {count}"
                refused[case] = (cause, "give it the same points in every case")
            if counts[0] < counts[-1] and not curve.patch:
                resampled.setdefault(case, []).append((curve, name))
    # A format without curves may list their points among the others.
    on_curves = dict.fromkeys(point for points in along.values() for point in points)
    names = (*(name for name in fixed.names if name not in on_curves), *on_curves)
    places, shared = {name: place for place, name in enumerate(names)}, {}
    for name, curves in versions.items():
        closed, patch = Counter((curve.closed, curve.patch) for curve in curves.values()).most_common(1)[0][0]
        shared[name] = Curve(name, tuple(places[point] for point in along[name]), closed, patch)
    refused |= fixed.refused
    return Matching(
        names,
        {c: tuple(own[c].get(n, "") for n in range(len(cohort[c].labels))) for c in own if c not in refused},
        refused,
        fixed.doubtful,
        tuple(shared.values()),
        {case: [(curve, shared[name]) for curve, name in pairs] for case, pairs in resampled.items()},
    )


def _picked(labels: Sequence[str], indices: Sequence[int]) -> tuple[str, ...]:
    return tuple(labels[index] for index in indices)


def _match_curves(cohort: Mapping[str, PointList]) -> tuple[dict[str, dict[str, Curve]], dict[str, tuple[str, str]]]:
    """Under each of the cohort's names for a curve, that curve in each case; and the cases that are refused."""
    titles = {case: tuple(curve.name for curve in points.curves) for case, points in cohort.items() if points.curves}
    if len(set(titles.values())) > 1:
        made_up = {case for case, own in titles.items() if all(map(_SLICER_CURVE.fullmatch, own))}
        titles |= {case: ("",) * len(titles[case]) for case in made_up}
    matching = match_names(titles, "curve")
    names = {name: unnamed_curve(name) if name.isdigit() else name for name in matching.names}
    versions: dict[str, dict[str, Curve]] = {name: {} for name in names.values()}
    for case, own in matching.own.items():
        for name, curve in zip(own, cohort[case].curves, strict=True):
            versions[names[name]][case] = curve
    return {name: curves for name, curves in versions.items() if curves}, dict(matching.refused)


def match_names(labels: Mapping[str, Sequence[str]], what: str = "landmark") -> Matching:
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
            cause = f"several {what}s are called {max(repeated)!r}" if any(repeated) else f"a {what} has no name"
            refused[case] = (cause, f"give each {what} a name of its own")
        elif own and _is_automatic(labels[case], own, uses, len(labels)):
            ordered.append(case)
        else:
            named[case] = unique_names(own)
    own_names = _one_spelling(named)
    names = _union(list(own_names.values()))
    lengths = Counter(len(labels[case]) for case in ordered)
    usual = max((stripped[case] for case in ordered), key=lambda own: (lengths[len(own)], len(own)), default=())
    if len(usual) != len(names) and len(ordered) > sum(map(bool, named.values())):
        # The few with names are the odd ones.
        for case in filter(named.get, named):
            cause = f"it names its {what}s ({listed(own_names.pop(case), 3)}), while most cases number {len(usual)}"
            refused[case] = (cause, "use the same names in every case")
        kept = all(tuple(labels[case]) == usual for case in ordered) and len(set(usual)) == len(usual)
        names = unique_names(usual if kept else [""] * len(usual))
    same_order = len({own for own in own_names.values() if len(own) == len(names)}) <= 1
    for case in ordered:
        if len(labels[case]) != len(names):
            cause = f"it has {len(labels[case])} {what}s without names of their own, where {len(names)} are expected"
            refused[case] = (cause, "name them, or add the others in their places as skipped points")
        elif not same_order:
            cause = f"its {what}s have no names of their own, and the other cases list theirs in several orders"
            refused[case] = (cause, "name them")
        else:
            own_names[case] = names
    doubtful = tuple(case for case in ordered if case in own_names and not _counts_up(labels[case]))
    return Matching(names, own_names, refused, doubtful)


def _is_automatic(labels: Sequence[str], stripped: tuple[str, ...], uses: Counter[str], cases: int) -> bool:
    """Whether a tool made the labels up. `uses` counts the cases that have each label once `stripped` of their name."""
    stem, only_here = list_name(labels), all(uses[label] == 1 for label in stripped)
    if stripped != tuple(labels):
        return stem is not None or all(map(str.isdigit, stripped)) or (only_here and cases > 1)
    usual = [uses[label] > max(1, cases / 2) for label in labels]
    if stem is not None:
        return not all(usual) and (only_here or bool(_SLICER_LIST.fullmatch(stem)))
    # A list that was renamed half way keeps its counter.
    counted = all(map(_COUNTED.fullmatch, labels)) or (only_here and all(map(NUMBERED.fullmatch, labels)))
    return counted and cases > 1 and not any(usual) and _counts_up(labels)


def _without_case(case: str, labels: Sequence[str]) -> tuple[str, ...]:
    """The labels with the case's name taken out, if every one of them holds it as a word."""
    joined = r"[^\W_]" if len(case) < 4 else r"\d"  # a short name turns up inside other words by chance
    word = re.compile(rf"(?<![^\W_]){re.escape(case)}(?!{joined})", re.IGNORECASE)
    rest = tuple(word.sub("", label, count=1).strip(_SEPARATORS) for label in labels)
    return rest if all(rest) and all(map(word.search, labels)) else tuple(labels)


def _counts_up(labels: Sequence[str]) -> bool:
    numbers = [int(found.groups()[-1]) for n in labels if (found := NUMBERED.fullmatch(n) or _COUNTED.fullmatch(n))]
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
