"""Scans of several channels: a file for each, or the frames of one file."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anatomark.geometry import Grid, Volume
from anatomark.geometry.volume import channels_of
from anatomark.io import folders, images
from anatomark.io.description import read_description
from anatomark.io.problems import listed
from anatomark.io.tables import column_key, is_blank, plain_whole
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True)
class ScanFiles:
    """Where a scan is stored, and how to read it.

    Its channels are the files `paths`, or else the `frames` of one 4D file: one of them, or all in some order.
    `series` and `spacing` are those of `read_volume`. Of a DICOM folder that cases share, it has just its `members`.
    """

    paths: tuple[Path, ...]
    frames: tuple[int, ...] = ()
    series: str | None = None
    spacing: images.Spacing = None
    members: tuple[Path, ...] = ()

    @property
    def path(self) -> Path:
        return self.paths[0]

    def read(self) -> Volume:
        if len(self.frames) > 1 and (count := images.count_channels(self.path)) != len(self.frames):
            raise AnatomarkError(
                f"it holds {count} of the {len(self.frames)} channels",
                "give a 4D file with just those, or a file for each, named CASE_0000, CASE_0001 and so on",
                file=self.path,
            )
        volumes = [
            images.read_volume(path, series=self.series, channel=frame, spacing=self.spacing, among=self.members)
            for path in self.paths
            for frame in self.frames or [None]
        ]
        return images.join_channels(volumes, self.paths if len(self.paths) > 1 else None)

    def read_grid(self) -> Grid:
        """From headers alone."""
        frame = next(iter(self.frames), None)
        return images.read_grid(self.path, series=self.series, channel=frame, spacing=self.spacing, among=self.members)

    def choosing(self, series: str | int | None, spacing: images.Spacing, row: Mapping[str, str]) -> "ScanFiles":
        """With the choices of the case's `row` of cases.csv, or else those given."""
        cells = {column_key(title): cell for title, cell in row.items() if not is_blank(cell)}
        series = plain_whole(cells["series"]) if "series" in cells else series
        return replace(self, series=None if series is None else str(series), spacing=cells.get("spacing", spacing))


def as_scan(
    image: Any, channel_names: Sequence[str] = (), series: str | int | None = None, spacing: images.Spacing = None
) -> Volume:
    """What `as_volume` takes, with just the channels `channel_names` (none for a model of one channel).

    Several channels may also be a dictionary by name, or the path of any one of their files.
    """
    if isinstance(image, Mapping):
        if lacking := [name for name in channel_names if name not in image]:
            raise AnatomarkError(f"the scan lacks the channel {lacking[0]!r}", f"give {listed(channel_names)}")
        image = [image[name] for name in channel_names or image]
    if isinstance(image, str | os.PathLike):
        return with_channels(Path(image), channel_names)[1].choosing(series, spacing, {}).read()
    volume = images.as_volume(image)
    if (count := len(channels_of(volume))) != (len(channel_names) or 1):
        wanted = f"a list of {listed(channel_names)}, in that order" if channel_names else "the one that it learnt from"
        raise AnatomarkError(
            f"the model takes {len(channel_names) or 1} channel{'s' * bool(channel_names)}, not {count}",
            f"give {wanted}",
        )
    return volume


def scan_name(image: Any, channel_names: Sequence[str]) -> str:
    """The case that `as_scan` reads, as far as a path tells."""
    first = image[0] if isinstance(image, list | tuple) else image
    if not isinstance(first, str | os.PathLike):
        return "scan"
    name = images.case_name(path := Path(first))
    found = channel_names and images.count_channels(path) == 1 and split_name(name, dict(enumerate(channel_names)))
    return found[0] if found else name


def with_channels(
    path: Path, channel_names: Sequence[str], neighbours: Mapping[str, Mapping[int, Path]] | None = None
) -> tuple[str, ScanFiles]:
    """The case that `path` is of, and its scan with `channel_names`. `neighbours` spares looking through its folder."""
    name = images.case_name(path)
    if not channel_names:
        return name, ScanFiles((path,))
    wanted = channel_numbers(path.absolute().parent, channel_names)
    if (found := split_name(name, wanted)) is None or images.count_channels(path) > 1:
        return name, ScanFiles((path,), tuple(wanted))
    if neighbours is None:
        neighbours = group_channels(images.find_scans(path.parent), wanted)
    return found[0], gather(found[0], {**neighbours.get(found[0], {}), found[1]: path}, wanted)


def listed_channels(folder: Path) -> dict[int, str]:
    """The channels of the scans in `folder`, if a dataset.json beside it lists them."""
    path = folders.part(folder.parent, "dataset.json") if folder.name.lower().startswith("images") else None
    return read_description(path).channels if path else {}


def channel_numbers(folder: Path, channel_names: Sequence[str]) -> dict[int, str]:
    """`channel_names` by their numbers in `folder`: 0, 1, 2 and so on, unless its dataset.json has them otherwise."""
    numbers = {name.casefold(): number for number, name in listed_channels(folder).items()}
    wanted = {numbers[name.casefold()]: name for name in channel_names if name.casefold() in numbers}
    return wanted if len(wanted) == len(channel_names) else dict(enumerate(channel_names))


def split_name(name: str, channels: Mapping[int, str]) -> tuple[str, int] | None:
    """The case and the channel's number in a name that ends as nnU-Net's do, or in one of several `channels`.

    >>> split_name("a_0002", {}), split_name("a_t2", {0: "T1", 1: "T2"})
    (('a', 2), ('a', 1))
    """
    if found := re.fullmatch(r"(.+)_(\d{4})", name, re.DOTALL):
        return found[1], int(found[2])
    for number, channel in sorted(channels.items(), key=lambda item: -len(item[1])) if len(channels) > 1 else ():
        if found := re.fullmatch(rf"(.+)[_-]{re.escape(channel)}", name, re.DOTALL | re.IGNORECASE):
            return found[1], number
    return None


def group_channels(paths: Iterable[Path], channels: Mapping[int, str]) -> dict[str, dict[int, Path]]:
    """Each case's files by channel, of those `paths` that are named so."""
    cases: dict[str, dict[int, Path]] = {}
    for path in paths:
        if found := split_name(images.case_name(path), channels):
            cases.setdefault(found[0], {})[found[1]] = path
    return cases


def gather(case: str, files: Mapping[int, Path], wanted: Mapping[int, str]) -> ScanFiles:
    """The scan whose channels are `wanted`, in their order."""
    for number, name in wanted.items():
        if number not in files:
            raise AnatomarkError(
                f"the case {case!r} lacks the channel {name!r}",
                f"add its scan {case}_{number:04}",
                file=next(iter(files.values())).parent,
            )
    return ScanFiles(tuple(files[number] for number in wanted))
