import tarfile

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from volume_files import damaged, refusal

from anatomark.io import tiff
from anatomark.io.dataset import open_dataset
from anatomark.io.images import find_scans, passed_over, read_grid, read_volume
from anatomark.io.labels import read_labels

PLANES = np.random.default_rng(0).integers(0, 60000, (12, 8, 10)).astype(np.uint16)


def write_folder(folder, planes=PLANES, numbers=range(5, 17)):
    folder.mkdir(parents=True, exist_ok=True)
    for number, plane in zip(numbers, planes, strict=True):
        tifffile.imwrite(folder / f"m7_rec{number}.tif", plane)
    return folder


def test_a_folder_needs_its_spacing(tmp_path):
    folder = write_folder(tmp_path / "a")
    tifffile.imwrite(folder / "m7_rec_spr.tif", PLANES[0, :3])
    assert find_scans(tmp_path) == find_scans(folder) == [folder] and "--spacing" in refusal(read_volume, folder)
    volume = read_volume(folder, spacing=(0.1, 0.2, 0.3))
    np.testing.assert_array_equal(volume.array, PLANES.T, strict=True)
    np.testing.assert_allclose(volume.grid.to_world([1, 1, 1]), [0.1, 0.2, 0.3])
    assert "no spacing" in refusal(lambda path: read_grid(path, spacing=(1, 0, 1)), folder)
    (folder / "m7_rec9.tif").unlink()
    assert "m7_rec8.tif to m7_rec10.tif" in refusal(lambda path: read_grid(path, spacing=1), folder)


def test_the_slices_number_may_stand_anywhere_in_their_names(tmp_path):
    for number, plane in enumerate(PLANES):
        tifffile.imwrite(tmp_path / f"m7_z{number}_ch00.tif", plane)
    np.testing.assert_array_equal(read_volume(tmp_path, spacing=1).array, PLANES.T)
    for number, plane in enumerate(PLANES):
        tifffile.imwrite(tmp_path / f"m7_z{number}_ch01.tif", plane)
    assert "more than one run" in refusal(read_volume, tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "m7_rec.log",
            "[Acquisition]\r\nImage Pixel Size (um)=9\r\nResult Image Width (pixels)=10\r\nPixel Size (um)=18.5\r\n",
        ),
        ("m7_rec.log", "Result Image Width (pixels)=10\r\nPixel Size (um)=18,5\r\n"),
        ("scan.pcr", "[VolumeData]\nVolume_SizeX=10\nVoxelSizeRec=0.0185\n"),
        ("scan.xtekct", "[XTekCT]\nVoxelsX=10\nVoxelSizeX=0.0185\nVoxelSizeY=0.0185\nVoxelSizeZ=0.0185\n"),
    ],
)
def test_spacing_from_a_scanners_log(tmp_path, name, text):
    write_folder(tmp_path, numbers=range(0, 24, 2))
    (tmp_path / name).write_text(text)
    np.testing.assert_allclose(read_grid(tmp_path).spacing, [0.0185, 0.0185, 0.037])
    (tmp_path / name).write_text(text.replace("=10", "=20"))
    assert "--spacing" in refusal(read_grid, tmp_path)


IMAGEJ = {"imagej": True, "resolution": (0.05, 0.04), "metadata": {"axes": "ZYX", "unit": "micron", "spacing": 30}}
OME = {"axes": "ZYX", "PhysicalSizeX": 20, "PhysicalSizeY": 25, "PhysicalSizeZ": 0.03, "PhysicalSizeZUnit": "mm"}


@pytest.mark.parametrize(
    "options",
    [IMAGEJ, IMAGEJ | {"truncate": True, "byteorder": ">"}, {"ome": True, "metadata": OME, "compression": "zlib"}],
)
def test_one_file_that_states_its_spacing(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", PLANES, **options)
    volume = read_volume(path, spacing=5)
    np.testing.assert_array_equal(volume.array, PLANES.T, strict=True)
    np.testing.assert_allclose(volume.grid.spacing, [0.02, 0.025, 0.03])
    assert find_scans(tmp_path) == [path]


def test_files_of_other_programs_whose_resolution_is_no_spacing(tmp_path):
    first, *others = map(Image.fromarray, PLANES)
    first.save(tmp_path / "lzw.tif", save_all=True, append_images=others, compression="tiff_lzw", dpi=(300, 300))
    sitk.WriteImage(sitk.GetImageFromArray(PLANES), tmp_path / "itk.tif")
    for plane in PLANES:
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
    for path in tmp_path.iterdir():
        assert "--spacing" in refusal(read_volume, path)
        np.testing.assert_array_equal(read_volume(path, spacing=1).array, PLANES.T)


@pytest.mark.filterwarnings("ignore")
def test_damage_is_read_or_refused_in_one_line(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PLANES[:5, :2, :5], **IMAGEJ)
    whole = path.read_bytes()
    for seed in range(80):
        path.write_bytes(damaged(whole, seed))
        refusal(read_volume, path)
    path.write_bytes(whole[:400])
    assert "damaged" in refusal(read_volume, path)


def test_a_large_stack_is_shrunk_in_place_with_its_labels_and_landmarks(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "_MOST_WHOLE_VOXELS", 100)
    monkeypatch.setattr(tiff, "_MOST_SHRUNK_VOXELS", 50)
    write_folder(tmp_path / "images/a")
    write_folder(tmp_path / "labels/a", (PLANES % 3).astype(np.uint8))
    (tmp_path / "landmarks.csv").write_text("case,landmark,i,j,k\na,tip,4,4,7\n")
    (tmp_path / "cases.csv").write_text("case,spacing\na,0.5\n")
    (case,) = open_dataset(tmp_path, spacing=9).cases
    scan = case.read_image()
    np.testing.assert_allclose(scan.array, PLANES.T[:9, :6].reshape(3, 3, 2, 3, 4, 3).mean(axis=(1, 3, 5)), atol=0.51)
    np.testing.assert_allclose([scan.grid.to_world([1, 1, 2]), case.landmarks["tip"]], [[2, 2, 3.5]] * 2)
    np.testing.assert_array_equal(case.read_labels().array, PLANES.T[1:9:3, 1:6:3, 1::3] % 3)
    assert "--spacing" in refusal(read_labels, case.labels_path)


def test_pictures_beside_scans_are_no_stack(tmp_path):
    for name in ("s1", "s2"):
        sitk.WriteImage(sitk.GetImageFromArray(PLANES), tmp_path / f"{name}.nii")
        tifffile.imwrite(tmp_path / f"{name}.tif", PLANES[0])
    scans = find_scans(tmp_path)
    assert [path.name for path in scans] == ["s1.nii", "s2.nii"] and "'s1.tif'" in str(passed_over(tmp_path, scans))


def test_a_real_stack_agrees_with_itk(shared, tmp_path):
    with tarfile.open(shared / "data/single/tiff_stack.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "bone"
    assert "--spacing" in refusal(read_volume, folder)
    peer = sitk.GetArrayFromImage(sitk.ReadImage(sorted(map(str, folder.iterdir()))))
    np.testing.assert_array_equal(read_volume(folder, spacing=0.0195).array, peer.T)
