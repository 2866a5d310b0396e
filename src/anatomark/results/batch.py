"""Predicting many scans into one folder, so that a run can fail in part, be killed, and go on."""

import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from anatomark.io.atomic import remove_partial_files, safe_names
from anatomark.io.blame import reading
from anatomark.model.prediction import Prediction
from anatomark.model.trained import Model
from anatomark.results.corrections import Corrections, is_followed
from anatomark.results.folder import Described, ResultFolder, slicer_names
from anatomark.results.manifest import Record
from anatomark.results.rendering import Rendered, check_formats, render
from anatomark.results.review import read_review
from anatomark.results.sources import Source
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.runners import Processes, Runner
from anatomark.runtime.workers import single_threaded

Describe = Callable[[Prediction, str], Described]


@dataclass(frozen=True)
class Task:
    """A scan to predict, the name of its files, and the digests of the `corrections` that they are to follow.

    `aim` is "results" for a case that lacks some, "corrections" if those have changed, or else "pictures".
    """

    source: Source
    stem: str
    formats: frozenset[str]
    corrections: dict[str, str] = field(default_factory=dict)
    aim: Literal["results", "corrections", "pictures"] = "results"

    def memory(self) -> float:
        return self.source.memory()


@dataclass(frozen=True, eq=False)
class _Done:
    rendered: Rendered
    stamp: str
    described: Described | None
    doubtful: bool


