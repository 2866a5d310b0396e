"""The cases of a data set whose annotation or correspondence looks wrong."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from anatomark.geometry import Mesh, Volume
from anatomark.io.cases import Dataset
from anatomark.io.masks import Mask, split_masks
from anatomark.io.problems import Remark
from anatomark.model.calibration import Trial
from anatomark.preparation import Annotations
from anatomark.report.page import figure
from anatomark.report.slices import Outlines, point_views, structure_views
from anatomark.shapes.model import ShapeModel

MOST_PICTURED = 100  # reasons
_FEWEST_COMPARED = 5
_ODD_DEVIATIONS = 4.0
_ODD_RATIO = 1.5
_ODD_LANDMARK_RATIO = 4.0  # a case has many landmarks, so chance alone gives some large errors


@dataclass(frozen=True, eq=False)
class Suspicion:
    """One reason to look at a case. It may concern a `label` and a `mesh` of it, one `landmark`, or any of them."""

    case: int
    reason: str
    ratio: float = 0.0
    label: int | None = None
    mesh: Mesh | None = None
    landmark: int | None = None
    about_landmarks: bool = False


def suspects(
    dataset: Dataset,
    annotations: Annotations,
    shapes: Mapping[int, ShapeModel],
    warnings: Sequence[str],
    trials: Sequence[Trial] = (),
    scan: Callable[[int], Volume] | None = None,
) -> dict[str, Any]:
    """The doubtful "cases", worst first and once for each reason with its picture, and the "other" warnings.

    `scan` gives a case's image; without it, pictures show the mask alone.
    """
    found, other = [*_odd_shapes(dataset, annotations, shapes), *_odd_trials(dataset, trials)], []
    owners = {
        str(key): n
        for n, case in enumerate(dataset.cases)
        for key in (case.name, case.image_path, case.labels_path, case.landmarks_path)
        if key is not None
    }
    for warning in warnings:
        if isinstance(warning, Remark) and (n := owners.get(warning.subject)) is not None:
            about_landmarks = warning.subject == str(dataset.cases[n].landmarks_path)
            found.append(Suspicion(n, warning.reason, about_landmarks=about_landmarks))
        else:
            other.append(warning)
    by_case = defaultdict(list)
    for suspicion in sorted(found, key=lambda suspicion: -suspicion.ratio):
        by_case[suspicion.case].append(suspicion)
    # Every case's worst reason has a picture before any second reason has.
    ranked = sorted(((rank, each) for own in by_case.values() for rank, each in enumerate(own)), key=lambda r: r[0])
    pictured, cases = {each for _, each in ranked[:MOST_PICTURED]}, list[dict[str, Any]]()
    for n, own in by_case.items():
        pictures = _CasePictures(dataset, annotations, n, scan, next((t for t in trials if t.case == n), None))
        cases += [
            {
                "name": dataset.cases[n].name,
                "reasons": [each.reason],
                "picture": pictures.of(each) if each in pictured else None,
            }
            for each in own
        ]
    return {"cases": cases, "other": other}


def outliers(values: np.ndarray, least_ratio: float = _ODD_RATIO) -> dict[int, float]:
    """{index: times the median} of the values that lie far above the others. NaN is left out.

    >>> outliers(np.array([1.0, 1.1, 0.9, np.nan, 1.0, 3.0]))
    {5: 3.0}
    """
    known = values[~np.isnan(values)]
    if len(known) < _FEWEST_COMPARED:
        return {}
    middle = max(float(np.median(known)), 1e-3)
    deviation = 1.4826 * np.median(np.abs(known - middle))  # the standard deviation, if they are Gaussian
    limit = max(middle + _ODD_DEVIATIONS * deviation, least_ratio * middle)
    return {int(n): float(values[n] / middle) for n in np.flatnonzero(values > limit)}


def _odd_shapes(dataset: Dataset, annotations: Annotations, shapes: Mapping[int, ShapeModel]) -> Iterator[Suspicion]:
    for label, shape in shapes.items():
        name, matches, mean = dataset.structures[label], annotations.matches[label], shape.mean.vertices
        cases, meshes = list(matches), [match.shape for match in matches.values()]
        distances = np.array([np.linalg.norm(shape.aligned(mesh) - mean, axis=1).mean() for mesh in meshes])
        for n, ratio in outliers(distances).items():
            reason = f"{name} has an unusual shape, {ratio:.1f} times as far from the mean as most"
            yield Suspicion(cases[n], reason, ratio, label, meshes[n])
        # The extra 0.1 keeps a few more edge voxels than usual from counting.
        for n, ratio in outliers(np.array([1.1 - match.dice for match in matches.values()])).items():
            reason = f"the mesh of {name} follows its mask less well than most (Dice {matches[cases[n]].dice:.2f})"
            yield Suspicion(cases[n], reason, ratio, label, meshes[n])


def _odd_trials(dataset: Dataset, trials: Sequence[Trial]) -> Iterator[Suspicion]:
    for label in dataset.structures:
        for n, ratio in outliers(np.array([1 - trial.dice.get(label, np.nan) for trial in trials])).items():
            trial = trials[n]
            reason = f"when left out, {dataset.structures[label]} was predicted with a Dice of {trial.dice[label]:.2f}"
            yield Suspicion(trial.case, reason, ratio, label, trial.meshes.get(label))
    for landmark, name in enumerate(dataset.landmark_names):
        errors = np.array([trial.errors[landmark] for trial in trials])
        for n, ratio in outliers(errors, _ODD_LANDMARK_RATIO).items():
            reason = f"when left out, landmark {name} was {figure(errors[n], 2)} mm off, {ratio:.0f} times the usual"
            yield Suspicion(trials[n].case, reason, ratio, landmark=landmark)


@dataclass(frozen=True, eq=False)
class _CasePictures:
    dataset: Dataset
    annotations: Annotations
    case: int
    scan: Callable[[int], Volume] | None
    trial: Trial | None

    def of(self, suspicion: Suspicion) -> dict[str, Any] | None:
        """A warning is about what it quotes, or else about the case's worst structure or all its landmarks."""
        if suspicion.landmark is not None:
            return self._landmarks([suspicion.landmark])
        if suspicion.label is not None:
            return self._structure(suspicion.label, suspicion.mesh)
        names, reason = self.dataset.landmark_names, suspicion.reason
        quoted = [n for n, name in enumerate(names) if repr(name) in reason]
        if picture := self._landmarks(sorted(quoted, key=lambda n: reason.index(repr(names[n])))):
            return picture
        matches = {label: own[self.case] for label, own in self.annotations.matches.items() if self.case in own}
        named = [
            label for label, name in self.dataset.structures.items() if re.search(rf"\b{re.escape(name)}\b", reason)
        ]
        labels = named or sorted(matches, key=lambda label: matches[label].dice) or [*self._masks]
        if labels and (named or not suspicion.about_landmarks):
            mesh = matches[labels[0]].mesh if labels[0] in matches else None
            return self._structure(labels[0], mesh)
        return self._landmarks(range(len(names)))

    @cached_property
    def _masks(self) -> dict[int, Mask]:
        """The user's own, with the cavities and small parts that a mesh may leave out."""
        labels = self.dataset.cases[self.case].read_labels()
        return split_masks(labels) if labels else {}

    def _landmarks(self, numbers: Iterable[int]) -> dict[str, Any] | None:
        names, positions = self.dataset.landmark_names, self.annotations.landmarks[self.case]
        numbers = [n for n in numbers if np.isfinite(positions[n, 0])]
        if not numbers or not self.scan:
            return None
        guesses = {names[n]: self.trial.placement.positions[n] for n in numbers} if self.trial else {}
        return point_views(self.scan(self.case), {names[n]: positions[n] for n in numbers}, guesses)

    def _structure(self, label: int, mesh: Mesh | None) -> dict[str, Any] | None:
        if mask := self._masks.get(label):
            drawn = Volume(mask.within(mask.box), mask.grid.cropped(mask.box))
        elif region := self.annotations.regions.get(label, {}).get(self.case):  # the user gave a mesh
            drawn = Volume(region.inside, region.mask.grid)
        else:
            return None
        colour = list(self.dataset.structures).index(label)
        outlines = [Outlines(drawn, 0, dashed=True), *([Outlines(mesh, colour)] if mesh else [])]
        return structure_views(self.scan(self.case) if self.scan else drawn, outlines)
