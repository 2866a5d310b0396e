from itertools import islice

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import AdaBoostClassifier

from anatomark.landmarks.boosting import madaboost, madaboost_rounds
from anatomark.learning.platt import PlattScaling


def majority_task(rng, count, noise=0.0):
    """The truth is a vote of the first five of twenty binary features, and a share of the labels is flipped."""
    samples = rng.choice([-1.0, 1.0], (count, 20))
    return samples, (samples[:, :5].sum(axis=1) > 0) ^ (rng.random(count) < noise)


def test_rounds_follow_the_equations_and_weights_never_pass_their_start():
    rng = np.random.default_rng(0)
    samples, truth = majority_task(rng, 300, noise=0.2)
    signs, start = np.where(truth, 1, -1), 0.5 / np.where(truth, truth.sum(), (~truth).sum())
    weights, scores = start, np.zeros(300)
    for step in islice(madaboost_rounds(samples, truth, rng), 40):
        answers = np.where(samples[:, step.feature].astype(np.float32) > step.threshold, 1, -1)
        error = weights[answers != signs].sum() / weights.sum()
        assert step.vote == pytest.approx(np.log((1 - error) / error) / 2)
        scores += step.vote * answers
        weights = step.weights
        np.testing.assert_allclose(weights, start * np.minimum(1, np.exp(-signs * scores)))
        assert (weights <= start).all()
    assert np.exp(-signs * scores).max() > 2, "AdaBoost's weights would have grown here"


def test_it_holds_up_under_label_noise_better_than_adaboost():
    errors = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        (samples, truth), (fresh, clean) = majority_task(rng, 400, noise=0.1), majority_task(rng, 2000)
        ours = madaboost(samples, truth, rng, rounds=100).score(fresh) > 0
        theirs = AdaBoostClassifier(n_estimators=100, random_state=0).fit(samples, truth).predict(fresh)
        errors.append([np.mean(ours != clean), np.mean(theirs != clean)])
    ours, theirs = np.mean(errors, axis=0)
    assert ours < 0.7 * theirs


def test_separable_and_one_class_data_give_finite_scores():
    rng, samples = np.random.default_rng(0), np.arange(40.0)[:, None]
    scores = madaboost(samples, samples[:, 0] < 3, rng, rounds=600).score(samples)
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(scores > 0, samples[:, 0] < 3)
    assert not madaboost(samples, np.ones(40, bool), rng).score(samples).any()


def test_calibration_recovers_a_known_curve():
    rng = np.random.default_rng(0)
    scores = rng.normal(-20, 15, 20_000)
    curve = PlattScaling.fit(scores, rng.random(len(scores)) < expit(0.2 * scores - 1))
    assert (curve.slope, curve.offset) == pytest.approx((0.2, -1), rel=0.1)


@pytest.mark.parametrize("true", [[], [0, 1], [98, 99]], ids=["none", "lowest", "highest"])
def test_calibration_on_little_evidence_keeps_the_order_and_the_base_rate(true):
    scores = np.arange(100.0)
    chances = PlattScaling.fit(scores, np.isin(scores, true))(scores)
    assert (np.diff(chances) > 0).all()
    assert chances.max() < 0.9
    assert chances.sum() == pytest.approx(len(true) + 0.5, abs=0.6)
