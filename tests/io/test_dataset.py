import json
import os
import pickle
import shutil

import nibabel
import numpy as np
import pytest
from landmark_files import CENTRED, PLACES, assert_same, phantom, write_case, write_dataset

from anatomark.check.dataset import check_dataset
from anatomark.evaluation import evaluate
from anatomark.geometry import Grid, LabelMap, Mesh, Status, Volume
from anatomark.io.dataset import open_dataset
from anatomark.io.images import find_scans, to_nibabel, write_volume
from anatomark.io.labels import write_labels
from anatomark.io.landmarks import write_cohort, write_landmarks
from anatomark.io.meshes import write_mesh
from anatomark.io.tables import write_table
from anatomark.preparation import annotate
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers

IMAGE, LABELS, LANDMARKS = phantom(0)
TETRAHEDRON = Mesh(np.eye(4)[:, :3], np.array([[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]]))


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path, 3)


def test_own_layout(root):
    (root / "cases.csv").write_text("\ufeffGroup;Case\nanna;CASE0\n\nanna;case2.nii.gz\n")
    write_landmarks(LANDMARKS.select(["nape", "nose"]), root / "landmarks/case0.mrk.json")
    dataset = pickle.loads(pickle.dumps(open_dataset(root)))
    assert (dataset.structures, dataset.modality) == ({1: "left lobe", 2: "right lobe"}, "ct")
    assert dataset.landmark_names == tuple(PLACES)
    assert [(case.name, case.group) for case in dataset.subset([2, 1]).cases] == [("case1", "case1"), ("case2", "anna")]
    case = dataset.cases[0]
    assert case.landmarks.status == (Status.PRESENT, *[Status.UNANNOTATED] * 4, Status.PRESENT)
    np.testing.assert_array_equal(case.landmarks["nape"], LANDMARKS["nape"])
    np.testing.assert_array_equal(case.read_image().array, IMAGE.array)
    np.testing.assert_array_equal(case.read_labels(CENTRED).array, LABELS.array)
    assert case.read_meshes() == {}


def test_structures_are_those_of_any_case_unless_dataset_json_chooses(root):
    write_volume(Volume(LABELS.array * 3, CENTRED), root / "labels/case2.nii.gz")
    (root / "dataset.json").write_text('{"labels": {"ear": 2}}')
    assert np.unique(open_dataset(root).cases[0].read_labels().array).tolist() == [0, 2]
    (root / "dataset.json").unlink()
    assert open_dataset(root).structures == {value: f"label_{value}" for value in (1, 2, 3, 6)}


def test_named_segments_get_one_value_whatever_their_order(tmp_path):
    for case, names in (("a", ("left", "right")), ("b", ("left", "right")), ("c", ("right", "left"))):
        write_case(tmp_path, case, IMAGE)
        labels = LabelMap(LABELS.array, CENTRED, names=dict(enumerate(names, 1)))
        write_labels(labels, tmp_path / f"labels/{case}.seg.nrrd")
    dataset = open_dataset(tmp_path)
    assert dataset.structures == {1: "left", 2: "right"}
    np.testing.assert_array_equal(dataset.cases[2].read_labels(CENTRED).array == 1, LABELS.array == 2)
    write_case(tmp_path, "d", IMAGE, LABELS)
    with pytest.raises(AnatomarkError, match=r"add a dataset\.json"):
        open_dataset(tmp_path)


def test_a_cohort_table_or_files_of_voxel_indices(root):
    shutil.rmtree(root / "landmarks")
    write_cohort({f"case{seed}": phantom(seed)[2] for seed in range(3)}, root / "landmarks.csv")
    assert_same(open_dataset(root).cases[0].landmarks, LANDMARKS)
    write_table(root / "landmarks/case0.csv", "xyz", CENTRED.to_index(LANDMARKS.positions))
    with pytest.raises(AnatomarkError, match="--frame"):
        open_dataset(root)
    np.testing.assert_allclose(open_dataset(root, frame="voxel").cases[0].landmarks.positions, LANDMARKS.positions)


