"""What an evaluation holds."""

import math
from dataclasses import dataclass, field

from anatomark.geometry import Status
from anatomark.io.cases import Dataset
from anatomark.landmarks.detector import Candidates


@dataclass(frozen=True)
class LandmarkScore:
    """One landmark in one case whose `truth` is present or missing.

    `error` is in mm: infinite if the landmark was not found, and NaN if it is truly missing. `probability` and `radius`
    are the prediction's own, and NaN where its folder has no landmarks.csv.
    """

    case: str
    landmark: str
    truth: Status
    predicted: Status
    error: float
    probability: float = math.nan
    radius: float = math.nan


@dataclass(frozen=True)
class StructureScore:
    """One structure in one case. Distances are in mm between both surfaces, and volumes in mm^3.

    If it was not predicted, `dice` is 0 and the distances are NaN. If it was predicted but is not in the truth, `dice`
    is NaN too. `quality` is the prediction's own, and NaN where its folder has no structures.csv.
    """

    case: str
    structure: str
    label: int
    dice: float
    surface_mean: float
    surface_95: float
    true_volume: float
    predicted_volume: float
    quality: float = math.nan


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Scores for every case of `truth`; a case that `predicted` lacks counts as a failure.

    `summary` has the overall figures by name, such as "dice", "surface_mm", "median_mm" and "within_10mm", and
    `tolerances` lists the distances in mm of its success rates. `candidates[case][landmark]` is there for a
    cross-validation, and for predictions that were written with their candidates. `warnings` are one line each.
    `formless` names the structures whose predicted meshes do not correspond.
    """

    truth: Dataset
    predicted: Dataset
    landmarks: tuple[LandmarkScore, ...]
    structures: tuple[StructureScore, ...]
    summary: dict[str, float]
    tolerances: tuple[float, ...] = ()
    candidates: dict[str, dict[str, Candidates]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    formless: tuple[str, ...] = ()
