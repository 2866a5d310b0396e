"""Scans, from any supported file or from another library's image."""

import os
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from anatomark.geometry import Grid, Mesh, MultiChannel, Volume
from anatomark.geometry.surface import Surface
from anatomark.geometry.volume import channels_of
from anatomark.io import bids, voxels
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading
from anatomark.io.folders import DICOM_SUFFIXES, TIFF_SUFFIXES, dicom_files, ending, is_dicom, tiff_files, visible
from anatomark.io.meshes import MESH_SUFFIXES, read_surface
from anatomark.io.problems import listed
from anatomark.io.stack_spacing import Spacing as Spacing
from anatomark.runtime.errors import AnatomarkError

Choice = str | int | None
Files = Sequence[Path]

# Each format's module is imported on first use, since the library behind it is slow to load.
_FORMATS = {
    **dict.fromkeys((".nii.gz", ".nii", ".hdr"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".mgz", ".mgh", ".mnc.gz", ".mnc"), "neuroimaging"),
    **dict.fromkeys(TIFF_SUFFIXES, "tiff"),
    **dict.fromkeys(MESH_SUFFIXES, "meshes"),
}
_DICOM = "dicom.series"
_WITH_FRAMES = ("nifti", "itk", "neuroimaging")
_SEGMENTATION_SUFFIXES = (".seg.nrrd", ".seg.nhdr", ".seg.dcm", ".rtstruct.dcm")
_CASE_SUFFIXES = (*_SEGMENTATION_SUFFIXES, *_FORMATS, *DICOM_SUFFIXES)
_WRITTEN_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
_DATA_SUFFIXES = (".raw", ".zraw", ".raw.gz", ".img", ".img.gz", ".mat")  # of the files that a header refers to
_TEXTURE_SUFFIXES = (".mtl", ".jpg", ".jpeg", ".png")  # of those that a surface does
_NOTE_SUFFIXES = (".txt", ".md", ".json", ".csv", ".tsv", ".log", ".html", ".pdf", ".xlsx", ".ini", ".db")


def read_volume(
    path: str | Path, *, series: Choice = None, channel: int | None = None, spacing: Spacing = None, among: Files = ()
) -> Volume:
    """The scan in a file, or in a folder of DICOM or TIFF slices, placed in LPS mm.

    `series` chooses among several DICOM series, by number, UID or part of the description, and `channel` among the
    frames of a 4D file, from 0. `spacing` is one or three lengths in mm, for a TIFF stack that states none.
    `among` restricts a DICOM folder to those files.
    """
    with reading(path := _header_file(Path(path))):
        if is_surface(path):
            return Surface.of(read_surface(path))
        return _read("read_volume", path, series, channel, spacing, among)


def read_grid(
    path: str | Path, *, series: Choice = None, channel: int | None = None, spacing: Spacing = None, among: Files = ()
) -> Grid:
    """The grid of `read_volume(path)`, from headers alone."""
    with reading(path := _header_file(Path(path))):
        if is_surface(path):  # no header tells it
            return read_volume(path).grid
        return _read("read_grid", path, series, channel, spacing, among)


def read_label_volume(path: Path, scan: Grid | None) -> Volume:
    """As `read_volume`, but labels are never averaged, and a TIFF stack may take its place from its `scan`."""
    with reading(path):
        return _module("tiff").read_labels(path, scan) if format_of(path) == "tiff" else read_volume(path)


def count_channels(path: Path) -> int:
    """The number of frames of a 4D file, or of values in each voxel."""
    with reading(path := _header_file(path)):
        return _module(name).count_channels(path) if (name := format_of(path)) in _WITH_FRAMES else 1


def write_volume(volume: Volume, path: str | Path) -> None:
    """Write .nii.gz, .nii, .nrrd or .mha. A volume that came from NIfTI keeps its qform and sform there."""
    path = Path(path)
    if not path.name.endswith(_WRITTEN_SUFFIXES):
        raise AnatomarkError("cannot write this format", f"end the name in {', '.join(_WRITTEN_SUFFIXES)}", file=path)
    with atomic_path(path) as partial:
        _module(format_of(path)).write_volume(volume, partial)


def as_volume(image: Any) -> Volume:
    """A path, `Volume`, SimpleITK image, nibabel image or `(array, affine)` pair as a `Volume`.

    The pair follows nibabel: the 4 x 4 `affine` takes the indices of `array[i, j, k]` to **RAS** mm. A list of any of
    these, or one with a fourth axis, gives a `MultiChannel`. A mesh, or its file, gives a `Surface`.

    >>> as_volume((np.zeros((2, 2, 2)), np.eye(4))).grid.to_world([1, 1, 1]).tolist()
    [-1.0, -1.0, 1.0]
    """
    if isinstance(image, Volume):
        return image
    if isinstance(image, str | os.PathLike):
        count = count_channels(path := Path(image))
        return join_channels([read_volume(path, channel=n if count > 1 else None) for n in range(count)])
    if hasattr(image, "vertices") and hasattr(image, "faces"):
        return Surface.of(Mesh(image.vertices, image.faces))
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
        further.append(turned)
    return MultiChannel(first.array, first.grid, first.source, tuple(further)) if further else first


def _stored_like(volume: Volume, grid: Grid) -> np.ndarray | None:
    """A view of `volume` on `grid`, if it has those very voxels."""
    turned = Volume(volume.array, volume.grid.moved(grid.world_to_index)).canonical()  # along the grid's k, j and i
    own = Grid(turned.array.T.shape, grid.index_to_world @ turned.grid.index_to_world[:, [2, 1, 0, 3]])
    return turned.array.T if own.matches(grid) else None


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
    suffix = None if path.is_dir() else ending(path := _header_file(path), _CASE_SUFFIXES)
    return path.name[: -len(suffix)] if suffix else path.name


