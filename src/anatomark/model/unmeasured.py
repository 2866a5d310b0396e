"""Doubts about results that lie on voxels without a value."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from anatomark.geometry import LabelMap, Volume
from anatomark.geometry.gaps import near_gaps
from anatomark.geometry.raster import bounding_box
from anatomark.geometry.volume import channels_of
from anatomark.model.doubts import Doubt
from anatomark.model.pipeline import Verdict


def unmeasured(
    volume: Volume,
    verdict: Verdict,
    labels: LabelMap | None,
    landmarks: Sequence[str],
    structures: Mapping[int, str],
    reach: float,
) -> Iterator[Doubt]:
    """For each landmark with NaN or infinite voxels within its radius, and each mask with some within `reach` mm."""
    channels, grid = [each for each in channels_of(volume) if each.array.dtype.kind == "f"], volume.grid
    if not channels:
        return
    for n in np.flatnonzero(verdict.present).tolist():
        around = verdict.placement.positions[n] + max(verdict.radii[n], reach) * np.r_[np.eye(3), -np.eye(3)]
        if near_gaps(channels, bounding_box(grid, around), 0).any():
            yield Doubt.of("voxels without values", None, 0, landmark=landmarks[n])
    for label, segment in verdict.segments.items():
        box = bounding_box(grid, segment.hull, int(np.ceil(reach / grid.spacing.min())))
        near = near_gaps(channels, box, reach)
        if labels is not None and near.any() and (near & labels.mask(label)[box]).any():
            yield Doubt.of("voxels without values", None, 0, structure=structures[label])
