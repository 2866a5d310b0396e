import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from landmark_files import CENTRED, PLACES, SPACING, phantom, write_case, write_dataset

from anatomark.check.constellations import sided_pairs
from anatomark.check.dataset import check_dataset
from anatomark.check.edges import EdgeFit, check_edges
from anatomark.geometry import Grid, Landmarks, Mesh, Volume
from anatomark.geometry.transforms import random_rotations
from anatomark.io import images
from anatomark.io.dataset import open_dataset
from anatomark.io.images import write_volume
from anatomark.io.landmarks import read_landmarks, write_landmarks
from anatomark.io.meshes import write_mesh
from anatomark.io.problems import Problems
from anatomark.io.tables import write_table

IMAGE, LABELS, LANDMARKS = phantom(0)
CORNERED = Grid.from_axes(CENTRED.shape, np.diag(SPACING), np.zeros(3))
HALF_TURN = np.diag([-1.0, -1.0, 1.0])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("clean"))


@pytest.fixture
def root(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "data")


def assert_finds(root, *expected):
    """Exactly these problems, each as (severity, file, words of its message)."""
    problems = check_dataset(root)
    assert [(p.severity, p.file.relative_to(root).as_posix()) for p in problems] == [e[:2] for e in expected], problems
    for problem, (_, _, words) in zip(problems, expected, strict=True):
        assert words in str(problem) and problem.mend and "\n" not in str(problem)


def assert_landmarks_give(root, severity, words, **changes):
    path = root / "landmarks/case0.mrk.json"
    write_landmarks(replace(read_landmarks(path), **changes), path)
    assert_finds(root, (severity, "landmarks/case0.mrk.json", words))


def test_a_clean_data_set_has_no_problem_and_each_scan_is_read_once(clean, monkeypatch):
    read, paths = images.read_volume, []
    monkeypatch.setattr(images, "read_volume", lambda path, **options: paths.append(path) or read(path, **options))
    assert_finds(clean)
    assert sorted(path for path in paths if path.parent.name == "images") == sorted((clean / "images").iterdir())


@pytest.mark.parametrize("cohort", ["abdomen", "heart", "hippocampus", "mouse", "scar"])
def test_real_cohorts_have_no_error(shared, cohort):
    problems = check_dataset(shared / "data" / cohort / "train")
    assert [problem for problem in problems if "leaves out" not in problem.message or problem.severity == "error"] == []


def test_every_problem_is_listed_at_once(root):
    write_volume(Volume(np.where(LABELS.array, np.nan, IMAGE.array), CENTRED), root / "images/case0.nii.gz")
    write_volume(Volume(0 * LABELS.array, CENTRED), root / "labels/case1.nii.gz")
    (root / "images/case2.nii.gz").write_bytes((root / "images/case2.nii.gz").read_bytes()[:900])
    (root / "landmarks/case3.mrk.json").write_text("{")
    (root / "labels/case4.nii.gz").rename(root / "labels/case4-label.nii.gz")
    write_case(root, "case5", phantom(5)[0])
    assert_finds(
        root,
        ("error", "images/case0.nii.gz", "NaN"),
        ("error", "images/case2.nii.gz", "cut short"),
        ("error", "labels/case1.nii.gz", "empty"),
        ("error", "labels/case4-label.nii.gz", "rename it if it is for 'case4'"),
        ("error", "landmarks/case3.mrk.json", "not valid JSON"),
        ("warning", "images", "no annotations for the case 'case5'"),
        ("warning", "images/case4.nii.gz", "no labels"),
    )


def test_one_case_is_enough(tmp_path):
    for count in (1, 2, 3):
        assert_finds(write_dataset(tmp_path, count))


def test_duplicates_are_found_in_any_format(root):
    (root / "images/case1.nii.gz").unlink()
    write_volume(Volume(IMAGE.array.astype(np.float32), CENTRED), root / "images/case1.nrrd")
    write_volume(IMAGE.canonical(), root / "images/case2.nii.gz")
    turned = ("warning", "images/case2.nii.gz", "turned duplicate of the scan 'case0'")
    assert_finds(root, ("error", "images/case1.nrrd", "duplicate of the scan 'case0'"), turned)
    (root / "cases.csv").write_text("case,group\n" + "".join(f"case{n},{n // 3}\n" for n in range(5)))
    assert_finds(root, ("warning", "images/case1.nrrd", "duplicate"))


