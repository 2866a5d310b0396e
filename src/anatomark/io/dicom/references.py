"""What a segmentation or a structure set says of the scan that it was drawn on."""

from dataclasses import dataclass
from pathlib import Path

import pydicom

from anatomark.geometry import Grid
from anatomark.io.blame import reading
from anatomark.io.dicom.frames import items, read_header, text
from anatomark.io.scan_grids import SeriesGrid
from anatomark.runtime.errors import AnatomarkError

ANNOTATIONS = ("SEG", "RTSTRUCT")
_RT_SERIES = ("ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence")


@dataclass(frozen=True)
class Annotation:
    """A SEG or RTSTRUCT file, with the UIDs of the `series` and `frames_of_reference` that it refers to."""

    path: Path
    patient: str
    series: frozenset[str]
    frames_of_reference: frozenset[str]

    @classmethod
    def of(cls, path: Path, header: pydicom.Dataset) -> "Annotation":
        series = [*items(header, *_RT_SERIES), *items(header, "ReferencedSeriesSequence")]
        frames = [header, *items(header, _RT_SERIES[0])]
        return cls(
            path,
            text(header, "PatientID"),
            frozenset(text(item, "SeriesInstanceUID") for item in series) - {""},
            frozenset(text(item, "FrameOfReferenceUID") for item in frames) - {""},
        )

    def check_scan(self, scan: Grid | None) -> None:
        """Positions mean nothing in another frame of reference, even where they fall inside the scan."""
        uids = scan.uids if isinstance(scan, SeriesGrid) else frozenset()
        if len(uids) > 1 and self.frames_of_reference and uids.isdisjoint(self.series | self.frames_of_reference):
            raise AnatomarkError(
                "it was drawn on another scan: it names neither this series nor its frame of reference",
                "give the series that it belongs to",
            )


def modality(path: Path) -> str:
    with reading(path):
        return text(pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["Modality"]), "Modality")


def read_annotation(path: Path) -> Annotation | None:
    """None for any other kind of DICOM file."""
    with reading(path):
        return Annotation.of(path, read_header(path)) if modality(path) in ANNOTATIONS else None
