"""Pictures of an evaluation's worst cases."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from scipy import ndimage

from anatomark.evaluation import Evaluation, LandmarkScore, StructureScore
from anatomark.geometry import Grid, Volume
from anatomark.io.cases import Case, Dataset
from anatomark.report.page import figure
from anatomark.report.slices import Outlines, point_views, structure_views
from anatomark.runtime.errors import AnatomarkError

Score = TypeVar("Score", LandmarkScore, StructureScore)

_MOST_PICTURED = 4  # of structures, and again of landmarks
_SEARCHED_SIDE = 96


def worst_cases(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The lowest Dice and the largest landmark errors, one of each kind a case, pictured where they can be."""
    truths, predictions = (
        {case.name: case for case in each.cases} for each in (evaluation.truth, evaluation.predicted)
    )
    structures = sorted((s for s in evaluation.structures if s.true_volume), key=lambda s: s.dice)
    landmarks = sorted((s for s in evaluation.landmarks if not math.isnan(s.error)), key=lambda s: -s.error)
    scores: list[LandmarkScore | StructureScore] = [*_one_a_case(structures), *_one_a_case(landmarks)]
    cases = []
    for score in scores:
        truth, predicted, reasons, picture = truths[score.case], predictions.get(score.case), [_reason(score)], None
        try:
            if isinstance(score, StructureScore):
                picture = _structure(score, truth, predicted, evaluation.predicted)
            elif truth.image_path and truth.landmarks:
                found = predicted.landmarks.select([score.landmark]) if predicted and predicted.landmarks else None
                position = truth.landmarks.select([score.landmark]).positions[0]
                picture = point_views(
                    truth.read_image(), score.landmark, position, found[score.landmark] if found else None
                )
        except AnatomarkError as error:  # scoring reads no scan, so a damaged one shows only here
            reasons.append(f"no picture: {error}")
        cases.append({"name": score.case, "reasons": reasons, "picture": picture})
    return cases


def predicted_label(score: StructureScore, predicted: Dataset) -> int:
    """The value that the predictions use for a scored structure."""
    values = {name.casefold(): value for value, name in predicted.structures.items()}
    return values.get(score.structure.casefold(), score.label)


def _one_a_case(scores: Iterable[Score]) -> list[Score]:
    first: dict[str, Score] = {}
    for score in scores:
        first.setdefault(score.case, score)
    return list(first.values())[:_MOST_PICTURED]


def _reason(score: LandmarkScore | StructureScore) -> str:
    if isinstance(score, LandmarkScore):
        return score.landmark + (f": {figure(score.error)} mm away" if math.isfinite(score.error) else ": not found")
    if not score.predicted_volume:
        return f"{score.structure}: not found"
    return f"{score.structure}: Dice {score.dice:.3f}, surfaces {figure(score.surface_mean, 2)} mm apart on average"


def _structure(
    score: StructureScore, case: Case, predicted: Case | None, predictions: Dataset
) -> dict[str, Any] | None:
    """Views through the thickest part of what is wrong."""
    if (truth := case.read_labels()) is None:
        return None
    outlines = [Outlines(truth, {score.label: 0}, dashed=True)]
    masks = [Volume(truth.array == score.label, truth.grid)]
    if predicted and score.predicted_volume and (found := predicted.read_labels()):
        value = predicted_label(score, predictions)
        outlines.append(Outlines(found, {value: list(case.structures).index(score.label)}))
        masks.append(Volume(found.array == value, found.grid))
    boxes = [mask.grid.cropped(box) for mask in masks for box in ndimage.find_objects(mask.array.view(np.uint8))]
    corners = np.vstack([box.corners for box in boxes])
    grid = Grid.around(corners, max(np.ptp(corners, axis=0).max() / _SEARCHED_SIDE, truth.grid.spacing.min()))
    maps = [mask.grid.world_to_index @ grid.index_to_world for mask in masks]
    drawn = [
        ndimage.affine_transform(m.array, a, output_shape=grid.shape, order=0) for m, a in zip(masks, maps, strict=True)
    ]
    wrong = ndimage.gaussian_filter(np.logical_xor.reduce(drawn).astype(np.float32), max(grid.shape) / 25)
    centre = grid.to_world(np.array(np.unravel_index(wrong.argmax(), wrong.shape))) if wrong.any() else None
    return structure_views(case.read_image() if case.image_path else masks[0], corners, outlines, centre)
