"""Training: check and prepare the cases, train on all of them, and calibrate on left-out ones."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anatomark.check.dataset import MIN_CASES, check_dataset, check_held
from anatomark.geometry.intensity import Modality
from anatomark.io.dataset import Dataset, open_dataset
from anatomark.io.held import hold
from anatomark.io.images import Spacing
from anatomark.io.problems import Problem, raise_first_error
from anatomark.landmarks.detector import DetectorTrainer
from anatomark.model.calibration import Trial
from anatomark.model.differences import UsualView
from anatomark.model.methods import trainers
from anatomark.model.trained import Model
from anatomark.preparation import TrainingSet, prepare
from anatomark.runtime.workers import Remote, Workers
from anatomark.shapes.cost import CostTrainer
from anatomark.training.calibration_folds import attempt_left_out, calibrate
from anatomark.training.checks import check_counts, check_forms, check_options, check_size, correspondence_warnings
from anatomark.training.network import train_network
from anatomark.training.sides import side_names
from anatomark.training.stages import Methods, learn_shapes, train_pipeline

# Called with the stage's name, and the number of its tasks that are done and that are known so far.
Progress = Callable[[str, int, int], None]

NOT_CALIBRATED = (
    f"with fewer than {MIN_CASES} cases none can be left out, so the accuracy is unknown, and probabilities, radii and "
    "quality scores are not calibrated; look at every prediction, correct a few, and train again"
)


@dataclass(frozen=True, eq=False)
class Training:
    """A model and what was learnt about the data on the way, which stays out of the model file.

    Indices in `prepared` and `trials` are those of `dataset.cases`. `warnings` are one line each.
    """

    model: Model
    dataset: Dataset
    prepared: TrainingSet
    trials: tuple[Trial, ...]
    warnings: tuple[str, ...]


def run_training(
    data: str | os.PathLike[str] | Dataset | Iterable[Any],
    *,
    detector: str | DetectorTrainer = "learned",
    cost: str | CostTrainer = "learned",
    refine: bool | None = None,
    vertices: int | None = None,
    modality: Modality | None = None,
    effort: float = 1.0,
    seed: int = 0,
    jobs: int | None = None,
    cluster: Remote | None = None,
    channel: int | str | None = None,
    frame: str | None = None,
    unit: str | None = None,
    series: str | None = None,
    spacing: Spacing = None,
    progress: Progress | None = None,
) -> Training:
    """Check a folder and train on it; or on a list of cases, as `io.held.hold` takes. A `Dataset` is taken as checked.

    `detector` and `cost` are the names that the command takes, or trainers. `refine` switches the learned stages
    beside them; by default landmarks are always refined, and a network gives the masks only with the "learned" cost,
    since it would hide another cost's result. `vertices` is roughly each mesh's vertex count. `effort` scales the
    training time. `channel`, `frame`, `unit`, `series` and `spacing` are those of `open_dataset`. A `cluster` runs the
    pairwise registrations of the "ensemble" detector.
    """
    methods = Methods(*trainers(detector, cost), refine)
    check_options(vertices=vertices, modality=modality, effort=effort, seed=seed, jobs=jobs)

    def workers(stage: str) -> Workers:
        return Workers(jobs, (lambda done, known: progress(stage, done, known)) if progress else None, cluster)

    problems: Sequence[Problem] = ()
    if isinstance(data, str | os.PathLike):
        if progress:
            progress("Checking", 0, 1)
        problems = check_dataset(
            Path(data), channel=channel, frame=frame, unit=unit, series=series, spacing=spacing, jobs=jobs
        )
        raise_first_error(problems)
        data = open_dataset(Path(data), channel=channel, frame=frame, unit=unit, series=series, spacing=spacing)
    elif not isinstance(data, Dataset):
        data = hold(data)
        problems = check_held(data)
    check_size(data, methods.uses_network)
    prepared = prepare(
        data,
        modality=modality,
        vertices=vertices,
        seed=seed,
        workers=workers("Preparing"),
        anchors_each=not methods.uses_network,
    )
    prepared = replace(prepared, context=replace(prepared.context, effort=effort, workers=workers("Training")))
    check_counts(data, prepared)
    named, shapes, network = len(data.landmark_names), learn_shapes(prepared), None
    if not methods.uses_network:
        check_forms(data, prepared.annotations)
    elif prepared.annotations.regions:
        labelling = replace(prepared, context=replace(prepared.context, workers=workers("Training the labeller")))
        network = train_network(labelling, shapes, named, [case.drawn or () for case in data.cases])
    pipeline, attempts = prepared.context.workers.together(
        lambda: train_pipeline(prepared, shapes, named, methods, network.final if network else None),
        lambda: attempt_left_out(data, prepared, shapes, methods, network),
    )
    calibration, trials = calibrate(pipeline, prepared, named, attempts)
    settings = {
        "cases": len(data.cases),
        "detector": _name(detector),
        "cost": _name(cost),
        "effort": effort,
        "seed": seed,
    }
    names = tuple(data.structures[label] for label in pipeline.labels)
    model = Model(
        prepared.intensities[0],
        prepared.context.voxel,
        data.landmark_names,
        names,
        pipeline,
        calibration,
        settings,
        curves=data.curves,
        channel_names=data.channel_names,
        further_intensities=prepared.intensities[1:],
        usual_view=None if prepared.examples[0].scan.surface else UsualView.of([c.read_grid() for c in data.cases]),
        side_names=side_names(data, prepared, pipeline),
    )
    warnings = [*map(Problem.as_remark, problems), *correspondence_warnings(data, prepared.annotations)]
    return Training(model, data, prepared, trials, (*warnings, *([] if trials else [NOT_CALIBRATED])))


def _name(choice: Any) -> str:
    """A trainer's name, also behind `functools.partial`."""
    if isinstance(choice, str):
        return choice
    return str(getattr(getattr(choice, "func", choice), "__name__", "custom")).removeprefix("train_")
