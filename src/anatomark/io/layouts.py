"""Where a data set keeps its files: anatomark's own layout, and those of the Decathlon, nnU-Net and nnLandmark."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from anatomark.io import images
from anatomark.io.blame import reading
from anatomark.io.channels import ScanFiles, gather, group_channels
from anatomark.io.description import Description
from anatomark.io.folders import part as part
from anatomark.io.label_scheme import name_key
from anatomark.io.problems import Problems, listed
from anatomark.io.tables import column_key, is_blank, parse_table, plain_whole, read_text
from anatomark.runtime.errors import AnatomarkError

Covariates = dict[str, dict[str, str]]  # by case, then by column

SUBJECT = tuple(f"{word}{end}" for word in ("subject", "patient", "person", "animal") for end in ("", "_id", "id"))
_CASE = ("case", "case_id", "case_name")
_ANNOTATION_SUFFIX = re.compile(r"\.(ply|stl|obj|vt[kp]|fcsv|mrk\.json)\Z", re.IGNORECASE)


def unnamed(value: int) -> str:
    return f"label_{value}"


def by_case(files: Iterable[tuple[str, Path]], problems: Problems) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for case, path in files:
        if found.setdefault(case, path) != path:
            problems.error(path, f"{found[case].name!r} is for the case {case!r} too", "remove or rename one of them")
    return found


def warn_of_others(folder: Path, used: Collection[Path], problems: Problems) -> None:
    if warning := images.passed_over(folder, used):
        problems.warn(folder, warning.cause, "convert what is meant to be read, and move the rest away")


def scans_of(
    folder: Path,
    paths: Iterable[Path],
    description: Description,
    channel: int | str | None,
    annotated: Collection[str],
    problems: Problems,
) -> tuple[dict[str, ScanFiles], dict[int, str]]:
    """Each case's scan, and the names of its channels by number: all of them, unless `channel` chooses one."""
    scans = by_case(((images.case_name(path), path) for path in paths), problems)
    # nnU-Net's CASE_0000 is a channel of CASE, unless the annotations show that it is the case's whole name.
    split = group_channels((path for name, path in scans.items() if name not in annotated), description.channels)
    is_whole = bool(group_channels((path for name, path in scans.items() if name in annotated), {}))
    if is_whole or not (folder.name == "imagesTr" or len(description.channels) > 1 or split.keys() & set(annotated)):
        split = {}
    numbers = {number: f"{number:04}" for files in split.values() for number in files}
    if not numbers and not description.channels:
        numbers = {number: f"{number:04}" for number in range(_shared_frames(scans.values()))}
    channels = dict(sorted((numbers | description.channels).items())) or {0: "the only one"}
    wanted = choose_channels(folder, channels, channel)
    parts = {path for files in split.values() for path in files.values()}
    frames = tuple(wanted) if len(channels) > 1 else ()
    found = {name: ScanFiles((path,), frames) for name, path in scans.items() if path not in parts}
    for case, files in split.items():
        with problems.catching(folder):
            found[case] = gather(case, files, wanted)
    return found, wanted


def _shared_frames(paths: Iterable[Path]) -> int:
    """How many channels each of the files holds, if it is several and the same in all; or else 0."""
    counts = set()
    with suppress(AnatomarkError):  # a file that cannot be read has its own error
        for path in paths:
            counts.add(images.count_channels(path))
            if 1 in counts:
                return 0
    return counts.pop() if len(counts) == 1 else 0


def choose_channels(folder: Path, channels: dict[int, str], channel: int | str | None) -> dict[int, str]:
    if channel is None:
        return channels
    key = str(channel).casefold()
    wanted = {n: name for n, name in channels.items() if key in (str(n), f"{n:04}", name.casefold())}
    if len(wanted) != 1:
        choices = ", ".join(f"{number} for {name!r}" for number, name in channels.items())
        raise AnatomarkError(
            f"{channel!r} is not the name or number of one of its channels",
            f"choose with --channel ({choices})",
            file=folder,
        )
    return wanted


def read_case_table(path: Path, cases: Collection[str], problems: Problems) -> tuple[dict[str, str], Covariates]:
    """The group of each case that cases.csv gives one, and each listed case's cells by their columns' titles."""
    with reading(path):
        table = parse_table(read_text(path), lambda cells: any(column_key(cell) in _CASE for cell in cells))
        if table is None:
            raise AnatomarkError("it lacks the column case", "give it a first line like 'case,group'")
        own, subject = table.column(*_CASE) or 0, table.column("group", "group_id", *SUBJECT)
    spellings = {name_key(unquote(case)): case for case in cases} | {case: case for case in cases}
    groups: dict[str, str] = {}
    covariates: Covariates = {}
    strangers, spelt = [], dict[str, str]()
    for line, stored in table.rows:
        name, row = stored[own], [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in stored]
        # One person under two spellings would be in two folds.
        group = "" if subject is None or is_blank(row[subject]) else plain_whole(row[subject])
        group = spelt.setdefault(name_key(group), group)
        bare = images.case_name(name) if name and "/" not in name and "\0" not in name else name
        keys = (name, bare, name_key(bare), name_key(_ANNOTATION_SUFFIX.sub("", name)), plain_whole(name))
        case = next((spellings[key] for key in keys if key in spellings), None)
        cells = {title: row[n] for n, title in enumerate(table.header) if title and n != own}
        if case is None:
            strangers.append(name)
        elif group and groups.setdefault(case, group) != group:
            problems.error(path, f"line {line} puts {case!r} in a second group", "keep one row for each case")
        else:
            earlier = covariates.setdefault(case, cells)
            # Two rows that disagree say nothing.
            covariates[case] = {title: cell if earlier[title] == cell else "" for title, cell in cells.items()}
    if unlisted := sorted(set(cases) - (covariates if subject is None else groups).keys()):
        # Rows that fit no case beside cases without a row are misspelt, and would let one person into two folds.
        loose = set(map(_loosely, unlisted))
        misspelt = [name for name in strangers if _loosely(name) in loose]
        hint = f", while its {listed(misspelt or strangers)} is no case" if strangers else ""
        message = f"it gives no {'row' if subject is None else 'group'} for {listed(unlisted)}{hint}"
        problems.add(bool(misspelt), path, message, "list each case by its file's name, or it is a group of its own")
    return groups, covariates


def _loosely(name: str) -> str:
    """A name without the leading zeros and punctuation that spreadsheets and typists drop."""
    return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", name.casefold())
