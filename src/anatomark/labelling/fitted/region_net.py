"""The last stage: a network labels the voxels around the fitted surface, and the mesh is drawn onto them.

It is told where the structure lies but not the fitted shape, so its errors differ from the fit's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.raster import rasterise
from anatomark.geometry.sampling import ball_pattern, box_pattern, sample
from anatomark.labelling.fitted.blocks import BLOCK, assemble
from anatomark.learning.augmentation import Augmentation, supply_from
from anatomark.learning.context import Context
from anatomark.learning.network import Network, train_network
from anatomark.learning.probe import PositionalEncoding, Probe
from anatomark.runtime.registry import stored
from anatomark.shapes.boundary_net import Interior
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.region import Region

_PROBES_AT_ONCE = 2048
_SAMPLES = (1_200_000, 2_600_000)  # for small and for large surfaces


@stored("region-net")
@dataclass(frozen=True, eq=False)
class RegionNet:
    """From what `probe` reads around a cell, `network` gives the log-odds of each voxel of its `BLOCK`."""

    probe: Probe
    network: Network
    encoding: PositionalEncoding = PositionalEncoding()
    interior: Interior = Interior()
    farthest: float = 1.0  # how far the labels may spread from the fitted surface, in radii of the structure
    contradicts: float = 0.3  # the share of a block that disagrees with the fit, above which its neighbours are probed

    def chances(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Volume:
        """The chance that each voxel around `mesh` is inside the structure.

        Probes start along the surface, and spread inwards or outwards for as long as they contradict it.
        """
        step, radius = self.probe.steps[0], mesh.radius
        corners = scan.grid.corners @ rotation
        local = mesh.vertices @ rotation
        box = np.clip(
            [local.min(axis=0) - self.farthest * radius, local.max(axis=0) + self.farthest * radius],
            corners.min(axis=0),
            corners.max(axis=0),
        )
        lattice = Grid.around(box, 2 * step, margin=2 * step)
        lattice = Grid.from_axes(lattice.shape, rotation @ lattice.axes, rotation @ lattice.index_to_world[:3, 3])
        inside, quartiles = rasterise(mesh, lattice), self.interior.quartiles(scan, mesh)
        probed, cells, blocks = (
            np.zeros(lattice.shape, bool),
            [np.empty((0, 3), int)],
            [np.empty((0, len(BLOCK)), np.float32)],
        )
        front = np.rint(lattice.to_index(mesh.vertices)).astype(int)
        while len(front := _unprobed_neighbours(front, probed)):
            centres = lattice.to_world(front)
            seen = scan.grid.depth(centres) > -3 * step
            front, centres = front[seen], centres[seen]
            places = self.encoding((centres - mesh.vertices.mean(axis=0)) @ rotation / radius)
            parts = [slice(first, first + _PROBES_AT_ONCE) for first in range(0, len(front), _PROBES_AT_ONCE)]
            logits = [
                self.network(self.probe.read(scan, centres[part], rotation, places[part], quartiles)) for part in parts
            ]
            cells.append(front)
            blocks.append(expit(np.concatenate([blocks[0], *logits])))
            front = front[np.abs(blocks[-1].mean(axis=1) - inside[tuple(front.T)]) > self.contradicts]
        cells_probed = np.concatenate(cells)
        used = np.r_[cells_probed, np.argwhere(inside), [np.array(lattice.shape) // 2]]
        part = tuple(slice(max(a - 1, 0), b + 2) for a, b in zip(used.min(axis=0), used.max(axis=0), strict=True))
        return assemble(
            lattice.cropped(part), inside[part], cells_probed - [s.start for s in part], np.concatenate(blocks)
        )


def train_region(
    examples: Sequence[SurfaceExample], regions: Sequence[Region], step: float, context: Context
) -> RegionNet:
    """`regions` are the masks of `examples`, and `step` is the finest between samples, in mm."""
    rng = context.rng("region")
    probe = Probe((ball_pattern(7), ball_pattern(5), ball_pattern(5)), (step, 2.5 * step, 6 * step))

    def draw(case: tuple[SurfaceExample, Region, np.ndarray, np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
        example, region, edge, quartiles = case
        augmentation, radius = Augmentation(rng, example.scan, 12 * step, crop=0.15), example.mesh.radius
        spreads = rng.choice(
            [1.5 * step, max(2.5 * step, 0.2 * radius), 0.6 * radius],
            (2 * count, 1),
            p=[0.5, 0.4, 0.1],
        )
        centres = rng.normal(rng.choice(edge, 2 * count), spreads)
        centres = centres[np.argsort(augmentation.grid.depth(centres) < -step, kind="stable")[:count]]
        frames = example.rotation @ augmentation.frames(count, 10, 0.1)
        places = rng.normal((centres - example.mesh.vertices.mean(axis=0)) @ example.rotation / radius, 0.17)
        features = probe.read(example.scan, centres, frames, PositionalEncoding()(places), quartiles, augmentation)
        return features, sample(region.mask, centres, frames, augmentation.warped(BLOCK * step), gain=1 / 255)

    edges = (region.outline() for region in regions)  # one at a time, as each holds a whole field
    cases = [
        (e, r, edge.thinned(2 * step).points, Interior().quartiles(e.scan, e.mesh))
        for e, r, edge in zip(examples, regions, edges, strict=True)
        if len(edge.points)
    ]
    samples = float(np.clip(400 * np.median([len(case[2]) for case in cases]), *_SAMPLES)) * context.effort
    network = train_network(
        supply_from(cases, draw, rng),
        lambda out, wanted: expit(out) - wanted,
        (192, 160),
        len(BLOCK),
        samples,
        rng,
    )
    return RegionNet(probe, network)


def _unprobed_neighbours(cells: np.ndarray, probed: np.ndarray) -> np.ndarray:
    """The cells in and around `cells` that are not yet `probed`, which they are from now on."""
    around = np.clip(cells[:, None] + box_pattern(3, 3, 3).astype(int), 0, np.array(probed.shape) - 1)
    flat = np.ravel_multi_index(tuple(around.reshape(-1, 3).T), probed.shape)
    fresh = np.unique(flat[~probed.flat[flat]])
    probed.flat[fresh] = True
    return np.stack(np.unravel_index(fresh, probed.shape), axis=1)
