"""The labeller interface: from a scan and a starting mesh of each structure to masks and final meshes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anatomark.geometry import Grid, Mesh, Scan, Volume


@dataclass(frozen=True, eq=False)
class Segment:
    """One structure as a labeller found it.

    `mesh` has the vertices of its start. `confidence`, from 0 to 1, should rise with the Dice; calibration gives it a
    scale. `evidence` is what the labeller paints the mask from, such as each voxel's chance, on a grid of its own that
    holds the whole mask. It is None where the mesh alone is painted.
    """

    mesh: Mesh
    confidence: float
    evidence: Volume | None = None

    @property
    def hull(self) -> np.ndarray:
        """Points (n, 3) that the mask lies between."""
        return self.mesh.vertices if self.evidence is None else np.r_[self.mesh.vertices, self.evidence.grid.corners]


class Labeller(Protocol):
    """Labels all structures at once. Everything is keyed by label value."""

    def label(self, scan: Scan, rotation: np.ndarray, starts: Mapping[int, Mesh]) -> dict[int, Segment]:
        """The structures that it finds, among those in `starts`. The columns of `rotation` are the anatomy's axes."""

    def paint(self, segments: Mapping[int, Segment], grid: Grid) -> np.ndarray:
        """The label array of `segments` on the input's `grid`. Those judged not to be there have been left out."""
