"""The published fit: the sum of all vertices' costs, minimised over pose and shape within the model's bound.

One search gives each vertex's cost along its normal. A small change of pose and shape moves each vertex along its
normal by a linear function of that change, so the sum can be minimised without reading the scan again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import Similarity, farthest_points
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import single_threaded
from anatomark.shapes.cost import Profiles
from anatomark.shapes.membrane import relaxed, unfolded
from anatomark.shapes.model import ShapeModel

_POSE = 7  # three shifts, three turns and the size


@stored("summed-fit")
@dataclass(frozen=True)
class SummedFit:
    """The schedule, with one search a step. Lengths are in radii of the start.

    A step with no `bumps` keeps to the shape model. Any other has that many smooth bumps in place of its modes.
    """

    bumps: tuple[int, ...] = (0, 0, 0, 0, 24, 24, 48, 48)
    reaches: tuple[float, ...] = (0.2, 0.2, 0.15, 0.15, 0.15, 0.15, 0.1, 0.1)  # or the cost's own, if that is longer
    blurs: tuple[float, ...] = (0.04, 0.04, 0.03, 0.03, 0.03, 0.02, 0.02, 0.01)  # so as to pass over shallow minima
    stride: float = 0.07  # the RMS move of one step, beyond which the searched lines no longer hold
    growth: float = 1.3  # the factor by which the volume may differ from the start's
    logarithmic: bool = False  # sums log(1 + cost), for a cost whose few huge values would outvote the rest
    levelled: bool = False  # for a cost that is lower on one side of every surface: see `without_pressure`

    @single_threaded()
    def run(self, search: Callable[[Mesh, float], Profiles], start: Mesh, model: ShapeModel) -> Mesh:
        """`search(mesh, reach)` gives costs at even offsets, over at least +/- `reach` mm."""
        shape, radius = PosedShape.mean_at(model, start), start.radius
        volumes = start.volume / self.growth, start.volume * self.growth
        for bumps, reach, blur in zip(self.bumps, self.reaches, self.blurs, strict=True):
            if bumps:
                shape = PosedShape.with_bumps(relaxed(shape.mesh), bumps)
            profiles = search(shape.mesh, reach * radius)
            costs = np.log1p(np.maximum(profiles.costs, 0)) if self.logarithmic else profiles.costs
            costs = without_pressure(costs) if self.levelled else costs
            costs = ndimage.gaussian_filter1d(costs.astype(float), blur * radius / profiles.gap, mode="nearest")
            shape = descend(shape, Profiles(profiles.offsets, costs), self.stride * radius, volumes)
        return unfolded(shape.mesh)


def without_pressure(costs: np.ndarray) -> np.ndarray:
    """`costs` (vertices, offsets) less the slope that their lines share, which would only swell or shrink the surface.

    Lines of equal costs say nothing, and stay so.
    """
    searched, ramp = np.ptp(costs, axis=1) > 0, np.linspace(-1, 1, costs.shape[1])
    slope = (costs[searched] @ ramp).sum() / (ramp @ ramp) / max(searched.sum(), 1)
    return costs - slope * np.outer(searched, ramp)


@dataclass(frozen=True, eq=False)
class PosedShape:
    """x = T(mean + M b), where T is `pose` and b are the `coefficients`."""

    model: ShapeModel
    pose: Similarity
    coefficients: np.ndarray

    @classmethod
    def mean_at(cls, model: ShapeModel, mesh: Mesh) -> "PosedShape":
        return cls(model, Similarity.fit(model.mean.vertices, mesh.vertices), np.zeros(len(model.deviations)))

    @classmethod
    def with_bumps(cls, mesh: Mesh, count: int) -> "PosedShape":
        """`mesh`, in a model whose modes are overlapping Gaussian bumps along its normals, all but unbounded."""
        centred = mesh.vertices - mesh.vertices.mean(axis=0)
        squares = cdist(centred[farthest_points(centred, count)], centred, "sqeuclidean")
        modes = np.exp(-squares * count / (1.2 * mesh.area))[..., None] * mesh.smoothed(mesh.normals, 10)
        return cls.mean_at(ShapeModel(mesh.moved(centred), modes, np.full(len(modes), mesh.radius)), mesh)

    @cached_property
    def mesh(self) -> Mesh:
        shape = self.model.shape(self.coefficients)
        return shape.moved(self.pose.apply(shape.vertices))

    def changed(self, change: np.ndarray) -> "PosedShape":
        """`change` is a shift in mm, a rotation vector, the logarithm of a growth, and then a change of b."""
        pose, turn = self.pose, Rotation.from_rotvec(change[3:6]).as_matrix()
        pose = Similarity(turn @ pose.rotation, pose.scale * np.exp(change[6]), pose.translation + change[:3])
        return PosedShape(self.model, pose, self.coefficients + change[_POSE:])

    def motions(self) -> np.ndarray:
        """(7 + modes, vertices, 3): the derivatives of the vertices by each number of a change."""
        arms, axes = self.mesh.vertices - self.pose.translation, np.eye(3)[:, None]
        modes = self.model.modes @ (self.pose.scale * self.pose.rotation.T) * self.model.deviations[:, None, None]
        return np.concatenate([axes + 0 * arms, np.cross(axes, arms), arms[None], modes])


def summed_cost(profiles: Profiles, moves: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum of the costs of moving each vertex by `moves` mm along its normal, and the sum's gradient by those.

    A quadratic B-spline makes the gradient continuous. Beyond its ends a line keeps its last cost.
    """
    last = len(profiles.offsets) - 1
    positions = np.clip((moves - profiles.offsets[0]) / profiles.gap, -1, last + 1)
    nearest = np.rint(positions).astype(int)
    before, at, after = np.take_along_axis(profiles.costs, np.clip(nearest[:, None] + [-1, 0, 1], 0, last), axis=1).T
    past, slope, bend = positions - nearest, (after - before) / 2, before - 2 * at + after
    return float(np.sum(at + bend / 8 + past * (slope + past * bend / 2))), (slope + past * bend) / profiles.gap


