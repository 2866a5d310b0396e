"""What is wrong with a data set."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from anatomark.runtime.errors import AnatomarkError

Severity = Literal["error", "warning"]


class Remark(str):
    """A warning's line, which also has the case or file that it is about as its `subject`, and the `reason`."""

    subject: str
    reason: str

    @classmethod
    def on(cls, subject: str | Path, reason: str) -> Self:
        remark = cls(f"{subject}: {reason}")
        remark.subject, remark.reason = str(subject), reason
        return remark


@dataclass(frozen=True)
class Problem:
    """An error stops training. A warning is something that may be right, but deserves a look."""

    severity: Severity
    file: Path
    message: str
    mend: str

    def __str__(self) -> str:
        return str(self.as_error())

    def as_remark(self) -> Remark:
        return Remark.on(self.file, str(AnatomarkError(self.message, self.mend)))

    def as_error(self) -> AnatomarkError:
        return AnatomarkError(self.message, self.mend, file=self.file)


class Problems(list[Problem]):
    """Gathers problems, so that all can be shown at once."""

    def add(self, certain: bool, file: Path, message: str, mend: str) -> None:
        self.append(Problem("error" if certain else "warning", file, message, mend))

    def error(self, file: Path, message: str, mend: str) -> None:
        self.add(True, file, message, mend)

    def warn(self, file: Path, message: str, mend: str) -> None:
        self.add(False, file, message, mend)

    @contextmanager
    def catching(self, file: Path) -> Iterator[None]:
        """Notes an `AnatomarkError` raised inside as an error in `file`, and goes on."""
        try:
            yield
        except AnatomarkError as error:
            self.error(file, error.cause if error.file in (None, file) else f"{error.file}: {error.cause}", error.mend)


def raise_first_error(problems: Iterable[Problem]) -> None:
    if errors := [problem for problem in problems if problem.severity == "error"]:
        more = f" (`anatomark check` lists {len(errors) - 1} more)" if len(errors) > 1 else ""
        raise AnatomarkError(errors[0].message, (errors[0].mend + more).strip(), file=errors[0].file)


def called(kind: str, names: Collection[str]) -> str:
    """The names after their kind, in the singular or the plural.

    >>> called("case", ["a"]), called("case", ["a", "b"])
    ("the case 'a'", "the cases 'a', 'b'")
    """
    return f"the {kind}{'' if len(names) == 1 else 's'} {listed(names)}"


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few items for a message, quoted so that any name stays on one line."""
    texts = [repr(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
