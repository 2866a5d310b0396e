import numpy as np
import pytest
from shapes import phantoms
from shapes.phantoms import dice, ellipsoid, subject, write_case

from anatomark import run_training
from anatomark.geometry import LabelMap, Landmarks, Mesh
from anatomark.geometry.raster import rasterise
from anatomark.geometry.transforms import rotation_angle
from anatomark.io.dataset import open_dataset
from anatomark.io.landmarks import write_landmarks
from anatomark.io.meshes import write_mesh
from anatomark.preparation import annotate, prepare
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers
from anatomark.training.checks import correspondence_warnings
from anatomark.training.folds import folds

EGG = {1: ellipsoid(0, (30, 20, 24))}


def annotations_of(folder, vertices=None):
    return annotate(open_dataset(folder), vertices, Workers(1))


def write_own_meshes(folder, *, labels, inward=False):
    """Three cases of `EGG`, each with a mesh whose vertices correspond exactly."""
    meshes, ball = [], phantoms.sphere(np.array([30, 20, 24]))
    for number in range(3):
        case = subject(number, EGG)
        meshes.append(mesh := Mesh(case.place(ball.vertices), ball.faces))
        mask = LabelMap(rasterise(mesh, case.image.grid).astype(np.uint8), case.image.grid)
        write_case(folder, number, case.image, mask if labels else None)
        write_mesh(
            Mesh(mesh.vertices, mesh.faces[:, :: -1 if inward else 1]), folder / f"meshes/case_{number:02}/egg.ply"
        )
    phantoms.name_structures(folder, {1: "egg"})
    return meshes


def test_three_cases_with_meshes_alone_make_a_model_with_those_faces(tmp_path):
    meshes = write_own_meshes(tmp_path, labels=False)
    case = subject(100, EGG)
    result = run_training(tmp_path, effort=0.06, jobs=1).model.predict(case.image)
    assert np.array_equal(result.meshes["egg"].faces, meshes[0].faces)
    assert dice(result.labels.array == 1, case.labels.array == 1) > 0.92
    truth = case.place(phantoms.sphere(np.array([30, 20, 24])).vertices)
    assert np.linalg.norm(result.meshes["egg"].vertices - truth, axis=1).mean() < 4


@pytest.mark.parametrize(("labels", "inward"), [(False, False), (True, False), (True, True)])
def test_own_meshes_are_used_as_they_are(tmp_path, labels, inward):
    meshes = write_own_meshes(tmp_path, labels=labels, inward=inward)
    for match, mesh in zip(annotations_of(tmp_path).matches[1].values(), meshes, strict=True):
        np.testing.assert_allclose(match.mesh.vertices, mesh.vertices, atol=1e-4)
        assert np.array_equal(match.mesh.faces, mesh.faces)


def test_a_number_of_vertices_replaces_own_meshes(tmp_path):
    write_own_meshes(tmp_path, labels=False)
    for match in annotations_of(tmp_path, vertices=200).matches[1].values():
        assert len(match.mesh.vertices) == pytest.approx(200, rel=0.2) and match.dice > 0.95


def test_a_corrected_mask_wins_over_the_mesh_beside_it(tmp_path):
    write_own_meshes(tmp_path, labels=True)
    corrected = subject(0, {1: ellipsoid(0, (36, 20, 24))})
    write_case(tmp_path, 0, corrected.image, corrected.labels)
    mesh = annotations_of(tmp_path).matches[1][0].mesh
    assert dice(rasterise(mesh, corrected.image.grid), corrected.labels.array == 1) > 0.96


def test_a_mask_that_no_mesh_can_follow_is_named(tmp_path):
    def lattice(points):
        return EGG[1](points / 1.5) & ((np.mod(points, 20) < 7).sum(axis=1) >= 2)

    for number in range(5):
        case = subject(number, {1: lattice} if number == 3 else EGG)
        write_case(tmp_path, number, case.image, case.labels)
    phantoms.name_structures(tmp_path, {1: "egg"})
    (warning,) = correspondence_warnings(open_dataset(tmp_path), annotations_of(tmp_path))
    assert warning.startswith("case_03: the mesh of egg")


def test_scattered_lesions_have_no_fixed_form_and_are_prepared_all_the_same(tmp_path):
    for number in range(5):
        case = subject(number, {1: phantoms.lesions(number)})
        write_case(tmp_path, number, case.image, case.labels)
    phantoms.name_structures(tmp_path, {1: "lesions"})
    prepared = prepare(dataset := open_dataset(tmp_path), workers=Workers(1))
    assert not prepared.annotations.forms[1].fixed and not prepared.annotations.matches and not prepared.surfaces
    assert all(example.present.tolist() == [True] for example in prepared.examples.values())
    (warning,) = correspondence_warnings(dataset, prepared.annotations)
    assert warning.startswith("lesions has no fixed form")


