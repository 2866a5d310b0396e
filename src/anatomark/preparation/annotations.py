"""A data set's annotations, measured and put in correspondence."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh
from anatomark.io.dataset import Dataset
from anatomark.preparation.grids import case_grid, working_lengths
from anatomark.preparation.poses import find_poses
from anatomark.preparation.structures import read_structures
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Match, correspond, match
from anatomark.shapes.form import Form, Layout
from anatomark.shapes.orientation import orient
from anatomark.shapes.region import Region

_FEWEST_SHAPES = 3


@dataclass(frozen=True, eq=False)
class Annotations:
    """Each case's annotations, measured and put in correspondence. Inner dictionaries are keyed by case index.

    Every structure that some case has is in `regions` and `forms`, by label; only those of fixed form are in `matches`,
    and not the cases in which it runs into `ignored` voxels. `rotations` are the `frames` of `poses.Poses`.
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


def annotate(
    dataset: Dataset,
    vertices: int | None,
    workers: Workers,
    *,
    mirror: bool = False,
    means: Mapping[int, Mesh] | None = None,
) -> Annotations:
    """Everything that follows from the labels, meshes and landmarks, without reading a scan's voxels.

    With `mirror`, cases of the rarer side, such as left bones among right ones, are reflected to match the others.
    `means` are an earlier model's mean shapes by label, which are then the templates.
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
    # Each of the `means` has its own frame, in which its masks are posed below.
    poses = find_poses(landmarks, [{} if means else own.regions for own in read], extent, workers, mirror=mirror)
    unposed = tuple(n for n in poses.unknown if poses.varies and np.isfinite(landmarks[n]).any())

    ignored = {n: own.ignored for n, own in enumerate(read) if own.ignored}

    def learn(label: int) -> tuple[Form, dict[int, Match]]:
        # A mask that runs into ignored voxels shows less than its shape.
        chosen = [n for n, region in regions[label].items() if n not in ignored or not region.borders(ignored[n])]
        chosen = chosen if len(chosen) >= _FEWEST_SHAPES else list(regions[label])
        masks, axes = [regions[label][n] for n in chosen], [poses.axes[n] for n in chosen]
        meshes = [] if vertices else [read[n].meshes[label] for n in chosen if label in read[n].meshes]
        form, found = _structure(masks, meshes, axes, (means or {}).get(label), vertices, workers, len(regions))
        return form, dict(zip(chosen, found, strict=False))

    learnt = dict(zip(regions, workers.map(learn, regions), strict=True))
    forms = {label: form for label, (form, _) in learnt.items()}
    matches = {label: own for label, (_, own) in learnt.items() if own}
    contacts = Counter(pair for own in read for pair in own.contacts)
    # Two structures count as touching if they do in most of the cases that have both.
    touching = tuple(sorted((a, b) for (a, b), n in contacts.items() if 2 * n > len(regions[a].keys() & regions[b])))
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


def _structure(
    masks: Sequence[Region],
    meshes: Sequence[Mesh],
    axes: Sequence[np.ndarray],
    mean: Mesh | None,
    vertices: int | None,
    workers: Workers,
    among: int,
) -> tuple[Form, list[Match]]:
    """A structure's form and matches: the user's own `meshes` if they correspond, or else drawn ones."""
    if len(meshes) == len(masks) and all(np.array_equal(own.faces, (mean or meshes[0]).faces) for own in meshes):
        matches = [Match.given(*pair) for pair in zip(meshes, masks, strict=True)]
    elif mean:
        axes = orient([{0: mask} for mask in masks], workers, mirror=True, means={0: mean})
        matches = workers.map(lambda n: match(mean, masks[n], axes[n]), range(len(masks)))
    else:
        return correspond(masks, axes, vertices, workers, among)
    return Form.learn([Layout.of(mask.drawn, own) for mask, own in zip(masks, axes, strict=True)], fixed=True), matches
