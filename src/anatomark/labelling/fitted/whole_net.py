"""A second opinion on a small structure, from a convolutional network that sees all of it at once.

The region network judges each place partly by where it lies, and so can repeat a fit's mistake on unusual anatomy.
This one goes by what is connected to what. It needs much more training, and gains nothing on large organs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.sampling import box_pattern, sample
from anatomark.labelling.fitted.blocks import BLOCK, assemble
from anatomark.learning.augmentation import Augmentation
from anatomark.learning.context import Context
from anatomark.learning.convolution import ConvNet, train_convolutions
from anatomark.runtime.registry import stored
from anatomark.shapes.boundary_net import Interior
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.region import Region

_CROP = box_pattern(11, 11, 11)  # the cells of one training step
_LARGEST_RADIUS = 13  # in steps, so that a crop holds most of the structure
_STEPS = 4500
_PLACE_GAIN = 0.15  # gives a cell's position about the spread of its intensities
_LEAST_EFFORT = 0.35  # a calibration fold, or one of many structures, gets too few steps for it


@stored("whole-net")
@dataclass(frozen=True, eq=False)
class WholeNet:
    """Cells stand two `step`s apart, in mm."""

    network: ConvNet
    step: float
    interior: Interior = Interior()
    margin: float = 7  # steps around the fit, which the structure may fill
    place_gain: float = _PLACE_GAIN

    def chances(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Volume:
        """The chance that each voxel around `mesh` is inside the structure."""
        lattice = Grid.around(mesh.vertices, 2 * self.step, margin=self.margin * self.step, rotation=rotation)
        centres, cells = lattice.points(), np.argwhere(np.ones(lattice.shape))
        values = scan.sample(centres, rotation, BLOCK, self.step) - self.interior.quartiles(scan, mesh)[1]
        features = _features(values, (centres - mesh.vertices.mean(axis=0)) @ rotation / mesh.radius, self.place_gain)
        return assemble(lattice, np.zeros(lattice.shape, bool), cells, expit(self.network(features, cells)))


def train_whole(
    examples: Sequence[SurfaceExample], regions: Sequence[Region], step: float, context: Context
) -> WholeNet | None:
    """None if the structure is too large, or the effort too low, for this network to help."""
    if context.effort < _LEAST_EFFORT or np.median([e.mesh.radius for e in examples]) > _LARGEST_RADIUS * step:
        return None
    rng = context.rng("whole")
    cases = [(e, region, Interior().quartiles(e.scan, e.mesh)[1]) for e, region in zip(examples, regions, strict=True)]

    def draw() -> tuple[np.ndarray, np.ndarray]:
        example, region, median = cases[rng.integers(len(cases))]
        augmentation, middle = Augmentation(rng, example.scan, 12 * step, crop=0), example.mesh.vertices.mean(axis=0)
        frame = example.rotation @ augmentation.frames(1, 10, 0.1)[0]
        centres = (
            rng.normal((rng.choice(example.mesh.vertices) + middle) / 2, 2 * step)
            + augmentation.warped(2 * step * _CROP) @ frame.T
        )
        values = (example.scan.sample(centres, frame, BLOCK, step) - rng.normal(median, 0.02)) * rng.lognormal(0, 0.15)
        values += rng.normal(0, 0.03) * rng.standard_normal(values.shape, np.float32)
        places = (centres - middle) @ example.rotation / example.mesh.radius + rng.normal(0, 0.15, 3)
        return _features(values, places, _PLACE_GAIN), sample(region.mask, centres, frame, BLOCK * step, gain=1 / 255)

    steps = int(_STEPS * context.effort)
    return WholeNet(
        train_convolutions(draw, _CROP.astype(int), lambda out, wanted: expit(out) - wanted, steps, rng), step
    )


def _features(values: np.ndarray, places: np.ndarray, place_gain: float) -> np.ndarray:
    return np.hstack([values, place_gain * places], dtype=np.float32)
