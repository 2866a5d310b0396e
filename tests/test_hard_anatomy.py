"""Training and predicting on shapes, masks and scans that are harder than a blob in the middle of the view."""

from itertools import permutations

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from shapes import phantoms
from shapes.phantoms import dice, ellipsoid, pieces_and_tunnels, subject, write_case

from anatomark import run_training
from anatomark.geometry import Grid, LabelMap, Landmarks, Scan, Volume
from anatomark.geometry.raster import rasterise
from anatomark.geometry.transforms import rotation_angle
from anatomark.io.landmarks import write_landmarks

NAMES = {1: "jaw", 2: "kidneys", 3: "ring", 7: "gland"}
SHAPES = {1: phantoms.jaw, 2: phantoms.kidneys, 3: phantoms.ring, 7: ellipsoid((0, -14, -46), (16, 13, 17))}
WITHOUT_GLAND = {label: shape for label, shape in SHAPES.items() if label != 7}
THROUGH_THE_GLAND = np.s_[:, :, 6:]
SPINE = ellipsoid((0, 38, 0), (9, 9, 70))


def untidy(labels, rng):
    """The labels with a hole in a kidney, and a stray voxel of each structure."""
    array = labels.array.copy()
    array[tuple(rng.choice(np.argwhere(ndimage.binary_erosion(array == 2, iterations=2))))] = 0
    for label in np.unique(array)[1:]:
        array[tuple(rng.choice(np.argwhere(~ndimage.binary_dilation(array > 0, iterations=2))))] = label
    return LabelMap(array, labels.grid)


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    """Voxels of 4 mm and untidy masks. The gland is absent from cases 0 and 1, and cut in cases 2 to 4."""
    folder = tmp_path_factory.mktemp("trunk")
    for number in range(12):
        case = subject(number, WITHOUT_GLAND if number < 2 else SHAPES)
        box = THROUGH_THE_GLAND if 2 <= number <= 4 else np.s_[:, :, :]
        labels = untidy(case.labels, np.random.default_rng(number))
        write_case(folder, number, case.image.cropped(box), labels.cropped(box))
    phantoms.name_structures(folder, NAMES)
    return run_training(folder, effort=0.2, jobs=1)


@pytest.fixture(scope="module")
def unseen(trunk):
    cases = [subject(number, SHAPES) for number in range(100, 104)]
    return [(case, trunk.model.predict(case.image)) for case in cases]


@pytest.mark.parametrize(("label", "least"), [(1, 0.88), (2, 0.9), (3, 0.88), (7, 0.88)], ids=NAMES.values())
def test_awkward_structures_are_segmented(unseen, label, least):
    for case, result in unseen:
        assert dice(result.labels.array == label, case.labels.array == label) > least


@pytest.mark.parametrize(
    ("label", "topology"), [(1, (1, 0)), (2, (2, 0)), (3, (1, 1)), (7, (1, 0))], ids=NAMES.values()
)
def test_meshes_are_sound_and_agree_with_the_masks(trunk, unseen, label, topology):
    for _, result in unseen:
        mesh = result.meshes[NAMES[label]]
        assert pieces_and_tunnels(mesh) == topology
        assert np.array_equal(mesh.faces, trunk.model.shape_models[NAMES[label]].mean.faces)
        assert dice(rasterise(mesh, result.labels.grid), result.labels.array == label) > 0.97


def test_a_vertex_lands_on_the_same_place_in_every_subject(unseen):
    first, second = unseen[:2]
    lattice = Grid.around(np.array([[-60.0] * 3, [70.0] * 3]), 3.0).points()
    for name in NAMES.values():
        places = [lattice[KDTree(c.place(lattice)).query(r.meshes[name].vertices)[1]] for c, r in (first, second)]
        assert np.linalg.norm(places[0] - places[1], axis=1).mean() < 4, name


def test_untidy_and_cut_masks_are_normal_input(trunk):
    matches = trunk.prepared.annotations.matches
    assert not [warning for warning in trunk.warnings if "poorly" in warning]
    assert min(match.dice for found in matches.values() for match in found.values()) > 0.9
    assert sorted(matches[7]) == list(range(2, 12))
    assert [number for number, match in matches[7].items() if match.cut][:3] == [2, 3, 4]


