"""Pictures of an evaluation's worst cases."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

from anatomark.evaluation import Evaluation, LandmarkScore, StructureScore
from anatomark.evaluation.scoring import pair_structures, read_mask_pairs
from anatomark.geometry import Volume
from anatomark.io.cases import Case
from anatomark.report.page import figure
from anatomark.report.slices import Outlines, point_views, structure_views
from anatomark.runtime.errors import AnatomarkError

Score = TypeVar("Score", LandmarkScore, StructureScore)

_MOST_PICTURED = 4  # of structures, and again of landmarks


def worst_cases(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The lowest Dice and the largest landmark errors, one of each kind a case, pictured where they can be."""
    truths, predictions = (
        {case.name: case for case in each.cases} for each in (evaluation.truth, evaluation.predicted)
    )
    structures = sorted((s for s in evaluation.structures if s.true_volume), key=lambda s: s.dice)
    landmarks = sorted((s for s in evaluation.landmarks if not math.isnan(s.error)), key=lambda s: -s.error)
    scores: list[LandmarkScore | StructureScore] = [*_one_a_case(structures), *_one_a_case(landmarks)]
    cases, values = [], pair_structures(evaluation.truth.structures, evaluation.predicted.structures)
    for score in scores:
        truth, predicted, reasons, picture = truths[score.case], predictions.get(score.case), [_reason(score)], None
        try:
            if isinstance(score, StructureScore):
                picture = _structure(truth, predicted, score.label, values[score.label])
            elif truth.image_path and truth.landmarks:
                found = predicted.landmarks.select([score.landmark]) if predicted and predicted.landmarks else None
                position = truth.landmarks.select([score.landmark]).positions[0]
                guesses = {score.landmark: found.positions[0]} if found and found.present[0] else {}
                picture = point_views(truth.read_image(), {score.landmark: position}, guesses)
        except AnatomarkError as error:  # scoring reads no scan, so a damaged one shows only here
            reasons.append(f"no picture: {error}")
        cases.append({"name": score.case, "reasons": reasons, "picture": picture})
    return cases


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


def _structure(case: Case, predicted: Case | None, label: int, value: int | None) -> dict[str, Any] | None:
    for _, pair in read_mask_pairs(case, predicted, {label: value}):
        truth, found = Volume(pair.truth, pair.grid), Volume(pair.predicted, pair.grid)
        outlines = [Outlines(truth, 0, dashed=True), Outlines(found, list(case.structures).index(label))]
        return structure_views(case.read_image() if case.image_path else truth, outlines)
    return None
