"""A data set's annotations, measured and put in correspondence."""

from dataclasses import dataclass

import numpy as np

from anatomark.io.dataset import Dataset
from anatomark.preparation.grids import case_grid, working_lengths
from anatomark.preparation.poses import find_rotations
from anatomark.preparation.structures import read_structures
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Match, Region, correspond


@dataclass(frozen=True, eq=False)
class Annotations:
    """Each case's annotations, measured and put in correspondence. Inner dictionaries are keyed by case index.

    Where pose varies, `unposed` are the cases with too few annotations to tell theirs. They are not learnt from.
    """

    voxel: float
    extent: float
    landmarks: np.ndarray
    missing: np.ndarray
    regions: dict[int, dict[int, Region]]
    matches: dict[int, dict[int, Match]]
    touching: tuple[tuple[int, int], ...]
    rotations: list[np.ndarray]
    pose_varies: bool
    unposed: tuple[int, ...]


def annotate(dataset: Dataset, vertices: int | None, workers: Workers) -> Annotations:
    """Everything that follows from the labels, meshes and landmarks, without reading a scan's voxels."""
    cases = dataset.cases
    grids = workers.map(case_grid, cases)
    voxel, extent = working_lengths(grids)
    landmarks = np.full((len(cases), len(dataset.landmark_names), 3), np.nan)
    missing = np.zeros(landmarks.shape[:2], bool)
    for n, case in enumerate(cases):
        if case.landmarks is not None:
            landmarks[n], missing[n] = case.landmarks.positions, case.landmarks.missing
    read = workers.map(lambda n: read_structures(cases[n], grids[n], dataset.structures, voxel), range(len(cases)))
    regions = {
        label: {n: found[label] for n, (found, _, _) in enumerate(read) if label in found}
        for label in dataset.structures
    }
    regions = {label: found for label, found in regions.items() if found}
    turned = find_rotations(landmarks, [found for found, _, _ in read], extent, workers)
    rotations = [turned.get(n, np.eye(3)) for n in range(len(cases))]
    unposed = tuple(n for n in range(len(cases)) if turned and n not in turned and np.isfinite(landmarks[n]).any())

    def match(label: int) -> dict[int, Match]:
        found = regions[label]
        given = [read[n][1].get(label) for n in found]
        meshes = [mesh for mesh in given if mesh is not None]
        if (
            len(meshes) == len(found)
            and all(np.array_equal(mesh.faces, meshes[0].faces) for mesh in meshes)
            and not vertices
        ):
            matches = [Match(m, r.dice(m), r.cut_share > 0) for m, r in zip(meshes, found.values(), strict=True)]
        else:
            try:
                matches = correspond(list(found.values()), [rotations[n] for n in found], voxel, vertices, workers)
            except AnatomarkError as error:
                raise AnatomarkError(f"the structure {dataset.structures[label]!r}: {error}") from error
        return dict(zip(found, matches, strict=True))

    matches = dict(zip(regions, workers.map(match, regions), strict=True))
    contacts = [pair for _, _, pairs in read for pair in pairs]
    # Two structures count as touching if they do in most of the cases that have both.
    touching = tuple(
        sorted({(a, b) for a, b in contacts if 2 * contacts.count((a, b)) > len(regions[a].keys() & regions[b].keys())})
    )
    return Annotations(voxel, extent, landmarks, missing, regions, matches, touching, rotations, bool(turned), unposed)
