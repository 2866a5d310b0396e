import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from volume_files import damaged, random_grid, refusal, seeds, write_series

from anatomark.geometry import Grid, LabelMap, Volume
from anatomark.io.images import read_volume, to_sitk, write_volume
from anatomark.io.label_arrays import label_boxes
from anatomark.io.labels import label_names, read_labels, write_labels
from anatomark.runtime.errors import AnatomarkError

GRID = random_grid(3, (12, 14, 16))
ARRAY = np.zeros(GRID.shape, np.uint8)
ARRAY[2:10, 2:10, 2:8], ARRAY[3:9, 3:9, 9:14] = 1, 4
NAMES = {1: "liver", 4: "left kidney"}


def saved(path, array, grid=GRID):
    write_volume(Volume(array, grid), path)
    return path


def test_floats_become_small_integers(tmp_path):
    labels = read_labels(saved(tmp_path / "a.nii", ARRAY * 0.9999999), GRID, names={0: "background"} | NAMES)
    np.testing.assert_array_equal(labels.array, ARRAY, strict=True)
    assert labels.names == NAMES and label_names(tmp_path / "a.nii") == {}
    np.testing.assert_array_equal(read_labels(tmp_path / "a.nii", names=NAMES, structures=["Liver"]).array, ARRAY == 1)
    assert read_labels(saved(tmp_path / "a.nii", ARRAY * 20000.0)).array.max() == 80000


@pytest.mark.parametrize(("value", "cause"), [(0.5, "fractions"), (-1, "positive"), (np.nan, "positive")])
def test_values_that_are_no_labels(tmp_path, value, cause):
    assert cause in refusal(read_labels, saved(tmp_path / "a.nii", np.where(ARRAY, 1.0, value)))


@given(seeds, st.permutations(range(3)))
def test_labels_stored_in_another_order_and_cropped(tmp_path_factory, seed, order):
    turned = Volume(ARRAY.transpose(order), Grid(ARRAY.transpose(order).shape, GRID.index_to_world[:, [*order, 3]]))
    rng = np.random.default_rng(seed)
    turned = turned.cropped(tuple(slice(rng.integers(3), None) for _ in range(3)))
    turned = turned.cropped(tuple(slice(None, None, rng.choice([-1, 1])) for _ in range(3)))
    path = saved(tmp_path_factory.getbasetemp() / "turned.nii", turned.array, turned.grid)
    np.testing.assert_array_equal(read_labels(path, GRID).array, ARRAY)


@pytest.mark.parametrize("rotation", [np.eye(3), GRID.axes / GRID.spacing])
def test_labels_on_another_grid_agree_with_simpleitk(tmp_path, rotation):
    grid = Grid.around(GRID.corners + 0.1, 0.77, rotation=rotation)
    peer = sitk.Resample(
        to_sitk(Volume(ARRAY, GRID)), to_sitk(Volume(np.zeros(grid.shape), grid)), interpolator=sitk.sitkNearestNeighbor
    )
    ours = read_labels(saved(tmp_path / "a.nrrd", ARRAY), grid).array
    assert np.count_nonzero(ours != sitk.GetArrayFromImage(peer).T) < 0.005 * np.count_nonzero(ours)


def test_labels_that_do_not_fit_their_scan(tmp_path):
    path, speck = saved(tmp_path / "a.nii", ARRAY), np.zeros_like(ARRAY)
    assert "60% of label 4 lies outside" in refusal(lambda p: read_labels(p, GRID.cropped(np.s_[:, :, :11])), path)
    speck[3, 3, 3] = 9
    assert "label 9 falls between" in refusal(
        lambda p: read_labels(p, GRID.cropped(np.s_[::2, :, :])), saved(path, speck)
    )
    near = Grid.from_axes(GRID.shape, np.eye(3), np.ones(3))
    assert "header" in refusal(lambda p: read_labels(p, near), saved(path, ARRAY, Grid(GRID.shape, np.eye(4))))


def test_a_folder_of_masks(tmp_path):
    saved(tmp_path / "liver.nii.gz", (ARRAY == 1) * np.uint8(255))
    saved(tmp_path / "left_kidney.nrrd", ARRAY == 4)
    saved(tmp_path / "spleen.nii.gz", ARRAY == 9)
    assert label_names(tmp_path) == read_labels(tmp_path).names == {1: "left_kidney", 2: "liver", 3: "spleen"}
    np.testing.assert_array_equal(read_labels(tmp_path, GRID, names=NAMES).array, ARRAY)
    assert "'left_kidney' is none of" in refusal(lambda path: read_labels(path, names={1: "liver"}), tmp_path)
    np.testing.assert_array_equal(read_labels(tmp_path, names={1: "liver"}, structures=["liver"]).array, ARRAY == 1)
    assert "called 'livre'" in refusal(lambda path: read_labels(path, structures=["livre"]), tmp_path)
    saved(tmp_path / "all.nii", ARRAY)
    assert "all.nii: it holds several labels" in refusal(read_labels, tmp_path)


