"""Files that appear whole or not at all, under names that every disk takes."""

import errno
import hashlib
import os
import re
import secrets
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_PARTIAL = ".anatomark-partial-"
_SCRATCH = "anatomark-scratch-"
_UNSAFE = r'[%<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]|\A[. ]|[. ]\Z'
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|\Z)", re.IGNORECASE)
_LONGEST_NAME = 200  # bytes, which leaves room for suffixes within the usual 255


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """A hidden sibling to write to, with the same suffixes. It replaces `path` on success and is removed on failure."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(_PARTIAL + secrets.token_hex(6) + "".join(path.suffixes[-3:]))
    try:
        yield partial
        if not any(part.startswith(_SCRATCH) for part in path.parts):
            _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. Its files need not outlast a power cut, so writing there does not wait for the disk."""
    with tempfile.TemporaryDirectory(prefix=_SCRATCH) as name:
        yield Path(name)


def _flush(path: Path) -> None:
    """Without this, a power cut may leave the new name on an empty file."""
    with path.open("r+b") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network disks have no such call
                raise


def remove_partial_files(folder: str | Path) -> None:
    """Delete what a killed run was writing anywhere under `folder`. No other run may be writing there."""
    for partial in Path(folder).rglob(f"{_PARTIAL}*"):
        partial.unlink(missing_ok=True)


def safe_name(text: str) -> str:
    """`text` as one file name. Different texts give different names, and ordinary ones are unchanged.

    >>> safe_name("lobe gauche é"), safe_name("../L4/L5")
    ('lobe gauche é', '%2E.%2FL4%2FL5')
    """
    return _escaped(text, _UNSAFE)


def safe_names(texts: Iterable[str]) -> dict[str, str]:
    """`safe_name` of each text, with those kept apart that a disk which ignores letter case would merge."""
    names = {text: safe_name(text) for text in texts}
    uses = Counter(name.casefold() for name in names.values())
    return {
        text: name if uses[name.casefold()] == 1 else _escaped(text, _UNSAFE + r"|[A-Z]|[^ -~]")
        for text, name in names.items()
    }


def _escaped(text: str, pattern: str) -> str:
    if _WINDOWS_DEVICE.match(text):
        pattern += r"|\A."
    if not unicodedata.is_normalized("NFC", text):  # macOS takes both spellings of an accent for one name
        pattern += r"|[^ -~]"
    name = re.sub(pattern, lambda found: "%" + found[0].encode(errors="surrogatepass").hex("%").upper(), text)
    encoded = name.encode()
    if len(encoded) > _LONGEST_NAME:
        return f"{encoded[: _LONGEST_NAME - 34].decode(errors='ignore')}%~{hashlib.sha256(encoded).hexdigest()[:32]}"
    return name or "%"
