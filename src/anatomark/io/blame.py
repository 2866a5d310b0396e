"""What a bad file raises becomes one line that names it. A fault of anatomark's own stays what it is."""

import struct
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anatomark.runtime.errors import AnatomarkError

# What our own parsing raises on bad bytes, text or numbers.
_BAD_CONTENT = (ValueError, OSError, EOFError, OverflowError, struct.error, zlib.error)
# These raise every type there is on damaged files.
_PARSERS = {"PIL", "SimpleITK", "h5py", "nibabel", "pydicom", "safetensors", "tifffile", "trimesh", "xml", "csv"}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put `path` before the messages raised inside, and report a parser's failure as damage to the file."""
    try:
        path.stat()
        yield
    except AnatomarkError as error:
        raise error.about(path) from error
    except MemoryError as error:
        raise AnatomarkError("it does not fit in the free memory", "crop or downsample it", file=path) from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise AnatomarkError(error.strerror.lower(), file=Path(error.filename or path)) from error
        if not isinstance(error, _BAD_CONTENT) and not _is_a_parsers(error):
            raise
        detail = (str(error).strip() or type(error).__name__).splitlines()[-1][:200]
        cause = f"the file is damaged or cut short ({detail})"
        raise AnatomarkError(cause, "copy or export it again", file=path) from error


@contextmanager
def trusting_structure() -> Iterator[None]:
    """For code that follows a parsed document's keys and counts unchecked: where they mislead it, the file is bad."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error


def _is_a_parsers(error: Exception) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(module.partition(".")[0].lstrip("_") in _PARSERS for module in (*modules, type(error).__module__))
