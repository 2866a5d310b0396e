"""Overall figures from the scores of single cases."""

from collections.abc import Sequence

import numpy as np

from anatomark.evaluation.scores import LandmarkScore, StructureScore
from anatomark.geometry import Status


def summarise_structures(scores: Sequence[StructureScore]) -> dict[str, float]:
    """Means over the structures in the truth. Surface distances are over those that were predicted too."""
    true = [score for score in scores if score.true_volume]
    if not true:
        return {}
    found = [score for score in true if score.predicted_volume]
    labels = sorted({score.label for score in true})
    summary = {
        "dice": _mean([score.dice for score in true]),
        "worst_dice": min(score.dice for score in true),
        **{f"dice_label_{label}": _mean([s.dice for s in true if s.label == label]) for label in labels},
        "surface_mm": _mean([score.surface_mean for score in found]),
        "surface_95_mm": _mean([score.surface_95 for score in found]),
        "structures_found": len(found) / len(true),
    }
    if len(true) < len(scores):
        summary["spurious_structures"] = len(scores) - len(true)
    pairs = np.array([(score.quality, score.dice) for score in true if np.isfinite(score.quality)])
    if len(pairs) > 2 and np.ptp(pairs, axis=0).all():
        summary["quality_correlation"] = float(np.corrcoef(pairs.T)[0, 1])
    return summary


def summarise_landmarks(scores: Sequence[LandmarkScore], tolerances: Sequence[float]) -> dict[str, float]:
    """A landmark that was not found counts against the median and the success rates, but has no part in the mean."""
    summary = {}
    if present := [score for score in scores if score.truth is Status.PRESENT]:
        errors = np.array([score.error for score in present])
        summary = {
            "found": float(np.isfinite(errors).mean()),
            "mean_mm": _mean(errors[np.isfinite(errors)].tolist()),
            "median_mm": float(np.median(errors)),
            **{f"within_{mm:g}mm": float((errors <= mm).mean()) for mm in tolerances},
        }
    if absent := [score.predicted is not Status.PRESENT for score in scores if score.truth is Status.MISSING]:
        summary["absent_right"] = _mean(absent)
    if held := [score.error <= score.radius for score in present if np.isfinite(score.error + score.radius)]:
        summary["radius_held"] = _mean(held)
    return summary


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.inf
