"""Symmetric diffeomorphic demons (Hanaoka et al. 2012, algorithm 1)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from anatomark.registration.fields import add_to, derivative, exponential, pull, squared_divergence
from anatomark.registration.separable import Matrices, Shape, apply, resizing
from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import single_threaded

PUBLISHED: Mapping[str, Any] = MappingProxyType(
    {"iterations": (30,), "field_step": 1, "sigma_diffusion": 1.0, "sigma_fluid": 1.0, "sigma_x": 2.0}
)
"""Options that give the algorithm as published: no pyramid, and a velocity at every voxel. The sigmas are ours."""

LONGEST_AXIS = 1024
_MOST_VOXELS = 2**28
_SHORTEST_AXIS = 3
# Keeps rounding errors in flat regions from acting as forces; images run from 0 to 1.
_FLAT = 1e-6


@dataclass(frozen=True, eq=False)
class Registration:
    """Two images deformed to meet half way, in their own intensities.

    `a_halfway[x]` is `a[x + a_displacement[:, x]]`, and likewise for b. The displacements, (3, i, j, k) in voxels, are
    the smoothed exp(-v) and exp(v), and so invert each other. `distance` is their squared divergence, summed over
    both and over all voxels: zero when no volume changes.
    """

    a_halfway: np.ndarray
    b_halfway: np.ndarray
    a_displacement: np.ndarray
    b_displacement: np.ndarray
    distance: float

    @property
    def midway(self) -> np.ndarray:
        return self.a_halfway / 2 + self.b_halfway / 2


class _Level(NamedTuple):
    """One level of the pyramid. Fields are in voxels of the input at every level; the spacings convert them."""

    image_spacing: np.ndarray
    field_spacing: np.ndarray
    input_to_image: Matrices
    previous_to_field: Matrices
    diffuse_to_image: Matrices
    image_to_field: Matrices
    fluid: Matrices


@single_threaded()
def symmetric_demons(
    a: np.ndarray,
    b: np.ndarray,
    *,
    iterations: Sequence[int] = (10, 14, 7),
    field_step: int = 2,
    sigma_diffusion: float = 0.5,
    sigma_fluid: float = 0.8,
    sigma_x: float = 1.0,
) -> Registration:
    """Deform two (i, j, k) arrays of one shape and one intensity scale towards each other.

    `iterations` has a count for each level of a pyramid, coarsest first; the last level is the input itself.
    The velocity is held at every `field_step`-th voxel. The sigmas are in voxels of the level: `sigma_diffusion`
    smooths the two displacements, `sigma_fluid` the velocity, and no update is longer than `sigma_x / 4`.
    `symmetric_demons(a, b, **PUBLISHED)` is the algorithm as published. Swapping the images swaps the results.

    >>> radius = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)
    >>> fit = symmetric_demons(np.tanh(5 - radius), np.tanh(9 - radius))
    >>> round(float(radius[fit.midway > 0].max()))
    7
    """
    if not len(iterations) or min(iterations) < 0 or field_step < 1:
        raise AnatomarkError("registration needs at least one level, no negative iterations and a field_step from 1")
    if not (0 <= sigma_diffusion <= LONGEST_AXIS and 0 <= sigma_fluid <= LONGEST_AXIS and 0 < sigma_x <= LONGEST_AXIS):
        raise AnatomarkError(f"the sigmas must be from 0 to {LONGEST_AXIS} voxels, and sigma_x above 0")
    images, low, span = _scaled(np.asarray(a), np.asarray(b))
    levels = _pyramid(images.shape[1:], len(iterations), field_step, sigma_diffusion, sigma_fluid)
    velocity = np.zeros((3, 1, 1, 1), np.float32)
    for level, count in zip(levels, iterations, strict=True):
        velocity = _iterate(images, velocity, level, int(count), float(sigma_x))
    a_halfway, b_halfway, backward, forward = _meet(images, velocity, levels[-1])
    distance = squared_divergence(backward) + squared_divergence(forward)
    return Registration(a_halfway[0] * span + low, b_halfway[0] * span + low, backward, forward, distance)


def _scaled(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.floating, np.floating]:
    """Both images as (2, i, j, k) float32 from 0 to 1, and the offset and factor that undo this."""
    if a.shape != b.shape or a.ndim != 3 or not a.size:
        raise AnatomarkError(f"registration needs two 3D arrays of one shape, not {a.shape} and {b.shape}")
    if max(a.shape) > LONGEST_AXIS or a.size > _MOST_VOXELS:
        raise AnatomarkError(f"arrays of {a.shape} are too large to register; crop or shrink them")
    if a.dtype.kind not in "buif" or b.dtype.kind not in "buif":
        raise AnatomarkError(f"registration needs real numbers, not {a.dtype} and {b.dtype}")
    images = np.array([a, b], np.result_type(a, b, np.float32), order="C")
    low, high = images.min(), images.max()
    if not np.isfinite(high - low):
        raise AnatomarkError("an image to register holds NaN or infinite values; replace them first")
    span = high - low if high > low else images.dtype.type(1)
    return ((images - low) / span).astype(np.float32, copy=False), low, span


@lru_cache(maxsize=8)
def _pyramid(shape: Shape, depth: int, field_step: int, diffusion: float, fluid: float) -> tuple[_Level, ...]:
    def shrunk(factor: int) -> Shape:
        return tuple(max(-(-n // factor), min(n, _SHORTEST_AXIS)) for n in shape)

    levels = []
    previous: Shape = (1, 1, 1)
    for halvings in reversed(range(depth)):
        image, field = shrunk(2**halvings), shrunk(2**halvings * field_step)
        levels.append(
            _Level(
                image_spacing=np.divide(shape, image, dtype=np.float32),
                field_spacing=np.divide(shape, field, dtype=np.float32),
                input_to_image=resizing(shape, image),
                previous_to_field=resizing(previous, field),
                diffuse_to_image=resizing(field, image, diffusion / field_step),
                image_to_field=resizing(image, field),
                fluid=resizing(field, field, fluid / field_step),
            )
        )
        previous = field
    return tuple(levels)


@kernel
def _iterate(inputs: np.ndarray, previous: np.ndarray, level: _Level, count: int, sigma_x: float) -> np.ndarray:
    images, velocity = apply(inputs, level.input_to_image), apply(previous, level.previous_to_field)
    for _ in range(count):
        a, b, _backward, _forward = _meet(images, velocity, level)
        update = _forces(a[0], b[0], level.image_spacing, sigma_x)
        add_to(velocity.ravel(), apply(update, level.image_to_field).ravel(), 1.0)
        velocity = apply(velocity, level.fluid)
    return velocity


@kernel
def _meet(images: np.ndarray, velocity: np.ndarray, level: _Level) -> tuple[np.ndarray, ...]:
    """Steps 2 and 3: both images at the half way point, and the displacements that take them there."""
    half_voxel = 0.5 * max(level.image_spacing[0], level.image_spacing[1], level.image_spacing[2])
    backward = apply(exponential(velocity, -1.0, level.field_spacing, half_voxel), level.diffuse_to_image)
    forward = apply(exponential(velocity, 1.0, level.field_spacing, half_voxel), level.diffuse_to_image)
    a, b = pull(images[:1], backward, level.image_spacing), pull(images[1:], forward, level.image_spacing)
    return a, b, backward, forward


@kernel
def _forces(a: np.ndarray, b: np.ndarray, spacing: np.ndarray, sigma_x: float) -> np.ndarray:
    """Step 4: d J / (2 (|J|^2 + d^2 / sigma_x^2)), with d the difference and J the mean gradient."""
    first, second, mean = a.ravel(), b.ravel(), np.empty(a.size, np.float32)
    for n in range(len(mean)):
        mean[n] = np.float32(0.5) * (first[n] + second[n])
    midway = mean.reshape(a.shape)
    slopes = (derivative(midway, 0).ravel(), derivative(midway, 1).ravel(), derivative(midway, 2).ravel())
    x, y, z = slopes
    damping, gain = np.float32(1 / sigma_x**2), np.empty(a.size, np.float32)
    for n in range(len(gain)):
        d = first[n] - second[n]
        gain[n] = np.float32(0.5) * d / (x[n] * x[n] + y[n] * y[n] + z[n] * z[n] + damping * d * d + np.float32(_FLAT))
    out = np.empty((3, *a.shape), np.float32)
    for axis in range(3):
        update, slope, scale = out[axis].ravel(), slopes[axis], spacing[axis]
        for n in range(len(gain)):
            update[n] = scale * gain[n] * slope[n]
    return out
