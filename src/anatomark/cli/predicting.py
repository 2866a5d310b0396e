"""The predict command."""

from argparse import Namespace
from pathlib import Path

from anatomark import report
from anatomark.cli import terminal
from anatomark.cli.running import keep_freed_memory, open_cluster
from anatomark.cli.terminal import counted
from anatomark.model.trained import load
from anatomark.results.batch import Batch
from anatomark.results.folder import open_results
from anatomark.results.measured import read_measuring, write_measured
from anatomark.results.rendering import check_formats
from anatomark.results.review import read_review
from anatomark.results.sources import find_sources, name_cases
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.runners import Processes


def predict(options: Namespace) -> bool:
    formats = {*options.format, *(["candidates"] if options.candidates else [])}
    check_formats(formats)
    model = load(options.model)
    keep_freed_memory()
    measuring = read_measuring(options.points, options.measure, model)
    sources, unusable = find_sources(
        options.inputs,
        series=options.series,
        channel=options.channel,
        channel_names=model.channel_names,
        spacing=options.spacing,
        warn=terminal.warn,
    )
    if not sources:
        raise AnatomarkError(next(iter(unusable.values())))
    with (
        open_cluster(options.scheduler) as cluster,
        open_results(options.out, model.fingerprint, overwrite=options.overwrite) as folder,
        terminal.progress(quiet=True) as show,
    ):
        named = name_cases(sources, folder.manifest)
        folder.notes += [
            f"{source.path} is the case {source.case!r}, as another scan is called {given.case!r} too"
            for source, given in zip(named, sources, strict=True)
            if source.case != given.case
        ]
        batch = Batch(
            folder,
            cluster or Processes(options.jobs),
            formats,
            report.describe,
            lambda done: show("Predicting", done, len(sources) + len(unusable)),
            terminal.error,
        )
        for given, message in unusable.items():
            batch.fail(given, message)
        try:
            batch.run(model, batch.plan(named))
            write_summaries(batch)
            write_measured(folder, model, measuring, batch.failures)
        finally:
            show_notes(batch)
    terminal.say(outcome(batch))
    return bool(batch.failures)


def write_summaries(batch: Batch) -> None:
    """The tables and the report, of the cases of this run and of earlier ones."""
    folder, failures, review = batch.folder, batch.failures, read_review(batch.folder.path)

    def write_report(path: Path) -> None:
        report.write_prediction_page(path, folder.path, folder.panels(failures), failures, review)

    folder.write_tables(failures, review)
    folder.write_summary("report.html", write_report)


def show_notes(batch: Batch) -> None:
    for note in batch.folder.notes:
        terminal.warn(note)


def outcome(batch: Batch) -> str:
    parts = [
        f"Predicted {counted(batch.predicted, 'scan')}",
        f"{batch.doubtful:,} to review" if batch.doubtful else "",
        f"{batch.rebuilt:,} rebuilt from corrections" if batch.rebuilt else "",
        f"{batch.kept:,} done before" if batch.kept else "",
        f"{len(batch.failures):,} failed" if batch.failures else "",
    ]
    return f"{', '.join(filter(None, parts))}; see {batch.folder.path / 'report.html'}"
