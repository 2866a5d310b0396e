"""Laying one surface on another by closest points."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from anatomark.geometry.cloud import Cloud
from anatomark.geometry.grid import Grid
from anatomark.geometry.nearest import nearest
from anatomark.geometry.transforms import ALIKE_DEGREES, nearest_rotation, rotation_angle
from anatomark.runtime.compiled import kernel

Freedom = Literal["similarity", "affine"]

_FEW_POINTS = 360  # on which many starts are tried
_QUARTER_TURNS = Rotation.create_group("O").as_matrix()
_TURNS = [np.cross(axis, np.eye(3)) for axis in np.eye(3)]
_LINEAR_MOVES = {"similarity": [*_TURNS, np.eye(3)], "affine": list(np.eye(9).reshape(9, 3, 3))}
# (parameters, 12): the changes of a (3, 4) map that each freedom allows.
_MOVES = {
    freedom: np.array([*(np.c_[move, np.zeros(3)].ravel() for move in moves), *np.eye(12)[3::4]])
    for freedom, moves in _LINEAR_MOVES.items()
}
_HALF_TURNS = _MOVES["similarity"][:3] / 2
_SPRING = _HALF_TURNS.T @ _HALF_TURNS  # (12, 12): keeps the part of a change that turns
_DAMPING = 2e-3
_FRICTION = 0.05  # the weight of an offset along the surface, beside one across it


@dataclass(frozen=True, eq=False)
class Pulls:
    """The (n, 3) `offsets` by which each point is drawn, their `weights`, and the mean squared `error` of all pairs."""

    offsets: np.ndarray
    weights: np.ndarray
    error: float


@dataclass(frozen=True, eq=False)
class Fit:
    """A (4, 4) `affine` map, and the mean squared distance in mm^2 that is left."""

    error: float
    affine: np.ndarray

    @cached_property
    def rotation(self) -> np.ndarray:
        """(3, 3), without the scale; a reflection if the map is one."""
        left, _, right = np.linalg.svd(self.affine[:3, :3])
        return left @ right


def pulls(
    source: Cloud,
    target: Cloud,
    spacing: float,
    seeking: tuple[np.ndarray, np.ndarray],
    kinds: tuple[np.ndarray, np.ndarray] | None = None,
) -> Pulls:
    """What draws each point of `source` towards `target`, two clouds whose points lie about `spacing` mm apart.

    Each point that is `seeking`, in either cloud, pairs with the closest in the other, so that the source also enters
    lobes that it does not yet reach. A point that faces the other way counts as three spacings further off. `kinds`
    number the points of each cloud, and only like numbers pair.
    """
    own, other = (_features(cloud.points, cloud.normals, source.points[0], 1.5 * spacing) for cloud in (source, target))
    if kinds is not None:
        apart = 4 * max(np.abs(own).max(), np.abs(other).max())
        own[0] += apart * kinds[0]
        other[0] += apart * kinds[1]
    sources, targets = seeking[0].nonzero()[0], seeking[1].nonzero()[0]
    sought, found = nearest(own, other, sources), nearest(other, own, targets)
    return Pulls(*_pooled(source.points, target.points, target.normals, sources, sought, found, targets, spacing))


@dataclass(frozen=True, eq=False)
class Alignment:
    """Iterated closest points from `source` to `target`. Each is known only within its view, if it has one.

    `kinds` are those of `pulls`. `spring` draws the source's rotation to `rest`; a well-marked shape holds its own by
    about 0.1. Only every `stride`-th point seeks, among all of the other's.
    """

    source: Cloud
    target: Cloud
    source_view: Grid | None = None
    target_view: Grid | None = None
    kinds: tuple[np.ndarray, np.ndarray] | None = None
    spring: float = 0.0
    rest: np.ndarray = field(default_factory=lambda: np.eye(3))
    stride: int = 1

    def principal_turns(self) -> np.ndarray:
        """The (24, 3, 3) rotations that lay the source's principal axes along the target's. Negated, they reflect."""
        own, other = (np.linalg.eigh(cloud.covariance)[1] for cloud in (self.source, self.target))
        return other @ _QUARTER_TURNS @ own.T * np.sign(np.linalg.det(own @ other))

    def thinned(self, count: int, *, cut: bool) -> "Alignment":
        """With about `count` points of each cloud in view. A target that is `cut` may show little of the source."""
        counts = int(count * np.clip(self.source.area / self.target.area, 1, 8)) if cut else count, count
        kinds = self.kinds and (self.kinds[0][self.source.evenly(counts[0])], self.kinds[1][self.target.evenly(count)])
        return replace(self, source=self.source.thinned(counts[0]), target=self.target.thinned(count), kinds=kinds)

    def searched(self, rotations: Iterable[np.ndarray], *, cut: bool = False, count: int = 1) -> list[Fit]:
        """Up to `count` unlike similarities that are reached from these rotations, the best first."""
        rough = replace(self.thinned(_FEW_POINTS, cut=cut), stride=3)
        fits = [rough.refined(start, 4) for rotation in rotations for start in self.starts(rotation, cut=cut)]
        fits = [rough.refined(fit.affine, 8) for fit in _distinct(fits, 4 * count)]
        return _distinct([self.refined(fit.affine, 3) for fit in _distinct(fits, count + 1)], count)

    def starts(self, rotation: np.ndarray, *, cut: bool) -> list[np.ndarray]:
        """Maps to start from, which turn the source by `rotation`. A target that is `cut` tells nothing of its size."""
        source, target = self.source, self.target
        if not cut:
            return [placement(rotation * (target.radius / source.radius), source.centre, target.centre)]
        # The normals of a closed surface cancel, so their sum points away from what is cut off.
        away = target.areas @ target.normals
        heights = source.points @ (away @ rotation)
        end = source[heights >= heights.max() - np.ptp(target.points @ away)]
        return [placement(rotation, part.centre, target.centre) for part in (end, source)]

    def refined(self, affine: np.ndarray, steps: int, freedom: Freedom = "similarity") -> Fit:
        """The (4, 4) map after some steps from `affine`. Its error is that before the last one."""
        source, target, error = self.source, self.target, np.inf
        scale = np.cbrt(abs(np.linalg.det(affine)))
        spacing = np.sqrt(max(target.area / len(target), scale**2 * source.area / len(source)))
        few = [np.arange(len(cloud)) % self.stride == 0 for cloud in (source, target)]
        for _ in range(steps):
            moved = source.moved(affine)
            shown = self.target_view.contains(moved.points) if self.target_view else np.ones(len(source), bool)
            known = np.ones(len(target), bool)
            if self.source_view:
                known = self.source_view.contains((target.points - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T)
            seeking = shown & few[0], known & few[1]
            if min(map(np.count_nonzero, seeking)) < 4:
                return Fit(np.inf, affine)
            drawn = pulls(moved, target, spacing, seeking, self.kinds)
            # Sliding out of each other's view must not pass for a good fit.
            error = drawn.error / max(np.count_nonzero(own) / len(own) for own in (shown, known)) ** 2
            affine = self._step(moved, drawn, affine, freedom) @ affine
        return Fit(error, affine)

    def _step(self, moved: Cloud, drawn: Pulls, affine: np.ndarray, freedom: Freedom) -> np.ndarray:
        """One Gauss-Newton step, mostly on the distances across the surface."""
        centre, radius, moves = self.target.centre, self.target.radius, _MOVES[freedom]
        matrix, side = _normal_equations((moved.points - centre) / radius, moved.normals, drawn.offsets, drawn.weights)
        weight = drawn.weights.sum()
        if self.spring:
            turned = np.zeros((3, 4))
            turned[:, :3] = affine[:3, :3] @ self.rest.T
            matrix += self.spring * weight * _SPRING
            side -= self.spring * weight * radius * (_SPRING @ turned.ravel())
        matrix = moves @ matrix @ moves.T + _DAMPING * weight * np.eye(len(moves))
        change = (np.linalg.solve(matrix, moves @ side) @ moves).reshape(3, 4)
        linear = change[:, :3] / radius
        linear = np.eye(3) + linear / max(1, 2 * np.linalg.norm(linear))  # so that no step turns it inside out
        if freedom == "similarity":
            linear = nearest_rotation(linear) * linear.trace() / 3
        return placement(linear, centre, centre + change[:, 3])


def placement(linear: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The (4, 4) map with this `linear` part that takes the point `source` to `target`."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = linear, target - linear @ source
    return affine


def _distinct(fits: Iterable[Fit], count: int) -> list[Fit]:
    """The best few of which no two are turned alike."""
    chosen: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: fit.error):
        if len(chosen) < count and all(rotation_angle(fit.rotation.T @ own.rotation) > ALIKE_DEGREES for own in chosen):
            chosen.append(fit)
    return chosen


@kernel
def _normal_equations(
    points: np.ndarray, normals: np.ndarray, offsets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    matrix, side = np.empty((12, 12)), np.zeros(12)
    places, metric = np.ones((4, len(points))), np.empty(len(points))  # by axis, so that the sums run in vectors
    for n, axis in np.ndindex(points.shape):
        places[axis, n] = points[n, axis]
    for a, b in np.ndindex(3, 3):
        for n in range(len(points)):
            metric[n] = weights[n] * (normals[n, a] * normals[n, b] + _FRICTION * (a == b))
        for i in range(4):
            total = 0.0
            for n in range(len(points)):
                total += metric[n] * places[i, n] * offsets[n, b]
            side[4 * a + i] += total
            for j in range(i + 1 if b >= a else 0):
                total = 0.0
                for n in range(len(points)):
                    total += metric[n] * places[i, n] * places[j, n]
                matrix[4 * a + i, 4 * b + j] = matrix[4 * a + j, 4 * b + i] = total
                matrix[4 * b + i, 4 * a + j] = matrix[4 * b + j, 4 * a + i] = total
    return matrix, side


@kernel
def _features(points: np.ndarray, normals: np.ndarray, origin: np.ndarray, reach: float) -> np.ndarray:
    features = np.empty((6, len(points)), np.float32)
    for n in range(len(points)):
        for axis in range(3):
            features[axis, n], features[3 + axis, n] = points[n, axis] - origin[axis], reach * normals[n, axis]
    return features


@kernel
def _pooled(
    source: np.ndarray,
    target: np.ndarray,
    normals: np.ndarray,
    sources: np.ndarray,
    sought: np.ndarray,
    found: np.ndarray,
    targets: np.ndarray,
    spacing: float,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each source point's mean offset over its pairs. Both directions of search weigh the same in all."""
    offsets, weights, error = np.zeros((len(source), 3)), np.zeros(len(source)), 0.0
    for own, other in ((sources, sought), (found, targets)):
        share = 0.5 * max(len(sources), 1) / max(len(own), 1)
        for pair in range(len(own)):
            s, t = own[pair], other[pair]
            x, y, z = target[t, 0] - source[s, 0], target[t, 1] - source[s, 1], target[t, 2] - source[s, 2]
            height = x * normals[t, 0] + y * normals[t, 1] + z * normals[t, 2]
            # The target is only sampled, so short offsets along it are noise.
            beside = max(x * x + y * y + z * z - height * height, 0.0)
            kept = beside / (beside + spacing * spacing)
            offsets[s, 0] += share * (kept * x + (1 - kept) * height * normals[t, 0])
            offsets[s, 1] += share * (kept * y + (1 - kept) * height * normals[t, 1])
            offsets[s, 2] += share * (kept * z + (1 - kept) * height * normals[t, 2])
            weights[s] += share
            error += share * (height * height + kept * kept * beside)
    for s in range(len(source)):
        for axis in range(3):
            offsets[s, axis] /= max(weights[s], 1e-9)
    return offsets, weights, error / max(weights.sum(), 1e-9)
