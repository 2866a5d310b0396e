"""Normalised scans with their annotations: what the trainers take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Scan
from anatomark.geometry.intensity import Intensity, Modality, guess_modality, survey
from anatomark.geometry.transforms import farthest_points
from anatomark.geometry.volume import channels_of
from anatomark.io.dataset import Dataset
from anatomark.landmarks.detector import LandmarkExample
from anatomark.learning.context import Context
from anatomark.preparation.annotations import Annotations, annotate
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Match
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.model import ShapeModel

_SURVEYED_CASES = 24
_USUALLY_SHOWN = 0.7  # an anchor is in view in at least this share of the cases that show the best-seen vertex
_ANCHORS_IN_ALL, _FEWEST_ANCHORS, _MOST_ANCHORS = 36, 3, 6  # the last two for each structure; three fix its pose
_ANCHORS_OF_AN_ANATOMY = 12


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """`examples` hold the anchors: the user's landmarks, then the `anchor_vertices` of each structure in turn.

    A structure with no fixed form has none. If that leaves no anchor at all, the middle of the masks is the only one.
    """

    context: Context
    intensities: tuple[Intensity, ...]  # one for each channel
    annotations: Annotations
    anchor_vertices: dict[int, np.ndarray]
    examples: dict[int, LandmarkExample]

    @property
    def surfaces(self) -> dict[int, list[SurfaceExample]]:
        """For each label of fixed form, the cases that have it."""
        return {
            label: [
                SurfaceExample(e.scan, matches[n].shape, e.rotation, e.group)
                for n, e in self.examples.items()
                if n in matches
            ]
            for label, matches in self.annotations.matches.items()
        }

    def subset(self, cases: Sequence[int], effort: float) -> "TrainingSet":
        return replace(
            self, context=replace(self.context, effort=effort), examples={n: self.examples[n] for n in cases}
        )


def prepare(
    dataset: Dataset,
    *,
    modality: Modality | None = None,
    vertices: int | None = None,
    seed: int = 0,
    workers: Workers | None = None,
    anchors_each: bool = True,
) -> TrainingSet:
    """Read every case, normalise its scan and put its structures in correspondence.

    Without `anchors_each`, only the largest structures get anchors: enough to find the anatomy, but not to fit shapes.
    """
    workers = workers or Workers()
    annotations = annotate(dataset, vertices, workers)
    modalities = [modality or own for own in dataset.modalities]
    intensities = tuple(_intensity(dataset, annotations, *channel, workers) for channel in enumerate(modalities))
    scans = workers.map(lambda c: Scan.from_channels(c.read_image(), intensities, annotations.voxel), dataset.cases)
    count, anchored = _anchor_plan(annotations, anchors_each)
    anchor_vertices, positions, missing = {}, [annotations.landmarks.copy()], [annotations.missing]
    positions[0][list(annotations.unposed)] = np.nan
    for label in anchored:
        anchor_vertices[label], points, outside = _anchors(annotations.matches[label], scans, count)
        positions.append(points)
        missing.append(outside)
    if annotations.regions and not annotations.matches and not dataset.landmark_names:
        positions.append(_centres(annotations, len(scans)))
        missing.append(np.zeros((len(scans), 1), bool))
    groups = np.unique([case.group for case in dataset.cases], return_inverse=True)[1]
    rows = zip(scans, np.hstack(positions), np.hstack(missing), annotations.rotations, groups.tolist(), strict=True)
    examples = dict(enumerate(LandmarkExample(*row) for row in rows))
    context = Context(annotations.voxel, annotations.extent, seed, workers=workers)
    return TrainingSet(context, intensities, annotations, anchor_vertices, examples)


def _anchor_plan(annotations: Annotations, each: bool) -> tuple[int, list[int]]:
    """The number of anchors that a structure gets, and the labels of those that get any."""
    labels = list(annotations.matches)
    in_all, fewest = (_ANCHORS_IN_ALL, _FEWEST_ANCHORS) if each else (_ANCHORS_OF_AN_ANATOMY, 2)
    count = int(np.clip(in_all // max(len(labels), 1), fewest, _MOST_ANCHORS))
    by_size = sorted(labels, key=lambda label: -sum(region.volume for region in annotations.regions[label].values()))
    return count, [label for label in labels if each or label in by_size[: in_all // count]]


def _anchors(matches: dict[int, Match], scans: Sequence[Scan], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Far-apart vertices that most scans show; their places in each case, and whether they lie outside its scan."""
    beyond = {n: scans[n].grid.depth(match.shape.vertices) < -scans[n].voxel for n, match in matches.items()}
    shown = np.mean([~outside for outside in beyond.values()], axis=0)
    usable = np.flatnonzero(shown >= _USUALLY_SHOWN * shown.max())
    mean = ShapeModel.learn([match.shape for match in matches.values()]).mean
    chosen = np.resize(usable[farthest_points(mean.vertices[usable], count)], count)
    points, outside = np.full((len(scans), count, 3), np.nan), np.zeros((len(scans), count), bool)
    for n, match in matches.items():
        outside[n] = beyond[n][chosen]
        # A part that the case lacks is drawn elsewhere than it is guessed to be.
        drawn = (match.mesh.vertices[chosen] == match.shape.vertices[chosen]).all(axis=1)
        points[n] = np.where((drawn & ~outside[n])[:, None], match.mesh.vertices[chosen], np.nan)
    return chosen, points, outside


def _centres(annotations: Annotations, cases: int) -> np.ndarray:
    """(cases, 1, 3): the middle of each case's masks."""
    centres = np.full((cases, 1, 3), np.nan)
    for n in range(cases):
        if own := [found[n].surface().cloud.centre for found in annotations.regions.values() if n in found]:
            centres[n] = np.mean(own, axis=0)
    return centres


def _intensity(
    dataset: Dataset, annotations: Annotations, channel: int, modality: Modality | None, workers: Workers
) -> Intensity:
    def values(n: int) -> tuple[np.ndarray, np.ndarray]:
        """Values from the whole scan, and from around its annotations, which only CT needs."""
        image, rng = channels_of(dataset.cases[n].read_image())[channel], np.random.default_rng(0)
        if modality == "mr":
            return survey(image), np.empty(0)
        clouds = [found[n].surface().cloud for found in annotations.regions.values() if n in found]
        places = [(cloud.thinned(4000).points, np.sqrt(cloud.area) / 25) for cloud in clouds]
        if len(points := annotations.landmarks[n][np.isfinite(annotations.landmarks[n, :, 0])]):
            places.append((points, annotations.extent / 30))
        near = np.concatenate([np.empty((0, 3)), *(rng.normal(rng.choice(p, 4000), spread) for p, spread in places)])
        index = np.rint(image.grid.to_index(near[image.grid.depth(near) > 0])).astype(int)
        return survey(image), image.array[tuple(index.T)]

    chosen = np.unique(np.linspace(0, len(dataset.cases) - 1, _SURVEYED_CASES).astype(int))
    whole, near = zip(*workers.map(values, chosen.tolist()), strict=True)
    return Intensity.fit(modality or guess_modality(whole), whole, near)
