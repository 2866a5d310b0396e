from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from anatomark.landmarks.placing import Placement
from anatomark.model.calibration import Calibration, Trial
from anatomark.model.pipeline import Findings, Verdict
from anatomark.model.review import Review

COUNT = 10
NAMES = [f"point {n}" for n in range(COUNT)]
USUAL_ERRORS = np.geomspace(0.1, 10, COUNT)


def placed(rng, worse=0.0, size=1.0):
    """With signs that are `worse` by so many deviations than usual."""
    error, unlikeness, surprise = 0.25 * (worse + rng.normal(size=(3, COUNT)))
    signs = size * USUAL_ERRORS * np.exp(error), expit(1 - unlikeness), 4 * np.exp(surprise) - 1
    return Placement(1, 1, (), np.eye(3), np.zeros((COUNT, 3)), *signs, size=size)


def calibrated(cases, errors=USUAL_ERRORS):
    rng, never = np.random.default_rng(0), np.zeros(COUNT, bool)
    trials = [Trial(n, placed(rng), errors, never, {}, {}, {}) for n in range(cases)]
    return Calibration.fit(trials, (), 5 * USUAL_ERRORS, never)


def doubts(placement, calibration, present=True):
    sure, present = np.ones(COUNT), np.full(COUNT, present)
    verdict = Verdict(Findings(placement, {}), 1, {}, {}, placement, present, sure, sure, calibration.usual_radii)
    return list(Review().doubts(verdict, calibration, NAMES, {}))


@pytest.mark.parametrize("cases", [3, 6, 40])
@pytest.mark.parametrize("size", [1, 3])
def test_new_scans_signs_are_on_a_unit_scale_however_few_were_left_out(cases, size):
    scale, rng = calibrated(cases).suspicion, np.random.default_rng(1)
    suspicions = np.array([scale(placed(rng, size=size)) for _ in range(200)])
    assert abs(suspicions.mean()) < 0.25 and suspicions.std() * np.sqrt(3) == pytest.approx(1, abs=0.2)


def test_the_sharpest_landmark_is_named_when_it_looks_worse_than_it_usually_does():
    calibration, placement = calibrated(12), placed(np.random.default_rng(1), 4 * np.eye(COUNT)[0])
    (doubt,) = doubts(placement, calibration)
    assert (doubt.kind, doubt.landmark) == ("suspect landmark", "point 0") and doubt.value > doubt.threshold
    assert not doubts(placement, calibration, present=False)
    assert not doubts(placement, replace(calibration, suspicion=None))


@pytest.mark.filterwarnings("error")
def test_a_landmark_that_no_left_out_scan_showed_is_not_suspected():
    calibration = calibrated(12, np.r_[np.nan, USUAL_ERRORS[1:]])
    assert [doubt.landmark for doubt in doubts(placed(np.random.default_rng(1), 9), calibration)] == NAMES[1:]


@pytest.mark.parametrize(("rival", "kinds"), [(0.5, []), (0.9, ["anatomy twice"])])
def test_a_second_location_that_is_nearly_as_strong_is_a_doubt(rival, kinds):
    placement = replace(placed(np.random.default_rng(1), -3), rival=rival)
    assert [doubt.kind for doubt in doubts(placement, calibrated(12))] == kinds
