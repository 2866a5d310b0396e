"""Voxels that hold no measurement: padding around a scan, and NaN."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage

from anatomark.geometry.intensity import Intensity, padding, survey
from anatomark.geometry.raster import box_of
from anatomark.geometry.volume import Volume

_LEAST_KNOWN = 0.1  # the share of a window that must have values before their mean fills its middle


def scanned_box(channels: Sequence[Volume], intensities: Sequence[Intensity]) -> tuple[slice, ...]:
    """The box outside of which every channel is padding or NaN. That is out of view, and not a dark part of the body.

    A model that does not know its usual values was trained on whole scans, padding included.
    """
    whole, scanned = (slice(None),) * 3, np.zeros((), bool)
    for channel, intensity in zip(channels, intensities, strict=True):
        if intensity.usual is None:
            return whole
        value = padding(survey(channel), intensity.modality) if channel.array.dtype.kind != "u" else None
        if value is None and not _has_nan(channel.array):
            return whole
        scanned = scanned | (channel.array > (-np.inf if value is None else value))
    return box_of(scanned) if scanned.any() else whole


def filled(volume: Volume, low: float, high: float) -> Volume:
    """With each patch of NaN filled from its rim inwards, by means of the values clipped to `low` and `high`.

    NaN that reaches a corner of the volume is background, as programs that mask a scan write it, and stays.
    """
    if not _has_nan(volume.array):
        return volume
    array, spacing = np.clip(volume.array.astype(np.float32), np.float32(low), np.float32(high)), volume.grid.spacing
    holes = _patches(np.isnan(array))
    reach = spacing.min()
    while holes.any() and reach < 2 * (spacing * array.shape).max():
        half = np.minimum(np.rint(reach / spacing), array.shape).astype(int)
        box = box_of(holes, half)
        array_part, known = array[box], ~np.isnan(array[box])
        shares = ndimage.uniform_filter(known.astype(np.float32), 2 * half + 1)
        means = ndimage.uniform_filter(np.where(known, array_part, 0), 2 * half + 1)
        reached = holes[box] & (shares > _LEAST_KNOWN)
        array_part[reached] = means[reached] / shares[reached]
        holes[box] &= ~reached
        reach *= 2
    return Volume(array, volume.grid)


def near_gaps(channels: Sequence[Volume], box: tuple[slice, ...], reach: float) -> np.ndarray:
    """For the voxels in `box`: whether one of them that is NaN or infinite lies within `reach` mm along each axis."""
    gaps = np.any([~np.isfinite(channel.array[box]) for channel in channels], axis=0)
    half = np.rint(reach / channels[0].grid.spacing).astype(int)
    return ndimage.maximum_filter(gaps, 2 * half + 1) if gaps.any() else gaps


def _has_nan(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool(np.isnan(array.min()))


def _patches(missing: np.ndarray) -> np.ndarray:
    corners = tuple(np.transpose(list(product((0, -1), repeat=3))))
    if not missing[corners].any():
        return missing
    parts, count = ndimage.label(missing)
    inner = np.ones(count + 1, bool)
    inner[[0, *parts[corners]]] = False
    return inner[parts]
