"""Calibration folds: quickly trained pipelines are tried on the cases that they left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.check.dataset import FEWEST_EXAMPLES, MIN_CASES
from anatomark.geometry import Volume
from anatomark.geometry.overlap import dice
from anatomark.io.dataset import Dataset
from anatomark.labelling.network.labeller import NetworkLabeller
from anatomark.model.calibration import NETWORK_GATES, Calibration, Trial
from anatomark.model.pipeline import Findings, Pipeline, Verdict
from anatomark.preparation import TrainingSet
from anatomark.shapes.model import ShapeModel
from anatomark.training.folds import folds
from anatomark.training.network import TrainedNetwork
from anatomark.training.stages import Methods, learn_shapes, train_pipeline

_FOLDS = 3
_EFFORT = 0.12  # of the model's, so that all folds together cost about a third of it
_SURER = 1.15  # a network's last steps, which follow its trials, make it surer but hardly better
_MOST_TRIALS_A_FOLD = 20  # spread over the fold


@dataclass(frozen=True, eq=False)
class Attempt:
    """What a fold's `pipeline` saw in a case that it left out, and how it did with nothing withheld."""

    pipeline: Pipeline
    findings: Findings
    trial: Trial
    unseen: bool


def attempt_left_out(
    dataset: Dataset,
    prepared: TrainingSet,
    shapes: dict[int, ShapeModel],
    methods: Methods,
    network: TrainedNetwork | None,
) -> list[Attempt]:
    """Train each fold and run it on its left-out cases. The attempts are in the order of the cases.

    The `network` is too dear to train for each fold. Its interim state serves all, and is scored on its held cases.
    """
    if len(dataset.cases) < MIN_CASES:
        return []
    context, named = prepared.context, len(dataset.landmark_names)
    ungated = Calibration.ungated(named, len(prepared.annotations.regions))

    def fold(part: Sequence[int]) -> list[Attempt]:
        kept = prepared.subset(_cases_to_keep(prepared, part), context.effort * _EFFORT)
        interim = network.interim if network else None
        own_shapes = learn_shapes(kept) if methods.fits_shapes(interim) else shapes
        pipeline = train_pipeline(kept, own_shapes, named, methods, interim)

        def attempt(case: int) -> Attempt:
            scored = case in network.held if network else case not in kept.examples
            verdict = pipeline.run(prepared.examples[case].scan, ungated, labels=scored or bool(pipeline.tips))
            # The evidence is large, and judging again does not need it.
            segments = {label: replace(segment, evidence=None) for label, segment in verdict.segments.items()}
            dice = _dice(pipeline, prepared, case, verdict) if scored else {}
            trial = _trial(prepared, case, verdict, dice, case not in kept.examples)
            return Attempt(pipeline, replace(verdict.findings, segments=segments), trial, case not in kept.examples)

        tried = {*part[:: -(-len(part) // _MOST_TRIALS_A_FOLD)], *(network.held.intersection(part) if network else ())}
        return context.workers.map(attempt, sorted(tried))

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
    if isinstance(pipeline.labeller, NetworkLabeller):
        calibration = replace(calibration, gates=NETWORK_GATES)

    def judged(attempt: Attempt) -> Trial:
        case = attempt.trial.case
        verdict = attempt.pipeline.judge(prepared.examples[case].scan, attempt.findings, calibration)
        return _trial(prepared, case, verdict, attempt.trial.dice, attempt.unseen)

    trials = tuple(map(judged, attempts))
    if isinstance(pipeline.labeller, NetworkLabeller) and calibration.measured:
        calibration = replace(calibration, qualities=tuple(scale.surer(_SURER) for scale in calibration.qualities))
    return calibration, trials


def _dice(pipeline: Pipeline, prepared: TrainingSet, case: int, verdict: Verdict) -> dict[int, float]:
    """For each structure that the case has: between the user's own voxels and all that are labelled in the scan."""
    annotations, scores = prepared.annotations, {}
    regions = {label: found[case] for label, found in annotations.regions.items() if case in found}
    if not regions:
        return {}
    painted = pipeline.labeller.paint(verdict.segments, next(iter(regions.values())).view)
    for label, region in regions.items():
        mask = Volume(painted.mask(label), region.view).canonical()
        if case in annotations.ignored:
            mask.array[annotations.ignored[case].drawn.array] = False
        first = np.rint(mask.grid.to_index(region.grid.to_world(np.zeros(3)))).astype(int)
        drawn = np.zeros_like(mask.array)
        drawn[tuple(map(slice, first, first + region.grid.shape))] = region.drawn.array
        scores[label] = dice(mask.array, drawn)
    return scores


def _trial(prepared: TrainingSet, case: int, verdict: Verdict, dice: dict[int, float], unseen: bool) -> Trial:
    """Landmarks count only if the case is `unseen`: it may have been put back for the sake of a rare one."""
    named, found = len(verdict.present), {label: own for label, own in verdict.segments.items() if label in dice}
    errors = np.linalg.norm(verdict.placement.positions - prepared.examples[case].positions, axis=1)[:named]
    errors = errors if unseen else np.full(named, np.nan)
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
