"""FreeSurfer's MGZ, MINC and Analyze 7.5, through nibabel."""

import math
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
    shape = voxels.spatial_shape(image.shape, channel)
    # nibabel ignores an Analyze header's orientation, and ITK the affine that SPM keeps beside it.
    if isinstance(image, nibabel.AnalyzeImage) and not path.with_suffix(".mat").exists():
        return Grid(shape, itk.analyze_affine(path))
    return Grid(shape, voxels.RAS_TO_LPS @ image.affine)


def read_volume(path: Path, channel: int | None = None) -> Volume:
    grid, stored = read_grid(path, channel), _load(path).dataobj
    array = np.asarray(stored).reshape(*grid.shape, -1)[..., channel or 0]
    voxels.check_real(array.dtype)
    return Volume(array.astype(np.float32 if array.dtype == np.float64 else array.dtype.newbyteorder("=")), grid)


def _load(path: Path) -> Any:
    image: Any = nibabel.load(path, mmap=False)
    limits.check_voxels(image.shape)
    if isinstance(image, nibabel.Minc1Image) and len(image.shape) > 3:
        raise AnatomarkError("it holds several frames", "save the one to use as a 3D scan")
    if isinstance(image, nibabel.MGHImage):
        with nibabel.openers.ImageOpener(str(path)) as file:
            if file.read(30)[28:] == b"\0\0":  # goodRASFlag, which nibabel overwrites along with the geometry
                raise voxels.no_geometry("its header marks its orientation as unknown")
    return image