@pytest.mark.parametrize("small", ["a", "z"])
def test_the_smaller_structure_is_shown_and_both_stay_whole(tmp_path, small):
    mask, names = ARRAY == 4, {1: "large", 4: small}
    mask[5, 5, 7] = True
    saved(tmp_path / "large.nii", ARRAY == 1)
    saved(tmp_path / f"{small}.nii", mask)
    np.testing.assert_array_equal(read_labels(tmp_path, names=names).array, np.where(mask, 4, ARRAY))
    labels = read_labels(tmp_path, names=names)
    assert list(labels.covered) == [1]
    np.testing.assert_array_equal([labels.mask(1), labels.mask(4)], [ARRAY == 1, mask])


@pytest.mark.parametrize("suffix", [".seg.nrrd", ".dcm"])
@pytest.mark.parametrize("seed", range(4))
def test_any_overlaps_are_written_and_read_back(tmp_path, suffix, seed):
    write_series(tmp_path / "scan", ARRAY, GRID)
    scan, rng = read_volume(tmp_path / "scan"), np.random.default_rng(seed)
    masks = {value: np.zeros(GRID.shape, bool) for value in (1, 2, 5, 7, 300)}
    for mask in masks.values():
        box = tuple(slice(start, start + rng.integers(2, 12)) for start in rng.integers(0, 8, 3))
        mask[box] = rng.random(mask[box].shape) < 0.8
    masks[7] = masks[5]
    names = {value: f"part {value}" for value in masks}
    array = np.max([value * mask for value, mask in masks.items()], axis=0)
    write_labels(LabelMap(array, scan.grid, names=names, covered=masks), tmp_path / f"a{suffix}", like=scan)
    labels = read_labels(tmp_path / f"a{suffix}", scan.grid, names=names)
    np.testing.assert_array_equal([labels.mask(value) for value in masks], list(masks.values()))
    if suffix == ".seg.nrrd":
        peer = sitk.ReadImage(tmp_path / "a.seg.nrrd")
        layers = sitk.GetArrayFromImage(peer).T
        for number, (value, mask) in enumerate(masks.items()):
            np.testing.assert_array_equal(layers[int(peer.GetMetaData(f"Segment{number}_Layer"))] == value, mask)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from("\n\\:="), max_size=20))
def test_seg_nrrd_keeps_any_name(tmp_path_factory, text):
    path, names = tmp_path_factory.getbasetemp() / "a.seg.nrrd", {1: f"<{text}>", 4: "b", 300: "absent"}
    write_labels(LabelMap(ARRAY, GRID, names=names), path)
    labels = read_labels(path)
    assert labels.names == label_names(path) == names and labels.grid.matches(GRID)
    np.testing.assert_array_equal(labels.array, ARRAY)


def test_segments_take_the_data_sets_values(tmp_path):
    path = tmp_path / "a.seg.nrrd"
    write_labels(LabelMap(ARRAY, GRID, names={1: "Left Kidney", 4: "liver"}), path)
    np.testing.assert_array_equal(read_labels(path, names=NAMES).array, np.where(ARRAY, 5 - ARRAY, 0))
    write_labels(LabelMap(ARRAY, GRID), path)
    np.testing.assert_array_equal(read_labels(path, names=NAMES).array, ARRAY)


def test_damaged_seg_nrrd(tmp_path):
    write_labels(LabelMap(ARRAY, GRID, names=NAMES), path := tmp_path / "a.seg.nrrd")
    whole, refused = path.read_bytes(), 0
    for seed in range(60):
        path.write_bytes(damaged(whole, seed))
        refused += refusal(read_labels, path) is not None
    assert refused > 20


