"""A boundary cost of your own: each vertex looks along its normal for its mean profile of intensities.

Run `anatomark demo`, and then:

    python examples/own_cost.py demo-output/train demo-output/test/images/synthetic_16.nii.gz profiles.anatomark
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import anatomark
from anatomark.geometry import Mesh, Scan
from anatomark.learning.context import Context
from anatomark.shapes.cost import Profiles, SurfaceExample

HALF_PROFILE = 2  # steps on each side of the surface
REACH = 4  # steps that a vertex may move in one search


@anatomark.stored("example-mean-profile-cost")
@dataclass(frozen=True, eq=False)
class MeanProfileCost:
    """`means` is (vertices, samples) from inside to outside, and `step` is in mm."""

    means: np.ndarray
    step: float

    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Profiles:
        lines = along_normals(scan, mesh, HALF_PROFILE + REACH, self.step)
        profiles = sliding_window_view(lines, self.means.shape[1], axis=1)  # (vertices, offsets, samples)
        costs = ((profiles - self.means[:, None]) ** 2).sum(axis=2)
        return Profiles(self.step * np.arange(-REACH, REACH + 1), costs)


def train_mean_profiles(examples: Sequence[SurfaceExample], context: Context) -> list[MeanProfileCost]:
    """A coarse cost and a fine one, which the fit uses in that order."""
    in_view = np.array([e.scan.grid.contains(e.mesh.vertices) for e in examples])[..., None]
    costs = []
    for step in (context.voxel, context.voxel / 2):
        profiles = np.array([along_normals(e.scan, e.mesh, HALF_PROFILE, step) for e in examples])
        costs.append(MeanProfileCost((profiles * in_view).sum(axis=0) / np.maximum(in_view.sum(axis=0), 1), step))
    return costs


def along_normals(scan: Scan, mesh: Mesh, half: int, step: float) -> np.ndarray:
    """(vertices, 2 * half + 1) intensities, `step` mm apart."""
    first_axis = np.array([1, 0, 0])
    frames = mesh.normals[:, :, None] * first_axis  # a line needs only the first column of its frame
    return scan.sample(mesh.vertices, frames, np.outer(np.arange(-half, half + 1), first_axis), step)


def main(data: str, scan: str, path: str) -> None:
    anatomark.train(data, cost=train_mean_profiles, effort=0.2).save(path)
    result = anatomark.load(path).predict(scan)
    for name, structure in result.structures.items():
        print(f"{name}:", f"{structure.volume:.0f} mm^3" if structure.found else "not found")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
