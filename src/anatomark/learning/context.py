"""What every trainer is told."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from anatomark.runtime.workers import Workers


@dataclass(frozen=True)
class Context:
    """The lengths measured on the training set, in mm, from which trainers derive all of their own.

    `voxel` is the working resolution, and `extent` the side of a cube with the volume of a typical scan.
    `effort` scales the work that a trainer does; it is well below 1 when accuracy on left-out scans is estimated.
    """

    voxel: float
    extent: float
    seed: int = 0
    effort: float = 1.0
    workers: Workers = field(default_factory=Workers)

    def rng(self, *purpose: str | int) -> np.random.Generator:
        """A generator that depends only on the seed and `purpose`, and so not on the order in which tasks run."""
        return np.random.default_rng([self.seed, zlib.crc32(repr(tuple(map(str, purpose))).encode())])
