import csv

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from anatomark.io.tables import as_text, from_text, parse_numbers, parse_table, read_text, write_table
from anatomark.runtime.errors import AnatomarkError


@given(st.text("=+-@' \t\ra1"))
@example(" \r")
def test_text_never_starts_a_formula_and_comes_back(text):
    assert not as_text(text).lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    assert from_text(as_text(text)) == text


def test_numbers_stay_numbers_and_text_stays_text(tmp_path):
    path = tmp_path / "table.csv"
    write_table(path, ["=name", "a", "b", "c", "d"], [["-2+3", -1.5, np.float32("nan"), np.int64(-4), None]])
    assert list(csv.reader(path.read_text().splitlines())) == [
        ["'=name", "a", "b", "c", "d"],
        ["'-2+3", "-1.5", "", "-4", ""],
    ]
    table = parse_table(read_text(path), lambda cells: "a" in cells)
    assert (table.header[0], table.rows) == ("=name", [(2, ["-2+3", "-1.5", "", "-4", ""])])


@pytest.mark.parametrize(("case", "start"), [("b", b"case"), ("é", b"\xef\xbb\xbfcase")])
def test_only_a_table_with_accents_gets_a_byte_order_mark(tmp_path, case, start):
    write_table(tmp_path / "a.csv", ["case"], [[case]])
    assert (tmp_path / "a.csv").read_bytes().startswith(start)
    assert read_text(tmp_path / "a.csv").split() == ["case", case]


def test_a_failed_write_keeps_the_old_table(tmp_path):
    def rows():
        yield [2]
        raise OSError("disk full")

    write_table(tmp_path / "table.csv", ["n"], [[1]])
    with pytest.raises(OSError, match="disk full"):
        write_table(tmp_path / "table.csv", ["n"], rows())
    assert [path.read_text().split() for path in tmp_path.iterdir()] == [["n", "1"]]


def test_decimal_commas_are_read_only_where_they_are_unambiguous():
    assert parse_numbers([(1, ["1,234", "5"])], ";") == [[1.234, 5]]
    assert parse_numbers([(1, ["1,234", "5,5"])], "\t") == [[1.234, 5.5]]
    for cells, delimiter in ((["1,234", "5"], "\t"), (["1.234", "5,5"], ";")):
        with pytest.raises(AnatomarkError, match="decimals or thousands"):
            parse_numbers([(1, cells)], delimiter)
