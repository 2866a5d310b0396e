"""Joint dictionary learning (JDL) as published: one dictionary for the surface and one for what lies off it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.geometry.sampling import box_pattern
from anatomark.geometry.transforms import normal_frames
from anatomark.learning.context import Context
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import Workers, single_threaded
from anatomark.shapes.cost import Profiles, SurfaceExample
from anatomark.shapes.descriptor import describe
from anatomark.shapes.search_line import (
    PUBLISHED_POSITIONS,
    draw_vertices,
    line_offsets,
    line_points,
    without_blind_spots,
)
from anatomark.shapes.summed_cost import SummedFit
from anatomark.sparse import Dictionary, ksvd, omp

_SIGNALS_PER_ATOM = 160
_ITERATIONS = 60
_LEAST_EFFORT = 0.1
_BOXES_AT_ONCE = 4096
# In half boxes. The descriptor hardly sees where an edge lies, so a background box must be well clear of the surface.
_BACKGROUND = (1.5, 5.0)
# Any edge is cheap, and more lie outside a structure than in it, so the plain sum would swell the surface onto them.
_FIT = SummedFit(
    bumps=(0, 0, 0, 0, 24, 24),
    reaches=(0.35, 0.35, 0.25, 0.2, 0.15, 0.15),
    blurs=(0.06, 0.04, 0.03, 0.02, 0.015, 0.01),
    levelled=True,
)


def describe_boxes(
    scan: Scan, centres: np.ndarray, frames: np.ndarray, box: int, step: float, *, projected: bool = False
) -> np.ndarray:
    """(n, 144) descriptors of cubes of `box` samples a side, `step` mm apart along the columns of `frames`."""
    values = scan.sample(centres, frames, box_pattern(box, box, box), step)
    return describe(values.reshape(-1, box, box, box), projected=projected)


@stored("joint dictionary cost")
@dataclass(frozen=True, eq=False)
class JointDictionaryCost:
    """`weight * (1 - R_B) + (1 - weight) * R_F`, where R is what each dictionary leaves of a box's descriptor."""

    foreground: Dictionary
    background: Dictionary
    sparsity: int
    weight: float
    box: int
    step: float
    offsets: np.ndarray
    fit: SummedFit | None = _FIT
    projected: bool = False  # the descriptor that the dictionaries were learnt on: see `describe`

    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray, *, workers: Workers | None = None) -> Profiles:
        """Costs along the normals, on this thread unless `workers` is given. The descriptor needs no `rotation`."""
        frames = normal_frames(mesh.normals)

        def costs(vertices: slice) -> np.ndarray:
            return self._costs(scan, line_points(mesh, self.offsets, vertices), frames[vertices])

        size = max(1, _BOXES_AT_ONCE // len(self.offsets))
        parts = [slice(first, first + size) for first in range(0, len(frames), size)]
        return Profiles(self.offsets, np.vstack(workers.map(costs, parts) if workers else list(map(costs, parts))))

    def _costs(self, scan: Scan, points: np.ndarray, frames: np.ndarray) -> np.ndarray:
        lines = points.shape[:2]
        centres, frames = points.reshape(-1, 3), frames.repeat(lines[1], axis=0)
        signals = describe_boxes(scan, centres, frames, self.box, self.step, projected=self.projected)
        on_surface = omp(signals, self.foreground, self.sparsity).residuals
        off_surface = omp(signals, self.background, self.sparsity).residuals
        costs = self.weight * (1 - off_surface) + (1 - self.weight) * on_surface
        in_view = scan.grid.depth(points) >= self.step * (self.box - 1) / 2
        return without_blind_spots(costs.reshape(lines), in_view, signals)


@single_threaded()
def train_jdl(
    examples: Sequence[SurfaceExample],
    context: Context,
    *,
    box: int = 5,
    atoms: int = 500,
    sparsity: int = 4,
    weight: float = 0.5,
    positions: int = PUBLISHED_POSITIONS,
    reach: float | None = None,
) -> tuple[JointDictionaryCost]:
    """Learn both dictionaries by K-SVD. The defaults are the published settings.

    A box has `box` samples a side, each with the volume of a typical scan's voxel. `weight` is the paper's lambda.
    The search visits `positions` places over +/- `reach` mm (see `line_offsets`). Background boxes lie inside and
    outside the surface, well clear of it.
    """
    if box < 3:
        raise AnatomarkError(f"box must be at least 3 samples a side, not {box}")
    if not 1 <= sparsity <= atoms:
        raise AnatomarkError(f"sparsity must be from 1 to the number of atoms ({atoms}), not {sparsity}")
    if not 0 <= weight <= 1:
        raise AnatomarkError(f"weight must be from 0 to 1, not {weight}")
    offsets = line_offsets(context, positions, reach)
    step = max(context.voxel, float(np.median([e.scan.grid.voxel_volume for e in examples]) ** (1 / 3)))
    near, far = (share * step * (box - 1) / 2 for share in _BACKGROUND)
    effort = max(context.effort, _LEAST_EFFORT)
    count, iterations = round(effort * _SIGNALS_PER_ATOM * atoms), round(effort * _ITERATIONS)

    def learn(distances: tuple[float, float]) -> Dictionary:
        rng = context.rng("jdl", "background" if any(distances) else "foreground")
        signals = []
        for example, vertices in zip(examples, draw_vertices(examples, count, rng), strict=True):
            normals = example.mesh.normals[vertices]
            shifts = rng.uniform(*distances, len(vertices)) * rng.choice([-1, 1], len(vertices))
            centres = example.mesh.vertices[vertices] + shifts[:, None] * normals
            found = describe_boxes(example.scan, centres, normal_frames(normals), box, step)
            signals.append(found[found.any(axis=1) & example.scan.grid.contains(centres)])
        return _dictionary(np.vstack(signals), atoms, sparsity, iterations, rng)

    foreground, background = context.workers.map(learn, [(0.0, 0.0), (near, far)])
    return (JointDictionaryCost(foreground, background, sparsity, float(weight), box, step, offsets),)


def _dictionary(
    signals: np.ndarray, atoms: int, sparsity: int, iterations: int, rng: np.random.Generator
) -> Dictionary:
    """Scans without noise have few boxes that are not flat, and then get fewer atoms."""
    if len(signals) < sparsity:
        return Dictionary(np.zeros((sparsity, signals.shape[1])))
    return Dictionary(ksvd(signals, min(atoms, len(signals)), sparsity, iterations=iterations, seed=rng))
