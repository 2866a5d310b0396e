from dataclasses import replace

import numpy as np
import pytest

from anatomark.model.calibration import Calibration, QualityScale
from anatomark.model.pipeline import Findings
from anatomark.training.calibration_folds import Attempt, calibrate


def test_trials_pass_the_same_gates_as_predictions(training):
    pipeline, prepared = training.model.pipeline, training.prepared
    ungated, attempts = Calibration.ungated(4, 2), []
    for trial in training.trials:
        findings = pipeline.run(prepared.examples[trial.case].scan, ungated).findings
        confidences = {label: segment.confidence for label, segment in findings.segments.items()}
        own = replace(trial, placement=findings.placement, confidences=confidences, dice={1: 0.9, 2: 0.9})
        attempts.append(Attempt(pipeline, findings, own, unseen=True))
    first, second, third = (attempt.findings for attempt in attempts[:3])
    unsure = {**first.segments, 2: replace(first.segments[2], confidence=0.1)}
    attempts[0] = replace(attempts[0], findings=replace(first, segments=unsure))
    doubted = {label: replace(segment, confidence=0.6) for label, segment in second.segments.items()}
    attempts[1] = replace(attempts[1], findings=Findings(replace(second.placement, evidence=0), doubted))
    attempts[2] = replace(attempts[2], findings=replace(third, placement=replace(third.placement, evidence=0)))

    calibration, (one_lost, foreign, vouched_for, usual, *_) = calibrate(pipeline, prepared, 4, attempts)

    assert one_lost.dice == {1: 0.9, 2: 0} and list(one_lost.meshes) == [1]
    assert foreign.dice == {1: 0, 2: 0} and foreign.missed.all() and np.isfinite(foreign.errors).all()
    assert vouched_for.dice == {1: 0.9, 2: 0.9} and vouched_for.missed.any()
    by_masks = pipeline.judge(prepared.examples[attempts[2].trial.case].scan, attempts[2].findings, calibration)
    assert 0.5 < by_masks.recognition < training.model.review.familiar
    assert usual.dice == {1: 0.9, 2: 0.9} and not usual.missed.any()


def test_a_surer_labeller_must_be_that_much_surer_for_the_same_quality():
    (scale,) = QualityScale.fit_all([np.array([[0.9, 0.8]] * 5)])
    assert (scale(0.9), scale.doubtful) == pytest.approx((0.8, 0.74))
    assert scale.surer(2)(0.95) == pytest.approx(0.8)


def test_a_mask_far_larger_than_any_in_training_is_not_trusted(training):
    pipeline, scan = training.model.pipeline, training.prepared.examples[0].scan
    start, structures = pipeline.start(scan, pipeline.landmarks.place(scan)), pipeline.labeller.structures
    assert all(own.best_dice(1.5 * own.volume) == 1 for own in structures)
    strict = replace(
        pipeline.labeller, structures=tuple(replace(own, most_volume=own.volume / 9) for own in structures)
    )
    confidences = [segment.confidence for segment in strict.label(scan, start).values()]
    assert confidences == pytest.approx([0.2, 0.2], abs=0.08)
