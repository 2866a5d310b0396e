"""NIfTI-1 and -2, with nibabel's headers. Its images would rescale to float64, and rewrite a negative pixdim."""

import gzip
import math
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from anatomark.geometry import Grid, Volume
from anatomark.io import limits, voxels
from anatomark.runtime.errors import AnatomarkError

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by unit code: metres and microns
_UNIT_NOTE = "unit of length: "  # in the description, for a unit that ITK must not convert
_QUATERNION_ERROR = 2e-3  # radians; near a half turn, three float32 numbers fix a rotation no better
_PLACEMENT_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)


def is_pair(path: Path) -> bool:
    """Whether a .hdr file is NIfTI, and not Analyze."""
    return _header_if_any(path) is not None


def read_grid(path: Path, channel: int | None = None) -> Grid:
    return _grid(_of_channel(_read_header(path), channel))


def count_channels(path: Path) -> int:
    return math.prod(_read_header(path).get_data_shape()[3:])


def read_volume(path: Path, channel: int | None = None) -> Volume:
    """The volume, or one `channel` of a 4D file, with its header as `source`."""
    header = _of_channel(_read_header(path), channel)
    grid = _grid(header)
    with _open(_voxel_file(path)) as stream:
        array = voxels.stack(grid.shape, _read_slabs(stream, header, grid.shape, channel or 0))
        if channel is not None:
            stream.seek(0, os.SEEK_END)  # past the later channels, to the checksum
        return Volume(array, grid, header)


def from_nibabel(image: Any) -> Volume:
    """An image in memory lies where its `affine` says, whatever else its header holds."""
    if image.affine is None:
        raise AnatomarkError("the nibabel image has no affine", "give it one")
    array = np.asanyarray(image.dataobj)
    if not isinstance(image.header, nibabel.Nifti1Header):
        return voxels.as_channels(array, voxels.RAS_TO_LPS @ image.affine)
    volume = voxels.as_channels(array, _to_lps(image.header) @ image.affine)
    header = _of_channel(image.header.copy(), 0)
    return replace(volume, source=header) if _places(header, volume.grid) else volume


def to_nibabel(volume: Volume) -> Any:
    header = _header_for(replace(volume, source=None) if isinstance(volume.source, voxels.ForeignUnit) else volume)
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    return kind(volume.array.astype(header.get_data_dtype(), copy=False), header.get_best_affine(), header)


def write_volume(volume: Volume, path: Path) -> None:
    header = _header_for(volume)
    with path.open("wb") as file, voxels.compressing(file) if _is_gzip(path) else nullcontext(file) as stream:
        header.write_to(stream)
        voxels.write_voxels(volume.array, header.get_data_dtype(), stream)


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path) -> Any:
    return gzip.open(path) if _is_gzip(path) else path.open("rb")


def _read_header(path: Path) -> Any:
    if (header := _header_if_any(path)) is not None:
        return header
    raise AnatomarkError("it does not start with a NIfTI header", "check that its ending fits its format")


def _header_if_any(path: Path) -> Any:
    with _open(path) as stream:
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            if header["magic"] == (kind.pair_magic if path.suffix.lower() == ".hdr" else kind.single_magic):
                return header
    return None


def _voxel_file(path: Path) -> Path:
    if path.suffix.lower() != ".hdr":
        return path
    plain = path.with_suffix(".IMG" if path.suffix.isupper() else ".img")
    return packed if (packed := plain.with_suffix(".img.gz")).exists() and not plain.exists() else plain


def _of_channel(header: Any, channel: int | None) -> Any:
    """`header`, changed to describe just that frame of a 4D file."""
    header.set_data_shape(voxels.spatial_shape(header.get_data_shape(), channel))
    return header


