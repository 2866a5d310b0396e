"""Labels that would follow the scan's edges better if they were flipped, transposed or shifted."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations, product
from pathlib import Path

import numpy as np

from anatomark.geometry import Grid, LabelMap, Volume
from anatomark.geometry.volume import channels_of
from anatomark.io.label_arrays import bounding_box
from anatomark.io.problems import Problems

_LINES = 32  # along each axis, on which the labels' boundaries and the scan's brightness are sampled
_FACES = 512
_STEPS_ACROSS = 48  # the labels' extent, in the length over which an edge is measured
_FARTHEST = 12  # such steps, of a shift
_NEAREST = 2.5  # of the finest voxel spacing: careful raters may be off by less
_STRONG_EDGE = 0.25  # standard deviations of a scan's brightness; a stronger one counts little more
_AT_ONCE = 128  # placements
_NEARLY, _ALIKE, _AS_GOOD, _BETTER, _FAR_BETTER = 0.7, 0.85, 0.95, 1.25, 2.0  # ratios of fits
_LEAST_FIT = 0.15
_FEWEST_TOGETHER, _FEWEST_IN_PLACE = 3, 14
_DIRECTIONS = ("left-right", "front-back", "head-foot")


@dataclass(frozen=True)
class EdgeFit:
    """How well labels follow edges, from 0 to 1: as `given`, at `best` after the `change`, and at best elsewhere."""

    given: float
    best: float
    change: str
    rival: float
    is_shift: bool = False


def brightness(image: Volume) -> tuple[float, float]:
    """The scan's mean and standard deviation, roughly."""
    sample = image.array[tuple(slice(None, None, max(1, size // _LINES)) for size in image.grid.shape)].astype(float)
    return sample.mean(), sample.std() or 1


def fit_to_edges(image: Volume, labels: LabelMap) -> EdgeFit | None:
    """None for labels without a boundary."""
    if (boundary := _Boundary.of(labels)) is None:
        return None
    turned = _best_turn(image, boundary)
    shifted = _best_shift(image, boundary, turned.given)
    return shifted if shifted and shifted.best > turned.best else turned


def check_edges(fits: Mapping[Path, EdgeFit], problems: Problems) -> None:
    """Some labels rightly follow no edge, and then fit better elsewhere by chance.

    So unless a change is beyond doubt, most cases must gain by it, or it must make a poor case fit as the others do.
    Where none of many other cases gains by any shift, a smaller gain is telling.
    """
    if not fits:
        return
    usual = np.median([fit.given for fit in fits.values()])
    better = {path: fit for path, fit in fits.items() if fit.best > max(_LEAST_FIT, _BETTER * fit.given)}
    votes = Counter(fit.change for fit in better.values() if fit.best > _BETTER * fit.rival)
    shifted = [path for path, fit in fits.items() if fit.is_shift and fit.best > fit.given]
    for path, fit in better.items():
        together = votes[fit.change] >= max(_FEWEST_TOGETHER, len(fits) / 2)
        only = shifted == [path] and len(fits) > _FEWEST_IN_PLACE and fit.best > _ALIKE * usual
        like_others = fit.given < _NEARLY * usual < fit.best
        alone = like_others and fit.best > max(_FAR_BETTER * fit.given, _BETTER * fit.rival)
        beyond_doubt = fit.best > _FAR_BETTER * max(fit.given, fit.rival, _LEAST_FIT)
        if together or beyond_doubt or ((only or alone) and usual > _FAR_BETTER * _LEAST_FIT):
            message = f"its labels would follow the scan's edges much better {fit.change}"
            problems.warn(path, message, "look at them over the scan, and save them with its own header and axes")


@dataclass(frozen=True)
class _Boundary:
    """The voxels at both `ends` (2, n, 3) of short lines across it, whose lengths are `steps` (3,) voxels.

    The lines are sorted into patches that begin at `starts`. Each lies between the same two labels and faces one way.
    """

    ends: np.ndarray
    starts: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, labels: LabelMap) -> "_Boundary | None":
        if (box := bounding_box(labels.array)) is None:
            return None
        spacing, sizes = labels.grid.spacing, np.array([part.stop - part.start for part in box])
        faces, areas = [], []
        for axis, unit in enumerate(np.eye(3, dtype=int)):
            first = np.maximum([part.start for part in box] - unit, 0)
            strides = np.where(unit, 1, 1 + sizes // _LINES)
            lines = labels.array[tuple(map(slice, first, [part.stop for part in box] + unit, strides))]
            found = first + strides * np.argwhere(np.diff(lines, axis=axis))
            faces.append(np.hstack([found, found + unit]))
            areas.append(np.full(len(found), strides.prod() / spacing[axis]))
        if not len(area := np.concatenate(areas)):
            return None
        chosen = np.random.default_rng(0).choice(len(area), min(_FACES, len(area)), replace=False, p=area / area.sum())
        near, far = np.hsplit(np.concatenate(faces)[chosen], 2)
        keys = np.column_stack([labels.array[tuple(near.T)], labels.array[tuple(far.T)], (far - near).argmax(axis=1)])
        order = np.lexsort(keys.T)
        starts = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(axis=1)])
        steps = np.maximum(np.rint((sizes * spacing).max() / _STEPS_ACROSS / spacing), 1).astype(int)
        beyond = (far - near) * (steps // 2)
        return cls(np.array([near - beyond, far + beyond])[:, order], starts, steps)

    def fits(self, image: Volume, placements: np.ndarray) -> np.ndarray:
        """For each placement (2, n, 3) of the ends, the root mean square of the patches' mean rises in brightness.

        Noise and texture cancel within a patch, and what they leave in a mean of few lines is taken off.
        """
        voxels = tuple(np.moveaxis(placements.clip(0, np.array(image.grid.shape) - 1), -1, 0))
        counts, channels = np.diff(self.starts, append=self.ends.shape[1]), channels_of(image)
        squares = np.zeros(len(placements))
        for channel in channels:
            rises = np.diff(channel.array[voxels].astype(np.float32), axis=1)[:, 0]
            rises = np.nan_to_num(rises / np.hypot(rises, np.float32(_STRONG_EDGE * brightness(channel)[1])))
            sums, own = (np.add.reduceat(values, self.starts, axis=1) for values in (rises, rises**2))
            squares = np.maximum(squares, (sums**2 - own) @ (1 / np.maximum(counts - 1, 1)) / counts.sum())
        return np.sqrt(squares)


def _best_turn(image: Volume, boundary: _Boundary) -> EdgeFit:
    """Among the flips and transpositions of the array that keep its shape."""
    shape, ends = image.grid.shape, boundary.ends
    orders = [order for order in permutations(range(3)) if tuple(shape[axis] for axis in order) == shape]
    turns = sorted(product(orders, product((False, True), repeat=3)), key=lambda turn: sum(turn[1]))
    last = np.array(shape) - 1
    placed = np.array([np.where(flips, last - ends[..., order], ends[..., order]) for order, flips in turns])
    fits = boundary.fits(image, placed)
    # Symmetric anatomy fits under several turns. The plainest is named, and only those that lie elsewhere are rivals.
    top = 1 + int(np.argmax(fits[1:] >= _AS_GOOD * fits[1:].max()))
    boxes = np.quantile(placed[:, 0], [0.05, 0.95], axis=1) * image.grid.spacing
    elsewhere = np.abs(boxes - boxes[:, [top]]).max(axis=(0, 2)) > 0.2 * np.ptp(boxes[:, top], axis=0).max()
    rival = fits[elsewhere].max(initial=np.median(fits))
    return EdgeFit(float(fits[0]), float(fits[top]), _turn_in_words(image.grid, *turns[top]), float(rival))


def _best_shift(image: Volume, boundary: _Boundary, given: float) -> EdgeFit | None:
    """None where the labels lie on a peak of the fit, which spares sound cases the search, or close to the highest."""

    def fits(shifts: np.ndarray) -> np.ndarray:
        parts = np.array_split(shifts * boundary.steps, 1 + len(shifts) // _AT_ONCE)
        return np.concatenate([boundary.fits(image, boundary.ends + part[:, None, None]) for part in parts])

    around = np.array(list(product((-1, 0, 1), repeat=3)))
    if given > _LEAST_FIT and given > fits(2 * around[around.any(axis=1)]).max():
        return None
    lengths = boundary.steps * image.grid.spacing
    reaches = np.maximum(np.rint(_FARTHEST * lengths.min() / lengths), 2).astype(int)
    strides = np.where(lengths < 2 * lengths.min(), 2, 1)
    lattice = np.array(list(product(*map(range, -reaches, reaches + 1, strides))))
    coarse = fits(lattice)
    close = lattice[coarse.argmax()] + around
    fine = fits(close)
    shift = close[fine.argmax()]
    if np.abs(shift * lengths).max() < _NEAREST * image.grid.spacing.min():
        return None
    rival = coarse[(np.abs(lattice - shift) * lengths).max(axis=1) > 4 * lengths.min()].max(initial=0)
    moves = ", ".join(f"{move:+} along {'ijk'[axis]}" for axis, move in enumerate(shift * boundary.steps) if move)
    return EdgeFit(given, float(fine.max()), f"after a shift in voxels of about {moves}", float(rival), is_shift=True)


def _turn_in_words(grid: Grid, order: tuple[int, ...], flips: tuple[bool, ...]) -> str:
    moved = [name for axis, name in enumerate("ijk") if order[axis] != axis]
    flipped = [_DIRECTIONS[np.abs(grid.axes[:, axis]).argmax()] for axis in np.flatnonzero(flips)]
    parts = [f"after a {' and a '.join(flipped)} flip"] if flipped else []
    if len(moved) == 2:
        parts.insert(0, f"with the voxel axes {' and '.join(moved)} swapped")
    elif moved:
        parts.insert(0, f"with the voxel axes in the order {', '.join('ijk'[axis] for axis in order)}")
    return ", and ".join(parts)
