"""Cases whose points do not lie as the other cases' do, whatever their pose, and what would explain it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from anatomark.geometry.mesh import unit
from anatomark.geometry.transforms import Similarity, rotation_angle

MIRROR = np.array([-1.0, 1.0, 1.0])
LEAST_CASES = 4  # with fewer, no case stands out from the rest

_SIZE_RANGE = 1.25  # a fit may scale by this much, so that a wrong unit still shows
_ALL_PAIRS_UP_TO = 12  # points; among more, one swap does not spoil the fit and an assignment finds it
_ASSIGN_UP_TO = 1000
_SAME_POSE = 40.0  # degrees
_SIDE = re.compile(r"(?<![a-z])(?:left|right|lt|rt|l|r)(?![a-z])")


@dataclass(frozen=True)
class Gain:
    """How far the points that a change moves lie from their usual places `before` and `after` it, in usual errors."""

    before: float
    after: float

    @property
    def likely(self) -> bool:
        return self.before > 3 and self.after < min(4, self.before / 2)

    @property
    def certain(self) -> bool:
        return self.before > 6 and self.after < min(3, self.before / 4)


def sided_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The indices (left, right) of names that differ only in a word for the side."""
    sides: dict[tuple[str, str], int] = {}
    for index, name in enumerate(names):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).casefold()
        if found := _SIDE.search(words):
            sides[found[0][0], _SIDE.sub("*", words, count=1)] = index
    return [(index, sides["r", rest]) for (side, rest), index in sides.items() if side == "l" and ("r", rest) in sides]


