"""The frames in one DICOM file: where each lies, and its pixels."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import iter_pixels

from anatomark.io import limits
from anatomark.runtime.errors import AnatomarkError

_LAYOUT = ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")
_MOST_SKEW = 0.01


@dataclass(frozen=True, eq=False)
class Frame:
    """Frame `index` of `path`. Pixel [i, j] of `shape` lies at `position + axes @ [i, j]`, in LPS mm."""

    path: Path
    index: int
    syntax: uid.UID
    shape: tuple[int, int]
    position: np.ndarray
    axes: np.ndarray
    slope: float
    intercept: float

    @property
    def normal(self) -> np.ndarray:
        across = np.cross(*self.axes.T)
        return across / np.linalg.norm(across)

    def is_parallel(self, other: "Frame") -> bool:
        """Whether both have the same pixels but for a shift, to a tenth of a pixel."""
        drift = np.abs(self.axes - other.axes).max() * max(self.shape)
        return self.shape == other.shape and drift < 0.1 * np.abs(self.axes).max()


def read_header(path: Path) -> pydicom.Dataset:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    if "TransferSyntaxUID" not in header.file_meta:
        implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return header


def frame_count(header: pydicom.Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def frame_groups(header: pydicom.Dataset, sequence: str) -> list[Any]:
    """For each frame, what holds the attributes of `sequence`: its own group, the shared one, or the header itself."""
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0].get(sequence) or [header]
    groups = header.get("PerFrameFunctionalGroupsSequence") or [{}]
    return [(group.get(sequence) or shared)[0] for group in groups]


def read_frames(path: Path, header: pydicom.Dataset) -> list[Frame]:
    """The frames of an image, or none if they are not each given a place."""
    shape, count = (int(header.Columns), int(header.Rows)), frame_count(header)
    limits.check_voxels((*shape, count))
    places = frame_groups(header, "PlanePositionSequence")
    turns = frame_groups(header, "PlaneOrientationSequence")
    measures = frame_groups(header, "PixelMeasuresSequence")
    scales = frame_groups(header, "PixelValueTransformationSequence")
    if len(places) != count:
        return []
    syntax, frames = header.file_meta.TransferSyntaxUID, []
    for index, (place, turn, measure, scale) in enumerate(zip(places, turns, measures, scales, strict=True)):
        given = place.get("ImagePositionPatient"), turn.get("ImageOrientationPatient"), measure.get("PixelSpacing")
        if not all(given):
            return []
        position, cosines, spacing = (np.array(list(values), float) for values in given)
        rescale = float(scale.get("RescaleSlope") or 1), float(scale.get("RescaleIntercept") or 0)
        if not np.isfinite([*position.reshape(3), *rescale]).all():
            raise ValueError("a position or a scale is not a number")
        frames.append(Frame(path, index, syntax, shape, position, _axes(cosines, spacing), *rescale))
    return frames


def read_pixels(frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    """The stored values [i, j] of `frames`, which are all in one file."""
    path, syntax, indices = frames[0].path, frames[0].syntax, [frame.index for frame in frames]
    if syntax.is_compressed:
        planes = _decompressed(pydicom.dcmread(path, force=True), indices)
    elif syntax.is_deflated:
        planes = iter_pixels(pydicom.dcmread(path), indices=indices, raw=True)
    else:
        planes = iter_pixels(path, indices=indices, raw=True, transfer_syntax_uid=syntax)
    for plane in planes:
        if plane.T.shape != frames[0].shape:
            raise ValueError("its pixels do not have the size in its header")
        yield plane.T


def position_tolerance(axes: np.ndarray) -> float:
    """How far, in mm, rounding in the header may move a frame: some scanners write only one decimal."""
    return min(0.11, 0.25 * float(np.linalg.norm(axes, axis=0).max()))


def _axes(cosines: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    directions = cosines.reshape(2, 3).T
    if not (np.abs(directions.T @ directions - np.eye(2)).max() < _MOST_SKEW and 0 < spacing.min() < np.inf):
        raise AnatomarkError("its orientation is not two perpendicular unit vectors, or its pixels have no size")
    # PixelSpacing starts with the distance between rows, which is the step along j.
    return directions / np.linalg.norm(directions, axis=0) * spacing.reshape(2)[::-1]


def _decompressed(dataset: pydicom.Dataset, indices: list[int]) -> Iterator[np.ndarray]:
    """SimpleITK has every codec, but rescales and inverts as it sees fit. So it is shown nothing but the pixels."""
    import SimpleITK as sitk

    bare = pydicom.Dataset()
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "2.25.1"
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    for keyword in _LAYOUT:
        setattr(bare, keyword, dataset[keyword].value)
    streams = list(generate_frames(dataset.PixelData, number_of_frames=frame_count(dataset)))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "frame.dcm")
        for index in indices:
            bare.PixelData = encapsulate([streams[index]])
            bare.save_as(file, enforce_file_format=True)
            yield sitk.GetArrayFromImage(sitk.ReadImage(str(file), imageIO="GDCMImageIO"))[0]