@pytest.mark.parametrize("layout", ["decathlon", "nnunet"])
def test_all_channels_are_opened_unless_one_is_chosen(tmp_path, layout):
    write_volume(LABELS, tmp_path / "labelsTr/a_001.nii.gz")
    write_volume(IMAGE, tmp_path / "imagesTs/b_002_0000.nii.gz")
    channels = {"0": "T2", "1": "CT"}
    if layout == "nnunet":
        description = {"channel_names": channels, "labels": {"background": 0, "both": [1, 2], "core": 2}}
        for number in (0, 1):
            write_volume(Volume(IMAGE.array + number, CENTRED), tmp_path / f"imagesTr/a_001_000{number}.nii.gz")
    else:
        description = {"modality": channels, "labels": {"0": "background", "1": "both", "2": "core"}}
        (tmp_path / "imagesTr").mkdir()
        frames = nibabel.Nifti1Image(np.stack([IMAGE.array, IMAGE.array + 1], axis=3), to_nibabel(IMAGE).affine)
        nibabel.save(frames, tmp_path / "imagesTr/a_001.nii.gz")
    (tmp_path / "imagesTr/._a_001.nii.gz").write_bytes(b"resource fork")
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    with pytest.raises(AnatomarkError, match=r"--channel \(0 for 'T2', 1 for 'CT'\)"):
        open_dataset(tmp_path, channel="PET")
    dataset = open_dataset(tmp_path)
    assert (dataset.channel_names, dataset.modalities) == (("T2", "CT"), ("mr", "ct"))
    scan = dataset.cases[0].read_image()
    np.testing.assert_array_equal([scan.array, *scan.further], [IMAGE.array, IMAGE.array + 1])
    for channel, number, modality in (("t2", 0, "mr"), (1, 1, "ct")):
        dataset = open_dataset(tmp_path, channel=channel)
        (case,) = dataset.cases
        assert (case.name, dataset.modality, dataset.structures) == ("a_001", modality, {1: "both", 2: "core"})
        np.testing.assert_array_equal(case.read_image().array, IMAGE.array + number)
        assert case.read_image().grid.matches(CENTRED)
    assert len(open_dataset(tmp_path, images_required=False).cases) == 1


def test_nnunet_regions_overlap_and_its_ignore_label_says_nothing(root):
    labels = {"background": 0, "both": [1, 2], "right": 2, "ignore": 3}
    (root / "dataset.json").write_text(json.dumps({"labels": labels, "regions_class_order": [1, 2]}))
    partly = LABELS.array.copy()
    partly[:, :, ::3] = 3
    write_volume(Volume(partly, CENTRED), root / "labels/case0.nii.gz")
    assert check_dataset(root) == []
    dataset = open_dataset(root)
    found = dataset.cases[0].read_labels(CENTRED)
    assert dataset.structures == found.names == {1: "both", 2: "right"} and dataset.cases[0].drawn is None
    np.testing.assert_array_equal(found.array, partly % 3)
    np.testing.assert_array_equal(
        [found.mask(1), found.mask(2), found.ignored], [partly % 3 > 0, partly == 2, partly == 3]
    )
    assert dataset.cases[1].read_labels().ignored is None


def test_a_listed_structure_without_voxels_is_absent_and_an_unlisted_one_is_not_drawn(root):
    names, left = open_dataset(root).structures, LABELS.array * (LABELS.array == 1)
    for case, listed in (("case0", names), ("case1", {1: names[1]})):
        (root / f"labels/{case}.nii.gz").unlink()
        write_labels(LabelMap(left, CENTRED, names=listed), root / f"labels/{case}.seg.nrrd")
    assert [case.drawn for case in open_dataset(root).cases] == [{1, 2}, {1}, None]


def test_a_predictions_overlaps_are_read_back_and_follow_corrections(root):
    names, outer = open_dataset(root).structures, LABELS.array > 0
    write_labels(
        LabelMap(LABELS.array, CENTRED, names=names, covered={1: outer}), root / "exports/seg.nrrd/case0.seg.nrrd"
    )
    corrected = LABELS.array.copy()
    for _ in range(2):
        write_volume(Volume(corrected, CENTRED), root / "labels/case0.nii.gz")
        found = open_dataset(root).cases[0].read_labels()
        np.testing.assert_array_equal([found.mask(1), found.mask(2)], [corrected > 0, corrected == 2])
        corrected[:, ::2] = 0
        corrected[:, :, ::3][corrected[:, :, ::3] == 1] = 2


