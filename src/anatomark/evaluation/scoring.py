"""Scoring a folder of predictions."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomark.check.dataset import check_annotations
from anatomark.evaluation.claims import read_candidates, read_figures, read_formless
from anatomark.evaluation.curves import with_predicted_curves
from anatomark.evaluation.overlap import MaskPair, mask_pairs
from anatomark.evaluation.scores import Evaluation, LandmarkScore, StructureScore
from anatomark.evaluation.summary import summarise_landmarks, summarise_structures
from anatomark.geometry import Landmarks, Status
from anatomark.io import layouts
from anatomark.io.atomic import safe_name, safe_names
from anatomark.io.dataset import Case, Dataset, open_dataset
from anatomark.io.images import Spacing
from anatomark.io.problems import called, listed
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers

TOLERANCES = (0.3, 1.0, 2.0, 4.0, 10.0, 20.0)


def evaluate(
    truth: str | os.PathLike[str] | Dataset,
    predicted: str | os.PathLike[str],
    *,
    tolerances: Sequence[float] = TOLERANCES,
    channel: int | str | None = None,
    frame: str | None = None,
    unit: str | None = None,
    series: str | None = None,
    spacing: Spacing = None,
    jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Score every case of `truth`: a mask that was not predicted has Dice 0, and a landmark not found is a miss.

    Neither folder needs its scans. `tolerances` are the distances in mm for the success rates, and `channel` to
    `spacing` are those of `open_dataset`. In the result, the cases of `predicted` go by their names in `truth`.
    """
    problems = []
    if not isinstance(truth, Dataset):
        truth = open_dataset(
            Path(truth), channel=channel, frame=frame, unit=unit, series=series, spacing=spacing, images_required=False
        )
        problems = check_annotations(truth, {}, jobs)
    folder = Path(predicted)
    found = open_dataset(folder, frame=frame, unit=unit, images_required=False)
    truth = with_predicted_curves(truth, found)
    pairs = _pair_cases(truth, found)
    if not pairs:
        raise AnatomarkError(
            f"{folder}: its cases ({listed((case.name for case in found.cases), 2)}) are not among the truth's "
            f"({listed((case.name for case in truth.cases), 2)}); name the files alike"
        )
    values = pair_structures(truth.structures, found.structures)
    qualities = read_figures(folder / "structures.csv", ("case", "label"), ("quality",))
    formless = read_formless(folder / "structures.csv")
    claims = read_figures(folder / "landmarks.csv", ("case", "landmark"), ("probability", "radius_mm"))
    compared = Workers(jobs, progress).map(lambda c: _score_structures(c, pairs.get(c.name), values), truth.cases)
    structures = tuple(
        replace(score, quality=qualities[score.case, str(values[score.label])][0]) for own in compared for score in own
    )
    landmarks = tuple(score for case in truth.cases for score in _score_landmarks(case, pairs.get(case.name), claims))
    lists = {name: folder / "candidates" / f"{case.name}.csv" for name, case in pairs.items()}
    return Evaluation(
        truth,
        replace(found, cases=tuple(replace(case, name=name) for name, case in pairs.items())),
        landmarks,
        structures,
        {"cases": len(truth.cases)} | summarise_structures(structures) | summarise_landmarks(landmarks, tolerances),
        tuple(tolerances),
        {name: read_candidates(path) for name, path in lists.items() if path.is_file()},
        (*(problem.as_remark() for problem in problems), *_warnings(truth, found, pairs, values)),
        tuple(truth.structures[value] for value, own in values.items() if str(own) in formless),
    )


def _pair_cases(truth: Dataset, predicted: Dataset) -> dict[str, Case]:
    found = {case.name: case for case in predicted.cases}
    spellings = {name: (name, stem, safe_name(name)) for name, stem in safe_names(c.name for c in truth.cases).items()}
    pairs = {name: next((found[stem] for stem in stems if stem in found), None) for name, stems in spellings.items()}
    return {name: case for name, case in pairs.items() if case}


def pair_structures(truth: Mapping[int, str], predicted: Mapping[int, str]) -> dict[int, int | None]:
    """The predicted value for each true one: that of the same name, or else the same value if no name claims it."""
    by_name = {name.casefold(): value for value, name in predicted.items()}
    by_name |= {name: value for value, name in predicted.items()}
    named = {value: by_name.get(name, by_name.get(name.casefold())) for value, name in truth.items()}
    free = predicted.keys() - set(named.values())
    return {value: own or (value if value in free else None) for value, own in named.items()}


def read_mask_pairs(
    case: Case, predicted: Case | None, values: Mapping[int, int | None]
) -> Iterator[tuple[int, MaskPair]]:
    """The `mask_pairs` of a case and its prediction; none if the case has no labels."""
    truth = case.read_labels()
    if truth is None:
        return
    found = predicted.read_labels() if predicted else None
    if predicted and found and not truth.grid.matches(found.grid):
        # A segmentation may be cropped to what it holds, so only the scan's grid, or the wider one, has room for both.
        wider = max((truth.grid, found.grid), key=lambda own: round(own.voxel_volume * np.prod(own.shape)))
        grid = case.read_grid() if case.image_path else wider
        truth, found = case.read_labels(grid) or truth, predicted.read_labels(grid)
    yield from mask_pairs(truth, found, values)


def _score_structures(case: Case, predicted: Case | None, values: Mapping[int, int | None]) -> list[StructureScore]:
    return [
        StructureScore(case.name, case.structures[label], label, *pair.measures())
        for label, pair in read_mask_pairs(case, predicted, values)
    ]


def _score_landmarks(
    case: Case, predicted: Case | None, claims: Mapping[tuple[str, ...], list[float]]
) -> Iterator[LandmarkScore]:
    if (truth := case.landmarks) is None:
        return
    found = ((predicted.landmarks if predicted else None) or Landmarks.from_dict({})).select(truth.names)
    errors = np.linalg.norm(found.positions - truth.positions, axis=1)
    errors[truth.present & ~found.present] = np.inf
    for name, wanted, status, error in zip(truth.names, truth.status, found.status, errors.tolist(), strict=True):
        if wanted is not Status.UNANNOTATED:
            yield LandmarkScore(case.name, name, wanted, status, error, *claims[case.name, name])


def _warnings(
    truth: Dataset, predicted: Dataset, pairs: Mapping[str, Case], values: Mapping[int, int | None]
) -> Iterator[str]:
    for kind, lacking in {
        "case": [case.name for case in truth.cases if case.name not in pairs],
        "structure": [truth.structures[value] for value, own in values.items() if own is None],
        "landmark": [name for name in truth.landmark_names if name not in predicted.landmark_names],
    }.items():
        if lacking:
            yield f"there is no prediction for {called(kind, lacking)}, which counts as a failure"
    for value, own in values.items():
        names = truth.structures[value], predicted.structures.get(own or 0, layouts.unnamed(value))
        if names[0].casefold() != names[1].casefold() and layouts.unnamed(value) not in names:
            yield f"the label {value} is {names[0]!r} in the truth but {names[1]!r} in the predictions"
