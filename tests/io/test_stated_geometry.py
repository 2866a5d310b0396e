"""Further formats, and headers whose geometry is absent, in another unit, or ignored by ITK."""

import shutil
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from volume_files import random_grid, refusal

from anatomark.geometry import LabelMap, Volume
from anatomark.io import images
from anatomark.io.blame import reading
from anatomark.io.labels import read_labels, write_labels
from anatomark.runtime.errors import AnatomarkError

GRID = random_grid(4, (4, 5, 6))
ARRAY = np.arange(120, dtype=np.int16).reshape(GRID.shape)
AFFINE = images.to_nibabel(Volume(ARRAY, GRID)).affine
NRRD = "NRRD0004\ntype: uchar\nencoding: raw\n"
CUBE = NRRD + "dimension: 3\nsizes: 2 2 2\n"
STEPS = "space directions: (20,0,0) (0,20,0) (0,0,30)\nspace origin: (100,200,300)\n"
META = "ObjectType = Image\nNDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\n"


def written(folder, header):
    path = folder / ("scan.nrrd" if header.startswith("NRRD") else "scan.mha")
    path.write_bytes(header.encode() + (b"\n" if path.suffix == ".nrrd" else b"ElementDataFile = LOCAL\n") + bytes(8))
    return path


def assert_overlay(one, other):
    one, other = sitk.ReadImage(one), sitk.ReadImage(other)
    for part in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(one, part)(), getattr(other, part)(), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.Nifti1Pair, "a.hdr"),
        (nibabel.Nifti2Pair, "a.img"),
        (nibabel.MGHImage, "a.mgz"),
        (nibabel.Spm2AnalyzeImage, "a.hdr"),
    ],
)
def test_formats_with_an_affine(tmp_path, kind, name):
    nibabel.save(kind(ARRAY, AFFINE), tmp_path / name)
    volume = images.read_volume(tmp_path / name)
    np.testing.assert_array_equal(volume.array, ARRAY, strict=True)
    (found,) = images.find_scans(tmp_path)
    assert volume.grid.matches(GRID) and images.case_name(found) == "a" and not images.passed_over(tmp_path, [found])


@pytest.mark.parametrize("orient", [0, 1, 2])
def test_analyze_lies_where_itk_puts_it(tmp_path, orient):
    image = nibabel.AnalyzeImage(ARRAY, np.diag([-1.0, 2, 3, 1]))
    image.header["orient"] = bytes([orient])
    nibabel.save(image, path := tmp_path / "a.hdr")
    scan = images.read_volume(path)
    np.testing.assert_array_equal(scan.array, sitk.GetArrayFromImage(sitk.ReadImage(path)).T)
    write_labels(LabelMap(scan.array > 9, scan.grid), tmp_path / "labels.nii.gz", like=scan)
    assert_overlay(path, tmp_path / "labels.nii.gz")


def test_analyze_states_its_unit_and_must_state_its_spacing(tmp_path):
    image = nibabel.AnalyzeImage(ARRAY, np.diag([-10.0, 20, 30, 1]))
    image.header["vox_units"] = b"um."
    nibabel.save(image, path := tmp_path / "a.hdr")
    scan = images.read_volume(path)
    np.testing.assert_allclose(scan.grid.spacing, [0.01, 0.02, 0.03])
    write_labels(LabelMap(scan.array > 9, scan.grid), tmp_path / "labels.nii.gz", like=scan)
    assert_overlay(path, tmp_path / "labels.nii.gz")
    image.header["pixdim"][3] = 0
    path.write_bytes(image.header.binaryblock)
    assert "geometry is missing" in refusal(images.read_volume, path)


def test_minc_states_its_unit(tmp_path):
    path = Path(shutil.copy(Path(nibabel.__file__).parent / "tests/data/small.mnc", tmp_path))
    in_mm = images.read_grid(path)
    with h5py.File(path, "r+") as file:
        for axis in file["minc-2.0/dimensions"].values():
            axis.attrs["units"] = np.bytes_("um")
    np.testing.assert_allclose(images.read_grid(path).corners, in_mm.corners / 1000)


@pytest.mark.parametrize("name", ["minc1_1_scale.mnc", "small.mnc"])
def test_minc_1_and_2(name):
    peer = nibabel.load(path := Path(nibabel.__file__).parent / "tests/data" / name)
    volume = images.read_volume(path)
    np.testing.assert_allclose(volume.array, peer.get_fdata(), rtol=1e-6)
    np.testing.assert_allclose(images.to_nibabel(volume).affine, peer.affine, atol=1e-4)