def test_nnlandmark_cubes_are_landmarks_and_not_structures(tmp_path):
    cubes = np.zeros(CENTRED.shape, np.uint8)
    cubes[3:6, 7:10, 11:14] = 2
    write_volume(IMAGE, tmp_path / "imagesTr/a_0000.nii.gz")
    write_volume(Volume(cubes, CENTRED), tmp_path / "labelsTr/a.nii.gz")
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "top": 1, "tip": 2}}')
    (tmp_path / "name_to_label.json").write_text('{"top": 1, "tip": 2}')
    (tmp_path / "all_landmarks_voxel.json").write_text('{"a": {"tip": [4, 8, 12]}, "test": {"tip": [1, 1, 1]}}')
    for expected in (("top", "tip"), ("tip",)):
        dataset = open_dataset(tmp_path)
        assert (dataset.structures, dataset.landmark_names, dataset.cases[0].read_labels()) == ({}, expected, None)
        np.testing.assert_allclose(dataset.cases[0].landmarks["tip"], CENTRED.to_world([4, 8, 12]))
        shutil.rmtree(tmp_path / "labelsTr", ignore_errors=True)


def test_structures_may_come_from_meshes_alone(tmp_path):
    write_mesh(TETRAHEDRON, tmp_path / "meshes/a/L4%2FL5.ply")
    with pytest.raises(AnatomarkError, match="no scans"):
        open_dataset(tmp_path)
    dataset = open_dataset(tmp_path, images_required=False)
    assert (dataset.structures, dataset.cases[0].image_path) == ({1: "L4/L5"}, None)
    np.testing.assert_array_equal(dataset.cases[0].read_meshes()["L4/L5"].faces, TETRAHEDRON.faces)


def test_one_channel_of_a_4d_file_is_placed_and_prepared_like_any_scan(root):
    whole = annotate(open_dataset(root), 100, Workers(1))
    for path in (root / "images").iterdir():
        scan = nibabel.load(path)
        nibabel.save(nibabel.Nifti1Image(np.stack([0 * scan.get_fdata(), scan.get_fdata()], 3), scan.affine), path)
    description = json.loads((root / "dataset.json").read_text())
    (root / "dataset.json").write_text(json.dumps(description | {"channel_names": {"0": "PET", "1": "CT"}}))
    write_table(root / "landmarks/case0.csv", "ijk", CENTRED.to_index(LANDMARKS.positions))
    (root / "landmarks/case0.mrk.json").unlink()
    dataset = open_dataset(root, channel="CT")
    framed = annotate(dataset, 100, Workers(1))
    assert framed.extent == pytest.approx(whole.extent)
    np.testing.assert_allclose(framed.landmarks, whole.landmarks, atol=1e-3)
    np.testing.assert_array_equal(dataset.cases[0].read_image().array, IMAGE.array)

    frames = nibabel.load(path := dataset.cases[1].image_path)
    frames = nibabel.Nifti1Image(frames.get_fdata(), frames.affine)
    frames.set_qform(frames.affine + 10 * np.eye(4, k=3), code=1)
    nibabel.save(frames, path)
    with pytest.raises(AnatomarkError, match="qform and sform"):
        dataset.cases[1].read_image()


def test_a_corrected_export_is_not_passed_over(root):
    export, names = root / "exports/seg.nrrd/case0.seg.nrrd", open_dataset(root).structures
    write_labels(LabelMap(LABELS.array, CENTRED, names=names), export)
    assert check_dataset(root) == []
    write_labels(LabelMap(np.roll(LABELS.array, 1, axis=0), CENTRED, names=names), export)
    os.utime(root / "labels/case0.nii.gz", (0, 0))
    assert [(problem.severity, problem.file) for problem in check_dataset(root)] == [("error", export)]


def test_check_stops_at_a_landmark_too_rare_for_training(root):
    for seed, severity in ((0, "warning"), (1, "error")):
        write_landmarks(phantom(seed)[2].select(list(PLACES)[:-1]), root / f"landmarks/case{seed}.mrk.json")
        [rare] = [problem for problem in check_dataset(root) if "too few cases" in problem.message]
        assert rare.severity == severity and f"the landmark {list(PLACES)[-1]!r}" in rare.message


