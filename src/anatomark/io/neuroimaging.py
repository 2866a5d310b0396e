"""FreeSurfer's MGZ, MINC and Analyze 7.5, through nibabel."""

import math
import os
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from anatomark.geometry import Grid, Volume
from anatomark.io import itk, limits, voxels
from anatomark.runtime.errors import AnatomarkError


def count_channels(path: Path) -> int:
    return int(math.prod(_load(path).shape[3:]))


def read_grid(path: Path, channel: int | None = None) -> Grid:
    image = _load(path)
    # nibabel ignores an Analyze header's orientation, and ITK the affine that SPM keeps beside it.
    affine = itk.analyze_affine(path) if _is_plain_analyze(image, path) else voxels.RAS_TO_LPS @ image.affine
    return voxels.scaled(Grid(voxels.spatial_shape(image.shape, channel), affine), _unit(image, path))


def read_volume(path: Path, channel: int | None = None) -> Volume:
    grid, image = read_grid(path, channel), _load(path)
    array = np.asarray(image.dataobj).reshape(*grid.shape, -1)[..., channel or 0]
    voxels.check_real(array.dtype)
    array = array.astype(np.float32 if array.dtype == np.float64 else array.dtype.newbyteorder("="))
    return Volume(array, grid, None if (unit := _unit(image, path)) == 1 else voxels.ForeignUnit(unit))


def _is_plain_analyze(image: Any, path: Path) -> bool:
    return isinstance(image, nibabel.AnalyzeImage) and not path.with_suffix(".mat").exists()


def _unit(image: Any, path: Path) -> float:
    """In mm. Both nibabel and ITK ignore it, and many programs leave the field to chance."""
    word = image.header["vox_units"].item() if _is_plain_analyze(image, path) else b""
    if hasattr(image.dataobj, "minc_file"):
        word = getattr(image.dataobj.minc_file._dims[0], "units", b"")
    return voxels.millimetres(os.fsdecode(word).strip(".")) or 1.0


def _load(path: Path) -> Any:
    image: Any = nibabel.load(path, mmap=False)
    limits.check_voxels(image.shape)
    if isinstance(image, nibabel.Minc1Image) and len(image.shape) > 3:
        raise AnatomarkError("it holds several frames", "save the one to use as a 3D scan")
    with nibabel.openers.ImageOpener(str(path)) as file:
        start = file.read(92)  # nibabel makes up the geometry that these bytes say is absent
    if isinstance(image, nibabel.MGHImage) and start[28:30] == b"\0\0":  # goodRASFlag
        raise voxels.no_geometry("its header marks its orientation as unknown")
    if _is_plain_analyze(image, path) and not np.frombuffer(start[80:], np.int32).all():  # pixdim
        raise AnatomarkError("its geometry is missing: its voxels have no size", "add that to its header")
    return image
