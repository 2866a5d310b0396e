"""The last stage: a network labels the voxels around the fitted surface, and the mesh is drawn onto them.

It sees the scan but not the fitted mesh, so its errors differ from the fit's, and the two opinions are added.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.raster import rasterise, signed_distances
from anatomark.geometry.sampling import ball_pattern, box_pattern, resample, sample
from anatomark.learning.augmentation import Shaker, supply_from
from anatomark.learning.context import Context
from anatomark.learning.network import Network, sigmoid, train_network
from anatomark.learning.probe import Probe, waves
from anatomark.parts import stored
from anatomark.shapes.boundary_net import surface_step
from anatomark.shapes.correspondence import Region
from anatomark.shapes.cost import SurfaceExample

_BLOCK = box_pattern(4, 4, 4)  # one probe labels this block; probes stand two steps apart, so eight share each voxel
_PROBES_AT_ONCE = 2048
_SURE = 8.0
TUNE = dict(
    samples=1_500_000,
    hidden=(256, 192),
    deg=8,
    stretch=0.08,
    scales=(1, 2.5, 7),
    sides=(8, 6, 6),
    batch=1024,
    flip=False,
    place=0.08,
)


@stored("region-net")
@dataclass(frozen=True, eq=False)
class RegionNet:
    """`reach` is how far from the fitted surface, in mm, voxels are looked at."""

    probe: Probe
    network: Network
    reach: float

    def log_odds(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> tuple[Volume, Volume]:
        """For the voxels around `mesh`: the network's log-odds of being inside, and their depth in the mesh in mm."""
        step = self.probe.steps[0]
        corners = scan.grid.corners @ rotation
        seen = np.clip(mesh.vertices @ rotation, corners.min(axis=0), corners.max(axis=0)) @ rotation.T
        lattice = Grid.around(seen, 2 * step, margin=self.reach + 2 * step, rotation=rotation)
        points, inside = lattice.points(), rasterise(mesh, lattice)
        depth = (
            (ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside) + 0.5 - inside).ravel()
            * 2
            * step
        )
        close = np.abs(depth) < 3 * step
        depth[close] = np.abs(signed_distances(mesh, points[close])) * np.sign(depth[close])
        chosen = np.flatnonzero((np.abs(depth) < self.reach) & (scan.grid.depth(points) > -2 * step))
        blocks = np.repeat(np.where(inside, _SURE, -_SURE).astype(np.float32).reshape(-1, 1), len(_BLOCK), axis=1)
        body = _Body.of(scan, mesh, rotation)
        for rows in np.split(chosen, range(_PROBES_AT_ONCE, len(chosen), _PROBES_AT_ONCE)):
            blocks[rows] = self.network(self.probe.read(scan, points[rows], rotation, body.features(points[rows])))
        blocks = np.clip(blocks, -_SURE, _SURE, out=blocks).reshape(*lattice.shape, 4, 4, 4)
        total = np.zeros(2 * np.array(lattice.shape) + 2, np.float32)
        for corner in product(range(4), repeat=3):
            total[tuple(slice(c, c + 2 * n, 2) for c, n in zip(corner, lattice.shape, strict=True))] += blocks[
                (..., *corner)
            ]
        total = total[2:-2, 2:-2, 2:-2] / 8
        grid = Grid.from_axes(total.shape, lattice.axes / 2, lattice.to_world(np.full(3, 0.25)))
        return Volume(total, grid), resample(Volume(depth.reshape(lattice.shape), lattice), grid)


@dataclass(frozen=True)
class _Body:
    """What the network is told of the structure as a whole: where it lies, and how bright it is."""

    centre: np.ndarray
    world_to_unit: np.ndarray
    tones: np.ndarray

    @classmethod
    def of(cls, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> "_Body":
        depth = 1.5 * abs(mesh.volume) / mesh.area
        within = mesh.vertices - depth * mesh.normals
        seen = scan.grid.contains(within)
        values = scan.sample(within[seen] if seen.any() else within, np.eye(3), np.zeros((1, 3)), depth / 3)
        size = np.sqrt(mesh.vertices.var(axis=0).sum())
        return cls(mesh.vertices.mean(axis=0), rotation / size, np.percentile(values, [35, 50, 65]))

    def features(self, points: np.ndarray) -> np.ndarray:
        places = waves((points - self.centre) @ self.world_to_unit)
        return np.hstack([np.broadcast_to(self.tones, (len(points), len(self.tones))), places], dtype=np.float32)


def train_region(examples: Sequence[SurfaceExample], regions: Sequence[Region], context: Context) -> RegionNet:
    """`regions` are the masks of `examples`."""
    rng = context.rng("region")
    step = float(np.median([surface_step(e.mesh, context.voxel) for e in examples]))
    size = float(np.median([np.sqrt(e.mesh.vertices.var(axis=0).sum()) for e in examples]))
    reach = max(4 * step, 0.35 * size)
    probe = Probe(tuple(ball_pattern(side) for side in TUNE["sides"]), tuple(step * scale for scale in TUNE["scales"]))

    def draw(case: tuple[SurfaceExample, Region, np.ndarray, _Body], count: int) -> tuple[np.ndarray, np.ndarray]:
        example, region, edge, body = case
        shaker = Shaker(rng, example.scan, 12 * step, crop=0.15)
        centres = rng.normal(rng.choice(edge, 2 * count), rng.choice([1.5 * step, 0.6 * reach], (2 * count, 1)))
        centres = centres[np.argsort(shaker.grid.depth(centres) < -step, kind="stable")[:count]]
        frames = example.rotation @ shaker.frames(count, TUNE["deg"], TUNE["stretch"])
        places = rng.normal(centres, TUNE["place"] * size)
        if TUNE["flip"]:
            f = rng.random(count) < 0.5
            frames[f, :, 0] *= -1
            places[f, 0] = 2 * body.centre[0] - places[f, 0]
        extra = body.features(places)
        features = probe.read(example.scan, centres, frames, extra, shaker, tones=len(body.tones))
        return features, sample(region.mask, centres, frames, shaker.warped(_BLOCK * step), gain=1 / 255)

    cases = [
        (e, r, edge, _Body.of(e.scan, e.mesh, e.rotation))
        for e, r in zip(examples, regions, strict=True)
        if len(edge := r.outline().thinned(2 * step).points)
    ]
    samples = TUNE["samples"] * context.effort
    network = train_network(
        supply_from(cases, draw, rng),
        lambda out, wanted: sigmoid(out) - wanted,
        TUNE["hidden"],
        len(_BLOCK),
        samples,
        rng,
        batch=TUNE["batch"],
    )
    return RegionNet(probe, network, reach)
