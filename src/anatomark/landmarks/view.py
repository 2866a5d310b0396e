"""A whole scan in the anatomy's frame, prepared for matching templates at every place in it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np
from scipy import fft, ndimage

from anatomark.geometry import Grid, Scan
from anatomark.geometry.sampling import box_pattern
from anatomark.runtime.errors import AnatomarkError

SIDE = 9
TEMPLATE = box_pattern(SIDE, SIDE, SIDE)
_MOST_PLACES = 2**25
# Patches are scaled to unit length as if noise of this deviation were in them, so that flat ones match nothing.
_NOISE = 0.02


@dataclass(frozen=True, eq=False)
class View:
    """A scan with the anatomy's axes (the columns of `rotation`), to be searched every `step` mm.

    What all detectors need of it is worked out once, on first use.
    """

    scan: Scan
    rotation: np.ndarray
    step: float

    @cached_property
    def grid(self) -> Grid:
        """Holds the scan and half a template more, in a shape that suits the FFT."""
        tight = Grid.around(self.scan.grid.corners, self.step, margin=SIDE // 2 * self.step, rotation=self.rotation)
        if prod(tight.shape) > _MOST_PLACES:
            raise AnatomarkError(
                f"the scan is too large to search every {self.step:.2g} mm; check its voxel size, or crop it"
            )
        return Grid(tuple(fft.next_fast_len(n, real=True) for n in tight.shape), tight.index_to_world)

    @cached_property
    def _prepared(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The spectrum; the flat indices of the places in the field of view; and 1 / the length of their patches."""
        values = self.scan.resample(self.grid).array
        plane, along = self.grid.cropped((slice(1), slice(None), slice(None))).points(), self.grid.axes[:, 0]
        inside = np.flatnonzero([self.scan.grid.depth(plane + i * along) >= -self.step / 2 for i in range(len(values))])
        mean, square = (ndimage.uniform_filter(power, SIDE).ravel()[inside] for power in (values, values**2))
        return fft.rfftn(values), inside, _inverse_length(square - mean**2)

    def patches(self, centres: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """(n, SIDE^3) normalised patches; `frames` (n, 3, 3) or (3, 3) are their axes in the world."""
        return normalised(self.scan.sample(centres, frames, TEMPLATE, self.step))

    def correlate(self, template: np.ndarray) -> np.ndarray:
        """The product of a zero-mean `template` (SIDE^3,) with the normalised patch at each place in view."""
        spectrum, inside, gains = self._prepared
        i, j, k = (_fourier(n) for n in self.grid.shape)
        response = i @ (j @ template.reshape(SIDE, SIDE, SIDE) @ k[: spectrum.shape[2]].T).reshape(SIDE, -1)
        response *= spectrum.reshape(response.shape)
        return fft.irfftn(response.reshape(spectrum.shape), self.grid.shape, overwrite_x=True).ravel()[inside] * gains

    def minima(self, costs: np.ndarray, count: int) -> np.ndarray:
        """World positions (at most `count`, 3) of the lowest local minima of `costs`, laid out as by `correlate`.

        A minimum is lower than its six neighbours, so that a slanting valley gives candidates all along it.
        """
        places, shape = self._prepared[1], self.grid.shape
        volume = np.full(prod(shape), np.inf, np.float32)
        volume[places] = costs
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        for stride in strides:
            here = volume[places]
            places = places[(here < volume[places - stride]) & (here <= volume[places + stride])]
        places = places[np.argsort(volume[places], kind="stable")[:count]]
        # The vertex of the parabola through a minimum and its neighbours, unless one of them is out of view.
        before, after = (volume[places[:, None] + sign * strides] - volume[places, None] for sign in (-1, 1))
        with np.errstate(invalid="ignore"):
            shifts = np.nan_to_num((before - after) / (before + after) / 2)
        return self.grid.to_world(np.column_stack(np.unravel_index(places, shape)) + shifts)


def normalised(patches: np.ndarray) -> np.ndarray:
    """The rows of `patches` (n, SIDE^3) with zero mean and nearly unit length."""
    centred = patches - patches.mean(axis=1, keepdims=True)
    return centred * _inverse_length(np.einsum("nm,nm->n", centred, centred) / SIDE**3)[:, None]


def _inverse_length(variances: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(SIDE**3 * (variances + _NOISE**2))


@lru_cache
def _fourier(size: int) -> np.ndarray:
    """(size, SIDE): the conjugate Fourier transform of a centred template, padded to `size`."""
    return np.exp(2j * np.pi * np.outer(np.arange(size), np.arange(SIDE) - SIDE // 2) / size).astype(np.complex64)
