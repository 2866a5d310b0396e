"""The decisions that a person made in the prediction report."""

from dataclasses import dataclass, field
from pathlib import Path

from anatomark.io.blame import reading
from anatomark.io.tables import column_key, parse_table, read_text
from anatomark.runtime.errors import AnatomarkError

REVIEW = "review.csv"
ACCEPTED, REJECTED = "accepted", "rejected"

_SPELLINGS = {"accept": ACCEPTED, ACCEPTED: ACCEPTED, "reject": REJECTED, REJECTED: REJECTED}


@dataclass(frozen=True)
class Review:
    """`decisions` has `ACCEPTED` or `REJECTED` by the name that each case has in a table."""

    decisions: dict[str, str] = field(default_factory=dict)

    def of(self, case: str) -> str:
        """The decision on a case, or "" if there is none."""
        return self.decisions.get(table_name(case), "")


def table_name(case: str) -> str:
    """A case's name as it comes back from a table."""
    return case.encode(errors="backslashreplace").decode().strip()


def read_review(folder: Path) -> Review:
    """The folder's review.csv, or no decisions if it has none."""
    path, decisions = folder / REVIEW, dict[str, str]()
    if not path.is_file():
        return Review()
    with reading(path):
        table = parse_table(read_text(path), lambda cells: {"case", "decision"} <= set(map(column_key, cells)))
        if table is None:
            raise AnatomarkError("it lacks the columns case and decision", "save it again from the prediction report")
        case, decision = (table.column(key) or 0 for key in ("case", "decision"))
        for line, row in table.rows:
            if not row[decision]:
                continue
            if not (made := _SPELLINGS.get(row[decision].casefold())):
                raise AnatomarkError(
                    f"line {line}: {row[decision][:40]!r} is no decision", "write accepted or rejected, or nothing"
                )
            if decisions.setdefault(row[case], made) != made:
                raise AnatomarkError(f"line {line}: {row[case]!r} is both accepted and rejected", "remove one row")
    return Review(decisions)
