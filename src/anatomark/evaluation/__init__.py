"""Scoring predictions against the truth."""

from anatomark.evaluation.scores import Evaluation, LandmarkScore, StructureScore

__all__ = ["Evaluation", "LandmarkScore", "StructureScore"]
