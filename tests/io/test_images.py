import gzip
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from volume_files import damaged, dicom_slice, random_grid, refusal, seeds, write_series

from anatomark.geometry import Volume
from anatomark.io import images, voxels
from anatomark.runtime.errors import AnatomarkError

FLIP = np.diag([-1, -1, 1, 1])
PLACE = "space: LPS", "space directions: (1,0,0) (0,1,0) (0,0,1)"
SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".mha"]


def random_volume(seed, dtype="int16", **options):
    grid = random_grid(seed, **options)
    return Volume(np.random.default_rng(seed).uniform(0, 200, grid.shape).astype(dtype), grid)


def nrrd(path, sizes="2 2 2", *fields):
    header = ["NRRD0004", "type: uchar", "dimension: 3", f"sizes: {sizes}", "encoding: raw", *fields]
    path.write_bytes("\n".join(header).encode() + b"\n\n" + bytes(8))
    return path


@given(seeds, st.sampled_from(SUFFIXES), st.sampled_from(["uint8", "int16", "float32"]), st.sampled_from([0, 0.3]))
def test_round_trip(tmp_path_factory, seed, suffix, dtype, shear):
    volume, path = random_volume(seed, dtype, shear=shear), tmp_path_factory.getbasetemp() / f"côte 1{suffix}"
    images.write_volume(volume, path)
    back = images.read_volume(path)
    assert back.grid.matches(volume.grid) and images.read_grid(path).matches(volume.grid)
    np.testing.assert_array_equal(back.array, volume.array, strict=True)
    if not shear:
        corner = sitk.ReadImage(path).TransformIndexToPhysicalPoint((1, 1, 1))
        np.testing.assert_allclose(corner, volume.grid.to_world([1, 1, 1]), atol=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damage_is_read_or_refused_in_one_line(tmp_path, suffix):
    path = tmp_path / f"scan{suffix}"
    images.write_volume(random_volume(0, shape=(6, 7, 8)), path)
    whole, refused = path.read_bytes(), 0
    for seed in range(60):
        path.write_bytes(damaged(whole, seed))
        refused += refusal(images.read_volume, path) is not None
    path.write_bytes(whole[:-40])
    assert refused > 10 and "damaged" in refusal(images.read_volume, path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_changed_bit_among_compressed_voxels_is_noticed(tmp_path, suffix):
    path = tmp_path / f"scan{suffix}"
    images.write_volume(random_volume(0, "uint8", shape=(20, 20, 20)), path)
    data = bytearray(path.read_bytes())
    data[-2000] ^= 1
    path.write_bytes(data)
    assert "damaged" in refusal(images.read_volume, path)


@pytest.mark.parametrize(("suffix", "compressed"), [(".mhd", False), (".mhd", True), (".nhdr", False)])
def test_voxels_in_a_file_of_their_own(tmp_path, suffix, compressed):
    volume, path = random_volume(0), tmp_path / f"a scan{suffix}"
    sitk.WriteImage(images.to_sitk(volume), path, compressed)
    np.testing.assert_array_equal(images.read_volume(path).array, volume.array)
    (data,) = tmp_path.glob("*raw")
    data.write_bytes(data.read_bytes()[:-20])
    assert "damaged" in refusal(images.read_volume, path)


@pytest.mark.parametrize("name", ["oblique_17deg.nii.gz", "big_endian.nii", "4d_one_frame_oblique.nii.gz"])
def test_real_nifti_agrees_with_nibabel(shared, name):
    path = shared / "formats/nifti" / name
    volume, peer = images.read_volume(path), nibabel.load(path)
    np.testing.assert_allclose(volume.grid.index_to_world, FLIP @ peer.affine)
    np.testing.assert_allclose(volume.array, peer.get_fdata().squeeze(), rtol=1e-6)
    assert volume.array.dtype.isnative and volume.array.itemsize <= 4


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("4d_two_frames_oblique", "2 frames"),
        ("5d_vector_oblique", "2 frames"),
        ("DERIVED_qform_sform_mismatch", "10 mm"),
    ],
)
def test_real_nifti_that_is_ambiguous(shared, name, cause):
    assert cause in refusal(images.read_volume, shared / f"formats/nifti/{name}.nii.gz")


def test_nifti_without_orientation_is_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.zeros((2, 2, 2), "u1"), None), tmp_path / "a.nii")
    assert "neither a qform nor an sform" in refusal(images.read_grid, tmp_path / "a.nii")


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_in_microns_with_a_qform_alone(tmp_path, kind):
    image, affine = kind(np.zeros((2, 2, 2), "u1"), None), np.diag([20.0, 20, 40, 1])
    affine[:3, 3] = 1000
    image.set_qform(affine, 1)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "a.nii")
    volume = images.read_volume(tmp_path / "a.nii")
    for same in (volume, images.as_volume(image), images.as_volume(images.to_nibabel(volume))):
        np.testing.assert_allclose(same.grid.to_world([1, 1, 1]), [-1.02, -1.02, 1.04])


def test_nrrd_in_ras_and_microns(tmp_path):
    place = "space: RAS", "space directions: (20,0,0) (0,20,0) (0,0,40)", "space origin: (1000,0,0)"
    path = nrrd(tmp_path / "a.nrrd", "2 2 2", *place, 'space units: "microns" "microns" "microns"')
    np.testing.assert_allclose(images.read_volume(path).grid.to_world([1, 1, 1]), [-1.02, -0.02, 0.04])
    assert "inch" in refusal(images.read_grid, nrrd(path, "2 2 2", *place, 'space units: "inch" "inch" "inch"'))


