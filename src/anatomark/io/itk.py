"""NRRD and MetaImage files, and images in memory, through SimpleITK."""

import math
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from anatomark.geometry import Grid, Volume
from anatomark.geometry.volume import channels_of
from anatomark.io import limits, voxels
from anatomark.io.itk_headers import is_nrrd, to_lps_mm

_BEST_COMPRESSION = 1032  # of gzip


class _Buffer:
    """Lets an array use an image's memory, and keeps the image alive for as long."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def read_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd(path) else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    limits.check_voxels((*reader.GetSize(), reader.GetNumberOfComponents()))
    return reader


def count_channels(path: Path) -> int:
    return math.prod(_shape(read_header(path))[3:])


def read_grid(path: Path, channel: int | None = None) -> Grid:
    header = read_header(path)
    return voxels.scaled(_grid(header, voxels.spatial_shape(_shape(header), channel)), to_lps_mm(path))


def read_layers(path: Path) -> list[Volume]:
    """One volume for each frame, or each value that a voxel holds."""
    grid, header = read_grid(path, 0), read_header(path)
    claimed = math.prod(_shape(header))
    if path.suffix.lower() in (".nrrd", ".mha") and claimed > _BEST_COMPRESSION * path.stat().st_size:
        raise EOFError("fewer voxels than its header claims")  # ITK would fill the memory before it found out
    if not is_nrrd(path):
        _check_compressed_metaimage(path, claimed)
    volume, unit = _with_channels(np.asarray(_Buffer(header.Execute())), grid, header.GetSize()[3:]), to_lps_mm(path)[2]
    return channels_of(volume if unit == 1 else replace(volume, source=voxels.ForeignUnit(unit)))


def read_volume(path: Path, channel: int | None = None) -> Volume:
    read_grid(path, channel)  # refuses several channels where none is chosen
    return read_layers(path)[channel or 0]


def write_volume(volume: Volume, path: Path) -> None:
    grid, unit = voxels.in_source_unit(volume)
    sitk.WriteImage(to_sitk(Volume(volume.array, grid)), str(path), useCompression=True, compressionLevel=1)
    if unit:  # ITK has no way to write one
        line, before = (
            (f'space units: "{unit}" "{unit}" "{unit}"', b"space origin:")
            if is_nrrd(path)
            else (f"DistanceUnits = {unit}", b"ElementSpacing =")
        )
        path.write_bytes(path.read_bytes().replace(before, line.encode() + b"\n" + before, 1))


def analyze_affine(path: Path) -> np.ndarray:
    """Where ITK places an Analyze file."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NiftiImageIO")
    reader.SetFileName(str(path))
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # it would call the format deprecated, on the terminal
    reader.ReadImageInformation()
    return _grid(reader, reader.GetSize()[:3]).index_to_world


def from_sitk(image: sitk.Image) -> Volume:
    size = image.GetSize()
    return _with_channels(sitk.GetArrayFromImage(image), _grid(image, voxels.spatial_shape(size, 0)), size[3:])


def to_sitk(volume: Volume) -> sitk.Image:
    array, grid = volume.array, volume.grid
    image = sitk.GetImageFromArray((array.view(np.uint8) if array.dtype == bool else array).T, isVector=False)
    image.SetSpacing(grid.spacing.tolist())
    image.SetOrigin(grid.index_to_world[:3, 3].tolist())
    image.SetDirection((grid.axes / grid.spacing).ravel().tolist())
    return image


def _shape(header: sitk.ImageFileReader) -> tuple[int, ...]:
    size, components = header.GetSize(), header.GetNumberOfComponents()
    return (*size, components) if components > 1 and len(size) > 2 else size


def _with_channels(array: np.ndarray, grid: Grid, frames: tuple[int, ...]) -> Volume:
    """ITK's arrays have the frames first, and a voxel's components last."""
    array = array.reshape(math.prod(frames), *grid.shape[::-1], -1).transpose(3, 2, 1, 0, 4)
    return voxels.as_channels(array, grid.index_to_world)


def _grid(image: sitk.Image | sitk.ImageFileReader, shape: tuple[int, ...]) -> Grid:
    size = image.GetSize()
    axes = np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing()
    return Grid.from_axes(shape, axes[:3, :3], np.array(image.GetOrigin()[:3]))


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
