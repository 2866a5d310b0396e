"""Bringing scanner values to the range 0 to 1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from anatomark.geometry.raster import dilated
from anatomark.geometry.volume import Volume
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored

Modality = Literal["ct", "mr"]
LEVELS = 4096
_SURVEY_VOXELS = 200_000
_RUN = 1024  # values whose places on a curve are worked out together, in vectors
_LOWEST_HOUNSFIELD = -4000
_AIR, _BELOW_AIR = -1000, -1100
_STORAGE_OFFSET = 1024  # what DICOM's rescale intercept takes off again, and some converters leave on
_SAME_FLOOR, _SAME_TISSUE = 100, 150  # Hounsfield units
_PADDING_GAP = 0.25  # of the other values' range
_DEEPEST_RINGING = 0.15  # of the brightest values; a cubic spline undershoots a step by 0.11
_PROFILE_PERCENTILES = (10, 30, 50, 70, 90)
_CLEARLY_BETTER = (0.03, 0.1)  # the least and most that a misfit must fall by; between them, it must halve
_GAP_RATIO, _GAP_SHARE = 1.25, 0.25  # values this far below a bright object are this rare, compared with its voxels
_OBJECT_SHARE = 0.03  # a larger object counts as this, or every dip between two tissues would be a gap
_GLARING, _GLARING_SHARE = 1.5, 0.003  # an object is hidden only above this many ranges, and from this share of voxels


@stored("usual-values")
@dataclass(frozen=True)
class UsualValues:
    """Medians over the training scans, of the darkest values, of those of tissue, and of the `profile`: where some
    percentiles of the tissue lie in a scan's own range, and the tissue's share of the voxels.
    """

    floor: float
    tissue: float
    profile: tuple[float, ...]

    @classmethod
    def of(cls, surveys: Sequence[np.ndarray]) -> "UsualValues":
        rows = [[percentiles(own, 1), percentiles(_brighter(own), 50), *_profile(own)] for own in map(np.sort, surveys)]
        # Not the mean of the middle two, which would be like neither if the scans are of two kinds.
        floor, tissue, *profile = (float(f"{v:.3g}") for v in np.quantile(rows, 0.5, axis=0, method="lower"))
        return cls(floor, tissue, tuple(profile))

    def misfit(self, values: np.ndarray) -> float:
        """The mean logarithm of the factor by which the profile of rising `values` is off, whatever their scale."""
        return float(np.abs(np.log(_profile(values) / self.profile)).mean())

    def offset(self, values: np.ndarray) -> int:
        """What was added to a CT's `values`: told only if both its darkest values and its tissue bear it out."""
        own = UsualValues.of([values])
        for offset, floors in ((_STORAGE_OFFSET, [self.floor, _AIR]), (-_STORAGE_OFFSET, [self.floor])):
            same_floor = np.abs(own.floor - offset - np.array(floors)).min() < _SAME_FLOOR
            if same_floor and abs(own.tissue - offset - self.tissue) < _SAME_TISSUE:
                return offset
        return 0

    def without_strays(self, voxels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
        """The rising `values` of all `voxels` above any padding, less the negative ones or a bright object if they are
        then clearly more usual, and the value at which that object begins: infinite if there is none.

        One scan alone cannot say whether its brightest part is a stray object or the bones that every scan has.
        """

        def likelier(values: np.ndarray, fewer: np.ndarray) -> np.ndarray:
            if len(fewer) in (0, len(values)):
                return values
            before, after = self.misfit(values), self.misfit(fewer)
            return fewer if after < before - np.clip(before / 2, *_CLEARLY_BETTER) else values

        values, begins = likelier(values, values[values.searchsorted(0) :]), np.inf
        floor = values[0]
        for cut in _bright_gaps(values):
            strays = dilated(voxels > cut, corners=True)  # with the object's blurred rim
            fewer = likelier(values, np.sort(voxels[(voxels >= floor) & ~strays]))
            values, begins = fewer, begins if fewer is values else cut
        return values, begins


@stored("intensity")
@dataclass(frozen=True, eq=False)
class Intensity:
    """A rising curve from scanner values to 0..1.

    For CT, `knots` are the values that map to even steps of the output. For MR it is None, and each scan is scaled
    by its own range. With the `usual` values of the training scans, padding, stray objects and a CT's storage offset
    are told from the anatomy, and change nothing. It `hides_strays` if no training scan has one, as a glaring object
    may else be what the user wants found.
    """

    knots: np.ndarray | None = None
    own_percentiles: tuple[float, float] = (0.5, 98)  # of an MR scan's range, so that a few voxels do not set it
    own_headroom: float = 1.25  # keeps some contrast among the brightest tissues
    usual: UsualValues | None = None
    hides_strays: bool = False

    @property
    def modality(self) -> Modality:
        return "mr" if self.knots is None else "ct"

    @classmethod
    def fit(cls, modality: Modality, surveys: Sequence[np.ndarray], nearby: Sequence[np.ndarray]) -> "Intensity":
        """From each training scan's `survey`, and its values `nearby` the annotations."""
        surveys = [unpadded(values, modality) for values in surveys]
        usual = UsualValues.of(surveys)
        hides = all(usual.without_strays(own - own.min(), np.sort(own) - own.min())[1] == np.inf for own in surveys)
        if modality == "mr":
            return cls(usual=usual, hides_strays=hides)
        near = np.concatenate([own.astype(float) - usual.offset(v) for own, v in zip(nearby, surveys, strict=True)])
        return cls(cls.for_ct(near[np.isfinite(near)]).knots, usual=usual, hides_strays=hides)

    @classmethod
    def for_ct(cls, nearby_values: np.ndarray) -> "Intensity":
        """Fit the window to values from around the annotations, with more contrast where most of them lie."""
        low, high = np.percentile(nearby_values, [0.5, 99.5])
        values = np.linspace(low, max(high, low + 1), 257)
        density = np.histogram(nearby_values, values)[0].astype(float)
        # The median filter drops the spikes that clipped or padded scans have at one value.
        density = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(density, 4, "reflect"), 9), axis=1)
        slope = np.sqrt(density / max(density.mean(), 1e-9)) + 0.25
        curve = np.r_[0, np.cumsum(slope)] / slope.sum()
        return cls(np.interp(np.linspace(0, 1, 33), curve, values))

    def table(self, volume: Volume) -> tuple[float, float, np.ndarray]:
        """The lowest and highest value told apart, and the output at `LEVELS` even steps between them."""
        if self.knots is None:
            knots = _own_range(self.values(volume), self.own_percentiles, self.own_headroom)
        else:
            knots = self.knots + (self.usual.offset(self.values(volume)) if self.usual else 0)
        steps = np.linspace(knots[0], knots[-1], LEVELS)
        return float(knots[0]), float(knots[-1]), np.interp(steps, knots, np.linspace(0, 1, len(knots)))

    def values(self, volume: Volume) -> np.ndarray:
        """Those of the `survey` that show the subject, in rising order."""
        voxels = _thinned(volume)
        values = _finite(voxels)
        values = np.sort(values if self.usual is None else unpadded(values, self.modality))
        if self.usual is None or self.knots is not None or values[0] == values[-1]:
            return values
        return self.usual.without_strays(voxels, values)[0]

    def stray_level(self, volume: Volume, low: float, high: float) -> float:
        """The value above which voxels are a stray object's, to be hidden; else infinite. `table` gives the range."""
        if not (self.usual and self.hides_strays):
            return np.inf
        least = np.float64(low + _GLARING * (high - low))
        if np.mean(_strided(volume) > least) < _GLARING_SHARE:
            return np.inf
        voxels = _thinned(volume)
        values = np.sort(unpadded(_finite(voxels), self.modality))
        begins = values[0] + self.usual.without_strays(voxels - values[0], values - values[0])[1]
        return float(max(begins, least))


