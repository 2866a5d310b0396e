"""An evaluation as files for other programs."""

import json
import math
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from pathlib import Path

from anatomark.evaluation.scores import Evaluation
from anatomark.io.tables import write_table, write_text

_LANDMARK_HEADER = ("case", "landmark", "truth", "predicted", "error_mm", "probability", "radius_mm")
_STRUCTURE_HEADER = (
    *("case", "structure", "label", "dice", "surface_mm", "surface_95_mm"),
    *("true_volume_mm3", "predicted_volume_mm3", "quality"),
)


def summary_json(evaluation: Evaluation) -> str:
    """The summary, with null for a figure that is infinite because too little was found."""
    figures = {name: round(value, 6) if math.isfinite(value) else None for name, value in evaluation.summary.items()}
    return json.dumps(figures, indent=2) + "\n"


def score_files(evaluation: Evaluation) -> dict[str, Callable[[Path], None]]:
    """For each file's name, the function that writes it."""
    return {
        "scores.json": partial(write_text, text=summary_json(evaluation)),
        "landmark_scores.csv": partial(write_table, header=_LANDMARK_HEADER, rows=map(astuple, evaluation.landmarks)),
        "structure_scores.csv": partial(
            write_table, header=_STRUCTURE_HEADER, rows=map(astuple, evaluation.structures)
        ),
    }
