"""The cases of a data set whose annotation or correspondence looks wrong."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anatomark.geometry import Mesh, Volume
from anatomark.io.cases import Dataset
from anatomark.model.calibration import Trial
from anatomark.preparation import Annotations
from anatomark.report.page import figure
from anatomark.report.slices import Outlines, point_views, structure_views
from anatomark.shapes.model import ShapeModel

MOST_PICTURED = 8
_FEWEST_COMPARED = 5
_ODD_DEVIATIONS = 4.0
_ODD_RATIO = 1.5
_ODD_LANDMARK_RATIO = 4.0  # a case has many landmarks, so chance alone gives some large errors


@dataclass(frozen=True, eq=False)
class Suspicion:
    """One reason to look at a case. It may concern a `label` and a `mesh` of it, or a `landmark` and a `guess`."""

    case: int
    reason: str
    ratio: float = 0.0
    label: int | None = None
    mesh: Mesh | None = None
    landmark: int | None = None
    guess: np.ndarray | None = None


def suspects(
    dataset: Dataset,
    annotations: Annotations,
    shapes: Mapping[int, ShapeModel],
    warnings: Sequence[str],
    trials: Sequence[Trial] = (),
    scan: Callable[[int], Volume] | None = None,
) -> dict[str, Any]:
    """The doubtful "cases", worst first, each with its reasons and perhaps a picture, and the "other" warnings.

    `scan` gives a case's image; without it, pictures show the mask alone.
    """
    found, other = [*_odd_shapes(dataset, annotations, shapes), *_odd_trials(dataset, annotations, trials)], []
    owners = {
        str(key): n
        for n, case in enumerate(dataset.cases)
        for key in (case.name, case.image_path, case.labels_path, case.landmarks_path)
        if key is not None
    }
    for warning in warnings:
        subject, _, reason = warning.partition(": ")
        if subject in owners:
            found.append(Suspicion(owners[subject], reason))
        else:
            other.append(warning)
    by_case = defaultdict(list)
    for suspicion in sorted(found, key=lambda suspicion: -suspicion.ratio):
        by_case[suspicion.case].append(suspicion)
    cases = [
        {
            "name": dataset.cases[n].name,
            "reasons": [suspicion.reason for suspicion in own],
            "picture": _picture(own[0], dataset, annotations, scan) if rank < MOST_PICTURED else None,
        }
        for rank, (n, own) in enumerate(by_case.items())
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
        cases, meshes = list(matches), [match.mesh for match in matches.values()]
        distances = np.array([np.linalg.norm(shape.aligned(mesh) - mean, axis=1).mean() for mesh in meshes])
        for n, ratio in outliers(distances).items():
            reason = f"{name} has an unusual shape, {ratio:.1f} times as far from the mean as most"
            yield Suspicion(cases[n], reason, ratio, label, meshes[n])
        # The extra 0.1 keeps a few more edge voxels than usual from counting.
        for n, ratio in outliers(np.array([1.1 - match.dice for match in matches.values()])).items():
            reason = f"the mesh of {name} follows its mask less well than most (Dice {matches[cases[n]].dice:.2f})"
            yield Suspicion(cases[n], reason, ratio, label, meshes[n])


def _odd_trials(dataset: Dataset, annotations: Annotations, trials: Sequence[Trial]) -> Iterator[Suspicion]:
    for label in annotations.matches:
        for n, ratio in outliers(np.array([1 - trial.dice.get(label, np.nan) for trial in trials])).items():
            trial = trials[n]
            reason = f"when left out, {dataset.structures[label]} was predicted with a Dice of {trial.dice[label]:.2f}"
            yield Suspicion(trial.case, reason, ratio, label, trial.meshes.get(label))
    for landmark, name in enumerate(dataset.landmark_names):
        errors = np.array([trial.errors[landmark] for trial in trials])
        for n, ratio in outliers(errors, _ODD_LANDMARK_RATIO).items():
            reason = f"when left out, landmark {name} was {figure(errors[n], 2)} mm off, {ratio:.0f} times the usual"
            guess = trials[n].placement.positions[landmark]
            yield Suspicion(trials[n].case, reason, ratio, landmark=landmark, guess=guess)


def _picture(
    suspicion: Suspicion, dataset: Dataset, annotations: Annotations, scan: Callable[[int], Volume] | None
) -> dict[str, Any] | None:
    n = suspicion.case
    if suspicion.landmark is not None and scan:
        name = dataset.landmark_names[suspicion.landmark]
        return point_views(scan(n), name, annotations.landmarks[n, suspicion.landmark], suspicion.guess)
    labels = [label for label, matches in annotations.matches.items() if n in matches]
    if not labels:
        return None
    label = suspicion.label or min(labels, key=lambda each: annotations.matches[each][n].dice)
    region, own = annotations.regions[label][n], annotations.matches[label][n].mesh
    outlines = [
        Outlines(Volume(region.inside, region.mask.grid), {1: 0}, dashed=True),
        Outlines(suspicion.mesh or own, {1: list(annotations.matches).index(label)}),
    ]
    return structure_views(scan(n) if scan else Volume(region.mask.array, region.mask.grid), own.vertices, outlines)
