"""Calibration folds: quickly trained pipelines are tried on the cases that they left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.check.dataset import FEWEST_EXAMPLES
from anatomark.io.dataset import Dataset
from anatomark.model.calibration import Calibration, Trial
from anatomark.model.pipeline import Findings, Pipeline, Verdict
from anatomark.preparation import TrainingSet
from anatomark.training.folds import folds
from anatomark.training.stages import Methods, train_pipeline

_FOLDS = 3
_EFFORT = 0.12  # of the model's, so that all folds together cost about a third of it
_MOST_TRIALS_A_FOLD = 20  # spread over the fold


@dataclass(frozen=True, eq=False)
class Attempt:
    """What a fold's `pipeline` saw in a case that it left out, and how it did with nothing withheld."""

    pipeline: Pipeline
    findings: Findings
    trial: Trial


def attempt_left_out(dataset: Dataset, prepared: TrainingSet, methods: Methods) -> list[Attempt]:
    """Train each fold and run it on its left-out cases. The attempts are in the order of the cases."""
    context, named = prepared.context, len(dataset.landmark_names)
    ungated = Calibration.ungated(named, len(prepared.anchor_vertices))

    def fold(left_out: Sequence[int]) -> list[Attempt]:
        kept = prepared.subset(_cases_to_keep(prepared, left_out), context.effort * _EFFORT)
        pipeline = train_pipeline(kept, named, methods)

        def attempt(case: int) -> Attempt:
            verdict = pipeline.run(prepared.examples[case].scan, ungated)
            # The evidence is large, and judging again does not need it.
            segments = {label: replace(segment, evidence=None) for label, segment in verdict.segments.items()}
            findings = replace(verdict.findings, segments=segments)
            return Attempt(pipeline, findings, _trial(prepared, case, verdict, _dice(prepared, case, verdict)))

        return context.workers.map(attempt, left_out[:: -(-len(left_out) // _MOST_TRIALS_A_FOLD)])

    parts = folds([case.group for case in dataset.cases], _FOLDS, context.seed)
    parts = parts if len(parts) > 1 else folds([case.name for case in dataset.cases], _FOLDS, context.seed)
    return sorted((each for part in context.workers.map(fold, parts) for each in part), key=lambda a: a.trial.case)


def calibrate(
    pipeline: Pipeline, prepared: TrainingSet, named: int, attempts: Sequence[Attempt]
) -> tuple[Calibration, tuple[Trial, ...]]:
    """The calibration for `pipeline`, and the trials as a user would have seen them: judged by it, gates included."""
    reaches = np.array([net.reach for net in pipeline.landmarks.nets[:named]])
    may_be_absent = prepared.annotations.missing.sum(axis=0) > 0
    calibration = Calibration.fit([each.trial for each in attempts], pipeline.labels, reaches / 2, may_be_absent)

    def judged(attempt: Attempt) -> Trial:
        case = attempt.trial.case
        verdict = attempt.pipeline.judge(prepared.examples[case].scan, attempt.findings, calibration)
        return _trial(prepared, case, verdict, attempt.trial.dice)

    return calibration, tuple(map(judged, attempts))


def _dice(prepared: TrainingSet, case: int, verdict: Verdict) -> dict[int, float]:
    """For each structure that the case has."""
    return {
        label: regions[case].dice(verdict.segments[label].mesh) if label in verdict.segments else 0.0
        for label, regions in prepared.annotations.regions.items()
        if case in regions
    }


def _trial(prepared: TrainingSet, case: int, verdict: Verdict, dice: dict[int, float]) -> Trial:
    named, found = len(verdict.present), verdict.segments
    errors = np.linalg.norm(verdict.placement.positions - prepared.examples[case].positions, axis=1)[:named]
    return Trial(
        case,
        verdict.placement,
        errors,
        np.isfinite(errors) & ~verdict.present,
        {label: segment.mesh for label, segment in found.items()},
        {label: segment.confidence for label, segment in found.items()},
        {label: own if label in found else 0.0 for label, own in dice.items()},
    )


def _cases_to_keep(prepared: TrainingSet, left_out: Sequence[int]) -> list[int]:
    """The other cases, and as few left-out ones as give each landmark and structure enough examples."""
    present = np.array([example.present for example in prepared.examples.values()])
    kept = ~np.isin(np.arange(len(present)), left_out)
    for cases in present.T:
        kept[np.flatnonzero(cases & ~kept)[: max(FEWEST_EXAMPLES - int((cases & kept).sum()), 0)]] = True
    return np.flatnonzero(kept).tolist()
