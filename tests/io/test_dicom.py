import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from volume_files import assert_same_voxels, damaged, dicom_slice, random_grid, refusal, seeds, write_series

from anatomark.geometry import Grid, LabelMap
from anatomark.io.dicom.derived import item
from anatomark.io.images import read_grid, read_volume
from anatomark.io.labels import read_labels, write_labels

GRID = Grid((5, 4, 6), np.diag([0.7, 0.9, 2.0, 1.0]))
ARRAY = np.arange(120, dtype=np.int16).reshape(GRID.shape)


@settings(max_examples=15)
@given(seeds, st.sampled_from([0, 0.3]))
def test_a_series_in_any_pose_and_tilt(tmp_path_factory, seed, shear):
    folder, grid = tmp_path_factory.mktemp("series"), random_grid(seed, shear=shear)
    stored = np.random.default_rng(seed).integers(0, 4096, grid.shape).astype(np.uint16)
    write_series(folder, stored, grid, RescaleSlope=1, RescaleIntercept=-1024)
    volume = read_volume(folder)
    assert_same_voxels(volume, stored.astype(int) - 1024, grid)
    assert volume.array.dtype == np.int16 and read_grid(folder).matches(volume.grid)


def stated_planes(path):
    """Each frame's position, orientation, pixel spacing and values, straight from its tags."""
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        top = pydicom.dcmread(file)
        if path.is_dir():
            values = pydicom.pixels.apply_rescale(top.pixel_array, top)
            yield top.ImagePositionPatient, top.ImageOrientationPatient, top.PixelSpacing, values
            continue
        for own, values in zip(top.PerFrameFunctionalGroupsSequence, top.pixel_array, strict=True):
            group = own if "PlaneOrientationSequence" in own else top.SharedFunctionalGroupsSequence[0]
            cosines, spacing = group.PlaneOrientationSequence[0], group.PixelMeasuresSequence[0].PixelSpacing
            yield own.PlanePositionSequence[0].ImagePositionPatient, cosines.ImageOrientationPatient, spacing, values


@pytest.mark.parametrize(
    "name",
    ["gantry_tilt_phantom", "oblique_anisotropic", "multiframe_siemens_enhanced.dcm", "multiframe_hyperfine.dcm"],
)
def test_real_slices_lie_where_their_tags_say(shared, name):
    path = shared / "formats/dicom" / name
    volume, seen = read_volume(path), set()
    for position, cosines, spacing, values in stated_planes(path):
        k = round(volume.grid.to_index(np.array(position, float))[2])
        row, column = values.shape[0] - 1, values.shape[1] - 1
        far = (
            np.array(position) + np.array(cosines[:3]) * spacing[1] * column + np.array(cosines[3:]) * spacing[0] * row
        )
        np.testing.assert_allclose(volume.grid.to_world([[0, 0, k], [column, row, k]]), [position, far], atol=0.005)
        np.testing.assert_allclose(volume.array[:, :, k].T, values, rtol=1e-6)
        seen.add(k)
    assert seen == set(range(volume.grid.shape[2]))


def test_a_gap_too_wide_to_fill_in_is_refused(shared):
    assert "1.25 to 202.5 mm" in refusal(read_volume, shared / "formats/dicom/uneven_slices")


@pytest.mark.parametrize("kind", ["RLE", "jp2klossless", "jpeg_ls_lossless", "bigendian", "implicit"])
def test_encodings_from_other_programs(tmp_path, kind):
    examples = Path(pydicom.__file__).parent / "data/test_files"
    dataset = pydicom.dcmread(examples / f"MR_small_{kind}.dcm")
    for k in range(2):
        dataset.update({"ImagePositionPatient": [0, 0, k], "RescaleSlope": k + 1, "RescaleIntercept": -5})
        dataset.save_as(tmp_path / str(k))
    plain = pydicom.dcmread(examples / "MR_small.dcm").pixel_array.T
    np.testing.assert_array_equal(read_volume(tmp_path).array, plain[:, :, None] * [1, 2] - 5)


def test_lossless_jpeg(tmp_path):
    array = np.random.default_rng(0).integers(-1024, 3000, (16, 12, 2)).astype(np.int16)
    for k, path in enumerate(write_series(tmp_path, array, GRID)):
        sitk.WriteImage(sitk.GetImageFromArray(array[:, :, k].T), path.with_suffix(".dcm"), True, compressor="JPEG")
        dataset, packed = pydicom.dcmread(path), pydicom.dcmread(path.with_suffix(".dcm"))
        assert packed.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
        dataset.file_meta.TransferSyntaxUID, dataset["PixelData"] = uid.JPEGLosslessSV1, packed["PixelData"]
        dataset.save_as(path)
        path.with_suffix(".dcm").unlink()
    np.testing.assert_array_equal(read_volume(tmp_path).array, array)