def test_corrected_predictions_are_training_data(root):
    (root / "dataset.json").unlink()
    (root / "report.html").touch()
    (root / "labels/.anatomark-partial-1.nii.gz").touch()
    write_table(root / "structures.csv", ["case", "structure", "label"], [["case0", "=left", 1], ["case0", "right", 2]])
    write_mesh(TETRAHEDRON, root / "meshes/case0/right.ply")
    write_cohort({f"case{seed}": phantom(seed)[2] for seed in range(3)}, root / "landmarks.csv")
    assert check_dataset(root) == []
    corrected = phantom(9)[2]
    write_landmarks(corrected, root / "landmarks/case0.mrk.json")
    dataset = open_dataset(root)
    assert dataset.structures == {1: "=left", 2: "right"}
    assert_same(dataset.cases[0].landmarks, corrected)
    assert dataset.cases[0].read_meshes() == {}
    assert list(open_dataset(root, images_required=False).cases[0].read_meshes()) == ["right"]
    assert [(problem.severity, problem.file.name) for problem in check_dataset(root)] == [("warning", "landmarks.csv")]


def test_further_columns_of_the_case_table_are_covariates(tmp_path):
    (tmp_path / "skulls.csv").write_text("case,name,x_lps_mm,y_lps_mm,z_lps_mm\na,tip,1,2,3\nb,tip,4,5,6\n")
    (tmp_path / "cases.csv").write_text("Case;Patient ID;Age\nA.stl;p1;3,5\nb;p1;\n")
    for given in (tmp_path, tmp_path / "skulls.csv"):
        cases = open_dataset(given, images_required=False).cases
        assert [(c.name, c.group, c.covariates["Age"]) for c in cases] == [("a", "p1", "3,5"), ("b", "p1", "")]
        assert cases[1].landmarks["tip"].tolist() == [4, 5, 6]


def test_nnunets_list_of_files(tmp_path):
    write_volume(IMAGE, tmp_path / "src/7/im.nii.gz")
    write_volume(LABELS, tmp_path / "src/7/seg.nii.gz")
    listed = {"c": {"images": ["src/7/im.nii.gz"], "label": str(tmp_path / "src/7/seg.nii.gz")}}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"a": 1, "b": 2}, "dataset": listed}))
    (case,) = open_dataset(tmp_path).cases
    np.testing.assert_array_equal([case.read_image().array, case.read_labels().array], [IMAGE.array, LABELS.array])


def test_bids(tmp_path):
    for name in ("sub-1/ses-a/anat/sub-1_ses-a", "sub-1/ses-b/anat/sub-1_ses-b", "sub-10/anat/sub-10"):
        write_volume(IMAGE, tmp_path / f"{name}_T1w.nii.gz")
        write_volume(IMAGE, tmp_path / f"{name}_T2w.nii.gz")
        write_volume(IMAGE, tmp_path / f"{name.replace('anat', 'func')}_bold.nii.gz")
        write_volume(LABELS, tmp_path / f"derivatives/manual/{name}_dseg.nii.gz")
    assert len(find_scans(tmp_path)) == 6 and len(find_scans(tmp_path / "sub-10")) == 2
    with pytest.raises(AnatomarkError, match="--series T1w"):
        open_dataset(tmp_path)
    assert [(case.name, case.group, case.labels_path.name) for case in open_dataset(tmp_path, series="t2").cases] == [
        (f"{name}_T2w", name.split("_")[0], f"{name}_dseg.nii.gz") for name in ("sub-10", "sub-1_ses-a", "sub-1_ses-b")
    ]
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "T1w", "1": "T2w"}}')
    assert [len(case.read_image().further) for case in open_dataset(tmp_path).cases] == [1, 1, 1]


def test_nothing_is_passed_over_without_a_word(root):
    (root / "images/case7.am").touch()
    (root / "labels/case7").mkdir()
    (root / "images/README.txt").touch()
    problems = check_dataset(root)
    assert [(problem.severity, problem.file.name) for problem in problems] == [
        ("warning", "images"),
        ("warning", "labels"),
    ]
    assert "holds 'case7.am'," in problems[0].message
    (root / "labels/case7").rename(root / "labels/case0")
    (root / "labels/case0.nii.gz").unlink()
    write_volume(Volume(LABELS.array == 1, LABELS.grid), root / "labels/case0/left lobe.nii")
    (root / "labels/case0/right lobe.gipl").touch()
    assert "holds 'case0/right lobe.gipl'," in str(check_dataset(root))