def test_a_misspelt_case_in_the_groups(root):
    (root / "cases.csv").write_text("case,group\ncase_00,1\n" + "".join(f"case{n},{n}\n" for n in range(1, 5)))
    assert_finds(root, ("error", "cases.csv", "no group for 'case0', while its 'case_00'"))


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ([0, 2, 1, 3, 4, 5], "swap 'eye_left' with 'eye_right'"),
        ([0, 2, 1, 4, 3, 5], "left-right swap"),
        ([5, 1, 2, 3, 4, 0], "swap 'nose' with 'nape'"),
    ],
)
def test_swapped_landmarks(root, order, words):
    assert_landmarks_give(root, "error", words, positions=LANDMARKS.positions[order])


def test_any_pose_is_normal_and_hides_no_swap(tmp_path):
    for seed, rotation in enumerate(random_rotations(np.random.default_rng(0), 6)):
        image, _, landmarks = phantom(seed, rotation=rotation)
        write_case(tmp_path, f"case{seed}", image, landmarks=replace(landmarks, names=tuple("abcdef")))
    assert_finds(tmp_path)
    assert_landmarks_give(tmp_path, "error", "mirror image", names=tuple("acbedf"))


def test_a_mirrored_file_of_points_near_one_plane(tmp_path):
    flat = np.array([[20, 0, 0], [-20, 0, 3], [-12, 2, 22], [5, 2, -20], [15, 1.5, 15]])
    for seed in range(5):
        points = (flat + np.random.default_rng(seed).normal(0, 0.7, flat.shape)) * [1 if seed else -1, 1, 1] + 30
        landmarks = Landmarks.from_dict(dict(zip("abcde", points, strict=True)))
        write_case(tmp_path, f"case{seed}", phantom(seed, CORNERED)[0], landmarks=landmarks)
    assert_finds(tmp_path, ("warning", "landmarks/case0.mrk.json", "mirror image"))


def test_ras_numbers_under_an_lps_header_that_stay_inside_the_scan(root):
    assert_landmarks_give(root, "error", "read as RAS and not LPS", positions=LANDMARKS.positions @ HALF_TURN)


def test_a_subject_who_lay_the_other_way_round_is_normal(root):
    image, _, landmarks = phantom(0, rotation=HALF_TURN)
    shutil.rmtree(root / "labels")
    write_case(root, "case0", image, landmarks=landmarks)
    assert_finds(root)


def test_the_published_file_with_the_wrong_header(shared, tmp_path):
    grid = Grid.from_axes((40, 50, 40), 5 * np.eye(3), np.array([-100.0, -125, -100]))
    files = ["v4.11_says_LPS_but_is_RAS", "v4.6_afids_MNI152NLin2009cAsym", "v4.10_afids_MNI305"]
    files += ["v4.6_spreadsheet_commas", "v4.6_all_zero_placeholder"]
    (tmp_path / "landmarks").mkdir()
    for seed, name in enumerate(files):
        shutil.copy(shared / f"formats/fcsv/{name}.fcsv", tmp_path / f"landmarks/case{seed}.fcsv")
        brain = np.linalg.norm((grid.points() - [0, 20, 5]) / [70, 85, 60], axis=1).reshape(grid.shape) < 1
        noise = np.random.default_rng(seed).integers(0, 20, grid.shape)
        write_case(tmp_path, f"case{seed}", Volume((100 * brain + noise).astype(np.uint8), grid))
    assert_finds(
        tmp_path,
        ("error", "landmarks/case0.fcsv", "read as RAS"),
        ("error", "landmarks/case4.fcsv", "placeholders"),
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda points: points @ HALF_TURN, "all would fit if read as RAS"),
        (lambda points: points * 1000, "multiplied by 0.001"),
        (lambda points: points / 10, "multiplied by 10"),
        (CORNERED.to_index, "read as voxel indices"),
        (lambda points: points + np.eye(6)[:, :3] * 500, "3 of its 6 landmarks"),
        (lambda points: points * 0, "placeholders"),
    ],
)
def test_other_frames_and_units_are_named(tmp_path, change, words):
    root = write_dataset(tmp_path, 4, CORNERED)
    assert_landmarks_give(root, "error", words, positions=change(phantom(0, CORNERED)[2].positions))


