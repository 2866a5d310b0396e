"""The classical active shape model cost: at each vertex, a PCA model of the smoothed profile along its normal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.geometry.transforms import normal_frames
from anatomark.learning.context import Context
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import single_threaded
from anatomark.shapes.cost import Profiles, SurfaceExample
from anatomark.shapes.search_line import (
    PUBLISHED_POSITIONS,
    line_offsets,
    line_points,
    vertices_in_view,
    without_blind_spots,
)
from anatomark.shapes.summed_cost import SummedFit

_LENGTH = 11
_MODES = 6
# Five parallel lines, weighted as a Gaussian, smooth across the normal.
_ACROSS = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
_ACROSS_WEIGHTS = np.array([2, 1, 1, 1, 1], np.float32) / 6
_FLAT = 1e-4
_POOLING_ROUNDS = 2
# The share of the whole surface's statistics, counted in scans, that keeps a rarely seen vertex's model sane.
_PRIOR_SCANS = 0.5
_LEAST_VARIANCE = 1e-5


@stored("profile cost")
@dataclass(frozen=True, eq=False)
class ProfileCost:
    """The squared Mahalanobis distance of a profile from its vertex's model.

    `means` is (vertices, length), `modes` (vertices, length, modes) and `variances` (vertices, modes). All other
    directions have the variance `noise` (vertices,). Samples are `step` mm apart.
    """

    means: np.ndarray
    modes: np.ndarray
    variances: np.ndarray
    noise: np.ndarray
    step: float
    offsets: np.ndarray
    fit: SummedFit | None = SummedFit(logarithmic=True)

    @single_threaded()
    def search(self, scan: Scan, mesh: Mesh, rotation: np.ndarray) -> Profiles:
        profiles = sample_profiles(scan, mesh, self.offsets, self.step, self.means.shape[1])
        deviations = profiles - self.means[:, None]
        along_modes = (deviations @ self.modes) ** 2
        rest = np.einsum("vkl,vkl->vk", deviations, deviations) - along_modes.sum(axis=2)
        costs = (along_modes / self.variances[:, None]).sum(axis=2) + rest / self.noise[:, None]
        in_view = scan.grid.contains(line_points(mesh, self.offsets))
        return Profiles(self.offsets, without_blind_spots(costs, in_view, profiles))


def sample_profiles(scan: Scan, mesh: Mesh, offsets: np.ndarray, step: float, length: int = _LENGTH) -> np.ndarray:
    """(vertices, offsets, length) derivatives along the normal, scaled to an absolute sum of one; zero if flat."""
    along = offsets[:, None] / step + np.arange(length + 2) - (length + 1) / 2
    pattern = np.c_[along.repeat(len(_ACROSS)), np.tile(_ACROSS, (along.size, 1))]
    values = scan.sample(mesh.vertices, normal_frames(mesh.normals), pattern, step)
    lines = (values.reshape(-1, len(_ACROSS)) @ _ACROSS_WEIGHTS).reshape(-1, *along.shape)
    slopes = lines[..., 2:] - lines[..., :-2]
    size = np.abs(slopes).sum(axis=2, keepdims=True)
    return np.divide(slopes, size, out=np.zeros_like(slopes), where=size > _FLAT)


@single_threaded()
def train_pca(
    examples: Sequence[SurfaceExample],
    context: Context,
    *,
    positions: int = PUBLISHED_POSITIONS,
    reach: float | None = None,
) -> tuple[ProfileCost]:
    """Learn each vertex's profile model, for a search of `positions` places over +/- `reach` mm.

    Neighbouring vertices pool their profiles, since tens of scans are too few for a covariance.
    """
    offsets = line_offsets(context, positions, reach)
    mesh = examples[0].mesh
    # With a 1 appended to each profile, one matrix holds the count, the sums and the products.
    moments = np.zeros((len(mesh.vertices), _LENGTH + 1, _LENGTH + 1))
    for example, seen in zip(examples, vertices_in_view(examples), strict=True):
        profiles = sample_profiles(example.scan, example.mesh, np.zeros(1), context.voxel)[:, 0]
        rows = np.c_[profiles, np.ones(len(profiles))][seen]
        moments[seen] += rows[:, :, None] * rows[:, None]
    overall = moments.sum(axis=0)
    moments = mesh.smoothed(moments.reshape(len(moments), -1), _POOLING_ROUNDS).reshape(moments.shape)
    moments += _PRIOR_SCANS * overall / overall[-1, -1]
    moments /= moments[:, -1:, -1:]
    means = moments[:, -1, :-1]
    variances, modes = np.linalg.eigh(moments[:, :-1, :-1] - means[:, :, None] * means[:, None])
    variances = np.maximum(variances, _LEAST_VARIANCE).astype(np.float32)
    modes, noise = modes[:, :, -_MODES:].astype(np.float32), variances[:, :-_MODES].mean(axis=1)
    return (ProfileCost(means.astype(np.float32), modes, variances[:, -_MODES:], noise, context.voxel, offsets),)