def test_a_cut_structure_is_segmented_as_far_as_it_is_seen(trunk):
    case = subject(110, SHAPES)
    result = trunk.model.predict(case.image.cropped(THROUGH_THE_GLAND))
    assert dice(result.labels.array == 7, case.labels.array[THROUGH_THE_GLAND] == 7) > 0.85
    assert result.structures["gland"].cut and not result.structures["ring"].cut


@pytest.mark.parametrize("number", [120, 121, 122])
def test_an_absent_structure_is_not_found(trunk, number):
    result = trunk.model.predict(subject(number, WITHOUT_GLAND).image)
    assert set(result.meshes) == {"jaw", "kidneys", "ring"}
    assert 7 not in result.labels.array
    assert "gland was not found" in result.doubts


def test_a_kidney_that_is_gone_is_not_painted(trunk):
    case = subject(130, SHAPES | {2: phantoms.kidney(1)})
    result = trunk.model.predict(case.image)
    assert dice(result.labels.array == 2, case.labels.array == 2) > 0.85


@pytest.mark.parametrize("order", list(permutations(range(3)))[1::2])
def test_the_order_of_the_axes_changes_nothing(trunk, unseen, order):
    case, expected = unseen[0]
    array = case.image.array.transpose(order)
    flip = np.s_[::-1, :, ::-1]
    result = trunk.model.predict(
        Volume(array, Grid(array.shape, case.image.grid.index_to_world[:, [*order, 3]])).cropped(flip)
    )
    assert np.array_equal(result.labels.array, expected.labels.array.transpose(order)[flip])
    for name, mesh in expected.meshes.items():
        np.testing.assert_allclose(result.meshes[name].vertices, mesh.vertices, atol=0.01)


def test_finer_and_unequal_voxels_than_in_training(trunk):
    case = subject(140, SHAPES, step=2.0)
    box = np.s_[:, :, ::2]
    result = trunk.model.predict(case.image.cropped(box))
    for label in NAMES:
        assert dice(result.labels.array == label, case.labels.array[box] == label) > 0.85


KIDNEYS = {1: phantoms.kidney(1), 2: phantoms.kidney(-1)}


def turned(number):
    return subject(number, KIDNEYS, any_pose=True, unlabelled=[SPINE, phantoms.jaw])


