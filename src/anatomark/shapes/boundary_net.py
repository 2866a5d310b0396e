"""The default boundary cost: a network reads along each normal and says where the surface lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from anatomark.geometry import Mesh, Scan
from anatomark.geometry.intensity import percentiles
from anatomark.geometry.mesh import unit
from anatomark.geometry.sampling import box_pattern
from anatomark.geometry.transforms import least_aligned_axes, normal_frames
from anatomark.learning.augmentation import Augmentation, supply_from
from anatomark.learning.context import Context
from anatomark.learning.network import Network, train_network
from anatomark.learning.probe import PositionalEncoding, Probe
from anatomark.runtime.registry import stored
from anatomark.shapes.cost import Profiles, SurfaceExample
from anatomark.shapes.model import ShapeModel

_SPACING = 1.7  # samples between searched vertices
_FEWEST_SEARCHED = 600  # vertices, below which a wider spacing saves nothing and loses detail


@stored("structure-interior")
@dataclass(frozen=True)
class Interior:
    """Where a structure's own intensities are read, so that networks can judge by them and not by the scanner's."""

    depth: float = 1.2  # in volume / area: well inside, also where the fit is off, yet not through a thin part
    smoothing_parts: float = 5  # samples are smoothed over the depth cut into so many
    most_samples: int = 1000  # plenty for quartiles

    def quartiles(self, scan: Scan, mesh: Mesh) -> np.ndarray:
        depth = self.depth * abs(mesh.volume) / mesh.area
        some = slice(None, None, 1 + len(mesh.vertices) // self.most_samples)
        within = mesh.vertices[some] - depth * mesh.normals[some]
        seen = scan.grid.contains(within)
        step = depth / self.smoothing_parts
        # As one pattern, since the sampler takes many points of a pattern at once.
        pattern = ((within[seen] if seen.any() else within) - within[0]) / step
        return percentiles(np.sort(scan.sample(within[:1], np.eye(3), pattern, step)[0]), (25, 50, 75))


@dataclass(frozen=True)
class BoundaryNetTraining:
    """What a boundary network learns from. Lengths are in steps between its finest samples."""

    positions: int = 17  # that it chooses from along the normal
    position_step: float = 0.75  # so that they stay within what the finest samples see
    hidden: tuple[int, ...] = (128, 96)
    samples: int = 500_000  # at an effort of one
    move_spreads: tuple[float, ...] = (0.15, 0.5)  # of the search's reach: the errors of late and of early steps
    place_noise: float = 0.15  # in radii, as a fit's vertices slide
    warp_size: float = 12  # about what a probe sees
    crop: float = 0.15  # the chance of a narrower view, so that the scan's edge is not taken for the structure's
    degrees: float = 12  # turns of a probe: about the error of a fit's normals
    stretch: float = 0.1  # about how much patients' sizes differ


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
    encoding: PositionalEncoding = PositionalEncoding()
    interior: Interior = Interior()

    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Profiles:
        some = slice(None, None, self.stride)
        frames = normal_frames(mesh.normals[some], self.guides[some] @ rotation.T)
        costs = np.zeros((len(mesh.vertices), len(self.offsets)), np.float32)
        features = self.probe.read(scan, mesh.vertices[some], frames, self._places, self.interior.quartiles(scan, mesh))
        costs[some] = -self.network(features)
        return Profiles(self.offsets, costs, temperature=1.0)

    @cached_property
    def _places(self) -> np.ndarray:
        return self.encoding(self.places[:: self.stride])


def train_learned(
    examples: Sequence[SurfaceExample], context: Context, *, spacing: float = _SPACING
) -> list[BoundaryNet]:
    """A far-sighted and a near-sighted network. On a large mesh, each searches `spacing` of its samples apart."""
    mean = ShapeModel.learn([e.mesh for e in examples], [e.rotation for e in examples]).mean
    fine = surface_step(mean, context.voxel)
    coarse = max(1.25 * fine, np.sqrt(mean.area) / 70)
    return context.workers.map(lambda step: _train(examples, context, mean, step, spacing), [float(coarse), 0.8 * fine])


def surface_step(mean: Mesh, voxel: float) -> float:
    """The finest step in mm at which a structure's edge is worth sampling."""
    return max(voxel, float(np.sqrt(mean.area)) / 170)


def _train(
    examples: Sequence[SurfaceExample], context: Context, mean: Mesh, step: float, spacing: float
) -> BoundaryNet:
    rng = context.rng("boundary", f"{step:.4g}")
    plan, encoding, interior = BoundaryNetTraining(), PositionalEncoding(), Interior()
    patterns = (box_pattern(15, 3, 3) * [1, 1.5, 1.5], box_pattern(7, 3, 3) * [1, 2, 2])
    probe = Probe(patterns, (step, 3 * step))
    offsets = (np.arange(plan.positions) - plan.positions // 2) * plan.position_step * step
    places = mean.vertices / np.sqrt(3 * mean.vertices.var())
    guides = least_aligned_axes(mean.normals)
    # The fitted surface is smoother than the true one, and its vertices slide along it.
    rounds = int(np.clip(2 * (2 * step / mean.edge_length) ** 2, 1, 20))
    prepared = [
        (
            e,
            unit(e.mesh.smoothed(e.mesh.normals, rounds)),
            np.flatnonzero(e.scan.grid.contains(e.mesh.vertices)),
            interior.quartiles(e.scan, e.mesh),
        )
        for e in examples
    ]

    def draw(
        case: tuple[SurfaceExample, np.ndarray, np.ndarray, np.ndarray], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        example, normals, seen, quartiles = case
        augmentation = Augmentation(rng, example.scan, plan.warp_size * step, crop=plan.crop)
        in_view = seen[augmentation.grid.contains(example.mesh.vertices[seen])]
        chosen = rng.choice(in_view if len(in_view) else seen, count)
        frames = normal_frames(normals[chosen], guides[chosen] @ example.rotation.T)
        frames = frames @ augmentation.frames(count, plan.degrees, plan.stretch)
        moves = rng.standard_normal(count) * rng.choice(plan.move_spreads, count) * offsets[-1]
        centres = example.mesh.vertices[chosen] - np.einsum(
            "nij,nj->ni", frames, augmentation.warped(np.outer(moves, [1, 0, 0]))
        )
        encoded = encoding(places[chosen] + rng.normal(0, plan.place_noise, (count, 3)))
        features = probe.read(example.scan, centres, frames, encoded, quartiles, augmentation)
        return features, softmax(-2 * ((offsets - moves[:, None]) / step) ** 2, axis=1)

    supply = supply_from([case for case in prepared if len(case[2])], draw, rng)
    network = train_network(
        supply,
        lambda out, wanted: softmax(out, axis=1) - wanted,
        plan.hidden,
        plan.positions,
        plan.samples * context.effort,
        rng,
    )
    usual, wider = (int((own * step / mean.edge_length) ** 2) for own in (_SPACING, spacing))
    stride = max(1, usual, min(wider, len(mean.vertices) // _FEWEST_SEARCHED))
    return BoundaryNet(
        probe, network, offsets, places.astype(np.float32), guides.astype(np.float32), stride, encoding, interior
    )
