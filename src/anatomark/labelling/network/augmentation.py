"""Random changes of a scan's shape and contrast, one effect each. Spreads are standard deviations.

A `boldness` above 1 widens the changes, to stand in for the variety that the cases lack.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from anatomark.geometry.transforms import random_rotations
from anatomark.runtime.compiled import kernel

_UNCHANGED = 0.2  # of the crops keep the scan's own voxels, which are sharper than interpolated ones
_DEGREES, _WIDE_DEGREES, _WIDE_SHARE = 8, 22, 0.15  # about each axis; the wide turns are for scans that lie askew
_IN_PLANE = 3.5  # times those, for thick slices: they turn only about their normal, and are often planned by eye
_SCALE, _SHEAR = 0.12, 0.06
_STRAIN = 0.065  # of each wave
_WAVENUMBERS, _SHADING_WAVENUMBERS = (4, 16), (2, 8)  # radians across the anatomy
_GAIN, _BEND, _OFFSET, _TWIST, _SHADING = 0.15, 0.17, 0.015, 0.28, 0.15
_WITHOUT_COILS = 0.4  # of the gain and the shading, where values have a fixed scale as in CT
_NOISE = 0.03
_OF_BOLDNESS = 0.25  # the power by which curves and noise follow it
_STAIN, _STAINED = 0.22, 0.13  # the spread of a class's value, and the share of crops for each unit of boldness over 1
_SPOTS, _SPOTTED = 3, 0.3  # the most in a crop, and each one's chance
_SPOT_RADII, _SPOT_SPREAD = (2.5, 10), 9  # in finest voxels: their sizes, and their distance from the crop's middle


@dataclass(frozen=True, eq=False)
class Warp:
    """An affine map of a lattice, plus three waves along each axis. Calling it gives an `inputs.Placement`.

    Finest voxel 0 lies at `origin`. `steps` are the voxel's sides in mm, and the columns of `directions` its axes.
    """

    origin: np.ndarray
    directions: np.ndarray
    steps: np.ndarray
    linear: np.ndarray
    wavenumbers: np.ndarray
    phases: np.ndarray
    strains: np.ndarray

    @classmethod
    def random(
        cls, origin: np.ndarray, axes: np.ndarray, size: float, thick: bool, boldness: float, rng: np.random.Generator
    ) -> "Warp":
        """For voxels with these `axes`, in an anatomy of `size` mm. `thick` slices stay where they are."""
        degrees = _WIDE_DEGREES if rng.random() < _WIDE_SHARE else _DEGREES
        turn = random_rotations(rng, 1, degrees)[0]
        stretch, strains = (
            rng.lognormal(0, _SCALE) * np.eye(3) + rng.normal(0, boldness * _SHEAR, (3, 3)),
            rng.normal(0, boldness * _STRAIN, (3, 3, 3)),
        )
        if thick:
            turn = Rotation.from_rotvec([rng.normal(0, _IN_PLANE * degrees), 0, 0], degrees=True).as_matrix()
            stretch[0], strains[..., 0] = (1, 0, 0), 0
        changed, steps = rng.random() > _UNCHANGED / boldness**2, np.linalg.norm(axes, axis=0)
        waves = rng.uniform(*_WAVENUMBERS, (3, 3)) / size, rng.uniform(0, 2 * np.pi, (3, 3)), strains * changed
        return cls(origin, axes / steps, steps, turn @ stretch if changed else np.eye(3), *waves)

    def __call__(self, coordinates: Sequence[np.ndarray]) -> list[np.ndarray]:
        fields = self.steps, self.linear, self.wavenumbers, self.phases, self.strains
        return list(_warped(tuple(coordinates), self.origin, self.directions, *fields))


@kernel
def _warped(
    coordinates: tuple[np.ndarray, ...],
    origin: np.ndarray,
    directions: np.ndarray,
    steps: np.ndarray,
    linear: np.ndarray,
    wavenumbers: np.ndarray,
    phases: np.ndarray,
    strains: np.ndarray,
) -> tuple[np.ndarray, ...]:
    out = np.zeros((len(coordinates[0]), 3)), np.zeros((len(coordinates[1]), 3)), np.zeros((len(coordinates[2]), 3))
    for n in range(3):
        for m, coordinate in enumerate(coordinates[n]):
            along = coordinate * steps[n]
            for a in range(3):
                wave = (np.sin(along * wavenumbers[n, a] + phases[n, a]) - np.sin(phases[n, a])) / wavenumbers[n, a]
                for b in range(3):
                    out[n][m, b] += directions[b, a] * along * linear[a, n] + (origin[b] if n == a == 0 else 0)
                    for c in range(3):
                        out[n][m, b] += directions[b, c] * wave * strains[n, a, c]
    return out


class Recolouring:
    """An `inputs.Recolouring`: for each channel a curve, smooth shading and noise.

    `scaled` marks the channels whose values have a fixed scale, and `size` (3,) is the anatomy's in finest voxels.
    """

    def __init__(self, scaled: np.ndarray, size: np.ndarray, boldness: float, rng: np.random.Generator) -> None:
        channels, share, wider = len(scaled), np.where(scaled, _WITHOUT_COILS, 1), boldness**_OF_BOLDNESS
        curves = rng.normal(0, (_GAIN, wider * _BEND, _OFFSET, wider * _TWIST), (channels, 4))
        self._curves = np.c_[np.exp(share * curves[:, 0]), np.exp(curves[:, 1]), curves[:, 2:]].astype(np.float32)
        self._rng, self._noise = rng, np.abs(rng.normal(0, wider * _NOISE, channels))
        self._heights = share[:, None] * rng.normal(0, _SHADING, (channels, 3))
        self._wavenumbers = rng.uniform(*_SHADING_WAVENUMBERS, (channels, 3)) / size
        self._phases = rng.uniform(0, 2 * np.pi, (channels, 3))

    def __call__(self, channel: int, values: np.ndarray, coordinates: Sequence[np.ndarray]) -> None:
        rows = zip(coordinates, self._heights[channel], self._wavenumbers[channel], self._phases[channel], strict=True)
        shading = [
            (height * np.sin(at * wavenumber + phase)).astype(np.float32) for at, height, wavenumber, phase in rows
        ]
        noise = np.float32(self._noise[channel] / (coordinates[1][1] - coordinates[1][0]))  # coarse voxels average it
        _recolour(values, self._curves[channel], *shading, noise, _grain()[self._rng.integers(1 << 17) :])


class Stains:
    """An `inputs.Recolouring` that makes each structure lighter or darker, as disease or a contrast agent would.

    It gives the true edges away, so most crops go without. `classes` gives those at a lattice of coordinates.
    """

    def __init__(
        self,
        channels: int,
        classes: Callable[[Sequence[np.ndarray]], np.ndarray],
        beyond: int,
        boldness: float,
        rng: np.random.Generator,
    ) -> None:
        self._classes, self._shifts = classes, None
        if rng.random() < _STAINED * (boldness - 1):
            self._shifts = np.pad(rng.normal(0, _STAIN, (channels, beyond - 1)), ((0, 0), (1, 1))).astype(np.float32)

    def __call__(self, channel: int, values: np.ndarray, coordinates: Sequence[np.ndarray]) -> None:
        if self._shifts is not None:
            shifts, finest = self._shifts[channel, self._classes(coordinates)], np.diff(coordinates[1][:2]) == 1
            values += ndimage.uniform_filter(shifts, 3, mode="nearest") if finest else shifts
            np.clip(values, 0, 1, out=values)


class Spots:
    """An `inputs.Recolouring` that covers a few round places with a flat value, as a lesion or an artefact would.

    The labels beneath stay, so the network learns to go by a structure's form where its looks fail.
    """

    def __init__(self, channels: int, steps: np.ndarray, rng: np.random.Generator) -> None:
        count, voxels = rng.binomial(_SPOTS, _SPOTTED), steps[1] / steps
        self._centres = rng.normal(0, _SPOT_SPREAD, (count, 3)) * voxels
        self._radii = rng.uniform(*_SPOT_RADII, (count, 1)) * rng.lognormal(0, 0.25, (count, 3)) * voxels
        self._values, self._opacities = rng.uniform(0, 0.8, (count, channels)), rng.uniform(0.3, 1, count)

    def __call__(self, channel: int, values: np.ndarray, coordinates: Sequence[np.ndarray]) -> None:
        for centre, radii, value, opacity in zip(
            self._centres, self._radii, self._values, self._opacities, strict=True
        ):
            squares = [(((at - centre[n]) / radii[n]) ** 2).astype(np.float32) for n, at in enumerate(coordinates)]
            _cover(values, *squares, np.float32(value[channel]), np.float32(opacity))


@kernel
def _cover(values: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, value: float, opacity: float) -> None:
    for i in range(len(a)):
        for j in range(len(b)):
            for k in range(len(c) if a[i] + b[j] < 1 else 0):
                values[i, j, k] += opacity * min(max(2 * (1 - a[i] - b[j] - c[k]), 0), 1) * (value - values[i, j, k])


@cache
def _grain() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(1 << 18, np.float32)


@kernel
def _recolour(
    values: np.ndarray, curve: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, noise: float, grain: np.ndarray
) -> None:
    gain, bend, offset, twist = curve[0], curve[1], curve[2], curve[3]
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    for i in range(len(a)):
        for j in range(len(b)):
            row, own = values[i, j], grain[(i * len(b) + j) * len(c) % (len(grain) - len(c)) :]
            for k in range(len(row)):
                x = row[k] + twist * (row[k] - half) * row[k] * (one - row[k])
                x /= max(x + bend * (one - x), np.float32(0.05))
                row[k] = min(max(gain * (one + a[i] + b[j] + c[k]) * x + offset + noise * own[k], zero), one)
