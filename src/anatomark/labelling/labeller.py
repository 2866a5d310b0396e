"""The labeller interface: from a scan and a rough idea of where its anatomy lies to masks and final meshes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anatomark.geometry import Grid, LabelMap, Mesh, Scan, Volume


@dataclass(frozen=True, eq=False)
class Start:
    """What the landmark stages found. The columns of `rotation` are the anatomy's axes, and `points` (n, 3) are all
    landmarks and anchors. `meshes` are the mean shapes on their anchors, for the structures in view that have enough.
    """

    rotation: np.ndarray
    points: np.ndarray
    meshes: dict[int, Mesh]


@dataclass(frozen=True, eq=False)
class Segment:
    """One structure as a labeller found it.

    `mesh` is its final surface. `confidence`, from 0 to 1, should rise with the Dice; calibration gives it a
    scale. `evidence` is what the labeller paints the mask from, such as each voxel's chance, on a grid of its own that
    holds the whole mask. It is None where the mesh alone is painted.
    """

    mesh: Mesh
    confidence: float
    evidence: Volume | None = None
    completed: Mesh | None = None  # `mesh` with the usual size of any part that it lacks, for the shape model

    @property
    def hull(self) -> np.ndarray:
        """Points (n, 3) that the mask lies between."""
        return self.mesh.vertices if self.evidence is None else np.r_[self.mesh.vertices, self.evidence.grid.corners]


class Labeller(Protocol):
    """Labels all structures at once. Everything is keyed by label value."""

    def label(self, scan: Scan, start: Start) -> dict[int, Segment]:
        """The structures that it finds."""

    def paint(self, segments: Mapping[int, Segment], grid: Grid) -> LabelMap:
        """The labels of `segments` on the input's `grid`. Those judged not to be there have been left out."""