def test_a_mask_that_runs_into_ignored_voxels_gives_no_shape(tmp_path):
    for number in range(5):
        case = subject(number, EGG)
        case.labels.array[:, :, : {0: 18, 1: 4}.get(number, 0)] = 2
        write_case(tmp_path, number, case.image, case.labels)
    phantoms.name_structures(tmp_path, {0: "background", 1: "egg", 2: "ignore"})
    annotations = annotations_of(tmp_path, vertices=100)
    assert list(annotations.regions[1]) == [0, 1, 2, 3, 4] and list(annotations.matches[1]) == [1, 2, 3, 4]


def test_anchors_are_in_view_if_own_meshes_pass_the_edge_of_every_scan(tmp_path):
    write_own_meshes(tmp_path, labels=False)
    for number in range(3):
        write_case(tmp_path, number, subject(number, EGG).image.cropped(np.s_[:, :, 17:]))
    examples = prepare(open_dataset(tmp_path), workers=Workers(1)).examples.values()
    assert np.sum([example.present for example in examples], axis=0).min() == 3


def test_only_structures_that_share_an_edge_are_touching(tmp_path):
    for number in range(3):
        case = subject(number, EGG | {2: ellipsoid((30, 0, 0), 14), 3: ellipsoid((0, 0, 48), 12)})
        write_case(tmp_path, number, case.image, case.labels)
    annotations = annotations_of(tmp_path, vertices=100)
    assert annotations.touching == ((1, 2),) and not annotations.pose_varies


@pytest.mark.parametrize("any_pose", [False, True])
def test_poses_come_from_landmarks_even_if_a_case_has_too_few(tmp_path, any_pose):
    points = np.array([(0.0, -50, 34), (36, 14, -22), (-36, 14, -22), (0, 30, 30), (10, -30, -40)])
    cases = [subject(number, {}, step=12, any_pose=any_pose) for number in range(8)]
    for number, case in enumerate(cases):
        write_case(tmp_path, number, case.image)
        placed = dict(zip("abcde", case.place(points)[: 2 if number == 7 else 5], strict=False))
        write_landmarks(Landmarks.from_dict(placed), tmp_path / f"landmarks/case_{number:02}.mrk.json")
    prepared = prepare(open_dataset(tmp_path), workers=Workers(1))
    assert prepared.annotations.pose_varies == any_pose
    warned = [line[:7] for line in correspondence_warnings(open_dataset(tmp_path), prepared.annotations)]
    assert warned == ["case_07"] * any_pose
    used = [number for number, example in prepared.examples.items() if example.present.any()]
    assert used == list(range(7 if any_pose else 8))
    offsets = np.array([cases[number].rotation.T @ prepared.examples[number].rotation for number in used])
    assert rotation_angle(offsets[0].T @ offsets).max() < 20


def test_missing_and_unannotated_landmarks_stay_apart(tmp_path):
    for number, second in enumerate([{"b": (9, 0, 0)}, {"b": None}, {}]):
        write_case(tmp_path, number, subject(number, {}, step=12).image)
        points = Landmarks.from_dict({"a": (0, 0, 0)} | second)
        write_landmarks(points, tmp_path / f"landmarks/case_{number:02}.mrk.json")
    examples = prepare(open_dataset(tmp_path), workers=Workers(1)).examples.values()
    assert [(e.present[1], e.missing[1]) for e in examples] == [(True, False), (False, True), (False, False)]


def test_folds_keep_groups_whole_and_are_even():
    groups = list("aaabbccdefgh")
    parts = folds(groups, 3, seed=1)
    assert sorted(np.concatenate(parts)) == list(range(12)) and [len(part) for part in parts] == [4, 4, 4]
    assert sum(len({groups[n] for n in part}) for part in parts) == len(set(groups))


@pytest.mark.parametrize(
    "option", [{"detector": "best"}, {"cost": "best"}, {"vertices": 3}, {"effort": 0}, {"seed": -1}, {"jobs": 0}]
)
def test_a_bad_option_is_named_before_anything_is_read(tmp_path, option):
    with pytest.raises(AnatomarkError, match=next(iter(option))):
        run_training(tmp_path / "nowhere", **option)