def test_names_that_differ(root):
    write_landmarks(replace(LANDMARKS, names=("snout", *list(PLACES)[1:])), root / "landmarks/case0.mrk.json")
    differing = ("error", "landmarks/case0.mrk.json", "'snout' where other cases have 'nose'")
    assert_finds(root, differing, ("warning", ".", "too few cases have the landmark 'snout'"))


def test_missing_landmarks_are_normal_and_absent_ones_are_mentioned(root):
    points = {name: LANDMARKS[name] for name in PLACES}
    write_landmarks(Landmarks.from_dict(points | {"nose": None, "nape": None}), root / "landmarks/case0.mrk.json")
    assert_finds(root)
    write_landmarks(LANDMARKS.select(list(PLACES)[1:]), root / "landmarks/case0.mrk.json")
    assert_finds(root, ("warning", "landmarks/case0.mrk.json", "leaves out 'nose'"))


def test_no_file_in_landmarks_is_passed_over_in_silence(root):
    (root / "landmarks/case0.mrk.json").rename(root / "landmarks/case0.xlsx")
    (root / "landmarks/old").mkdir()
    for name in ("landmarks/README.md", "landmarks/plan.pdf", "landmarks.tps"):
        (root / name).touch()
    assert_finds(
        root,
        ("error", "landmarks/case0.xlsx", "not read"),
        ("warning", "images/case0.nii.gz", "no landmarks"),
        *(("warning", name, "not read") for name in ("landmarks/old", "landmarks/plan.pdf", "landmarks.tps")),
    )


@pytest.mark.parametrize(("value", "severity"), [(-1, "warning"), (9999, "warning"), (-1000, "error")])
def test_placeholders_are_named(root, value, severity):
    (root / "landmarks/case0.mrk.json").unlink()
    rows = [[name, *(LANDMARKS[name] if name != "nape" else [value] * 3)] for name in PLACES]
    write_table(root / "landmarks/case0.csv", ["name", "x_lps_mm", "y_lps_mm", "z_lps_mm"], rows)
    assert_finds(root, (severity, "landmarks/case0.csv", f"{value}, {value}, {value}"))


def test_a_placeholder_that_is_marked_as_placed(root):
    positions = np.where(np.arange(6)[:, None] == 5, -1, LANDMARKS.positions)
    assert_landmarks_give(root, "error", "'nape' as placed, but at the placeholder -1, -1, -1", positions=positions)


@pytest.mark.parametrize(("axes", "order"), [([2, 1, 0], "k, j, i"), ([1, 2, 0], "j, k, i")])
def test_voxel_axes_in_another_order_in_every_case(tmp_path, axes, order):
    cube = Grid.from_axes((32, 32, 32), 2 * np.eye(3), np.zeros(3))
    for seed in range(3):
        image, _, landmarks = phantom(seed, cube)
        write_case(tmp_path, f"case{seed}", image)
        write_table(tmp_path / f"landmarks/case{seed}.csv", "ijk", cube.to_index(landmarks.positions)[:, axes])
    assert_finds(tmp_path, *(("warning", f"landmarks/case{seed}.csv", f"order {order}") for seed in range(3)))


def test_an_option_that_no_file_takes_is_mentioned(clean):
    (problem,) = check_dataset(clean, frame="RAS")
    assert "states LPS" in problem.message


def test_a_stray_landmark_is_a_warning(root):
    positions = LANDMARKS.positions + np.outer(np.arange(6) == 5, [0, 0, 25])
    assert_landmarks_give(root, "warning", "'nape'", positions=positions)


