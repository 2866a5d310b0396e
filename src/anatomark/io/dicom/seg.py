"""Reading DICOM Segmentation objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pydicom

from anatomark.geometry import Grid
from anatomark.io import limits
from anatomark.io.blame import reading
from anatomark.io.dicom import frames as dicom
from anatomark.io.dicom.frames import Frame
from anatomark.io.dicom.references import Annotation
from anatomark.io.label_scheme import numbered_name
from anatomark.io.masks import Mask
from anatomark.io.scan_grids import SeriesGrid, nearest
from anatomark.io.segments import Segment
from anatomark.runtime.errors import AnatomarkError

Placed = tuple[Grid, dict[Frame, slice]]  # a grid, and the planes of it that each frame fills


@dataclass(frozen=True, eq=False)
class _Content:
    """A file's frames, read once and only if a mask is asked for."""

    path: Path
    header: pydicom.Dataset
    scan: Grid | None

    def mask(self, number: int) -> Mask:
        with reading(self.path):
            kind, (grid, planes) = dicom.text(self.header, "SegmentationType"), self._placed
            least = (dicom.number(self.header, "MaximumFractionalValue") + 1) // 2 if kind == "FRACTIONAL" else 1
            frames = [frame for frame in planes if kind == "LABELMAP" or self._owners[frame.index] == number]
            first = min((planes[frame].start for frame in frames), default=0)
            last = max((planes[frame].stop for frame in frames), default=1)
            array = np.zeros((*grid.shape[:2], last - first), bool, order="F")
            for frame, pixels in zip(frames, self._pixels(frames) if frames else (), strict=True):
                inside = pixels == number if kind == "LABELMAP" else pixels >= least
                array[:, :, planes[frame].start - first : planes[frame].stop - first] |= inside[:, :, None]
            return Mask.of(array, grid, (slice(0, grid.shape[0]), slice(0, grid.shape[1]), slice(first, last)))

    @cached_property
    def _placed(self) -> Placed:
        frames = dicom.read_frames(self.path, self.header)
        if not frames or not all(frames[0].is_parallel(frame) for frame in frames):
            raise AnatomarkError("its frames have no positions or are not parallel", "export it as a label map")
        return _on_slices(frames, self.scan) or _on_own_grid(frames, self.header, self.scan)

    @cached_property
    def _owners(self) -> list[float]:
        groups = dicom.frame_groups(self.header, "SegmentIdentificationSequence")
        return [dicom.number(group, "ReferencedSegmentNumber") for group in groups]

    @cached_property
    def _packed(self) -> np.ndarray:
        if dicom.transfer_syntax(self.header).is_compressed:
            raise AnatomarkError("its one-bit frames are compressed", "export the segmentation uncompressed")
        return np.frombuffer(pydicom.dcmread(self.path, force=True).PixelData or b"", np.uint8)

    def _pixels(self, frames: list[Frame]) -> Iterator[np.ndarray]:
        if self.header.BitsAllocated != 1:
            yield from dicom.read_pixels(frames)
            return
        # One-bit frames follow each other with no padding, so they need not start on a byte.
        size = int(np.prod(frames[0].shape))
        for frame in frames:
            byte, bit = divmod(frame.index * size, 8)
            bits = np.unpackbits(self._packed[byte : byte + size // 8 + 2], bitorder="little")
            yield bits[bit : bit + size].reshape(frame.shape, order="F")


def read_segments(path: Path, header: pydicom.Dataset, scan: Grid | None) -> list[Segment]:
    """`scan` helps where the file omits its slice spacing, or states a wrong one."""
    Annotation.of(path, header).check_scan(scan)
    content = _Content(path, header, scan)
    if not (listed := dicom.items(header, "SegmentSequence")):
        raise EOFError("no segments in it")
    labels = {int(dicom.number(item, "SegmentNumber")): dicom.text(item, "SegmentLabel") for item in listed}
    return [Segment(label or numbered_name(n), n, partial(content.mask, n)) for n, label in labels.items() if n]


def _on_slices(frames: list[Frame], scan: Grid | None) -> Placed | None:
    """Frames that are the scan's own slices fill those, whatever spacing the file states."""
    if scan is None or scan.shape[:2] != frames[0].shape:
        return None
    slices = scan.slices if isinstance(scan, SeriesGrid) else np.arange(scan.shape[2])
    positions = np.array([frame.position for frame in frames])
    own = nearest(slices, scan.to_index(positions)[:, 2])
    shift = np.linalg.norm(positions - scan.to_world(np.outer(slices[own], [0, 0, 1])), axis=1).max()
    drift = np.abs(frames[0].axes - scan.axes[:, :2]).max() * max(frames[0].shape)
    # Frames on every second or third slice may be those of a coarser series.
    adjacent = 1 in np.diff(np.unique(own)) or len(slices) != scan.shape[2]
    if max(shift, drift) > dicom.position_tolerance(scan.axes) or not adjacent:
        return None
    bounds = np.searchsorted(nearest(slices, np.arange(scan.shape[2])), np.arange(len(slices) + 1)).tolist()
    return scan, {frame: slice(bounds[n], bounds[n + 1]) for frame, n in zip(frames, own.tolist(), strict=True)}


def _on_own_grid(frames: list[Frame], header: pydicom.Dataset, scan: Grid | None) -> Placed:
    """The grid that the frames lie on, with room for those left out as empty."""
    normal, positions = frames[0].normal, np.array([frame.position for frame in frames])
    heights = positions @ normal
    origin, span = positions[heights.argmin()], positions[heights.argmax()] - positions[heights.argmin()]
    gaps = np.diff(np.sort(heights))
    measures = dicom.frame_groups(header, "PixelMeasuresSequence")[0]
    spacings = (
        dicom.number(measures, "SpacingBetweenSlices"),
        dicom.number(measures, "SliceThickness"),
        np.abs(normal @ scan.axes).max() if scan else 0,
        min(gaps[gaps > 0.01 * np.abs(frames[0].axes).max()], default=0),
    )
    for spacing in (abs(float(spacing)) for spacing in spacings if spacing):
        steps = round(float(span @ normal) / spacing)
        axes = np.column_stack([frames[0].axes, span / steps if steps else normal * spacing])
        slices = np.rint((heights - heights.min()) / (axes[:, 2] @ normal)).astype(int)
        errors = np.linalg.norm(positions - origin - slices[:, None] * axes[:, 2], axis=1)
        if errors.max() <= dicom.position_tolerance(axes) and abs(axes[:, 2] @ normal / spacing - 1) < 0.2:
            limits.check_voxels(shape := (*frames[0].shape, steps + 1))
            planes = {frame: slice(k, k + 1) for frame, k in zip(frames, slices.tolist(), strict=True)}
            return Grid.from_axes(shape, axes, origin), planes
    raise AnatomarkError("its frames do not lie on evenly spaced slices", "give its scan too, or export a label map")
