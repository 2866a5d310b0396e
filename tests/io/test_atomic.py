import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anatomark.io.atomic import atomic_path, remove_partial_files, safe_name, safe_names, scratch_folder

awkward = st.text("aA.%/\\ :2Fé\u0301e\n", max_size=4) | st.text(max_size=300)


def test_a_file_appears_only_when_whole(tmp_path):
    path = tmp_path / "new" / "case.nii.gz"
    with atomic_path(path) as partial:
        partial.write_text("whole")
        assert partial.name.startswith(".") and partial.suffixes == path.suffixes and not path.exists()
    (tmp_path / "plain").touch()
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_the_bytes_reach_the_disk_before_the_name_does(tmp_path, monkeypatch):
    path, flushed = tmp_path / "table.csv", []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((os.fstat(file).st_size, path.exists())))
    with atomic_path(path) as partial:
        partial.write_text("whole")
    with scratch_folder() as folder, atomic_path(folder / "draft.csv") as partial:
        partial.write_text("not kept")
    assert flushed == [(5, False)]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as partial:
        partial.write_text("ha")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_what_a_killed_run_left_can_be_removed(tmp_path):
    (tmp_path / ".keep").touch()
    unfinished = atomic_path(tmp_path / "labels" / "a.nii")
    unfinished.__enter__().touch()
    remove_partial_files(tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == [".keep"]


@pytest.mark.parametrize("name", ["liver", "Left Kidney", "côte 12", "肝臓", "=L1", "v1.2"])
def test_ordinary_names_are_unchanged(name):
    assert safe_name(name) == name


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\\b", "NUL", "con.x", "end.", "é" * 300])
def test_other_names_are_changed(name):
    assert safe_name(name) != name


@given(st.sets(awkward, max_size=30))
def test_names_stay_apart_on_any_disk(texts):
    texts |= {text.swapcase() for text in texts} | {safe_name(text) for text in texts}
    names = safe_names(texts).values()
    assert len({safe_name(text) for text in texts}) == len(texts)
    assert len({unicodedata.normalize("NFD", name.casefold()) for name in names}) == len(texts)
    assert all(0 < len(name.encode()) <= 200 and name[0] != "." and not set(name) & set("/\\\0:") for name in names)
