"""Predicting many scans into one folder, so that a run can fail in part, be killed, and go on."""

import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from anatomark.io.atomic import remove_partial_files, safe_names
from anatomark.io.blame import reading
from anatomark.model.prediction import Prediction
from anatomark.model.trained import Model
from anatomark.results.folder import Described, ResultFolder
from anatomark.results.manifest import Record
from anatomark.results.rendering import Rendered, check_formats, render
from anatomark.results.review import read_review
from anatomark.results.sources import Source
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.runners import Runner
from anatomark.runtime.workers import single_threaded

Describe = Callable[[Prediction, str], Described]


@dataclass(frozen=True)
class Task:
    """A scan to predict, and the name of its files."""

    source: Source
    stem: str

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
    `on_failure` with each message that goes into `failures`.
    """

    folder: ResultFolder
    runner: Runner
    formats: Collection[str] = ()
    describe: Describe | None = None
    progress: Callable[[int], None] = lambda done: None
    on_failure: Callable[[str], None] = lambda message: None
    predicted: int = 0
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
                if record is None:
                    stem = stems[source.case]
                    self.folder.refuse_strangers([f"labels/{stem}.nii.gz", f"landmarks/{stem}.mrk.json"])
                    tasks.append(Task(source, stem))
                elif self._is_finished(record):
                    self.kept += 1
                else:
                    tasks.append(Task(source, record.stem))
            except AnatomarkError as error:
                self.fail(source.case, str(error))
            self._count()
        return tasks

    def run(self, model: Model, tasks: Sequence[Task]) -> None:
        """Workers only read and compute. All writing is done here, so a full disk stops the run at once."""
        work = partial(_predict, model, tuple(self.formats), self.describe)
        for task, done in self.runner.each(work, tasks, Task.memory):
            source = task.source
            try:
                if isinstance(done, AnatomarkError):
                    raise done
                scan, formats = done.rendered.scan, sorted(self.formats)
                record = Record(source.case, task.stem, self.folder.model, scan, source.origin, done.stamp, formats, {})
                self.folder.add(record, done.rendered, done.described)
                self.predicted += 1
                self.doubtful += done.doubtful
            except AnatomarkError as error:
                self.fail(source.case, str(error.about(source.path)))
            self._count()

    def fail(self, case: str, message: str) -> None:
        self.failures[case] = message
        self.on_failure(message)

    def _count(self) -> None:
        self.progress(self.predicted + self.kept + len(self.failures))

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
                f"it has changed since {folder.path / corrected[0]} was corrected",
                "move that file away, or give --overwrite",
                file=source.path,
            )
        if aside := folder.withdraw(source.case, keep=not folder.overwrite):
            folder.notes.append(f"{source.case}: its scan has changed, so its earlier results were moved to {aside}")
        return None

    def _is_finished(self, record: Record) -> bool:
        folder = self.folder
        corrected = folder.corrected(record)
        if corrected and folder.overwrite:
            folder.withdraw(record.case, keep=False)
            return False
        folder.notes += [f"{folder.path / name} has been corrected, and is kept" for name in corrected]
        described = self.describe is None or folder.has_pictures(record.case)
        return described and folder.is_complete(record, self.formats)


def _is_recorded_scan(pair: tuple[Source, Record]) -> bool:
    return pair[0].is_scan_of(pair[1])


def _memory_to_compare(pair: tuple[Source, Record]) -> float:
    return pair[0].memory()


def _predict(model: Model, formats: Collection[str], describe: Describe | None, task: Task) -> _Done | AnatomarkError:
    source = task.source
    try:
        with single_threaded():
            with reading(source.path):
                stamp = source.stamp()
            prediction = model.predict(source.read())
            described = describe(prediction, source.case) if describe else None
            return _Done(render(prediction, source.case, task.stem, formats), stamp, described, bool(prediction.doubts))
    except AnatomarkError as error:
        return error.about(source.path)
    except MemoryError:
        return AnatomarkError("there is not enough memory to predict it", "give fewer --jobs, or crop it")
    except OSError as error:  # reading reports its own, so this is a full disk, which stops the run
        raise OSError(error.errno, error.strerror, error.filename or tempfile.gettempdir()) from error
    except Exception as error:  # whatever one scan does, the others must finish
        return AnatomarkError(f"it could not be predicted ({type(error).__name__}: {error})")
