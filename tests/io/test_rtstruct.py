import json
import tarfile

import numpy as np
import pydicom
import pytest
from hypothesis import given
from skimage.measure import points_in_poly
from volume_files import damaged, random_grid, refusal, seeds, write_series

from anatomark.check.dataset import check_dataset
from anatomark.evaluation import evaluate
from anatomark.geometry import Grid, LabelMap, Landmarks
from anatomark.io import contours
from anatomark.io.dataset import open_dataset
from anatomark.io.dicom.derived import item
from anatomark.io.images import read_volume
from anatomark.io.labels import read_labels, write_labels, write_rtstruct
from anatomark.io.landmarks import read_landmarks
from anatomark.results.sources import find_sources
from anatomark.runtime.errors import AnatomarkError

GRID = random_grid(5, (20, 20, 9))
SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def structure_set(path, rois, grid=GRID, series="2.25.2", space="2.25.3", **tags):
    """`rois` has each structure's contours as voxel indices (n, 3). One of a single point is a marker."""
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
    dataset = item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SOPInstanceUID="2.25.77",
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, name in enumerate(rois, 1)],
        ROIContourSequence=[
            item(
                ReferencedROINumber=n,
                ContourSequence=[
                    item(
                        ContourGeometricType="POINT" if len(points) == 1 else "CLOSED_PLANAR",
                        ContourData=grid.to_world(points).round(4).ravel().tolist(),
                    )
                    for points in drawn
                ],
            )
            for n, drawn in reversed(list(enumerate(rois.values(), 1)))
        ],
        **tags,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def squares(centre, half, slices):
    return [np.c_[centre + half * SQUARE, [k] * 4] for k in slices]


def block(centre, half, slices):
    i, j, k = np.indices(GRID.shape)
    return (np.maximum(abs(i - centre), abs(j - centre)) <= half) & np.isin(k, slices)


def centres_inside(polygon, shape):
    return points_in_poly(np.indices(shape).reshape(2, -1).T, polygon).reshape(shape)


@given(seeds)
def test_filling_agrees_with_scikit_image(seed):
    polygon = np.random.default_rng(seed).uniform(-4, 24, (9, 2))
    np.testing.assert_array_equal(contours.fill([polygon], (17, 20)), centres_inside(polygon, (17, 20)))


@given(seeds)
def test_any_plane_is_traced_exactly(seed):
    rng = np.random.default_rng(seed)
    plane = rng.random((13, 16)) < rng.uniform(0.2, 0.95)
    polygons = [polygon + rng.normal(0, 1e-5, 2) for polygon in contours.trace(plane)]
    np.testing.assert_array_equal(contours.fill(polygons, plane.shape), plane)
    # A reader that knows nothing of holes gets the same.
    np.testing.assert_array_equal(np.any([centres_inside(p, plane.shape) for p in polygons], axis=0), plane)


def test_holes_islands_parts_and_overlaps_on_an_oblique_series(tmp_path):
    wall = [square for half in (4.5, 7.5, 1.5, 7.5) for square in squares(9, half, range(2, 6))]
    rois = {
        "wall": wall + squares(18, 0.5, [2]),
        "joined": squares(5, 3.5, [3]) + squares(9, 3.5, [3]),
        "through centres": squares(9, 3, [7]) + squares(9, 2, [7]),
        "never drawn": [],
        "apex": [np.array([[1, 2, 3.3]])],
    }
    labels = read_labels(path := structure_set(tmp_path / "a.dcm", rois), GRID)
    assert labels.names == {1: "wall", 2: "joined", 3: "through centres"}
    shells = block(9, 7, range(2, 6)) ^ block(9, 4, range(2, 6)) ^ block(9, 1, range(2, 6))
    np.testing.assert_array_equal(labels.mask(1), shells | block(18, 0, [2]))
    np.testing.assert_array_equal(labels.mask(2), block(5, 3, [3]) | block(9, 3, [3]))
    np.testing.assert_array_equal(labels.mask(3), block(9, 3, [7]) ^ block(9, 1, [7]))
    np.testing.assert_allclose(read_landmarks(path)["apex"], GRID.to_world([1, 2, 3.3]), atol=1e-3)


def test_contours_on_other_grids_keep_their_volume(tmp_path):
    path = structure_set(tmp_path / "a.dcm", {"cube": squares(9, 5.5, range(1, 8))})
    turned = Grid(GRID.shape[::-1], GRID.index_to_world[:, [2, 1, 0, 3]])
    np.testing.assert_array_equal(read_labels(path, turned).array.T, block(9, 5, range(1, 8)))
    thin = [Grid.from_axes((20, 20, 9 * n), GRID.axes / [1, 1, n], GRID.to_world([0, 0, 0])) for n in (2, 3)]
    for grid in (*thin, Grid.around(GRID.corners, 0.5), None):
        labels = read_labels(path, grid)
        assert labels.array.sum() * labels.grid.voxel_volume == pytest.approx(847 * GRID.voxel_volume, rel=0.05)
        centre = labels.grid.to_world(np.argwhere(labels.array).mean(axis=0))
        np.testing.assert_allclose(GRID.to_index(centre), [9, 9, 4], atol=0.3)
    elsewhere = Grid.from_axes(GRID.shape, GRID.axes, GRID.to_world([0, 0, 50]))
    assert "outside its scan" in refusal(lambda path: read_labels(path, elsewhere), path)


