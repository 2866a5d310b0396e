"""Label maps, from and to every supported kind of segmentation."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from anatomark.geometry import Grid, LabelMap, Volume
from anatomark.io import folders, images, seg_nrrd, segments
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading
from anatomark.io.segments import Segment
from anatomark.runtime.errors import AnatomarkError


def read_labels(
    path: str | Path,
    grid: Grid | None = None,
    *,
    names: Mapping[int, str] | None = None,
    structures: Collection[str | int] | None = None,
) -> LabelMap:
    """A label map, a folder of one mask a structure, a .seg.nrrd or a DICOM SEG, on `grid` (by default its own).

    `names` is the data set's {value: name}: a named segment takes its value from there, whatever its place in the
    file. `structures` keeps only these names or values. Segments that overlap by more than 2% of the smaller are
    refused; below that the smaller keeps the shared voxels.
    """
    path = Path(path)
    names = {value: name for value, name in (names or {}).items() if value}
    structures = [structures] if isinstance(structures, str) else structures
    with reading(path):
        if parts := _segments(path, grid):
            return segments.merge(parts, grid or parts[0].mask().grid, names, structures)
        volume = images.read_volume(path)
        array = segments.whole_numbers(volume.array)
        if structures is not None:
            wanted = segments.chosen(names, structures)
            segments.keep_only(array, wanted)
            names = {value: name for value, name in names.items() if value in wanted}
        if grid is None:
            return LabelMap(array, volume.grid, volume.source, names)
        return LabelMap(segments.on_grid(Volume(array, volume.grid), grid, names), grid, names=names)


def label_names(path: str | Path) -> dict[int, str]:
    """The {value: name} that `read_labels(path)` gives, from headers and file names. A plain label map has none."""
    path = Path(path)
    with reading(path):
        return segments.numbered(_segments(path, None))


def write_labels(labels: LabelMap, path: str | Path, *, like: Volume | None = None) -> None:
    """Write .seg.nrrd, DICOM SEG (.dcm) or any format of `write_volume`, as the name's ending says.

    `like` is the scan that was labelled. NIfTI takes its qform and sform, and DICOM SEG refers to its slices.
    """
    path, like = Path(path), like or labels
    if not labels.grid.matches(like.grid):
        raise AnatomarkError(f"{path}: the labels are not on the grid of the scan that they are to match")
    labels = LabelMap(segments.whole_numbers(labels.array), like.grid, like.source, labels.names)
    write: Callable[[LabelMap, dict[int, str], Path], None]
    if path.name.endswith(".seg.nrrd"):
        write = seg_nrrd.write_labels
    elif path.suffix == ".dcm":
        from anatomark.io import dicom_seg

        write = dicom_seg.write_labels
    else:
        return images.write_volume(labels, path)
    values = sorted((labels.names.keys() | segments.count_values(labels.array).keys()) - {0})
    with atomic_path(path) as partial_file:
        write(labels, {value: labels.names.get(value, f"Segment_{value}") for value in values}, partial_file)


def _segments(path: Path, grid: Grid | None) -> list[Segment]:
    """The named parts of a segmentation: none if it is a plain label map."""
    if path.is_dir():
        files = [file for file in folders.visible(path) if file.is_file() and images.is_volume(file)]
        if masks := [file for file in files if not folders.is_dicom(file)]:
            return [Segment(images.case_name(file), None, partial(_read_mask, file)) for file in masks]
        if not images.is_volume(path):
            raise AnatomarkError("it holds no masks; put one volume for each structure in it")
        return [segment for file in files for segment in _segments(file, grid)]
    if images.format_of(path) == "dicom":
        from anatomark.io import dicom_seg

        return dicom_seg.read_segments(path, grid)
    return seg_nrrd.read_segments(path) if path.suffix.lower() in (".nrrd", ".nhdr") else []


def _read_mask(path: Path) -> Volume:
    with reading(path):
        volume = images.read_volume(path)
        array = segments.whole_numbers(volume.array)
        if np.count_nonzero(array) not in (0, np.count_nonzero(array == array.max())):
            raise AnatomarkError("it holds several labels, but each file in a folder of masks is one structure")
        return Volume(array != 0, volume.grid)