def test_deflated_files_and_files_without_a_preamble(tmp_path):
    first, second, *_ = write_series(tmp_path, ARRAY, GRID)
    dataset = pydicom.dcmread(first)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(first)
    bare = pydicom.Dataset(pydicom.dcmread(second))
    bare.SpecificCharacterSet = "ISO_IR 100"
    bare.save_as(second, implicit_vr=True)
    assert b"DICM" not in second.read_bytes()
    assert_same_voxels(read_volume(tmp_path), ARRAY, GRID)


def test_each_slice_has_its_own_scale(tmp_path):
    write_series(tmp_path, ARRAY, GRID, each=lambda k: {"RescaleSlope": 1 + k / 4, "RescaleIntercept": 0})
    assert_same_voxels(read_volume(tmp_path), ARRAY * (1 + np.arange(6) / 4), GRID)


def test_scouts_copies_and_other_files_are_passed_over(tmp_path):
    paths = write_series(tmp_path, ARRAY, GRID, each=lambda k: {"AcquisitionNumber": k // 2})
    write_series(tmp_path, ARRAY, random_grid(0), prefix="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path, ARRAY[:, :, :1], random_grid(1), prefix="overview")
    shutil.copy(paths[2], tmp_path / "copy of slice")
    (tmp_path / "README").write_text("exported")
    assert_same_voxels(read_volume(tmp_path), ARRAY, GRID)


def test_several_series_need_a_choice(tmp_path):
    write_series(tmp_path, ARRAY, GRID)
    tags = {"SeriesInstanceUID": "2.25.9", "SeriesNumber": 10, "SeriesDescription": "venous"}
    write_series(tmp_path, ARRAY + 1, GRID, prefix="b", **tags)
    assert "2 (6 slices), 10 'venous' (6 slices)" in refusal(read_volume, tmp_path)
    assert "no series 3" in refusal(lambda path: read_volume(path, series=3), tmp_path)
    for choice in (*tags.values(), "VEN"):
        assert_same_voxels(read_volume(tmp_path, series=choice), ARRAY + 1, GRID)


def test_a_series_in_a_folder_below_can_be_chosen(tmp_path):
    write_series(tmp_path, ARRAY, GRID)
    write_series(tmp_path / "late", ARRAY + 1, GRID, SeriesInstanceUID="2.25.9", SeriesNumber=10)
    assert_same_voxels(read_volume(tmp_path), ARRAY, GRID)
    assert_same_voxels(read_volume(tmp_path, series=10), ARRAY + 1, GRID)


@pytest.mark.parametrize(("suffix", "start"), [(".img", 0), ("", 132)])
def test_slices_are_known_by_their_first_bytes(tmp_path, suffix, start):
    for path in write_series(tmp_path, ARRAY, GRID):
        path.rename(path := path.with_suffix(suffix))
        path.write_bytes(path.read_bytes()[start:])
    assert_same_voxels(read_volume(tmp_path), ARRAY, GRID)


def test_phases_of_one_series_need_a_choice(tmp_path):
    write_series(tmp_path, ARRAY, GRID, AcquisitionNumber=1)
    write_series(tmp_path, ARRAY + 1, GRID, prefix="b", AcquisitionNumber=2)
    assert "2.1 (AcquisitionNumber 1, 6 slices), 2.2 (" in refusal(read_volume, tmp_path)
    assert_same_voxels(read_volume(tmp_path, series="2.2"), ARRAY + 1, GRID)
    write_series(tmp_path, ARRAY + 1, GRID, prefix="b", AcquisitionNumber=1)
    assert "in one place" in refusal(read_volume, tmp_path)


def test_positions_rounded_to_one_decimal(tmp_path):
    write_series(tmp_path, ARRAY, GRID, each=lambda k: {"ImagePositionPatient": [0, 0, round(0.625 * k, 1)]})
    assert read_grid(tmp_path).spacing[2] == pytest.approx(0.625, abs=0.01)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImagePositionPatient": [3, 0, 4]}, "sideways"),
        ({"ImageOrientationPatient": [1, 0, 0, 0.5, 1, 0]}, "perpendicular"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"Rows": 65535, "Columns": 65535, "NumberOfFrames": 9}, "above the limit"),
    ],
)
def test_one_odd_slice(tmp_path, tags, cause):
    write_series(tmp_path, ARRAY, GRID, each=lambda k: tags if k == 2 else {})
    assert cause in refusal(read_volume, tmp_path)


def test_a_lone_slice(tmp_path):
    assert "one slice" in refusal(read_volume, write_series(tmp_path, ARRAY, GRID)[0])


