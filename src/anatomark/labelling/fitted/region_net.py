"""The last stage: a network labels the voxels around the fitted surface, and the mesh is drawn onto them.

It is told where the structure lies but not the fitted shape, so its errors differ from the fit's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.raster import rasterise
from anatomark.geometry.sampling import box_pattern
from anatomark.labelling.fitted.blocks import BLOCK, assemble
from anatomark.learning.network import Network
from anatomark.learning.probe import PositionalEncoding, Probe
from anatomark.runtime.registry import stored
from anatomark.shapes.boundary_net import Interior

_PROBES_AT_ONCE = 2048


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


def _unprobed_neighbours(cells: np.ndarray, probed: np.ndarray) -> np.ndarray:
    """The cells in and around `cells` that are not yet `probed`, which they are from now on."""
    around = np.clip(cells[:, None] + box_pattern(3, 3, 3).astype(int), 0, np.array(probed.shape) - 1)
    flat = np.ravel_multi_index(tuple(around.reshape(-1, 3).T), probed.shape)
    fresh = np.unique(flat[~probed.flat[flat]])
    probed.flat[fresh] = True
    return np.stack(np.unravel_index(fresh, probed.shape), axis=1)
