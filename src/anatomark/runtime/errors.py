"""The one exception that users are meant to see."""

from pathlib import Path


class AnatomarkError(ValueError):
    """Input that cannot be used. The message is one line: the `file`, the `cause` and the `mend`, as far as known.

    >>> print(AnatomarkError("it is empty", "export it again", file=Path("a.csv")))
    a.csv: it is empty; export it again
    """

    def __init__(self, cause: str, mend: str = "", *, file: Path | None = None) -> None:
        super().__init__((f"{file}: " if file else "") + cause + (f"; {mend}" if mend else ""))
        self.cause, self.mend, self.file = cause, mend, file

    def about(self, file: Path) -> "AnatomarkError":
        """This error as one in `file`, unless it names a file already."""
        return AnatomarkError(self.cause, self.mend, file=self.file or file)