def survey(volume: Volume) -> np.ndarray:
    """An even sample of the finite voxel values, the same for any order of the axes."""
    return _finite(_thinned(volume))


def percentiles(rising: np.ndarray, percents: float | Sequence[float]) -> np.ndarray:
    """`np.percentile` of values that are sorted already. Sorting once takes far less time than one call of that."""
    places = np.divide(percents, 100) * (len(rising) - 1)
    before = places.astype(int)
    return rising[before] + (places - before) * (rising[np.minimum(before + 1, len(rising) - 1)] - rising[before])


def looked_up(values: np.ndarray, low: float, high: float, curve: np.ndarray) -> np.ndarray:
    """For each of `values` the nearest entry of `curve`, whose even steps run from `low` to `high`. NaN is `low`."""
    if values.dtype == np.uint8:
        curve = _look_up(np.arange(256, dtype=np.float32), float(low), float(high), curve)
        return _taken(curve, values.ravel()).reshape(values.shape)
    flat = np.array(values, np.float32, order="C").ravel()
    return _look_up(flat, float(low), float(high), curve).reshape(values.shape)


def guess_modality(surveys: Sequence[np.ndarray]) -> Modality:
    """CT if the values of most scans look like Hounsfield units."""
    return "ct" if np.mean([_is_hounsfield(unpadded(values, "ct")) for values in surveys]) > 0.5 else "mr"