def test_contours_and_points_are_written_on_the_scans_slices(tmp_path):
    paths = write_series(tmp_path / "scan", np.zeros(GRID.shape, np.int16), GRID)
    scan, path = read_volume(tmp_path / "scan"), tmp_path / "a.dcm"
    array = np.random.default_rng(0).choice([0, 3, 7], GRID.shape).astype(np.uint8)
    labels = LabelMap(array, scan.grid, names={3: "côte 肝", 7: "b", 9: "absent"}, covered={3: array > 0})
    write_rtstruct(labels, path, like=scan, landmarks=Landmarks.from_dict({"apex": np.array([1.5, 2, 3])}))
    back = read_labels(path, scan.grid)
    assert back.names == labels.names and read_landmarks(path)["apex"].tolist() == [1.5, 2, 3]
    np.testing.assert_array_equal([back.mask(3), back.mask(7)], [array > 0, array == 7])
    heights = {(one := pydicom.dcmread(file)).SOPInstanceUID: one.ImagePositionPatient for file in paths}
    for contour in pydicom.dcmread(path).ROIContourSequence[0].ContourSequence:
        own = heights[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        indices = GRID.to_index(np.reshape([*own, *contour.ContourData], (-1, 3)))
        assert np.ptp(indices[:, 2]) < 1e-3


@pytest.mark.filterwarnings("ignore")
def test_damage_is_read_or_refused_in_one_line(tmp_path):
    path = structure_set(tmp_path / "a.dcm", {"cube": squares(9, 5.5, range(3))})
    whole, refused = path.read_bytes(), 0
    for seed in range(80):
        path.write_bytes(damaged(whole, seed))
        refused += refusal(lambda path: read_labels(path, GRID), path) is not None
    assert refused > 20


def test_a_file_that_is_cut_short_loses_no_contours_in_silence(tmp_path):
    path = structure_set(tmp_path / "a.dcm", {"cube": squares(9, 5.5, range(3))})
    path.write_bytes((whole := path.read_bytes())[: whole.rindex(b"\xfe\xff\0\xe0")])  # before the last contour
    assert "cut short" in refusal(lambda path: read_labels(path, GRID), path)


@pytest.mark.filterwarnings("ignore:The value length")
def test_contours_that_a_planning_system_interpolated_count(tmp_path):
    dataset = pydicom.dcmread(path := structure_set(tmp_path / "a.dcm", {"cube": squares(9, 5.5, range(3))}))
    dataset.ROIContourSequence[0].ContourSequence[1].ContourGeometricType = "INTERPOLATED_PLANAR"
    dataset.save_as(path)
    assert read_labels(path, GRID).array.sum() == 3 * 11 * 11


def test_real_contours_match_another_programs_masks(shared, tmp_path):
    with tarfile.open(shared / "data/single/rtstruct.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for case in open_dataset(tmp_path).cases:
        scan, ours = case.read_image(), case.read_labels()
        theirs = read_labels(tmp_path / case.name / "mask.nii.gz", scan.grid).array > 0
        assert 2 * (theirs & ours.mask(1)).sum() / (theirs.sum() + ours.mask(1).sum()) > 0.99
        write_labels(ours, tmp_path / "back.rtstruct.dcm", like=scan)
        np.testing.assert_array_equal(read_labels(tmp_path / "back.rtstruct.dcm", scan.grid).array, ours.array)


def export_patient(folder, n, name="Liver"):
    """A plain and a venous series in one frame of reference, and contours that refer to the second."""
    for number, description in ((2, "plain"), (3, "Abdomen venous 2mm")):
        array = np.random.default_rng(n).integers(0, 99, GRID.shape).astype(np.int16) + 1000 * number
        tags = {"SeriesNumber": number, "SeriesDescription": description, "SeriesInstanceUID": f"2.25.{n}{number}"}
        tags |= {"StudyInstanceUID": f"2.25.{n}0", "PatientID": "secret"}
        write_series(folder, array, GRID, prefix=f"CT{n}{number}", FrameOfReferenceUID=f"2.25.{n}", **tags)
    rois = {name: squares(9, 5.5, range(2, 7)), f"zOpt{n}": squares(3, 1.5, [1])}
    rois |= {"apex": [np.array([[9, 9 + n / 9, 4]])], f"iso{n}": [np.array([[5, 5, 5]])]}
    structure_set(folder / f"RS{n}.dcm", rois, series=f"2.25.{n}3", space=f"2.25.{n}", PatientID=str(min(n, 2)))


@pytest.mark.parametrize("layout", ["images/RS{}", "RS{}/study", "images", "."])
def test_a_pacs_export_is_a_data_set(tmp_path, layout):
    for n, name in enumerate(("Liver", "LEBER", "liver_dr_x"), 1):
        export_patient(tmp_path / layout.format(n), n, name)
    (tmp_path / "dataset.json").write_text(
        json.dumps({"labels": {"liver": 1}, "aliases": {"liver": ["Leber", "liver_*"]}})
    )
    assert [problem.severity for problem in check_dataset(tmp_path)] == ["warning"] * 2
    dataset = open_dataset(tmp_path)
    assert [(case.name, case.group) for case in dataset.cases] == [("RS1", "RS1"), ("RS2", "RS2"), ("RS3", "RS2")]
    assert dataset.landmark_names == ("apex",)
    for n, case in enumerate(dataset.cases, 1):
        assert case.read_image().source.uid == f"2.25.{n}3"
        np.testing.assert_allclose(case.landmarks["apex"], GRID.to_world([9, 9 + n / 9, 4]), atol=1e-3)
        labels = case.read_labels()
        assert labels.grid.matches(case.read_grid()) and labels.array.sum() == 5 * 11 * 11
    assert evaluate(tmp_path, tmp_path).summary["dice"] == 1
    (tmp_path / "cases.csv").write_text("case,series\nRS1,3\nRS2,\nRS3,venous\n")
    assert [case.read_image().source.uid[-2:] for case in open_dataset(tmp_path, series="PLAIN").cases] == [
        "13",
        "22",
        "33",
    ]


@pytest.mark.parametrize(
    ("layout", "names"),
    [(".", ["CT120", "CT220", "CT320"]), ("a", ["a_CT120", "a_CT220", "a_CT320"]), ("a/{}", ["a_1", "a_2", "a_3"])],
)
def test_a_batch_takes_each_study_of_a_shared_folder(tmp_path, layout, names):
    for n in (1, 2, 3):
        export_patient(tmp_path / layout.format(n), n)
        (tmp_path / layout.format(n) / f"RS{n}.dcm").unlink()
    sources, failures = find_sources([tmp_path], series="venous")
    assert not failures and [source.case for source in sources] == names
    assert [source.read().source.uid for source in sources] == ["2.25.13", "2.25.23", "2.25.33"]
    # A further patient leaves the others' results valid, and a damaged slice costs only its own case.
    stamps = [source.stamp() for source in sources[1:]]
    export_patient(tmp_path / layout.format(4), 4)
    broken = sources[0].scan.members[-1]
    broken.write_bytes(broken.read_bytes()[:-300])
    first, *others = find_sources([tmp_path], series="venous")[0]
    assert len(others) == 3 and [source.stamp() for source in others[:2]] == stamps
    with pytest.raises(AnatomarkError, match=broken.name):
        first.read()
    assert len(find_sources([tmp_path], series="2.25.23")[0]) == 1


@pytest.mark.parametrize(
    ("scans", "contours"), [("CT/{}", "RT"), ("ct{}", "rs{}"), ("all/{}/ct", "all/{}/rs"), ("{}/ct", "{}"), (".", ".")]
)
def test_contours_find_their_scan_wherever_it_lies(tmp_path, scans, contours):
    for n in (1, 2):
        export_patient(tmp_path / scans.format(n), n)
        (home := tmp_path / contours.format(n)).mkdir(exist_ok=True)
        (tmp_path / scans.format(n) / f"RS{n}.dcm").rename(home / f"RS{n}.dcm")
        for path in (tmp_path / str(n)).glob("ct/CT?2*"):  # another series, above the one that is meant
            path.rename(home / path.name)
    assert [case.read_image().source.uid for case in open_dataset(tmp_path).cases] == ["2.25.13", "2.25.23"]


def test_scans_and_contours_without_their_fellows_are_named(tmp_path):
    for n in (1, 2, 3):
        export_patient(tmp_path, n)
    for path in (tmp_path / "RS2.dcm", *tmp_path.glob("CT3*")):
        path.unlink()
    error, *warnings = check_dataset(tmp_path)
    assert (error.severity, error.file.name) == ("error", "RS3.dcm") and "is not in the data set" in error.message
    assert {warning.severity for warning in warnings} == {"warning"} and "series of 'CT2" in str(warnings)


def test_contours_of_another_scan_or_of_two_sets_are_refused(tmp_path):
    export_patient(tmp_path / "images/a", 1)
    structure_set(tmp_path / "images/a/second.dcm", {"Liver": squares(9, 2.5, [3])}, series="2.25.13", space="2.25.1")
    with pytest.raises(AnatomarkError, match=r"'RS1.dcm', 'second.dcm'"):
        open_dataset(tmp_path)
    structure_set(tmp_path / "labels/a.dcm", {"Liver": squares(9, 2.5, [3])}, series="2.25.93", space="2.25.9")
    with pytest.raises(AnatomarkError, match="drawn on another scan"):
        open_dataset(tmp_path, series="venous").cases[0].read_labels()
