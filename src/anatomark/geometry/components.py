"""The pieces of a mask, and the cavities that they enclose."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anatomark.runtime.compiled import kernel


@dataclass(frozen=True, eq=False)
class Components:
    """Number 0 is the background that reaches the array's border. Pieces and cavities follow, largest first.

    Voxels of a piece hold together even by a corner, and those of a cavity by a face. `sizes` count voxels, and `solid`
    is true of pieces. The mask is kept as runs along its last axis: their flat `starts`, `lengths` and `numbers`.

    >>> Components.of(np.pad(np.zeros((1, 1, 1), bool), 1, constant_values=True)).sizes.tolist()
    [0, 26, 1]
    """

    shape: tuple[int, ...]
    sizes: np.ndarray
    solid: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray) -> "Components":
        mask = np.ascontiguousarray(mask, bool)
        starts, roots = _joined_runs(mask)
        lengths, numbers, sizes, solid = _counted(mask.reshape(-1), starts, roots)
        order = np.append(0, 1 + (-sizes[1:]).argsort(kind="stable"))
        return cls(mask.shape, sizes[order], solid[order], starts, lengths, order.argsort().astype(np.int32)[numbers])

    @property
    def pieces(self) -> np.ndarray:
        return np.flatnonzero(self.solid)

    @property
    def cavities(self) -> np.ndarray:
        return np.flatnonzero(~self.solid)[1:]

    @cached_property
    def shares(self) -> np.ndarray:
        """Each one's size as a share of the largest piece's."""
        return self.sizes / self.sizes[self.solid].max(initial=1)

    @cached_property
    def ends(self) -> np.ndarray:
        """(2, runs, 3): the indices of each run's first and last voxel."""
        return np.stack(np.unravel_index([self.starts, self.starts + self.lengths - 1], self.shape), axis=-1)

    def painted(self, values: np.ndarray) -> np.ndarray:
        """An array in which the voxels of component n hold `values[n]`."""
        return np.repeat(values[self.numbers], self.lengths).reshape(self.shape)

    def alone(self, number: int) -> tuple[tuple[slice, ...], np.ndarray]:
        """One component's box, and its mask in there."""
        own = self.numbers == number
        first, last = self.ends[:, own]
        low, high = first.min(axis=0), last.max(axis=0) + 1
        steps = np.zeros(high - low + (0, 0, 1), np.int8)
        steps[tuple((first - low).T)], steps[tuple((last - low + (0, 0, 1)).T)] = 1, -1
        return tuple(map(slice, low, high)), steps.cumsum(axis=2, dtype=np.int8)[..., :-1] > 0

    def at(self, voxels: np.ndarray) -> np.ndarray:
        """The component of each of these flat indices."""
        return self.numbers[np.searchsorted(self.starts, voxels, "right") - 1]


@kernel
def _joined_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's flat start, and its root by union-find. Roots are shifted by one, as the first is the outside's."""
    slices, lines, width = mask.shape
    rows, flat = mask.reshape(-1, width), mask.reshape(-1)
    first = np.zeros(len(rows) + 1, np.int64)
    for row in range(len(rows)):
        changes = 1
        for k in range(1, width):
            changes += rows[row, k] != rows[row, k - 1]
        first[row + 1] = first[row] + changes
    starts, parents = np.full(first[-1] + 1, mask.size), np.arange(first[-1] + 1)
    for row in range(len(rows)):
        starts[first[row]], run, k = row * width, first[row] + 1, 1
        while run < first[row + 1]:
            if rows[row, k] != rows[row, k - 1]:
                starts[run] = row * width + k
                run += 1
            k += 1
    for row in range(len(rows)):
        i, j = divmod(row, lines)
        for run in range(first[row], first[row + 1]):
            outermost = i == 0 or j == 0 or i == slices - 1 or j == lines - 1
            if not flat[starts[run]] and (outermost or run == first[row] or run == first[row + 1] - 1):
                _join(parents, 0, run + 1)
        for di, dj in ((0, -1), (-1, 0), (-1, -1), (-1, 1)):
            if i + di < 0 or not 0 <= j + dj < lines:
                continue
            other = row + di * lines + dj
            shift, earliest = (row - other) * width, first[other]
            for run in range(first[row], first[row + 1]):
                inside, low, high = flat[starts[run]], starts[run] - shift, starts[run + 1] - shift
                while starts[earliest + 1] < low:
                    earliest += 1
                for beside in range(earliest, first[other + 1]):
                    if starts[beside] > high:
                        break
                    by_a_face = di * dj == 0 and starts[beside] < high and starts[beside + 1] > low
                    if flat[starts[beside]] == inside and (inside or by_a_face):
                        _join(parents, run + 1, beside + 1)
    for run in range(len(parents)):
        parents[run] = parents[parents[run]]
    return starts[:-1], parents


@kernel
def _counted(
    mask: np.ndarray, starts: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each run's length and its set's number, and each set's size and solidity. A root comes first in its set."""
    lengths, numbers, count = np.empty(len(starts), np.int64), np.zeros(len(roots), np.int64), 1
    sizes, solid = np.zeros(len(roots), np.int64), np.zeros(len(roots), np.bool_)
    for run, start in enumerate(starts):
        if roots[run + 1] == run + 1:
            numbers[run + 1], solid[count], count = count, mask[start], count + 1
        numbers[run + 1] = numbers[roots[run + 1]]
        lengths[run] = (starts[run + 1] if run + 1 < len(starts) else len(mask)) - start
        sizes[numbers[run + 1]] += lengths[run]
    return lengths, numbers[1:], sizes[:count], solid[:count]


@kernel
def _join(parents: np.ndarray, a: int, b: int) -> None:
    """Unite two sets under the lower root."""
    while parents[a] != parents[b]:
        if parents[a] < parents[b]:
            a, b = b, a
        above, parents[a] = parents[a], parents[b]
        a = above
