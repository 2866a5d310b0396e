"""The scans of a batch, and the case name that each gets."""

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from anatomark.geometry import Volume
from anatomark.io import bids, channels, folders, images, layouts
from anatomark.io.channels import ScanFiles
from anatomark.io.problems import Problems, listed
from anatomark.results.manifest import Manifest, Record
from anatomark.results.rendering import volume_digest
from anatomark.runtime.errors import AnatomarkError

_BYTES_A_VOXEL = 10  # at the peak of reading, predicting and writing
_BYTES_A_MESH_BYTE = 8
_DICOM_VOXELS_A_BYTE = 1.5  # for compressed slices; reading every header would double the time of reading them


@dataclass(frozen=True)
class Source:
    """The `scan` of a case, at absolute paths."""

    case: str
    scan: ScanFiles

    @property
    def path(self) -> Path:
        return self.scan.path

    def read(self) -> Volume:
        return self.scan.read()

    @property
    def origin(self) -> str:
        """Stands for the place of the scan without giving away its path."""
        paths = self.scan.members[:1] or self.scan.paths
        return _digest(*map(str, paths), self.scan.series, *(self.scan.frames or [None]))

    def stamp(self) -> str:
        """Changes whenever the scan's files do. It is empty where that cannot be told without reading them."""
        if self.path.suffix.lower() in (".mhd", ".nhdr", ".hdr"):
            return ""
        spacing = [] if self.scan.spacing is None else [self.scan.spacing]
        return _digest(self.origin, *map(folders.stamp, self._files()), *spacing)

    def has_stamp_of(self, record: Record) -> bool:
        try:
            return record.stamp == self.stamp() != ""
        except OSError:
            return False

    def is_scan_of(self, record: Record) -> bool:
        try:
            return self.has_stamp_of(record) or record.scan == volume_digest(self.read())
        except (AnatomarkError, OSError):
            return False

    def memory(self) -> float:
        """About the most bytes that predicting it takes; 0 if it cannot be read."""
        try:
            if self.path.is_dir() and images.is_dicom_scan(self.path):
                return _BYTES_A_VOXEL * _DICOM_VOXELS_A_BYTE * sum(path.stat().st_size for path in self._files())
            if images.is_surface(self.path):
                return _BYTES_A_MESH_BYTE * self.path.stat().st_size
            count = math.prod(self.scan.read_grid().shape) * max(len(self.scan.paths), len(self.scan.frames))
        except (AnatomarkError, OSError):
            return 0
        return _BYTES_A_VOXEL * count

    def _files(self) -> list[Path]:
        found = (sorted(path.rglob("*")) if path.is_dir() else [path] for path in self.scan.members or self.scan.paths)
        return [path for paths in found for path in paths if not path.is_dir()]


def find_sources(
    inputs: Iterable[str | Path],
    *,
    series: str | None = None,
    channel: int | None = None,
    channel_names: Sequence[str] = (),
    spacing: images.Spacing = None,
    warn: Callable[[str], None] = lambda message: None,
) -> tuple[list[Source], dict[str, str]]:
    """The scans among `inputs`, each once, and a message for each input or case that has none.

    An input is a scan, a DICOM folder, a folder of either, or a data set with a folder images/. Each scan has the
    model's `channel_names`, or for a model of one channel, the `channel` of that number. A cases.csv there may give
    a case its own `series` or `spacing`. What is passed over goes to `warn`.
    """
    if channel is not None and channel_names:
        raise AnatomarkError(f"the model takes all of the channels {listed(channel_names)}", "leave out --channel")
    sources: list[Source] = []
    failures: dict[str, str] = {}
    for given in inputs:
        path = Path(os.path.abspath(given))  # noqa: PTH100, as `resolve` would take the name of a link's target
        try:
            table = layouts.part(path, "cases.csv") if path.is_dir() else None
            table = table or (layouts.part(path.parent, "cases.csv") if path.name.startswith("images") else None)
            if path.is_dir() and layouts.part(path, "cases.csv", "labels", "landmarks", "dataset.json"):
                path = _folder_of_scans(path, warn)
            scans = images.find_scans(path)
            if warning := images.passed_over(path, scans):
                warn(str(warning))
            if series and path.is_dir() and (in_bids := bids.find_scans(path)):
                subjects, scans = set(map(bids.subject, in_bids)), bids.of_kind(scans, series)
                for subject in sorted(subjects - set(map(bids.subject, scans))) if scans else ():
                    failures[subject] = f"none of its scans has {series!r} in its name"
            if not scans:
                raise AnatomarkError(
                    "it holds no scans", "give a volume file, a DICOM folder or a folder of either", file=path
                )
            found = list(_of_channels(scans, channel_names, failures) if channel_names else _of_channel(scans, channel))
            rows = _rows(table, [case for case, _ in found])
            found = [each for case, scan in found for each in _by_study(case, scan, path, series, rows.get(case, {}))]
            rows = _rows(table, [case for case, _ in found])
            sources += [Source(case, scan.choosing(series, spacing, rows.get(case, {}))) for case, scan in found]
        except (AnatomarkError, OSError) as error:
            failures[str(given)] = str(error)
    return list({source.origin: source for source in sources}.values()), failures


