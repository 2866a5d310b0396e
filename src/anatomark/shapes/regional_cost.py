"""The improved dictionary cost: each region of the surface has dictionaries for inside it, on it and outside it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from anatomark.geometry import Mesh, Scan
from anatomark.geometry.mesh import unit
from anatomark.geometry.sampling import box_pattern
from anatomark.geometry.transforms import farthest_points, least_aligned_axes, normal_frames
from anatomark.learning.context import Context
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import single_threaded
from anatomark.shapes.cost import Profiles, SurfaceExample
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.search_line import (
    PUBLISHED_POSITIONS,
    PUBLISHED_REACH,
    line_points,
    vertices_in_view,
    without_blind_spots,
)
from anatomark.sparse import Dictionary, ksvd, omp

_SIDES = (-1, 0, 1)
_REGIONS = 32
_ATOMS = 64
_SIGNALS_PER_ATOM = 120
_FEWEST_SIGNALS_PER_ATOM = 20
_ITERATIONS, _FEWEST_ITERATIONS = 24, 6
_CASES_A_REGION = 100
_TILT = 0.2
# Tens of scans do not cover the brightness that contrast agents and scanners give.
_GAIN_SPREAD = 0.3
_FLAT = 1e-5


@stored("regional-cost-settings")
@dataclass(frozen=True)
class RegionalSettings:
    """What the dictionaries' atoms describe, and how their residuals become costs."""

    box_lengths: tuple[int, ...] = (9, 5)  # samples along the normal, where the edge shows; there are 3 x 3 across it
    box_widths: tuple[float, ...] = (1.5, 1)  # the distance between samples across, as a multiple of that along
    box_steps: tuple[float, ...] = (1, 3)  # a narrow box finds the edge, and a wide one tells which edge it is
    mean_weight: float = 0.5  # brightness says much in CT, but differs between scanners
    constant: float = 0.1  # keeps faint structure faint, where unit length would raise noise to the size of an edge
    sparsity: int = 1  # more atoms a signal let every dictionary explain every side
    sharpness: float = 4  # a side's likelihood falls as its dictionary's residual to this power
    side_weight: float = 0.15  # boxes overlap, so each one's word on inside or outside counts for little
    neighbour_weight: float = 4  # neighbours mostly move within one position of each other
    agreement_passes: int = 4  # each carries beliefs further over the surface
    disagreement_chance: float = 0.003  # lets a vertex with a clear edge differ from its neighbours
    temperature: float = 2.0  # neighbours' beliefs count the same evidence more than once


def read_boxes(
    scan: Scan, centres: np.ndarray, frames: np.ndarray, step: float, settings: RegionalSettings
) -> np.ndarray:
    """(n, samples) intensities from the boxes around each centre."""
    boxes = zip(settings.box_lengths, settings.box_widths, settings.box_steps, strict=True)
    return np.hstack(
        [
            scan.sample(centres, frames, box_pattern(n, 3, 3) * [1, width, width], scale * step)
            for n, width, scale in boxes
        ]
    )


def as_signals(values: np.ndarray, settings: RegionalSettings) -> np.ndarray:
    """Each row of intensities less its mean, then that mean, then a constant, at unit length."""
    mean, size = values.mean(axis=1, keepdims=True), values.shape[1] ** 0.5
    brightness, constant = settings.mean_weight * size * (mean - 0.5), np.full_like(mean, settings.constant * size)
    return unit(np.hstack([values - mean, brightness, constant]))


@stored("regional dictionary cost")
@dataclass(frozen=True, eq=False)
class RegionalDictionaryCost:
    """Vertex v belongs to region `regions[v]`, whose `dictionaries` are for inside, on and outside the surface.

    A region's guide, a direction in the anatomy's axes, fixes the turn of its boxes about the normal.
    Neighbours share their beliefs through `rounds` of smoothing.
    """

    regions: np.ndarray
    guides: np.ndarray
    dictionaries: tuple[tuple[Dictionary, ...], ...]
    step: float
    offsets: np.ndarray
    rounds: int
    settings: RegionalSettings = RegionalSettings()

    @single_threaded()
    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Profiles:
        points, settings = line_points(mesh, self.offsets), self.settings
        frames = normal_frames(mesh.normals, self.guides[self.regions] @ rotation.T)
        residuals = np.empty((len(_SIDES), *points.shape[:2]), np.float32)
        textured = np.empty(points.shape[:2], bool)
        for region, dictionaries in enumerate(self.dictionaries):
            own = np.flatnonzero(self.regions == region)
            lines = len(own), len(self.offsets)
            values = read_boxes(
                scan, points[own].reshape(-1, 3), frames[own].repeat(lines[1], axis=0), self.step, settings
            )
            signals = as_signals(values, settings)
            textured[own] = (signals[:, :-2].max(axis=1) > _FLAT).reshape(lines)
            residuals[:, own] = [
                omp(signals, side, settings.sparsity).residuals.reshape(lines) for side in dictionaries
            ]
        in_view = scan.grid.contains(points)
        costs = without_blind_spots(_line_costs(residuals, in_view, settings), in_view, textured)
        costs = without_blind_spots(_agreed(costs, mesh, self.rounds, settings), in_view, textured)
        return Profiles(self.offsets, costs, settings.temperature)


