"""The frames in one DICOM file: where each lies, and its pixels."""

import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.multival import MultiValue
from pydicom.pixels import iter_pixels
from pydicom.tag import Tag

from anatomark.io import limits
from anatomark.runtime.errors import AnatomarkError

# Anonymisers leave values that break the standard but do no harm, and pydicom would quote each on the terminal.
warnings.filterwarnings("ignore", "Invalid value for VR|The value length", module="pydicom")

_LAYOUT = ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")
_tag = cache(Tag)
_MOST_SKEW = 0.01
_AIR = -1024  # Hounsfield units
# Each attribute, and the functional group that holds it in an enhanced file.
PHASE = {
    "EchoNumbers": "",
    "EffectiveEchoTime": "MREchoSequence",
    "TemporalPositionIdentifier": "",
    "TemporalPositionIndex": "FrameContentSequence",
    "NominalCardiacTriggerDelayTime": "CardiacSynchronizationSequence",
    "DiffusionBValue": "MRDiffusionSequence",
    "StackID": "FrameContentSequence",
    "AcquisitionNumber": "",
    "ImageType": "",
    "FrameType": "MRImageFrameTypeSequence",
    "EchoTime": "",
    "TriggerTime": "",
}


@dataclass(frozen=True)
class Tones:
    """What a frame's stored values of `bits` mean. Those in the range `padding` lie outside the scan."""

    slope: float
    intercept: float
    bits: int
    inverted: bool
    padding: tuple[int, ...]
    is_ct: bool

    def plain(self, stored: np.ndarray) -> np.ndarray:
        """`stored` with dense or bright things high, and with padding that would outshine them made dark."""
        if stored.dtype.kind == "f":
            return stored
        ends = np.array(self.padding).astype(stored.dtype)  # the tag's sign is often wrong
        if self.inverted:
            top = 2**self.bits - 1 if stored.dtype.kind == "u" else -1
            stored, ends = top - stored, top - ends
        if not self.padding or not ends.min() <= stored.max() <= ends.max():
            return stored
        real = stored[stored < ends.min()]
        floors = [int(real.min())] if real.size else [int(ends.min()) if self.is_ct else 0]
        floors += [round((_AIR - self.intercept) / self.slope)] if self.is_ct else []
        floor = stored.dtype.type(max(min(floors), np.iinfo(stored.dtype).min))
        return np.where(stored < ends.min(), stored, floor)


@dataclass(frozen=True, eq=False)
class Frame:
    """Frame `index` of `path`. Pixel [i, j] of `shape` lies at `position + axes @ [i, j]`, in LPS mm.

    `phase` has its values of `PHASE`, which tell frames in one place apart. `instance` has the UIDs of its file's class
    and of the file, and `count` is the number of frames there.
    """

    path: Path
    index: int
    count: int
    instance: tuple[str, str]
    syntax: uid.UID
    shape: tuple[int, int]
    position: np.ndarray
    axes: np.ndarray
    phase: tuple[str, ...]
    tones: Tones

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


def text(holder: Any, keyword: str) -> str:
    value = _value(holder, keyword)
    return "" if value is None else str(value)


def numbers(holder: Any, keyword: str) -> np.ndarray:
    """An attribute's values: none if it is absent or empty."""
    value = _value(holder, keyword)
    values = value if isinstance(value, MultiValue | list) else [] if value is None or value == "" else [value]
    found = [float(one) if isinstance(one, int | float | str) else math.nan for one in values]
    if not all(map(math.isfinite, found)):
        raise ValueError(f"{keyword} is not a number")
    return np.array(found)


def _value(holder: Any, keyword: str) -> Any:
    """Several times faster than `get`, which raises and catches an error for what is absent."""
    tag = _tag(keyword)
    return holder[tag].value if tag in holder else None


def number(holder: Any, keyword: str, default: float = 0.0) -> float:
    return float(next(iter(numbers(holder, keyword)), default))


def items(holder: Any, *keywords: str) -> list[Any]:
    """The items of a sequence, or of the sequences within those, and so on."""
    found = [holder]
    for keyword in keywords:
        values = [_value(item, keyword) or pydicom.Sequence() for item in found]
        if not all(isinstance(value, pydicom.Sequence) for value in values):
            raise ValueError(f"{keyword} is not a sequence")
        found = [item for value in values for item in value]
    return found


def frame_count(header: pydicom.Dataset) -> int:
    return int(number(header, "NumberOfFrames")) or 1


def frame_groups(header: pydicom.Dataset, sequence: str) -> list[Any]:
    """For each frame, what holds the attributes of `sequence`: its own group, the shared one, or the header itself."""
    if not any(_tag(f"{kind}FunctionalGroupsSequence") in header for kind in ("PerFrame", "Shared")):
        return [header]
    groups = items(header, "PerFrameFunctionalGroupsSequence")
    if not sequence:
        return [header] * max(len(groups), 1)
    shared = items(header, "SharedFunctionalGroupsSequence", sequence) or [header]
    return [(items(group, sequence) or shared)[0] for group in groups or [{}]]


def read_frames(path: Path, header: pydicom.Dataset) -> list[Frame]:
    """The frames of an image, or none if they are not each given a place."""
    shape, count = (int(number(header, "Columns")), int(number(header, "Rows"))), frame_count(header)
    limits.check_voxels((*shape, count))
    places = frame_groups(header, "PlanePositionSequence")
    turns = frame_groups(header, "PlaneOrientationSequence")
    measures = frame_groups(header, "PixelMeasuresSequence")
    scales = frame_groups(header, "PixelValueTransformationSequence")
    if len(places) != count:
        return []
    holders = {group: frame_groups(header, group) for group in set(PHASE.values())}
    instance, syntax = (text(header, "SOPClassUID"), text(header, "SOPInstanceUID")), transfer_syntax(header)
    frames = []
    for index, (place, turn, measure, scale) in enumerate(zip(places, turns, measures, scales, strict=True)):
        position, cosines = numbers(place, "ImagePositionPatient"), numbers(turn, "ImageOrientationPatient")
        spacing = numbers(measure, "PixelSpacing")
        if not (position.size and cosines.size and spacing.size):
            return []
        phase = tuple(text(holders[group][index], keyword) for keyword, group in PHASE.items())
        placing = shape, position.reshape(3), _axes(cosines, spacing)
        frames.append(Frame(path, index, count, instance, syntax, *placing, phase, _tones(header, scale)))
    return frames


def transfer_syntax(header: pydicom.Dataset) -> uid.UID:
    return uid.UID(text(header.file_meta, "TransferSyntaxUID"))


def _tones(header: pydicom.Dataset, scale: Any) -> Tones:
    return Tones(
        number(scale, "RescaleSlope") or 1.0,
        number(scale, "RescaleIntercept"),
        int(number(header, "BitsStored")),
        text(header, "PhotometricInterpretation") == "MONOCHROME1",
        tuple(int(end) for name in ("Value", "RangeLimit") for end in numbers(header, f"PixelPadding{name}")),
        text(header, "Modality") == "CT",
    )


def read_pixels(frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    """The stored values [i, j] of `frames`, which are all in one file."""
    path, syntax, indices = frames[0].path, frames[0].syntax, [frame.index for frame in frames]
    if syntax.is_compressed:
        planes = _decompressed(pydicom.dcmread(path, force=True), indices)
    else:
        source = pydicom.dcmread(path) if syntax.is_deflated else path
        planes = iter_pixels(source, indices=indices, raw=True, transfer_syntax_uid=syntax)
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
    """SimpleITK has the codecs that pydicom lacks, but rescales and inverts at will. So it sees only the pixels."""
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