@pytest.mark.parametrize("heights", [(0, 2, 4, 8, 10, 12), (0, 1, 2, 7, 12, 17), (0, 2, 4.5, 7.5, 9.5, 12.7)])
def test_uneven_slices_are_resampled_and_results_go_back_to_them(tmp_path, heights):
    ramp = np.broadcast_to(np.array(heights) * 100, GRID.shape).astype(np.int16)
    write_series(tmp_path / "scan", ramp, GRID, each=lambda k: {"ImagePositionPatient": [0, 0, heights[k]]})
    scan = read_volume(tmp_path / "scan")
    true = scan.grid.points()[:, 2].reshape(scan.grid.shape)
    np.testing.assert_allclose(scan.array, 100 * true, atol=1.01)
    assert true.max() == pytest.approx(heights[-1]) and scan.grid.spacing[2] <= np.diff(heights).min() + 1e-6

    # ITK spreads the slices evenly, and so does a mask that is drawn there.
    drawn = np.random.default_rng(0).integers(0, 2, GRID.shape).astype(np.uint8)
    peer = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "scan")))
    mask = sitk.GetImageFromArray(drawn.T)
    mask.CopyInformation(peer)
    sitk.WriteImage(mask, tmp_path / "mask.nii")
    labels = read_labels(tmp_path / "mask.nii", scan.grid)
    np.testing.assert_array_equal(labels.array, drawn[:, :, np.abs(true[0, 0, :, None] - heights).argmin(axis=1)])
    for name in ("a.dcm", "a.rtstruct.dcm"):
        write_labels(labels, tmp_path / name, like=scan)
        np.testing.assert_array_equal(read_labels(tmp_path / name, scan.grid).array, labels.array)
    np.testing.assert_array_equal(pydicom.dcmread(tmp_path / "a.dcm").pixel_array, drawn.T)


def test_echoes_and_a_scout_within_one_enhanced_file(tmp_path):
    places = [(echo, k) for k in range(6) for echo in (4.6, 12.0)]
    dataset = dicom_slice(ARRAY[:, :, 0], GRID, 0, SOPClassUID=uid.EnhancedMRImageStorage, Modality="MR")
    pixels = [ARRAY[:, :, 0].T] + [ARRAY[:, :, k].T + int(echo) for echo, k in places]
    dataset.set_pixel_data(np.array(pixels), "MONOCHROME2", 16)
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            MREchoSequence=[item(EffectiveEchoTime=echo)],
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 2 * k])],
            PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, *([1, 0] if echo else [0, 1])])],
        )
        for echo, k in [(0.0, 0), *places]
    ]
    dataset.save_as(path := tmp_path / "scan.dcm", enforce_file_format=True)
    assert "2.1 (EffectiveEchoTime 4.6, 6 slices), 2.2 (EffectiveEchoTime 12" in refusal(read_volume, path)
    for choice in ("2.2", "echotime 12"):
        assert_same_voxels(scan := read_volume(path, series=choice), ARRAY + 12, GRID)
    write_labels(LabelMap(ARRAY % 7 == 0, scan.grid), tmp_path / "a.dcm", like=scan)
    groups = pydicom.dcmread(tmp_path / "a.dcm").PerFrameFunctionalGroupsSequence
    sources = [group.DerivationImageSequence[0].SourceImageSequence[0] for group in groups]
    assert [source.ReferencedFrameNumber for source in sources] == [3, 5, 7, 9, 11, 13]


@pytest.mark.parametrize(("padding", "vr"), [(63536, "US"), (-2000, "SS")])
def test_padding_is_air(tmp_path, padding, vr):
    stored = np.where(ARRAY % 6 == 0, 63536, ARRAY + 1000).astype(np.uint16)
    stored[0] = 63536
    for path in write_series(tmp_path, stored, GRID, RescaleSlope=1, RescaleIntercept=-1024):
        dataset = pydicom.dcmread(path)
        dataset.add_new("PixelPaddingValue", vr, padding)
        dataset.save_as(path)
    assert_same_voxels(read_volume(tmp_path), np.where(stored == 63536, -1024, ARRAY - 24), GRID)


@pytest.mark.parametrize("dtype", ["i2", "u2"])
def test_monochrome1_is_inverted_as_itk_does(tmp_path, dtype):
    paths = write_series(tmp_path, ARRAY.astype(dtype), GRID, PhotometricInterpretation="MONOCHROME1")
    peer = sitk.GetArrayFromImage(sitk.ReadImage(list(map(str, paths)))).T
    assert peer[0, 0, 0] > peer[1, 1, 1]
    assert_same_voxels(read_volume(tmp_path), peer, GRID)


@pytest.mark.filterwarnings("ignore")
def test_a_last_slice_that_is_cut_short_is_never_dropped(tmp_path):
    last = write_series(tmp_path, ARRAY[:, :, :3], GRID)[-1]
    whole = last.read_bytes()
    for size in range(132, len(whole), 7):
        last.write_bytes(whole[:size])
        assert refusal(read_volume, tmp_path), size


@pytest.mark.filterwarnings("ignore")
def test_damage_is_read_or_refused_in_one_line(tmp_path):
    path = write_series(tmp_path, ARRAY[:, :, :2], GRID)[0]
    whole, messages = path.read_bytes(), []
    for seed in range(60):
        path.write_bytes(damaged(whole, seed))
        messages.append(refusal(read_volume, tmp_path) or "")
    assert sum(map(bool, messages)) > 20 and not any("PRIVATE" in message for message in messages)
