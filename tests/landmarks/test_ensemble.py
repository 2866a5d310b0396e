"""Categories, the baseline and the ensemble, on scans in which the landmark has one of a few planted shapes."""

import dataclasses
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from anatomark.geometry import Grid, Scan, Volume
from anatomark.geometry.transforms import random_rotations
from anatomark.landmarks.appearance import PatchModel
from anatomark.landmarks.baseline import train_baseline
from anatomark.landmarks.categories import categorize
from anatomark.landmarks.detector import Candidates, LandmarkExample, Location
from anatomark.landmarks.ensemble import train_ensemble
from anatomark.landmarks.view import SIDE, View, normalised
from anatomark.learning.context import Context
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import REGISTRY
from anatomark.runtime.workers import Workers

GRID = Grid((26, 26, 26), np.diag([2.0, 2.0, 2.0, 1.0]))
CONTEXT = Context(voxel=2.0, extent=52.0, effort=0.3, workers=Workers(1))
# The shapes differ in volume, as that is what the divergence measures.
RADII = np.array([[5.0, 4, 3], [10, 9, 8], [5, 6, 9]])


def example(seed, shape=0, turned=False, absent=False):
    """An ellipsoid with the landmark at its centre, in noise."""
    rng = np.random.default_rng(seed)
    rotation = random_rotations(rng, 1)[0] if turned else np.eye(3)
    centre = np.full(3, np.nan) if absent else rng.uniform(15, 35, 3)
    array = ndimage.gaussian_filter(rng.standard_normal(GRID.shape), 1) / 4
    if not absent:
        radius = np.linalg.norm((GRID.points() - centre) @ rotation / RADII[shape], axis=1)
        array += np.clip(3 - 2.5 * radius, 0, 1).reshape(GRID.shape)
    scan = Scan((Volume(np.clip(50 + 150 * array, 0, 255).astype(np.uint8), GRID),), 2.0)
    return LandmarkExample(scan, centre[None], np.array([absent]), rotation, seed)


def detect(detector, case):
    return detector.detect(case.scan, Location(case.rotation, np.zeros_like(case.positions)))


def error(detector, case):
    return np.linalg.norm(detect(detector, case)[0].positions[0] - case.positions[0])


def lessons_for(examples, **options):
    """The lessons that the ensemble gives to its members."""
    return train_ensemble(examples, CONTEXT, member=lambda lesson, rng: lesson, **options).members[0]


@pytest.fixture(scope="module")
def cohort():
    return [example(n, shape=n % 3, turned=True) for n in range(15)]


@pytest.fixture(scope="module")
def mixed():
    return [*(example(n, shape=n % 2) for n in range(8)), example(8, absent=True)]


@pytest.fixture(scope="module")
def ensemble(mixed):
    return train_ensemble(mixed, CONTEXT)


def test_planted_categories_and_their_number_are_found_in_any_pose(cohort):
    found = categorize([*cohort, example(99, absent=True)], 0, CONTEXT)
    assert found.labels.tolist() == [0, 1, 2] * 5 + [-1]
    assert found.similarity[0, 3] > 10 * found.similarity[0, 1]
    assert len(found.pairs) == 3 * 10
    np.testing.assert_allclose(found.midways, found.patches[found.pairs].mean(axis=1), atol=0.15)


def test_examples_beyond_the_limit_cost_one_registration_a_category(cohort):
    class Remote(Workers):
        pairs = 0

        def map(self, function, items):
            self.pairs += sum(map(len, items))
            return super().map(*pickle.loads(pickle.dumps((function, items))))

    examples, workers = [*cohort, *(example(n, shape=n % 3) for n in range(15, 30))], Remote(1)
    found = categorize(examples, 0, replace(CONTEXT, workers=workers), counts=[3], most=16)
    assert found.labels.tolist() == [0, 1, 2] * 10
    assert workers.pairs == 16 * 15 // 2 + 14 * 3


@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_examples_make_at_most_one_category(cohort, count):
    assert categorize([*cohort[:count], example(99, absent=True)], 0, CONTEXT).labels.tolist() == [0] * count + [-1]


def test_searching_a_whole_scan_equals_matching_each_patch(cohort):
    view = View(cohort[0].scan, cohort[0].rotation, 2.0)
    template = normalised(np.random.default_rng(0).random((1, SIDE**3), np.float32))[0]
    places = view.grid.points()[view.scan.grid.depth(view.grid.points()) >= -1]
    expected = view.patches(places[::37], view.rotation) @ template
    np.testing.assert_allclose(view.correlate(template)[::37], expected, atol=2e-4)
    target = np.array([21.3, 17.8, 30.1])
    np.testing.assert_allclose(view.minima(((places - target) ** 2).sum(axis=1), 5), [target], atol=1e-3)


def test_a_scan_far_larger_than_those_trained_on_is_refused(ensemble):
    huge = Scan((Volume(np.zeros(GRID.shape, np.uint8), Grid(GRID.shape, np.diag([2e3, 2e3, 2e3, 1]))),), 2.0)
    with pytest.raises(AnatomarkError, match="voxel size"):
        ensemble.detect(huge, Location(np.eye(3), np.zeros((1, 3))))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 20, 20), (20, 20, 20)])
