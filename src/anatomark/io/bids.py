"""BIDS folders: each subject's anatomical scans, and their masks among the derivatives."""

import re
from collections.abc import Iterator
from pathlib import Path

from anatomark.io.folders import ending, visible

_LEVEL = re.compile(r"(sub|ses)-\w+|anat|ct|rawdata")
_LABELS = re.compile(r"[_-](dseg|mask|msk|seg|labels?)(?![a-z])")
_IDENTIFYING = ("sub", "ses", "acq", "ce", "rec", "run", "echo", "dir", "split", "space")


def find_scans(folder: Path) -> list[Path]:
    """The scans of a BIDS data set, subject or session: none for any other folder."""
    return [path for path in _files(folder) if not _LABELS.search(path.name)]


def find_labels(root: Path) -> list[Path]:
    derivatives = root / "derivatives"
    pipelines = [derivatives, *filter(Path.is_dir, visible(derivatives))] if derivatives.is_dir() else []
    found = (path for folder in (root, *pipelines) for path in _files(folder))
    return list(dict.fromkeys(path for path in found if _LABELS.search(path.name)))


def of_kind(scans: list[Path], kind: str | None) -> list[Path]:
    """Those with `kind` in their name, such as "T1w" or "ses-1"."""
    return [scan for scan in scans if (kind or "").casefold() in scan.name.casefold()]


def subject(path: Path) -> str:
    return path.name.partition("_")[0]


def scans_for(labels: Path, scans: list[Path]) -> list[Path]:
    """The `scans` that `labels` may have been drawn on: of the kind that its name gives, if it gives one."""
    own = _entities(labels)
    fitting = [scan for scan in scans if own.items() <= _entities(scan).items()]
    words = labels.name.partition(".")[0].split("_")
    return [scan for scan in fitting if scan.name.partition(".")[0].rpartition("_")[2] in words] or fitting


def _entities(path: Path) -> dict[str, str]:
    return {key: value for key, value in re.findall(r"([a-z]+)-([^_.]+)", path.name) if key in _IDENTIFYING}


def _files(folder: Path, depth: int = 4) -> Iterator[Path]:
    for path in visible(folder):
        if path.is_dir():
            yield from _files(path, depth - 1) if depth and _LEVEL.fullmatch(path.name) else ()
        elif path.name.startswith("sub-") and ending(path, (".nii", ".nii.gz")) and _LEVEL.fullmatch(folder.name):
            yield path
