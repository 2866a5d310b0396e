"""The `anatomark` command. Only the chosen command's module is imported, so that `--help` needs no NumPy."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from anatomark.cli.parser import build_parser
from anatomark.runtime.errors import AnatomarkError

_INTERRUPTED = 130
_SECONDS_TO_TIDY = 1.0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    options = build_parser().parse_args(arguments)
    from anatomark.cli import terminal

    try:
        with _prompt_interrupts():
            module, function = options.run
            return int(getattr(import_module(f"anatomark.cli.{module}"), function)(options))
    except AnatomarkError as error:
        terminal.error(str(error))
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        place = error.filename2 or error.filename or getattr(options, "out", None)
        terminal.error(f"{place}: {error.strerror.lower()}" if place and error.strerror else str(error))
    except MemoryError:
        terminal.error("there is not enough memory; give fewer --jobs, or crop the scans")
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 1


@contextmanager
def _prompt_interrupts() -> Iterator[None]:
    """Python waits for running threads, which may train for minutes, so Ctrl-C gives them only a moment."""
    from anatomark.cli import terminal

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        timer = threading.Timer(_SECONDS_TO_TIDY, os._exit, [_INTERRUPTED])
        timer.daemon = True
        timer.start()
        terminal.interrupted()
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
