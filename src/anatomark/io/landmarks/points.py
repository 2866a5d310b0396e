"""Points as a file gives them, and the one place where they become LPS millimetres."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Grid, Landmarks, Status
from anatomark.io import limits
from anatomark.io.voxels import RAS_SIGNS
from anatomark.runtime.errors import AnatomarkError

FARTHEST = 1e9  # in any unit; keeps later arithmetic finite

FRAMES = {"lps": "LPS", "ras": "RAS"} | dict.fromkeys(
    ("voxel", "voxels", "vox", "ijk", "index", "pixel", "pixels", "px"), "voxel"
)
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "\u03bcm": 1e-3, "micron": 1e-3, "microns": 1e-3}

_AXIS_LETTERS = ("LR", "PA", "SI")  # the positive and the negative direction of each LPS axis


def parse_frame(word: str) -> str:
    if word.strip().casefold() not in FRAMES:
        raise AnatomarkError(f"the frame {word[:40]!r} is not known; use LPS, RAS or voxel")
    return FRAMES[word.strip().casefold()]


def parse_unit(word: str) -> str:
    if word.strip().casefold() not in MM_PER_UNIT:
        raise AnatomarkError(f"the unit {word[:40]!r} is not known; use mm, cm, m or um")
    return word.strip().casefold()


@dataclass(frozen=True, eq=False)
class PointList:
    """One case's `numbers` (n, 3) in the `frame` and `unit` that its file states (None where it does not).

    `labels` may be empty or repeat. `axes`, such as "PIR", says where voxel indices point if not along the scan's own.
    """

    labels: tuple[str, ...]
    numbers: np.ndarray
    status: tuple[Status, ...]
    frame: str | None
    unit: str | None
    axes: str | None = None
    labels_are_ids: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """The labels as far as they say which landmark is which."""
        return ("",) * len(self.labels) if self.labels_are_ids else self.labels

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
    ) -> "PointList":
        """A point without a status is present if it has coordinates, and unannotated if they are all NaN."""
        limits.check_count(len(labels), limits.MAX_LANDMARKS, "landmarks")
        array = np.array(numbers, dtype=float).reshape(len(labels), 3)
        blank, usable = np.isnan(array).all(axis=1), (np.abs(array) < FARTHEST).all(axis=1)
        states = tuple(
            stated or (Status.UNANNOTATED if empty else Status.PRESENT)
            for stated, empty in zip(status or [None] * len(labels), blank, strict=True)
        )
        for index, state in enumerate(states):
            if state is not Status.PRESENT:
                array[index] = np.nan
            elif not usable[index]:
                raise AnatomarkError(
                    f"landmark {labels[index] or index + 1!r} lacks three usable coordinates; "
                    "place it, or mark it as missing"
                )
        return cls(
            tuple(unicodedata.normalize("NFC", label.strip()) for label in labels), array, states, frame, unit, axes
        )

    def stating(self, frame: str | None, unit: str | None) -> "PointList":
        """`frame` and `unit` stand in for what the file leaves unsaid; they never overrule it."""
        frame, unit = frame and parse_frame(frame), unit and parse_unit(unit)
        return replace(self, frame=self.frame or frame, unit=self.unit or unit)

    def needs_image(self, frame: str | None) -> bool:
        return self.stating(frame, None).frame == "voxel"

    def to_landmarks(self, image: Grid | None, frame: str | None, unit: str | None) -> Landmarks:
        stated = self.stating(frame, unit)
        frame, unit = stated.frame, stated.unit
        if frame == "voxel":
            if image is None:
                raise AnatomarkError("it holds voxel indices; give the scan that they index with --image")
            positions = image.to_world(self.numbers if self.axes is None else _own_indices(self, image))
        elif frame and unit:
            positions = self.numbers * MM_PER_UNIT[unit] * (RAS_SIGNS if frame == "RAS" else 1)
        else:
            unsaid = {"frame": (frame, "--frame LPS, RAS or voxel"), "unit": (unit, "--unit mm, cm, m or um")}
            options = {what: option for what, (known, option) in unsaid.items() if not known}
            raise AnatomarkError(
                f"it does not state its {' or '.join(options)}; give {' and '.join(options.values())}, "
                "or title a table's columns like x_lps_mm"
            )
        return Landmarks(unique_names(self.labels), positions + 0.0, self.status)  # adding zero turns -0.0 into 0.0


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
        raise AnatomarkError(f"{points.axes!r} does not name three axes; use letters such as P, I, R")
    turn = inv_ornt_aff(ornt_transform(io_orientation(image.index_to_world), stated), image.shape)
    return points.numbers @ turn[:3, :3].T + turn[:3, 3]
