import highdicom
import numpy as np
import pydicom
import pytest
from volume_files import damaged, random_grid, refusal, write_series

from anatomark.geometry import Grid, LabelMap
from anatomark.io.images import read_volume
from anatomark.io.labels import label_names, read_labels, write_labels

NAMES = {3: "côte 肝", 7: "left kidney", 9: "absent"}


def labelled_series(folder, seed=0, shear=0.0):
    """Frames of 35 bits, and empty slices between those that are labelled."""
    grid = random_grid(seed, (5, 7, 8), shear)
    write_series(folder / "scan", np.zeros(grid.shape, np.int16), grid)
    scan = read_volume(folder / "scan")
    array = np.random.default_rng(seed).choice([0, 3, 7], grid.shape) * np.isin(range(8), [1, 3, 7])
    return scan, LabelMap(array.astype(np.uint8), scan.grid, names=NAMES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("seed", "shear"), [(0, 0), (1, 0), (2, 0.3), (3, 0.8)])
def test_round_trip(tmp_path, seed, shear):
    (scan, labels), path = labelled_series(tmp_path, seed, shear), tmp_path / "a.dcm"
    write_labels(labels, path, like=scan)
    assert list(label_names(path).values()) == list(NAMES.values())
    np.testing.assert_array_equal(read_labels(path, scan.grid, names=NAMES).array, labels.array)
    assert pydicom.dcmread(path).PatientName == "PRIVATE"


def test_highdicom_finds_each_source_slices_mask(tmp_path):
    scan, labels = labelled_series(tmp_path)
    write_labels(labels, tmp_path / "a.dcm", like=scan)
    instances = [pydicom.dcmread(frame.path).SOPInstanceUID for frame in scan.source.frames]
    masks = highdicom.seg.segread(tmp_path / "a.dcm").get_pixels_by_source_instance(instances)
    np.testing.assert_array_equal(masks @ list(NAMES), labels.array.T)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stale", [5, -2, 1])
def test_the_scans_stale_or_spoilt_tags_do_no_harm(tmp_path, stale):
    grid = Grid((4, 4, 5), np.diag([1.0, 1, 2, 1]))
    tags = {"SpacingBetweenSlices": stale, "SliceThickness": 5, "PatientSex": "U", "PatientBirthDate": "00000000"}
    jitter = [{"ImageOrientationPatient": [1, k * 1e-6, 0, -k * 1e-6, 1, 0]} for k in range(5)]
    write_series(tmp_path / "scan", np.zeros(grid.shape, np.int16), grid, each=jitter.__getitem__, **tags)
    scan, path = read_volume(tmp_path / "scan"), tmp_path / "a.dcm"
    write_labels(LabelMap(np.ones(grid.shape, np.uint8), grid), path, like=scan)
    peer = highdicom.seg.segread(path).get_volume(combine_segments=True)
    assert peer.spacing == (2, 1, 1) and peer.array.sum() == 80

    written = pydicom.dcmread(path)
    assert (written.PatientSex, written.PatientBirthDate) == ("", "")
    written.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = stale
    written.save_as(path)
    assert read_labels(path, scan.grid).array.all()


def test_unnamed_labels_keep_their_values(tmp_path):
    scan, labels = labelled_series(tmp_path)
    write_labels(LabelMap(labels.array, scan.grid), tmp_path / "a.dcm", like=scan)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.dcm", scan.grid).array, labels.array)


def test_nothing_found_is_an_empty_segmentation(tmp_path):
    scan, labels = labelled_series(tmp_path)
    write_labels(LabelMap(0 * labels.array, scan.grid, names=NAMES), tmp_path / "a.dcm", like=scan)
    assert not read_labels(tmp_path / "a.dcm", scan.grid).array.any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["FRACTIONAL", "LABELMAP"])
def test_other_kinds_of_segmentation(tmp_path, kind):
    scan, labels = labelled_series(tmp_path)
    write_labels(labels, path := tmp_path / "a.dcm", like=scan)
    binary, sources = highdicom.seg.segread(path), [pydicom.dcmread(frame.path) for frame in scan.source.frames]
    for source in sources:
        source.update(binary.group_dataset(0x10))
        source.update(dict.fromkeys(("AccessionNumber", "StudyID", "StudyDate", "StudyTime"), ""))
    masks = labels.array.T[..., None] == list(NAMES)
    pixels = np.where(masks, 0.6, 0.2) if kind == "FRACTIONAL" else masks
    described = [binary.get_segment_description(number) for number in (1, 2, 3)]
    other = highdicom.seg.Segmentation(sources, pixels, kind, described, "2.25.7", 1, "2.25.8", 1, "a", "b", "c", "d")
    other.SpecificCharacterSet = "ISO_IR 192"
    other.save_as(path)
    np.testing.assert_array_equal(read_labels(path, scan.grid, names=NAMES).array, labels.array)


@pytest.mark.filterwarnings("ignore")
def test_damage_is_read_or_refused_in_one_line(tmp_path):
    scan, labels = labelled_series(tmp_path)
    write_labels(labels, path := tmp_path / "a.dcm", like=scan)
    whole, refused = path.read_bytes(), 0
    for seed in range(40):
        path.write_bytes(damaged(whole, seed))
        refused += refusal(read_labels, path) is not None
    assert refused > 5


@pytest.mark.parametrize("name", ["oblique_anisotropic", "multiframe_siemens_enhanced.dcm", "multiframe_hyperfine.dcm"])
def test_real_anonymised_scans(shared, tmp_path, name):
    scan = read_volume(shared / "formats/dicom" / name)
    mask = scan.array > scan.array.mean()
    write_labels(LabelMap(mask, scan.grid), tmp_path / "a.dcm", like=scan)
    np.testing.assert_array_equal(read_labels(tmp_path / "a.dcm", scan.grid).array, mask)


def test_real_overlapping_segments(shared):
    path = shared / "formats/dicom/seg_overlapping.dcm"
    both, source = read_labels(path), pydicom.dcmread(path).pixel_array
    assert both.covered and [both.mask(value).sum() for value in (1, 2)] == [source[:4].sum(), source[4:].sum()]
    labels, frames = read_labels(path, structures=["second segment"]), pydicom.dcmread(path).pixel_array[4:]
    expected = Grid.from_axes((16, 16, 165), np.diag([0.488281, 0.488281, 1.25]), [-125, -128.1, -99.48])
    assert labels.grid.matches(expected) and np.count_nonzero(labels.array) == frames.sum()
    np.testing.assert_array_equal(labels.array[:, :, [0, 162, 163, 164]].T, 2 * frames)
