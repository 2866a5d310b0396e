"""Data sets whose scans and labels are paired otherwise than by name: in dataset.json, by BIDS, or by DICOM."""

from dataclasses import dataclass, field
from pathlib import Path

from anatomark.io import bids, layouts
from anatomark.io.channels import ScanFiles
from anatomark.io.description import Description
from anatomark.io.folders import dicom_files
from anatomark.io.problems import Problems, listed
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True)
class Listing:
    """Each case's scan, labels and group, and the names of the scans' channels by number."""

    scans: dict[str, ScanFiles]
    labels: dict[str, Path]
    groups: dict[str, str] = field(default_factory=dict)
    channels: dict[int, str] = field(default_factory=lambda: {0: ""})


def find_listing(
    root: Path, description: Description, channel: int | str | None, series: str | None, problems: Problems
) -> Listing | None:
    """None where the cases go by the names in images/ and labels/."""
    if description.files:
        return _from_description(root, description, channel)
    if layouts.part(root, "labels", "labelsTr"):
        return None
    folder = layouts.part(root, "images", "imagesTr") or root
    if scans := bids.find_scans(folder):
        return _from_bids(folder, bids.of_kind(scans, series), description, channel, problems)
    if any(dicom_files(folder, nested=True)):
        from anatomark.io import pacs

        if labels := pacs.cases_in(folder, problems):
            scans_by_case = dict.fromkeys(labels, ScanFiles((folder,)))
            return Listing(scans_by_case, labels, channels=description.channels or {0: ""})
    return None


def _from_description(root: Path, description: Description, channel: int | str | None) -> Listing:
    """nnU-Net's key "dataset", whose paths are absolute or start at the data set's folder."""
    counts = {len(paths) for paths, _ in description.files.values()}
    channels = description.channels or {number: f"{number:04}" for number in range(max(counts))}
    if counts != {len(channels)}:
        raise AnatomarkError(f"not every case lists {len(channels)} images", "give each case one for each channel")
    wanted = layouts.choose_channels(root, dict(enumerate(channels.values())), channel)
    return Listing(
        {case: ScanFiles(tuple(root / paths[n] for n in wanted)) for case, (paths, _) in description.files.items()},
        {case: root / labels for case, (_, labels) in description.files.items() if labels},
        channels=wanted,
    )


def _from_bids(
    root: Path, paths: list[Path], description: Description, channel: int | str | None, problems: Problems
) -> Listing:
    """Subjects without labels are usual here, and are left out."""
    masks = bids.find_labels(root)
    scans, channels = layouts.scans_of(root, paths, description, channel, (), problems)
    cases = {path: case for case, scan in scans.items() for path in scan.paths}
    pairs = []
    for mask in masks:
        fitting = sorted({cases[path] for path in bids.scans_for(mask, list(cases))})
        if len(fitting) > 1:
            problems.error(mask, f"it may belong to any of {listed(fitting)}", "choose a kind, as with --series T1w")
        pairs += [(case, mask) for case in fitting[:1]]
    labels = layouts.by_case(pairs, problems)
    for unused, what in (
        ([scan.path for case, scan in scans.items() if labels and case not in labels], "have no labels"),
        (sorted(set(masks) - {mask for _, mask in pairs}), "fit no scan"),
    ):
        if unused:
            problems.warn(root, f"{listed(path.name for path in unused)} {what}, and are left out", "check their names")
    scans = {case: scan for case, scan in scans.items() if case in labels or not labels}
    return Listing(scans, labels, {case: bids.subject(scan.path) for case, scan in scans.items()}, channels)