@pytest.mark.parametrize(
    ("values", "listed", "severity", "words"),
    [
        ([(0, 1, 0), (0, 255, 0)], None, "error", "both label 1 and label 255"),
        ([(0, 1, 0), (0, 2, 0)], None, "warning", "both label 1 and label 2"),
        ([(0, 1, 0), (0, 255, 0)], {"a": 1}, "error", "holds 255"),
        ([(0, 1, 0), (0, 0, 2)], None, None, None),
        ([(0, 1, 2)] * 5 + [(0, 0, 1)], None, "warning", "label 1 lies where the other cases have label 2"),
        ([(0, 1, 2)] * 5 + [(0, 0, 2)], None, None, None),
        ([(0, 1, 0)] * 5 + [(0, 1, 7)], {"a": 1}, "warning", "7, which will count as background"),
    ],
)
def test_values_that_change_their_meaning_between_cases(tmp_path, values, listed, severity, words):
    for seed in range(6):
        image, labels, _ = phantom(seed)
        array = np.array(values[seed % len(values)], np.uint8)[labels.array]
        write_case(tmp_path, f"case{seed}", image, LabelMap(array, labels.grid))
    if listed:
        (tmp_path / "dataset.json").write_text(json.dumps({"labels": listed}))
    problems = check_dataset(tmp_path)
    assert {(problem.severity, words in problem.message) for problem in problems} == (
        {(severity, True)} if words else set()
    )


@pytest.mark.parametrize(
    ("shape", "severity", "words"),
    [((24, 24, 12), "warning", "i and j swapped"), ((24, 20, 12), "error", "another order")],
)
def test_labels_with_swapped_axes_in_every_case(tmp_path, shape, severity, words):
    grid, mask = Grid(shape, np.eye(4)), np.zeros(shape, np.uint8)
    mask[2:9, 11:18, 3:9] = 1
    for seed in range(3):
        scan = Volume(100 * mask + np.random.default_rng(seed).normal(0, 9, shape), grid)
        swapped = mask.swapaxes(0, 1)
        write_case(tmp_path, f"case{seed}", scan, LabelMap(swapped, Grid(swapped.shape, np.eye(4))))
    assert [(problem.severity, words in problem.message) for problem in check_dataset(tmp_path)] == [
        (severity, True)
    ] * 3


def test_a_case_table_and_a_description_as_people_and_programs_save_them(tmp_path):
    root = write_dataset(tmp_path, 4)
    rows = ["case0,M\u00fcller A,3.0,NA", "case1,mu\u0308ller\u00a0a,NA,", "case2,NA,,", "case3,NA,3.1,0.5"]
    (root / "cases.csv").write_text("\n".join(["case,group,series,spacing", *rows]), encoding="utf-8")
    (root / "dataset.json").write_text('{"Labels": {"a": 1, "b": 2}, "channel names": " CT ", "aliases": null}')
    dataset = open_dataset(root)
    assert [case.group for case in dataset.cases] == ["M\u00fcller A", "M\u00fcller A", "case2", "case3"]
    assert [case.scan.series for case in dataset.cases] == ["3", None, None, "3.1"]
    assert [case.scan.spacing for case in dataset.cases] == [None, None, None, "0.5"]
    assert (dataset.structures, dataset.modality) == ({1: "a", 2: "b"}, "ct")


def test_one_structure_under_two_values_in_just_two_cases_or_in_the_truth(tmp_path):
    for seed, value in enumerate((1, 255)):
        image, labels, _ = phantom(seed)
        write_case(tmp_path, f"case{seed}", image, LabelMap(np.uint8([0, value, 0])[labels.array], labels.grid))
    problem = check_dataset(tmp_path)[0]
    assert problem.severity == "error" and "both label 1 and label 255" in problem.message
    assert problem.as_remark() in evaluate(tmp_path, tmp_path).warnings
