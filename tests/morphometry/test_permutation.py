import numpy as np
import pytest
from scipy import stats
from studies import constellations

from anatomark import AnatomarkError
from anatomark.morphometry import permutation
from anatomark.morphometry.permutation import permutation_test


@pytest.fixture
def few_permutations(monkeypatch):
    monkeypatch.setattr(permutation, "PERMUTATIONS", 199)


def nothing(cases):
    return np.empty((cases, 0))


def squares_left(design, shapes):
    flat = shapes.reshape(len(shapes), -1)
    return np.sum((flat - design @ np.linalg.lstsq(design, flat)[0]).reshape(shapes.shape) ** 2, axis=(0, 2))


def test_statistics_are_those_of_two_least_squares_fits():
    rng, shapes = np.random.default_rng(0), constellations(21)
    term, others = np.eye(3)[np.arange(21) % 3, 1:], rng.normal(50, 10, (21, 2))
    test = permutation_test(shapes, term, others, np.arange(21))
    reduced = np.column_stack([np.ones(21), others])
    before, after = squares_left(reduced, shapes), squares_left(np.hstack([reduced, term]), shapes)
    assert (test.df, test.residual_df, test.within) == (2, 16, False)
    assert test.f == pytest.approx((before - after).sum() / 2 / (after.sum() / 16))
    assert test.r2 == pytest.approx((before - after).sum() / squares_left(reduced[:, :1], shapes).sum())
    assert test.point_f == pytest.approx((before - after) / 2 / (after / 16), rel=1e-3)
    slopes = np.linalg.lstsq(np.hstack([reduced, term]), shapes.reshape(21, -1))[0][3:]
    assert test.effects.reshape(2, -1) == pytest.approx(slopes)


def test_p_is_that_of_refitting_shuffled_residuals():
    rng, shapes, term = np.random.default_rng(0), constellations(12), np.arange(12.0)[:, None] % 2
    reduced = np.column_stack([np.ones(12), rng.normal(term)])
    shapes += 3 * reduced[:, 1, None, None]
    fitted = np.tensordot(reduced @ np.linalg.pinv(reduced), shapes, 1)
    drawn = [fitted + (shapes - fitted)[order] for order in [range(12), *(rng.permutation(12) for _ in range(3000))]]
    gains = np.array([squares_left(reduced, y).sum() / squares_left(np.c_[reduced, term], y).sum() for y in drawn])
    test = permutation_test(shapes, term, reduced[:, 1:], np.arange(12))
    assert test.p == pytest.approx(np.mean(gains >= gains[0]), abs=0.025)


def test_one_coordinate_gives_scipys_t_tests():
    values = np.random.default_rng(1).normal(np.arange(40) % 2 * 0.7 + np.arange(40) // 2 % 3)
    shapes, second = values[:, None, None] * np.eye(3)[:1], np.arange(40.0)[:, None] % 2
    for subjects, peer in [(np.arange(40), stats.ttest_ind), (np.arange(40) // 2, stats.ttest_rel)]:
        test, expected = permutation_test(shapes, second, nothing(40), subjects), peer(values[::2], values[1::2])
        assert test.within == (peer is stats.ttest_rel)
        assert test.f == pytest.approx(expected.statistic**2)
        assert test.p == pytest.approx(expected.pvalue, abs=0.01)


@pytest.mark.parametrize("design", ["independent", "repeated", "confounded", "visits"])
def test_shuffled_labels_are_rejected_one_time_in_twenty(design, few_permutations):
    rng, rejected = np.random.default_rng(0), []
    subjects = np.arange(24) if design in ("independent", "confounded") else np.arange(12).repeat([1, 2, 3] * 4)
    for seed in range(200):
        shapes = constellations(24, seed)[subjects] + rng.normal(0, 0.1, (24, 12, 3))
        labels, others = rng.permutation(np.arange(24) % 2)[:, None] * 1.0, nothing(24)
        labels = labels if design == "visits" else labels[subjects]
        if design == "confounded":
            others = rng.normal(2 * labels)
            shapes[:, :4, 0] += 2 * others
        test = permutation_test(shapes, labels, others, subjects)
        rejected.append([test.p <= 0.05, (test.point_p <= 0.05).any()])
    low, high = stats.binom.interval(0.99, 200, 0.05)
    assert all(low <= count <= high for count in np.sum(rejected, axis=0))


def test_a_planted_difference_is_found_where_it_is():
    shapes, labels = constellations(40, noise=0.3), np.arange(40.0)[:, None] % 2
    shapes[:, 5] += 4 * labels
    test = permutation_test(shapes, labels, nothing(40), np.arange(40), np.arange(12) > 0)
    assert test.p < 0.001 and test.z > 3
    assert np.flatnonzero(test.point_p <= 0.05).tolist() == [5] and np.isnan(test.point_p[0])


def test_copies_of_a_scan_add_no_evidence():
    shapes, labels, copies = constellations(10), np.arange(10.0)[:, None] % 2, np.arange(10).repeat(3)
    once = permutation_test(shapes, labels, nothing(10), np.arange(10))
    thrice = permutation_test(shapes[copies], labels[copies], nothing(30), copies)
    assert (thrice.subjects, thrice.f, thrice.p) == pytest.approx((10, once.f, once.p))


def test_what_cannot_be_tested_is_refused():
    shapes, labels = constellations(6), np.arange(6.0)[:, None] % 2
    with pytest.raises(AnatomarkError, match="only as the adjusted"):
        permutation_test(shapes, labels, 1e6 + 3 * labels, np.arange(6))
    with pytest.raises(AnatomarkError, match="2 subjects are too few"):
        permutation_test(shapes, labels, nothing(6), labels[:, 0])
    with pytest.raises(AnatomarkError, match="do not vary"):
        permutation_test(shapes[[0] * 6], labels, nothing(6), np.arange(6))
