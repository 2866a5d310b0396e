"""NRRD and MetaImage files, and images in memory, through SimpleITK."""

import math
import os
import re
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from anatomark.geometry import Grid, Volume
from anatomark.io import limits, voxels
from anatomark.runtime.errors import AnatomarkError

_BEST_COMPRESSION = 1032  # of gzip
_MILLIMETRES = {
    **dict.fromkeys(("", "mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("um", "µm", "μm", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1e3),
}


class _Buffer:
    """Lets an array use an image's memory, and keeps the image alive for as long."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def read_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if _is_nrrd(path) else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    limits.check_voxels((*reader.GetSize(), reader.GetNumberOfComponents()))
    return reader


def read_grid(path: Path, *, layered: bool = False) -> Grid:
    """With `layered`, a voxel may hold several values."""
    header = read_header(path)
    return _grid(header, 1 if layered else header.GetNumberOfComponents(), _nrrd_unit(path) if _is_nrrd(path) else 1.0)


def read_layers(path: Path) -> list[Volume]:
    """One volume for each value that a voxel holds."""
    grid = read_grid(path, layered=True)
    header = read_header(path)
    claimed = math.prod(grid.shape) * header.GetNumberOfComponents()
    if path.suffix.lower() in (".nrrd", ".mha") and claimed > _BEST_COMPRESSION * path.stat().st_size:
        raise EOFError("fewer voxels than its header claims")  # ITK would fill the memory before it found out
    if not _is_nrrd(path):
        _check_compressed_metaimage(path, claimed)
    array = np.asarray(_Buffer(header.Execute()))
    voxels.check_real(array.dtype)
    return [Volume(layer, grid) for layer in array.reshape(*grid.shape[::-1], -1).T]


def read_volume(path: Path) -> Volume:
    read_grid(path)  # refuses several channels
    return read_layers(path)[0]


def write_volume(volume: Volume, path: Path) -> None:
    sitk.WriteImage(to_sitk(volume), str(path), useCompression=True, compressionLevel=1)


def from_sitk(image: sitk.Image) -> Volume:
    grid = _grid(image, image.GetNumberOfComponentsPerPixel(), 1.0)
    array = sitk.GetArrayFromImage(image).reshape(grid.shape[::-1]).T
    voxels.check_real(array.dtype)
    return Volume(array, grid)


def to_sitk(volume: Volume) -> sitk.Image:
    array, grid = volume.array, volume.grid
    image = sitk.GetImageFromArray((array.view(np.uint8) if array.dtype == bool else array).T, isVector=False)
    image.SetSpacing(grid.spacing.tolist())
    image.SetOrigin(grid.index_to_world[:3, 3].tolist())
    image.SetDirection((grid.axes / grid.spacing).ravel().tolist())
    return image


def _is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


def _grid(image: sitk.Image | sitk.ImageFileReader, channels: int, unit: float) -> Grid:
    size = image.GetSize()
    shape = voxels.spatial_shape((*size, channels) if channels > 1 and len(size) > 2 else size)
    axes = np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing()
    return Grid.from_axes(shape, unit * axes[:3, :3], unit * np.array(image.GetOrigin()[:3]))


def _check_compressed_metaimage(path: Path, count: int) -> None:
    """Where inflating fails, ITK hands back whatever was in memory. So the stream is tried here first."""
    with path.open("rb") as file:
        start = file.read(2**20)
    last = re.search(rb"^ElementDataFile *= *(.*?)\s*?\n", start, re.MULTILINE)
    if not last or not re.search(rb"^CompressedData *= *[Tt1]", start[: last.start()], re.MULTILINE):
        return
    is_local = last[1].upper() == b"LOCAL"
    inflater, size = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
    with (path if is_local else path.parent / os.fsdecode(last[1])).open("rb") as file:
        file.seek(last.end() if is_local else 0)
        while not inflater.eof and size <= 8 * count and (chunk := file.read(2**15)):
            size += len(inflater.decompress(chunk))
    if not inflater.eof or not size or size % count:
        raise EOFError("its compressed voxels do not fit its header")


def _nrrd_unit(path: Path) -> float:
    """Millimetres in the header's unit of length, which ITK does not look at."""
    with path.open("rb") as file:
        header = re.split(rb"\n\r?\n", file.read(2**16), maxsplit=1)[0].decode(errors="replace")
    line = re.search(r"^(?:space )?units:(.*)", header, re.MULTILINE)
    units = {unit for unit in re.findall(r'"(.*?)"', line[1].lower())[:3] if unit} if line else set()
    scales = {_MILLIMETRES.get(unit.removesuffix("s"), 0.0) for unit in units} or {1.0}
    if len(scales) > 1 or 0 in scales:
        raise AnatomarkError(f"its unit of length is {', '.join(sorted(units))}; save it with its spacing in mm")
    return scales.pop()
