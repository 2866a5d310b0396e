"""Points as a file gives them, and the one place where they become LPS millimetres."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Curve, Grid, Landmarks, Status
from anatomark.geometry.landmarks import off_curves
from anatomark.io import limits
from anatomark.io.problems import called
from anatomark.io.tables import Row, parse_numbers
from anatomark.io.voxels import METRIC_UNITS, RAS_SIGNS
from anatomark.runtime.errors import AnatomarkError

FARTHEST = 1e9  # in any unit; keeps later arithmetic finite
# Words that give a file's frame or unit away in a note or a spare column, but may also mean something else there.
_MENTION = re.compile(r"(?<![\w-])(RAS|LPS)(?![\w-])|(?i:(?:\bin|\bunits?)\W{1,3}(\w{2,})|(voxel) (?:coord|ind))")

FRAMES = {"lps": "LPS", "ras": "RAS"} | dict.fromkeys(
    ("voxel", "voxels", "vox", "ijk", "index", "pixel", "pixels", "px"), "voxel"
)
MM_PER_UNIT = METRIC_UNITS | {"inch": 25.4, "inches": 25.4}
CURVE_KINDS = {"open": (False, False), "closed": (True, False), "patch": (False, True)}  # (closed, patch)

_AXIS_LETTERS = ("LR", "PA", "SI")  # the positive and the negative direction of each LPS axis


def parse_frame(word: str) -> str:
    if word.strip().casefold() not in FRAMES:
        raise AnatomarkError(f"the frame {word[:40]!r} is not known", "use LPS, RAS or voxel")
    return FRAMES[word.strip().casefold()]


def parse_unit(word: str) -> str:
    """The unit in its shortest spelling."""
    if (mm := MM_PER_UNIT.get(word.strip().casefold())) is None:
        raise AnatomarkError(f"the unit {word[:40]!r} is not known", "use mm, cm, m or um")
    return next(unit for unit in MM_PER_UNIT if MM_PER_UNIT[unit] == mm)


def coordinates(rows: Sequence[Row], announced: str | None = None) -> np.ndarray:
    """(n, 3) from a row for each point, of which the file's header may have `announced` the number."""
    for line, cells in rows:
        if len(cells) != 3:
            raise AnatomarkError(f"line {line} is a {len(cells)}D point", "only 3D landmarks can be read")
    if announced is not None and announced != str(len(rows)):
        where = f" from line {rows[0][0]} on" if rows else ""
        raise AnatomarkError(f"it announces {announced[:20]} but has {len(rows)} points{where}", "export it again")
    return np.reshape(parse_numbers(rows), (-1, 3))


def are_placeholders(numbers: np.ndarray) -> np.ndarray:
    """Tools and people put one number in all three coordinates: -1, -99, 999, or any from 9999 up, of either sign."""
    size = np.abs(numbers[:, :1])
    large = (np.abs(numbers) == size) & ((np.floor(size) == 999) | (size >= 9999))
    return (large | (np.isin(numbers, (-1, -99)) & (numbers == -size))).all(axis=1)


def mentions(text: str) -> frozenset[str]:
    """The frames and units that a file's text speaks of."""
    words = {"".join(found).casefold() for found in _MENTION.findall(text)}
    return frozenset(FRAMES.get(word) or parse_unit(word) for word in words if word in FRAMES or word in MM_PER_UNIT)


def curve_kind(curve: Curve) -> str:
    return "patch" if curve.patch else "closed" if curve.closed else "open"


def curves_by_name(members: Sequence[tuple[str, str]]) -> list[Curve]:
    """From each point's curve, as its name and one of `CURVE_KINDS`. A fixed point has no name there."""
    indices: dict[tuple[str, str], list[int]] = {}
    for index, (name, kind) in enumerate(members):
        if name and kind not in CURVE_KINDS:
            raise AnatomarkError(
                f"the curve {name!r} is of the unknown kind {kind[:40]!r}", "use open, closed or patch"
            )
        indices.setdefault((name, kind), []).append(index)
    return [Curve(name, tuple(own), *CURVE_KINDS[kind]) for (name, kind), own in indices.items() if name]


