"""Label maps, from and to every supported kind of segmentation."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from anatomark.geometry import Grid, LabelMap, Landmarks, Volume
from anatomark.io import folders, images, seg_nrrd, segments
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading
from anatomark.io.label_arrays import count_values, keep_only, whole_numbers
from anatomark.io.label_scheme import LabelScheme, chosen, numbered_name
from anatomark.io.masks import Mask, join_masks
from anatomark.io.regridding import labels_on
from anatomark.io.segments import Segment
from anatomark.runtime.errors import AnatomarkError


def read_labels(
    path: str | Path,
    grid: Grid | None = None,
    *,
    names: Mapping[int, str] | None = None,
    structures: Collection[str | int] | None = None,
    scheme: LabelScheme | None = None,
) -> LabelMap:
    """A label map, a folder of one mask a structure, a .seg.nrrd, a DICOM SEG or an RTSTRUCT, on `grid`.

    Without a `grid` it is the file's own, or for contours one along their planes.
    `names` is the data set's {value: name}: a named segment takes its value from there, whatever its place in the
    file. `structures` keeps only these names or values. Where structures overlap, `mask(value)` gives each one whole.
    """
    path, scheme = Path(path), scheme or LabelScheme()
    names = {value: name for value, name in (names or {}).items() if value}
    structures = [structures] if isinstance(structures, str) else structures
    with reading(path):
        if parts := _segments(path, grid):
            return segments.merge(parts, grid or parts[0].mask().grid, names, structures, scheme)
        wanted = None if structures is None else chosen(names, structures)
        names = {value: name for value, name in names.items() if wanted is None or value in wanted}
        return _read_plain(path, grid, names, wanted, scheme)


def _read_plain(
    path: Path, grid: Grid | None, names: dict[int, str], wanted: set[int] | None, scheme: LabelScheme
) -> LabelMap:
    volume = images.read_label_volume(path, grid)
    array, source = whole_numbers(volume.array), None if grid else volume.source
    regions = {value: scheme.regions.get(value, (value,)) for value in (names if wanted is None else wanted)}
    if wanted is not None:
        keep_only(array, {scheme.ignored or 0}.union(*regions.values()))
    grid = grid or volume.grid
    array = labels_on(grid, Volume(array, volume.grid), names)
    ignored = None
    if scheme.ignored and (unannotated := array == scheme.ignored).any():
        array[unannotated], ignored = 0, unannotated
    if not scheme.regions:
        return LabelMap(array, grid, source, names, ignored=ignored)
    masks = {value: Mask.of(np.isin(array.T, parts).T, grid) for value, parts in regions.items()}
    return replace(join_masks(masks, grid, names), source=source, ignored=ignored)


def label_names(path: str | Path) -> dict[int, str]:
    """The {value: name} that `read_labels(path)` gives, from headers and file names. A plain label map has none."""
    path = Path(path)
    with reading(path):
        return segments.numbered(_segments(path, None))


def write_labels(labels: LabelMap, path: str | Path, *, like: Volume | None = None) -> None:
    """Write .seg.nrrd, RTSTRUCT (.rtstruct.dcm), DICOM SEG (.dcm) or a format of `write_volume`, by the name's ending.

    `like` is the scan that was labelled. NIfTI takes its qform and sform, and DICOM refers to its slices.
    Only .seg.nrrd and DICOM hold overlaps; a plain label map shows the smallest structure in each voxel.
    """
    path = Path(path)
    if path.name.endswith(".rtstruct.dcm"):
        return write_rtstruct(labels, path, like=like or labels)
    labels = _matching(labels, like or labels, path)
    write: Callable[[LabelMap, dict[int, str], Path], None]
    if path.name.endswith(".seg.nrrd"):
        write = seg_nrrd.write_labels
    elif path.suffix == ".dcm":
        from anatomark.io.dicom import seg_writing

        write = seg_writing.write_labels
    else:
        return images.write_volume(labels, path)
    with atomic_path(path) as partial_file:
        write(labels, _all_names(labels), partial_file)


def write_rtstruct(
    labels: LabelMap | None, path: str | Path, *, like: Volume, landmarks: Landmarks | None = None
) -> None:
    """Write contours on the slices of the DICOM scan `like`, and the `landmarks` that are present as points."""
    from anatomark.io.dicom import rtstruct_writing

    labels = _matching(labels or LabelMap(np.zeros(like.grid.shape, np.uint8, order="F"), like.grid), like, Path(path))
    marks = landmarks or Landmarks.from_dict({})
    points = dict(compress(zip(marks.names, marks.positions, strict=True), marks.present))
    with atomic_path(path) as partial_file:
        rtstruct_writing.write_labels(labels, _all_names(labels), partial_file, points)


def needs_scan(path: Path) -> bool:
    """Whether the labels at `path` may have no grid of their own, as contours and TIFF stacks may not."""
    with reading(path):
        files = folders.visible(path) if path.is_dir() else [path]
        return any(folders.ending(file, folders.TIFF_SUFFIXES) or folders.is_dicom(file) for file in files)


def _matching(labels: LabelMap, like: Volume, path: Path) -> LabelMap:
    if not labels.grid.matches(like.grid):
        raise AnatomarkError("the labels are not on the grid of the scan that they are to match", file=path)
    return replace(labels, array=whole_numbers(labels.array), grid=like.grid, source=like.source)


def _all_names(labels: LabelMap) -> dict[int, str]:
    values = sorted((labels.names.keys() | labels.covered.keys() | count_values(labels.array).keys()) - {0})
    return {value: labels.names.get(value, numbered_name(value)) for value in values}


def _segments(path: Path, grid: Grid | None) -> list[Segment]:
    """The named parts of a segmentation: none if it is a plain label map."""
    if path.is_dir():
        files = [] if images.is_stack(path) else [file for file in folders.visible(path) if not file.is_dir()]
        if masks := [file for file in files if images.is_volume(file) and not folders.is_dicom(file)]:
            return [Segment(images.case_name(file), None, partial(_read_mask, file, grid)) for file in masks]
        if not images.is_volume(path):
            raise AnatomarkError("it holds no masks", "put one volume for each structure in it")
        return [segment for file in folders.dicom_files(path, nested=True) for segment in _dicom_segments(file, grid)]
    if images.is_dicom_scan(path):
        return _dicom_segments(path, grid)
    return seg_nrrd.read_segments(path) if path.suffix.lower() in (".nrrd", ".nhdr") else []


def _dicom_segments(path: Path, grid: Grid | None) -> list[Segment]:
    from anatomark.io.dicom import frames, rtstruct, seg

    with reading(path):
        header = frames.read_header(path)
        modality = frames.text(header, "Modality")
        read = {"SEG": seg.read_segments, "RTSTRUCT": rtstruct.read_segments}.get(modality)
        if read and not (found := read(path, header, grid)):
            raise AnatomarkError("it holds no segments or closed contours", "draw the structures, or move it away")
        return found if read else []


def _read_mask(path: Path, grid: Grid | None) -> Mask:
    with reading(path):
        volume = images.read_label_volume(path, grid)
        array = whole_numbers(volume.array)
        if np.count_nonzero(array) not in (0, np.count_nonzero(array == array.max())):
            raise AnatomarkError("it holds several labels, but each file in a folder of masks is one structure")
        return Mask.of(array, volume.grid)
