"""What a network sees of a scan: patterns of samples at several scales, disturbed at random during training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from anatomark.compiled import kernel
from anatomark.geometry import Grid, Scan
from anatomark.geometry.transforms import random_rotations
from anatomark.learning.network import Supply
from anatomark.parts import stored

Example = TypeVar("Example")

_CASES_A_POOL = 24
_NOISE = np.random.default_rng(0).standard_normal(1 << 15, np.float32)
TUNE = dict(gain=0.15, noise=0.04, shake=0.25, bend=0.4)


@stored("probe")
@dataclass(frozen=True, eq=False)
class Probe:
    """`patterns[n]` (points, 3) is read with `steps[n]` mm to the unit, from fine to coarse.

    Beyond the scan's edge the last voxels continue, or the value is `outside`.
    """

    patterns: tuple[np.ndarray, ...]
    steps: tuple[float, ...]
    outside: float | None = None

    def read(
        self,
        scan: Scan,
        centres: np.ndarray,
        frames: np.ndarray,
        extra: np.ndarray | None = None,
        shaker: "Shaker | None" = None,
        tones: int = 0,
    ) -> np.ndarray:
        """(n, features) float32: the samples around each centre, then the columns of `extra`.

        The first `tones` of those are intensities too, and are disturbed with the samples.
        """
        width = sum(map(len, self.patterns))
        features = np.empty((len(centres), width + (0 if extra is None else extra.shape[1])), np.float32)
        column = 0
        for scale, (pattern, step) in enumerate(zip(self.patterns, self.steps, strict=True)):
            at, view, coarsest = centres, None, step
            if shaker:
                # Coarse scales slip against the finest, so that one subject's surroundings cannot be memorised.
                at = centres + shaker.rng.normal(0, TUNE["shake"] * (step - self.steps[0]), centres.shape)
                view, coarsest = shaker.view, max(step, shaker.blur * scan.voxel)
            scan.sample(
                at,
                frames,
                pattern * (step / coarsest),
                coarsest,
                outside=self.outside,
                view=view,
                out=features,
                column=column,
            )
            column += len(pattern)
        if extra is not None:
            features[:, width:] = extra
        if shaker:
            shaker.recolour(features, width + tones)
        return features


class Shaker:
    """The random disturbances of one scan's samples: its view, its sharpness and its contrast.

    With the chance `crop`, the view loses part of one axis, down to `keep` of it.
    """

    def __init__(self, rng: np.random.Generator, scan: Scan, *, crop: float = 0.0, keep: float = 0.3) -> None:
        self.rng = rng
        self.blur = 2.0 if rng.random() < 0.12 else 0.0
        self.view = np.array([[0.0] * 3, [1.0] * 3])
        if rng.random() < crop:
            length = rng.uniform(keep, 1)
            start = np.clip(rng.uniform(-0.2, 1.2 - length), 0, 1 - length)
            self.view[:, rng.choice(3, p=[0.6, 0.2, 0.2])] = start, start + length
        bounds = np.round(self.view * scan.grid.shape).astype(int)
        self.grid: Grid = scan.grid.cropped(tuple(slice(min(a, b - 1), b) for a, b in np.maximum(bounds, [[0], [1]]).T))

    def frames(self, count: int, degrees: float | np.ndarray, stretch: float) -> np.ndarray:
        """(count, 3, 3) near the identity: turned, scaled and sheared."""
        strain = self.rng.normal(0, stretch / 2, (count, 3, 3)) + np.eye(3) * np.exp(
            self.rng.normal(0, stretch, (count, 1, 1))
        )
        return random_rotations(self.rng, count, degrees) @ strain

    def recolour(self, features: np.ndarray, width: int) -> None:
        draws = self.rng.standard_normal((len(features), 4))
        curves = draws * [TUNE["gain"], TUNE["bend"], TUNE["gain"] / 5, TUNE["noise"]]
        curves[:, 0] = np.exp(curves[:, 0])
        _recolour(
            features, width, curves.astype(np.float32), _NOISE, self.rng.integers(0, len(_NOISE) - width, len(features))
        )


def supply_from(
    examples: Sequence[Example], draw: Callable[[Example, int], tuple[np.ndarray, np.ndarray]], rng: np.random.Generator
) -> Supply:
    """Pools of samples that `draw(example, count)` makes, with the examples taking turns."""
    queue: list[int] = []

    def supply(count: int) -> tuple[np.ndarray, np.ndarray]:
        while len(queue) < _CASES_A_POOL:
            queue.extend(rng.permutation(len(examples)))
        parts = [draw(examples[queue.pop(0)], -(-count // _CASES_A_POOL)) for _ in range(_CASES_A_POOL)]
        features, targets = zip(*parts, strict=True)
        return np.concatenate(features), np.concatenate(targets, dtype=np.float32)

    return supply


def waves(positions: np.ndarray) -> np.ndarray:
    """(n, 27) features that let a network tell apart positions of about unit spread."""
    directions = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [1, -1, 1], [1, 1, -1]]) / np.sqrt(
        [[1]] * 3 + [[3]] * 3
    )
    phases = (positions @ np.r_[2 * directions, 4 * directions].T).astype(np.float32)
    return np.hstack([0.4 * positions, 0.3 * np.sin(phases), 0.3 * np.cos(phases)], dtype=np.float32)


@kernel
def _recolour(features: np.ndarray, width: int, curves: np.ndarray, noise: np.ndarray, starts: np.ndarray) -> None:
    zero, one = np.float32(0), np.float32(1)
    for n in range(len(features)):
        gain, bend, offset, spread = curves[n, 0], curves[n, 1], curves[n, 2], curves[n, 3]
        row, grain = features[n], noise[starts[n] :]
        for m in range(width):
            x = row[m]
            changed = min(max(gain * (x + bend * x * (one - x)) + offset + spread * grain[m], zero), one)
            row[m] = changed if x >= 0 else x