@dataclass(frozen=True, eq=False)
class PointList:
    """One case's `numbers` (n, 3) in the `frame` and `unit` that its file states (None where it does not).

    `labels` may be empty. `axes`, such as "PIR", says where voxel indices point if not along the scan's own. `unused`
    has a cause and a mend for each thing in the file that is not taken as a position.
    """

    labels: tuple[str, ...]
    numbers: np.ndarray
    status: tuple[Status, ...]
    frame: str | None
    unit: str | None
    axes: str | None = None
    labels_are_ids: bool = False
    curves: tuple[Curve, ...] = ()
    unused: tuple[tuple[str, str], ...] = ()
    mentioned: frozenset[str] = frozenset()

    @property
    def names(self) -> tuple[str, ...]:
        """The labels as far as they say which landmark is which."""
        return ("",) * len(self.labels) if self.labels_are_ids else self.labels

    @property
    def fixed(self) -> list[int]:
        """The indices of the points that are on no curve."""
        return off_curves(len(self.labels), self.curves)

    @classmethod
    def of(
        cls,
        labels: Sequence[str],
        numbers: Sequence[Sequence[float]] | np.ndarray,
        status: Sequence[Status | None] | None = None,
        *,
        frame: str | None,
        unit: str | None,
        axes: str | None = None,
        curves: Sequence[Curve] = (),
        lines: Sequence[int] = (),
        labels_are_kinds: bool = False,
    ) -> "PointList":
        """A point without a status is present unless its coordinates are all NaN or a placeholder.

        `lines` are the points' line numbers, for messages. Labels must differ, unless they are all one or only say
        what kind each point is.
        """
        limits.check_count(len(labels), limits.MAX_LANDMARKS, "landmarks")
        labels = [unicodedata.normalize("NFC", label.strip()) for label in labels]
        array, stated = np.array(numbers, dtype=float).reshape(len(labels), 3), status or [None] * len(labels)
        held = are_placeholders(array) & np.array([own is None for own in stated], dtype=bool)
        blank, usable = np.isnan(array).all(axis=1) | held, (np.abs(array) < FARTHEST).all(axis=1)
        states = tuple(
            own or (Status.UNANNOTATED if empty else Status.PRESENT) for own, empty in zip(stated, blank, strict=True)
        )
        unused = []
        if held.any():
            which = called("landmark", [labels[index] or str(index + 1) for index in np.flatnonzero(held)])
            cause = f"it has the placeholder {', '.join(f'{number:.8g}' for number in array[held][0])} for {which}"
            unused.append((f"{cause}, so nothing is learnt there", "mark what is not in the scan as missing"))
        for index, state in enumerate(states):
            if state is not Status.PRESENT:
                array[index] = np.nan
            elif not usable[index]:
                where = f"line {lines[index]}: " if lines else ""
                cause = f"{where}landmark {labels[index] or index + 1!r} lacks three usable coordinates"
                raise AnatomarkError(cause, "place it, or mark it as missing")
        points = cls(tuple(labels), array, states, frame, unit, axes, curves=tuple(curves), unused=tuple(unused))
        uses = Counter(labels[index] for index in points.fixed)
        if len(uses) > 1 and not labels_are_kinds and (repeated := [n for n in uses if n and uses[n] > 1]):
            raise AnatomarkError(f"several landmarks are called {repeated[0]!r}", "give each a name of its own")
        return points._with_curves_named()

    @classmethod
    def in_lps(cls, points: Mapping[str, np.ndarray]) -> "PointList":
        return cls.of(list(points), np.array(list(points.values())), frame="LPS", unit="mm")

    @classmethod
    def joined(cls, parts: Sequence["PointList"]) -> "PointList":
        """One case's landmarks, and then its curves, from several markups or files."""
        if len(parts) == 1:
            return parts[0]
        parts = sorted(parts, key=lambda part: not part.fixed)
        if (lists := sum(bool(part.fixed) for part in parts)) > 1:
            mend = "merge them in Slicer, or name a list of semilandmarks like 'NAME (patch)'"
            raise AnatomarkError(f"it holds {lists} point lists", mend)
        if len({(part.frame, part.unit, part.axes) for part in parts}) > 1:
            if not all(part.frame in ("LPS", "RAS") and part.unit for part in parts):
                raise AnatomarkError("only some of its parts state their frame and unit", "save all in one format")
            parts = [
                replace(p, numbers=p.to_landmarks(None, None, None).positions, frame="LPS", unit="mm") for p in parts
            ]
        starts = np.cumsum([0, *(len(part.labels) for part in parts)]).tolist()
        return replace(
            parts[0],
            labels=tuple(label for part in parts for label in part.labels),
            numbers=np.vstack([part.numbers for part in parts]),
            status=tuple(status for part in parts for status in part.status),
            curves=tuple(
                replace(curve, indices=tuple(start + index for index in curve.indices))
                for part, start in zip(parts, starts, strict=False)
                for curve in part.curves
            ),
            unused=tuple(note for part in parts for note in part.unused),
        )._with_curves_named()

    def _with_curves_named(self) -> "PointList":
        """Each curve gets a name of its own, and lends it to its points unless they have their own."""
        labels, uses = list(self.labels), Counter(self.labels)
        names = unique_names([curve.name or unnamed_curve(number) for number, curve in enumerate(self.curves, 1)])
        curves = tuple(replace(curve, name=name) for curve, name in zip(self.curves, names, strict=True))
        for curve in curves:
            if not all(labels[index] and uses[self.labels[index]] == 1 for index in curve.indices):
                for index, label in zip(curve.indices, names_along(curve.name, len(curve.indices)), strict=True):
                    labels[index] = label
        return replace(self, labels=tuple(labels), curves=curves)

    def stating(self, frame: str | None, unit: str | None) -> "PointList":
        """`frame` and `unit` stand in for what the file leaves unsaid; they never overrule it."""
        frame, unit = frame and parse_frame(frame), unit and parse_unit(unit)
        return replace(self, frame=self.frame or frame, unit=self.unit or unit)

    def contradicted(self, frame: str | None, unit: str | None) -> str | None:
        """The frame or unit that the file states, if the options give another."""
        given = frame and parse_frame(frame), unit and parse_unit(unit)
        pairs = zip((self.frame, self.unit), given, strict=True)
        return next((stated for stated, option in pairs if stated and option and stated != option), None)

    def needs_image(self, frame: str | None) -> bool:
        return self.stating(frame, None).frame == "voxel"

    def to_landmarks(self, image: Grid | None, frame: str | None, unit: str | None) -> Landmarks:
        stated = self.stating(frame, unit)
        for own, given, kind in ((self.frame, stated.frame, FRAMES.values()), (self.unit, stated.unit, MM_PER_UNIT)):
            if not own and given and (words := self.mentioned.intersection(kind)) and given not in words:
                mend = "change the option, or take that word out of the file"
                raise AnatomarkError(f"its text speaks of {min(words)}, but {given} was given", mend)
        frame, unit = stated.frame, stated.unit
        if frame == "voxel":
            if image is None:
                raise AnatomarkError("it holds voxel indices", "give the scan that they index with --image")
            positions = image.to_world(self.numbers if self.axes is None else _own_indices(self, image))
        elif frame and unit:
            positions = self.numbers * MM_PER_UNIT[unit] * (RAS_SIGNS if frame == "RAS" else 1)
        else:
            unsaid = {"frame": (frame, "--frame LPS, RAS or voxel"), "unit": (unit, "--unit mm, cm, m or um")}
            options = {what: option for what, (known, option) in unsaid.items() if not known}
            raise AnatomarkError(
                f"it does not state its {' or '.join(options)}",
                f"give {' and '.join(options.values())}, or title a table's columns like x_lps_mm",
            )
        # Adding zero turns -0.0 into 0.0.
        return Landmarks(unique_names(self.labels), positions + 0.0, self.status, self.curves)


