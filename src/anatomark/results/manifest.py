"""The record of what was written in a folder of predictions, from which scan and by which model."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from anatomark.runtime.errors import AnatomarkError

HIDDEN = ".anatomark"
PANEL = "panel"
_FILE = "ledger.sqlite"  # the name that released folders have

# The exclusive lock keeps a second run out, and the system lifts it however this one ends.
_SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA secure_delete = ON;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, model TEXT, origin TEXT, record TEXT);
CREATE INDEX IF NOT EXISTS origins ON records (origin);
CREATE TABLE IF NOT EXISTS pieces (kind TEXT, name TEXT, content BLOB, PRIMARY KEY (kind, name));
CREATE INDEX IF NOT EXISTS owners ON pieces (name);
CREATE TABLE IF NOT EXISTS summaries (path TEXT, digest TEXT, PRIMARY KEY (path, digest));
COMMIT;
"""


@dataclass(frozen=True)
class Record:
    """One case, whose files are named `stem`. `files` has the SHA-256 of each as it was written.

    `model` and `scan` are digests of contents. `origin` is a digest of the scan's path, and `stamp` one of its size and
    dates, which spares reading it again while they stay the same. `corrections` has the SHA-256 of each of the user's
    files that the others were made from.
    """

    case: str
    stem: str
    model: str
    scan: str
    origin: str
    stamp: str
    formats: list[str]
    files: dict[str, str]
    corrections: dict[str, str] = field(default_factory=dict)


class Manifest:
    """Records by case, each with its pieces of the tables and of the report. Nothing is held in memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, case: str) -> Record | None:
        return next(self._records("name = ?", _key(case)), None)

    def from_origin(self, origin: str) -> Record | None:
        return next(self._records("origin = ?", origin), None)

    def records(self) -> Iterator[Record]:
        return self._records("name != ?", "")

    def of_other_models(self, model: str) -> list[str]:
        return [record.case for record in self._records("model != ?", model)]

    def lacking(self, kind: str) -> list[Record]:
        """The records without a piece of this kind."""
        return list(self._records("name NOT IN (SELECT name FROM pieces WHERE kind = ?)", kind))

    def put(self, record: Record, pieces: dict[str, bytes]) -> None:
        name = _key(record.case)
        with self._database as database:
            database.execute(
                "REPLACE INTO records VALUES (?, ?, ?, ?)",
                (name, record.model, record.origin, json.dumps(asdict(record))),
            )
            database.executemany("REPLACE INTO pieces VALUES (?, ?, ?)", [(k, name, v) for k, v in pieces.items()])

    def forget(self, case: str) -> None:
        with self._database as database:
            database.execute("DELETE FROM records WHERE name = ?", (_key(case),))
            database.execute("DELETE FROM pieces WHERE name = ?", (_key(case),))

    def piece(self, kind: str, case: str) -> bytes | None:
        return next(self._ask("SELECT content FROM pieces WHERE kind = ? AND name = ?", kind, _key(case)), [None])[0]

    def pieces(self, kind: str) -> Iterator[tuple[str, bytes]]:
        """Each case's piece of one kind, in the order of their names."""
        for name, content in self._ask("SELECT name, content FROM pieces WHERE kind = ? ORDER BY name", kind):
            yield json.loads(name), content

    def wrote(self, path: str, digest: str) -> bool:
        """Whether a file that sums up the cases has ever been written with this content."""
        return bool(self._ask("SELECT 1 FROM summaries WHERE path = ? AND digest = ?", path, digest).fetchone())

    def note_written(self, path: str, digest: str) -> None:
        with self._database:
            self._ask("REPLACE INTO summaries VALUES (?, ?)", path, digest)

    def summaries(self) -> list[str]:
        return [path for (path,) in self._ask("SELECT DISTINCT path FROM summaries")]

    def _records(self, condition: str, value: str) -> Iterator[Record]:
        return (
            Record(**json.loads(text)) for (text,) in self._ask(f"SELECT record FROM records WHERE {condition}", value)
        )

    def _ask(self, query: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(query, values)


@contextmanager
def open_manifest(folder: Path, patience: float = 0.0) -> Iterator[Manifest]:
    """The manifest of `folder`, for this caller alone. It waits `patience` seconds for another to finish."""
    path = folder / HIDDEN / _FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=patience)) as database:
            database.executescript(_SETUP)
            yield Manifest(database)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise AnatomarkError(
                "another run is writing there", "wait for it, or choose another folder", file=folder
            ) from error
        full = isinstance(error, sqlite3.OperationalError)
        mend = "check that the disk has room and can be written, and run again" if full else "choose another folder"
        raise AnatomarkError(str(error), mend, file=path) from error


def _key(case: str) -> str:
    """SQLite takes only valid Unicode, which a file's name need not be."""
    return json.dumps(case)
