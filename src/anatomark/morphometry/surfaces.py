"""A cohort's structures as corresponding meshes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from anatomark.io.cases import Case, Dataset
from anatomark.io.meshes import read_mesh
from anatomark.io.problems import Remark, called
from anatomark.morphometry.fitting import corresponds, own_matches, whole_match
from anatomark.morphometry.fragments import is_open
from anatomark.morphometry.model import ProcrustesModel, superimposed
from anatomark.morphometry.specimens import Specimens
from anatomark.preparation import Annotations, annotate
from anatomark.results.manifest import HIDDEN
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Match
from anatomark.shapes.sides import mirrored
from anatomark.training.checks import correspondence_warnings

_SURVEYED_CASES = 7
_FEWEST_SEEN = 10  # vertices; fewer fix no pose, and the guessed ones must serve


def having_surfaces(dataset: Dataset) -> Dataset:
    return dataset.subset(n for n, case in enumerate(dataset.cases) if case.labels_path or case.mesh_paths)


def surface_specimens(
    dataset: Dataset, vertices: int | None, workers: Workers, warnings: list[str], models: Mapping[str, ProcrustesModel]
) -> tuple[dict[str, Specimens], Annotations | None]:
    """Each structure that has a fixed form, by name; and the annotations, if any were put in correspondence anew.

    A structure takes the vertices of its earlier model, if there are `models`; or else those that its meshes share.
    """
    names, annotations, axes = dataset.structures, None, {}
    found: dict[str, dict[str, Match]] = {}
    if not models and not vertices and not any(case.labels_path for case in dataset.cases):
        found = {name: matches for name in names.values() if (matches := _as_given(dataset, name))}
    elif templates := models or ({} if vertices else _predicted_templates(dataset)):
        found = _fitted(dataset, templates, workers, warnings)
    having = {name: set(matches) for name, matches in found.items()}
    if rest := {label: name for label, name in names.items() if name not in found}:
        _refuse_open_meshes(dataset, list(rest.values()))
        annotations = annotate(replace(dataset, structures=rest), vertices, workers, mirror=True)
        warnings += correspondence_warnings(dataset, annotations)
        having |= {names[label]: {dataset.cases[n].name for n in own} for label, own in annotations.regions.items()}
        for label, drawn in annotations.matches.items():
            found[names[label]] = {dataset.cases[n].name: match for n, match in drawn.items()}
            axes[names[label]] = [annotations.rotations[n] for n in drawn]
    warnings += _absences(dataset, having, found)
    return {name: _specimens(found[name], axes.get(name)) for name in names.values() if found.get(name)}, annotations


def _fitted(
    dataset: Dataset, models: Mapping[str, ProcrustesModel], workers: Workers, warnings: list[str]
) -> dict[str, dict[str, Match]]:
    """Each model's matches by case: the case's own meshes where they serve, and else its mean drawn onto the mask."""
    own = workers.map(lambda case: own_matches(case, models), dataset.cases)
    names = {label: name for label, name in dataset.structures.items() if name in models}
    due = {
        n: replace(case, mesh_paths={name: case.mesh_paths[name] for name in left if not case.labels_path})
        for n, case in enumerate(dataset.cases)
        if (left := (models.keys() if case.labels_path else models.keys() & case.mesh_paths) - own[n].keys())
    }
    if due:
        subset = replace(dataset, cases=tuple(due.values()), structures=names)
        means, rows = {label: models[name].mean for label, name in names.items()}, list(due)
        annotations = annotate(subset, None, workers, mirror=True, means=means)
        warnings += correspondence_warnings(subset, replace(annotations, unposed=()))
        for label, matches in annotations.matches.items():
            for n, match in matches.items():
                own[rows[n]].setdefault(names[label], match)
    by_case = list(zip(dataset.cases, own, strict=True))
    return {name: {case.name: matches[name] for case, matches in by_case if name in matches} for name in models}


def _absences(dataset: Dataset, having: Mapping[str, set[str]], shaped: Mapping[str, Collection[str]]) -> Iterator[str]:
    """Which cases each structure leaves out, and why, from the cases `having` it and those that are `shaped`."""
    drawn = {case for cases in having.values() for case in cases}
    for case in dataset.cases:
        if case.name not in drawn:
            yield Remark.on(case.name, "its labels are empty, so its shapes are left out")
    for name, own in having.items():
        for cases, reason in ((drawn - own, "is empty"), (own - set(shaped.get(name, own)), "meets ignored voxels")):
            if cases:
                yield f"the shapes of {name} leave out {called('case', sorted(cases))}, where its mask {reason}"


def _as_given(dataset: Dataset, structure: str) -> dict[str, Match]:
    """The cases' own meshes, or none if their faces differ."""
    matches: dict[str, Match] = {}
    for case in (case for case in dataset.cases if structure in case.mesh_paths):
        mesh = read_mesh(case.mesh_paths[structure])
        if matches and not corresponds(mesh, next(iter(matches.values())).mesh):
            return {}
        matches[case.name] = whole_match(mesh)
    return matches


def _predicted_templates(dataset: Dataset) -> dict[str, ProcrustesModel]:
    """For a folder of predictions, a rough model of each structure whose meshes correspond."""

    def is_predicted(case: Case) -> bool:
        return case.labels_path is not None and (case.labels_path.parents[1] / HIDDEN).is_dir()

    templates = {}
    for name in dataset.structures.values() if any(map(is_predicted, dataset.cases)) else ():
        paths = [case.mesh_paths[name] for case in dataset.cases if name in case.mesh_paths]
        meshes = [read_mesh(path) for path in paths[:: len(paths) // _SURVEYED_CASES + 1]]
        # Those of a cross-validation come from several models.
        if len(meshes) > 1 and all(corresponds(mesh, meshes[0]) for mesh in meshes):
            aligned = superimposed(np.array([mesh.vertices for mesh in meshes]))
            templates[name] = ProcrustesModel.of_aligned(aligned, meshes[0].faces)
    return templates


def _refuse_open_meshes(dataset: Dataset, structures: list[str]) -> None:
    for case in (case for case in dataset.cases if not case.labels_path):
        for path in (path for name, path in case.mesh_paths.items() if name in structures):
            if is_open(read_mesh(path)):
                mend = "close it, fit it with --model to an analysis of closed ones, or analyse landmarks on it"
                raise AnatomarkError("it is an open surface, and the meshes do not correspond", mend, file=path)


def _specimens(matches: dict[str, Match], axes: list[np.ndarray] | None) -> Specimens:
    flipped = np.array([match.mirrored for match in matches.values()])
    points = mirrored(np.array([match.shape.vertices for match in matches.values()]), flipped)
    seen = np.array([match.seen for match in matches.values()])
    known = seen | (seen.sum(axis=1, keepdims=True) < _FEWEST_SEEN)
    # What no scan shows is taken from the fullest one's guess, so that the model has no hole.
    known[seen.sum(axis=1).argmax()] |= ~known.any(axis=0)
    points[~known] = np.nan
    return Specimens(tuple(matches), points, ~seen, flipped, next(iter(matches.values())).shape.faces, axes, matches)