@pytest.mark.parametrize(
    "header",
    [
        *(
            CUBE,
            CUBE + "spacings: 1 1 2\n",
            CUBE + "space: scanner-xyz\n" + STEPS,
            CUBE + "space dimension: 3\n" + STEPS,
        ),
        *(META, META + "ElementSpacing = 1 1 1\nAnatomicalOrientation = LPI\n"),
    ],
)
def test_geometry_is_never_guessed(tmp_path, header):
    message = refusal(images.read_volume, written(tmp_path, header))
    assert "geometry is missing" in message or "left and right are unknown" in message


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (META + "elementspacing = 2 2 3\n", "does not take its elementspacing"),
        (META + "ElementSpacing = 2 2 3\nOffset = 10,5 20,5 30,5\n", "does not take its offset"),
        (META + "ElementSpacing = 2 2 3\nElementDataFile = lost.raw\n", "lost.raw: no such file"),
        (META.replace("2 2 2", "2 2 1") + "ElementSpacing = 2 2 3\n", "4 bytes of voxels, but 8"),
        (f"{CUBE}space: RAS\n{STEPS}".replace("2 2 2", "2 1 2"), "4 bytes of voxels, but 8"),
        (f"{CUBE}space: RAS\n{STEPS}".replace("uchar", "uchar "), "header is damaged"),
    ],
)
def test_typed_headers_that_itk_would_misread(tmp_path, header, words):
    path = written(tmp_path, header)
    if "lost.raw" in header:
        path.write_text(header)
    with pytest.raises(AnatomarkError, match=words):
        images.read_volume(path)


def test_headers_as_their_formats_allow_them(tmp_path):
    nrrd = f'{CUBE}space: LPS\n{STEPS}space units: "um" "um" "um"\n'.replace("space u", "spaceu").replace("e d", "ed")
    meta = META + "ElementSpacing = 20 -20 30\nElementSize = 9 9 9\nDistanceUnits = um\nRotation = 0 1 0 1 0 0 0 0 1\n"
    for header in (nrrd, meta, meta.replace("\n", " \r\n")):
        np.testing.assert_allclose(images.read_volume(written(tmp_path, header)).grid.spacing, [0.02, 0.02, 0.03])


@pytest.mark.parametrize(
    ("space", "signs"), [("right-anterior-superior-time", (-1, -1)), ("LAST", (1, -1)), ("LPST", (1, 1))]
)
def test_nrrd_spaces_with_time(tmp_path, space, signs):
    steps = "space directions: (20,0,0,0) (0,20,0,0) (0,0,30,0) (0,0,0,1)\nspace origin: (100,200,300,0)\n"
    path = written(tmp_path, f"{NRRD}dimension: 4\nsizes: 2 2 2 1\nspace: {space}\n{steps}")
    np.testing.assert_allclose(images.read_grid(path).to_world([1, 1, 1]), np.array([120, 220, 330]) * [*signs, 1])


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd", ".nrrd", ".mha"])
@pytest.mark.parametrize(
    "header",
    [
        f'{CUBE}space: RAS\n{STEPS}space units: "um" "um" "um"\n',
        META + "ElementSpacing = 20 20 30\nDistanceUnits = um\n",
    ],
)
def test_labels_of_a_scan_in_microns_overlay_it_in_itk_and_keep_their_size(tmp_path, header, suffix):
    scan, out = images.read_volume(path := written(tmp_path, header)), tmp_path / f"labels{suffix}"
    np.testing.assert_allclose(scan.grid.spacing, [0.02, 0.02, 0.03])
    sitk.WriteImage(sitk.ReadImage(path) + 1, tmp_path / "itk.nii")
    labels = read_labels(tmp_path / "itk.nii", scan.grid)
    write_labels(labels, out, like=scan)
    assert_overlay(path, out)
    assert labels.array.all() and read_labels(out).grid.matches(scan.grid)


def test_a_negative_pixdim_is_read_as_nibabel_does(tmp_path):
    image = images.to_nibabel(Volume(ARRAY, GRID))
    nibabel.save(image, path := tmp_path / "a.nii")
    image.header["pixdim"][1] *= -1
    path.write_bytes(image.header.binaryblock[:92] + path.read_bytes()[92:])
    assert images.read_grid(path).matches(GRID)


@pytest.mark.parametrize("fault", [KeyError, TypeError, AttributeError, IndexError, NameError, AssertionError])
def test_a_programming_error_is_not_blamed_on_the_file(tmp_path, fault):
    with pytest.raises(fault), reading(tmp_path):
        raise fault
