"""The evaluation report: error curves, ROC curves, errors on the mean surface, and the worst cases."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from anatomark.evaluation import Evaluation, LandmarkScore, StructureScore
from anatomark.evaluation.scoring import pair_structures, read_mask_pairs
from anatomark.evaluation.summary import summarise_landmarks, summarise_structures
from anatomark.geometry import Status
from anatomark.landmarks.detector import Candidates
from anatomark.landmarks.roc import roc_curve
from anatomark.report.charts import cumulative_chart, line_chart
from anatomark.report.error_map import error_map, vertex_errors
from anatomark.report.page import write_page
from anatomark.report.surfaces import pack_mesh, pack_values, thinned, vertices_each
from anatomark.report.worst import worst_cases

_MOST_PAINTED_CASES = 100


def write_evaluation_report(evaluation: Evaluation, path: str | Path) -> None:
    """Write one HTML file. It reads the labels and meshes again, and the scans of the worst cases if they are there."""
    structures: dict[str, list[StructureScore]] = {name: [] for name in evaluation.truth.structures.values()}
    landmarks: dict[str, list[LandmarkScore]] = {name: [] for name in evaluation.truth.landmark_names}
    for structure in evaluation.structures:
        structures[structure.structure].append(structure)
    for landmark in evaluation.landmarks:
        landmarks[landmark.landmark].append(landmark)
    dice = {name: np.array([score.dice for score in own]) for name, own in structures.items()}
    distances = {
        name: np.array([score.surface_mean if score.predicted_volume else np.inf for score in own if score.true_volume])
        for name, own in structures.items()
    }
    errors = {name: np.array([score.error for score in own]) for name, own in landmarks.items()}
    write_page(
        path,
        "evaluation.html",
        evaluation=evaluation,
        structures={name: summarise_structures(own) for name, own in structures.items()},
        landmarks={name: summarise_landmarks(own, evaluation.tolerances) for name, own in landmarks.items()},
        dice_chart=cumulative_chart(dice, "Dice", dice=True),
        distance_chart=cumulative_chart(distances, "mean surface distance, mm"),
        error_chart=cumulative_chart(errors, "landmark error, mm"),
        rocs=_roc_charts(evaluation, landmarks),
        painted=_painted(evaluation),
        worst=worst_cases(evaluation),
    )


def _roc_charts(evaluation: Evaluation, landmarks: dict[str, list[LandmarkScore]]) -> dict[float, dict[str, Any]]:
    """For each tolerance, the chart and each landmark's area under its curve."""
    truths = {case.name: case.landmarks for case in evaluation.truth.cases if case.landmarks}
    found = {case.name: case.landmarks for case in evaluation.predicted.cases if case.landmarks}

    def candidates(score: LandmarkScore) -> Candidates:
        if listed := evaluation.candidates.get(score.case, {}).get(score.landmark):
            return listed
        if score.predicted is Status.PRESENT and not math.isnan(score.probability):
            return Candidates(np.array([found[score.case][score.landmark]]), np.array([score.probability]))
        return Candidates(np.empty((0, 3)), np.empty(0))

    curves = defaultdict[float, dict[str, Any]](dict)
    for name, scores in landmarks.items():
        lists, positions = [candidates(score) for score in scores], [truths[score.case][name] for score in scores]
        if any(lists) and any(position is not None for position in positions):
            for mm in evaluation.tolerances:
                curves[mm][name] = roc_curve(lists, positions, mm)
    return {
        mm: {
            "areas": {name: curve.auc for name, curve in own.items()},
            "chart": line_chart(
                {name: (np.r_[c.false_rate, 1], np.r_[c.sensitivity, c.sensitivity[-1]]) for name, c in own.items()},
                "share of false candidates accepted",
                "sensitivity",
                right=1,
                top=1,
            ),
        }
        for mm, own in curves.items()
        if any(curve.sensitivity[-1] for curve in own.values())
    }


def _painted(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    """A figure for each structure that has corresponding meshes."""
    truths, scores = {case.name: case for case in evaluation.truth.cases}, defaultdict(list)
    for score in evaluation.structures:
        if score.true_volume and score.predicted_volume:
            scores[score.case].append(score)
    cases = [case for case in evaluation.predicted.cases if case.mesh_paths and case.name in scores]
    measured, values = defaultdict(list), pair_structures(evaluation.truth.structures, evaluation.predicted.structures)
    for case in cases[:: math.ceil(len(cases) / _MOST_PAINTED_CASES) or 1]:
        meshes = case.read_meshes()
        own = {s.label: values[s.label] for s in scores[case.name] if s.structure not in evaluation.formless}
        for label, pair in read_mask_pairs(truths[case.name], case, own):
            if mesh := meshes.get(evaluation.predicted.structures[own[label] or 0]):
                measured[evaluation.truth.structures[label]].append((mesh, vertex_errors(mesh, pair)))
    figures, most = {}, vertices_each(len(measured))
    for name, each in measured.items():
        found = error_map(each)
        errors = found.errors[thinned(found.mean.faces, most)[0]]
        if np.isfinite(errors).any():
            figures[name] = {
                "mesh": pack_mesh(found.mean, most),
                "values": pack_values(np.nan_to_num(errors, nan=-1)[:, None]),
                "top": max(float(f"{np.nanquantile(errors, 0.99):.2g}"), 1e-3),
                "largest": float(f"{np.nanmax(errors):.2g}"),
                "overall": found.overall,
                "cases": found.cases,
            }
    return figures
