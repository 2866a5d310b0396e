import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from anatomark.landmarks.detector import Candidates
from anatomark.landmarks.roc import roc_curve
from anatomark.runtime.errors import AnatomarkError

ORIGIN = np.zeros(3)


def candidates(distances, likelihoods):
    return Candidates.ranked(np.outer(distances, [0.6, 0.8, 0]), np.array(likelihoods, float))


def test_with_one_correct_candidate_a_scan_the_area_is_the_usual_one():
    likelihoods = (np.random.default_rng(0).random((30, 4)) + np.array([0.3, 0, 0, 0])).round(1)
    curve = roc_curve([candidates([1, 9, 9, 9], row) for row in likelihoods], [ORIGIN] * 30, 5)
    assert curve.auc == pytest.approx(roc_auc_score(np.tile([1, 0, 0, 0], 30), likelihoods.ravel()))
    assert curve.false_per_scan[-1] == 3


def test_repeats_earn_nothing_and_a_missed_landmark_costs_its_share():
    lists = [candidates([0, 1, 2], [0.9, 0.8, 0.7]), candidates([], [])]
    assert roc_curve(lists, [ORIGIN, ORIGIN], 5).auc == 0.5


@pytest.mark.parametrize("absent", [None, np.full(3, np.nan)])
def test_candidates_for_an_absent_landmark_are_false(absent):
    assert roc_curve([candidates([0], [0.5]), candidates([0], [0.9])], [ORIGIN, absent], 5).auc == 0


@pytest.mark.parametrize(("truths", "tolerance"), [([None], 5), ([ORIGIN], 0), ([ORIGIN] * 2, 5), ([[1, 2]], 5)])
def test_a_curve_that_is_undefined_is_refused(truths, tolerance):
    with pytest.raises(AnatomarkError, match="ROC curve needs"):
        roc_curve([candidates([0], [0.5])], truths, tolerance)
