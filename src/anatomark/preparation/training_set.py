"""Normalised scans with their annotations: what the trainers take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Scan
from anatomark.geometry.intensity import Intensity, Modality, guess_modality, survey
from anatomark.geometry.transforms import farthest_points
from anatomark.io.dataset import Dataset
from anatomark.landmarks.detector import LandmarkExample
from anatomark.learning.context import Context
from anatomark.preparation.annotations import Annotations, annotate
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Region
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.model import ShapeModel

_SURVEYED_CASES = 24
_ANCHORS_IN_ALL, _FEWEST_ANCHORS, _MOST_ANCHORS = 36, 3, 6  # the last two for each structure; three fix its pose


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """`examples` hold the anchors: the user's landmarks, then the `anchor_vertices` of each structure in turn."""

    context: Context
    intensity: Intensity
    annotations: Annotations
    anchor_vertices: dict[int, np.ndarray]
    examples: dict[int, LandmarkExample]

    @property
    def surfaces(self) -> dict[int, list[SurfaceExample]]:
        """For each label, the cases that have it."""
        return {
            label: [
                SurfaceExample(e.scan, matches[n].mesh, e.rotation, e.group)
                for n, e in self.examples.items()
                if n in matches
            ]
            for label, matches in self.annotations.matches.items()
        }

    def regions(self, label: int) -> list[Region]:
        """The masks that go with `surfaces[label]`."""
        regions = self.annotations.regions[label]
        return [regions[n] for n in self.examples if n in regions]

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
) -> TrainingSet:
    """Read every case, normalise its scan and put its structures in correspondence."""
    workers = workers or Workers()
    annotations = annotate(dataset, vertices, workers)
    intensity = _intensity(dataset, annotations, modality or dataset.modality, workers)
    scans = workers.map(lambda case: Scan.from_volume(case.read_image(), intensity, annotations.voxel), dataset.cases)
    count = max(_FEWEST_ANCHORS, min(_MOST_ANCHORS, _ANCHORS_IN_ALL // max(len(annotations.matches), 1)))
    anchor_vertices, positions, missing = {}, [annotations.landmarks.copy()], [annotations.missing]
    positions[0][list(annotations.unposed)] = np.nan
    for label, matches in annotations.matches.items():
        mean = ShapeModel.learn([m.mesh for m in matches.values()]).mean
        anchor_vertices[label] = chosen = farthest_points(mean.vertices, count)
        points, outside = np.full((len(scans), count, 3), np.nan), np.zeros((len(scans), count), bool)
        for n, match in matches.items():
            outside[n] = scans[n].grid.depth(match.mesh.vertices[chosen]) < -annotations.voxel
            points[n] = np.where(outside[n, :, None], np.nan, match.mesh.vertices[chosen])
        positions.append(points)
        missing.append(outside)
    groups = np.unique([case.group for case in dataset.cases], return_inverse=True)[1]
    rows = zip(scans, np.hstack(positions), np.hstack(missing), annotations.rotations, groups.tolist(), strict=True)
    examples = dict(enumerate(LandmarkExample(*row) for row in rows))
    context = Context(annotations.voxel, annotations.extent, seed, workers=workers)
    return TrainingSet(context, intensity, annotations, anchor_vertices, examples)


def _intensity(dataset: Dataset, annotations: Annotations, modality: Modality | None, workers: Workers) -> Intensity:
    def values(n: int) -> tuple[np.ndarray, np.ndarray]:
        """Values from the whole scan, and from around its annotations."""
        image, rng = dataset.cases[n].read_image(), np.random.default_rng(0)
        places = [(m[n].mesh.vertices, np.sqrt(m[n].mesh.area) / 25) for m in annotations.matches.values() if n in m]
        if len(points := annotations.landmarks[n][np.isfinite(annotations.landmarks[n, :, 0])]):
            places.append((points, annotations.extent / 30))
        near = np.concatenate([np.empty((0, 3)), *(rng.normal(rng.choice(p, 4000), spread) for p, spread in places)])
        index = np.rint(image.grid.to_index(near[image.grid.depth(near) > 0])).astype(int)
        return survey(image), image.array[tuple(index.T)]

    if modality == "mr":
        return Intensity()
    chosen = np.unique(np.linspace(0, len(dataset.cases) - 1, _SURVEYED_CASES).astype(int))
    whole, near = zip(*workers.map(values, chosen.tolist()), strict=True)
    if (modality or guess_modality(whole)) == "mr":
        return Intensity()
    return Intensity.for_ct(np.ma.masked_invalid(np.concatenate(near, dtype=float)).compressed())
