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

# Each box, long along the normal, with its sample distance in steps.
_BOXES = ((box_pattern(9, 3, 3) * [1, 1.5, 1.5], 1), (box_pattern(5, 3, 3), 3))
_SIDES = (-1, 0, 1)
_REGIONS = 32
_ATOMS = 64
# More atoms a signal let every dictionary explain every side.
_SPARSITY = 1
_SIGNALS_PER_ATOM = 120
_FEWEST_SIGNALS_PER_ATOM = 20
_ITERATIONS, _FEWEST_ITERATIONS = 24, 6
_CASES_A_REGION = 100
_TILT = 0.2
# Tens of scans do not cover the brightness that contrast agents and scanners give.
_GAIN_SPREAD = 0.3
_FLAT = 1e-5
# A side's likelihood falls as its dictionary's residual to this power.
_SHARPNESS = 4
# Boxes overlap, so each one's word on inside or outside counts for this little.
_SIDE_WEIGHT = 0.15
_NEIGHBOUR_WEIGHT = 4
_AGREEMENT_PASSES = 4
_DISAGREEMENT_CHANCE = 0.003
_TEMPERATURE = 2.0


def read_boxes(scan: Scan, centres: np.ndarray, frames: np.ndarray, step: float) -> np.ndarray:
    """(n, 126) intensities from a narrow and a wide box around each centre."""
    return np.hstack([scan.sample(centres, frames, pattern, scale * step) for pattern, scale in _BOXES])


def as_signals(values: np.ndarray) -> np.ndarray:
    """Each row of intensities less its mean, then that mean, then a constant, at unit length.

    The constant keeps faint structure faint, where scaling to unit length would raise noise to the size of an edge.
    """
    mean, size = values.mean(axis=1, keepdims=True), values.shape[1] ** 0.5
    return unit(np.hstack([values - mean, 0.5 * size * (mean - 0.5), np.full_like(mean, 0.1 * size)]))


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

    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Profiles:
        points = line_points(mesh, self.offsets)
        frames = normal_frames(mesh.normals, self.guides[self.regions] @ rotation.T)
        residuals = np.empty((len(_SIDES), *points.shape[:2]), np.float32)
        textured = np.empty(points.shape[:2], bool)
        for region, dictionaries in enumerate(self.dictionaries):
            own = np.flatnonzero(self.regions == region)
            lines = len(own), len(self.offsets)
            values = read_boxes(scan, points[own].reshape(-1, 3), frames[own].repeat(lines[1], axis=0), self.step)
            signals = as_signals(values)
            textured[own] = (signals[:, :-2].max(axis=1) > _FLAT).reshape(lines)
            residuals[:, own] = [omp(signals, side, _SPARSITY).residuals.reshape(lines) for side in dictionaries]
        in_view = scan.grid.contains(points)
        costs = without_blind_spots(_line_costs(residuals, in_view), in_view, textured)
        costs = without_blind_spots(_agreed(costs, mesh, self.rounds), in_view, textured)
        return Profiles(self.offsets, costs, _TEMPERATURE)


def _line_costs(residuals: np.ndarray, in_view: np.ndarray) -> np.ndarray:
    """A position is cheap if it looks like the surface, all before it like the inside and all after like the outside.

    So a line that does not reach the surface still points the way.
    """
    inside, on, outside = -log_softmax(-_SHARPNESS * np.log(residuals + 1e-3), axis=0)
    outsideness = (inside - outside) * in_view
    return on + _SIDE_WEIGHT * (np.cumsum(outsideness, axis=1) - outsideness / 2)


def _agreed(costs: np.ndarray, mesh: Mesh, rounds: int) -> np.ndarray:
    """`costs` plus what it costs to differ from the neighbours, who mostly move within one position of each other."""
    positions = np.arange(costs.shape[1], dtype=np.float32)
    compatible = np.exp(-0.5 * (positions[:, None] - positions) ** 2) + _DISAGREEMENT_CHANCE
    beliefs = costs
    for _ in range(_AGREEMENT_PASSES):
        beliefs = costs - _NEIGHBOUR_WEIGHT * mesh.smoothed(np.log(softmax(-beliefs, axis=1) @ compatible), rounds)
    return beliefs


def train_dictionary(examples: Sequence[SurfaceExample], context: Context) -> list[RegionalDictionaryCost]:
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
            values = read_boxes(example.scan, points.reshape(-1, 3), frames, step)
            values *= np.exp(_GAIN_SPREAD * rng.standard_normal((len(values), 1), np.float32))
            signals.append(as_signals(np.minimum(values, 1)).reshape(*shifts.shape, -1))
        return tuple(
            Dictionary(ksvd(side, _ATOMS, _SPARSITY, iterations=iterations, seed=rng)) for side in np.hstack(signals)
        )

    def train(stage: tuple[float, float]) -> RegionalDictionaryCost:
        step, reach = stage
        offsets = np.linspace(-reach, reach, PUBLISHED_POSITIONS)
        dictionaries = context.workers.map(lambda region: learn(step, offsets, region), range(len(pools)))
        rounds = int(np.clip(round(3 * (step / mean.edge_length) ** 2), 1, 12))
        return RegionalDictionaryCost(regions, guides, tuple(dictionaries), float(step), offsets, rounds)

    return context.workers.map(train, stages)


def _divide(mean: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regions of like place and normal: their centres (regions, 6), each vertex's region, and each region's pool.

    A pool is the vertices that a region learns from. It is twice the region's size, as vertices slide in a fit.
    """
    places = np.c_[mean.vertices, mean.normals * mean.area**0.5 / 8]
    centres = places[farthest_points(places, _REGIONS)]
    for _ in range(5):
        regions = cdist(centres, places).argmin(axis=0)
        centres = np.array([places[regions == region].mean(axis=0) for region in np.unique(regions)])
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