def descend(shape: PosedShape, profiles: Profiles, stride: float, volumes: tuple[float, float]) -> PosedShape:
    """Downhill from `shape`, where `profiles` were searched, to the least summed cost within the model's bound.

    To first order, the vertices move by at most `stride` mm (RMS) and the volume stays between the `volumes`.
    """
    from scipy.optimize import minimize

    mesh, motions, bound = shape.mesh, shape.motions(), shape.model.bound
    if not (contrast := np.ptp(profiles.costs, axis=1).sum()):
        return shape
    # The unknowns are whitened, so that a step of length one is a full stride, whichever way it points.
    flat = motions.reshape(len(motions), -1)
    squares, directions = np.linalg.eigh(flat @ flat.T / len(mesh.vertices))
    to_change = directions * stride / np.sqrt(np.maximum(squares, 1e-12 * squares.max()))
    to_moves, to_modes = np.einsum("pvi,vi->vp", motions, mesh.normals) @ to_change, to_change[_POSE:]
    to_growth, (least, most) = mesh.vertex_areas @ to_moves / mesh.volume, np.divide(volumes, mesh.volume) - 1

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        total, slopes = summed_cost(profiles, to_moves @ step)
        return total / contrast, slopes @ to_moves / contrast

    def room(step: np.ndarray) -> np.ndarray:
        b, growth = shape.coefficients + to_modes @ step, to_growth @ step
        return np.array([1 - step @ step, 1 - b @ b / bound, growth - least, most - growth])

    def room_gradient(step: np.ndarray) -> np.ndarray:
        b = shape.coefficients + to_modes @ step
        return np.array([-2 * step, -2 * b @ to_modes / bound, to_growth, -to_growth])

    limits, options = {"type": "ineq", "fun": room, "jac": room_gradient}, {"maxiter": 60, "ftol": 3e-7}
    step = minimize(objective, np.zeros(len(motions)), jac=True, method="SLSQP", constraints=limits, options=options).x
    # An unfinished run may end outside the limits.
    return shape.changed(to_change @ step) if room(step).min() > -0.05 else shape
