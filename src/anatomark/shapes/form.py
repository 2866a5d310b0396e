"""What the training labels show of a structure's pieces and cavities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Volume
from anatomark.geometry.components import Components
from anatomark.geometry.raster import Box
from anatomark.runtime.registry import stored

_ALIKE = 3.0  # sizes within this factor of each other
_BROKEN_OFF, _GAP = 0.1, 0.25  # of the largest piece's size and length; a piece so large and near is no island
_MOST_DOUBT = 3  # of that piece, beside the largest one's; with more it is mostly a neighbour that looks alike
_FEWEST_VOXELS, _LEAST_SHARE = 6, 0.002  # of a usual part or cavity; among many specks, some meet by chance
_MOST_PARTS = 64
_COMPARED_CASES = 24


@stored("form")
@dataclass(frozen=True, eq=False)
class Form:
    """A structure's usual number of `parts` and `cavities`, and whether it is `fixed`: whether one template fits it.

    `islands` and `holes` are the sizes, as shares of the largest piece, of the other pieces and of the cavities in any
    training label. No label has more of them than `most_islands` and `most_holes`.
    """

    fixed: bool
    parts: int
    cavities: int
    islands: np.ndarray
    holes: np.ndarray
    most_islands: int
    most_holes: int

    @classmethod
    def learn(cls, layouts: Sequence["Layout"], *, fixed: bool) -> "Form":
        solid = max((layout.solid[usual] for layout, usual in zip(layouts, usual_parts(layouts), strict=True)), key=len)
        islands, holes = [layout.islands for layout in layouts], [layout.holes for layout in layouts]
        # Sizes are kept to half an octave, so that the model does not grow with the number of specks.
        sizes = [np.unique(2 ** (np.round(2 * np.log2(np.concatenate(shares))) / 2)) for shares in (islands, holes)]
        parts = int(solid.sum())
        return cls(fixed, parts, len(solid) - parts, sizes[0], sizes[1], max(map(len, islands)), max(map(len, holes)))

    def cleaned(self, mask: np.ndarray, doubts: Callable[[Box], np.ndarray] | None = None) -> np.ndarray:
        """A boolean `mask` without the islands and holes of a size, or beyond a number, that no training label shows.

        The largest piece always stays, and so does a large one close to it, as where a thin organ is broken in two.
        That one must not be far less sure, by the voxels' `doubts` in a box.
        """
        components = Components.of(mask)
        if len(components.sizes) <= 2:
            return mask
        inside = components.solid.copy()
        islands, holes = components.pieces[1:], components.cavities
        inside[islands] = self._shown(components.shares[islands], self.islands, self.most_islands)
        inside[holes] = ~self._shown(components.shares[holes], self.holes, self.most_holes)
        for piece in islands[~inside[islands] & (components.shares[islands] >= _BROKEN_OFF)]:
            inside[piece] = _is_near(components, piece) and (not doubts or _is_sure(components, piece, doubts))
        if inside[holes].any():
            # What lay in a filled hole is part of the body now, and the hole of a dropped island goes with it.
            filled = np.flatnonzero(inside[components.numbers] & ~components.solid[components.numbers])
            cavities, first = np.unique(components.numbers[filled], return_index=True)
            inside[cavities] = inside[components.numbers[filled[first] - 1]]
            dropped = np.flatnonzero(~inside[components.numbers] & components.solid[components.numbers])
            dropped = dropped[components.starts[dropped] % mask.shape[2] > 0]
            pieces, first = np.unique(components.numbers[dropped], return_index=True)
            inside[pieces] = inside[components.numbers[dropped[first] - 1]]
        return components.painted(inside)

    def _shown(self, shares: np.ndarray, known: np.ndarray, most: int) -> np.ndarray:
        """Whether training shows each of these sizes, which fall. Without a fixed form, any that is not smaller."""
        if not self.fixed:
            return shares >= known.min(initial=np.inf) / _ALIKE
        alike = (np.abs(np.log(shares[:, None] / known)) <= np.log(_ALIKE)).any(axis=1)
        return alike & (alike.cumsum() <= most)


@dataclass(frozen=True, eq=False)
class Layout:
    """One mask's `islands` and `holes`, as in `Form`, and its largest components, which keep their order and `numbers`.

    `places` (n, 3) are their centres from the mask's, in the anatomy's axes and in units of the mask's radius.
    """

    islands: np.ndarray
    holes: np.ndarray
    numbers: np.ndarray
    solid: np.ndarray
    shares: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, mask: Volume, rotation: np.ndarray) -> "Layout":
        components = Components.of(mask.array)
        large = (components.sizes >= _FEWEST_VOXELS) & (components.shares >= _LEAST_SHARE)
        numbers = np.union1d(np.flatnonzero(large[1:])[:_MOST_PARTS] + 1, components.pieces[:1])
        ends = mask.grid.to_world(components.ends) @ rotation
        middles, weights = ends.mean(axis=0), components.lengths * components.solid[components.numbers]
        middles -= np.average(middles, 0, weights)
        squares = (middles**2).sum(axis=1) + ((ends[1] - ends[0]) ** 2).sum(axis=1) / 12
        radius = np.sqrt(np.average(squares, weights=weights)) + mask.grid.spacing.min()
        sums = np.column_stack([np.bincount(components.numbers, components.lengths * x) for x in middles.T])
        places, shares = sums[numbers] / components.sizes[numbers, None] / radius, components.shares
        islands, holes = shares[components.pieces[1:]], shares[components.cavities]
        return cls(islands, holes, numbers, components.solid[numbers], shares[numbers], places)


def usual_parts(layouts: Sequence[Layout]) -> list[np.ndarray]:
    """For each layout, whether most masks have each of its components, at about that place and size."""
    compared, usual = layouts[:: -(-len(layouts) // _COMPARED_CASES)], []
    for own in layouts:
        votes, reach = np.zeros(len(own.solid)), 0.3 + 0.2 * np.linalg.norm(own.places, axis=1, keepdims=True)
        others = [other for other in compared if other is not own]
        for other in others:
            alike = np.abs(np.log(own.shares[:, None] / other.shares)) <= np.log(_ALIKE)
            near = np.linalg.norm(own.places[:, None] - other.places, axis=2) < reach
            votes += (alike & near & np.equal.outer(own.solid, other.solid)).any(axis=1)
        usual.append((2 * votes >= len(others)) | (np.arange(len(votes)) == own.solid.argmax()))
    # A case may have one part in two pieces, and both are then usual. So none has more than most cases have.
    for kind in (True, False):
        counts = [np.count_nonzero(found & (own.solid == kind)) for own, found in zip(layouts, usual, strict=True)]
        most = sorted(counts)[len(counts) // 2]
        for own, found in zip(layouts, usual, strict=True):
            found[np.flatnonzero(found & (own.solid == kind))[most:]] = False
    return usual


def _is_near(components: Components, piece: int) -> bool:
    """Whether the gap between a piece's box and the largest one's is short beside the latter's length."""
    own, body = (components.ends[:, components.numbers == n].reshape(-1, 3) for n in (piece, components.pieces[0]))
    gaps = np.maximum(own.min(axis=0) - body.max(axis=0), body.min(axis=0) - own.max(axis=0)) - 1
    return bool(gaps.max() <= _GAP * np.ptp(body, axis=0).max())


def _is_sure(components: Components, piece: int, doubts: Callable[[Box], np.ndarray]) -> bool:
    own, body = (doubts(box)[inside].mean() for box, inside in map(components.alone, (piece, components.pieces[0])))
    return bool(own <= _MOST_DOUBT * body)
