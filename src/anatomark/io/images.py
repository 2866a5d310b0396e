"""Scans, from any supported file or from another library's image."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from anatomark.geometry import Grid, MultiChannel, Volume
from anatomark.geometry.volume import channels_of
from anatomark.io import voxels
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading
from anatomark.io.folders import DICOM_SUFFIXES, dicom_files, ending, is_dicom, visible
from anatomark.runtime.errors import AnatomarkError

# Each format's module is imported on first use, since the library behind it is slow to load.
_FORMATS = {".nii.gz": "nifti", ".nii": "nifti", ".nrrd": "itk", ".nhdr": "itk", ".mha": "itk", ".mhd": "itk"}
_SEGMENTATION_SUFFIXES = (".seg.nrrd", ".seg.nhdr", ".seg.dcm")
_CASE_SUFFIXES = (*_SEGMENTATION_SUFFIXES, *_FORMATS, *DICOM_SUFFIXES)
_WRITTEN_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")


def read_volume(path: str | Path, *, series: str | int | None = None, channel: int | None = None) -> Volume:
    """The scan in a NIfTI, NRRD, MetaImage or DICOM file, or in a DICOM folder, placed in LPS mm.

    `series` chooses among several DICOM series, by number, description or UID, and `channel` among the frames of a
    4D file, from 0.
    """
    path = Path(path)
    with reading(path):
        module, choice = _reader(path, series, channel)
        return module.read_volume(path, *choice)


def count_channels(path: Path) -> int:
    """The number of frames of a 4D file, or of values in each voxel."""
    with reading(path):
        name = format_of(path)
        return 1 if name == "dicom" else _module(name).count_channels(path)


def read_grid(path: str | Path, *, series: str | int | None = None, channel: int | None = None) -> Grid:
    """The grid of `read_volume(path)`, from headers alone."""
    path = Path(path)
    with reading(path):
        module, choice = _reader(path, series, channel)
        return module.read_grid(path, *choice)


def write_volume(volume: Volume, path: str | Path) -> None:
    """Write .nii.gz, .nii, .nrrd or .mha. A volume that came from NIfTI keeps its qform and sform there."""
    path = Path(path)
    if not path.name.endswith(_WRITTEN_SUFFIXES):
        raise AnatomarkError(f"{path}: cannot write this format; end the name in {', '.join(_WRITTEN_SUFFIXES)}")
    with atomic_path(path) as partial:
        _module(format_of(path)).write_volume(volume, partial)


def as_volume(image: Any) -> Volume:
    """A path, `Volume`, SimpleITK image, nibabel image or `(array, affine)` pair as a `Volume`.

    The pair follows nibabel: the 4 x 4 `affine` takes the indices of `array[i, j, k]` to **RAS** mm. A list of any of
    these, or one with a fourth axis, gives a `MultiChannel`.

    >>> as_volume((np.zeros((2, 2, 2)), np.eye(4))).grid.to_world([1, 1, 1]).tolist()
    [-1.0, -1.0, 1.0]
    """
    if isinstance(image, Volume):
        return image
    if isinstance(image, str | os.PathLike):
        count = count_channels(path := Path(image))
        return join_channels([read_volume(path, channel=n if count > 1 else None) for n in range(count)])
    if hasattr(image, "GetPixelID"):
        return _module("itk").from_sitk(image)
    if hasattr(image, "dataobj"):
        return _module("nifti").from_nibabel(image)
    if isinstance(image, tuple | list) and len(image) == 2 and _is_affine(image[1]):
        return voxels.as_channels(np.asarray(image[0]), voxels.RAS_TO_LPS @ np.asarray(image[1]))
    if isinstance(image, tuple | list) and image:
        paths = [Path(part) for part in image if isinstance(part, str | os.PathLike)]
        volumes = [channel for part in image for channel in channels_of(as_volume(part))]
        return join_channels(volumes, paths if len(paths) == len(volumes) else None)
    raise AnatomarkError(
        f"cannot place this {type(image).__name__} in space",
        "give a path, a SimpleITK or nibabel image, or (array, 4 x 4 voxel-to-RAS affine)",
    )


def join_channels(volumes: Sequence[Volume], paths: Sequence[Path] | None = None) -> Volume:
    """One scan on the first channel's grid. The others may store the same voxels in another order."""
    first, further = volumes[0], []
    for number, volume in enumerate(volumes[1:], 1):
        if (turned := _stored_like(volume, first.grid)) is None:
            raise AnatomarkError(
                f"channel {number} is not on the grid of {paths[0].name if paths else 'channel 0'}",
                "register and resample it to that",
                file=paths[number] if paths else None,
            )
        further.append(turned.array)
    return MultiChannel(first.array, first.grid, first.source, tuple(further)) if further else first


