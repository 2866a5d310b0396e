"""Making tens of scans look like thousands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Strengths:
    """How far each effect of an `Augmentation` goes. Spreads are standard deviations, on intensities from 0 to 1."""

    blur_chance: float = 0.12  # of sampling at two voxels, as if from thick slices
    warp_waves: int = 8  # enough for a smooth field with no favoured direction
    warp_strain: float = 0.15  # typical; about how much organs differ in form
    slip: float = 0.25  # of a step, between coarse scales and the finest
    spliced: float = 0.6  # the share of samples that are partly another's
    log_gain_spread: float = 0.12  # scanners and contrast agents change brightness
    log_bend_spread: float = 0.55  # and the contrast of dark against bright tissue
    offset_spread: float = 0.02  # the level of the background
    noise_spread: float = 0.025  # dose and coil
    twist_spread: float = 1.0  # an S-shaped curve, which changes the contrast of middle intensities

    @property
    def contrast_spreads(self) -> tuple[float, ...]:
        return self.log_gain_spread, self.log_bend_spread, self.offset_spread, self.noise_spread, self.twist_spread


class Augmentation:
    """The random disturbances of one scan's samples: its view, shape, sharpness and contrast.

    Warps have wavelengths of a few times `size` mm. With the chance `crop`, the view loses part of one axis, down to
    `keep` of it; `grid` is what is left.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        scan: Scan,
        size: float,
        *,
        crop: float,
        keep: float = 0.3,
        splice: bool = True,
        strengths: Strengths = Strengths(),
    ) -> None:
        self.rng, self._splices, self._strengths, waves = rng, splice, strengths, strengths.warp_waves
        self.blur = 2 * scan.voxel if rng.random() < strengths.blur_chance else 0.0
        self.view = np.array([[0.0] * 3, [1.0] * 3])
        if rng.random() < crop:
            length = rng.uniform(keep, 1)
            start = np.clip(rng.uniform(-0.2, 1.2 - length), 0, 1 - length)
            self.view[:, rng.choice(3, p=[0.6, 0.2, 0.2])] = start, start + length
        bounds = np.maximum(np.round(self.view * scan.grid.shape).astype(int), [[0], [1]])
        self.grid = scan.grid.cropped(tuple(slice(min(a, b - 1), b) for a, b in bounds.T))
        frequencies = rng.uniform(1, 3, waves) / size
        self._waves = unit(rng.standard_normal((waves, 3))).T * frequencies
        self._phases = rng.uniform(0, 2 * np.pi, waves)
        self._heights = rng.normal(0, strengths.warp_strain / np.sqrt(waves), (waves, 3)) / frequencies[:, None]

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
        return self.rng.normal(centres, self._strengths.slip * step) if step else centres

    def recolour(self, features: np.ndarray, offsets: np.ndarray, quartiles: int) -> None:
        """Change the contrast of each row's samples, taken at `offsets`, and of the `quartiles` columns after them."""
        count, width = len(features), len(offsets) + quartiles
        radius = np.linalg.norm(offsets, axis=1).max()
        depths = np.where(
            self.rng.random(count) < self._strengths.spliced * self._splices,
            radius * self.rng.uniform(0.1, 0.6, count),
            2 * radius,
        )
        planes = unit(self.rng.standard_normal((count, 3))) / depths[:, None]
        _splice(features, np.ascontiguousarray(offsets.T, dtype=np.float32), planes.astype(np.float32))
        curves = self.rng.normal(0, self._strengths.contrast_spreads, (count, 5))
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