def name_cases(sources: Sequence[Source], manifest: Manifest) -> list[Source]:
    """The sources under names that no other scan has, in this batch or in an earlier one into the same folder."""
    namesakes: dict[str, list[Path]] = defaultdict(list)
    for source in sources:
        namesakes[source.case].append(source.path.parent)
    shared = {case: Path(os.path.commonpath(folders)) for case, folders in namesakes.items() if len(folders) > 1}
    names = {source: record.case for source in sources if (record := manifest.from_origin(source.origin))}
    taken = set(names.values())
    # Those whose own name is free go first, so that no name made up for another takes it.
    for source in sorted((source for source in sources if source not in names), key=lambda s: s.case in shared):
        for name in _possible_names(source, shared.get(source.case)):
            record = manifest.get(name)
            is_anothers = name != source.case and name in namesakes
            if name not in taken and not is_anothers and (record is None or source.is_scan_of(record)):
                names[source] = name
                taken.add(name)
                break
    return [replace(source, case=names[source]) for source in sources]


def _possible_names(source: Source, shared_folder: Path | None) -> Iterator[str]:
    folder = source.path.parent
    yield "_".join([*folder.relative_to(shared_folder or folder).parts, source.case])
    if source.scan.series is not None:
        yield f"{source.case}_series_{source.scan.series}"
    if folder != shared_folder:
        yield f"{folder.name}_{source.case}"
    yield from (f"{source.case}_{number}" for number in count(2))


def _folder_of_scans(root: Path, warn: Callable[[str], None]) -> Path:
    """A data set's folder of scans, or itself without one."""
    named = [own for name in ("images", "imagesTs", "imagesTr") if (own := layouts.part(root, name))]
    if not named:
        return root
    loose = [path for path in images.find_scans(root) if path.is_file()]
    if others := [path.name for path in (*named[1:], *loose)]:
        warn(f"{root}: only {named[0].name} is predicted; give {listed(others, 20)} too if that is meant")
    return named[0]


def _rows(table: Path | None, cases: list[str]) -> layouts.Covariates:
    try:
        return layouts.read_case_table(table, cases, Problems())[1] if table else {}
    except AnatomarkError:  # a table of the user's own, which `check` would speak of
        return {}


def _by_study(
    case: str, scan: ScanFiles, given: Path, series: str | None, row: Mapping[str, str]
) -> list[tuple[str, ScanFiles]]:
    """The case itself, unless it is a folder of several patients or examinations."""
    studies = {}
    with suppress(AnatomarkError, OSError):  # it is reported when it is read, and must not stop the others
        if len(scan.paths) == 1 and scan.path.is_dir() and images.is_dicom_scan(scan.path):
            from anatomark.io.dicom.studies import split_studies

            studies = split_studies(scan.path, scan.choosing(series, None, row).series)
    names = ("_".join((*path.parent.relative_to(given).parts, images.case_name(path))) for path in studies)
    return list(zip(names, (replace(scan, members=files) for files in studies.values()), strict=True)) or [(case, scan)]


def _of_channels(
    scans: list[Path], channel_names: Sequence[str], failures: dict[str, str]
) -> Iterator[tuple[str, ScanFiles]]:
    for folder in dict.fromkeys(scan.parent for scan in scans):
        wanted = channels.channel_numbers(folder, channel_names)
        neighbours = channels.group_channels(images.find_scans(folder), wanted)
        for scan in (scan for scan in scans if scan.parent == folder):
            try:
                yield channels.with_channels(scan, channel_names, neighbours)
            except AnatomarkError as error:
                name = images.case_name(scan)
                failures[(channels.split_name(name, wanted) or [name])[0]] = str(error)


def _of_channel(scans: list[Path], channel: int | None) -> list[tuple[str, ScanFiles]]:
    """nnU-Net keeps each channel in a file CASE_0000, and the Decathlon keeps all in one 4D file."""
    folder = scans[0].parent
    split, known = channels.group_channels(scans, {}), channels.listed_channels(folder)
    numbers = {number for files in split.values() for number in files}
    labels = layouts.part(folder.parent, "labelsTr") if folder.name == "imagesTr" else None
    annotated = {images.case_name(path) for path in folders.visible(labels)} if labels else set()
    are_channels = (
        sum(map(len, split.values())) == len(scans)
        and (channel is not None or (folder.name in ("imagesTr", "imagesTs") and 0 in numbers))
        and not (known and numbers - known.keys())
        and annotated.isdisjoint(map(images.case_name, scans))
    )
    if not are_channels:
        return [(images.case_name(scan), ScanFiles((scan,), () if channel is None else (channel,))) for scan in scans]
    if channel not in numbers and (channel is not None or len(numbers) > 1):
        raise AnatomarkError(f"it has the channels {sorted(numbers)}", "choose the model's with --channel", file=folder)
    number = channel or 0
    # A case that lacks the channel is kept, so that reading it says which file is missing.
    return [
        (case, ScanFiles((files.get(number) or _sibling(next(iter(files.values())), case, number),)))
        for case, files in split.items()
    ]


def _sibling(path: Path, case: str, number: int) -> Path:
    return path.with_name(path.name.replace(images.case_name(path), f"{case}_{number:04}", 1))


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()