@pytest.mark.parametrize(
    ("labels", "severity", "words"),
    [
        (np.array([0, 2, 1])[LABELS.array], "error", "swap 'left lobe' with 'right lobe'"),
        (np.array([0, 1, 255])[LABELS.array], "error", "holds 255"),
        (LABELS.array[:, ::-1], "warning", "front-back flip"),
        (np.roll(LABELS.array, 4, axis=0), "warning", "shift in voxels of about -4 along i"),
    ],
)
def test_labels_unlike_the_other_cases(root, labels, severity, words):
    write_volume(Volume(labels.astype(np.uint8), CENTRED), root / "labels/case0.nii.gz")
    assert_finds(root, (severity, "labels/case0.nii.gz", words))


def test_a_background_that_is_not_zero(root):
    write_volume(Volume(np.array([1, 0, 2], np.uint8)[LABELS.array], CENTRED), root / "labels/case0.nii.gz")
    assert "case0.nii.gz: its label 1 fills every corner" in "\n".join(map(str, check_dataset(root)))


def test_a_small_gain_counts_only_where_many_other_cases_lie_on_their_edges():
    def named(fits):
        check_edges({Path(str(n)): fit for n, fit in enumerate(fits)}, problems := Problems())
        return [problem.file.name for problem in problems]

    sound, slid = EdgeFit(0.5, 0.2, "after a flip", 0.2), EdgeFit(0.35, 0.5, "after a shift", 0.35, is_shift=True)
    assert named([slid] + [sound] * 14) == ["0"]
    assert named([slid] + [sound] * 5) == named([slid, replace(slid, given=0.45)] + [sound] * 14) == []


def test_real_labels_that_are_all_transposed(shared, tmp_path):
    """A heart is round and lies in the middle, so its transpose still covers much of it."""
    for case in open_dataset(shared / "data/scar/train").cases[:6]:
        labels = case.read_labels()
        write_case(tmp_path, case.name, case.read_image(), Volume(labels.array.swapaxes(0, 1), labels.grid))
    assert ["axes i and j swapped" in problem.message for problem in check_dataset(tmp_path)] == [True] * 6


@pytest.mark.parametrize("values", [(0, 0, 1, 2), (0, 1, 0, 2), (0, 1, 3, 2)])
def test_real_values_that_slid_or_were_exchanged_in_one_case(shared, tmp_path, values):
    """The wall and the cavity within it have one centre, and much the same volume."""
    for n, case in enumerate(open_dataset(shared / "data/heart/train").cases[:8]):
        labels = case.read_labels()
        array = labels.array if n else np.uint8(values)[labels.array]
        write_case(tmp_path, f"case{n}", case.read_image(), Volume(array, labels.grid))
    assert_finds(tmp_path, ("warning", "labels/case0.nii.gz", "lies where the other cases have"))


def test_another_value_for_a_structure_without_dataset_json(root):
    (root / "dataset.json").unlink()
    write_volume(Volume(np.array([0, 1, 255], np.uint8)[LABELS.array], CENTRED), root / "labels/case0.nii.gz")
    renamed = ("error", "labels/case0.nii.gz", "both label 2 and label 255")
    assert_finds(root, renamed, ("warning", ".", "too few"))


def test_a_structure_may_be_absent_from_a_case(root):
    write_volume(Volume(LABELS.array % 2, CENTRED), root / "labels/case0.nii.gz")
    assert_finds(root)


def test_meshes_must_correspond_and_lie_in_their_scan(root):
    faces = np.array([[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]])
    for case in range(5):
        mesh = Mesh(np.eye(4)[:, :3] + 500 * (case == 1), faces[::-1] if case == 0 else faces)
        write_mesh(mesh, root / f"meshes/case{case}/left lobe.ply")
    assert_finds(
        root,
        ("error", "meshes/case0/left lobe.ply", "do not correspond"),
        ("error", "meshes/case1/left lobe.ply", "outside its scan"),
    )


def test_sides_are_read_from_names():
    names = ["R_hip", "L_hip", "KneeLeft", "KneeRight", "L4", "cleft", "cright", "left eye"]
    assert sided_pairs(names) == [(1, 0), (2, 3)]
