"""The default boundary cost: a network reads along each normal and says where the surface lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.geometry.mesh import unit
from anatomark.geometry.sampling import box_pattern
from anatomark.geometry.transforms import least_aligned_axes, normal_frames
from anatomark.learning.augmentation import Augmentation, supply_from
from anatomark.learning.context import Context
from anatomark.learning.network import Network, softmax, train_network
from anatomark.learning.probe import Probe, positional_encoding
from anatomark.runtime.registry import stored
from anatomark.shapes.cost import Profiles, SurfaceExample
from anatomark.shapes.model import ShapeModel

_POSITIONS = 17
_SAMPLES = 500_000


@stored("boundary-net")
@dataclass(frozen=True, eq=False)
class BoundaryNet:
    """One network for all vertices. It is told each vertex's `places` on the mean shape, and `guides` fix the
    turn of its samples about the normal. Only every `stride`-th vertex is searched.
    """

    probe: Probe
    network: Network
    offsets: np.ndarray
    places: np.ndarray
    guides: np.ndarray
    stride: int

    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Profiles:
        some = slice(None, None, self.stride)
        frames = normal_frames(mesh.normals[some], self.guides[some] @ rotation.T)
        costs = np.zeros((len(mesh.vertices), len(self.offsets)), np.float32)
        costs[some] = -self.network(
            self.probe.read(
                scan, mesh.vertices[some], frames, positional_encoding(self.places[some]), inner_quartiles(scan, mesh)
            )
        )
        return Profiles(self.offsets, costs, temperature=1.0)


def train_learned(examples: Sequence[SurfaceExample], context: Context) -> list[BoundaryNet]:
    """A far-sighted and a near-sighted network."""
    mean = ShapeModel.learn([e.mesh for e in examples], [e.rotation for e in examples]).mean
    fine = surface_step(mean, context.voxel)
    coarse = max(1.25 * fine, np.sqrt(mean.area) / 70)
    return context.workers.map(lambda step: _train(examples, context, mean, step), [float(coarse), 0.8 * fine])


def surface_step(mean: Mesh, voxel: float) -> float:
    """The finest step in mm at which a structure's edge is worth sampling."""
    return max(voxel, float(np.sqrt(mean.area)) / 170)


def inner_quartiles(scan: Scan, mesh: Mesh) -> np.ndarray:
    """The quartiles of the intensities well inside `mesh`."""
    depth = 1.2 * abs(mesh.volume) / mesh.area
    some = slice(None, None, 1 + len(mesh.vertices) // 1000)
    within = mesh.vertices[some] - depth * mesh.normals[some]
    seen = scan.grid.contains(within)
    values = scan.sample(within[seen] if seen.any() else within, np.eye(3), np.zeros((1, 3)), depth / 5)
    return np.percentile(values, [25, 50, 75])


def _train(examples: Sequence[SurfaceExample], context: Context, mean: Mesh, step: float) -> BoundaryNet:
    rng = context.rng("boundary", f"{step:.4g}")
    patterns = (box_pattern(15, 3, 3) * [1, 1.5, 1.5], box_pattern(7, 3, 3) * [1, 2, 2])
    probe = Probe(patterns, (step, 3 * step))
    offsets = (np.arange(_POSITIONS) - _POSITIONS // 2) * 0.75 * step
    places = mean.vertices / np.sqrt(3 * mean.vertices.var())
    guides = least_aligned_axes(mean.normals)
    # The fitted surface is smoother than the true one, and its vertices slide along it.
    rounds = int(np.clip(2 * (2 * step / mean.edge_length) ** 2, 1, 20))
    prepared = [
        (
            e,
            unit(e.mesh.smoothed(e.mesh.normals, rounds)),
            np.flatnonzero(e.scan.grid.contains(e.mesh.vertices)),
            inner_quartiles(e.scan, e.mesh),
        )
        for e in examples
    ]

    def draw(
        case: tuple[SurfaceExample, np.ndarray, np.ndarray, np.ndarray], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        example, normals, seen, quartiles = case
        augmentation = Augmentation(rng, example.scan, 12 * step, crop=0.15)
        in_view = seen[augmentation.grid.contains(example.mesh.vertices[seen])]
        chosen = rng.choice(in_view if len(in_view) else seen, count)
        frames = normal_frames(normals[chosen], guides[chosen] @ example.rotation.T) @ augmentation.frames(
            count, 12, 0.1
        )
        moves = rng.standard_normal(count) * rng.choice([0.15, 0.5], count) * offsets[-1]
        centres = example.mesh.vertices[chosen] - np.einsum(
            "nij,nj->ni", frames, augmentation.warped(np.outer(moves, [1, 0, 0]))
        )
        features = probe.read(
            example.scan,
            centres,
            frames,
            positional_encoding(places[chosen] + rng.normal(0, 0.15, (count, 3))),
            quartiles,
            augmentation,
        )
        return features, softmax(-2 * ((offsets - moves[:, None]) / step) ** 2)

    supply = supply_from([case for case in prepared if len(case[2])], draw, rng)
    network = train_network(
        supply,
        lambda out, wanted: softmax(out) - wanted,
        (128, 96),
        _POSITIONS,
        _SAMPLES * context.effort,
        rng,
    )
    stride = max(1, int((1.7 * step / mean.edge_length) ** 2))
    return BoundaryNet(probe, network, offsets, places.astype(np.float32), guides.astype(np.float32), stride)
