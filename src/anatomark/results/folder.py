"""Writing into a folder of predictions without losing what is there."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from anatomark.io.atomic import atomic_path
from anatomark.results.manifest import HIDDEN, PANEL, Manifest, Record, open_manifest
from anatomark.results.rendering import TABLES, Rendered
from anatomark.results.review import REVIEW, Review, read_review
from anatomark.results.tables import add_lacking_flags, join_table
from anatomark.runtime.errors import AnatomarkError

PICTURES = "report-pictures"


class Described(NamedTuple):
    """A case's part of the report: its `panel`, and the contents of the file that the panel's "pictures" names."""

    panel: dict[str, Any]
    pictures: bytes


def slicer_names(stem: str) -> list[str]:
    """What 3D Slicer calls a case's label map when it saves it as a segmentation."""
    return [f"labels/{stem}{suffix}.seg.nrrd" for suffix in ("", ".nii", ".nii.gz")]


class ResultFolder:
    """The predictions of one `model`.

    A file is entered in the manifest before it appears. So however a run ends, a file that differs from its entry, or
    has none, is the user's own: only `overwrite` replaces it. Files in `inputs` are never touched. `notes` gathers what
    the user should be told.
    """

    def __init__(self, path: Path, manifest: Manifest, model: str, overwrite: bool) -> None:
        self.path, self.manifest, self.model, self.overwrite = path, manifest, model, overwrite
        self.inputs: set[Path] = set()
        self.notes: list[str] = []

    def clear_other_models(self, replaced: Collection[str]) -> None:
        """With `overwrite`, delete another model's results for the cases `replaced`, and set its others aside."""
        others = self.manifest.of_other_models(self.model)
        if others and not self.overwrite:
            raise AnatomarkError(
                "it holds results of another model or other settings",
                "choose another folder, or give --overwrite",
                file=self.path,
            )
        kept = {self.withdraw(case, keep=case not in replaced) for case in others} - {None}
        self.notes += [f"another model's results for other cases were moved to {folder}" for folder in kept]

    def withdraw(self, case: str, *, keep: bool) -> Path | None:
        """Take a case out of the folder. With `keep` its files move to a folder in superseded/, which is returned."""
        record = self.manifest.get(case)
        if record is None:
            return None
        saved_beside = self._saved_beside(record)
        files = [name for name in record.files if (self.path / name).exists()] + saved_beside
        self._refuse_inputs(files)
        for name in self.manifest.summaries():
            self.remove_summary(name)
        folders = (self.path / "superseded" / str(number) for number in count(1))
        aside = next(folder for folder in folders if not any((folder / name).exists() for name in files))
        for name in files:
            if keep or name in saved_beside:
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(aside / name)
            else:
                (self.path / name).unlink()
            with suppress(OSError):
                (self.path / name).parent.rmdir()
        self.manifest.forget(case)
        if decision := read_review(self.path).of(case):
            self.notes.append(f"{case}: {self.path / REVIEW} says {decision}, but of results that are now replaced")
        return aside if (keep and files) or saved_beside else None

    def corrected(self, record: Record) -> dict[str, str]:
        """The digests of the case's files that have been changed since they were written, or saved beside them."""
        digests = {name: _digest(self.path / name) for name in (*record.files, *self._saved_beside(record))}
        return {name: digest for name, digest in digests.items() if digest and digest != record.files.get(name)}

    def is_complete(self, record: Record, formats: Collection[str]) -> bool:
        return set(formats) <= set(record.formats) and all((self.path / name).exists() for name in record.files)

    def has_pictures(self, case: str) -> bool:
        """Whether the report can show the case's slices. Release 0.1.0 kept only three of them."""
        panel = json.loads(self.manifest.piece(PANEL, case) or "{}")
        return "pictures" in panel and (self.path / panel["pictures"]).exists()

    def refuse_strangers(self, names: Collection[str], known: Collection[str] = ()) -> None:
        """Raise if writing the files `names` would replace an input, or a file other than the `known` ones."""
        self._refuse_inputs(names)
        for name in () if self.overwrite else names:
            if name not in known and (self.path / name).exists():
                raise AnatomarkError(
                    "it exists already", "choose another folder, or give --overwrite", file=self.path / name
                )

    def add(self, record: Record, rendered: Rendered, described: Described | None = None) -> None:
        """Write a case. The files that it has already are replaced only by `overwrite`, or if the corrections that
        they follow have changed and they are not themselves the user's.
        """
        earlier = self.manifest.get(record.case) or record
        self.refuse_strangers(rendered.files, earlier.files)
        there = {name for name in earlier.files if (self.path / name).exists()}
        stale = there - self.corrected(earlier).keys() if record.corrections != earlier.corrections else set()
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in rendered.files.items()}
        stale = {name for name in stale if digests.get(name) != earlier.files[name]}
        due = {name: data for name, data in rendered.files.items() if self.overwrite or name not in there - stale}
        if self._saved_beside(earlier):  # a second file in labels/ would spoil the folder as training data
            due = {name: data for name, data in due.items() if name in there or not name.startswith("labels/")}
        self._refuse_inputs(stale)
        for name in {*due, *stale}:  # or a run that is killed here would leave old files under the new entries
            (self.path / name).unlink(missing_ok=True)
        files = {name: earlier.files[name] for name in sorted(there - stale)} | {name: digests[name] for name in due}
        record = replace(record, formats=sorted({*earlier.formats, *record.formats}), files=files)
        panel = {PANEL: json.dumps(described.panel).encode()} if described else {}
        self.manifest.put(record, rendered.tables | panel)
        if described:
            due[described.panel["pictures"]] = described.pictures
        for name, data in due.items():
            with atomic_path(self.path / name) as partial_file:
                partial_file.write_bytes(data)
        self.notes += [f"{record.case}: {note}" for note in rendered.notes]

    def panels(self, without: Collection[str] = ()) -> Iterator[dict[str, Any]]:
        """Each case's part of the report, one at a time."""
        return (json.loads(content) for case, content in self.manifest.pieces(PANEL) if case not in without)

    def write_tables(self, failures: Mapping[str, str], review: Review) -> None:
        for name in TABLES:
            self.write_summary(name, partial(join_table, self.manifest, name, failures, review))

    def write_summary(self, name: str, write: Callable[[Path], object]) -> None:
        """Let `write` make a file that sums up the cases. If the user has changed the old one, both are kept."""
        draft = self.path / HIDDEN / name
        try:
            write(draft)
            if (digest := _digest(draft)) is None:
                self.remove_summary(name)
                return
            wanted = name
            while (self.path / name).exists() and not (self.overwrite or self._is_own_summary(name)):
                name = f"new-{name}"
            if name != wanted:
                self.notes.append(f"{self.path / wanted} is your own or has been changed, so the new one is {name}")
            self.manifest.note_written(name, digest)
            draft.replace(self.path / name)
        finally:
            draft.unlink(missing_ok=True)

    def remove_summary(self, name: str) -> None:
        """Delete a file that sums up the cases, unless it is the user's own or has been changed."""
        if self._is_own_summary(name):
            (self.path / name).unlink()

    def _saved_beside(self, record: Record) -> list[str]:
        return [name for name in slicer_names(record.stem) if name not in record.files and (self.path / name).is_file()]

    def _is_own_summary(self, name: str) -> bool:
        return self.manifest.wrote(name, _digest(self.path / name) or "")

    def _refuse_inputs(self, names: Collection[str]) -> None:
        for path in (self.path / name for name in names):
            if path.resolve() in self.inputs:
                raise AnatomarkError(
                    "it is an input, and a result would replace it", "choose another folder", file=path
                )


@contextmanager
def open_results(path: Path, model: str, *, overwrite: bool = False, patience: float = 0.0) -> Iterator[ResultFolder]:
    """The folder `path`, made if need be, for this caller alone. `model` is the fingerprint of what predicts."""
    if path.exists() and not path.is_dir():
        raise AnatomarkError("it is a file", "give a folder for the results", file=path)
    with open_manifest(path, patience) as manifest:
        # `rm -r OUT/*` leaves the hidden manifest, whose cases must not live on in the tables.
        for case in [r.case for r in manifest.records() if not any((path / name).exists() for name in r.files)]:
            manifest.forget(case)
        add_lacking_flags(manifest)
        yield ResultFolder(path, manifest, model, overwrite)


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
