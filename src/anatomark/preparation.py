"""From a data set on disk to training examples in memory, and the settings that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.intensity import Intensity, Modality, guess_modality, survey
from anatomark.geometry.raster import bounding_box, rasterise
from anatomark.geometry.transforms import farthest_points, nearest_rotation, procrustes, rotation_angle
from anatomark.io.dataset import Case, Dataset
from anatomark.io.segments import label_boxes
from anatomark.landmarks.detector import LandmarkExample
from anatomark.learning.context import Context
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import Match, Region, correspond
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.orientation import orient

_MOST_VOXELS_A_SCAN = 40e6
_MOST_VOXELS_IN_ALL = 2.5e9
_SURVEYED_CASES = 24
_TURNED_DEGREES, _TURNED_SHARE = 40, 0.15  # pose varies if more of the cases are turned further from the mean
_MESH_AGREES = 0.98  # Dice with its mask, above which a user's own mesh is taken as it is
_ANCHORS_IN_ALL, _FEWEST_ANCHORS, _MOST_ANCHORS = 36, 3, 6  # the last two for each structure; three fix its pose
_LEAST_BREADTH = 0.02  # of a scan's side; landmarks nearer to one line fix no rotation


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


def annotate(dataset: Dataset, vertices: int | None, workers: Workers) -> Annotations:
    """Everything that follows from the labels, meshes and landmarks, without reading a scan's voxels."""
    cases = dataset.cases
    grids = workers.map(_grid, cases)
    voxel, extent = _lengths(grids)
    landmarks = np.full((len(cases), len(dataset.landmark_names), 3), np.nan)
    missing = np.zeros(landmarks.shape[:2], bool)
    for n, case in enumerate(cases):
        if case.landmarks is not None:
            landmarks[n], missing[n] = case.landmarks.positions, case.landmarks.missing
    read = workers.map(lambda n: _structures(cases[n], grids[n], dataset.structures, voxel), range(len(cases)))
    regions = {
        label: {n: found[label] for n, (found, _, _) in enumerate(read) if label in found}
        for label in dataset.structures
    }
    regions = {label: found for label, found in regions.items() if found}
    turned = _rotations(landmarks, [found for found, _, _ in read], extent, workers)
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


def _grid(case: Case) -> Grid:
    if case.image_path is not None:
        return case.read_grid()
    if (labels := case.read_labels()) is not None:
        return labels.grid
    if meshes := case.read_meshes():
        points = np.concatenate([mesh.vertices for mesh in meshes.values()])
        step = np.ptp(points, axis=0).max() / 128
        return Grid.around(points, step, margin=4 * step)
    raise AnatomarkError(f"{case.name} has no scan, labels or meshes")


def _lengths(grids: Sequence[Grid]) -> tuple[float, float]:
    """The finest usual spacing that fits in memory, and the side of a typical field of view."""
    extent = float(np.median([np.prod(grid.shape) * grid.voxel_volume for grid in grids]) ** (1 / 3))
    voxel = float(np.median([grid.spacing.min() for grid in grids]))
    while True:
        counts = [np.prod(grid.shape * np.minimum(grid.spacing / voxel, 1)) for grid in grids]
        if np.median(counts) <= _MOST_VOXELS_A_SCAN and np.sum(counts) <= _MOST_VOXELS_IN_ALL:
            return voxel, extent
        voxel *= 1.2


def _structures(
    case: Case, grid: Grid, names: dict[int, str], voxel: float
) -> tuple[dict[int, Region], dict[int, Mesh], set[tuple[int, int]]]:
    """A case's regions, the user's own meshes that agree with them, and the pairs of labels that touch."""
    regions, contacts = {}, set()
    labels = case.read_labels(grid) if names else None
    if labels is not None:
        turned = labels.canonical()
        for label, tight in label_boxes(turned.array).items():
            if label in names:
                spare = np.ceil(2 + 3 * voxel / turned.grid.spacing).astype(int)
                part = turned.cropped(
                    tuple(slice(max(s.start - m, 0), s.stop + m) for s, m in zip(tight, spare, strict=True))
                )
                mask = part.array == label
                regions[label] = Region.of(Volume(mask, part.grid), grid, voxel)
                if len(names) > 1:
                    beside = np.unique(part.array[ndimage.binary_dilation(mask)])
                    contacts |= {(label, int(other)) for other in beside if other > label and other in names}
    given, meshes = case.read_meshes(), {}
    for label, name in names.items():
        if (mesh := given.get(name)) is not None:
            mesh = mesh if mesh.volume > 0 else Mesh(mesh.vertices, mesh.faces[:, ::-1])
            around = grid.cropped(bounding_box(grid, mesh.vertices, 2 + int(3 * voxel / grid.spacing.min())))
            mask = rasterise(mesh, around)
            if label not in regions:
                if mask.any() and labels is None:
                    regions[label], meshes[label] = Region.of(Volume(mask, around), grid, voxel), mesh
            # A predicted mesh left beside a mask that has since been corrected must not override it.
            elif regions[label].dice(mesh) > _MESH_AGREES:
                meshes[label] = mesh
    return regions, meshes, contacts


def _rotations(
    landmarks: np.ndarray, regions: Sequence[dict[int, Region]], extent: float, workers: Workers
) -> dict[int, np.ndarray]:
    """The anatomical axes of each case whose annotations fix them, or nothing if all lie about the same way."""
    broad = np.array([_breadth(points[np.isfinite(points[:, 0])]) > _LEAST_BREADTH * extent for points in landmarks])
    if broad.all() or (not any(regions) and broad.mean() >= 0.5):
        posed = np.flatnonzero(broad).tolist()
        rotations = np.array([pose.rotation for pose in procrustes(landmarks[posed])[1]])
    elif posed := [n for n, found in enumerate(regions) if found]:
        rotations = np.array(orient([regions[n] for n in posed], workers))
        rotations = rotations @ nearest_rotation(rotations.sum(axis=0)).T
    else:
        return {}
    varies = np.mean(rotation_angle(rotations) > _TURNED_DEGREES) > _TURNED_SHARE
    return dict(zip(posed, rotations, strict=True)) if varies else {}


def _breadth(points: np.ndarray) -> float:
    """How far points spread about their best line, which is how well they fix a rotation."""
    if len(points) < 3:
        return 0.0
    return float(np.linalg.svd(points - points.mean(axis=0), compute_uv=False)[1] / np.sqrt(len(points)))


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