def is_volume(path: str | Path) -> bool:
    """Whether `path` is a volume file, a folder of TIFF slices, or one with DICOM files at any depth."""
    path = Path(path)
    if path.is_dir():
        return is_stack(path) or any(dicom_files(path, nested=True))
    return (ending(path, _FORMATS) is not None and not is_surface(path)) or is_dicom(path)


def is_surface(path: Path) -> bool:
    return ending(path, MESH_SUFFIXES) is not None and not path.is_dir()


def is_stack(folder: Path) -> bool:
    """Whether `folder` holds TIFF slices, and not just pictures of its other scans."""
    if not (pictures := set(tiff_files(folder))):
        return False
    others = [path for path in visible(folder) if path not in pictures and (ending(path, _FORMATS) or is_dicom(path))]
    return _module("tiff").count_slices(folder) > len(others)


def find_scans(path: str | Path) -> list[Path]:
    """The scans that `path` stands for, sorted: itself if it is a scan or a folder of slices, or else those inside it.

    A scan that turns out to be unreadable is listed all the same, so that reading it can say why. Surfaces count only
    in a folder without volumes, as beside them they are usually drawn from them.
    """
    with reading(path := _header_file(Path(path))):
        if not path.is_dir():
            format_of(path)
            return [path]
        if (path / "DICOMDIR").exists():
            return [path]
        stacked, in_bids = is_stack(path), bids.find_scans(path)
        entries = [entry for entry in visible(path) if not (stacked and ending(entry, TIFF_SUFFIXES))]
        if any(scan.parent != path for scan in in_bids):
            entries = [entry for entry in entries if entry.name not in ("derivatives", "sourcedata")]
        scans = {*filter(_is_scan_of_its_own, entries), *in_bids, *([path] if stacked else [])}
        if loose := list(dicom_files(path, nested=False)):
            separate = _module(_DICOM).scans_among(loose)
            scans.update([path] if separate is None or (len(separate) == len(loose) == 1 and not scans) else separate)
        return sorted(scans or filter(is_surface, entries))


def passed_over(folder: Path, used: Collection[Path]) -> AnatomarkError | None:
    """A warning of what `folder` holds beside the volumes `used` and their companions, if it might be meant as one."""
    taken, names = {*used, *(parent for path in used for parent in path.parents)}, set(map(case_name, used))
    notes = _NOTE_SUFFIXES + (_TEXTURE_SUFFIXES if any(map(is_surface, used)) else ())

    def is_companion(path: Path) -> bool:
        suffix = ending(path, _DATA_SUFFIXES + _SEGMENTATION_SUFFIXES)
        is_note = ending(path, (".mrk.json", *notes)) in notes or path.name.upper() in ("README", "LICENSE", "CHANGES")
        return is_note or (suffix is not None and path.name[: -len(suffix)] in names)

    # A scan's own folder may hold a viewer and much else, so there only further volumes count.
    volumes = [suffix for suffix, name in _FORMATS.items() if name in _WITH_FRAMES]
    found = {path for scan in used for path in scan.rglob("[!.]*") if ending(path, volumes)}
    for parent in {folder, *taken} - {*used, *folder.parents}:
        found.update(visible(parent) if parent.is_dir() else ())
    others = [path.relative_to(folder).as_posix() for path in sorted(found - taken) if not is_companion(path)]
    cause = f"it holds {listed(others, 20)}, which will be passed over"
    return AnatomarkError(cause, "give each on its own to learn why", file=folder) if others else None


def is_dicom_scan(path: Path) -> bool:
    return format_of(path) == _DICOM


def format_of(path: str | Path) -> str:
    """The module of `anatomark.io` that reads `path`."""
    path = Path(path)
    if path.is_dir():
        return "tiff" if is_stack(path) else _DICOM
    if suffix := ending(path, _FORMATS):
        return "neuroimaging" if suffix == ".hdr" and not _module("nifti").is_pair(path) else _FORMATS[suffix]
    if is_dicom(path):
        return _DICOM
    raise AnatomarkError("it is not a volume that can be read", f"give DICOM or one of {', '.join(_FORMATS)}")


def _header_file(path: Path) -> Path:
    """The .hdr for the .img of a pair, and any other path as it is."""
    suffix = ending(path, (".img", ".img.gz"))
    header = path.with_name(path.name[: -len(suffix)] + ".hdr") if suffix else path
    return header if suffix and header.exists() else path


def _is_scan_of_its_own(entry: Path) -> bool:
    try:
        if entry.is_dir():
            return is_volume(entry)
        if ending(entry, TIFF_SUFFIXES):
            return _module("tiff").has_pages(entry)
        return ending(entry, _FORMATS) is not None and not ending(entry, _SEGMENTATION_SUFFIXES + MESH_SUFFIXES)
    except PermissionError:
        return True


def _read(function: str, path: Path, series: Choice, channel: int | None, spacing: Spacing, among: Files) -> Any:
    """With the module of `path`, and whichever of the choices its format offers."""
    choices: dict[str, tuple[Any, ...]] = {_DICOM: (series, among), "tiff": (spacing,)}
    name = _DICOM if among else format_of(path)
    return getattr(_module(name), function)(path, *choices.get(name, (channel,)))


def _module(name: str) -> Any:
    return import_module(f"anatomark.io.{name}")
