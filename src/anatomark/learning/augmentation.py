"""Making tens of scans look like thousands."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from anatomark.geometry import Scan
from anatomark.geometry.mesh import unit
from anatomark.geometry.transforms import random_rotations
from anatomark.learning.network import Supply
from anatomark.runtime.compiled import kernel

Example = TypeVar("Example")

_CASES_A_POOL = 24
_NOISE = np.random.default_rng(0).standard_normal(1 << 15, np.float32)
_WAVES = 8
_WARP = 0.15  # typical strain
_SLIP = 0.25  # of a step
_SPLICED = 0.6  # of the samples
_CONTRAST = (0.12, 0.55, 0.02, 0.025, 1.0)  # standard deviations of the log gain, log bend, offset, noise and twist


class Augmentation:
    """The random disturbances of one scan's samples: its view, shape, sharpness and contrast.

    Warps have wavelengths of a few times `size` mm. With the chance `crop`, the view loses part of one axis, down to
    `keep` of it; `grid` is what is left.
    """

    def __init__(
        self, rng: np.random.Generator, scan: Scan, size: float, *, crop: float, keep: float = 0.3, splice: bool = True
    ) -> None:
        self.rng, self._splices = rng, splice
        self.blur = 2 * scan.voxel if rng.random() < 0.12 else 0.0
        self.view = np.array([[0.0] * 3, [1.0] * 3])
        if rng.random() < crop:
            length = rng.uniform(keep, 1)
            start = np.clip(rng.uniform(-0.2, 1.2 - length), 0, 1 - length)
            self.view[:, rng.choice(3, p=[0.6, 0.2, 0.2])] = start, start + length
        bounds = np.maximum(np.round(self.view * scan.grid.shape).astype(int), [[0], [1]])
        self.grid = scan.grid.cropped(tuple(slice(min(a, b - 1), b) for a, b in bounds.T))
        frequencies = rng.uniform(1, 3, _WAVES) / size
        self._waves = unit(rng.standard_normal((_WAVES, 3))).T * frequencies
        self._phases = rng.uniform(0, 2 * np.pi, _WAVES)
        self._heights = rng.normal(0, _WARP / np.sqrt(_WAVES), (_WAVES, 3)) / frequencies[:, None]

    def anywhere(self, count: int) -> np.ndarray:
        """(count, 3) points spread evenly over what is left of the view."""
        return self.grid.to_world(self.rng.random((count, 3)) * self.grid.shape - 0.5)

    def frames(self, count: int, degrees: float | np.ndarray, stretch: float) -> np.ndarray:
        """(count, 3, 3) near the identity: turned, scaled and sheared."""
        scales = np.exp(self.rng.normal(0, stretch, (count, 1, 1)))
        return random_rotations(self.rng, count, degrees) @ (
            self.rng.normal(0, stretch / 2, (count, 3, 3)) + scales * np.eye(3)
        )

    def warped(self, offsets: np.ndarray) -> np.ndarray:
        """Where offsets (..., 3) from a probe's centre, in mm, really sample the scan."""
        return (
            offsets
            + (np.sin((offsets @ self._waves + self._phases).astype(np.float32)) - np.sin(self._phases)) @ self._heights
        )

    def unwarped(self, offsets: np.ndarray) -> np.ndarray:
        """Where the probe sees what lies at `offsets`."""
        seen = offsets
        for _ in range(3):
            seen = seen + offsets - self.warped(seen)
        return seen

    def slipped(self, centres: np.ndarray, step: float) -> np.ndarray:
        """Coarse scales slip against the finest, so that one subject's surroundings cannot be memorised."""
        return self.rng.normal(centres, _SLIP * step) if step else centres

    def recolour(self, features: np.ndarray, offsets: np.ndarray, quartiles: int) -> None:
        """Change the contrast of each row's samples, taken at `offsets`, and of the `quartiles` columns after them."""
        count, width = len(features), len(offsets) + quartiles
        radius = np.linalg.norm(offsets, axis=1).max()
        depths = np.where(
            self.rng.random(count) < _SPLICED * self._splices,
            radius * self.rng.uniform(0.1, 0.6, count),
            2 * radius,
        )
        planes = unit(self.rng.standard_normal((count, 3))) / depths[:, None]
        _splice(features, np.ascontiguousarray(offsets.T, dtype=np.float32), planes.astype(np.float32))
        curves = self.rng.normal(0, _CONTRAST, (count, 5))
        curves[:, :2] = np.exp(curves[:, :2])
        _recolour(features, width, curves.astype(np.float32), _NOISE, self.rng.integers(0, len(_NOISE) - width, count))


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


@kernel
def _recolour(features: np.ndarray, width: int, curves: np.ndarray, noise: np.ndarray, starts: np.ndarray) -> None:
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    for n in range(len(features)):
        gain, bend, offset, spread, twist = curves[n, 0], curves[n, 1], curves[n, 2], curves[n, 3], curves[n, 4]
        row, grain = features[n], noise[starts[n] :]
        for m in range(width):
            x = row[m]
            curved = x + twist * (x - half) * x * (one - x)
            curved = curved / max(curved + bend * (one - curved), np.float32(0.05))
            row[m] = min(max(gain * curved + offset + spread * grain[m], zero), one) if x >= 0 else x


@kernel
def _splice(features: np.ndarray, offsets: np.ndarray, planes: np.ndarray) -> None:
    """Beyond each row's plane, put in the next row's samples, so that no one part of the view is relied on."""
    for n in range(len(features) - 1):
        a, b, c = planes[n, 0], planes[n, 1], planes[n, 2]
        row, donor = features[n], features[n + 1]
        for m in range(offsets.shape[1]):
            row[m] = donor[m] if a * offsets[0, m] + b * offsets[1, m] + c * offsets[2, m] > 1 else row[m]