def padding(values: np.ndarray, modality: Modality) -> float | None:
    """The one value, such as -2000, that stands for "not scanned": far below air, or an MR's only negative one."""
    lowest = float(values.min())
    if lowest >= 0 or not len(others := values[values > lowest]):
        return None
    second, top = np.percentile(others, [0, 99])
    far_below = lowest < _BELOW_AIR and second - lowest > min(_PADDING_GAP * (top - second), -_AIR / 2)
    return lowest if far_below or (modality == "mr" and 0 <= second < top) else None


def unpadded(values: np.ndarray, modality: Modality) -> np.ndarray:
    value = padding(values, modality)
    return values if value is None else values[values > value]


def _strided(volume: Volume) -> np.ndarray:
    stride = max(1, int((volume.array.size / _SURVEY_VOXELS) ** (1 / 3)))
    return volume.canonical().array[::stride, ::stride, ::stride]


def _thinned(volume: Volume) -> np.ndarray:
    return _strided(volume).astype(np.float64, order="C")


def _finite(voxels: np.ndarray) -> np.ndarray:
    known = np.isfinite(voxels)
    return voxels.ravel() if known.all() else voxels[known] if known.any() else np.zeros(1)


def _is_hounsfield(values: np.ndarray) -> bool:
    """Well below zero, which MR magnitudes are only where a spline has left ripples in a background of zeros."""
    floor, ceiling = np.percentile(values, [1, 99.5])
    faint = max(ceiling / 1000, 0.5)
    ripples = -floor < _DEEPEST_RINGING * ceiling and 3 * np.sum(np.abs(values) <= faint) > np.sum(values < -faint)
    return bool(_LOWEST_HOUNSFIELD <= floor <= -10 and ceiling < 30_000 and not ripples)


def _brighter(rising: np.ndarray) -> np.ndarray:
    """Leaving out the darker voxels makes a percentile independent of how much air is in view."""
    return rising[rising.searchsorted(min(rising.mean(), rising[-1])) :]


def _own_range(rising: np.ndarray, percents: tuple[float, float], headroom: float) -> np.ndarray:
    low, high = percentiles(rising, percents[0]), percentiles(_brighter(rising), percents[1])
    return np.array([low, low + headroom * (high - low) if high > low else low + max(1, abs(low))])


def _profile(rising: np.ndarray) -> np.ndarray:
    (low, high), tissue = _own_range(rising, (0.5, 98), 1), _brighter(rising)
    heights = (percentiles(tissue, _PROFILE_PERCENTILES) - low) / (high - low)
    return np.maximum([*heights, len(tissue) / len(rising)], 1e-4)


def _bright_gaps(values: np.ndarray) -> Iterator[float]:
    """From the top down, a value in each stretch of rising `values` that is almost empty and has many above it."""
    low = percentiles(values, 0.5)
    if not len(higher := values[values.searchsorted(low, "right") :]):
        return
    top, middle = percentiles(higher, (100, 50)) - low
    steps = top / _GAP_RATIO ** (np.arange(1, 4 * np.log(top / middle) / np.log(_GAP_RATIO)) / 4)
    above = len(higher) - higher.searchsorted(low + steps, "right")
    shares = (above[4:] - above[:-4]) / np.minimum(above[:-4], _OBJECT_SHARE * len(values))
    empty = np.flatnonzero(shares < _GAP_SHARE)
    for run in np.split(empty, np.flatnonzero(np.diff(empty) > 1) + 1) if len(empty) else ():
        yield float(low + steps[run[shares[run].argmin()] + 2])


@kernel
def _look_up(values: np.ndarray, low: float, high: float, curve: np.ndarray) -> np.ndarray:
    out, places, last = np.empty(len(values), curve.dtype), np.empty(_RUN, np.int32), len(curve) - 1.0
    scale = last / (high - low)
    for first in range(0, len(values), _RUN):
        own, found = values[first : first + _RUN], out[first : first + _RUN]
        for n in range(len(own)):
            place = (own[n] - low) * scale
            places[n] = np.int32((min(place, last) if place > 0 else 0.0) + 0.5)
        for n in range(len(own)):
            found[n] = curve[np.uint32(places[n])]
    return out


@kernel
def _taken(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`table.take(places)`, which would first widen each byte to eight."""
    out = np.empty(len(places), table.dtype)
    for n in range(len(places)):
        out[n] = table[places[n]]
    return out
