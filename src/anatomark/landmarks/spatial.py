"""How the landmarks lie relative to each other, and the joint choice of one candidate for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from anatomark.geometry import Grid
from anatomark.landmarks.detector import Candidates, LandmarkExample, Location, stacked
from anatomark.runtime.registry import stored

FEWEST_TO_COMPARE = 3  # cases, below which neither their variation nor a model's errors can be measured
# A few landmarks tend to mark whole organs, and many to mark small features. So where their scatter cannot be measured,
# it is a scan's side cut into this many parts for each landmark, within these limits.
_SCATTER_PARTS_EACH, _SCATTER_PARTS = 2.5, (30, 100)


@stored("spatial-settings")
@dataclass(frozen=True)
class SpatialSettings:
    """The covariance's terms, and the joint choice. Tens of scans show few modes, so generic terms are mixed in."""

    mode_share: float = 0.7  # of the modes' variance: less than all, as they fit the training scans too well
    smooth_share: float = 0.4  # of each landmark's variance, which it shares with its neighbours
    own_share: float = 0.4  # and which is its own
    smooth_width: float = 0.5  # of the anatomy's diameter: how far neighbours move together
    size_spread: float = 0.05  # relative, so that a larger patient is no outlier
    candidate_noise: float = 0.1  # of a landmark's variance: a right candidate is not exact
    tails: float = 6.0  # degrees of freedom: anatomy has more outliers than a Gaussian allows
    undetected: float = 0.002  # the chance that a landmark in view has no right candidate
    most_rounds: int = 20  # ends a choice that swings between two answers
    second_start: bool = True  # from each one's likeliest candidate, as two wrong neighbours hold each other in place
    changes_one_in: int = 16  # few landmarks change in a round, as each is judged by the others


