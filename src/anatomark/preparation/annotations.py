"""A data set's annotations, measured and put in correspondence."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from anatomark.io.dataset import Dataset
from anatomark.preparation.grids import case_grid, working_lengths
from anatomark.preparation.poses import find_poses
from anatomark.preparation.structures import read_structures
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Match, correspond
from anatomark.shapes.form import Form, Layout
from anatomark.shapes.region import Region


@dataclass(frozen=True, eq=False)
class Annotations:
    """Each case's annotations, measured and put in correspondence. Inner dictionaries are keyed by case index.

    Every structure that some case has is in `regions` and `forms`, by label; only those of fixed form are in `matches`.
    Where pose varies, `unposed` are the cases with too few annotations to tell theirs. They are not learnt from.
    """

    voxel: float
    extent: float
    landmarks: np.ndarray
    missing: np.ndarray
    regions: dict[int, dict[int, Region]]
    forms: dict[int, Form]
    matches: dict[int, dict[int, Match]]
    touching: tuple[tuple[int, int], ...]
    rotations: list[np.ndarray]
    pose_varies: bool
    unposed: tuple[int, ...]
    ignored: dict[int, Region]


def annotate(dataset: Dataset, vertices: int | None, workers: Workers, *, mirror: bool = False) -> Annotations:
    """Everything that follows from the labels, meshes and landmarks, without reading a scan's voxels.

    With `mirror`, cases of the rarer side, such as left bones among right ones, are reflected to match the others.
    """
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
        label: {n: own.regions[label] for n, own in enumerate(read) if label in own.regions}
        for label in dataset.structures
    }
    regions = {label: found for label, found in regions.items() if found}
    poses = find_poses(landmarks, [own.regions for own in read], extent, workers, mirror=mirror)
    unposed = tuple(n for n in poses.unknown if poses.varies and np.isfinite(landmarks[n]).any())

    def learn(label: int) -> tuple[Form, list[Match]]:
        own, turns = list(regions[label].values()), [poses.axes[n] for n in regions[label]]
        meshes = [read[n].meshes[label] for n in regions[label] if label in read[n].meshes]
        if vertices or len(meshes) < len(own) or not all(np.array_equal(m.faces, meshes[0].faces) for m in meshes):
            return correspond(own, turns, vertices, workers)
        layouts = [Layout.of(region.drawn, turn) for region, turn in zip(own, turns, strict=True)]
        return Form.learn(layouts, fixed=True), [Match.given(*pair) for pair in zip(meshes, own, strict=True)]

    learnt = dict(zip(regions, workers.map(learn, regions), strict=True))
    forms = {label: form for label, (form, _) in learnt.items()}
    matches = {label: dict(zip(regions[label], own, strict=True)) for label, (_, own) in learnt.items() if own}
    contacts = Counter(pair for own in read for pair in own.contacts)
    # Two structures count as touching if they do in most of the cases that have both.
    touching = tuple(sorted((a, b) for (a, b), n in contacts.items() if 2 * n > len(regions[a].keys() & regions[b])))
    ignored = {n: own.ignored for n, own in enumerate(read) if own.ignored}
    return Annotations(
        voxel,
        extent,
        landmarks,
        missing,
        regions,
        forms,
        matches,
        touching,
        poses.frames,
        poses.varies,
        unposed,
        ignored,
    )
