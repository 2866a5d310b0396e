"""A case's own meshes, in the vertices of existing models."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import REFLECTION, Similarity
from anatomark.io.cases import Case
from anatomark.io.meshes import read_mesh
from anatomark.morphometry.fragments import fitted_fragment, is_open
from anatomark.morphometry.model import ProcrustesModel
from anatomark.preparation.grids import case_grid, working_lengths
from anatomark.preparation.structures import read_structures
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.correspondence import Match, match
from anatomark.shapes.region import Region
from anatomark.shapes.sides import mirror_images

_FOLLOWS = 0.9  # Dice with its mask, below which a mesh is drawn anew whatever the files' dates
_SAME_RUN = 2.0  # seconds
_SHRUNK = 1e-4  # of the usual area around a vertex; a part that a case lacks is drawn as a point


def own_matches(case: Case, models: Mapping[str, ProcrustesModel]) -> dict[str, Match]:
    """The case's open surfaces, fitted; and its meshes with their model's faces, redrawn if their masks changed."""
    given = {name: read_mesh(path) for name, path in case.mesh_paths.items() if name in models}
    alike = {name: mesh for name, mesh in given.items() if corresponds(mesh, models[name].mean)}
    if not case.labels_path:
        found = {name: whole_match(mesh) for name, mesh in alike.items()}
        for name in (name for name, mesh in given.items() if name not in alike and is_open(mesh)):
            try:
                found[name] = fitted_fragment(models[name], given[name])
            except AnatomarkError as error:
                raise error.about(case.mesh_paths[name]) from error
        return found
    names, found = {label: name for label, name in case.structures.items() if name in alike}, {}
    if not names:
        return {}
    grid, saved = case_grid(case), case.labels_path.stat().st_mtime
    regions = read_structures(replace(case, mesh_paths={}), grid, names, working_lengths([grid])[0]).regions
    for name, region in ((names[label], region) for label, region in regions.items()):
        found[name] = _kept(mesh := alike[name], region)
        if found[name].dice < _FOLLOWS or saved > case.mesh_paths[name].stat().st_mtime + _SAME_RUN:
            found[name] = _redrawn(models[name].mean, mesh, region)
    return found


def corresponds(mesh: Mesh, other: Mesh) -> bool:
    """Whether the two have the same faces. A mirrored copy may have them turned over."""
    alike = np.array_equal(mesh.faces, other.faces) or np.array_equal(np.sort(mesh.faces), np.sort(other.faces))
    return alike and len(mesh.vertices) == len(other.vertices)


def whole_match(mesh: Mesh) -> Match:
    """For a mesh that has no mask."""
    return Match(mesh, 1.0, False, mesh, np.ones(len(mesh.vertices), bool))


def _kept(mesh: Mesh, region: Region) -> Match:
    areas = mesh.vertex_areas
    seen = region.view.contains(mesh.vertices) & (areas > _SHRUNK * areas.mean())
    return replace(Match.given(mesh, region), seen=seen)


def _redrawn(mean: Mesh, earlier: Mesh, region: Region) -> Match:
    """`mean` on a corrected mask, in the pose and of the side that the `earlier` mesh had."""
    side = REFLECTION if mirror_images(earlier.vertices[None], mean.vertices)[0] else np.eye(3)
    return match(mean, region, side @ Similarity.fit(mean.vertices, earlier.vertices @ side).rotation)
