"""The one pass over a case's voxels: its own faults, and the little that comparing it with other cases needs."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from anatomark.check.edges import EdgeFit, brightness, fit_to_edges
from anatomark.check.frames import STATED, VOXELS, readings
from anatomark.geometry import Grid, LabelMap, Volume
from anatomark.geometry.cloud import Cloud
from anatomark.geometry.surface import SampledSurface, Surface
from anatomark.geometry.volume import channels_of
from anatomark.io import labels
from anatomark.io.cases import Case
from anatomark.io.landmarks.points import PointList
from anatomark.io.masks import Mask, split_masks
from anatomark.io.meshes import read_mesh
from anatomark.io.problems import Problems
from anatomark.io.scan_grids import remarks
from anatomark.io.voxels import RAS_SIGNS, slabs

_NEIGHBOURS = np.indices((3, 3, 3)).reshape(3, -1).T - 1
_CLOUD_POINTS = 16_000
_SAMPLES = 32  # along each axis, of a structure


@dataclass
class Summary:
    """What is kept of a case. A field stays at its default where its file is absent or cannot be read.

    `voxels` is equal for scans with equal arrays, and `voxels_turned` also where one is flipped or transposed.
    `readings` has the landmarks (n, 3) under each way of reading their file that puts them in the scan, and `looks`
    the brightness (n,) around them there, in standard deviations from the scan's mean. `centres` and `traits` are
    the structures' by label value, and `strangers` the values or names in the file that the data set does not list.
    The traits (5,) hold in any pose: the logarithms of the volume and of its three spreads for that volume, and the
    brightness. `middle` is that of the grid on which the labels were read.
    A surface has a `cloud`, and for each reading the landmarks' `heights` above it, in roots of its area.
    """

    case: Case
    problems: Problems = field(default_factory=Problems)
    grid: Grid | None = None
    voxels: bytes | None = None
    voxels_turned: bytes | None = None
    readings: dict[str, np.ndarray] = field(default_factory=dict)
    looks: dict[str, np.ndarray] = field(default_factory=dict)
    centres: dict[int, np.ndarray] | None = None
    traits: dict[int, np.ndarray] = field(default_factory=dict)
    middle: np.ndarray | None = None
    strangers: set[int | str] = field(default_factory=set)
    edges: EdgeFit | None = None
    topologies: dict[str, tuple[int, bytes]] = field(default_factory=dict)
    cloud: Cloud | None = None
    heights: dict[str, np.ndarray] = field(default_factory=dict)


def summarise(case: Case, points: PointList | None) -> Summary:
    """`points` are the case's landmarks as their file gives them, in the data set's order."""
    summary = Summary(case)
    image = None
    if case.image_path:
        with summary.problems.catching(case.image_path):
            image = case.read_image()
            _look_at_scan(summary, image, points)
            _look_at_further_channels(summary, image)
    if isinstance(image, Surface):
        _look_at_surface(summary, image.sampled)
        return summary
    if case.labels_path:
        with summary.problems.catching(case.labels_path):
            _look_at_labels(summary, image if summary.voxels else None)
    for structure, path in case.mesh_paths.items():
        with summary.problems.catching(path):
            mesh = read_mesh(path)
            summary.topologies[structure] = len(mesh.vertices), hashlib.sha256(mesh.faces.tobytes()).digest()
            if summary.grid and not summary.grid.contains(mesh.vertices).any():
                turned = summary.grid.contains(mesh.vertices * RAS_SIGNS).mean() > 0.5
                mend = "read as RAS it would fit: save it as LPS" if turned else "check that it is this scan's"
                summary.problems.error(path, "the mesh lies outside its scan", mend)
    return summary


def summarise_labels(case: Case) -> Summary:
    """Without the scan's voxels."""
    summary = Summary(case)
    if case.labels_path:
        with summary.problems.catching(case.labels_path):
            summary.grid = case.read_grid() if case.scan and labels.needs_scan(case.labels_path) else None
            _look_at_labels(summary, None)
    return summary


def _look_at_scan(summary: Summary, image: Volume, points: PointList | None) -> None:
    case, path = summary.case, summary.case.image_path
    assert path is not None
    summary.grid = image.grid
    for remark in remarks(image.grid):
        summary.problems.warn(path, remark, "check that this is as you meant it")
    sums = [np.zeros(size, np.uint64) for size in image.grid.shape]
    broken, low, high = 0, np.inf, -np.inf
    for slab in slabs(image.grid.shape):
        with np.errstate(over="ignore", invalid="ignore"):
            part = image.array[:, :, slab].astype(np.float32) + np.float32(0)  # one bit pattern for any stored type
        broken += part.size - int(np.count_nonzero(np.isfinite(part)))
        low, high = min(low, part.min()), max(high, part.max())
        lines = part.view(np.uint32).sum(axis=0, dtype=np.uint64)
        sums[0] += part.view(np.uint32).sum(axis=(1, 2), dtype=np.uint64)
        sums[1] += lines.sum(axis=1)
        sums[2][slab] = lines.sum(axis=0)
    if broken:
        summary.problems.error(
            path,
            f"{broken:,} of its voxels {'is' if broken == 1 else 'are'} NaN or infinite",
            "set them to the background value",
        )
    elif low == high:
        summary.problems.error(path, f"all of its voxels are {low:g}", "export the scan again")
    else:
        summary.voxels = _digest([line.tobytes() for line in sums])
        summary.voxels_turned = _digest(sorted(min(line.tobytes(), line[::-1].tobytes()) for line in sums))
    if min(image.grid.shape) == 1:
        summary.problems.error(path, "it is a single slice", "give the whole 3D scan")
    if case.landmarks is not None and points is not None:
        summary.readings = readings(case.landmarks, points, image.grid)
        if summary.voxels:
            summary.looks = _looks(image, {STATED: case.landmarks.positions} | summary.readings)


