"""Tables of points whose columns have no titles, or only those that R, pandas and spreadsheets make up."""

import re

from anatomark.io.problems import listed
from anatomark.io.tables import Row, Table, are_row_names, counts_from, delimiters, is_number, is_numeric, split_rows
from anatomark.runtime.errors import AnatomarkError

_MADE_UP = re.compile(r"(?!axis)\D*(\d)\W*", re.IGNORECASE)  # but napari's axes run z, y, x
_OVER_NAMES = re.compile(r"|name|landmark|label|id|index|unnamed\W+0", re.IGNORECASE)
_NOTE = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but no error of a spreadsheet
_MEND = "title the columns like landmark, x_lps_mm, y_lps_mm, z_lps_mm"


def parse_untitled(text: str) -> Table:
    """Three columns of numbers, and at most one of names or row numbers, under the titles landmark, x, y and z."""
    for delimiter in delimiters(text):
        rows = list(split_rows(text, delimiter))
        start = next((index for index, (_, cells) in enumerate(rows) if _is_point(cells)), None)
        if start is not None:
            break
    else:
        raise AnatomarkError("it has no rows of coordinates", _MEND)
    body = [row for row in rows[start:] if not _NOTE.match(row[1][0])]
    above = [row for row in rows if row[0] < body[0][0] or _NOTE.match(row[1][0])]
    if _is_numbering(body):
        body = body[1:]
    elif start:
        _refuse_titles(rows[start - 1], delimiter)
    width = max(index for _, cells in body for index, cell in enumerate(cells, 1) if cell)
    for line, cells in body:
        if len(cells) < width:
            cause = f"line {line} has {len(cells)} cells where others have {width}"
            raise AnatomarkError(cause, "remove notes, and quote names that hold the separator")
    columns = [[cells[index] for _, cells in body] for index in range(width)]
    while len(columns) > 3 and counts_from(columns[0]) is not None:
        del columns[0]
    if len(columns) == 4 and are_row_names(columns[0]):
        header = ["landmark", "x", "y", "z"]
    elif len(columns) == 4 and not any(map(is_number, columns[3])):
        header = ["x", "y", "z", "landmark"]
    elif len(columns) == 3 and all(any(map(is_number, column)) for column in columns):
        header = ["x", "y", "z"]
    else:
        count = sum(any(map(is_number, column)) for column in columns)
        cause = f"none of its {width} columns is titled x, y or z, so it is not clear which hold the coordinates"
        raise AnatomarkError(cause if count > 2 else "it has no three columns of 3D coordinates", _MEND)
    body = [(line, list(cells)) for (line, _), cells in zip(body, zip(*columns, strict=True), strict=True)]
    return Table(header, body, delimiter, "\n".join(" ".join(cells) for _, cells in above))


def _is_point(cells: list[str]) -> bool:
    """Even one that is damaged or not placed, which must not pass for a title and shift the others' numbers."""
    numbers = sum(map(is_numeric, filled := [cell for cell in cells if cell]))
    numbered_only = len(cells) > 3 and filled in (["0"], ["1"])
    return not _NOTE.match(cells[0]) and (numbered_only or numbers >= max(2, len(filled) / 2))


def _is_numbering(body: list[Row]) -> bool:
    """Whether the first row only numbers the columns, as pandas does. It could be a point, if others look like it."""
    line, cells = body[0]
    titles, headed = [cell for cell in cells if not _OVER_NAMES.fullmatch(cell)], _OVER_NAMES.fullmatch(cells[0])
    if len(titles) < 3 or len(body) < 2 or (first := counts_from(titles)) is None:
        return False
    unlike = all(re.search(r"\d[.,]\d|[a-z]", " ".join(own)) for _, own in body[1:] if any(own[1:]))
    if not headed and unlike != (first == 0):
        raise AnatomarkError(f"line {line} ({', '.join(titles)}) may be a point or the columns' numbers", _MEND)
    return bool(headed or unlike)


def _refuse_titles(row: Row, delimiter: str) -> None:
    """Titles such as ML, AP, DV or axis-0 may well mean another order than x, y, z. NumPy writes them as a comment."""
    (line, cells), titles = row, [title for cell in row[1] if (title := cell.lstrip("# "))]
    numbers = [int(found[1]) for title in titles if (found := _MADE_UP.fullmatch(title))]
    is_note = cells[0].startswith("#") and " " in delimiter.join(titles)
    if not (is_note or len(titles) + (not cells[0]) < 3 or (len(numbers) >= 3 and numbers == sorted(set(numbers)))):
        is_flat = {"x", "y"} <= set(re.findall(r"[^\W_]+", " ".join(titles).casefold()))
        lack = "so no three columns x, y and z" if is_flat else "which do not say where x, y and z are"
        raise AnatomarkError(f"line {line} has the titles {listed(titles)}, {lack}", _MEND)
