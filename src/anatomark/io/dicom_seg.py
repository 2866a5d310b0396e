"""DICOM Segmentation objects."""

import re
from collections.abc import Iterator
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from anatomark.errors import AnatomarkError
from anatomark.geometry import Grid, LabelMap, Volume
from anatomark.io import limits
from anatomark.io.blame import reading
from anatomark.io.dicom import Series
from anatomark.io.dicom_frames import Frame, frame_groups, position_tolerance, read_frames, read_header, read_pixels
from anatomark.io.segments import Segment

# A segmentation must repeat these, if only as empty; anonymisers often drop them.
_COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)


def read_segments(path: Path, scan: Grid | None) -> list[Segment]:
    """The segments of a SEG file, or none for another kind. `scan` helps where the file omits its slice spacing."""
    header = read_header(path)
    if header.get("Modality") == "RTSTRUCT":
        raise AnatomarkError("it holds contours (RTSTRUCT); convert them to a label map, as with SlicerRT")
    if header.get("Modality") != "SEG":
        return []
    frames = cache(partial(_placed_frames, path, header, scan))
    is_map = header.SegmentationType == "LABELMAP"
    least = (int(header.MaximumFractionalValue) + 1) // 2 if header.SegmentationType == "FRACTIONAL" else 1

    def mask(number: int) -> Volume:
        with reading(path):
            grid, slice_of = frames()
            owners = frame_groups(header, "SegmentIdentificationSequence")
            own = [frame for frame in slice_of if is_map or owners[frame.index].ReferencedSegmentNumber == number]
            array = np.zeros(grid.shape, bool, order="F")
            for frame, pixels in zip(own, _read_planes(own, header), strict=True):
                array[:, :, slice_of[frame]] |= pixels == number if is_map else pixels >= least
            return Volume(array, grid)

    segments = []
    for item in header.SegmentSequence:
        number = int(item.SegmentNumber)
        name = str(item.get("SegmentLabel") or f"Segment_{number}")
        # Segment numbers must run 1, 2, 3, so an unnamed label's value is kept in its name.
        value = int(unnamed[1]) if (unnamed := re.fullmatch(r"Segment_(\d{1,9})", name)) else number
        if number:
            segments.append(Segment(name, value, partial(mask, number)))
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

    frames = labels.source.frames
    sources = [_source_header(file) for file in dict.fromkeys(frame.path for frame in frames)]
    if len(sources) not in (1, len(frames)):
        raise AnatomarkError("DICOM SEG cannot refer to a series of several multi-frame files; write .seg.nrrd")
    planes = np.zeros(labels.grid.shape[::-1], np.min_scalar_type(len(names)))
    for k, frame in enumerate(frames):
        plane = labels.array[:, :, k].T
        planes[frame.index if len(sources) == 1 else k][plane != 0] = (
            np.searchsorted(list(names), plane[plane != 0]) + 1
        )
    segmentation = highdicom.seg.Segmentation(
        sources,
        planes,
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
        omit_empty_frames=bool(planes.any()),
    )
    segmentation.SpecificCharacterSet = "ISO_IR 192"  # UTF-8
    segmentation.save_as(path)


def _source_header(path: Path) -> pydicom.Dataset:
    with reading(path):
        header = read_header(path)
        header.decode()
        if lacking := [keyword for keyword in ("FrameOfReferenceUID", "StudyInstanceUID") if not header.get(keyword)]:
            raise AnatomarkError(f"it has no {lacking[0]} for a DICOM SEG to refer to; write .seg.nrrd")
    for keyword in _COPIED:
        header.setdefault(keyword, "")
    return header


def _describe(highdicom: Any, number: int, name: str) -> Any:
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    family = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    algorithm = highdicom.AlgorithmIdentificationSequence("anatomark", family, version("anatomark"))
    label = re.sub(r"[\\\x00-\x1f]", " ", name)[:64]  # all that a DICOM long string takes
    return highdicom.seg.SegmentDescription(number, label, tissue, tissue, "AUTOMATIC", algorithm)


def _read_planes(frames: list[Frame], header: pydicom.Dataset) -> Iterator[np.ndarray]:
    if not frames:
        return
    if header.BitsAllocated != 1:
        yield from read_pixels(frames)
        return
    if frames[0].syntax.is_compressed:
        raise AnatomarkError("its one-bit frames are compressed; export the segmentation uncompressed")
    # One-bit frames follow each other with no padding, so most need not start on a byte.
    packed = np.frombuffer(pydicom.dcmread(frames[0].path, force=True, specific_tags=["PixelData"]).PixelData, np.uint8)
    size = int(np.prod(frames[0].shape))
    for frame in frames:
        byte, bit = divmod(frame.index * size, 8)
        bits = np.unpackbits(packed[byte : byte + size // 8 + 2], bitorder="little")
        yield bits[bit : bit + size].reshape(frame.shape, order="F")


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
