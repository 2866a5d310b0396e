"""Where a data set keeps its files: anatomark's own layout, and those of the Decathlon, nnU-Net and nnLandmark."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from anatomark.geometry.intensity import Modality
from anatomark.io import images
from anatomark.io.blame import reading
from anatomark.io.folders import visible
from anatomark.io.problems import Problems, listed
from anatomark.io.tables import column_key, parse_json, parse_table, read_text
from anatomark.runtime.errors import AnatomarkError

Covariates = dict[str, dict[str, str]]  # by case, then by column

SUBJECT = tuple(f"{word}{end}" for word in ("subject", "patient", "person", "animal") for end in ("", "_id", "id"))
_CASE = ("case", "case_id", "case_name")
_ANNOTATION_SUFFIX = re.compile(r"\.(ply|stl|obj|vt[kp]|fcsv|mrk\.json)\Z", re.IGNORECASE)
CHANNEL_FILE = re.compile(r"(.+)_(\d{4})", re.DOTALL)  # nnU-Net's name for one channel of a case
_MR = re.compile(r"(?<![a-z])(mri?|mra|t1|t2|flair|adc|dwi|bssfp)", re.IGNORECASE)
_CT = re.compile(r"(?<![a-z])(cb|micro|u)?cta?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Description:
    """What dataset.json says. `ignored` is nnU-Net's label for voxels that nobody annotated."""

    structures: dict[int, str] = field(default_factory=dict)
    channels: dict[int, str] = field(default_factory=dict)
    ignored: int | None = None

    def modality(self, channel: int) -> Modality | None:
        name = self.channels.get(channel, "")
        return "ct" if _CT.search(name) else "mr" if _MR.search(name) else None


def part(root: Path, *names: str) -> Path | None:
    """The first of the files or folders `names` that `root` has, in any letter case."""
    entries = {path.name.casefold(): path for path in visible(root)}
    return next((entries[name.casefold()] for name in names if name.casefold() in entries), None)


def read_description(path: Path, problems: Problems) -> Description:
    with reading(path):
        document = parse_json(read_text(path))
        if not isinstance(document, dict):
            raise AnatomarkError('it is not a JSON object; write it like {"labels": {"liver": 1}}')
        channels = document.get("channel_names", document.get("modality", {}))
        channels = channels if isinstance(channels, dict) else {"0": channels}
        structures = label_values(document.get("labels", {}))
    ignored = next((value for value, name in structures.items() if name == "ignore"), None)
    if any(isinstance(values, list) and len(values) > 1 for values in document.get("labels", {}).values()):
        problems.warn(
            path,
            "its regions of several labels are not used, as each label value is one structure",
            "merge the values in the label maps to learn a region as a whole",
        )
    return Description(
        {value: name for value, name in structures.items() if value != ignored},
        {int(number): str(name) for number, name in channels.items() if number.isdecimal()},
        ignored,
    )


def label_values(labels: Any) -> dict[int, str]:
    """{value: name} without the background, from nnU-Net's {name: value or values} or the Decathlon's {value: name}."""
    mend = 'write the labels like {"background": 0, "liver": 1}'
    if not isinstance(labels, dict):
        raise AnatomarkError(f"its labels are not a JSON object; {mend}")
    names: dict[int, str] = {}
    in_regions: set[int] = set()
    for name, values in labels.items():
        if name.isdecimal() and isinstance(values, str) and not values.isdecimal():
            name, values = values, name
        texts = [str(value).removesuffix(".0") for value in (values if isinstance(values, list) else [values])]
        if not all(text.isdecimal() and len(text) < 10 for text in texts):
            raise AnatomarkError(f"the label {name!r} has no whole number for its value; {mend}")
        if len(texts) != 1:
            in_regions.update(map(int, texts))
        elif names.setdefault(int(texts[0]), name) != name:
            raise AnatomarkError(f"{names[int(texts[0])]!r} and {name!r} have the same value; give each its own")
    if len(set(names.values())) < len(names):
        raise AnatomarkError("two labels have the same name; give each its own")
    names = {value: unnamed(value) for value in in_regions} | names
    return {value: names[value] for value in sorted(names) if value}


def unnamed(value: int) -> str:
    return f"label_{value}"


def by_case(files: Iterable[tuple[str, Path]], problems: Problems) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for case, path in files:
        if found.setdefault(case, path) != path:
            problems.error(path, f"{found[case].name!r} is for the case {case!r} too", "remove or rename one of them")
    return found


