"""The boundary cost interface: from a scan and a surface to a cost along each normal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.learning.context import Context


@dataclass(frozen=True, eq=False)
class SurfaceExample:
    """One structure in one training scan. All of a structure's meshes correspond vertex by vertex.

    Where the scan's edge cuts the structure, some vertices lie outside `scan.grid` and say nothing about appearance.
    `rotation` and `group` are as in `LandmarkExample`.
    """

    scan: Scan
    mesh: Mesh
    rotation: np.ndarray
    group: int


@dataclass(frozen=True, eq=False)
class Profiles:
    """`costs[v, k]` is the cost of moving vertex v by `offsets[k]` mm along its outward normal.

    With a `temperature` of zero each vertex takes its cheapest offset. Otherwise `costs / temperature` are negative
    log-probabilities, and the fit trusts each vertex as far as its distribution is narrow.
    """

    offsets: np.ndarray
    costs: np.ndarray
    temperature: float = 0.0

    @property
    def gap(self) -> float:
        """The distance between positions, where these are even."""
        return float(self.offsets[1] - self.offsets[0])

    def cheapest(self) -> np.ndarray:
        """Each vertex's best offset; of equal costs, the shortest move."""
        by_length = np.argsort(np.abs(self.offsets), kind="stable")
        return self.offsets[by_length][self.costs[:, by_length].argmin(axis=1)]


class BoundaryCost(Protocol):
    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Profiles:
        """Costs along `mesh.normals` from `mesh.vertices`. The columns of `rotation` are the anatomy's axes."""


# Trains on one structure. It returns one cost, or several that the fit uses in turn, from coarse to fine.
CostTrainer = Callable[[Sequence[SurfaceExample], Context], Sequence[BoundaryCost]]
