"""Whatever goes wrong with a file becomes one line that names it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anatomark.runtime.errors import AnatomarkError


class FileError(AnatomarkError):
    """An error whose message starts with its file."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put `path` before the messages raised inside, and report a parser's failure as damage to the file."""
    try:
        path.stat()
        yield
    except FileError:
        raise
    except AnatomarkError as error:
        raise FileError(f"{path}: {error}") from error
    except MemoryError as error:
        raise FileError(f"{path}: it does not fit in the free memory; crop or downsample it") from error
    except Exception as error:  # the format libraries raise every type there is on damaged bytes
        if isinstance(error, OSError) and error.strerror:
            raise FileError(f"{path}: {error.strerror.lower()}") from error
        detail = (str(error).strip() or type(error).__name__).splitlines()[-1][:200]
        raise FileError(f"{path}: the file is damaged or cut short ({detail}); copy or export it again") from error
