"""The scans of a batch, and the case name that each gets."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from anatomark.geometry import Volume
from anatomark.io import images, layouts
from anatomark.results.manifest import Manifest, Record
from anatomark.results.rendering import volume_digest
from anatomark.runtime.errors import AnatomarkError

_BYTES_A_VOXEL = 10  # at the peak of reading, predicting and writing
_DICOM_VOXELS_A_BYTE = 1.5  # for compressed slices; reading every header would double the time of reading them


@dataclass(frozen=True)
class Source:
    """A scan at an absolute `path`. `series` chooses in a DICOM folder, and `frame` in a 4D file."""

    case: str
    path: Path
    series: str | None = None
    frame: int | None = None

    def read(self) -> Volume:
        return images.read_volume(self.path, series=self.series, channel=self.frame)

    @property
    def origin(self) -> str:
        """Stands for the place of the scan without giving away its path."""
        return _digest(str(self.path), self.series, self.frame)

    def stamp(self) -> str:
        """Changes whenever the scan's files do. It is empty where that cannot be told without reading them."""
        if self.path.suffix.lower() in (".mhd", ".nhdr"):
            return ""
        stats = [path.stat() for path in self._files()]
        return _digest(self.origin, *((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats))

    def is_scan_of(self, record: Record) -> bool:
        try:
            return record.stamp == self.stamp() != "" or record.scan == volume_digest(self.read())
        except (AnatomarkError, OSError):
            return False

    def memory(self) -> float:
        """About the most bytes that predicting it takes; 0 if it cannot be read."""
        try:
            if self.path.is_dir():
                return _BYTES_A_VOXEL * _DICOM_VOXELS_A_BYTE * sum(path.stat().st_size for path in self._files())
            i, j, k = images.read_grid(self.path, series=self.series, channel=self.frame).shape
        except (AnatomarkError, OSError):
            return 0
        return _BYTES_A_VOXEL * i * j * k

    def _files(self) -> list[Path]:
        return sorted(path for path in self.path.rglob("*") if path.is_file()) if self.path.is_dir() else [self.path]


def find_sources(
    inputs: Iterable[str | Path], *, series: str | None = None, channel: int | None = None
) -> tuple[list[Source], dict[str, str]]:
    """The scans among `inputs`, each once, and a message for each input that has none.

    An input is a scan, a DICOM folder, a folder of either, or a data set with a folder images/.
    """
    sources: list[Source] = []
    failures = {}
    for given in inputs:
        path = Path(os.path.abspath(given))  # noqa: PTH100, as `resolve` would take the name of a link's target
        try:
            if path.is_dir() and layouts.part(path, "labels", "landmarks", "dataset.json"):
                path = layouts.part(path, "images", "imagesTs") or path
            found = [Source(images.case_name(scan), scan, series) for scan in images.find_scans(path)]
            if not found:
                raise AnatomarkError(
                    f"{path}: it holds no scans; give a volume file, a DICOM folder or a folder of either"
                )
            sources += _of_channel(found, channel)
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
    if source.series is not None:
        yield f"{source.case}_series_{source.series}"
    if folder != shared_folder:
        yield f"{folder.name}_{source.case}"
    yield from (f"{source.case}_{number}" for number in count(2))


def _of_channel(found: list[Source], channel: int | None) -> list[Source]:
    """nnU-Net keeps each channel in a file CASE_0000, and the Decathlon keeps all in one 4D file."""
    folder = found[0].path.parent
    split = [(source, parts) for source in found if (parts := layouts.CHANNEL_FILE.fullmatch(source.case))]
    if len(split) < len(found) or (channel is None and folder.name not in ("imagesTr", "imagesTs")):
        return [replace(source, frame=channel) for source in found]
    channels = {int(parts[2]) for _, parts in split}
    if channel is None and 0 not in channels:
        return found
    if channel not in channels and (channel is not None or len(channels) > 1):
        raise AnatomarkError(f"{folder}: it has the channels {sorted(channels)}; choose the model's with --channel")
    return [replace(source, case=parts[1]) for source, parts in split if int(parts[2]) == (channel or 0)]


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()
