"""What a folder of predictions says about its own reliability."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomark.io.blame import reading
from anatomark.io.tables import Table, column_key, parse_numbers, parse_table, read_text
from anatomark.landmarks.detector import Candidates
from anatomark.results.rendering import CANDIDATE_HEADER
from anatomark.runtime.errors import AnatomarkError


def read_figures(path: Path, keys: tuple[str, str], titles: tuple[str, ...]) -> dict[tuple[str, ...], list[float]]:
    """The numbers under `titles` by the texts under `keys`; all NaN for a row, or a table, that is not there."""
    figures: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [math.nan] * len(titles))
    if (table := _read_table(path, (*keys, *titles))) is None:
        return figures
    with reading(path):
        numbers = parse_numbers([(line, row[2:]) for line, row in table.rows], table.delimiter)
    figures.update(zip((tuple(row[:2]) for _, row in table.rows), numbers, strict=True))
    return figures


def read_formless(path: Path) -> set[str]:
    """The labels that a structures.csv gives no correspondence."""
    table = _read_table(path, ("label", "corresponds"))
    return {label for _, (label, corresponds) in (table.rows if table else ()) if corresponds.casefold() == "false"}


def read_candidates(path: Path) -> dict[str, Candidates]:
    """Each landmark's candidates from a file that `predict --candidates` wrote."""
    rows = defaultdict(list)
    for (name, _), numbers in read_figures(path, CANDIDATE_HEADER[:2], CANDIDATE_HEADER[2:]).items():
        rows[name].append(numbers)
    if not all(np.isfinite(found).all() for found in rows.values()):
        raise AnatomarkError(f"{path}: a candidate lacks a number; remove the file")
    return {name: Candidates(np.array(found)[:, :3], np.array(found)[:, 3]) for name, found in rows.items()}


def _read_table(path: Path, titles: tuple[str, ...]) -> Table | None:
    """These columns alone, if the file is there and has them."""
    if not path.is_file():
        return None
    with reading(path):
        if (table := parse_table(read_text(path), lambda cells: {*titles} <= set(map(column_key, cells)))) is None:
            return None
        columns = [table.column(title) or 0 for title in titles]
    return replace(table, header=list(titles), rows=[(line, [row[n] for n in columns]) for line, row in table.rows])
