"""What a network sees of a scan: patterns of samples at several scales."""

from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Scan
from anatomark.learning.augmentation import Shaker
from anatomark.parts import stored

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
        shaker: Shaker | None = None,
        tones: int = 0,
    ) -> np.ndarray:
        """(n, features) float32: the samples around each centre, then the columns of `extra`.

        The first `tones` of those are intensities too, which a `shaker` changes along with the samples.
        """
        width = sum(map(len, self.patterns))
        features = np.empty((len(centres), width + (0 if extra is None else extra.shape[1])), np.float32)
        column = 0
        for pattern, step in zip(self.patterns, self.steps, strict=True):
            at, offsets, view = centres, pattern * step, None
            if shaker:
                at, offsets, view = shaker.slipped(centres, step - self.steps[0]), shaker.warped(offsets), shaker.view
                step = max(step, shaker.blur)
            scan.sample(at, frames, offsets / step, step, outside=self.outside, view=view, out=features, column=column)
            column += len(pattern)
        if extra is not None:
            features[:, width:] = extra
        if shaker:
            shaker.recolour(features, self.offsets, tones)
        return features


def waves(positions: np.ndarray) -> np.ndarray:
    """(n, 27) features that let a network tell apart positions of about unit spread."""
    phases = (positions @ np.r_[2 * _DIRECTIONS, 4 * _DIRECTIONS].T).astype(np.float32)
    return np.hstack([0.4 * positions, 0.3 * np.sin(phases), 0.3 * np.cos(phases)], dtype=np.float32)
