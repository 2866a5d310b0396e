"""The network's classes. Each is a set of structures, so that one softmax serves where structures overlap."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, Volume
from anatomark.geometry.raster import bounding_box
from anatomark.geometry.sampling import resample
from anatomark.runtime.compiled import kernel
from anatomark.runtime.simd import padded

MOST_CLASSES = 255  # a byte holds them, and the voxels that teach nothing
_LEAST_OVERLAP = 0.05  # of the smallest member's voxels; less is a slip of the hand along a shared edge


@dataclass(frozen=True, eq=False)
class Painting:
    """One case's voxels as indices into `sets` of structures. The set None is of voxels that are to be ignored."""

    voxels: Volume
    sets: list[frozenset[int] | None]

    @classmethod
    def of(cls, masks: Mapping[int, Volume], ignored: Volume | None, grid: Grid) -> "Painting":
        """`masks` are by structure. Like `ignored` they run from 0 to 255, and may be cropped from `grid`."""
        every = [*masks.items(), *([(None, ignored)] if ignored else [])]
        corners = np.concatenate([mask.grid.corners for _, mask in every]) if every else grid.corners[:1]
        grid = grid.cropped(bounding_box(grid, corners, 1))
        voxels, sets = np.zeros(grid.shape, np.uint16), list[frozenset[int] | None]([frozenset()])
        for structure, mask in every:
            box = bounding_box(grid, mask.grid.corners)
            inside = resample(mask, grid.cropped(box), outside=0).array > 127.5
            earlier, which = np.unique(voxels[box][inside], return_inverse=True)
            voxels[box][inside] = len(sets) + which
            sets += [None if structure is None else (sets[n] or frozenset()) | {structure} for n in earlier]
        return cls(Volume(voxels, grid), sets)

    def counts(self) -> Counter[frozenset[int]]:
        found = np.bincount(self.voxels.array.ravel(), minlength=len(self.sets))
        return Counter({own: int(count) for own, count in zip(self.sets, found, strict=True) if own})


@dataclass(frozen=True, eq=False)
class Classes:
    """`members` [class, structure] says which structures a class is in. Class 0 is in none, and class n + 1 is
    structure n where it lies alone. `sizes` order the structures, of which the smaller keeps a disputed voxel.
    """

    members: np.ndarray
    sizes: np.ndarray

    @classmethod
    def learn(cls, paintings: Sequence[Painting], structures: int) -> "Classes":
        counts, sizes = sum((painting.counts() for painting in paintings), Counter()), np.zeros(structures)
        for own, count in counts.items():
            sizes[list(own)] += count
        shared = [
            own for own, n in counts.most_common() if len(own) > 1 and n > _LEAST_OVERLAP * sizes[list(own)].min()
        ]
        rows = [[n in own for n in range(structures)] for own in shared[: MOST_CLASSES - 1 - structures]]
        return cls(np.array([[False] * structures, *np.eye(structures, dtype=bool), *rows]), sizes)

    def voxels(self, painting: Painting) -> Volume:
        """The class of each voxel; one beyond the last where it is to be ignored."""

        def nearest(own: frozenset[int] | None) -> int:
            if own is None:
                return len(self.members)
            wanted = np.isin(np.arange(len(self.sizes)), list(own))
            within = ~(self.members & ~wanted).any(axis=1)
            return int(np.argmax(np.where(within, self.members @ (1 / np.maximum(self.sizes, 1)), -1)))

        table = np.array([nearest(own) for own in painting.sets], np.uint8)
        return Volume(table[painting.voxels.array], painting.voxels.grid)

    def allowed(self, undrawn: Collection[int]) -> np.ndarray:
        """For `learning.loss`: the classes that a voxel may be, in a case where these structures were not drawn."""
        known = self.members[:, [n for n in range(len(self.sizes)) if n not in undrawn]]
        return padded(np.vstack([(known[:, None] == known).all(axis=2), np.zeros(len(known))]))


def classes_at(voxels: Volume, view: Grid, offsets: Sequence[np.ndarray], beyond: int) -> np.ndarray:
    """The class with the largest trilinear weight at each sum of three world `offsets`; `beyond` outside `view`.

    `voxels` is a crop of `view`, with background around it.
    """
    starts, along = voxels.grid.to_index(offsets[0][:, None] + offsets[1]), offsets[2] @ view.world_to_index[:3, :3].T
    bounds = voxels.grid.to_index(view.corners[[0, -1]])
    return _vote(voxels.array, starts.astype(np.float32), along.astype(np.float32), bounds.astype(np.float32), beyond)


@kernel
def _vote(classes: np.ndarray, starts: np.ndarray, along: np.ndarray, bounds: np.ndarray, beyond: int) -> np.ndarray:
    out, weights = np.empty((*starts.shape[:2], len(along)), np.uint8), np.zeros(256, np.float32)
    last, one = np.array(classes.shape).astype(np.float32) - np.float32(1), np.uint64(1)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                x, y, z = starts[i, j, 0] + along[k, 0], starts[i, j, 1] + along[k, 1], starts[i, j, 2] + along[k, 2]
                if not (
                    bounds[0, 0] < x < bounds[1, 0]
                    and bounds[0, 1] < y < bounds[1, 1]
                    and bounds[0, 2] < z < bounds[1, 2]
                ):
                    out[i, j, k] = beyond
                    continue
                x, y, z = min(max(x, 0), last[0]), min(max(y, 0), last[1]), min(max(z, 0), last[2])
                a, b, c = np.uint64(x), np.uint64(y), np.uint64(z)
                d, e, f = a + one * np.uint64(x > a), b + one * np.uint64(y > b), c + one * np.uint64(z > c)
                around = (
                    *(classes[a, b, c], classes[a, b, f], classes[a, e, c], classes[a, e, f]),
                    *(classes[d, b, c], classes[d, b, f], classes[d, e, c], classes[d, e, f]),
                )
                best = around[0]
                if min(around) != max(around):
                    u, v, w = x - a, y - b, z - c
                    for m in range(8):
                        weights[around[m]] += (
                            (u if m & 4 else 1 - u) * (v if m & 2 else 1 - v) * (w if m & 1 else 1 - w)
                        )
                    for own in around:
                        best = own if weights[own] > weights[best] else best
                    for own in around:
                        weights[own] = 0
                out[i, j, k] = best
    return out