def test_an_empty_scan_has_no_likely_candidate(ensemble, shape):
    blank = Scan((Volume(np.full(shape, 50, np.uint8), Grid(shape, GRID.index_to_world)),), 2.0)
    (found,) = ensemble.detect(blank, Location(np.eye(3), np.zeros((1, 3))))
    assert np.isfinite(found.positions).all()
    assert (found.likelihoods < 0.1).all()


def test_the_baseline_finds_the_landmark_in_any_pose(cohort):
    detector = train_baseline(cohort[::3], CONTEXT)
    assert max(error(detector, example(seed, turned=True)) for seed in (50, 51, 52)) < 1


def test_the_ensemble_finds_each_shape_and_doubts_an_absent_landmark(ensemble):
    assert len(ensemble.members[0]) == 3
    for shape in (0, 1):
        case = example(60 + shape, shape)
        (found,) = detect(ensemble, case)
        assert error(ensemble, case) < 1
        assert len(found) == 100
        assert (np.diff(found.likelihoods) <= 0).all()
        assert found.likelihoods[0] > 0.5
    assert detect(ensemble, example(70, absent=True))[0].likelihoods[0] < 0.1


def test_the_number_of_jobs_does_not_change_the_result(mixed, ensemble):
    again = train_ensemble(mixed, replace(CONTEXT, workers=Workers(2)))
    np.testing.assert_array_equal(detect(again, mixed[0])[0].likelihoods, detect(ensemble, mixed[0])[0].likelihoods)


@pytest.mark.parametrize("groups", [(0, 1), (0, 0)], ids=["two subjects", "one subject"])
def test_two_examples_are_enough_and_a_landmark_without_any_has_no_candidates(groups):
    def with_unknown(case, group):
        positions = np.vstack([case.positions, np.full(3, np.nan)])
        return replace(case, positions=positions, missing=np.zeros(2, bool), group=group)

    detector = train_ensemble([with_unknown(example(n), group) for n, group in enumerate(groups)], CONTEXT)
    assert [len(members) for members in detector.members] == [1, 0]
    assert error(detector, example(50)) < 1
    assert len(detect(detector, example(50))[1]) == 0


def test_any_detector_can_be_a_member(mixed):
    @dataclasses.dataclass
    class Guess:
        likelihood: float

        def find(self, view):
            return Candidates(np.zeros((60, 3)), np.full(60, self.likelihood))

    detector = train_ensemble(mixed, CONTEXT, member=lambda lesson, rng: Guess(len(lesson.patches) / 100))
    # The first member learns from 8 patches; each category's from 4 and their 6 midway images.
    assert [member.likelihood for member in detector.members[0]] == [0.08, 0.1, 0.1]
    assert detect(detector, mixed[0])[0].likelihoods.tolist() == [0.1] * 100


def test_two_subjects_are_neither_a_category_nor_all_that_is_left_out_of_one():
    """Either would let their mean be worked out from the stored means, however often they were scanned."""
    examples = [*(example(n) for n in range(5)), *(replace(example(n, 1), group=5 + n % 2) for n in range(5, 10))]
    assert categorize(examples, 0, CONTEXT).labels.tolist() == [0] * 5 + [1] * 5
    everyone, category = lessons_for(examples, midways=False)
    np.testing.assert_array_equal(category.patches, everyone.patches)


def test_lessons_stay_small_for_500_scans_and_leave_out_unannotated_ones(cohort):
    unannotated = replace(example(99, absent=True), missing=np.array([False]))
    lessons = lessons_for([replace(unannotated if n % 2 else cohort[n % 15], group=n) for n in range(500)])
    assert len(lessons) > 1
    assert all(len(lesson.views) == 12 and len(lesson.patches) <= 350 for lesson in lessons)
    assert not any((lesson.groups % 2).any() for lesson in lessons)


@pytest.mark.parametrize("subjects", [1, 2, 3, 5, 13])
def test_no_subject_can_be_rebuilt_from_a_patch_model(subjects):
    """Plain PCA holds every patch whole. Here much is lost even with the best coefficients, which are not stored."""
    noise = np.random.default_rng(0).standard_normal((subjects, SIDE, SIDE, SIDE))
    patches = normalised(ndimage.gaussian_filter(noise, (0, 0.7, 0.7, 0.7)).reshape(subjects, -1))
    model = PatchModel.fit(patches, subjects)
    held = np.linalg.qr(np.vstack([model.mean, model.modes]).T)[0]
    assert ((patches @ held) ** 2).sum(axis=1).max() < (0.4 if subjects <= 3 else 0.75)


def test_every_part_of_a_detector_can_be_stored(ensemble):
    def check(part):
        if not isinstance(part, np.ndarray | int | float):
            assert isinstance(part, (tuple, *REGISTRY.values()))
            for child in part if isinstance(part, tuple) else vars(part).values():
                check(child)

    check(ensemble)
