"""Writing a radiotherapy structure set, with contours on the scan's own slices."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from anatomark.geometry import LabelMap
from anatomark.io import contours
from anatomark.io.dicom import derived
from anatomark.io.dicom.derived import item
from anatomark.io.dicom.frames import Frame
from anatomark.io.label_scheme import colour
from anatomark.io.masks import Mask, split_masks

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, but what planning systems expect here


def write_labels(
    labels: LabelMap, names: dict[int, str], path: Path, points: Mapping[str, np.ndarray] | None = None
) -> None:
    """The structures `names` of the series that is the `source` of `labels`, and `points` in LPS mm as markers."""
    series, grid, planes = derived.series_of(labels, "RTSTRUCT")
    masks = split_masks(labels)
    rois = [
        (value, name, "ORGAN", list(_outlines(masks[value], series.frames, planes)) if value in masks else [])
        for value, name in names.items()
    ]
    for value, (name, point) in enumerate((points or {}).items(), max(names, default=0) + 1):
        frame = series.frames[int(np.abs(grid.slices - grid.to_index(point)[2]).argmin())]
        rois.append((value, name, "MARKER", [_contour("POINT", point[None], frame)]))
    # With explicit value representations, a contour could have no more than 64 kB.
    dataset = derived.new_instance(series, uid.RTStructureSetStorage, "RTSTRUCT", uid.ImplicitVRLittleEndian)
    space = dataset.FrameOfReferenceUID
    images = item(SeriesInstanceUID=series.uid, ContourImageSequence=list(map(derived.image_reference, series.frames)))
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[images],
    )
    dataset.update(
        item(
            OperatorsName="",
            StructureSetLabel="anatomark",
            StructureSetDate=dataset.SeriesDate,
            StructureSetTime=dataset.SeriesTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[
                item(
                    ROINumber=value,
                    ROIName=derived.long_string(name),
                    ReferencedFrameOfReferenceUID=space,
                    ROIGenerationAlgorithm="AUTOMATIC",
                )
                for value, name, _, _ in rois
            ],
            ROIContourSequence=[
                item(
                    ReferencedROINumber=value,
                    ROIDisplayColor=[round(255 * part) for part in colour(value)],
                    **({"ContourSequence": drawn} if drawn else {}),
                )
                for value, _, _, drawn in rois
            ],
            RTROIObservationsSequence=[
                item(ObservationNumber=value, ReferencedROINumber=value, RTROIInterpretedType=kind, ROIInterpreter="")
                for value, _, kind, _ in rois
            ],
        )
    )
    dataset.save_as(path, enforce_file_format=True)


def _outlines(mask: Mask, frames: list[Frame], planes: np.ndarray) -> Iterator[pydicom.Dataset]:
    i, j, k = mask.box
    for frame, plane in zip(frames, planes.tolist(), strict=True):
        if k.start <= plane < k.stop:
            for polygon in contours.trace(mask.within((i, j, slice(plane, plane + 1)))[:, :, 0]):
                points = frame.position + (polygon + np.array([i.start, j.start])) @ frame.axes.T
                yield _contour("CLOSED_PLANAR", points, frame)


def _contour(kind: str, points: np.ndarray, frame: Frame) -> pydicom.Dataset:
    contour = item(
        ContourImageSequence=[derived.image_reference(frame)],
        ContourGeometricType=kind,
        NumberOfContourPoints=len(points),
    )
    data = "\\".join(derived.decimals(points.ravel().round(5).tolist())).encode()
    data += b" " * (len(data) % 2)
    # Given as it will be stored, since pydicom would make an object of each number.
    contour["ContourData"] = RawDataElement(Tag("ContourData"), "DS", len(data), data, 0, True, True)
    contour.set_original_encoding(True, True, contour._character_set)
    return contour
