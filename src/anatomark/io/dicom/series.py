"""Finding the series among DICOM files, and choosing one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pydicom

from anatomark.geometry import Grid, Volume
from anatomark.io import folders, limits
from anatomark.io.blame import reading
from anatomark.io.dicom import stacking
from anatomark.io.dicom.frames import PHASE, Frame, frame_count, number, read_frames, read_header, text
from anatomark.io.label_scheme import name_key
from anatomark.io.scan_grids import SeriesGrid
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True, eq=False)
class Series:
    """A volume's `source`: its `frames` in the order of k. `phase` says which part of its series it is, if only one."""

    number: str
    description: str
    uid: str
    frame_of_reference: str
    frames: list[Frame]
    phase: str = ""

    @property
    def grid(self) -> SeriesGrid:
        return stacking.grid_of(self.frames, frozenset({self.uid, self.frame_of_reference} - {""}))

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.phase, f"{len(self.frames)} slices")))
        return f"{self.number} {self.description!r} ({details})" if self.description else f"{self.number} ({details})"


@dataclass(frozen=True, eq=False)
class _File:
    series: tuple[str, str, str, str]  # the first fields of a `Series`
    instance: tuple[str, ...]
    frames: list[Frame]


def read_grid(path: Path, series: str | int | None, among: Sequence[Path] = ()) -> Grid:
    return _chosen(path, series, among).grid


def read_volume(path: Path, series: str | int | None, among: Sequence[Path] = ()) -> Volume:
    found = _chosen(path, series, among)
    return Volume(stacking.read_voxels(found.frames, grid := found.grid), grid, found)


def _chosen(path: Path, series: str | int | None, among: Sequence[Path]) -> Series:
    """Among a folder's own files first, as the folders below it may be other cases."""
    with suppress(AnatomarkError):
        return choose(find_series(path, among, nested=False), series)
    return choose(find_series(path, among), series)


def scans_among(files: list[Path]) -> list[Path] | None:
    """Those of `files` that are a whole scan each, or None if some are parts of a series."""
    seen, scans = set(), []
    for file in files:
        try:
            with reading(file):
                header = read_header(file)
                if not is_scan(header):
                    _check_whole(file, header)
                    continue
                series = text(header, "SeriesInstanceUID") or str(file)
                if frame_count(header) == 1 or series in seen:
                    return None
                seen.add(series)
        except AnatomarkError:
            pass  # it is reported when it is read, and must not stop the others
        scans.append(file)
    return scans


def find_series(path: Path, among: Sequence[Path] = (), *, nested: bool = True) -> list[Series]:
    """Every stack of slices in a file or a folder; or just `among` those files."""
    if found := _stacks_in(among or (folders.dicom_files(path, nested=nested) if path.is_dir() else [path])):
        return found
    cause = "holds no stack of DICOM slices with positions, a pixel spacing and one series UID"
    raise AnatomarkError(f"it {cause if path.is_dir() else 'is one slice, or no scan at all'}", "give the whole series")


def choose(found: Sequence[Series], wanted: str | int | None) -> Series:
    """The series with the number, UID or description `wanted`, or else with that in its description or phase."""
    key = "" if wanted is None else name_key(str(wanted))
    matches = [s for s in found if key and key in (s.number, s.number.split(".")[0], s.uid, name_key(s.description))]
    if not matches and not key.replace(".", "").isdecimal():
        matches = [series for series in found if key in name_key(f"{series.description} {series.phase}")]
    if len(matches) == 1:
        return matches[0]
    cause = "it holds several series" if matches else f"it has no series {wanted!r}, only"
    raise AnatomarkError(
        f"{cause}: {', '.join(map(str, matches or found))}",
        "choose by number or part of the description, with --series or a column 'series' in cases.csv",
    )


