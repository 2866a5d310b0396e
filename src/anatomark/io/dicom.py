"""DICOM series, of one file a slice or of multi-frame files, placed by each slice's own position."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pydicom

from anatomark.geometry import Grid, Volume
from anatomark.io import folders, limits, voxels
from anatomark.io.blame import reading
from anatomark.io.dicom_frames import Frame, frame_count, position_tolerance, read_frames, read_header, read_pixels
from anatomark.runtime.errors import AnatomarkError

_PHASE = ("AcquisitionNumber", "EchoNumbers", "TemporalPositionIdentifier", "ImageType")
_SAME_PLANE = 1e-4  # mm


@dataclass(frozen=True, eq=False)
class Series:
    """A volume's `source`: its `frames` in the order of k. `aliases` are the words that choose it."""

    number: str
    aliases: tuple[str, ...]
    frames: list[Frame]


@dataclass(frozen=True, eq=False)
class _File:
    aliases: tuple[str, str, str]  # the series' number, description and UID
    instance: tuple[str, ...]
    phase: tuple[str, ...]
    frames: list[Frame]


def read_grid(path: Path, series: str | int | None) -> Grid:
    return _grid(_choose(path, series).frames)


def read_volume(path: Path, series: str | int | None) -> Volume:
    found = _choose(path, series)
    grid = _grid(found.frames)
    return Volume(voxels.stack(grid.shape, _slices(found.frames)), grid, found)


def separate_scans(files: list[Path]) -> bool:
    """Whether each file is a whole scan, as opposed to part of a series."""
    seen = set()
    for file in files:
        try:
            with reading(file):
                header = read_header(file)
                if frame_count(header) == 1 and "Rows" in header:
                    return False
                if (series := header.get("SeriesInstanceUID", file)) in seen:
                    return False
        except AnatomarkError:
            continue  # it is reported when it is read, and must not stop the others
        seen.add(series)
    return True


def _slices(frames: list[Frame]) -> Iterator[tuple[np.ndarray, float, float]]:
    for path, run in groupby(frames, key=lambda frame: frame.path):
        together = list(run)
        with reading(path):
            for frame, pixels in zip(together, read_pixels(together), strict=True):
                yield pixels[:, :, None], frame.slope, frame.intercept


def _choose(path: Path, wanted: str | int | None) -> Series:
    files = folders.dicom_files(path, nested=False) if path.is_dir() else [path]
    found = _find_series(files)
    if not found and path.is_dir():
        found = _find_series(folders.dicom_files(path, nested=True))
    if not found:
        raise AnatomarkError(
            "it holds no stack of DICOM slices with positions; give the folder that holds the whole series"
            if path.is_dir()
            else "it is one slice, or no scan at all; give the folder that holds the whole series"
        )
    # Descriptions and UIDs stay out of the message, which may end up in a report.
    listing = ", ".join(f"{series.number} ({len(series.frames)} slices)" for series in found)
    matches = [series for series in found if wanted is None or str(wanted) in (series.number, *series.aliases)]
    if not matches:
        raise AnatomarkError(f"it has no series {wanted}; choose one of {listing}")
    if len(matches) > 1:
        raise AnatomarkError(
            f"it holds several series: {listing}; keep only one in this folder, or choose with `predict --series`"
        )
    return matches[0]


def _find_series(paths: Iterable[Path]) -> list[Series]:
    by_series: dict[tuple[str, ...], dict[tuple[str, ...], _File]] = {}
    for count, path in enumerate(paths, 1):
        limits.check_count(count, limits.MAX_SLICES, "DICOM files or more")
        with reading(path):
            file = _read_file(path)
        if file:  # a second copy of a file takes the place of the first
            by_series.setdefault(file.aliases[::2], {})[file.instance] = file
    stacks = [
        (next(iter(files.values())).aliases, frames)
        for _, files in sorted(by_series.items(), key=lambda item: (len(item[0][0]), item[0]))
        for frames in _stacks(list(files.values()))
    ]
    uses, seen, found = Counter(aliases[0] for aliases, _ in stacks), Counter[str](), []
    for aliases, frames in stacks:
        number = aliases[0]
        seen[number] += 1
        found.append(Series(number if uses[number] == 1 else f"{number}.{seen[number]}", aliases, frames))
    return found