def _line_costs(residuals: np.ndarray, in_view: np.ndarray, settings: RegionalSettings) -> np.ndarray:
    """A position is cheap if it looks like the surface, all before it like the inside and all after like the outside.

    So a line that does not reach the surface still points the way.
    """
    inside, on, outside = -log_softmax(-settings.sharpness * np.log(residuals + 1e-3), axis=0)
    outsideness = (inside - outside) * in_view
    return on + settings.side_weight * (np.cumsum(outsideness, axis=1) - outsideness / 2)


def _agreed(costs: np.ndarray, mesh: Mesh, rounds: int, settings: RegionalSettings) -> np.ndarray:
    """`costs` plus what it costs to differ from the neighbours."""
    positions = np.arange(costs.shape[1], dtype=np.float32)
    compatible = np.exp(-0.5 * (positions[:, None] - positions) ** 2) + settings.disagreement_chance
    beliefs = costs
    for _ in range(settings.agreement_passes):
        messages = np.log(softmax(-beliefs, axis=1) @ compatible)
        beliefs = costs - settings.neighbour_weight * mesh.smoothed(messages, rounds)
    return beliefs


def train_dictionary(
    examples: Sequence[SurfaceExample], context: Context, *, settings: RegionalSettings = RegionalSettings()
) -> list[RegionalDictionaryCost]:
    """A cost with at most the published reach, after a far-sighted one if the structure is large beside that."""
    seen = vertices_in_view(examples)
    mean = ShapeModel.learn([e.mesh for e in examples], [e.rotation for e in examples]).mean
    size = mean.area**0.5
    step = max(context.voxel, size / 200)
    reach = min(PUBLISHED_REACH, 7.5 * step)
    stages = [(step, reach)]
    if size / 15 > 1.5 * reach:
        stages.insert(0, (max(step, size / 100), size / 15))
    centres, regions, pools = _divide(mean)
    guides = least_aligned_axes(centres[:, 3:])
    # A fitted surface is smoother than the true one.
    normals = context.workers.map(lambda e: unit(e.mesh.smoothed(e.mesh.normals, 4)).astype(np.float32), examples)
    count = round(_ATOMS * max(_SIGNALS_PER_ATOM * context.effort, _FEWEST_SIGNALS_PER_ATOM))
    iterations = max(round(_ITERATIONS * context.effort), _FEWEST_ITERATIONS)

    def learn(step: float, offsets: np.ndarray, region: int) -> tuple[Dictionary, ...]:
        rng = context.rng("dictionary", f"{offsets[-1]:.4g}", region)
        signals = []
        for case, vertices in _draw(seen, pools[region], count, rng):
            example = examples[case]
            directions = unit(normals[case][vertices] + _TILT * rng.standard_normal((len(_SIDES), len(vertices), 3)))
            shifts = np.array([_shifts(side, offsets, len(vertices), rng) for side in _SIDES])
            points = example.mesh.vertices[vertices] + shifts[..., None] * directions
            frames = normal_frames(directions.reshape(-1, 3), example.rotation @ guides[region])
            values = read_boxes(example.scan, points.reshape(-1, 3), frames, step, settings)
            values *= np.exp(_GAIN_SPREAD * rng.standard_normal((len(values), 1), np.float32))
            signals.append(as_signals(np.minimum(values, 1), settings).reshape(*shifts.shape, -1))
        return tuple(
            Dictionary(ksvd(side, _ATOMS, settings.sparsity, iterations=iterations, seed=rng))
            for side in np.hstack(signals)
        )

    def train(stage: tuple[float, float]) -> RegionalDictionaryCost:
        step, reach = stage
        offsets = np.linspace(-reach, reach, PUBLISHED_POSITIONS)
        dictionaries = context.workers.map(lambda region: learn(step, offsets, region), range(len(pools)))
        rounds = int(np.clip(round(3 * (step / mean.edge_length) ** 2), 1, 12))
        return RegionalDictionaryCost(regions, guides, tuple(dictionaries), float(step), offsets, rounds, settings)

    return context.workers.map(train, stages)


def _divide(mean: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regions of like place and normal: their centres (regions, 6), each vertex's region, and each region's pool.

    A pool is the vertices that a region learns from. It is twice the region's size, as vertices slide in a fit.
    """
    from scipy.cluster.vq import kmeans2

    places = np.c_[mean.vertices, mean.normals * mean.area**0.5 / 8]
    centres, _ = kmeans2(places, places[farthest_points(places, _REGIONS)], iter=5, minit="matrix")
    distances = cdist(centres, places)
    return centres, distances.argmin(axis=0), distances.argsort(axis=1)[:, : 2 * len(places) // len(centres)]


def _draw(
    seen: Sequence[np.ndarray], pool: np.ndarray, count: int, rng: np.random.Generator
) -> list[tuple[int, np.ndarray]]:
    """About `count` vertices of `pool` that are in view, by case; of any region if no scan shows this one."""
    visible = [pool[np.isin(pool, vertices)] for vertices in seen]
    if not any(map(len, visible)):
        visible = list(seen)
    cases = rng.permutation(np.flatnonzero(list(map(len, visible))))[:_CASES_A_REGION]
    return [(case, rng.choice(visible[case], -(-count // len(cases)))) for case in cases]


def _shifts(side: int, offsets: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Distances from the surface: under half a position for side 0, otherwise from one position to twice the reach."""
    gap = offsets[1] - offsets[0]
    if not side:
        return gap * rng.uniform(-0.5, 0.5, count)
    return side * (gap + (2 * offsets[-1] - gap) * rng.random(count) ** 2)