def test_real_slicer_segmentations(shared):
    plain, layered = (shared / f"formats/seg_nrrd/Segmentation{kind}.seg.nrrd" for kind in ("", "Overlapping"))
    labels, (first, second) = read_labels(plain), sitk.GetArrayFromImage(sitk.ReadImage(layered)).T
    np.testing.assert_array_equal(labels.array, sitk.GetArrayFromImage(sitk.ReadImage(plain)).T)
    np.testing.assert_allclose(labels.grid.to_world([1, 0, 1]), [190.049, 216.396, -330.25], atol=1e-3)
    assert labels.names[5] == "right lung"
    both = read_labels(layered)
    np.testing.assert_array_equal([both.mask(value) for value in labels.names], [first == v for v in labels.names])
    np.testing.assert_array_equal(read_labels(layered, structures=labels.names.values()).array, first)
    np.testing.assert_array_equal(read_labels(layered, structures=["overlapping sphere"]).array > 0, second > 0)


def test_real_float_mask(shared):
    path = shared / "formats/verse/sub-verse004_seg-vert_msk.nii.gz"
    labels = read_labels(path)
    assert labels.array.dtype == np.uint8 and np.array_equal(labels.array, nibabel.load(path).get_fdata().round())
    assert labels.array[tuple(np.rint(labels.grid.to_index([10.416683, -144.772124, -855.64421])).astype(int))] == 16


@pytest.mark.parametrize("name", ["oblique_17deg.nii.gz", "big_endian.nii", "4d_one_frame_oblique.nii.gz"])
def test_nifti_labels_lie_on_the_real_input(shared, tmp_path, name):
    source, path = shared / "formats/nifti" / name, tmp_path / "labels.nii.gz"
    scan = read_volume(source)
    write_labels(LabelMap(scan.array > scan.array.mean(), scan.grid), path, like=scan)
    ours, theirs = nibabel.load(path), nibabel.load(source)
    np.testing.assert_equal(ours.get_qform(coded=True), theirs.get_qform(coded=True))
    np.testing.assert_equal(ours.get_sform(coded=True), theirs.get_sform(coded=True))
    np.testing.assert_array_equal(ours.get_fdata(), scan.array > scan.array.mean())
    for part in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(sitk.ReadImage(path), part)() == getattr(sitk.ReadImage(source), part)()


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_output_is_repeatable_and_names_no_patient(tmp_path, suffix):
    image = nibabel.Nifti1Image(ARRAY, GRID.index_to_world)
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        image.header[field] = "PRIVATE"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"PRIVATE"))
    nibabel.save(image, tmp_path / "scan.nii")
    write_series(tmp_path / "dicom", ARRAY, GRID)
    for scan in (read_volume(tmp_path / "scan.nii"), read_volume(tmp_path / "dicom")):
        for name in "ab":
            write_labels(LabelMap(scan.array, scan.grid), tmp_path / f"{name}{suffix}", like=scan)
        data = (tmp_path / f"a{suffix}").read_bytes()
        assert data == (tmp_path / f"b{suffix}").read_bytes()
        assert b"PRIVATE" not in data + gzip.decompress(data[data.index(b"\x1f\x8b") :])
        assert scan.array.sum() == ARRAY.sum()


def test_labels_of_a_tilted_series(shared, tmp_path):
    folder = shared / "formats/dicom/gantry_tilt_phantom"
    scan, peer = read_volume(folder), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    for name in ("a.nii.gz", "a.seg.nrrd"):
        write_labels(LabelMap(scan.array > 0, scan.grid), tmp_path / name, like=scan)
        assert read_labels(tmp_path / name).grid.matches(scan.grid)
    for part in ("GetSpacing", "GetOrigin", "GetDirection"):
        ours = getattr(sitk.ReadImage(tmp_path / "a.nii.gz"), part)()
        np.testing.assert_allclose(ours, getattr(peer, part)(), atol=1e-3)


def test_labels_that_cannot_be_written(tmp_path):
    labels = LabelMap(ARRAY, GRID)
    with pytest.raises(AnatomarkError, match="not on the grid"):
        write_labels(labels, tmp_path / "a.nii.gz", like=labels.cropped(np.s_[1:, :, :]))
    with pytest.raises(AnatomarkError, match="read from DICOM"):
        write_labels(labels, tmp_path / "a.dcm")
    with pytest.raises(AnatomarkError, match="cannot write"):
        write_labels(labels, tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", [4, 614_454_277])
def test_each_label_gets_its_box_however_large_its_value(value):
    array = np.where(ARRAY == 4, np.uint32(value), ARRAY)
    assert label_boxes(array) == {1: np.s_[2:10, 2:10, 2:8], value: np.s_[3:9, 3:9, 9:14]}
    assert label_boxes(0 * array) == {}
