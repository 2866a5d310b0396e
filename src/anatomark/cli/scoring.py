"""The evaluate and crossval commands."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path

from anatomark import evaluation as scores
from anatomark.cli import terminal
from anatomark.cli.data import open_checked, reading_options
from anatomark.cli.terminal import counted, figure
from anatomark.evaluation import Evaluation
from anatomark.evaluation.scoring import TOLERANCES
from anatomark.evaluation.summary import summarise_landmarks, summarise_structures
from anatomark.evaluation.tables import score_files, summary_json
from anatomark.io.cases import Dataset
from anatomark.io.tables import write_table
from anatomark.results.folder import ResultFolder, open_results
from anatomark.runtime.errors import AnatomarkError


def evaluate(options: Namespace) -> bool:
    evaluation = _evaluate(options.truth, options.predicted, options)
    _show(evaluation, options.json)
    if options.out:
        with open_results(options.out, "") as folder:
            _write(evaluation, folder)
        for note in folder.notes:
            terminal.warn(note)
    return False


def crossval(options: Namespace) -> bool:
    from anatomark import report
    from anatomark.cli.predicting import outcome, show_notes, write_summaries
    from anatomark.cli.running import open_cluster
    from anatomark.cli.training import training_options
    from anatomark.evaluation.crossval import identity, predict_folds, split
    from anatomark.results.batch import Batch
    from anatomark.runtime.runners import InProcess, Processes

    settings = training_options(options)
    if options.out.resolve() == options.data.resolve():
        raise AnatomarkError(
            f"{options.out}: predictions would replace the data set's annotations; choose another folder"
        )
    with open_cluster(options.scheduler) as cluster:
        dataset, _ = open_checked(options)
        parts = split(dataset, options.folds, options.seed)
        if len(parts) < options.folds:
            terminal.warn(f"there are only {len(parts)} groups, and so {len(parts)} folds")
        key = identity(dataset, parts, settings, options.jobs)
        with open_results(options.out, key, overwrite=options.overwrite) as folder:
            with terminal.progress() as show:
                batch = Batch(
                    folder,
                    cluster or Processes(options.jobs),
                    ["candidates"],
                    report.describe,
                    lambda done: show("Cross-validating", done, len(dataset.cases)),
                    terminal.error,
                    rebuilds=False,  # that would train the folds again, and score the user's corrections
                )
                # Here one fold at a time has all the cores, so that memory holds only one training set.
                settings |= {"jobs": options.jobs, "progress": None if cluster else show}
                predict_folds(dataset, parts, settings, batch, cluster or InProcess())
            write_summaries(batch)
            rows = [
                (case.name, case.group, n + 1) for n, part in enumerate(parts) for case in dataset.subset(part).cases
            ]
            folder.write_summary("folds.csv", partial(write_table, header=("case", "group", "fold"), rows=sorted(rows)))
            terminal.note(outcome(batch))
            evaluation = _evaluate(dataset, options.out, options)
            _show(evaluation, options.json)
            _write(evaluation, folder)
    show_notes(batch)
    return bool(batch.failures)


def _evaluate(truth: Path | Dataset, predicted: Path, options: Namespace) -> Evaluation:
    with terminal.progress(quiet=True) as show:
        return scores.evaluate(
            truth,
            predicted,
            tolerances=sorted(set(options.within or TOLERANCES)),
            jobs=options.jobs,
            progress=partial(show, "Scoring"),
            **reading_options(options),
        )


def _write(evaluation: Evaluation, folder: ResultFolder) -> None:
    from anatomark import report

    files: dict[str, Callable[[Path], None]] = score_files(evaluation)
    for name, write in (files | {"evaluation.html": partial(report.write_evaluation_report, evaluation)}).items():
        folder.write_summary(name, write)
    terminal.note(f"Wrote each case's scores to {folder.path}; see {folder.path / 'evaluation.html'}")


def _show(evaluation: Evaluation, as_json: bool) -> None:
    for warning in evaluation.warnings:
        terminal.warn(warning)
    if as_json:
        sys.stdout.write(summary_json(evaluation))
        return
    summary = evaluation.summary
    terminal.say(f"Scores on {counted(len(evaluation.truth.cases), 'case')}:")
    terminal.say()
    _show_structures(evaluation)
    _show_landmarks(evaluation)
    if "spurious_structures" in summary:
        terminal.say(f"Predicted but not in the truth: {counted(int(summary['spurious_structures']), 'structure')}.")
    if "radius_held" in summary:
        terminal.say(f"The 90% radius held the true position {summary['radius_held']:.0%} of the time.")
    if "quality_correlation" in summary:
        terminal.say(f"The quality score's correlation with Dice is {summary['quality_correlation']:.2f}.")


def _show_structures(evaluation: Evaluation) -> None:
    ordered = sorted(evaluation.structures, key=lambda score: score.label)
    rows = [(name, summarise_structures(list(own))) for name, own in groupby(ordered, lambda score: score.structure)]
    columns = {
        "dice": ("Dice", ".3f"),
        "worst_dice": ("Worst", ".3f"),
        "surface_mm": ("Surface mm", ".2f"),
        "surface_95_mm": ("95% mm", ".2f"),
        "structures_found": ("Found", ".0%"),
    }
    _show_rows("Structure", rows, evaluation.summary, columns)


def _show_landmarks(evaluation: Evaluation) -> None:
    order = {name: number for number, name in enumerate(evaluation.truth.landmark_names)}
    groups = groupby(
        sorted(evaluation.landmarks, key=lambda score: order[score.landmark]), lambda score: score.landmark
    )
    rows = [(name, summarise_landmarks(list(own), evaluation.tolerances)) for name, own in groups]
    columns = {
        "found": ("Found", ".0%"),
        "mean_mm": ("Mean mm", ".2f"),
        "median_mm": ("Median", ".2f"),
        **{f"within_{mm:g}mm": (f"<={mm:g}", ".0%") for mm in evaluation.tolerances},
        "absent_right": ("Absent right", ".0%"),
    }
    _show_rows("Landmark", rows, evaluation.summary, columns)


def _show_rows(
    title: str,
    rows: list[tuple[str, dict[str, float]]],
    overall: dict[str, float],
    columns: Mapping[str, tuple[str, str]],
) -> None:
    if not rows:
        return
    columns = {key: column for key, column in columns.items() if key in overall}
    rows = [*rows, ("all", overall)] if len(rows) > 1 else rows
    cells = [[name, *(figure(own.get(key), form) for key, (_, form) in columns.items())] for name, own in rows]
    terminal.table([title, *(heading for heading, _ in columns.values())], cells)
