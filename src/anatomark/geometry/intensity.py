"""Bringing scanner values to the range 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from anatomark.geometry.volume import Volume
from anatomark.runtime.registry import stored

Modality = Literal["ct", "mr"]
LEVELS = 4096
_SURVEY_VOXELS = 200_000
_LOWEST_HOUNSFIELD = -4000


@stored("intensity")
@dataclass(frozen=True, eq=False)
class Intensity:
    """A rising curve from scanner values to 0..1.

    For CT, `knots` are the values that map to even steps of the output. For MR it is None, and each scan is scaled
    by its own range.
    """

    knots: np.ndarray | None = None
    own_percentiles: tuple[float, float] = (0.5, 98)  # of an MR scan's range, so that a few voxels do not set it
    own_headroom: float = 1.25  # keeps some contrast among the brightest tissues

    @property
    def modality(self) -> Modality:
        return "mr" if self.knots is None else "ct"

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
        knots = (
            _own_range(survey(volume), self.own_percentiles, self.own_headroom) if self.knots is None else self.knots
        )
        steps = np.linspace(knots[0], knots[-1], LEVELS)
        return float(knots[0]), float(knots[-1]), np.interp(steps, knots, np.linspace(0, 1, len(knots)))


def survey(volume: Volume) -> np.ndarray:
    """An even sample of the finite voxel values, the same for any order of the axes."""
    stride = max(1, int((volume.array.size / _SURVEY_VOXELS) ** (1 / 3)))
    values = volume.canonical().array[::stride, ::stride, ::stride].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    return values if len(values) else np.zeros(1)


def guess_modality(surveys: Sequence[np.ndarray]) -> Modality:
    """CT if the values look like Hounsfield units: well below zero in most scans, which MR magnitudes never are."""
    floors, ceilings = np.array([np.percentile(_unpadded(values), [1, 99.5]) for values in surveys]).T
    hounsfield = (floors <= -10) & (floors >= _LOWEST_HOUNSFIELD) & (ceilings < 30_000)
    return "ct" if hounsfield.mean() > 0.5 else "mr"


def _unpadded(values: np.ndarray) -> np.ndarray:
    """Without the one very low value, such as -32768, that some scanners write outside the reconstructed circle."""
    lowest = values.min()
    return values[values > lowest] if lowest < min(_LOWEST_HOUNSFIELD, values.max()) else values


def _own_range(values: np.ndarray, percentiles: tuple[float, float], headroom: float) -> np.ndarray:
    low = np.percentile(values, percentiles[0])
    # Leaving out the darker voxels makes the top independent of how much air is in view.
    high = np.percentile(values[values >= min(values.mean(), values.max())], percentiles[1])
    return np.array([low, low + headroom * (high - low) if high > low else low + max(1, abs(low))])
