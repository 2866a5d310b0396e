"""Writing a binary DICOM Segmentation, with a frame for each structure on each slice that it reaches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.tag import Tag

from anatomark.geometry import Grid, LabelMap
from anatomark.io.dicom import derived
from anatomark.io.dicom.derived import decimals, item
from anatomark.io.dicom.frames import Frame
from anatomark.io.masks import Mask, split_masks
from anatomark.runtime.errors import AnatomarkError

_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}


def write_labels(labels: LabelMap, names: dict[int, str], path: Path) -> None:
    """A segmentation of the series that is the `source` of `labels`, on that series' own slices."""
    series, grid, planes = derived.series_of(labels, "DICOM SEG")
    if not names:
        raise AnatomarkError("DICOM SEG needs at least one structure")
    by_value = split_masks(labels)
    masks = {number: by_value[value] for number, value in enumerate(names, 1) if value in by_value}
    drawn = {
        (number, int(n))
        for number, mask in masks.items()
        for n in np.flatnonzero(np.isin(planes, mask.box[2].start + np.flatnonzero(mask.bits.any(axis=(1, 2)))))
    }
    # Readers take the extent from the frames, so the first and last slice always have one.
    frames = sorted(drawn | {(1, 0), (1, len(planes) - 1)})
    dataset = derived.new_instance(series, uid.SegmentationStorage, "SEG", uid.ExplicitVRLittleEndian)
    files = {frame.instance: None for frame in series.frames}
    references = [item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=instance) for kind, instance in files]
    organisation = uid.generate_uid(None)
    dataset.update(
        item(
            ImageType=["DERIVED", "PRIMARY"],
            ContentDate=dataset.SeriesDate,
            ContentTime=dataset.SeriesTime,
            ContentLabel="ANATOMARK",
            ContentDescription="",
            ContentCreatorName="",
            SegmentationType="BINARY",
            SegmentsOverlap="YES" if labels.covered else "NO",
            SegmentSequence=[_segment(n, name, dataset.SoftwareVersions) for n, name in enumerate(names.values(), 1)],
            ReferencedSeriesSequence=[item(SeriesInstanceUID=series.uid, ReferencedInstanceSequence=references)],
            DimensionOrganizationSequence=[item(DimensionOrganizationUID=organisation)],
            DimensionIndexSequence=[
                item(DimensionOrganizationUID=organisation, DimensionIndexPointer=Tag(a), FunctionalGroupPointer=Tag(b))
                for a, b in _DIMENSIONS.items()
            ],
            SharedFunctionalGroupsSequence=[_shared_group(series.frames[0], grid)],
            PerFrameFunctionalGroupsSequence=[_frame_group(number, n, series.frames[n]) for number, n in frames],
            NumberOfFrames=len(frames),
            Columns=grid.shape[0],
            Rows=grid.shape[1],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            PixelRepresentation=0,
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            LossyImageCompression="00",
        )
    )
    pixels = (_plane(masks.get(number), grid, int(planes[n])) for number, n in frames)
    dataset.add_new("PixelData", "OB", b"".join(_packed(pixels)))
    dataset.save_as(path, enforce_file_format=True)


def _plane(mask: Mask | None, grid: Grid, k: int) -> np.ndarray:
    box = slice(0, grid.shape[0]), slice(0, grid.shape[1]), slice(k, k + 1)
    return mask.within(box).ravel(order="F") if mask else np.zeros(grid.shape[0] * grid.shape[1], bool)


def _packed(planes: Iterable[np.ndarray]) -> Iterator[bytes]:
    """Frames follow each other with no padding, and eight of them always fill whole bytes."""
    planes = iter(planes)
    while eight := list(islice(planes, 8)):
        yield np.packbits(np.concatenate(eight), bitorder="little").tobytes()


def _code(value: str, scheme: str, meaning: str) -> list[pydicom.Dataset]:
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _segment(number: int, name: str, software: str) -> pydicom.Dataset:
    return item(
        SegmentNumber=number,
        SegmentLabel=derived.long_string(name),
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName="anatomark",
        SegmentationAlgorithmIdentificationSequence=[
            item(
                AlgorithmFamilyCodeSequence=_code("123110", "DCM", "Artificial Intelligence"),
                AlgorithmName="anatomark",
                AlgorithmVersion=software,
            )
        ],
        SegmentedPropertyCategoryCodeSequence=_code("85756007", "SCT", "Tissue"),
        SegmentedPropertyTypeCodeSequence=_code("85756007", "SCT", "Tissue"),
    )


def _shared_group(frame: Frame, grid: Grid) -> pydicom.Dataset:
    """The spacing is that of the slices' positions: the scan's own tags are often stale."""
    (step,) = decimals([frame.normal @ grid.axes[:, 2]])
    measures = item(PixelSpacing=decimals(grid.spacing[1::-1]), SliceThickness=step, SpacingBetweenSlices=step)
    orientation = item(ImageOrientationPatient=decimals((grid.axes / grid.spacing).T[:2].ravel()))
    return item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])


def _frame_group(number: int, n: int, frame: Frame) -> pydicom.Dataset:
    source = derived.image_reference(frame)
    source.SpatialLocationsPreserved = "YES"
    source.PurposeOfReferenceCodeSequence = _code("121322", "DCM", "Source image for image processing operation")
    derivation = item(SourceImageSequence=[source], DerivationCodeSequence=_code("113076", "DCM", "Segmentation"))
    return item(
        DerivationImageSequence=[derivation],
        FrameContentSequence=[item(DimensionIndexValues=[number, n + 1])],
        PlanePositionSequence=[item(ImagePositionPatient=decimals(frame.position))],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
    )