def unnamed_curve(number: int | str) -> str:
    return f"curve_{number}"


def names_along(curve: str, count: int) -> tuple[str, ...]:
    return tuple(f"{curve}-{number}" for number in range(1, count + 1))


def unique_names(labels: Sequence[str]) -> tuple[str, ...]:
    """A point without a label takes its number, and repeats of a label take _2, _3 and so on."""
    taken, names, repeats = set(labels), [], Counter[str]()
    for number, label in enumerate(labels, 1):
        name = stem = label or str(number)
        if not label or repeats[label]:
            while name in taken:
                repeats[stem] = max(repeats[stem], 1) + 1
                name = f"{stem}_{repeats[stem]}"
        repeats[label] = max(repeats[label], 1)
        taken.add(name)
        names.append(name)
    return tuple(names)


def _own_indices(points: PointList, image: Grid) -> np.ndarray:
    """Indices into `image` as it is stored, from indices into the same voxels turned to `points.axes`."""
    from nibabel.orientations import axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform

    try:
        stated = axcodes2ornt(tuple(points.axes or ""), labels=[pair[::-1] for pair in _AXIS_LETTERS])
    except ValueError:
        stated = np.empty((0, 2))
    if sorted(stated[:, 0]) != [0, 1, 2]:
        raise AnatomarkError(f"{points.axes!r} does not name three axes", "use letters such as P, I, R")
    turn = inv_ornt_aff(ornt_transform(io_orientation(image.index_to_world), stated), image.shape)
    return points.numbers @ turn[:3, :3].T + turn[:3, 3]
