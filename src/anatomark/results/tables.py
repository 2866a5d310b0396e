"""The tables of a folder of predictions, joined from each case's own rows."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from anatomark.io.tables import byte_order_mark, from_text
from anatomark.results.flags import FLAGS, case_flags
from anatomark.results.manifest import PANEL, Manifest
from anatomark.results.review import Review

# The columns that the rows of release 0.1.0 lack, with the values that they stand for.
_LATER_COLUMNS = {
    "landmarks.csv": {"corrected": False},
    "structures.csv": {"corresponds": True, "corrected": False},
}


def join_table(manifest: Manifest, name: str, failures: Mapping[str, str], review: Review, path: Path) -> None:
    """Write the table `name` to `path`, if it has any columns. Only the flags have a row for a case that failed."""
    failed = [case_flags(case, [message], status="failed") for case, message in failures.items()]

    def pieces() -> Iterator[bytes]:
        own = (content for case, content in manifest.pieces(name) if case not in failures)
        return chain(own, failed if name == FLAGS else ())

    # The folds of a cross-validation may differ in their number of shape modes.
    later, titles = _LATER_COLUMNS.get(name, {}), list[str]()
    for header in dict.fromkeys(tuple(_rows(piece).fieldnames or ()) for piece in pieces()):
        _merge(titles, header)
    if not titles:
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(byte_order_mark(pieces()))
        writer = csv.DictWriter(file, list(dict.fromkeys([*titles, *later, "decision"])))
        writer.writeheader()
        for row in chain.from_iterable(map(_rows, pieces())):
            writer.writerow({**later, **row, "decision": review.of(from_text(row["case"]))})


def add_lacking_flags(manifest: Manifest) -> None:
    """Release 0.1.0 kept a case's doubts in its panel, or if it was saved from Python, beside its structures."""
    for record in manifest.lacking(FLAGS):
        if panel := manifest.piece(PANEL, record.case):
            flags = case_flags(record.case, json.loads(panel)["doubts"])
        elif structure := next(_rows(manifest.piece("structures.csv", record.case) or b""), None):
            flags = case_flags(record.case, [from_text(structure["review"])] if structure["review"] else [])
        else:
            flags = case_flags(record.case, [], status="")
        manifest.put(record, {FLAGS: flags})


def _rows(piece: bytes) -> csv.DictReader:
    return csv.DictReader(io.StringIO(piece.decode("utf-8-sig"), newline=""))


def _merge(titles: list[str], header: tuple[str, ...]) -> None:
    """Add each title that is new after the one that it follows in `header`."""
    place = 0
    for title in header:
        if title not in titles:
            titles.insert(place, title)
        place = titles.index(title) + 1
