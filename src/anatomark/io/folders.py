"""What a folder holds, going by names and first bytes."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
TIFF_SUFFIXES = (".ome.tiff", ".ome.tif", ".tiff", ".tif")
# Without a preamble, the first tag is one of the file's own or an early one of group 8.
_BARE_DICOM = re.compile(rb"\x02\0[\0-\x02]\0|\x08\0[\0-\x18]\0")


def visible(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without hidden files and the leavings of macOS."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def part(root: Path, *names: str) -> Path | None:
    """The first of the files or folders `names` that `root` has, in any letter case."""
    entries = {path.name.casefold(): path for path in visible(root)}
    return next((entries[name.casefold()] for name in names if name.casefold() in entries), None)


def ending(path: Path, suffixes: Iterable[str]) -> str | None:
    """The first of `suffixes` that the name ends in, whatever its letter case."""
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), None)


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts "slice 9" before "slice 10"."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"(\d{1,18})|(\D+)", name)]


def stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def tiff_files(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if ending(path, TIFF_SUFFIXES) and not path.is_dir()]


def is_dicom(path: Path) -> bool:
    """Whether `path` is a DICOM file other than the index of a disc."""
    if path.name.upper() == "DICOMDIR" or ending(path, TIFF_SUFFIXES) or not path.is_file():
        return False
    if ending(path, DICOM_SUFFIXES):
        return True
    with path.open("rb") as file:
        start = file.read(132)
    # Bare voxels can start like anything.
    return start[128:] == b"DICM" or bool(_BARE_DICOM.match(start) and not ending(path, (".raw", ".zraw", ".img")))


def dicom_files(folder: Path, *, nested: bool) -> Iterator[Path]:
    """The DICOM files in `folder`, and with `nested` those in the folders below it."""
    for path in visible(folder):
        if is_dicom(path):
            yield path
        elif nested and path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):  # a link may lead back
            yield from dicom_files(path, nested=True)
