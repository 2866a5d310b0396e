"""How each case is turned, and whether it is of the other side, judged from its masks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from anatomark.geometry import Grid, Mesh
from anatomark.geometry.alignment import Alignment, Fit
from anatomark.geometry.cloud import Cloud, spatial_order
from anatomark.geometry.transforms import ALIKE_DEGREES, REFLECTION, proper, rotation_angle
from anatomark.runtime.workers import Workers
from anatomark.shapes.region import Region

_POINTS, _FEWEST_POINTS = 3000, 60  # of a case, and of each of its structures
_STRIDE = 7  # few points are measured, but against many, or a thin wall would seem far from itself
_REFERENCES, _PROBED_CASES = 5, 8
_LOOSE = 0.14  # of the radius; where cases usually lie further apart, chance gains more, and more is asked
_MANY, _FAR_DEGREES = 0.3, 80  # if this share of the cases is turned so far, no pose is usual
_HELD = 1.0  # a spring that allows hardly any turn
# The rest are ratios of squared distances.
_TURNING_GAINS, _MIRRORING_GAINS = 1.5, 1.4
_ODD = 1.25  # times the usual; a case that fits no worse when upright is not tried in other poses
_HANDED = 1.5  # by which most cases fit one side better than the other, if the anatomy has a side
_NO_FIT = Fit(1e12, np.eye(4))


@dataclass(frozen=True, eq=False)
class Body:
    """The surfaces of a case's structures within its `view`, and the label of each point."""

    cloud: Cloud
    labels: np.ndarray
    view: Grid | None = None
    cut: bool = False
    voxel: float = 0.0

    @classmethod
    def of(cls, regions: Mapping[int, Region]) -> "Body":
        clouds = {}
        for label, region in regions.items():
            surface = region.surface()
            clouds[label] = (surface.cloud[surface.shown] if surface.shown.any() else surface.cloud).thinned(_POINTS)
        cut = any(region.truncated for region in regions.values())
        return cls(*_joined(clouds), region.view, cut, surface.voxel)

    @classmethod
    def of_meshes(cls, meshes: Mapping[int, Mesh]) -> "Body":
        return cls(*_joined({label: Cloud.of(mesh)[spatial_order(mesh.vertices)] for label, mesh in meshes.items()}))

    def moved(self, affine: np.ndarray) -> "Body":
        cloud, scale = self.cloud.moved(affine), np.cbrt(abs(np.linalg.det(affine)))
        view = self.view and self.view.moved(affine)
        return replace(self, cloud=replace(cloud, areas=cloud.areas * scale**2), view=view)

    def alignment(self, other: "Body") -> Alignment | None:
        """Onto `other`, by the structures that both have, if any."""
        shared = np.intersect1d(self.labels, other.labels)
        if not len(shared):
            return None
        mine, theirs = np.isin(self.labels, shared), np.isin(other.labels, shared)
        kinds = np.searchsorted(shared, self.labels[mine]), np.searchsorted(shared, other.labels[theirs])
        views = self.view if self.cut else None, other.view if other.cut else None
        return Alignment(
            self.cloud[mine], other.cloud[theirs], *views, kinds if len(shared) > 1 else None, stride=_STRIDE
        )


@dataclass(frozen=True, eq=False)
class Panel:
    """Reference `bodies`, all laid on the first. One alone may fit a wrong pose by chance, but several do not.

    Each method gives a case's best fit as it is, and reflected. `owners` are the cases that the bodies came from.
    """

    bodies: tuple[Body, ...]
    owners: tuple[Body, ...] = ()

    def upright(self, body: Body) -> list[Fit]:
        return [self._best(body, lambda _, turn=turn: [turn]) for turn in (np.eye(3), REFLECTION)]

    def anyhow(self, body: Body) -> list[Fit]:
        return [self._best(body, lambda own, side=side: side * own.principal_turns(), count=2) for side in (1, -1)]

    def confirmed(self, body: Body, fit: Fit, gains: float = _TURNING_GAINS) -> Fit:
        """`fit`, unless it turns the case far and gains little by that: closest points wander on a shapeless mask."""
        if rotation_angle(proper(fit.rotation)) < ALIKE_DEGREES:
            return fit
        held = self._best(body, lambda _: [REFLECTION if np.linalg.det(fit.rotation) < 0 else np.eye(3)], spring=_HELD)
        return fit if held.error > gains * fit.error else held

    def _best(self, body: Body, turns: Callable[..., Iterable[np.ndarray]], count: int = 1, spring: float = 0) -> Fit:
        judges = [own for own, owner in zip_longest(self.bodies, self.owners) if owner is not body] or self.bodies
        alignments = [
            (own.cut or body.cut, replace(found, spring=spring)) for own in judges if (found := own.alignment(body))
        ]
        if not alignments:
            return _NO_FIT
        (cut, first), fits = alignments[0], []
        for fit in first.searched(turns(first), cut=cut, count=count):
            errors = [fit.error, *(other.refined(fit.affine, 3).error for _, other in alignments[1:])]
            # Below a third of a voxel, differences mean nothing.
            logs = np.log(np.minimum(errors, _NO_FIT.error) + (body.voxel / 3) ** 2)
            fits.append(replace(fit, error=float(np.exp(logs.mean()))))
        return min(fits, key=lambda fit: fit.error)


