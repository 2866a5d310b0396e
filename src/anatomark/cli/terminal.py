"""What the commands print. Results go to standard output and all else to standard error; no text is markup."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

_output = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
_messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
_bars: list[Progress] = []


def say(text: str = "", style: str | None = None) -> None:
    _output.print(_printable(text, _output), style=style)


def note(text: str, style: str | None = None) -> None:
    _messages.print(_printable(text, _messages), style=style)


def warn(text: str) -> None:
    note(f"warning: {text}", "yellow")


def error(text: str) -> None:
    note(f"error: {text}", "red")


def interrupted() -> None:
    for bars in _bars:
        bars.stop()
    note("error: interrupted; finished results are kept", "red")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Names on the left and figures on the right, never cut to the terminal's width."""
    lines = [[_printable(cell, _output) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, (name, *figures) in enumerate(lines):
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        say("  ".join(cells).rstrip(), None if number else "bold")
    say()


def figure(value: float | None, form: str) -> str:
    return format(value, form) if value is not None and math.isfinite(value) else "-"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


@contextmanager
def progress(quiet: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """A function that shows a stage's tasks done and known: as a bar, or in a log as a line unless `quiet`."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    stages: dict[str, TaskID] = {}
    live = sys.stderr.isatty()
    with Progress(*columns, console=_messages, transient=True, refresh_per_second=4, disable=not live) as bars:

        def show(stage: str, done: int, known: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
                if not live and not quiet:
                    note(f"{stage}...")
            bars.update(stages[stage], completed=done, total=known or None)

        _bars[:] = [bars] if live else []
        yield show


def _printable(text: str, console: Console) -> str:
    """One line that cannot steer the terminal, whatever names it quotes."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)