def _read_file(path: Path) -> _File | None:
    """None for what is no part of a scan: reports, scouts, screenshots, segmentations, doses."""
    header = read_header(path)
    frames = read_frames(path, header) if _is_scan(header) else []
    if not frames:
        _check_whole(path, header)
        return None

    def text(keyword: str) -> str:
        value = header.get(keyword)
        return "" if value is None else str(value)

    phase = tuple(map(text, _PHASE))
    return _File(
        (text("SeriesNumber") or "0", text("SeriesDescription"), text("SeriesInstanceUID")),
        (text("SOPInstanceUID") or str(path), text("InstanceNumber"), str(frames[0].position.tolist()), *phase),
        phase,
        frames,
    )


def _is_scan(header: pydicom.Dataset) -> bool:
    image_type = str(header.get("ImageType", ""))
    if "MOSAIC" in image_type:
        raise AnatomarkError("it is a Siemens mosaic; convert the series to NIfTI, as with dcm2niix")
    is_grey = "Rows" in header and header.get("SamplesPerPixel") == 1
    return is_grey and header.get("Modality") not in ("SEG", "RTDOSE") and "LOCALIZER" not in image_type


def _check_whole(path: Path, header: pydicom.Dataset) -> None:
    """A slice that was cut short must not pass for some other kind of file."""
    kind = pydicom.uid.UID(header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID") or "")
    is_image = not header or not kind or "Image Storage" in kind.name
    if is_image and "PixelData" not in pydicom.dcmread(path, defer_size=256, force=True):
        raise EOFError("no image in it")


def _stacks(files: list[_File]) -> Iterator[list[Frame]]:
    """A series' runs of parallel frames. Where positions repeat, phases and echoes are told apart if tags allow."""
    groups: list[list[Frame]] = []
    for frame in (frame for file in files for frame in file.frames):
        group = next((group for group in groups if group[0].is_parallel(frame)), None)
        if group is None:
            limits.check_count(len(groups) + 1, limits.MAX_ORIENTATIONS, "slice orientations or more in one series")
            groups.append(group := [])
        group.append(frame)
    phase_of = {file.frames[0].path: file.phase for file in files}
    for group in groups:
        normal = group[0].normal
        group.sort(key=lambda frame: float(frame.position @ normal))
        phases: dict[tuple[str, ...], list[Frame]] = {}
        for frame in group:
            phases.setdefault(phase_of[frame.path], []).append(frame)
        if _repeats(group) and all(len(frames) > 1 and not _repeats(frames) for frames in phases.values()):
            yield from (phases[phase] for phase in sorted(phases))
        elif len(group) > 1:
            yield group


def _gaps(frames: list[Frame]) -> np.ndarray:
    return np.diff([frame.position for frame in frames], axis=0) @ frames[0].normal


def _repeats(frames: list[Frame]) -> bool:
    return len(frames) > 1 and bool(_gaps(frames).min() < _SAME_PLANE)


def _grid(frames: list[Frame]) -> Grid:
    """The step along k runs from slice to slice, not along their normal, so a tilted gantry gives a sheared grid."""
    first, positions, gaps = frames[0], np.array([frame.position for frame in frames]), _gaps(frames)
    shape = (*first.shape, len(frames))
    limits.check_voxels(shape)
    if _repeats(frames):
        raise AnatomarkError("several of its slices lie in one place, as in a time series; export a single phase")
    axes = np.column_stack([first.axes, (positions[-1] - positions[0]) / len(gaps)])
    errors = np.linalg.norm(positions - positions[0] - np.arange(len(frames))[:, None] * axes[:, 2], axis=1)
    tolerance = position_tolerance(axes)
    if errors.max() <= tolerance:
        return Grid.from_axes(shape, axes, positions[0])
    if np.ptp(gaps) < tolerance / len(gaps):
        raise AnatomarkError(f"its slices are shifted sideways by up to {errors.max():.3g} mm; export the series again")
    odd = int(np.abs(gaps - np.median(gaps)).argmax())
    raise AnatomarkError(
        f"its slices are unevenly spaced, {gaps.min():.4g} to {gaps.max():.4g} mm apart (see {frames[odd].path.name} "
        f"and {frames[odd + 1].path.name}); add any missing files, or resample it to even slices, as in 3D Slicer"
    )
