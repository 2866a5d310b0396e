"""DICOM Segmentation objects."""

import re
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from anatomark.geometry import Grid, LabelMap
from anatomark.io import limits
from anatomark.io.blame import reading
from anatomark.io.dicom import Series
from anatomark.io.dicom_frames import Frame, frame_groups, position_tolerance, read_frames, read_header, read_pixels
from anatomark.io.label_scheme import numbered_name
from anatomark.io.masks import Mask
from anatomark.io.segments import Segment
from anatomark.runtime.errors import AnatomarkError

# A segmentation must repeat these, if only as empty; anonymisers often drop them.
_COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_COPIED_UIDS = ("StudyInstanceUID", "FrameOfReferenceUID")
_QUIET = threading.Lock()  # the warning filters belong to all threads


@dataclass(frozen=True, eq=False)
class _Content:
    """A file's frames, read once and only if a mask is asked for."""

    path: Path
    header: pydicom.Dataset
    scan: Grid | None

    def mask(self, number: int) -> Mask:
        with reading(self.path):
            kind, (grid, slice_of) = self.header.SegmentationType, self._placed
            least = (int(self.header.MaximumFractionalValue) + 1) // 2 if kind == "FRACTIONAL" else 1
            frames = [frame for frame in slice_of if kind == "LABELMAP" or self._owners[frame.index] == number]
            array = np.zeros(grid.shape, bool, order="F")
            for frame, pixels in zip(frames, self._pixels(frames) if frames else (), strict=True):
                array[:, :, slice_of[frame]] |= pixels == number if kind == "LABELMAP" else pixels >= least
            return Mask.of(array, grid)

    @cached_property
    def _placed(self) -> tuple[Grid, dict[Frame, int]]:
        return _placed_frames(self.path, self.header, self.scan)

    @cached_property
    def _owners(self) -> list[int]:
        return [group.ReferencedSegmentNumber for group in frame_groups(self.header, "SegmentIdentificationSequence")]

    @cached_property
    def _packed(self) -> np.ndarray:
        if self.header.file_meta.TransferSyntaxUID.is_compressed:
            raise AnatomarkError("its one-bit frames are compressed; export the segmentation uncompressed")
        return np.frombuffer(pydicom.dcmread(self.path, force=True).PixelData, np.uint8)

    def _pixels(self, frames: list[Frame]) -> Iterator[np.ndarray]:
        if self.header.BitsAllocated != 1:
            yield from read_pixels(frames)
            return
        # One-bit frames follow each other with no padding, so they need not start on a byte.
        size = int(np.prod(frames[0].shape))
        for frame in frames:
            byte, bit = divmod(frame.index * size, 8)
            bits = np.unpackbits(self._packed[byte : byte + size // 8 + 2], bitorder="little")
            yield bits[bit : bit + size].reshape(frame.shape, order="F")


def read_segments(path: Path, scan: Grid | None) -> list[Segment]:
    """The segments of a SEG file, or none for another kind. `scan` helps where the file omits its slice spacing."""
    header = read_header(path)
    if header.get("Modality") == "RTSTRUCT":
        raise AnatomarkError("it holds contours (RTSTRUCT); convert them to a label map, as with SlicerRT")
    if header.get("Modality") != "SEG":
        return []
    content = _Content(path, header, scan)
    segments = []
    for item in header.SegmentSequence:
        number = int(item.SegmentNumber)
        name = str(item.get("SegmentLabel") or numbered_name(number))
        if number:
            segments.append(Segment(name, number, partial(content.mask, number)))
    return segments


def write_labels(labels: LabelMap, names: dict[int, str], path: Path) -> None:
    """A binary segmentation of the series that is the `source` of `labels`, in the same patient's study."""
    if not isinstance(labels.source, Series):
        raise AnatomarkError("DICOM SEG needs a scan that was read from DICOM; write .seg.nrrd or .nii.gz")
    if not names:
        raise AnatomarkError("DICOM SEG needs at least one structure")
    try:
        import highdicom
    except ImportError as error:
        raise AnatomarkError("writing DICOM SEG needs highdicom; run: pip install 'anatomark[dicom-seg]'") from error

    with _QUIET, warnings.catch_warnings(action="ignore"):  # highdicom's warnings quote the patient's name
        _segmentation(highdicom, labels, names).save_as(path)


def _segmentation(highdicom: Any, labels: LabelMap, names: dict[int, str]) -> pydicom.Dataset:
    frames = labels.source.frames
    sources = _source_headers(list(dict.fromkeys(frame.path for frame in frames)), labels.grid)
    if len(sources) not in (1, len(frames)):
        raise AnatomarkError("DICOM SEG cannot refer to a series of several multi-frame files; write .seg.nrrd")
    numbers = np.zeros(labels.grid.shape[::-1], np.min_scalar_type(len(names)))
    for k, frame in enumerate(frames):
        values, plane = labels.array[:, :, k].T, numbers[frame.index if len(sources) == 1 else k]
        plane[values != 0] = np.searchsorted(list(names), values[values != 0]) + 1
    if labels.covered:
        order = np.argsort([frame.index for frame in frames], kind="stable")
        numbers = np.stack([labels.mask(value).T[order] for value in names], axis=3).view(np.uint8)
    try:
        return highdicom.seg.Segmentation(
            sources,
            numbers,
            "BINARY",
            [_describe(highdicom, number, name) for number, name in enumerate(names.values(), 1)],
            series_instance_uid=highdicom.UID(),
            series_number=1000,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="anatomark",
            manufacturer_model_name="anatomark",
            software_versions=version("anatomark"),
            device_serial_number="0",
            series_description="anatomark segmentation",
        )
    except (ValueError, AttributeError, KeyError, TypeError) as error:  # its message may quote a patient's details
        raise AnatomarkError(f"{frames[0].path}: its tags are unfit for a DICOM SEG; write .seg.nrrd") from error


def _source_headers(paths: list[Path], grid: Grid) -> list[pydicom.Dataset]:
    stand_ins = dict.fromkeys(_COPIED, "") | {keyword: pydicom.uid.generate_uid() for keyword in _COPIED_UIDS}
    stand_ins["SliceThickness"] = f"{grid.spacing[2]:.6g}"
    headers = []
    for path in paths:
        with reading(path):
            headers.append(header := read_header(path))
            header.decode()
        for keyword, value in stand_ins.items():
            setattr(header, keyword, header.get(keyword) or value)
        header.SpecificCharacterSet = "ISO_IR 192"  # UTF-8, which the segmentation takes over
        if groups := header.get("PerFrameFunctionalGroupsSequence"):  # highdicom looks for these in the shared group
            header.SharedFunctionalGroupsSequence = header.get("SharedFunctionalGroupsSequence") or [pydicom.Dataset()]
            for keyword in ("PixelMeasuresSequence", "PlaneOrientationSequence"):
                if keyword in groups[0]:
                    header.SharedFunctionalGroupsSequence[0].add(groups[0][keyword])
    return headers


def _describe(highdicom: Any, number: int, name: str) -> Any:
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    family = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    algorithm = highdicom.AlgorithmIdentificationSequence("anatomark", family, version("anatomark"))
    label = re.sub(r"[\\\x00-\x1f]", " ", name)[:64]  # all that a DICOM long string takes
    return highdicom.seg.SegmentDescription(number, label, tissue, tissue, "AUTOMATIC", algorithm)


def _placed_frames(path: Path, header: pydicom.Dataset, scan: Grid | None) -> tuple[Grid, dict[Frame, int]]:
    """The grid that the frames lie on, with room for those left out as empty, and each frame's slice in it."""
    frames = read_frames(path, header)
    if not frames or not all(frames[0].is_parallel(frame) for frame in frames):
        raise AnatomarkError("its frames have no positions or are not parallel; export it as a label map")
    normal, positions = frames[0].normal, np.array([frame.position for frame in frames])
    heights = positions @ normal
    origin, span = positions[heights.argmin()], positions[heights.argmax()] - positions[heights.argmin()]
    gaps = np.diff(np.sort(heights))
    measures = frame_groups(header, "PixelMeasuresSequence")[0]
    spacings = (
        measures.get("SpacingBetweenSlices"),
        measures.get("SliceThickness"),
        scan and np.abs(normal @ scan.axes).max(),
        min(gaps[gaps > 0.01 * np.abs(frames[0].axes).max()], default=None),
    )
    for spacing in (abs(float(spacing)) for spacing in spacings if spacing):
        steps = round(float(span @ normal) / spacing)
        axes = np.column_stack([frames[0].axes, span / steps if steps else normal * spacing])
        slices = np.rint((heights - heights.min()) / (axes[:, 2] @ normal)).astype(int)
        errors = np.linalg.norm(positions - origin - slices[:, None] * axes[:, 2], axis=1)
        if errors.max() <= position_tolerance(axes) and abs(axes[:, 2] @ normal / spacing - 1) < 0.2:
            limits.check_voxels(shape := (*frames[0].shape, steps + 1))
            return Grid.from_axes(shape, axes, origin), dict(zip(frames, slices.tolist(), strict=True))
    raise AnatomarkError("its frames do not lie on evenly spaced slices; export it as a label map")