def _look_at_surface(summary: Summary, surface: SampledSurface) -> None:
    summary.cloud, landmarks = surface.cloud.thinned(_CLOUD_POINTS), summary.case.landmarks
    summary.readings = {name: points for name, points in summary.readings.items() if name != VOXELS}
    if landmarks is not None and landmarks.present.any():
        options = {STATED: landmarks.positions} | summary.readings
        summary.heights = {name: surface.distances(own) / np.sqrt(surface.cloud.area) for name, own in options.items()}


def _look_at_further_channels(summary: Summary, image: Volume) -> None:
    """A blank channel is how a sequence that was not acquired is given, so only broken numbers count."""
    assert summary.case.scan is not None
    paths = summary.case.scan.paths
    for number, channel in enumerate(channels_of(image)[1:], 1):
        if not np.isfinite([channel.array.min(), channel.array.max()]).all():
            message = f"channel {number} has voxels that are NaN or infinite"
            summary.problems.error(paths[number % len(paths)], message, "set them to the background value")


def _digest(parts: list[bytes]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def _looks(image: Volume, positions: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    looks, (mean, deviation) = {}, brightness(image)
    for reading, points in positions.items():
        indices = np.rint(np.nan_to_num(image.grid.to_index(points)))[:, None] + _NEIGHBOURS
        i, j, k = np.moveaxis(indices.clip(0, np.array(image.grid.shape) - 1).astype(int), -1, 0)
        tones = (image.array[i, j, k].mean(axis=1, dtype=float) - mean) / deviation
        looks[reading] = np.where(np.isnan(points[:, 0]), np.nan, tones)
    return looks


def _look_at_labels(summary: Summary, image: Volume | None) -> None:
    case, path = summary.case, summary.case.labels_path
    assert path is not None
    if own := list(labels.label_names(path).values()):
        values = case.scheme.values_of(own, case.structures)
        summary.strangers = {name for name, value in zip(own, values, strict=True) if value is None}
    if own or case.scheme.regions or case.layers_path:
        label_map = case.read_labels(summary.grid)
    else:
        label_map = labels.read_labels(path, summary.grid, scheme=case.scheme)
    assert label_map is not None
    measure_labels(summary, label_map, image)


def measure_labels(summary: Summary, label_map: LabelMap, image: Volume | None) -> None:
    case, masks = summary.case, split_masks(label_map)
    summary.centres = {value: mask.centre() for value, mask in masks.items() if value in case.structures}
    summary.traits = {value: _traits(masks[value], image) for value in summary.centres}
    summary.middle = label_map.grid.corners.mean(axis=0)
    summary.strangers |= masks.keys() - case.structures.keys()
    corners = label_map.array[np.ix_(*[[0, -1]] * 3)]
    if image and case.labels_path and len(np.unique(corners)) == 1 and (value := corners.item(0)) in summary.centres:
        message = f"its label {value} fills every corner of the scan, as in a mask that is inverted or counts from 1"
        summary.problems.warn(case.labels_path, message, "give the background the value 0")
    summary.edges = fit_to_edges(image, label_map) if image else None


def _traits(mask: Mask, image: Volume | None) -> np.ndarray:
    strides = [1 + (part.stop - part.start) // _SAMPLES for part in mask.box]
    lattice, inside = tuple(slice(None, None, stride) for stride in strides), mask.within(mask.box)
    if not inside[lattice].any():  # a few specks
        strides, lattice = [1] * 3, (slice(None),) * 3
    axes, volume = mask.grid.axes * strides, mask.size * mask.grid.voxel_volume
    offsets = np.argwhere(inside[lattice]) @ axes.T
    spreads = np.linalg.eigvalsh(np.cov(offsets.T, bias=True) + axes @ axes.T / 12)
    tone = np.nan
    if image:
        mean, deviation = brightness(image)
        tone = (np.median(image.array[mask.box][lattice][inside[lattice]]) - mean) / deviation
    return np.array([np.log(volume), *np.log(spreads) / 2 - np.log(volume) / 3, tone])
