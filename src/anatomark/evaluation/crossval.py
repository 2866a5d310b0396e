"""Cross-validation: each case is predicted by a model that saw nothing of its group."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from anatomark.io.cases import Case, Dataset
from anatomark.model.trained import Model, load
from anatomark.results.batch import Batch
from anatomark.results.manifest import HIDDEN
from anatomark.results.rendering import volume_digest
from anatomark.results.sources import Source
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.runners import Runner, WorkerDied
from anatomark.runtime.workers import Workers
from anatomark.training.folds import folds
from anatomark.training.run import run_training


def split(dataset: Dataset, count: int, seed: int) -> list[list[int]]:
    """The case indices of `count` folds, or of one for each group if there are fewer groups."""
    parts = folds([case.group for case in dataset.cases], count, seed)
    if len(parts) < 2:
        raise AnatomarkError("cross-validation needs at least two folds and two groups; check --folds and cases.csv")
    return parts


def identity(dataset: Dataset, parts: Sequence[Sequence[int]], options: Mapping[str, Any], jobs: int | None) -> str:
    """A SHA-256 of all that decides the folds' models. It takes the place of a single model's fingerprint."""
    settings = {
        name: (value.func.__name__, sorted(value.keywords.items())) if isinstance(value, partial) else value
        for name, value in sorted(options.items())
    }
    names = dataset.structures, dataset.landmark_names, dataset.modality
    contents = Workers(jobs).map(_contents, dataset.cases)
    return hashlib.sha256(ascii((version("anatomark"), parts, settings, names, contents)).encode()).hexdigest()


def predict_folds(
    dataset: Dataset, parts: Sequence[Sequence[int]], options: Mapping[str, Any], batch: Batch, trainers: Runner
) -> None:
    """Train with `options` for each of `parts` that has cases left to predict, and predict them in `batch`.

    A fold's model is kept until its cases are done, so a run that is killed loses only the training under way.
    """
    folder = batch.folder
    annotations = (path for case in dataset.cases for path in (case.labels_path, case.landmarks_path) if path)
    folder.inputs |= {path.resolve() for path in annotations}
    sources = [Source(case.name, case.scan) for case in dataset.cases if case.scan]
    tasks = {task.source.case: task for task in batch.plan(sources)}
    left = {
        n: [tasks[case.name] for case in dataset.subset(part).cases if case.name in tasks]
        for n, part in enumerate(parts)
    }
    paths = {n: folder.path / HIDDEN / f"fold-{n + 1}-{folder.model[:16]}.anatomark" for n in left if left[n]}

    def models() -> Iterator[tuple[int, Model]]:
        untrained = [n for n, path in paths.items() if not path.exists()]
        yield from ((n, load(path)) for n, path in paths.items() if n not in untrained)
        for n, model in trainers.each(partial(_train_fold, dataset, parts, options), untrained):
            if isinstance(model, WorkerDied):
                raise AnatomarkError(f"fold {n + 1}: {model}")
            model.save(paths[n])
            yield n, model

    for n, model in models():
        batch.run(model, left[n])
        paths[n].unlink()


def _train_fold(dataset: Dataset, parts: Sequence[Sequence[int]], options: Mapping[str, Any], fold: int) -> Model:
    others = dataset.subset(set(range(len(dataset.cases))) - set(parts[fold]))
    try:
        return run_training(others, **options).model
    except AnatomarkError as error:
        raise AnatomarkError(f"without the cases of fold {fold + 1}, {error}") from error


def _contents(case: Case) -> tuple[object, ...]:
    labels, landmarks = case.read_labels(), case.landmarks
    return (
        case.name,
        case.group,
        volume_digest(case.read_image()),
        labels and volume_digest(labels),
        landmarks and (landmarks.positions.tolist(), landmarks.status),
        {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in case.mesh_paths.items()},
    )