def _read_slabs(
    stream: Any, header: Any, shape: tuple[int, ...], channel: int
) -> Iterator[tuple[np.ndarray, float, float]]:
    least = header.single_vox_offset if header["magic"] == header.single_magic else 0
    dtype, offset = header.get_data_dtype(), max(header.get_data_offset(), least)
    voxels.check_real(dtype)
    limits.check_count(offset, limits.MAX_HEADER_BYTES, "bytes of header")
    slope, intercept = header.get_slope_inter()
    stream.seek(offset + channel * math.prod(shape) * dtype.itemsize)
    for slab in voxels.slabs(shape):
        size = shape[0] * shape[1] * (slab.stop - slab.start) * dtype.itemsize
        if len(data := stream.read(size)) < size:
            raise EOFError("fewer voxels than its header claims")
        yield np.frombuffer(data, dtype).reshape((*shape[:2], -1), order="F"), slope or 1.0, intercept or 0.0
    stream.read(1)  # gzip compares its checksum only on reaching the end


def _to_lps(header: Any) -> np.ndarray:
    code, description = int(header["xyzt_units"]) & 7, header["descrip"].item().decode("latin-1")
    noted = not code and description.startswith(_UNIT_NOTE) and voxels.millimetres(description.removeprefix(_UNIT_NOTE))
    scale = noted or _MILLIMETRES.get(code, 1.0)
    return voxels.RAS_TO_LPS * [scale, scale, scale, 1.0]


def _grid(header: Any) -> Grid:
    shape = voxels.spatial_shape(header.get_data_shape())
    forms = [header.get_sform()] if header["sform_code"] > 0 else []
    if header["qform_code"] > 0:
        signed = header.copy()
        signed["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # many writers leave it at 0, which means 1
        signed["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
        forms.append(signed.get_qform())
    if not forms:
        raise voxels.no_geometry("it has neither a qform nor an sform")
    grids = [Grid(shape, _to_lps(header) @ form) for form in forms]
    _check_agreement(grids[0], grids[-1])
    return grids[0]


def _check_agreement(sform: Grid, qform: Grid) -> None:
    """A qform cannot shear, so it may differ from the sform by as much as that shears, and by its own rounding."""
    turn = np.abs((qform.axes - sform.axes) / sform.spacing).max()
    shift = np.abs(sform.to_index(qform.index_to_world[:3, 3])).max()
    if turn > _QUATERNION_ERROR + 1.5 * sform.shear or shift > 0.1:
        gap = np.linalg.norm(sform.corners - qform.corners, axis=1).max()
        raise AnatomarkError(
            f"its qform and sform place it {gap:.3g} mm apart, and programs differ in which they follow",
            "keep the right one, as with "
            "`fslorient -copysform2qform` or `-copyqform2sform`, or by saving it from 3D Slicer",
        )


def _places(header: Any, grid: Grid) -> bool:
    try:
        return isinstance(header, nibabel.Nifti1Header) and _grid(header).matches(grid)
    except ValueError:
        return False


def _header_for(volume: Volume) -> Any:
    """A new header that takes only the placement from the source, whose text fields may name the patient."""
    (grid, unit), source = voxels.in_source_unit(volume), volume.source
    inherits = _places(source, grid)
    wide = max(grid.shape) >= 2**15 or (inherits and isinstance(source, nibabel.Nifti2Header))
    header = nibabel.Nifti2Header() if wide else nibabel.Nifti1Header()
    header.set_data_shape(grid.shape)
    dtype = volume.array.dtype.newbyteorder("=")
    header.set_data_dtype({"bool": np.uint8, "float16": np.float32}.get(dtype.name, dtype))
    if inherits:
        for field in _PLACEMENT_FIELDS:
            header[field] = source[field]
        if _to_lps(header)[2, 2] != _to_lps(source)[2, 2]:
            header["descrip"] = source["descrip"]
        return header
    header.set_xyzt_units(None if unit else "mm")
    header["descrip"] = _UNIT_NOTE + unit if unit else ""
    header.set_sform(voxels.RAS_TO_LPS @ grid.index_to_world, code="scanner")
    # Keeping the slices' plane and stacking along its normal is how ITK squares a tilted series too.
    rotation, triangle = np.linalg.qr(grid.axes)
    axes = rotation * np.sign(np.diag(triangle)) * grid.spacing
    squared = Grid.from_axes(grid.shape, axes, grid.index_to_world[:3, 3])
    header.set_qform(voxels.RAS_TO_LPS @ squared.index_to_world, code="scanner")
    return header
