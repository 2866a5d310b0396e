"""Whatever goes wrong with a file becomes one line that names it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anatomark.runtime.errors import AnatomarkError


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
    except Exception as error:  # the format libraries raise every type there is on damaged bytes
        if isinstance(error, OSError) and error.strerror:
            raise AnatomarkError(error.strerror.lower(), file=path) from error
        detail = (str(error).strip() or type(error).__name__).splitlines()[-1][:200]
        cause = f"the file is damaged or cut short ({detail})"
        raise AnatomarkError(cause, "copy or export it again", file=path) from error