def orient(
    cases: Sequence[Mapping[int, Region]],
    workers: Workers,
    *,
    mirror: bool = False,
    means: Mapping[int, Mesh] | None = None,
) -> list[np.ndarray]:
    """Each case's (3, 3) rotation from one of them, or from the `means` of its structures, laid out as in one case.

    With `mirror`, those of the rarer side, or of another side than the means, get a reflection. A case keeps the
    usual pose and side unless another fits clearly better, so that a nearly symmetric shape is not turned over by
    chance. If many cases are turned, no pose is usual, and likewise for the side.
    """
    bodies = workers.map(Body.of, cases)
    panel = Panel((Body.of_meshes(means),)) if means else _panel(bodies, workers)
    fits = workers.map(lambda body: [*panel.upright(body), _NO_FIT, _NO_FIT], bodies)

    def search(chosen: Iterable[int]) -> np.ndarray:
        chosen = [n for n in chosen if fits[n][2] is _NO_FIT]
        for n, found in zip(chosen, workers.map(lambda n: panel.anyhow(bodies[n]), chosen), strict=True):
            fits[n][2:] = found
        return _errors(fits)

    probed = np.unique(np.linspace(0, len(cases) - 1, _PROBED_CASES).astype(int))
    errors = search(probed)[probed]
    usual = np.median(errors.min(axis=1))
    looseness = max(usual / (_LOOSE * np.median([body.cloud.radius for body in panel.bodies])) ** 2, 1)
    turning, mirroring = looseness * _TURNING_GAINS, looseness * _MIRRORING_GAINS
    errors *= _handicaps(turning, 1)
    # The mirror image of a shape without a side is only another of its poses.
    sides = _handicaps(1, 1 if is_handed(errors[:, ::2].min(axis=1) / errors[:, 1::2].min(axis=1)) else np.inf)
    errors = sides * search(np.flatnonzero((sides * _errors(fits))[:, :2].min(axis=1) > _ODD * usual))
    choices = (errors * _handicaps(turning, mirroring)).argmin(axis=1)
    angles = rotation_angle(proper(np.array([own[choice].rotation for own, choice in zip(fits, choices, strict=True)])))
    any_pose, both_sides = np.mean(angles > _FAR_DEGREES) > _MANY, np.mean(choices % 2) > _MANY / 2
    errors = sides * search(range(len(cases))) if any_pose else errors * _handicaps(turning, 1)
    if not mirror:
        # A case of the other side that lies upright keeps that pose, though a turn might bring it closer.
        errors[:, 1 if any_pose else 3 :: 2] = np.inf
    choices = (errors * _handicaps(1, 1 if both_sides else mirroring)).argmin(axis=1)
    found = workers.map(lambda n: panel.confirmed(bodies[n], fits[n][choices[n]], turning).rotation, range(len(cases)))
    if not mirror:
        return list(proper(np.array(found)))
    return [rotation @ REFLECTION for rotation in found] if np.mean(choices % 2) > 0.5 and not means else found


def is_handed(gains: np.ndarray) -> bool:
    """Whether an anatomy has a side, from how many times better each case fits when reflected."""
    return bool(np.median(np.maximum(gains, 1 / gains)) > _HANDED)


def _joined(clouds: Mapping[int, Cloud]) -> tuple[Cloud, np.ndarray]:
    area = sum(cloud.area for cloud in clouds.values())
    thinned = [cloud.thinned(max(round(_POINTS * cloud.area / area), _FEWEST_POINTS)) for cloud in clouds.values()]
    return Cloud.joined(thinned), np.repeat(list(clouds), [len(cloud) for cloud in thinned])


def _handicaps(turning: float, mirroring: float) -> np.ndarray:
    """The factors on the errors of `Panel.upright`'s two fits, and then of `Panel.anyhow`'s."""
    return np.outer([1, turning], [1, mirroring]).ravel()


def _errors(fits: Sequence[Sequence[Fit]]) -> np.ndarray:
    return np.array([[fit.error for fit in own] for own in fits])


def _panel(bodies: Sequence[Body], workers: Workers) -> Panel:
    """A few of the most complete cases, led by the one that the others fit best as they lie."""
    counts = [len(np.unique(body.labels)) for body in bodies]
    full = [body for body, count in zip(bodies, counts, strict=True) if count == max(counts)]
    chosen = [body for body in full if not body.cut]
    if 4 * len(chosen) < len(full):
        chosen = sorted(full, key=lambda body: -body.cloud.radius)[:_REFERENCES]
    chosen = chosen[:: max(len(chosen) // _REFERENCES, 1)][:_REFERENCES]

    def misfit(body: Body) -> float:
        return float(np.median([Panel((body,)).upright(other)[0].error for other in chosen]))

    first = chosen.pop(int(np.argmin(workers.map(misfit, chosen))))

    def laid(body: Body) -> Body:
        panel = Panel((first,))
        fits = [*panel.upright(body), *panel.anyhow(body)]
        fit = panel.confirmed(
            body, fits[int(np.argmin(_errors([fits]) * _handicaps(_TURNING_GAINS, _MIRRORING_GAINS)))]
        )
        return body.moved(np.linalg.inv(fit.affine))

    return Panel((first, *workers.map(laid, chosen)), (first, *chosen))