def swapped(points: np.ndarray, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    points = points.copy()
    for one, other in pairs:
        points[[one, other]] = points[[other, one]]
    return points


class Constellations:
    """The usual arrangement of `points` (cases, n, 3), which are NaN where a case lacks one."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        counts = np.isfinite(points[..., 0]).sum(axis=1)
        # The first guess is a case with many points and a middling size, so that it is no case in a wrong unit.
        full = points[counts >= np.median(counts[counts > 0])]
        sizes = np.nansum(np.nanvar(full, axis=1), axis=1)
        self.usual = full[np.argsort(sizes)[len(full) // 2]]
        for _ in range(3):
            # Each case may be mirrored here, or one mirrored case taken as the first guess would spoil the median.
            both = np.array([[self._placed(own), self._placed(own * MIRROR)] for own in points])
            errors = np.nansum((both - self.usual) ** 2, axis=(2, 3))
            self.usual = median(both[np.arange(len(points)), errors.argmin(axis=1)])
        errors = np.array([[np.nansum(self.errors(own * side) ** 2) for side in (1, MIRROR)] for own in points])
        if (errors[:, 1] < errors[:, 0]).sum() > (errors[:, 0] < errors[:, 1]).sum():
            self.usual = self.usual * MIRROR
        for _ in range(2):
            self.usual = median(np.array([self._placed(own) for own in points]))
        self.own_errors = np.array([self.errors(own) for own in points])
        # Few cases, or made-up ones, agree with their own median better than a further case would.
        least = max(0.01 * float(np.sqrt(np.nansum(sizes[np.argsort(sizes)[len(full) // 2]]))), 1e-9)
        typical = np.fmax(median(self.own_errors), median(self.own_errors.ravel()))
        self.spread = np.fmax(typical * (1 + 2 / len(points)), least)

    def fit(self, points: np.ndarray) -> Similarity | None:
        """The transform onto the usual arrangement, little swayed by a few stray points; None with under three."""
        known = np.isfinite(points[:, 0] + self.usual[:, 0])
        if known.sum() < 3:
            return None
        source, target, weights = points[known], self.usual[known], np.ones(known.sum())
        for _ in range(1 if len(source) < 6 else 4):
            free = Similarity.fit(source, target, weights)
            scale = float(np.clip(free.scale, 1 / _SIZE_RANGE, _SIZE_RANGE))
            shift = np.average(target - scale * source @ free.rotation.T, axis=0, weights=weights)
            fit = Similarity(free.rotation, scale, shift)
            errors = np.linalg.norm(fit.apply(source) - target, axis=1)
            weights = 1 / (1 + (errors / (2 * np.median(errors) + 1e-9)) ** 2)
        return fit

    def _placed(self, points: np.ndarray) -> np.ndarray:
        fit = self.fit(points)
        return fit.apply(points) if fit else np.full_like(points, np.nan)

    def errors(self, points: np.ndarray) -> np.ndarray:
        """(n,) distances from the usual places after the fit, in mm."""
        return np.linalg.norm(self._placed(points) - self.usual, axis=1)

    def gain(self, case: int, changed: np.ndarray, moved: Sequence[int] | slice = slice(None)) -> Gain:
        before, after = (errors / self.spread for errors in (self.own_errors[case], self.errors(changed)))
        return Gain(_rms(before[moved]), max(_rms(after[moved]), _rms(after)))

    def swaps(self, case: int, sided: Sequence[tuple[int, int]]) -> Iterator[tuple[list[tuple[int, int]], Gain]]:
        """Sets of pairs whose names may have been exchanged in this case, each with what undoing that would gain."""
        points = self.points[case]
        known = np.flatnonzero(np.isfinite(self.own_errors[case]))
        if len(known) < 4 or np.nanmax(self.own_errors[case] / self.spread) < 3:
            return
        trials = [[pair for pair in sided if np.isfinite(points[list(pair)]).all()]]
        if len(known) <= _ALL_PAIRS_UP_TO:
            trials += [[pair] for pair in combinations(known.tolist(), 2)]
        if len(known) <= _ASSIGN_UP_TO:
            _, to = linear_sum_assignment(cdist(self._placed(points)[known], self.usual[known], "sqeuclidean"))
            trials.append([(int(known[a]), int(known[b])) for a, b in enumerate(to) if a < b and to[b] == a])
        for pairs in filter(None, trials):
            yield pairs, self.gain(case, swapped(points, pairs), np.ravel(pairs).tolist())

    @cached_property
    def usual_pose(self) -> np.ndarray | None:
        """The rotation onto the usual arrangement that nearly all cases share, if they do."""
        rotations = np.array([fit.rotation for own in self.points if (fit := self.fit(own))]).reshape(-1, 3, 3)
        if len(rotations) < 3:
            return None
        middle = rotations[np.argmin(np.linalg.norm(rotations - np.median(rotations, axis=0), axis=(1, 2)))]
        return middle if _nearly_all(rotation_angle(rotations @ middle.T) < _SAME_POSE) else None

    def in_usual_pose(self, points: np.ndarray) -> bool:
        fit = self.fit(points)
        if fit is None or self.usual_pose is None:
            return False
        return bool(rotation_angle(fit.rotation @ self.usual_pose.T) < _SAME_POSE)


def reversed_pairs(points: np.ndarray, pairs: Sequence[tuple[int, int]]) -> dict[int, list[tuple[int, int]]]:
    """For each case, the pairs that point against the direction in the world that nearly all other cases share."""
    found: dict[int, list[tuple[int, int]]] = {}
    for one, other in pairs:
        directions = unit(points[:, one] - points[:, other])
        cases = np.flatnonzero(np.isfinite(directions[:, 0]))
        if len(cases) < 3:
            continue
        agreement = directions[cases] @ unit(np.median(directions[cases], axis=0))
        if _nearly_all(agreement > np.cos(np.radians(_SAME_POSE))):
            for case in cases[agreement < -np.cos(np.radians(_SAME_POSE))].tolist():
                found.setdefault(case, []).append((one, other))
    return found


def _nearly_all(agree: np.ndarray) -> bool:
    return bool((~agree).sum() <= max(1, len(agree) // 4))


def median(values: np.ndarray) -> np.ndarray:
    """Along the first axis, of the values other than NaN."""
    return np.ma.filled(np.ma.median(np.ma.masked_invalid(values), axis=0), np.nan)


def _rms(values: np.ndarray) -> float:
    values = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(values**2))) if len(values) else np.nan
