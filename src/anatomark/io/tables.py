"""Text files and tables, as people and spreadsheets save them."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

from anatomark.io import limits
from anatomark.io.atomic import atomic_path
from anatomark.runtime.errors import AnatomarkError

Row = tuple[int, list[str]]  # the line number and its cells

_HEADER_WITHIN = 50  # lines
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NO_VALUE = {"", "na", "nan", "n/a", "#n/a", "null", "none"}
# Apostrophes that the text has already are counted in, so that taking one off gives the text back.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@\uff1d\uff0b\uff0d\uff20]| *[\t\r\n])")


def read_text(path: Path) -> str:
    """The file's UTF-8 text with its own line ends. Call it inside `reading(path)`."""
    limits.check_file_size(path, limits.MAX_TEXT_BYTES)
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise AnatomarkError("it is not UTF-8 text", "save it as UTF-8 ('CSV UTF-8' in a spreadsheet)") from None


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AnatomarkError(
            f"it is not valid JSON ({error})", "correct it there, or save it again from its source"
        ) from None


def as_text(text: str) -> str:
    """`text` with an apostrophe before it if a spreadsheet would otherwise run it as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a CSV file atomically. Text stays text in a spreadsheet, numbers stay numbers, None and NaN are empty."""
    write_text(Path(path), table_text(header, rows))


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = io.StringIO()
    csv.writer(lines).writerows([_cell(value) for value in row] for row in (header, *rows))
    text = lines.getvalue()
    return byte_order_mark([text]) + text


def byte_order_mark(contents: Iterable[str | bytes]) -> str:
    """What a table of these parts starts with. Excel needs the mark to read accents, but it trips some scripts."""
    return "" if all(content.isascii() for content in contents) else "\ufeff"


def _cell(value: object) -> str:
    if isinstance(value, Real):
        return "" if math.isnan(value) else str(value)
    return "" if value is None else as_text(str(value))


def column_key(title: str) -> str:
    """A column's title without regard to letter case or punctuation: 'X (LPS, mm)' gives 'x_lps_mm'."""
    return "_".join(re.findall(r"[^\W_]+", title.casefold()))


@dataclass(frozen=True)
class Table:
    """Each row has one cell for each title in `header`. `preamble` is the text above the header."""

    header: list[str]
    rows: list[Row]
    delimiter: str
    preamble: str

    def column(self, *keys: str) -> int | None:
        """The index of the column whose `column_key` is the earliest of `keys` that the table has."""
        own = [column_key(title) for title in self.header]
        key = next((key for key in keys if key in own), None)
        if key is not None and own.count(key) > 1:
            raise AnatomarkError(f"two columns are called {key!r}", "rename or remove one")
        return None if key is None else own.index(key)


def word_rows(text: str) -> list[Row]:
    """The lines that are not empty, split at spaces and tabs."""
    return [(line, words) for line, content in enumerate(text.splitlines(), 1) if (words := content.split())]


def delimiters(text: str) -> list[str]:
    """Those that `text` may be split at, the likeliest first. A space stands for any run of spaces and tabs."""
    return [delimiter for delimiter in "\t;," if delimiter in text] + [" "]


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty, with spaces around their cells and `as_text` undone."""
    if delimiter == " ":
        text = "\n".join(line.strip() for line in text.replace("\t", " ").splitlines())
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [from_text(cell.strip()) for cell in cells]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise AnatomarkError(f"line {reader.line_num} is not a row of a table ({error})", "check its quotes") from None


def parse_table(text: str, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The table under the first row that `is_header` accepts, split at any of the `delimiters`; None without one."""
    headers: list[tuple[int, str]] = []
    for delimiter in delimiters(text):
        candidates = islice(split_rows(text, delimiter), _HEADER_WITHIN)
        if delimiter == " ":  # a sentence may hold the titles too, so spaces come last and only where there is no comma
            candidates = islice((row for row in candidates if "," not in "".join(row[1])), 0 if headers else None)
        if line := next((line for line, cells in candidates if is_header(cells)), None):
            headers.append((line, delimiter))
    if not headers:
        return None
    start, delimiter = min(headers, key=lambda header: header[0])
    rows = list(split_rows(text, delimiter))
    above = [" ".join(cells) for line, cells in rows if line < start]
    header = rows[len(above)][1]
    body = [(line, cells) for line, cells in rows[len(above) :] if cells != header and not _is_comment(cells)]
    if _has_row_names(text.splitlines()[start - 1], header, body):
        header = ["", *header]
    elif header[0] == "#" and all(len(cells) < len(header) for _, cells in body):  # NumPy's titles are a comment
        header = header[1:]
    # Empty cells beyond the header are padding if every row has them, and else a sign of shifted columns.
    padded = len({len(cells) for _, cells in body}) == 1
    for line, cells in body:
        if len(cells) == 1 or any(cells[len(header) :]) or (len(cells) > len(header) and not padded):
            raise AnatomarkError(
                f"line {line} has {len(cells)} cells under {len(header)} column titles",
                "remove notes, write decimals with a point, and quote names that hold the separator",
            )
    body = [(line, (cells + [""] * len(header))[: len(header)]) for line, cells in body]
    return Table(header, body, delimiter, "\n".join(above))


def _has_row_names(titles: str, header: list[str], body: list[Row]) -> bool:
    """R gives its rows' names no title. Without its quotes, the extra cell could as well be the last one."""
    if not body or not all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
        return False
    return titles.startswith('"') or (len(header) == 3 and are_row_names([cells[0] for _, cells in body]))


def are_row_names(cells: Sequence[str]) -> bool:
    """Whether a column holds any text, or else counts the rows."""
    return not all(map(is_numeric, cells)) or counts_from(cells) is not None


def counts_from(cells: Sequence[str]) -> int | None:
    """0 for the cells 0, 1, 2 and so on, 1 for 1, 2, 3, and None for any others."""
    return next((first for first in (0, 1) if all(cell == str(n) for n, cell in enumerate(cells, first))), None)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or says in one of the usual ways that it has no value."""
    return cell.casefold() in _NO_VALUE


def plain_whole(cell: str) -> str:
    """3 for 3.0, which is how pandas writes whole numbers in a column with gaps."""
    return re.sub(r"^(\d+)[.,]0\Z", r"\1", cell)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_plain(cell)))


def is_numeric(cell: str) -> bool:
    """Whether a column of numbers may hold it: a number, NA or nothing."""
    return is_number(cell) or cell.casefold() in _NO_VALUE


def _plain(cell: str) -> str:
    return cell.replace(",", ".").replace("\u2212", "-")


def parse_numbers(rows: Sequence[Row], delimiter: str = " ") -> list[list[float]]:
    """The cells as numbers, NaN for an empty cell or NA. Decimal commas are read where they can mean nothing else."""
    commas = [(line, cell) for line, cells in rows for cell in cells if "," in cell and is_number(cell)]
    if commas:
        mixed = any("." in cell for _, cells in rows for cell in cells)
        if mixed or (delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
            raise AnatomarkError(
                f"line {commas[0][0]}: the comma in {commas[0][1]!r} may mark decimals or thousands",
                "write every number with a decimal point and no thousands separator",
            )
    return [[_number(cell, line) for cell in cells] for line, cells in rows]


def _number(cell: str, line: int) -> float:
    if is_number(cell):
        return float(_plain(cell))
    if cell.casefold() in _NO_VALUE:
        return math.nan
    raise AnatomarkError(f"line {line}: {cell[:40]!r} is not a number", "write it like -1234.5")
