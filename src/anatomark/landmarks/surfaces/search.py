"""Finding a specimen's pose, size and side, by laying it on templates from thousands of starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from anatomark.geometry import Grid
from anatomark.geometry.cloud import Cloud
from anatomark.landmarks.surfaces.template import Template, as_patch
from anatomark.runtime.registry import stored

_CUBE_TURNS = Rotation.create_group("O").as_matrix()
# Principal axes of like length may lie anywhere in their plane, so each turn is also tried half way to the next.
_TURNS = np.concatenate(
    [_CUBE_TURNS, *(Rotation.from_rotvec(np.pi / 4 * a).as_matrix() @ _CUBE_TURNS for a in np.eye(3))]
)
_CUTS = np.array([way for way in product((-1, 0, 1), repeat=3) if any(way)], float)
_SYMMETRIC_WITHIN = 0.005  # of the side of a square with a specimen's area
_SYMMETRIC_SHARE = 0.65  # of the specimen, that must lie this near to its mirror image


@stored("pose-search-settings")
@dataclass(frozen=True)
class SearchSettings:
    """Lengths are shares of the specimen's radius."""

    starting_templates: int = 3  # the best starts are then tried on all templates
    part_shares: tuple[float, ...] = (0.8, 0.55, 0.3)  # of a template's area, that a broken specimen is compared with
    starts: int = 500  # on each, for each side: those whose spread along the axes is most like the specimen's
    whole_starts: int = 16  # of those for a whole specimen, which few points must not rule out
    tolerance: float = 0.04  # the distance at which a point counts half
    loose_tolerance: float | None = 0.12  # poses are also judged by this, as an unlike specimen fits nowhere closely
    distinct: float = 0.2  # maps that move the points less than this apart are one
    finalists: int = 4  # for each side
    stiffness: float = 0.03  # against shearing them
    judges: int = 3  # a pose's misfit is the mean over the templates that fit it best
    unseen_cost: float = 0.15  # of leaving the whole template uncovered, as a plain scrap fits anywhere
    smallest_piece: float = 0.05  # of the area: a smaller piece that lies apart is a loose fragment


@dataclass(frozen=True, eq=False)
class Pose:
    """`maps` (templates, 4, 4) lay a specimen on each template, with their `misfits`. `cost` ranks poses."""

    maps: np.ndarray
    misfits: np.ndarray
    cost: float

    @property
    def best(self) -> np.ndarray:
        return self.maps[self.misfits.argmin()]

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.best) < 0)


