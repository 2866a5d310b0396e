"""A second opinion on a small structure, from a convolutional network that sees all of it at once.

The region network judges each place partly by where it lies, and so can repeat a fit's mistake on unusual anatomy.
This one goes by what is connected to what. It needs much more training, and gains nothing on large organs.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.labelling.fitted.blocks import BLOCK, assemble
from anatomark.labelling.fitted.convolution import ConvNet
from anatomark.runtime.registry import stored
from anatomark.shapes.boundary_net import Interior


@stored("whole-net")
@dataclass(frozen=True, eq=False)
class WholeNet:
    """Cells stand two `step`s apart, in mm."""

    network: ConvNet
    step: float
    interior: Interior = Interior()
    margin: float = 7  # steps around the fit, which the structure may fill
    place_gain: float = 0.15  # gives a cell's position about the spread of its intensities

    def chances(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Volume:
        """The chance that each voxel around `mesh` is inside the structure."""
        lattice = Grid.around(mesh.vertices, 2 * self.step, margin=self.margin * self.step, rotation=rotation)
        centres, cells = lattice.points(), np.argwhere(np.ones(lattice.shape))
        values = scan.sample(centres, rotation, BLOCK, self.step) - self.interior.quartiles(scan, mesh)[1]
        places = (centres - mesh.vertices.mean(axis=0)) @ rotation / mesh.radius
        features = np.hstack([values, self.place_gain * places], dtype=np.float32)
        return assemble(lattice, np.zeros(lattice.shape, bool), cells, expit(self.network(features, cells)))
