"""The commands that need no model: check and convert."""

from argparse import Namespace
from typing import Any

from anatomark.check.dataset import Problem, check_dataset
from anatomark.cli import terminal
from anatomark.cli.terminal import counted
from anatomark.io import landmarks
from anatomark.io.dataset import Dataset, open_dataset
from anatomark.runtime.errors import AnatomarkError


def check(options: Namespace) -> bool:
    problems = _problems(options)
    for problem in problems:
        terminal.say(f"{problem.severity}: {problem}", "red" if problem.severity == "error" else "yellow")
    errors = sum(problem.severity == "error" for problem in problems)
    if not errors:
        terminal.say(f"Ready to train: {_contents(open_dataset(options.data, **reading_options(options)))}.")
    terminal.say(f"{counted(errors, 'error')}, {counted(len(problems) - errors, 'warning')}.")
    return bool(errors)


def convert(options: Namespace) -> bool:
    written = landmarks.convert(
        options.source,
        options.out,
        image=options.image,
        frame=options.frame,
        unit=options.unit,
        overwrite=options.overwrite,
        suffix=options.format,
        warn=terminal.warn,
    )
    terminal.say(f"Wrote {written[0] if len(written) == 1 else f'{len(written):,} files to {options.out}'}, in LPS mm")
    return False


def open_checked(options: Namespace) -> tuple[Dataset, list[str]]:
    """The data set and the warnings about it, which are printed. Errors are all printed, and stop the command."""
    problems = _problems(options)
    errors = [problem for problem in problems if problem.severity == "error"]
    if len(errors) == 1:
        raise errors[0].as_error()
    for problem in problems:
        (terminal.error if problem.severity == "error" else terminal.warn)(str(problem))
    if errors:
        raise AnatomarkError(f"{options.data}: it has {len(errors)} errors; mend them first")
    dataset = open_dataset(options.data, **reading_options(options))
    terminal.note(f"Found {_contents(dataset)}.")
    return dataset, [problem.as_remark() for problem in problems]


def reading_options(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("channel", "frame", "unit", "series", "spacing")}


def _problems(options: Namespace) -> list[Problem]:
    with terminal.progress(quiet=True) as show:
        show("Checking", 0, 0)
        return check_dataset(options.data, jobs=options.jobs, **reading_options(options))


def _contents(dataset: Dataset) -> str:
    return (
        f"{counted(len(dataset.cases), 'case')} with {counted(len(dataset.structures), 'structure')} "
        f"and {counted(len(dataset.landmark_names), 'landmark')}"
    )