@stored("pose-search")
@dataclass(frozen=True, eq=False)
class PoseSearch:
    """The first `templates` should be whole specimens."""

    templates: tuple[Template, ...]
    settings: SearchSettings = SearchSettings()

    def poses(self, samples: Cloud, mirror_cost: float | None) -> list[Pose]:
        """A few distinct poses, the best first. `mirror_cost` multiplies a mirrored one's cost; None rules them out."""
        settings = self.settings
        body = main_body(samples.thinned(4000), settings.smallest_piece)
        starts = np.concatenate([self._rough(body, side) for side in ((1, -1) if mirror_cost else (1,))])
        patch, tolerances = as_patch(body.thinned(250)), settings.tolerance * body.radius * np.geomspace(3, 1, 8)
        fits = [template.fit(patch, starts, tolerances, settings.stiffness) for template in self.templates]
        misfits, maps = (np.stack(each, axis=1) for each in zip(*fits, strict=True))
        unseen = [self._unseen(body, template, maps[:, n]) for n, template in enumerate(self.templates)]
        judged = misfits
        if settings.loose_tolerance:
            loose = np.array([settings.loose_tolerance * body.radius])
            judged = np.transpose([own.fit(patch, maps[:, n], loose)[0] for n, own in enumerate(self.templates)])
        costs = np.sort((misfits + judged) / 2 + np.transpose(unseen))[:, : settings.judges].mean(axis=1)
        costs *= np.where(np.linalg.det(starts) < 0, mirror_cost or 1, 1)
        poses = sorted(map(Pose, maps, misfits, costs.tolist()), key=lambda pose: pose.cost)
        return [poses[n] for n in _distinct(np.array([pose.best for pose in poses]), body, 2 * settings.distinct)]

    def _rough(self, body: Cloud, side: int) -> np.ndarray:
        """The best few maps of one side. All starts are fitted with few points, and the best of them with more."""
        settings, found = self.settings, []
        tolerance, largest = settings.tolerance * body.radius, main_body(body, 1)
        cores = [body] if len(largest) == len(body) else [body, largest]  # another piece may be another bone
        few, more = as_patch(body.thinned(40)), as_patch(body.thinned(160))
        for template, parts in zip(self.templates, self._parts, strict=False):
            starts = np.concatenate([_starts(own, parts, side, settings.starts // len(cores)) for own in cores])
            misfits, maps = template.fit(few, starts, tolerance * np.geomspace(8, 2, 6))
            best = np.argsort(misfits + self._unseen(body, template, maps), kind="stable")[: settings.starts // 8]
            whole = [_starts(own, [part[:1] for part in parts], side, settings.whole_starts) for own in cores]
            misfits, maps = template.fit(more, np.concatenate([maps[best], *whole]), tolerance * np.geomspace(3, 1, 8))
            found.append((misfits + self._unseen(body, template, maps), maps))
        costs, maps = (np.concatenate(each) for each in zip(*found, strict=True))
        maps = maps[np.argsort(costs, kind="stable")]
        return maps[list(islice(_distinct(maps, body, settings.distinct), settings.finalists))]

    def _unseen(self, body: Cloud, template: Template, maps: np.ndarray) -> np.ndarray:
        covered = body.area * np.abs(np.linalg.det(maps)) ** (2 / 3) / template.cloud.area
        return self.settings.unseen_cost * np.maximum(1 - covered, 0)  # more is no fault, as roughness adds area

    @cached_property
    def _parts(self) -> list[tuple[np.ndarray, ...]]:
        """For each starting template, the principal frames of the whole and of what is left by plane cuts."""
        found = []
        for template in self.templates[: self.settings.starting_templates]:
            cloud = template.cloud.thinned(600)
            centre, axes, spreads = _frame(cloud)
            heights = _CUTS / spreads @ ((cloud.points - centre) @ axes).T
            parts = [cloud[own <= np.quantile(own, share)] for share in self.settings.part_shares for own in heights]
            found.append(tuple(map(np.array, zip(*map(_frame, [cloud, *parts]), strict=True))))
        return found


def is_symmetric(samples: Cloud) -> bool:
    """Whether a specimen is its own mirror image, as a skull is: then it has no side, and its landmarks' names do."""
    template = Template.of(samples, np.empty((0, 3)))
    # The unmirrored fit shows how much of the misfit is only the template's coarseness.
    starts = np.r_[[np.eye(4)], PoseSearch((template,))._rough(template.cloud, -1)]
    tolerances = np.sqrt(samples.area) * _SYMMETRIC_WITHIN * np.geomspace(4, 1, 8)
    fits = 1 - template.fit(as_patch(samples.thinned(1000)), starts, tolerances)[0]
    return bool(fits[1:].max() > _SYMMETRIC_SHARE * fits[0])


def main_body(samples: Cloud, smallest: float) -> Cloud:
    """Without the pieces that lie apart from the rest and have less than the share `smallest` of the largest."""
    step = max(np.sqrt(samples.area) / 25, np.ptp(samples.points, axis=0).max() / 100)
    grid = Grid.around(samples.points, step)
    cells, taken = tuple(np.rint(grid.to_index(samples.points)).astype(int).T), np.zeros(grid.shape, bool)
    taken[cells] = True
    pieces = ndimage.label(taken, np.ones((3, 3, 3)))[0][cells]
    sizes = np.bincount(pieces)
    return samples[sizes[pieces] >= smallest * sizes.max()]


def _frame(cloud: Cloud) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre, right-handed principal axes, and the standard deviation along each."""
    variances, axes = np.linalg.eigh(cloud.covariance)
    return cloud.centre, axes * np.linalg.det(axes), np.sqrt(np.maximum(variances, 0) + (cloud.radius / 100) ** 2)


def _starts(body: Cloud, parts: Sequence[np.ndarray], side: int, count: int) -> np.ndarray:
    """(count, 4, 4) maps that give the body the centre, size and about the spread of one of the `parts`."""
    (centre, axes, spreads), (centres, frames, their_spreads) = _frame(body), parts
    scales = np.linalg.norm(their_spreads, axis=1) / np.linalg.norm(spreads)
    turned = (_TURNS * spreads) @ np.swapaxes(_TURNS, 1, 2)
    unlike = ((turned - (their_spreads / scales[:, None])[:, None, None] * np.eye(3)) ** 2).sum(axis=(2, 3))
    unlike[0] /= 16  # most specimens are whole
    part, turn = np.unravel_index(np.argsort(unlike, axis=None, kind="stable")[:count], unlike.shape)
    maps = np.tile(np.eye(4), (len(part), 1, 1))
    maps[:, :3, :3] = side * scales[part, None, None] * frames[part] @ _TURNS[turn] @ axes.T
    maps[:, :3, 3] = centres[part] - maps[:, :3, :3] @ centre
    return maps


def _distinct(maps: np.ndarray, body: Cloud, apart: float) -> Iterator[int]:
    """The numbers of the maps that put a ball around the body elsewhere than all earlier ones, by `apart` radii."""
    places = maps[:, :3, :3] @ (body.centre[:, None] + body.radius * np.c_[np.eye(3), -np.eye(3)]) + maps[:, :3, 3:]
    sizes, left = body.radius * np.abs(np.linalg.det(maps)) ** (1 / 3), np.arange(len(maps))
    while len(left):
        yield left[0]
        left = left[np.linalg.norm(places[left] - places[left[0]], axis=1).mean(axis=1) > apart * sizes[left[0]]]
