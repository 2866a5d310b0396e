from dataclasses import replace

import numpy as np
import pytest

from anatomark.geometry import Grid
from anatomark.geometry.transforms import random_rotations
from anatomark.landmarks.detector import Candidates, LandmarkExample, Location
from anatomark.landmarks.learned.symmetry import mirror_partners
from anatomark.landmarks.spatial import SpatialModel

# Two pairs of left and right, and three points on the midline.
LAYOUT = np.array([(30.0, 0, 0), (-30, 0, 0), (20, 30, 40), (-20, 30, 40), (0, -30, 10), (0, 10, 70), (0, 0, -60)])
TRUTH = np.random.default_rng(1).normal(LAYOUT, 1.5) + np.array([100, -40, 20])
EVERYWHERE = Grid.around(np.array([[-400.0] * 3, [400.0] * 3]), 10.0)


def learnt(layout, gaps=0.2):
    rng, examples = np.random.default_rng(0), []
    for group, rotation in enumerate(random_rotations(rng, 30)):
        positions = rng.normal(layout * rng.uniform(0.95, 1.05), 2) @ rotation.T + rng.normal(0, 100, 3)
        positions[rng.random(len(layout)) < gaps] = np.nan
        examples.append(LandmarkExample(None, positions, np.zeros(len(layout), bool), rotation, group))
    return SpatialModel.learn(examples, 1.0)


@pytest.fixture(scope="module")
def model():
    return learnt(LAYOUT)


def offered(*pairs):
    return Candidates.ranked(np.array([p for p, _ in pairs]).reshape(-1, 3), np.array([chance for _, chance in pairs]))


def choose(model, candidates, truth=TRUTH, rotation=None, view=EVERYWHERE):
    rough = np.random.default_rng(2).normal(truth + 5, 4)
    return model.choose(candidates, Location(np.eye(3) if rotation is None else rotation, rough), 10.0, view)


def test_the_layout_is_learnt_from_turned_cases_with_gaps(model):
    np.testing.assert_allclose(model.mean, LAYOUT - LAYOUT.mean(axis=0), atol=1.5)
    assert ((model.scatter > 1.5) & (model.scatter < 3.5)).all()


def test_a_stronger_decoy_is_rejected(model):
    candidates = [offered((point, 0.7)) for point in TRUTH]
    candidates[4] = offered((TRUTH[4], 0.3), (TRUTH[4] + (0, 20, 10), 0.99))
    positions, detected = choose(model, candidates)
    assert detected.all() and np.allclose(positions, TRUTH)


@pytest.mark.parametrize(
    "rotation", [np.eye(3), np.diag([-1.0, 1, -1]), *random_rotations(np.random.default_rng(3), 2)]
)
def test_left_is_told_from_right_when_each_looks_more_like_the_other(model, rotation):
    truth = TRUTH @ rotation.T
    candidates = [offered((truth[n], 0.5), (truth[other], 0.9)) for n, other in enumerate([1, 0, 3, 2, 4, 5, 6])]
    assert np.allclose(choose(model, candidates, truth, rotation)[0], truth)


def test_a_landmark_outside_the_view_is_inferred_and_not_matched_to_a_lookalike(model):
    view, candidates = Grid.around(TRUTH[:6], 2.0, margin=20), [offered((point, 0.8)) for point in TRUTH]
    candidates[6] = offered((TRUTH[6] + (0, 0, 45), 0.9))
    positions, detected = choose(model, candidates, view=view)
    assert detected.tolist() == [True] * 6 + [False]
    assert np.linalg.norm(positions[6] - TRUTH[6]) < 6 and not view.contains(positions[6])


def test_without_candidates_the_location_stands(model):
    positions, detected = choose(model, [offered()] * len(TRUTH))
    assert not detected.any() and np.linalg.norm(positions - TRUTH - 5, axis=1).max() < 8


def test_a_displaced_landmark_is_the_surprising_one_in_any_pose(model):
    rotation, displaced = random_rotations(np.random.default_rng(4), 1)[0], TRUTH.copy()
    displaced[4] += (0, 15, 0)
    sound, surprises = (model.surprises(own @ rotation.T, rotation) for own in (TRUTH, displaced))
    assert sound.max() < 4 < surprises[4] == surprises.max()
    np.testing.assert_allclose(surprises, model.surprises(displaced + 500, np.eye(3)), rtol=1e-5)


def test_one_landmark_is_enough_to_complete_the_rest(model):
    known = np.where(np.arange(7)[:, None] == 2, TRUTH, np.nan)
    assert np.linalg.norm(model.complete(known, np.eye(3), 1.0) - TRUTH, axis=1).max() < 8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 2])
def test_few_landmarks_take_a_strong_candidate_near_the_location(count):
    candidates = [offered((point, 0.8), (point + 150, 0.9)) for point in TRUTH[:count]]
    positions, detected = choose(learnt(LAYOUT[:count], gaps=0), candidates, TRUTH[:count])
    assert detected.all() and np.allclose(positions, TRUTH[:count])


def test_mirrored_landmarks_are_paired(model):
    mirror, partners = mirror_partners(model.mean, model.scatter)
    assert partners.tolist() == [1, 0, 3, 2, 4, 5, 6] and np.array_equal(mirror, np.diag([-1, 1, 1]))


def test_a_slanting_plane_of_symmetry_is_found():
    rng = np.random.default_rng(0)
    half, rotation = rng.normal((25, 0, 0), (8, 40, 70), (5, 3)), random_rotations(rng, 1)[0]
    mirror, partners = mirror_partners(np.r_[half, half * (-1, 1, 1)] @ rotation.T, np.ones(10))
    assert partners.tolist() == [5, 6, 7, 8, 9, 0, 1, 2, 3, 4]
    np.testing.assert_allclose(mirror @ rotation[:, 0], -rotation[:, 0])


@pytest.mark.parametrize("flattening", [(1, 1, 1), (0, 1, 1)])
def test_landmarks_without_symmetry_have_no_partners(flattening):
    points = np.random.default_rng(0).normal(0, 30, (12, 3)) * flattening
    assert (mirror_partners(points, np.full(12, 2.0))[1] == -1).all()


def test_a_clear_landmark_is_believed_in_an_unusual_place(model):
    candidates, unusual = [offered((point, 0.7)) for point in TRUTH], TRUTH[4] + (0, 0, 13)
    candidates[4] = offered((unusual, 0.7))
    assert np.allclose(choose(model, candidates)[0][4], unusual)


def test_two_decoys_that_suit_each_other_and_the_locator_lose_to_clear_landmarks(model):
    misled, candidates = TRUTH.copy(), [offered((point, 0.7)) for point in TRUTH]
    misled[[0, 2]] += (0, 0, 14)
    for n in (0, 2):
        candidates[n] = offered((TRUTH[n], 0.7), (misled[n], 0.4))
    location = Location(np.eye(3), misled)
    once = replace(model, settings=replace(model.settings, second_start=False))
    assert not np.allclose(once.choose(candidates, location, 1.0, EVERYWHERE)[0], TRUTH)
    assert np.allclose(model.choose(candidates, location, 1.0, EVERYWHERE)[0], TRUTH)
