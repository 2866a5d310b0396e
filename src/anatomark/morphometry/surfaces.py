"""A cohort's structures as corresponding meshes."""

from collections.abc import Mapping

import numpy as np

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import REFLECTION
from anatomark.io.cases import Dataset
from anatomark.io.meshes import read_mesh
from anatomark.io.problems import called
from anatomark.morphometry.specimens import Specimens
from anatomark.preparation import Annotations, annotate
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Match
from anatomark.training.checks import correspondence_warnings


def having_surfaces(dataset: Dataset) -> Dataset:
    return dataset.subset(n for n, case in enumerate(dataset.cases) if case.labels_path or case.mesh_paths)


def surface_specimens(
    dataset: Dataset, vertices: int | None, workers: Workers, warnings: list[str], templates: Mapping[str, Mesh]
) -> tuple[dict[str, Specimens], Annotations | None]:
    """Each structure that any case has, by name; and the annotations, unless the meshes corresponded as they came."""
    if not vertices and not any(case.labels_path for case in dataset.cases):
        given = {name: _as_given(dataset, name, templates.get(name)) for name in dataset.structures.values()}
        if None not in given.values():
            return {name: _specimens(matches) for name, matches in given.items() if matches}, None
    means = {label: templates[name] for label, name in dataset.structures.items() if name in templates}
    annotations = annotate(dataset, vertices, workers, mirror=True, means=means)
    warnings += correspondence_warnings(dataset, annotations)
    drawn = {n for regions in annotations.regions.values() for n in regions}
    warnings += [
        f"{case.name}: its labels are empty, so its shapes are left out"
        for n, case in enumerate(dataset.cases)
        if n not in drawn
    ]
    for label, regions in annotations.regions.items():
        name, shaped = dataset.structures[label], annotations.matches.get(label, regions)
        for cases, reason in ((drawn - regions.keys(), "is empty"), (regions.keys() - shaped, "meets ignored voxels")):
            if cases:
                left_out = called("case", [dataset.cases[n].name for n in sorted(cases)])
                warnings.append(f"the shapes of {name} leave out {left_out}, where its mask {reason}")
    return {
        dataset.structures[label]: _specimens(
            {dataset.cases[n].name: match for n, match in matches.items()}, [annotations.rotations[n] for n in matches]
        )
        for label, matches in annotations.matches.items()
    }, annotations


def _as_given(dataset: Dataset, structure: str, template: Mesh | None) -> dict[str, Match] | None:
    """The cases' own meshes, or None if their faces differ. A mirrored copy may have its faces turned over."""
    matches = {}
    for case in dataset.cases:
        if structure in case.mesh_paths:
            mesh = read_mesh(case.mesh_paths[structure])
            template = template or mesh
            if len(mesh.vertices) != len(template.vertices) or not _same_faces(mesh.faces, template.faces):
                return None
            matches[case.name] = Match(mesh, 1.0, False, mesh, np.ones(len(mesh.vertices), bool))
    return matches


def _same_faces(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other) or np.array_equal(np.sort(one, axis=1), np.sort(other, axis=1))


def _specimens(matches: dict[str, Match], axes: list[np.ndarray] | None = None) -> Specimens:
    points = np.array(
        [own.shape.vertices @ REFLECTION if own.mirrored else own.shape.vertices for own in matches.values()]
    )
    return Specimens(tuple(matches), points, next(iter(matches.values())).shape.faces, axes, matches)
