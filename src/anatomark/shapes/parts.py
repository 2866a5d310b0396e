"""Which surfaces of a template belong on which pieces and cavities of a mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh
from anatomark.geometry.cloud import Cloud
from anatomark.geometry.sampling import sample
from anatomark.shapes.isosurface import Isosurface

_STRAY = 0.1  # of the largest piece; a smaller piece or cavity is followed only if it has a surface of its own
_FAR_SMALLER = 0.02  # of a surface's area; such a piece is a speck, and not that part
_MOST_CANDIDATES = 100


@dataclass(frozen=True, eq=False)
class Group:
    """The numbers of the template's `surfaces` that are drawn together onto these `components` of the mask."""

    surfaces: list[int]
    components: list[int]


def grouped(mesh: Mesh, target: Isosurface, *, placed: bool) -> list[Group]:
    """A surface in no group is one that the mask lacks. `mesh` is in the mask's pose, and in its place if `placed`."""
    components = target.components
    large = [n for n in range(1, len(components.sizes)) if components.shares[n] >= _STRAY]
    if not mesh.surface_numbers.any():
        return [Group([0], large)]
    whole = Cloud.of(mesh)
    own = [whole[mesh.surface_numbers == n] for n in range(mesh.surface_numbers.max() + 1)]
    solid = [np.einsum("n,ni,ni", part.areas, part.points - part.centre, part.normals) > 0 for part in own]
    by_owner = np.split(np.argsort(target.owners, kind="stable"), np.bincount(target.owners).cumsum())
    found = {n: target.cloud[points] for n, points in enumerate(by_owner[:_MOST_CANDIDATES]) if n and len(points)}
    shift, pairs = _paired(own, solid, found, target, placed)
    groups = [Group([surface], [component]) for surface, component in pairs]

    def closest(point: np.ndarray) -> Group:
        def distance(group: Group) -> float:
            return np.linalg.norm(found[group.components[0]].points - point, axis=1).min()

        return min((group for group in groups if solid[group.surfaces[0]]), key=distance)

    for component in sorted(set(large) & found.keys() - {component for _, component in pairs}):
        closest(found[component].centre).components.append(component)
    for surface in sorted(set(range(len(own))) - {surface for surface, _ in pairs}):
        part, group = own[surface], closest(own[surface].centre + shift)
        if solid[surface]:
            # Two parts may touch, and so be one piece.
            wanted, alone = _spread([found[n] for n in group.components]), [own[n] for n in group.surfaces]
            there = np.linalg.norm(_spread([*alone, part]) - wanted) < np.linalg.norm(_spread(alone) - wanted)
        else:
            # A cavity may have a leak, and so be no component.
            there = np.mean(sample(target.field, (part.points + part.centre) / 2 + shift) <= 0) > 0.5
        if there:
            group.surfaces.append(surface)
    return groups


def _paired(
    own: Sequence[Cloud], solid: Sequence[bool], found: dict[int, Cloud], target: Isosurface, placed: bool
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The shift of the template, and the pairs of a surface and a component that are most alike under it."""
    from scipy.optimize import linear_sum_assignment

    numbers, clouds = list(found), list(found.values())
    offsets = np.array([cloud.centre for cloud in clouds]) - np.array([part.centre for part in own])[:, None]
    spreads = _root([cloud.covariance for cloud in clouds]) - _root([part.covariance for part in own])[:, None]
    areas, own_areas = np.array([cloud.area for cloud in clouds]), np.array([part.area for part in own])
    largest = int(np.argmax(areas * target.components.solid[numbers]))
    allowed = np.equal.outer(solid, target.components.solid[numbers])
    possible = allowed & ((areas > _FAR_SMALLER * own_areas[:, None]) | (np.arange(len(areas)) == largest))
    centre = np.average([part.centre for part in own], axis=0, weights=own_areas)
    span = np.linalg.norm(_spread(own))
    choices = []
    for shift in [np.zeros(3)] * placed + list(offsets[allowed[:, largest], largest]):
        costs = np.linalg.norm(offsets - shift, axis=2) + np.linalg.norm(spreads, axis=(2, 3))
        gains = np.where(possible, np.maximum(2 * span - costs, 0), 0) * np.sqrt(np.minimum.outer(own_areas, areas))
        gains[:, largest] += allowed[:, largest] * 1e-6
        surfaces, columns = linear_sum_assignment(gains, maximize=True)
        pairs = [(int(s), numbers[c]) for s, c in zip(surfaces, columns, strict=True) if gains[s, c] > 0]
        # Of two parts that look alike, take the one that leaves the whole where it is expected: else, mid-scan.
        astray = shift if placed else centre + shift - target.view.corners.mean(axis=0)
        doubt = (0.3 if placed else 0.15) * np.linalg.norm(astray) * np.sqrt(areas[largest])
        choices.append((gains[surfaces, columns].sum() - doubt, shift, pairs))
    return max(choices, key=lambda choice: choice[0])[1:]


def _spread(clouds: Sequence[Cloud]) -> np.ndarray:
    """The square root of the covariance of some clouds together, in mm."""
    return _root(Cloud.joined(clouds).covariance)


def _root(covariances: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariances)
    return axes * np.sqrt(np.maximum(variances, 0))[..., None, :] @ axes.swapaxes(-1, -2)