def _stored_like(volume: Volume, grid: Grid) -> Volume | None:
    """A view of `volume` on `grid`, if it has those very voxels."""
    steps = (volume.grid.world_to_index @ grid.index_to_world)[:3, :3]
    order = abs(steps).argmax(axis=0).tolist()
    if sorted(order) != [0, 1, 2]:
        return None
    array = volume.array.transpose(order)
    turned = Volume(array, Grid(array.shape, volume.grid.index_to_world[:, [*order, 3]]))
    turned = turned.cropped(tuple(slice(None, None, -1 if step < 0 else 1) for step in steps[order, range(3)]))
    return turned if turned.grid.matches(grid) else None


def _is_affine(value: Any) -> bool:
    return isinstance(value, np.ndarray | list | tuple) and len(value) == 4 and np.shape(value) == (4, 4)


def to_sitk(volume: Volume) -> Any:
    """A `SimpleITK.Image` with the same voxels in the same places."""
    return _module("itk").to_sitk(volume)


def to_nibabel(volume: Volume) -> Any:
    """A `nibabel.Nifti1Image` with the same voxels in the same places."""
    return _module("nifti").to_nibabel(volume)


def case_name(path: str | Path) -> str:
    """The name of a folder, or that of a file without its format's ending.

    >>> case_name("labels/mouse 1.2.seg.nrrd")
    'mouse 1.2'
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100, as `resolve` would take the name of a link's target
    suffix = None if path.is_dir() else ending(path, _CASE_SUFFIXES)
    return path.name[: -len(suffix)] if suffix else path.name


def is_volume(path: str | Path) -> bool:
    """Whether `path` is a volume file, or a folder with DICOM files at any depth, going by names and first bytes."""
    path = Path(path)
    if path.is_dir():
        return any(dicom_files(path, nested=True))
    return path.is_file() and (ending(path, _FORMATS) is not None or is_dicom(path))


def find_scans(path: str | Path) -> list[Path]:
    """The scans that `path` stands for, sorted: itself if it is a scan or a DICOM folder, or else those inside it.

    A scan that turns out to be unreadable is listed all the same, so that reading it can say why.
    """
    path = Path(path)
    with reading(path):
        if not path.is_dir():
            format_of(path)
            return [path]
        if (path / "DICOMDIR").exists():
            return [path]
        scans = [entry for entry in visible(path) if _is_scan_of_its_own(entry)]
        if loose := list(dicom_files(path, nested=False)):
            separate = len(scans) + len(loose) > 1 and _module("dicom").separate_scans(loose)
            scans += loose if separate else [path]
        return sorted(scans)


def format_of(path: str | Path) -> str:
    """One of "nifti", "itk" (NRRD and MetaImage) and "dicom"."""
    path = Path(path)
    if not path.is_dir() and (suffix := ending(path, _FORMATS)):
        return _FORMATS[suffix]
    if path.is_dir() or is_dicom(path):
        return "dicom"
    raise AnatomarkError(f"it is not a volume that can be read; give DICOM or one of {', '.join(_FORMATS)}")


def _is_scan_of_its_own(entry: Path) -> bool:
    try:
        if entry.is_dir():
            return is_volume(entry)
        return ending(entry, _FORMATS) is not None and not ending(entry, _SEGMENTATION_SUFFIXES)
    except PermissionError:
        return True


def _reader(path: Path, series: str | int | None, channel: int | None) -> tuple[Any, list[Any]]:
    """The module that reads `path`, and whichever of the two choices its format offers."""
    name = format_of(path)
    choices: dict[str, list[Any]] = {"dicom": [series], "nifti": [channel], "itk": [channel]}
    return _module(name), choices[name]


def _module(name: str) -> Any:
    return import_module(f"anatomark.io.{name}")
