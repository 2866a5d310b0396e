"""Turning raw measures of doubt into probabilities, radii and quality scores, from scans left out of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtr

from anatomark.geometry import Grid, Mesh, Scan
from anatomark.landmarks.placing import Placement
from anatomark.learning.platt import PlattScaling
from anatomark.model.suspicion import SuspicionScale
from anatomark.runtime.registry import stored

_COVERAGE = 0.9
# A few scans say little about one landmark's radius, so those of all landmarks count as this many more.
_POOLED_SCANS = 8
# About what models from one specimen show on others: the evidence, the 90% radius in raw errors, and the odds.
_ASSUMED_EVIDENCE, _ASSUMED_FACTOR, _ASSUMED_ODDS = 0.5, 2.0, PlattScaling(1, 1.5)
_DROP = 0.06  # below the usual quality, from which one is doubtful; `benchmarks/structure_flags.py` checks it


@dataclass(frozen=True, eq=False)
class Trial:
    """How a quickly trained pipeline did on a training case that it had not seen.

    `errors` are in mm for the user's landmarks: NaN where there is no truth to compare with. `missed` marks those
    that are there but were reported as missing; their errors are of the best guess. `meshes`, `confidences` and `dice`
    are keyed by label, and a structure that was not found has only a Dice, of zero.
    """

    case: int
    placement: Placement
    errors: np.ndarray
    missed: np.ndarray
    meshes: dict[int, Mesh]
    confidences: dict[int, float]
    dice: dict[int, float]


@stored("quality-scale")
@dataclass(frozen=True)
class QualityScale:
    """Takes `usual_confidence` to the `usual_dice` of left-out scans, and the shortfall from one of any other
    confidence in proportion. A quality below `doubtful` deserves a look.
    """

    usual_confidence: float = 0.9
    usual_dice: float = 0.8  # models from one case fall twice as far short as they expect
    doubtful: float = 0.7
    most_per_confidence: float = 1.5  # no scale makes a structure good that the labeller itself mostly doubts

    @classmethod
    def fit_all(cls, pairs: Sequence[np.ndarray]) -> tuple["QualityScale", ...]:
        """One for each structure, from its left-out scans' (n, 2) confidences and Dice.

        A few scans say little about how one structure's shortfalls compare, so all structures' count too.
        """
        shortfalls = [np.maximum(1 - own, 1e-3) for own in pairs]
        sums = np.concatenate([np.full((1, 2), 1e-6), *shortfalls]).sum(axis=0)
        scales = []
        for own in shortfalls:
            if not len(own):
                scales.append(cls())
                continue
            ratio = (len(own) * own[:, 1].sum() / own[:, 0].sum() + _POOLED_SCANS * sums[1] / sums[0]) / (
                len(own) + _POOLED_SCANS
            )
            usual = float(np.median(own[:, 0]))
            dice = max(1 - ratio * usual, 0.05)
            scales.append(cls(1 - usual, dice, dice - _DROP))
        return tuple(scales)

    def surer(self, factor: float) -> "QualityScale":
        """For a labeller that is as good, but whose confidence falls short of one by `factor` times less."""
        return replace(self, usual_confidence=1 - (1 - self.usual_confidence) / factor)

    def __call__(self, confidence: float) -> float:
        shortfall = (1 - self.usual_dice) * (1 - confidence) / max(1 - self.usual_confidence, 1e-3)
        return float(np.clip(1 - shortfall, 0, self.most_per_confidence * confidence))


@stored("not-found-gates")
@dataclass(frozen=True)
class Gates:
    """The least that each measure must reach for a result to be reported at all."""

    recognition: float = 0.5  # for anything: the scan is likelier to show the anatomy than not
    in_view: float = 0.5  # for a landmark: it is likelier to lie in the scan than not
    chance_if_optional: float = 0.05  # of being right, for a landmark that some training scan lacks
    share_of_usual_dice: float = 0.75  # a structure's quality; a fit to nothing scores far lower
    # Of their usual confidence, at which masks show that the anatomy is there, whatever the landmarks say. A shape fit
    # finds its shape anywhere, and has none.
    vouching_share: float | None = None
    most_by_masks_alone: float = 0.9  # of that chance, which is a flag: a network can be sure of a foreign scan
    probability: float = 0.005  # for a landmark; less would be written as 0.00
    # Times its usual radius: how far off a landmark beyond the scan may be. Its network sees nothing there, so its own
    # radius can be wider than the body, and would leave it an even chance of being in view at any distance.
    widest_beyond: float | None = 4.0


# The network leaves out what it does not see, so a poor mask is a hard case, and better flagged than dropped.
NETWORK_GATES = Gates(share_of_usual_dice=0.3, vouching_share=0.9)


@stored("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """For each of the user's landmarks, `radius_factors` turn a raw error into a 90% radius, and `usual_errors` and
    `usual_radii` are the left-out mean error and median radius in mm. `odds` turns the log-odds of likeness into
    the chance of being right. `may_be_absent` marks those that some training scan lacks.
    `qualities` follow the model's structures.
    """

    usual_evidence: float
    radius_factors: np.ndarray
    usual_errors: np.ndarray
    usual_radii: np.ndarray
    odds: PlattScaling
    may_be_absent: np.ndarray
    qualities: tuple[QualityScale, ...]
    gates: Gates = Gates()
    foreign_evidence: float = 0.55  # as a share of the usual evidence: scans of other things lie below it
    ordinary_evidence: float = 0.8  # and ordinary scans above this
    radius_in_deviations: float = 2.5  # 90% of a round 3D Gaussian lies this near to its centre
    # Of a landmark's usual radius. The final networks scatter less than a fold's, but do not err as much less.
    least_radius: float = 0.85
    suspicion: SuspicionScale | None = None
    measured: bool = True  # and not assumed, for the landmarks or for all structures

    @classmethod
    def fit(
        cls, trials: Sequence[Trial], labels: Sequence[int], reaches: np.ndarray, may_be_absent: np.ndarray
    ) -> "Calibration":
        """A landmark counts as found within its `reaches` mm."""
        if not trials:
            return cls.assumed(may_be_absent, len(labels))
        errors = np.ma.masked_invalid([trial.errors for trial in trials])
        raw = np.array([trial.placement.errors[: len(reaches)] for trial in trials])
        likeness = np.array([trial.placement.likeness[: len(reaches)] for trial in trials])
        sizes = np.array([[trial.placement.size] for trial in trials])
        factors, known = np.full(len(reaches), 2.0), ~np.ma.getmaskarray(errors)
        if known.any():
            ratios = np.ma.log((errors + 1e-9) / raw)
            own = np.exp((ratios - ratios.mean()).sum(axis=0).filled(0) / (known.sum(axis=0) + _POOLED_SCANS))
            # This rule places a quantile for the next sample; the usual one falls short where there are few.
            factors = own * np.quantile((errors / (raw * own)).compressed(), _COVERAGE, method="weibull")
        pairs = [[(t.confidences[label], t.dice[label]) for t in trials if label in t.confidences] for label in labels]
        return cls(
            float(np.median([trial.placement.strength for trial in trials])),
            factors,
            errors.mean(axis=0).filled(np.nan),
            np.ma.median(np.ma.masked_array(raw * factors / sizes, ~known), axis=0).filled(np.inf),
            PlattScaling.adjust(_log_odds(likeness[known]), (errors.data < reaches * sizes)[known]),
            may_be_absent,
            QualityScale.fit_all([np.reshape(own, (-1, 2)) for own in pairs]),
            suspicion=SuspicionScale.fit([trial.placement for trial in trials], known) if known.any() else None,
            measured=not labels or any(trial.dice for trial in trials),
        )

    @classmethod
    def assumed(cls, may_be_absent: np.ndarray, structures: int) -> "Calibration":
        """For a model from so few cases that none could be left out."""
        factors, errors, radii = (np.full(len(may_be_absent), value) for value in (_ASSUMED_FACTOR, np.nan, np.inf))
        scales = (QualityScale(),) * structures
        return cls(_ASSUMED_EVIDENCE, factors, errors, radii, _ASSUMED_ODDS, may_be_absent, scales, measured=False)

    @classmethod
    def ungated(cls, landmarks: int, structures: int) -> "Calibration":
        """One that lets everything through, for the trials that a real one is fitted to."""
        ones, scales = np.ones(landmarks), (QualityScale(),) * structures
        return cls(
            1.0,
            ones,
            ones,
            ones,
            PlattScaling(1, 0),
            np.zeros(landmarks, bool),
            scales,
            Gates(0, 0, 0, 0, probability=0),
        )

    def recognition(self, scan: Scan, placement: Placement) -> float:
        """From 0 to 1: how sure it is that the scan shows the anatomy at all."""
        if not np.ptp(scan.levels[-1].array):  # in a blank scan all probes read alike, and may agree by that alone
            return 0.0
        share = placement.strength / max(self.usual_evidence, 1e-9)
        return float(expit(4 * (share - self.foreign_evidence) / (self.ordinary_evidence - self.foreign_evidence)))

    def vouching(self, found: Sequence[tuple[QualityScale, float, float]]) -> float:
        """As `recognition`, but from the scale, confidence and volume of each structure that was found."""
        if self.gates.vouching_share is None or not found:
            return 0.0
        shares, volumes = np.transpose([(own / scale.usual_confidence, volume + 1e-9) for scale, own, volume in found])
        margin = np.average(shares, weights=volumes) - self.gates.vouching_share
        return float(expit(5 * margin / (1 - self.gates.vouching_share)))

    def least_quality(self, scale: QualityScale) -> float:
        """Below this, the structure with that `scale` is not found."""
        return self.gates.share_of_usual_dice * scale.usual_dice

    def landmarks(self, placement: Placement, view: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the user's landmarks: the chance of lying in `view`, that of being right if so, and the radius."""
        count = len(self.radius_factors)
        least = self.least_radius * placement.size * np.nan_to_num(self.usual_radii, posinf=0)
        radii = np.maximum(self.radius_factors * placement.errors[:count], least)
        depths, widest = (
            view.depth(placement.positions[:count]),
            (self.gates.widest_beyond or np.inf) * self.usual_radii,
        )
        in_view = ndtr(depths * self.radius_in_deviations / np.where(depths < 0, np.fmin(radii, widest), radii))
        in_view = in_view if placement.in_view is None else placement.in_view
        return in_view, self.odds(_log_odds(placement.likeness[:count])), radii


def _log_odds(likeness: np.ndarray) -> np.ndarray:
    return logit(np.clip(likeness, 1e-3, 1 - 1e-3))