def _stacks_in(paths: Iterable[Path]) -> list[Series]:
    by_series: dict[tuple[str, str], dict[tuple[str, ...], _File]] = {}
    for count, path in enumerate(paths, 1):
        limits.check_count(count, limits.MAX_SLICES, "DICOM files or more")
        with reading(path):
            file = _read_file(path, folders.stamp(path))
        if file:  # a second copy of a file takes the place of the first
            by_series.setdefault((file.series[0], file.series[2]), {})[file.instance] = file
    stacks = [
        (next(iter(files.values())).series, frames, phase)
        for _, files in sorted(by_series.items(), key=lambda item: (len(item[0][0]), item[0]))
        for group in _parallel([frame for file in files.values() for frame in file.frames])
        for phase, frames in _phases(group)
    ]
    uses, seen, found = Counter(series[0] for series, _, _ in stacks), Counter[str](), []
    for (own, description, uid, space), frames, phase in stacks:
        seen[own] += 1
        found.append(Series(own if uses[own] == 1 else f"{own}.{seen[own]}", description, uid, space, frames, phase))
    return found


@lru_cache(limits.MAX_SLICES)  # one folder may hold many cases, and each is read more than once
def _read_file(path: Path, stamp: object) -> _File | None:
    """None for what is no part of a scan: reports, scouts, screenshots, segmentations, doses."""
    header = read_header(path)
    if "MOSAIC" in text(header, "ImageType"):
        raise AnatomarkError("it is a Siemens mosaic", "convert the series to NIfTI, as with dcm2niix")
    frames = read_frames(path, header) if is_scan(header) else []
    if not frames:
        _check_whole(path, header)
        return None
    first = frames[0]
    description, uid = text(header, "SeriesDescription"), text(header, "SeriesInstanceUID")
    return _File(
        (text(header, "SeriesNumber") or "0", description, uid, text(header, "FrameOfReferenceUID")),
        (first.instance[1] or str(path), text(header, "InstanceNumber"), str(first.position.tolist()), *first.phase),
        [frame for frame in frames if "LOCALIZER" not in "".join(frame.phase)],
    )


def is_scan(header: pydicom.Dataset) -> bool:
    is_grey = "Rows" in header and number(header, "SamplesPerPixel") == 1
    return is_grey and text(header, "Modality") not in ("SEG", "RTDOSE", "RTIMAGE")


def _check_whole(path: Path, header: pydicom.Dataset) -> None:
    """A slice that was cut short must not pass for some other kind of file."""
    kind = pydicom.uid.UID(text(header.file_meta, "MediaStorageSOPClassUID") or text(header, "SOPClassUID"))
    is_image = not header or not kind or "Image Storage" in kind.name
    if is_image and "PixelData" not in pydicom.dcmread(path, defer_size=256, force=True):
        raise EOFError("no image in it")


def _parallel(frames: list[Frame]) -> list[list[Frame]]:
    """The runs of two or more parallel frames, each in the order of their positions."""
    groups: list[list[Frame]] = []
    for frame in frames:
        group = next((group for group in groups if group[0].is_parallel(frame)), None)
        if group is None:
            limits.check_count(len(groups) + 1, limits.MAX_ORIENTATIONS, "slice orientations or more in one series")
            groups.append(group := [])
        group.append(frame)
    for group in groups:
        normal = group[0].normal
        group.sort(key=lambda frame: float(frame.position @ normal))
    return [group for group in groups if len(group) > 1]


def _phases(frames: list[Frame]) -> Iterator[tuple[str, list[Frame]]]:
    """Where positions repeat, the echoes or phases: by the first attribute that tells them apart, or else by all."""
    names = list(PHASE)
    varying = [n for n in range(len(names)) if len({frame.phase[n] for frame in frames}) > 1]
    for used in [*([n] for n in varying), varying] if stacking.repeats(frames) else ():
        parts: dict[tuple[str, ...], list[Frame]] = {}
        for frame in frames:
            parts.setdefault(tuple(frame.phase[n] for n in used), []).append(frame)
        if all(len(part) > 1 and not stacking.repeats(part) for part in parts.values()):
            for values in sorted(parts, key=lambda values: [folders.natural_key(value) for value in values]):
                yield ", ".join(f"{names[n]} {value}" for n, value in zip(used, values, strict=True)), parts[values]
            return
    yield "", frames
