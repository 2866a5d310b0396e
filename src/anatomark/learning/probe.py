"""What a network sees of a scan: patterns of samples at several scales."""

from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Scan
from anatomark.learning.augmentation import Augmentation
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored

_DIRECTIONS = np.r_[np.eye(3), np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1]]) / np.sqrt(3)]


@stored("probe")
@dataclass(frozen=True, eq=False)
class Probe:
    """`patterns[n]` (points, 3) is read with `steps[n]` mm to the unit, from fine to coarse.

    Beyond the scan's edge the last voxels continue, or the value is `outside`.
    """

    patterns: tuple[np.ndarray, ...]
    steps: tuple[float, ...]
    outside: float | None = None
    least_likeness_width: float = 0.07  # so that in a uniform structure, noise does not look like something else

    @property
    def offsets(self) -> np.ndarray:
        """(samples, 3) in mm."""
        return np.concatenate([pattern * step for pattern, step in zip(self.patterns, self.steps, strict=True)])

    def read(
        self,
        scan: Scan,
        centres: np.ndarray,
        frames: np.ndarray,
        extra: np.ndarray | None = None,
        quartiles: np.ndarray | None = None,
        augmentation: Augmentation | None = None,
    ) -> np.ndarray:
        """(n, features) float32: the samples around each centre, and the columns of `extra`.

        `quartiles` are those of a structure's intensities. With them, each sample comes a second time, as its
        likeness to that structure: a bump that a perceptron would need several units for at every sample.
        """
        width = sum(map(len, self.patterns))
        known = width if quartiles is None else 2 * width + len(quartiles)
        features = np.empty((len(centres), known + (0 if extra is None else extra.shape[1])), np.float32)
        column = 0
        for pattern, step in zip(self.patterns, self.steps, strict=True):
            at, own, view = centres, pattern, None
            if augmentation:
                at = augmentation.slipped(centres, step - self.steps[0])
                offsets, view = augmentation.warped(pattern * step), augmentation.view
                step = max(step, augmentation.blur)
                own = offsets / step
            scan.sample(at, frames, own, step, outside=self.outside, view=view, out=features, column=column)
            column += len(pattern)
        if quartiles is not None:
            features[:, width : width + len(quartiles)] = quartiles
        if augmentation:
            augmentation.recolour(features, self.offsets, 0 if quartiles is None else len(quartiles))
        if quartiles is not None:
            _liken(features, width, np.float32(self.least_likeness_width))
        if extra is not None:
            features[:, known:] = extra
        return features


@stored("positional-encoding")
@dataclass(frozen=True)
class PositionalEncoding:
    """Features that let a network tell apart positions of about unit spread."""

    frequencies: tuple[float, ...] = (2, 4)  # low, since a fit's vertices slide and only a region can be known
    linear_gain: float = 0.4  # these gains give the features about the spread of a scan's samples
    wave_gain: float = 0.3

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """(n, 3 + 12 * frequencies) float32, for `positions` (n, 3)."""
        phases = (positions @ np.vstack([n * _DIRECTIONS for n in self.frequencies]).T).astype(np.float32)
        waves = self.wave_gain * np.sin(phases), self.wave_gain * np.cos(phases)
        return np.hstack([self.linear_gain * positions, *waves], dtype=np.float32)


@kernel
def _liken(features: np.ndarray, width: int, least: float) -> None:
    half, one = np.float32(0.5), np.float32(1)
    for n in range(len(features)):
        samples, likeness = features[n, :width], features[n, width + 3 : 2 * width + 3]
        middle, sharpness = features[n, width + 1], one / (least + abs(features[n, width + 2] - features[n, width]))
        for m in range(width):
            likeness[m] = half / (one + ((samples[m] - middle) * sharpness) ** 2)
