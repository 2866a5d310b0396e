"""NRRD and MetaImage files, and images in memory, through SimpleITK."""

import math
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from anatomark.geometry import Grid, Volume
from anatomark.geometry.volume import channels_of
from anatomark.io import limits, voxels
from anatomark.io.itk_headers import Header, is_nrrd
from anatomark.runtime.errors import AnatomarkError

_BEST_COMPRESSION = 1032  # of gzip
_PADDING = 4096  # bytes that may follow the voxels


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
    if (data := Header(path).data) is not None:
        data.stat()  # ITK would not say which file is missing
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        detail = f" ({str(error).strip().splitlines()[-1].split(': ', 1)[-1][:200]})" if is_nrrd(path) else ""
        mend = "export it again; if it was typed, end every line with a line break and no space"
        raise AnatomarkError(f"its header is damaged or cut short{detail}", mend) from error
    limits.check_voxels((*reader.GetSize(), reader.GetNumberOfComponents()))
    return reader


def count_channels(path: Path) -> int:
    return math.prod(_shape(read_header(path))[3:])


def read_grid(path: Path, channel: int | None = None) -> Grid:
    header, text = read_header(path), Header(path)
    text.check_taken(header.GetSpacing(), header.GetOrigin(), header.GetDirection())
    return voxels.scaled(_grid(header, voxels.spatial_shape(_shape(header), channel)), text.to_lps_mm())


def read_layers(path: Path) -> list[Volume]:
    """One volume for each frame, or each value that a voxel holds."""
    grid, header, text = read_grid(path, 0), read_header(path), Header(path)
    if text.data:
        width = sitk.Image([1, 1], header.GetPixelID()).GetSizeOfPixelComponent()
        _check_stored(text, text.data, text.size if text.data == path else 0, math.prod(_shape(header)), width)
    volume = _with_channels(np.asarray(_Buffer(header.Execute())), grid, header.GetSize()[3:])
    unit = text.to_lps_mm()[2]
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


def _check_stored(text: Header, path: Path, start: int, count: int, width: int) -> None:
    """That `path` holds `count` numbers of `width` bytes from `start` on.

    ITK fills the memory before it finds too few, takes the first of too many, and where inflating fails hands back
    whatever was in memory.
    """
    size, claimed = path.stat().st_size - start, count * width
    if text.is_compressed_metaimage:
        inflater, size = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
        with path.open("rb") as file:
            file.seek(start)
            while not inflater.eof and size <= claimed and (chunk := file.read(2**15)):
                size += len(inflater.decompress(chunk))
        if not inflater.eof or size != claimed:
            raise EOFError("its compressed voxels do not fit its header")
    elif size * (1 if text.is_bare else _BEST_COMPRESSION * width) < claimed:
        raise EOFError("fewer voxels than its header claims")
    elif text.is_bare and size > claimed + min(_PADDING, max(claimed // 8, 2)):
        raise AnatomarkError(
            f"its header describes {claimed:,} bytes of voxels, but {size:,} are stored", "correct its sizes or type"
        )
