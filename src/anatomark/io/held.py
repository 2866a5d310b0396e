"""A data set made of cases that are held in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anatomark.geometry import Grid, LabelMap, Landmarks, Volume
from anatomark.geometry.surface import Surface
from anatomark.geometry.volume import channels_of
from anatomark.io.cases import Case, Dataset
from anatomark.io.images import as_volume
from anatomark.io.label_arrays import count_values, whole_numbers
from anatomark.io.labels import read_labels
from anatomark.io.landmarks import read_landmarks
from anatomark.io.layouts import unnamed
from anatomark.io.problems import called, listed
from anatomark.io.regridding import labels_on
from anatomark.runtime.errors import AnatomarkError

_KEYS = ("image", "labels", "landmarks", "structures", "name", "group", "side")
_NEAR_EDGE = 1  # voxels


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldCase(Case):
    image: Volume
    labels: LabelMap | None

    @property
    def image_path(self) -> Path:
        """There is no file, so messages name the case."""
        return Path(self.name)

    def read_image(self) -> Volume:
        return self.image

    def read_grid(self) -> Grid:
        return self.image.grid

    def read_labels(self, grid: Grid | None = None) -> LabelMap | None:
        return self.labels


def hold(cases: Iterable[Any]) -> Dataset:
    """Each case is a dictionary, or a pair of an image and its labels or landmarks.

    "image" is whatever `predict` takes. "labels" is the same, or an array of the image's shape; "structures" names its
    values, as {value: name}. "landmarks" is a `Landmarks`, a file, or {name: LPS mm or None}. A case may also have a
    "name", a "group" and a "side".
    """
    held = []
    for number, given in enumerate(cases, 1):
        fields = _fields(given, number)
        name = str(fields.get("name", f"case_{number:04}"))
        try:
            held.append(_case(name, fields))
        except AnatomarkError as error:
            raise AnatomarkError(f"the case {name!r}: {error}") from error
    if not held:
        raise AnatomarkError("the list of cases is empty", "give at least one annotated case")
    if twice := [name for name, count in Counter(case.name for case in held).items() if count > 1]:
        raise AnatomarkError(f"several cases are called {twice[0]!r}", "give each its own name")
    if len({(isinstance(case.image, Surface), len(channels_of(case.image))) for case in held}) > 1:
        raise AnatomarkError("the cases differ in kind", "give only surfaces, or only scans with the same channels")
    points = [case.landmarks for case in held if case.landmarks is not None]
    fullest = max(points, key=len, default=Landmarks.from_dict({}))
    names = tuple(dict.fromkeys(name for own in (fullest, *points) for name in own.names))
    structures = _structures(held)
    held = [
        replace(case, structures=structures, landmarks=case.landmarks.select(names) if case.landmarks else None)
        for case in sorted(held, key=lambda case: case.name)
    ]
    count = len(channels_of(held[0].image))
    channels = tuple(f"{number:04}" for number in range(count)) if count > 1 else ()
    return Dataset(tuple(held), structures, names, channels, (None,) * count, fullest.curves)


def _fields(given: Any, number: int) -> Mapping[str, Any]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return {"image": given[0], "landmarks" if isinstance(given[1], Landmarks | Mapping) else "labels": given[1]}
    if not isinstance(given, Mapping) or "image" not in given or given.keys() - set(_KEYS):
        mend = f"give (image, labels), (image, landmarks), or a dictionary of {listed(_KEYS, len(_KEYS))}"
        raise AnatomarkError(f"item {number} of the list is not a case", mend)
    return given


def _case(name: str, fields: Mapping[str, Any]) -> HeldCase:
    image, labels, landmarks = as_volume(fields["image"]), fields.get("labels"), fields.get("landmarks")
    if labels is None and landmarks is None:
        raise AnatomarkError("it has no labels or landmarks", "annotate it, or leave it out")
    if not all(np.isfinite([own.array.min(), own.array.max()]).all() for own in channels_of(image)):
        raise AnatomarkError("some of its voxels are NaN or infinite", "set them to the background value")
    return HeldCase(
        name,
        str(fields.get("group", name)),
        None,
        None if landmarks is None else _landmarks(landmarks, image.grid),
        covariates={"side": str(fields["side"])} if "side" in fields else {},
        image=image,
        labels=None if labels is None else _labels(labels, image, dict(fields.get("structures", {}))),
    )


def _landmarks(given: Any, grid: Grid) -> Landmarks:
    if isinstance(given, str | Path):
        given = read_landmarks(given)
    if isinstance(given, Mapping) and all(point is None or np.shape(point) == (3,) for point in given.values()):
        given = Landmarks.from_dict({str(name): point for name, point in given.items()})
    if not isinstance(given, Landmarks):
        raise AnatomarkError("its landmarks are not named points", "give {name: (x, y, z)} in LPS mm")
    if len(outside := np.flatnonzero(given.present & ~grid.contains(given.positions, -_NEAR_EDGE))):
        names = called("landmark", [given.names[n] for n in outside])
        raise AnatomarkError(f"it has {names} outside the image", "give LPS mm, and None for what is not in it")
    return given


def _labels(given: Any, image: Volume, names: dict[int, str]) -> LabelMap:
    grid = image.grid
    if isinstance(image, Surface):
        raise AnatomarkError("it is a surface, on which only landmarks are learnt", "leave out its labels")
    if isinstance(given, str | Path):
        given = read_labels(given, grid, names=names)
    volume = Volume(given, grid) if isinstance(given, np.ndarray) else as_volume(given)
    if isinstance(volume, LabelMap) and volume.grid.matches(grid):
        return replace(volume, names=volume.names | names)
    names = (volume.names if isinstance(volume, LabelMap) else {}) | names
    return LabelMap(labels_on(grid, Volume(whole_numbers(volume.array), volume.grid), names), grid, names=names)


def _structures(cases: list[HeldCase]) -> dict[int, str]:
    values, names = set[int](), dict[int, str]()
    for case in cases:
        if case.labels is None:
            continue
        values |= {*count_values(case.labels.array), *case.labels.covered} - {0}
        for value, name in case.labels.names.items():
            if names.setdefault(value, name) != name or list(names.values()).count(name) > 1:
                message = f"the case {case.name!r} has {name!r} as the label {value}, unlike an earlier case"
                raise AnatomarkError(message, "use the same names and values in every case")
    return {value: names.get(value, unnamed(value)) for value in sorted(values)}
