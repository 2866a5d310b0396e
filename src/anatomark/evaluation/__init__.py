"""Scoring predictions against the truth."""

from anatomark.evaluation.scores import Evaluation, LandmarkScore, StructureScore
from anatomark.evaluation.scoring import evaluate

__all__ = ["Evaluation", "LandmarkScore", "StructureScore", "evaluate"]