@pytest.fixture(scope="module")
def any_pose(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any_pose")
    for number in range(10):
        case = turned(number)
        write_case(folder, number, case.image, case.labels)
    phantoms.name_structures(folder, {1: "left kidney", 2: "right kidney"})
    return run_training(folder, effort=0.2, jobs=1)


def test_each_training_pose_is_worked_out_from_the_labels(any_pose):
    annotations = any_pose.prepared.annotations
    assert annotations.pose_varies
    offsets = np.array([turned(number).rotation.T @ found for number, found in enumerate(annotations.rotations)])
    assert rotation_angle(offsets[0].T @ offsets).max() < 25


@pytest.mark.parametrize("number", range(100, 106))
def test_left_and_right_are_told_apart_in_any_pose(any_pose, number):
    case = turned(number)
    result = any_pose.model.predict(case.image)
    for label in KIDNEYS:
        assert dice(result.labels.array == label, case.labels.array == label) > 0.88
    assert [pieces_and_tunnels(mesh) for mesh in result.meshes.values()] == [(1, 0), (1, 0)]


POINTS = {"condyle": (38.0, 20, 54), "pole": (28.0, 14, 0)}


def train_on_points(folder, names, cases):
    """Every third case leaves out the second landmark."""
    for number in range(cases):
        case = subject(number, SHAPES)
        write_case(folder, number, case.image)
        points = {name: case.place(np.array(POINTS[name])) for name in names[: 1 if number % 3 == 2 else 2]}
        write_landmarks(Landmarks.from_dict(points), folder / f"landmarks/case_{number:02}.mrk.json")
    return run_training(folder, effort=0.15, jobs=1).model


@pytest.fixture(scope="module")
def one_point(tmp_path_factory):
    return train_on_points(tmp_path_factory.mktemp("one_point"), ["condyle"], cases=3)


@pytest.fixture(scope="module")
def two_points(tmp_path_factory):
    return train_on_points(tmp_path_factory.mktemp("two_points"), ["condyle", "pole"], cases=9)


@pytest.mark.parametrize(("model", "within"), [("one_point", 6), ("two_points", 4)])
def test_one_or_two_landmarks_are_enough(request, model, within):
    model = request.getfixturevalue(model)
    for number in range(100, 104):
        case = subject(number, SHAPES)
        result = model.predict(case.image)
        assert result.labels is None and result.landmarks.present.all()
        for name in model.landmark_names:
            assert np.linalg.norm(result.landmarks[name] - case.place(np.array(POINTS[name]))) < within


@pytest.mark.parametrize("axis", np.eye(3))
def test_a_subject_that_lies_askew_gets_the_same_landmarks(two_points, axis):
    image, turn = subject(100, SHAPES).image, np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec(45 * axis, degrees=True).as_matrix()
    upright, askew = two_points.predict(image), two_points.predict(Volume(image.array, image.grid.moved(turn)))
    assert np.linalg.norm(askew.landmarks.positions @ turn[:3, :3] - upright.landmarks.positions, axis=1).max() < 2


def test_a_landmark_beyond_the_scan_is_missing(two_points):
    result = two_points.predict(subject(100, SHAPES).image.cropped(np.s_[:, :, :22]))
    assert result.landmarks.missing.tolist() == [True, False]


NOISE = np.random.default_rng(0).normal(0, 300, (36, 36, 36))
EMPTY_SCANS = {
    "constant": np.full((36, 36, 36), 20, np.int16),
    "air": np.full((36, 36, 36), -1000, np.int16),
    "not a number": np.full((36, 36, 36), np.nan),
    "noise": NOISE,
    "one slice": NOISE[:, :, :1],
    "one row": NOISE[:, :1, :1],
    "tiny": NOISE[:2, :2, :2],
    "one voxel": NOISE[:1, :1, :1],
}


@pytest.mark.parametrize("scan", EMPTY_SCANS)
@pytest.mark.parametrize("model", ["trunk", "any_pose", "one_point", "two_points"])
@pytest.mark.filterwarnings("error")
def test_a_scan_of_nothing_gives_nothing(request, model, scan):
    model = request.getfixturevalue(model)
    result = getattr(model, "model", model).predict((EMPTY_SCANS[scan], np.diag([4.0, 4, 4, 1])))
    assert not result.meshes and not result.landmarks.present.any()
    assert result.labels is None or not result.labels.array.any()
    assert result.doubts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("slices", [1, 2, 5])
def test_a_few_slices_of_the_anatomy_are_flagged_for_review(trunk, slices):
    assert trunk.model.predict(subject(100, SHAPES).image.cropped(np.s_[:, :, 12 : 12 + slices])).doubts


@pytest.mark.parametrize(("slices", "moves"), [(np.s_[:], False), (np.s_[14:18], True)])
def test_a_fifth_of_the_anatomy_elsewhere_outweighs_the_landmarks_only_in_a_slab(trunk, monkeypatch, slices, moves):
    labeller, scan = (
        trunk.model.pipeline.labeller,
        Scan.from_volume(subject(100, SHAPES).image.cropped(np.s_[:, :, slices])),
    )
    places, found = np.array([own.place for own in labeller.structures]), scan.grid.corners.mean(axis=0)
    expected = found + np.array([60, 0, 0])

    def survey(self, scan, rotation, centre):
        return np.full(len(places), 0.2 * np.allclose(centre, found)), centre + places

    monkeypatch.setattr(type(labeller), "survey", survey)
    monkeypatch.setattr(type(labeller), "_search", lambda *_: found)
    np.testing.assert_allclose(labeller._centre(scan, np.eye(3), expected), found if moves else expected, atol=1e-6)