@pytest.mark.parametrize(("side", "cause"), [(30000, "above the limit"), (1000, "fewer voxels")])
def test_a_header_that_claims_too_much(tmp_path, side, cause):
    header = nibabel.Nifti1Image(np.zeros((1, 1, 1), "u1"), np.eye(4)).header
    header.set_data_shape((side,) * 3)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    assert cause in refusal(images.read_volume, tmp_path / "a.nii.gz")
    assert cause in refusal(images.read_volume, nrrd(tmp_path / "a.nrrd", f"{side} {side} {side}", *PLACE))


def test_files_that_are_not_one_grey_volume(tmp_path):
    sitk.WriteImage(sitk.Image(4, 4, sitk.sitkUInt8), tmp_path / "flat.mha")
    sitk.WriteImage(sitk.Image([4, 4, 4], sitk.sitkVectorUInt8, 3), tmp_path / "colour.nrrd")
    sitk.WriteImage(sitk.Image([4, 4, 4], sitk.sitkVectorUInt8, 3), tmp_path / "colour.nii")
    (tmp_path / "notes.txt").write_text("none")
    causes = {"flat.mha": "2D", "colour.nrrd": "3 frames", "colour.nii": "3 frames", "notes.txt": "not a volume"}
    for name, cause in (causes | {"absent.nii": "no such file"}).items():
        assert cause in refusal(images.read_volume, tmp_path / name)


@given(seeds, st.sampled_from(["u1", "i2", ">u2", "i4"]), st.sampled_from([1, 2, -1, 0.5]), st.integers(-40000, 40000))
def test_rescaling_is_exact(seed, dtype, slope, intercept):
    stored = np.random.default_rng(seed).integers(0, 2 ** (8 + seed % 9), (3, 3, 2)).astype(dtype)
    parts = [(stored[:, :, :1], 1.0, -1024.0), (stored[:, :, 1:], float(slope), float(intercept))]
    array = voxels.stack(stored.shape, parts)
    np.testing.assert_array_equal(array, stored.astype(float) * [1, slope] + [-1024, intercept])
    assert array.itemsize <= 4


def test_reading_holds_little_more_than_one_copy(tmp_path):
    image = nibabel.Nifti1Image(np.zeros((256, 256, 400), np.uint16, order="F"), np.eye(4))
    image.header.set_slope_inter(1, -1024)
    nibabel.save(image, tmp_path / "ct.nii.gz")
    tracemalloc.start()
    array = images.read_volume(tmp_path / "ct.nii.gz").array
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert array.dtype == np.int16 and array[0, 0, -1] == -1024 and peak < 1.3 * array.nbytes


def test_images_of_other_libraries():
    volume = random_volume(1)
    pair = volume.array, FLIP @ volume.grid.index_to_world
    np.testing.assert_allclose(images.to_nibabel(volume).affine, pair[1], atol=1e-4)
    assert images.to_sitk(volume)[1, 0, 1] == volume.array[1, 0, 1]
    for image in (volume, pair, nibabel.Nifti1Image(*pair), images.to_sitk(volume), images.to_nibabel(volume)):
        assert images.as_volume(image).grid.matches(volume.grid)
        np.testing.assert_array_equal(images.as_volume(image).array, volume.array)
    with pytest.raises(AnatomarkError, match="affine"):
        images.as_volume(volume.array)


def test_finding_scans(tmp_path):
    volume = random_volume(2)
    for name in (
        "a 1.2.nii.gz",
        "._a.nii.gz",
        "B.NRRD",
        "B.seg.nrrd",
        "notes.txt",
        "__MACOSX/x.dcm",
        "empty/notes.txt",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    sitk.WriteImage(images.to_sitk(volume), tmp_path / "c.mhd")
    write_series(tmp_path / "d.1", volume.array, volume.grid)
    write_series(tmp_path / "e/study/series", volume.array, volume.grid)
    found = images.find_scans(tmp_path)
    assert [images.case_name(path) for path in found] == ["B", "a 1.2", "c", "d.1", "e"]
    assert all(images.is_volume(path) for path in found) and not images.is_volume(tmp_path / "c.raw")
    assert all(images.read_volume(path).array.sum() == volume.array.sum() for path in found[2:])
    assert images.find_scans(tmp_path / "d.1") == [tmp_path / "d.1"]


@pytest.mark.parametrize("name", ["dicom/more/b.nii.gz", "sub-1/anat/sub-1_T2w.mgz", "a.mrk.json"])
def test_what_is_passed_over_is_named_at_any_depth(tmp_path, name):
    volume = random_volume(2)
    write_series(tmp_path / "dicom", volume.array, volume.grid)
    for file in ("a.nii", "sub-1/anat/sub-1_T1w.nii", "sub-1/anat/sub-1_T1w.json", "dicom/viewer.exe", name):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    assert f"it holds {name!r}, which" in str(images.passed_over(tmp_path, images.find_scans(tmp_path)))


def test_multi_frame_files_are_scans_of_their_own(tmp_path):
    for number in (1, 2):
        tags = {"NumberOfFrames": 2, "SeriesInstanceUID": f"2.25.{number}"}
        dataset = dicom_slice(np.zeros((2, 2), "u1"), random_grid(0), 0, **tags)
        dataset.save_as(tmp_path / f"{number}.dcm", enforce_file_format=True)
    assert images.find_scans(tmp_path) == [tmp_path / "1.dcm", tmp_path / "2.dcm"]
