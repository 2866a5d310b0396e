"""Training: prepare the cases, rehearse on left-out ones to calibrate, and train on all."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anatomark.check.dataset import FEWEST_EXAMPLES, check_dataset
from anatomark.geometry.intensity import Modality
from anatomark.io.dataset import Dataset, open_dataset
from anatomark.io.problems import Problem, raise_first_error
from anatomark.labelling.fitted.labeller import StructureModel, train_structure
from anatomark.landmarks.detector import DetectorTrainer
from anatomark.landmarks.placing import train_landmarks
from anatomark.model.calibration import Calibration, Trial
from anatomark.model.methods import trainers
from anatomark.model.pipeline import Pipeline
from anatomark.model.trained import Model
from anatomark.preparation import Annotations, TrainingSet, prepare
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Remote, Workers
from anatomark.shapes.boundary_net import train_learned
from anatomark.shapes.cost import CostTrainer
from anatomark.shapes.tips import find_tips

MAX_LANDMARKS = 1000
_REHEARSALS = 3
_REHEARSAL_EFFORT = 0.12
_TRIALS_A_REHEARSAL = 20  # at most, spread over the fold
_FAILED_CORRESPONDENCE = 0.85  # of the median Dice between mesh and mask
_LEAST_DICE = 0.6  # however low that median is

# Called with the stage's name, and the number of its tasks that are done and that are known so far.
Progress = Callable[[str, int, int], None]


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
    data: str | os.PathLike[str] | Dataset,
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
    progress: Progress | None = None,
) -> Training:
    """Check a folder (a `Dataset` is taken as checked), and train on it.

    `detector` and `cost` are names from `anatomark.methods`, or trainers. `refine` switches the learned stages
    that follow them; by default landmarks are always refined, and surfaces only after the "learned" cost, since the
    refinement would hide another cost's result. `vertices` is roughly each mesh's vertex count. `effort` scales the
    training time. `channel`, `frame` and `unit` are those of `open_dataset`. A `cluster` runs the pairwise
    registrations of the "ensemble" detector.
    """
    train_detector, train_cost = trainers(detector, cost)
    check_options(vertices=vertices, modality=modality, effort=effort, seed=seed, jobs=jobs)

    def workers(stage: str) -> Workers:
        return Workers(jobs, (lambda done, known: progress(stage, done, known)) if progress else None, cluster)

    problems: Sequence[Problem] = ()
    if not isinstance(data, Dataset):
        if progress:
            progress("Checking", 0, 1)
        problems = check_dataset(Path(data), channel=channel, frame=frame, unit=unit, jobs=jobs)
        raise_first_error(problems)
        data = open_dataset(Path(data), channel=channel, frame=frame, unit=unit)
    if len(data.landmark_names) > MAX_LANDMARKS:
        raise AnatomarkError(
            f"the data set has {len(data.landmark_names):,} landmarks; a model takes at most {MAX_LANDMARKS:,}"
        )
    prepared = prepare(data, modality=modality, vertices=vertices, seed=seed, workers=workers("Preparing"))
    prepared = replace(prepared, context=replace(prepared.context, effort=effort, workers=workers("Training")))
    named, labels = len(data.landmark_names), tuple(prepared.anchor_vertices)
    _check_counts(data, prepared)

    def fit(cases: TrainingSet) -> Pipeline:
        context, surfaces = cases.context, cases.surfaces
        # Structures share one budget, which grows slowly with their number, but each keeps a fifth of a full one.
        shared = replace(context, effort=context.effort * max(len(labels) ** -0.7, 0.2) if labels else 0)

        def structure(label: int) -> StructureModel:
            refines = train_cost is train_learned if refine is None else refine
            return train_structure(
                surfaces[label], cases.regions(label), cases.anchor_vertices[label], shared, train_cost, refines
            )

        structures, landmarks = context.workers.together(
            lambda: context.workers.map(structure, labels),
            lambda: train_landmarks(
                list(cases.examples.values()),
                named,
                cases.annotations.pose_varies,
                context,
                train_detector,
                refine is not False,
            ),
        )
        meshes = {
            label: {n: match.mesh for n, match in found.items()} for label, found in cases.annotations.matches.items()
        }
        tips = find_tips(cases.examples, meshes, landmarks.locator.spatial.scatter[:named].tolist(), context.voxel)
        return Pipeline(
            landmarks, labels, tuple(structures), cases.annotations.touching, tips if landmarks.refines else ()
        )

    def rehearse(left_out: Sequence[int]) -> list[Trial]:
        pipeline = fit(prepared.subset(_cases_to_keep(prepared, left_out), effort * _REHEARSAL_EFFORT))
        return prepared.context.workers.map(
            lambda n: _trial(pipeline, prepared, n, named), left_out[:: -(-len(left_out) // _TRIALS_A_REHEARSAL)]
        )

    parts = folds([case.group for case in data.cases], _REHEARSALS, seed)
    parts = parts if len(parts) > 1 else folds([case.name for case in data.cases], _REHEARSALS, seed)
    pipeline, rehearsed = prepared.context.workers.together(
        lambda: fit(prepared), lambda: prepared.context.workers.map(rehearse, parts)
    )
    trials = tuple(sorted((trial for part in rehearsed for trial in part), key=lambda trial: trial.case))
    reaches = np.array([net.reach for net in pipeline.landmarks.nets[:named]])
    calibration = Calibration.fit(trials, labels, reaches / 2, prepared.annotations.missing.sum(axis=0) > 0)
    settings = {
        "cases": len(data.cases),
        "detector": _name(detector),
        "cost": _name(cost),
        "effort": effort,
        "seed": seed,
    }
    names = tuple(data.structures[label] for label in labels)
    model = Model(
        prepared.intensity, prepared.context.voxel, data.landmark_names, names, pipeline, calibration, settings
    )
    return Training(
        model, data, prepared, trials, (*map(str, problems), *correspondence_warnings(data, prepared.annotations))
    )


def check_options(
    *, vertices: int | None, jobs: int | None, modality: str | None = None, effort: float = 1.0, seed: int = 0
) -> None:
    """Refuse options of `run_training` that are out of range."""
    for fine, rule in [
        (vertices is None or 50 <= vertices <= 200_000, "vertices must be from 50 to 200,000"),
        (modality in (None, "ct", "mr"), "modality must be ct or mr"),
        (0 < effort <= 100, "effort must be above 0 and at most 100"),
        (seed >= 0, "seed must not be negative"),
        (jobs is None or jobs > 0, "jobs must be at least 1"),
    ]:
        if not fine:
            raise AnatomarkError(rule)


def folds(groups: Sequence[str], count: int, seed: int = 0) -> list[list[int]]:
    """The case indices of at most `count` folds of about equal size, with each group whole in one fold."""
    members: dict[str, list[int]] = {}
    for index in np.random.default_rng(seed).permutation(len(groups)).tolist():
        members.setdefault(groups[index], []).append(index)
    parts: list[list[int]] = [[] for _ in range(min(count, len(members)))]
    for cases in sorted(members.values(), key=len, reverse=True):
        min(parts, key=len).extend(cases)
    return [sorted(part) for part in parts]


def correspondence_warnings(dataset: Dataset, annotations: Annotations) -> list[str]:
    """One line for each mesh that fails to cover its mask, and for each case whose pose is unknown."""
    lines = [
        f"{dataset.cases[n].name}: it has too few landmarks to tell how it is turned, and is left out; add more"
        for n in annotations.unposed
    ]
    for label, matches in annotations.matches.items():
        usual = np.median([match.dice for match in matches.values()])
        lines += [
            f"{dataset.cases[n].name}: the mesh of {dataset.structures[label]} "
            f"fits its mask poorly (Dice {match.dice:.2f}); check the mask"
            for n, match in matches.items()
            if match.dice < max(_FAILED_CORRESPONDENCE * usual, _LEAST_DICE)
        ]
    return lines


def _trial(pipeline: Pipeline, prepared: TrainingSet, case: int, named: int) -> Trial:
    example, regions = prepared.examples[case], prepared.annotations.regions
    placement = pipeline.landmarks.place(example.scan)
    segmented = pipeline.segment(example.scan, placement)
    placement = pipeline.with_tips(placement, segmented)
    meshes = {label: surface.mesh for label, surface in segmented.items()}
    dice = {
        label: found[case].dice(meshes[label]) if label in meshes else 0.0
        for label, found in regions.items()
        if case in found
    }
    errors = np.linalg.norm(placement.positions - example.positions, axis=1)[:named]
    return Trial(
        case, placement, errors, meshes, {label: surface.confidence for label, surface in segmented.items()}, dice
    )


def _cases_to_keep(prepared: TrainingSet, left_out: Sequence[int]) -> list[int]:
    """The other cases, and as few left-out ones as give each landmark and structure enough examples."""
    present = np.array([example.present for example in prepared.examples.values()])
    kept = ~np.isin(np.arange(len(present)), left_out)
    for cases in present.T:
        kept[np.flatnonzero(cases & ~kept)[: max(FEWEST_EXAMPLES - int((cases & kept).sum()), 0)]] = True
    return np.flatnonzero(kept).tolist()


def _check_counts(dataset: Dataset, prepared: TrainingSet) -> None:
    counts = dict(
        zip(dataset.landmark_names, np.sum([e.present for e in prepared.examples.values()], axis=0), strict=False)
    )
    counts |= {dataset.structures[label]: len(found) for label, found in prepared.annotations.matches.items()}
    if not counts:
        raise AnatomarkError("no case has a landmark or a labelled voxel; annotate the scans first")
    if rare := [name for name, count in counts.items() if count < FEWEST_EXAMPLES]:
        raise AnatomarkError(
            f"{rare[0]!r} is present in fewer than {FEWEST_EXAMPLES} cases; annotate it in more, or remove it"
        )


def _name(choice: Any) -> str:
    """A trainer's name, also behind `functools.partial`."""
    if isinstance(choice, str):
        return choice
    return str(getattr(getattr(choice, "func", choice), "__name__", "custom")).removeprefix("train_")