def find_images(
    folder: Path, description: Description, channel: int | str | None, annotated: Collection[str], problems: Problems
) -> tuple[dict[str, Path], int, bool]:
    """Each case's scan, the number of the chosen channel, and whether the channels are frames of one 4D file."""
    scans = by_case(((images.case_name(path), path) for path in images.find_scans(folder)), problems)
    split = {name: found for name in scans if (found := CHANNEL_FILE.fullmatch(name))}
    # nnU-Net's CASE_0000 is a channel of CASE, unless the annotations show that it is the case's whole name.
    cases = {found[1] for found in split.values()}
    if any(name in annotated for name in split) or not (folder.name == "imagesTr" or cases & set(annotated)):
        split = {}
    channels = {int(found[2]): found[2] for found in split.values()} | description.channels
    chosen = _choose_channel(folder, channels, channel)
    if not split:
        return scans, chosen, len(channels) > 1
    kept = {found[1]: scans[name] for name, found in split.items() if int(found[2]) == chosen}
    for case in sorted(cases - kept.keys()):
        problems.error(folder, f"the case {case!r} lacks the channel {chosen}", f"add its scan {case}_{chosen:04}")
    return {name: path for name, path in scans.items() if name not in split} | kept, chosen, False


def _choose_channel(folder: Path, channels: dict[int, str], channel: int | str | None) -> int:
    channels = channels or {0: "the only one"}
    if channel is None and len(channels) == 1:
        return next(iter(channels))
    wanted = str(channel).casefold()
    numbers = [number for number, name in channels.items() if wanted in (str(number), f"{number:04}", name.casefold())]
    if channel is not None and len(numbers) == 1:
        return numbers[0]
    choices = ", ".join(f"{number} for {name!r}" for number, name in sorted(channels.items()))
    cause = (
        f"it has {len(channels)} channels, and a model learns from one"
        if channel is None
        else f"{channel!r} is not the name or number of one of its channels"
    )
    raise AnatomarkError(cause, f"choose with --channel ({choices})", file=folder)


def read_columns(path: Path, first: Collection[str], second: Collection[str]) -> list[tuple[int, str, str]] | None:
    """The line number and two cells of each row, under titles among `first` and `second`; None without such titles."""

    def is_header(cells: list[str]) -> bool:
        return all(any(column_key(cell) in titles for cell in cells) for titles in (first, second))

    with reading(path):
        table = parse_table(read_text(path), is_header)
        if table is None:
            return None
        one, other = table.column(*first) or 0, table.column(*second) or 0
        return [(line, row[one], row[other]) for line, row in table.rows]


def read_case_table(path: Path, cases: Collection[str], problems: Problems) -> tuple[dict[str, str], Covariates]:
    """The group of each case that cases.csv gives one, and each listed case's cells by their columns' titles."""
    with reading(path):
        table = parse_table(read_text(path), lambda cells: any(column_key(cell) in _CASE for cell in cells))
        if table is None:
            raise AnatomarkError("it lacks the column case", "give it a first line like 'case,group'")
        own, subject = table.column(*_CASE) or 0, table.column("group", "group_id", *SUBJECT)
    spellings = {_folded(unquote(case)): case for case in cases} | {case: case for case in cases}
    groups: dict[str, str] = {}
    covariates: Covariates = {}
    strangers = []
    for line, row in table.rows:
        name, group = row[own], "" if subject is None else row[subject]
        bare = images.case_name(name) if name and "/" not in name and "\0" not in name else name
        keys = (name, bare, _folded(bare), _folded(_ANNOTATION_SUFFIX.sub("", name)))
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
    if unlisted := sorted(set(cases) - groups.keys()):
        # Rows that fit no case beside cases without a row are misspelt, and would let one person into two folds.
        loose = set(map(_loosely, unlisted))
        misspelt = [name for name in strangers if _loosely(name) in loose]
        hint = f", while its {listed(misspelt or strangers)} is no case" if strangers else ""
        message = f"it gives no group for {listed(unlisted)}{hint}"
        problems.add(bool(misspelt), path, message, "list each case by its file's name, or it is a group of its own")
    return groups, covariates


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _loosely(name: str) -> str:
    """A name without the leading zeros and punctuation that spreadsheets and typists drop."""
    return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", name.casefold())
