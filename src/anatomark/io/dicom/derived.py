"""What a segmentation and a structure set share: they belong to the study of the series that they are drawn on."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import pydicom
from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from anatomark.geometry import Volume
from anatomark.io.blame import reading
from anatomark.io.dicom.frames import Frame, read_header, text
from anatomark.io.dicom.series import Series
from anatomark.io.scan_grids import SeriesGrid
from anatomark.runtime.errors import AnatomarkError

# These must be repeated, if only as empty; anonymisers often drop or spoil them.
_COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "PositionReferenceIndicator"),
)


def item(**attributes: Any) -> pydicom.Dataset:
    """What is copied from a scan is written as it stands, without warnings that would quote a patient's details."""
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        dataset.add(pydicom.DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return dataset


def decimals(values: Iterable[float]) -> list[str]:
    """Within the 16 characters of a decimal string."""
    return [f"{value:.9g}" for value in values]


def long_string(name: str) -> str:
    return "".join(" " if letter == "\\" or letter < " " else letter for letter in name)[:64]


def series_of(scan: Volume, kind: str) -> tuple[Series, SeriesGrid, np.ndarray]:
    """With its grid, and the k whose labels each stored slice takes."""
    if not isinstance(scan.source, Series):
        raise AnatomarkError(f"{kind} needs a scan that was read from DICOM", "write .seg.nrrd or .nii.gz")
    grid = scan.source.grid
    return scan.source, grid, np.rint(grid.slices).astype(int)


def image_reference(frame: Frame) -> pydicom.Dataset:
    within = {"ReferencedFrameNumber": frame.index + 1} if frame.count > 1 else {}
    return item(ReferencedSOPClassUID=frame.instance[0], ReferencedSOPInstanceUID=frame.instance[1], **within)


def new_instance(series: Series, sop_class: uid.UID, modality: str, syntax: uid.UID) -> pydicom.Dataset:
    """The only file of a new series, of the same patient, study and frame of reference."""
    with reading(path := series.frames[0].path), config.disable_value_validation():
        source = read_header(path)
        copied = {keyword: _if_valid(keyword, text(source, keyword)) for keyword in _COPIED}
        study = text(source, "StudyInstanceUID")
    now = datetime.now()
    dataset = item(
        **copied,
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(None),
        StudyInstanceUID=study or uid.generate_uid(None),
        SeriesInstanceUID=uid.generate_uid(None),
        FrameOfReferenceUID=series.frame_of_reference or uid.generate_uid(None),
        Modality=modality,
        SeriesNumber=1000,
        InstanceNumber=1,
        SeriesDescription="anatomark segmentation",
        SeriesDate=f"{now:%Y%m%d}",
        SeriesTime=f"{now:%H%M%S}",
        Manufacturer="anatomark",
        ManufacturerModelName="anatomark",
        DeviceSerialNumber="0",
        SoftwareVersions=version("anatomark"),
    )
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _if_valid(keyword: str, value: str) -> str:
    """Names and identifiers link the file to its patient, and are kept whatever they hold."""
    kind = dictionary_VR(keyword)
    if keyword == "PatientSex":
        return value if value in ("M", "F", "O") else ""
    with suppress(ValueError):
        if kind in ("DA", "TM"):
            validate_value(kind, value, config.RAISE)
        return value
    return ""