@stored("spatial-model")
@dataclass(frozen=True, eq=False)
class SpatialModel:
    """A Gaussian over all positions, in the anatomy's axes and up to a shift. Having axes, it tells left from right.

    Its covariance is the low-rank part `modes` (k, landmarks, 3), plus a smooth field and independent noise in
    proportion to each landmark's `scatter` in mm.
    """

    mean: np.ndarray
    modes: np.ndarray
    scatter: np.ndarray
    settings: SpatialSettings = SpatialSettings()

    @classmethod
    def learn(cls, examples: Sequence[LandmarkExample], voxel: float, extent: float = 0.0) -> "SpatialModel":
        """`extent` is that of `Context`. It sets the scatter as far as there are too few examples to show any."""
        shapes = np.ma.masked_invalid([e.positions @ e.rotation for e in examples if e.present.any()])
        mean = shapes.mean(axis=0)
        for _ in range(30):
            mean = (shapes - (shapes - mean).mean(axis=1, keepdims=True)).mean(axis=0)
        mean = (mean - mean.mean(axis=0)).filled(0)
        residuals = shapes - mean - (shapes - mean).mean(axis=1, keepdims=True)
        counts = np.maximum(residuals[..., 0].count(axis=0), 1)
        variances = (residuals**2).mean(axis=(0, 2)).filled(0)
        usual = extent / np.clip(_SCATTER_PARTS_EACH * len(mean), *_SCATTER_PARTS)
        assumed = max(FEWEST_TO_COMPARE - len(shapes), 0) / 2 * usual**2
        scatter = np.sqrt((counts * variances + 3 * variances.mean()) / (counts + 2) + voxel**2 + assumed)
        scaled = (residuals / np.sqrt(counts)[:, None]).filled(0).reshape(len(shapes), -1)
        _, singular, modes = np.linalg.svd(scaled, full_matrices=False)
        kept = min(len(shapes) // 2, 20)
        return cls(mean, (singular[:, None] * modes)[:kept].reshape(-1, *mean.shape), scatter)

    def complete(self, positions: np.ndarray, rotation: np.ndarray, errors: np.ndarray | float) -> np.ndarray:
        """The likeliest position of every landmark, from those that are not NaN and their standard `errors`."""
        return self._likeliest(positions @ rotation, errors).reshape(-1, 3) @ rotation.T

    def surprises(self, positions: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """How far each landmark lies from where all the others would put it, in standard deviations."""
        offsets = positions @ rotation - self.mean
        pull = (self._precision @ (offsets - offsets.mean(axis=0)).ravel()).reshape(-1, 3, 1)
        return np.sqrt(np.sum(pull * np.linalg.solve(_diagonal_blocks(self._precision), pull), axis=(1, 2)))

    def choose(
        self, candidates: Sequence[Candidates], location: Location, error: float, view: Grid
    ) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest positions, and whether each is a candidate or only inferred, perhaps outside `view`.

        `error` is the standard error of the `location`. Iterated conditional modes: each round applies the few changes
        that gain most, given the other choices.
        """
        rotation, count, settings = location.rotation, len(self.mean), self.settings
        observed, errors = location.positions @ rotation, error + self.scatter
        known, among_known = self._observing(observed, errors)
        mean = self._likeliest(observed, errors)
        covariance = self._prior - self._prior[:, known] @ np.linalg.solve(among_known, self._prior[known])
        covariance += np.diag(np.repeat(self.scatter**2 * settings.candidate_noise, 3))
        places, likelihoods = stacked(candidates)
        offered = np.arange(places.shape[1]) < np.array([len(own) for own in candidates])[:, None]
        merits = np.where(offered, np.log(likelihoods + 1e-6), -np.inf)
        # The last choice is that of no candidate.
        places, none = np.concatenate([places @ rotation, np.full((count, 1, 3), np.nan)], axis=1), places.shape[1]
        each = np.arange(count)

        def settled(choice: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            for _ in range(settings.most_rounds):
                expected, spreads = _given_the_others(mean, covariance, places[each, choice])
                outside = ndtr(-view.depth(expected @ rotation.T) / np.sqrt(np.trace(spreads, axis1=1, axis2=2) / 3))
                offsets = places[:, :none] - expected[:, None]
                distances = np.sum(offsets @ np.linalg.inv(spreads) * offsets, axis=-1)
                surprise = (settings.tails + 3) / 2 * np.log1p(distances / (2 * settings.tails))
                scores = np.column_stack([merits - surprise, np.log(settings.undetected + outside / 2)])
                gains = scores.max(axis=1) - scores[each, choice]
                if not gains.any():
                    break
                # From nothing, every landmark takes its best at once.
                few = np.argsort(-gains)[: 1 + count // settings.changes_one_in]
                changed = each if (choice == none).all() else few
                choice[changed] = scores.argmax(axis=1)[changed]
            return float(scores[each, choice].sum()), choice, expected

        tried, likeliest = [settled(np.full(count, none))], np.where(offered.any(axis=1), 0, none)
        if settings.second_start and (tried[0][1] != likeliest).any():
            tried.append(settled(likeliest))
        _, choice, expected = max(tried, key=lambda own: own[0])
        return np.where((choice < none)[:, None], places[each, choice], expected) @ rotation.T, choice < none

    @cached_property
    def _prior(self) -> np.ndarray:
        """The covariance of all coordinates."""
        settings = self.settings
        gaps = np.linalg.norm(self.mean[:, None] - self.mean, axis=-1)
        smooth = np.exp(-((gaps / (settings.smooth_width * gaps.max() + 1e-9)) ** 2))
        shift = (100 * self.scatter.max()) ** 2
        shares = settings.smooth_share * smooth + settings.own_share * np.eye(len(gaps))
        each_axis = np.outer(self.scatter, self.scatter) * shares + shift
        each_axis += settings.size_spread**2 * self.mean @ self.mean.T
        modes = self.modes.reshape(-1, self.mean.size)
        return np.kron(each_axis, np.eye(3)) + settings.mode_share * modes.T @ modes

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(self._prior)

    def _observing(self, observed: np.ndarray, errors: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Which coordinates are known, and the covariance of their noisy observations."""
        known = np.isfinite(observed).ravel()
        noise = np.diag(np.repeat(np.broadcast_to(errors, len(self.mean)) ** 2, 3)[known])
        return known, self._prior[known][:, known] + noise

    def _likeliest(self, observed: np.ndarray, errors: np.ndarray | float) -> np.ndarray:
        """The posterior mean of all coordinates."""
        known, among_known = self._observing(observed, errors)
        mean = (self.mean + np.nanmean(observed - self.mean, axis=0)).ravel()
        return mean + np.linalg.solve(among_known, (observed.ravel() - mean)[known]) @ self._prior[known]


def _given_the_others(mean: np.ndarray, covariance: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each landmark's mean and (3, 3) covariance, given the chosen positions of all the others."""
    count, has = len(chosen), np.isfinite(chosen[:, 0])
    known = np.repeat(has, 3)
    precision = np.linalg.inv(covariance[known][:, known])
    pull = precision @ (chosen.ravel() - mean)[known]
    expected = (mean + covariance[:, known] @ pull).reshape(count, 3)
    spreads = _diagonal_blocks(covariance - covariance[:, known] @ precision @ covariance[known])
    spreads[has] = np.linalg.inv(_diagonal_blocks(precision))
    expected[has] = chosen[has] - np.einsum("nij,nj->ni", spreads[has], pull.reshape(-1, 3))
    return expected, spreads


def _diagonal_blocks(matrix: np.ndarray) -> np.ndarray:
    count = len(matrix) // 3
    return matrix.reshape(count, 3, count, 3)[np.arange(count), :, np.arange(count)]