@dataclass(eq=False)
class Batch:
    """One run into `folder`: `plan` finds what is left to do, and `run` does it.

    `describe` makes a case's part of the report. `progress` is called with the number of cases that are dealt with, and
    `on_failure` with each message that goes into `failures`. With `rebuilds`, a finished case is done again to follow
    its corrections or to mend its pictures.
    """

    folder: ResultFolder
    runner: Runner
    formats: Collection[str] = ()
    describe: Describe | None = None
    progress: Callable[[int], None] = lambda done: None
    on_failure: Callable[[str], None] = lambda message: None
    rebuilds: bool = True
    predicted: int = 0
    rebuilt: int = 0
    doubtful: int = 0
    kept: int = 0
    failures: dict[str, str] = field(default_factory=dict)

    def plan(self, sources: Sequence[Source]) -> list[Task]:
        """The sources that lack results from this model. Results that are out of date leave the folder now."""
        check_formats(self.formats)
        read_review(self.folder.path)  # a fault in it should not wait for the end of the run
        self.folder.inputs |= {path.resolve() for source in sources for path in source.scan.paths}
        stems = safe_names(source.case for source in sources)
        self.folder.clear_other_models(stems)
        remove_partial_files(self.folder.path)
        tasks, changed = [], self._changed(sources)
        for source in sources:
            try:
                record = self._current_record(source, source.case in changed)
                if task := self._new_task(source, stems[source.case]) if record is None else self._task(source, record):
                    tasks.append(task)
                else:
                    self.kept += 1
            except AnatomarkError as error:
                self.fail(source.case, str(error))
            self._count()
        if self.rebuilds:
            self._note_unfollowed(stems)
        return tasks

    def run(self, model: Model, tasks: Sequence[Task]) -> None:
        """Workers only read and compute. All writing is done here, so a full disk stops the run at once."""
        work = partial(_predict, model, self.folder.path, self.describe)
        # A cluster's workers need not see the folder, which has the corrections.
        here = self.runner if isinstance(self.runner, Processes) else Processes()
        fresh, corrected = [t for t in tasks if not t.corrections], [t for t in tasks if t.corrections]
        for task, done in chain(self.runner.each(work, fresh, Task.memory), here.each(work, corrected, Task.memory)):
            source = task.source
            try:
                if isinstance(done, AnatomarkError):
                    raise done
                scan, formats = done.rendered.scan, sorted(task.formats)
                record = Record(source.case, task.stem, self.folder.model, scan, source.origin, done.stamp, formats, {})
                self.folder.add(replace(record, corrections=task.corrections), done.rendered, done.described)
                self.predicted += task.aim == "results"
                self.doubtful += task.aim == "results" and done.doubtful
                self.rebuilt += task.aim == "corrections"
                self.kept += task.aim == "pictures"
            except AnatomarkError as error:
                self.fail(source.case, str(error.about(source.path)))
            self._count()

    def fail(self, case: str, message: str) -> None:
        self.failures[case] = message
        self.on_failure(message)

    def _count(self) -> None:
        self.progress(self.predicted + self.rebuilt + self.kept + len(self.failures))

    def _changed(self, sources: Sequence[Source]) -> set[str]:
        """The cases whose scan is not the one in their record. Workers do the reading, since that may crash."""
        records = ((source, self.folder.manifest.get(source.case)) for source in sources)
        unsure = [(source, record) for source, record in records if record and not source.has_stamp_of(record)]
        answers = self.runner.each(_is_recorded_scan, unsure, _memory_to_compare)
        return {source.case for (source, _), same in answers if same is not True}

    def _current_record(self, source: Source, changed: bool) -> Record | None:
        """The case's record, if it is of this very scan."""
        folder = self.folder
        record = folder.manifest.get(source.case)
        if record is None:
            return None
        if not changed:
            moved = replace(record, origin=source.origin, stamp=source.stamp())
            if moved != record:
                folder.manifest.put(moved, {})
            return moved
        if not folder.overwrite and (corrected := folder.corrected(record)):
            raise AnatomarkError(
                f"it has changed since {folder.path / min(corrected)} was corrected",
                "move that file away, or give --overwrite",
                file=source.path,
            )
        if aside := folder.withdraw(source.case, keep=not folder.overwrite):
            folder.notes.append(f"{source.case}: its scan has changed, so its earlier results were moved to {aside}")
        return None

    def _new_task(self, source: Source, stem: str) -> Task:
        self.folder.refuse_strangers([f"labels/{stem}.nii.gz", f"landmarks/{stem}.mrk.json", *slicer_names(stem)])
        return Task(source, stem, frozenset(self.formats))

    def _task(self, source: Source, record: Record) -> Task | None:
        """What is left to do for a case that has been predicted."""
        folder = self.folder
        corrected = folder.corrected(record)
        if corrected and folder.overwrite:
            if aside := folder.withdraw(record.case, keep=False):
                folder.notes.append(f"{record.case}: the segmentation beside its labels was moved to {aside}")
            return Task(source, record.stem, frozenset(self.formats))
        followed = {name: digest for name, digest in corrected.items() if self.rebuilds and is_followed(name)}
        task = Task(source, record.stem, frozenset({*self.formats, *record.formats}), followed)
        folder.notes += [
            f"{folder.path / name} has been corrected, and is kept, but no other file follows it"
            for name in corrected
            if name not in followed
        ]
        if self.rebuilds and followed != record.corrections:
            folder.notes += [
                f"{folder.path / name} has been corrected, and is kept; the case's other files follow it"
                if name in followed
                else f"the correction in {folder.path / name} is gone, so the case's files no longer follow it"
                for name in sorted({*followed, *record.corrections})
            ]
            return replace(task, aim="corrections")
        if not folder.is_complete(record, self.formats):
            return task
        if self.rebuilds and self.describe and not folder.has_pictures(record.case):
            return replace(task, aim="pictures")
        return None

    def _note_unfollowed(self, cases: Collection[str]) -> None:
        """Of corrections to other `cases` than those of this run."""
        for record in (record for record in self.folder.manifest.records() if record.case not in cases):
            for name, digest in self.folder.corrected(record).items():
                if is_followed(name) and digest != record.corrections.get(name):
                    self.folder.notes.append(
                        f"{self.folder.path / name} has been corrected; give its scan too, for the tables to follow it"
                    )


def _is_recorded_scan(pair: tuple[Source, Record]) -> bool:
    return pair[0].is_scan_of(pair[1])


def _memory_to_compare(pair: tuple[Source, Record]) -> float:
    return pair[0].memory()


def _predict(model: Model, folder: Path, describe: Describe | None, task: Task) -> _Done | AnatomarkError:
    source = task.source
    try:
        with single_threaded():
            with reading(source.path):
                stamp = source.stamp()
            corrections = Corrections(folder, list(task.corrections))
            prediction = corrections.applied(model, model.predict(source.read()))
            described = describe(prediction, source.case) if describe else None
            rendered = render(prediction, source.case, task.stem, task.formats)
            rendered = replace(rendered, notes=(*corrections.notes, *rendered.notes))
            return _Done(rendered, stamp, described, bool(prediction.doubts))
    except AnatomarkError as error:
        return error.about(source.path)
    except MemoryError:
        return AnatomarkError("there is not enough memory to predict it", "give fewer --jobs, or crop it")
    except OSError as error:  # reading reports its own, so this is a full disk, which stops the run
        raise OSError(error.errno, error.strerror, error.filename or tempfile.gettempdir()) from error
    except Exception as error:  # whatever one scan does, the others must finish
        return AnatomarkError(f"it could not be predicted ({type(error).__name__}: {error})")
