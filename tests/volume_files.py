"""Small grids and DICOM files for the tests of the readers and writers."""

import numpy as np
import pydicom
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation

from anatomark.geometry import Grid
from anatomark.runtime.errors import AnatomarkError

seeds = st.integers(0, 2**32 - 1)


def random_grid(seed, shape=None, shear=0.0):
    """Oblique, anisotropic, and of either handedness."""
    rng = np.random.default_rng(seed)
    axes = Rotation.from_quat(rng.normal(size=4)).as_matrix() * rng.uniform(0.3, 3, 3) * rng.choice([-1, 1], 3)
    axes[:, 2] += shear * axes[:, 1]
    return Grid.from_axes(shape or tuple(rng.integers(2, 8, 3)), axes, rng.uniform(-200, 200, 3))


def damaged(data, seed):
    """`data` cut short, or with a few bytes changed."""
    rng, data = np.random.default_rng(seed), bytearray(data)
    if rng.random() < 0.3:
        return bytes(data[: rng.integers(len(data))])
    for position in rng.integers(len(data), size=3):
        data[position] = rng.integers(256)
    return bytes(data)


def refusal(read, path):
    """None if `path` is read, or else the message, which must be one line that names the file."""
    try:
        read(path)
    except AnatomarkError as error:
        message = str(error)
        assert message.startswith(str(path)) and "\n" not in message
        return message
    return None


def decimals(values):
    return [f"{value:.9g}" for value in values]


def dicom_slice(plane, grid, k, **tags):
    """Slice k of `grid` as a CT image of the pixels `plane[i, j]`."""
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(np.ascontiguousarray(plane.T), "MONOCHROME2", 8 * plane.itemsize)
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "PatientName": "PRIVATE",
        "StudyInstanceUID": "2.25.1",
        "SeriesInstanceUID": "2.25.2",
        "FrameOfReferenceUID": "2.25.3",
        "SeriesNumber": 2,
        "SliceThickness": decimals(grid.spacing)[2],
        "PixelSpacing": decimals(grid.spacing[1::-1]),
        "ImageOrientationPatient": decimals((grid.axes / grid.spacing).T[:2].ravel()),
        "ImagePositionPatient": decimals(grid.to_world([0, 0, k])),
    }
    dataset.update(usual | tags)
    return dataset


def write_series(folder, array, grid, *, prefix="", each=lambda k: {}, **tags):
    """One file a slice, named in no useful order. `each(k)` gives the tags of slice k alone."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{prefix}{number}" for number in np.random.default_rng(0).permutation(array.shape[2])]
    for k, path in enumerate(paths):
        dicom_slice(array[:, :, k], grid, k, **(tags | each(k))).save_as(path, enforce_file_format=True)
    return paths


def assert_same_voxels(volume, array, grid):
    """Every voxel of `array` is in `volume` at the same place, in whatever order they are stored."""
    indices = volume.grid.to_index(grid.points())
    nearest = np.rint(indices).astype(int)
    assert volume.array.size == array.size and nearest.min() == 0
    np.testing.assert_allclose(indices, nearest, atol=1e-3)
    np.testing.assert_array_equal(volume.array[tuple(nearest.T)], array.ravel())
