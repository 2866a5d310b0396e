"""The training report: the data, the settings, the expected accuracy, and what the model learnt."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anatomark.io.tables import write_table
from anatomark.labelling.fitted.labeller import FitLabeller
from anatomark.report.appearance import affordable_cases, appearances
from anatomark.report.atoms import atom_sheets
from anatomark.report.charts import cumulative_chart
from anatomark.report.page import write_page
from anatomark.report.shapes import shape_sections
from anatomark.report.suspects import suspects
from anatomark.runtime.workers import Workers
from anatomark.training.run import Training


def write_training_report(training: Training, path: str | Path) -> None:
    """Write the page to `path`, and for NAME.html each case's appearance categories to NAME.categories.csv."""
    path, dataset, prepared, model = Path(path), training.dataset, training.prepared, training.model
    annotations, examples = prepared.annotations, list(prepared.examples.values())
    names, landmarks = [case.name for case in dataset.cases], dataset.landmark_names
    shapes = {label: shape for label, name in model.structures.items() if (shape := model.shape_models.get(name))}
    labeller = getattr(model.pipeline.labeller, "fit", None)
    labeller = labeller if isinstance(labeller, FitLabeller) else model.pipeline.labeller
    fits = zip(labeller.labels, labeller.structures, strict=True) if isinstance(labeller, FitLabeller) else ()

    # Workers of its own, as those of the training would go on reporting progress.
    context = replace(prepared.context, workers=Workers(prepared.context.workers.jobs))
    most = affordable_cases(len(landmarks), bool(model.structures), context.effort)
    # Categories are of intensities, and take several cases.
    landmarks = () if model.takes_surfaces or not training.trials else landmarks
    found = appearances(examples, len(landmarks), most, context)
    table = path.with_suffix(".categories.csv")
    if landmarks:
        rows = (
            (name, landmark, each.labels[n] + 1, "registration" if each.registered[n] else "intensity")
            for n, name in enumerate(names)
            for landmark, each in zip(landmarks, found, strict=True)
            if each.labels[n] >= 0
        )
        write_table(table, ["case", "landmark", "category", "assigned_by"], rows)

    def scan(n: int) -> Any:
        return examples[n].scan.levels[0]

    views = np.array([np.ptp(example.scan.grid.corners, axis=0) for example in examples])
    write_page(
        path,
        "training.html",
        model=model,
        names=names,
        groups=len({case.group for case in dataset.cases}),
        views=np.array([views.min(axis=0), np.median(views, axis=0), views.max(axis=0)]),
        annotations=annotations,
        accuracy=_accuracy(training),
        formless=[name for label, name in model.structures.items() if label not in shapes],
        appearances=dict(zip(landmarks, found, strict=True)),
        table=table.name,
        shapes=shape_sections(dataset, annotations, shapes),
        atoms={dataset.structures[label]: own for label, fit in fits if (own := atom_sheets(fit.costs))},
        suspects=suspects(dataset, annotations, shapes, training.warnings, training.trials, scan),
    )


def _accuracy(training: Training) -> dict[str, Any]:
    trials, annotations = training.trials, training.prepared.annotations
    errors = {
        name: np.array([trial.errors[n] for trial in trials]) for n, name in enumerate(training.dataset.landmark_names)
    }
    dice = {
        name: np.array([trial.dice.get(label, np.nan) for trial in trials])
        for label, name in training.model.structures.items()
    }
    present, missing = np.isfinite(annotations.landmarks[..., 0]).sum(axis=0), annotations.missing.sum(axis=0)
    return {
        "trials": len(trials),
        "error_chart": cumulative_chart(errors, "landmark error, mm"),
        "dice_chart": cumulative_chart(dice, "Dice", dice=True),
        "structures": {name: _spread(values, np.min) for name, values in dice.items()},
        "all_structures": _spread(np.ravel([*dice.values()]), np.min),
        "all_landmarks": (present.sum(), missing.sum(), _spread(np.ravel([*errors.values()]), np.max)),
        "landmarks": {
            name: (present[n], missing[n], _spread(values, np.max)) for n, (name, values) in enumerate(errors.items())
        },
    }


def _spread(values: np.ndarray, worst: Any) -> list[float]:
    """The mean, the median and the worst."""
    known = values[~np.isnan(values)]
    return [float(measure(known)) if len(known) else np.nan for measure in (np.mean, np.median, worst)]
