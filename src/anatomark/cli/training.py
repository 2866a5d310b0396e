"""The train command."""

import tempfile
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from anatomark import report
from anatomark.cli import terminal
from anatomark.cli.data import open_checked
from anatomark.cli.running import open_cluster
from anatomark.cli.terminal import figure
from anatomark.model.methods import COSTS, trainers
from anatomark.runtime.errors import AnatomarkError
from anatomark.training.run import Training, run_training

# A few scans may agree by chance, so a usual deviation, as a share of the shortfall from one, counts as some more.
_ASSUMED_SPREAD, _ASSUMED_SCANS = 0.3, 3

_JDL_SETTINGS = {
    "box": "--box",
    "atoms": "--atoms",
    "sparsity": "--sparsity",
    "weight": "--lambda",
    "positions": "--positions",
}


def train(options: Namespace) -> bool:
    path, settings = options.out, training_options(options)
    _check_target(path, options.overwrite)
    if options.scheduler and options.detector != "ensemble":
        terminal.warn("only --detector ensemble has work for a cluster, so training runs here")
    with open_cluster(options.scheduler if options.detector == "ensemble" else None) as cluster:
        dataset, warnings = open_checked(options)
        with terminal.progress() as show:
            training = run_training(dataset, jobs=options.jobs, cluster=cluster, progress=show, **settings)
    training.model.save(path, overwrite=options.overwrite)
    for warning in training.warnings:
        terminal.warn(warning)
    _show_modalities(training, options.modality)
    _show_expected_accuracy(training)
    terminal.say(f"Wrote the model {path}")
    page = path.with_name(f"{path.name.removesuffix('.anatomark')}.report.html")
    report.write_training_report(replace(training, warnings=(*warnings, *training.warnings)), page)
    terminal.say(f"Wrote the training report {page}")
    return False


def training_options(options: Namespace) -> dict[str, Any]:
    """The options of `run_training` that decide the model."""
    trainers(options.detector, options.cost)  # refuses an unknown name before the data is read
    names = ("detector", "cost", "refine", "vertices", "modality", "effort", "seed")
    settings = {name: getattr(options, name) for name in names}
    if given := {name: value for name in _JDL_SETTINGS if (value := getattr(options, name)) is not None}:
        if options.cost != "jdl":
            raise AnatomarkError(f"{_JDL_SETTINGS[next(iter(given))]} is a setting of --cost jdl; give that too")
        settings["cost"] = partial(COSTS["jdl"], **given)
    return settings


def _check_target(path: Path, overwrite: bool) -> None:
    """Finds out before training whether the model can be saved."""
    if path.is_dir():
        raise AnatomarkError(f"{path}: it is a folder; give a file's name, such as {path / 'model.anatomark'}")
    if path.exists() and not overwrite:
        raise AnatomarkError(f"{path}: it exists already; choose another name, or give --overwrite")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise AnatomarkError(f"{path}: it cannot be written ({error.strerror}); choose another place") from error


def _show_modalities(training: Training, given: str | None) -> None:
    if given or training.model.takes_surfaces:
        return
    kinds = {"ct": "CT, with one scale for all scans", "mr": "MR or the like, with each scan scaled by its own range"}
    names = training.model.channel_names
    for n, intensity in enumerate(training.prepared.intensities):
        other = "mr" if intensity.modality == "ct" else "ct"
        subject = f"channel {names[n]}" if names else "the scans"
        remedy = f"put {other.upper()} in its name in dataset.json" if names else f"give --modality {other}"
        terminal.say(f"Took {subject} for {kinds[intensity.modality]}. If that is wrong, {remedy}.")


def _show_heading(measure: str, scans: int) -> None:
    terminal.say(f"Expected accuracy: {measure} on {scans} left-out scan{'s' * (scans != 1)}, after shorter training")
    terminal.say()


def _likely_range(dice: list[float]) -> str:
    """Student's 90% interval, from each left-out scan's mean."""
    freedom = len(dice) - 1 + _ASSUMED_SCANS
    squares = len(dice) * np.var(dice) + _ASSUMED_SCANS * (_ASSUMED_SPREAD * (1 - np.mean(dice))) ** 2
    spread = stdtrit(freedom, 0.95) * np.sqrt(squares / freedom / len(dice))
    low, high = np.clip(np.mean(dice) + np.array([-spread, spread]), 0, 1)
    return f"From so few scans, the mean Dice of new ones may be from {low:.3f} to {high:.3f}."


def _show_expected_accuracy(training: Training) -> None:
    model, trials = training.model, training.trials
    if not trials:  # a warning has said so
        return
    if scored := [trial.dice for trial in trials if trial.dice]:
        _show_heading("Dice", len(scored))
        dice = {name: [own[label] for own in scored if label in own] for label, name in model.structures.items()}
        rows = [(name, f"{np.mean(own):.3f}", f"{min(own):.3f}") for name, own in dice.items() if own]
        terminal.table(("Structure", "Dice", "Worst"), rows)
        terminal.say(_likely_range([float(np.mean([*own.values()])) for own in scored]))
    elif model.structures:
        terminal.say(
            "No case could be left out, so the masks' accuracy is unknown and their quality is not calibrated."
        )
    if model.landmark_names:
        _show_heading("landmark error", sum(bool(np.isfinite(trial.errors).any()) for trial in trials))
        figures = zip(model.landmark_names, model.calibration.usual_errors, model.calibration.usual_radii, strict=True)
        rows = [(name, figure(error, ".2f"), figure(radius, ".2f")) for name, error, radius in figures]
        terminal.table(("Landmark", "Mean mm", "90% radius mm"), rows)
        if missed := sum(int(trial.missed.sum()) for trial in trials):
            there = sum(int(np.isfinite(trial.errors).sum()) for trial in trials)
            terminal.say(f"Of the {there} landmarks in those scans, {missed} would have been reported as missing.")
