"""In what a scan plainly differs from the training scans, to explain why a model does not recognise it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Grid, Volume
from anatomark.geometry.intensity import Intensity, UsualValues, guess_modality, survey
from anatomark.geometry.volume import channels_of
from anatomark.runtime.registry import stored

_BEYOND = 1.5  # times the largest size in training, or the smallest over this
_OTHER_TISSUE = 200  # Hounsfield units
_OTHER_PROFILE = 0.5  # scans of one sequence stay below 0.4


@stored("usual-view")
@dataclass(frozen=True)
class UsualView:
    """The least and the most, over the training scans, of the voxel's and the view's three sorted sides in mm."""

    voxels: tuple[tuple[float, ...], ...]
    fields: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, grids: Sequence[Grid]) -> "UsualView":
        def limits(sides: np.ndarray) -> tuple[tuple[float, ...], ...]:
            return tuple(tuple(float(f"{side:.2g}") for side in end) for end in (sides.min(axis=0), sides.max(axis=0)))

        return cls(*map(limits, np.swapaxes([_sides(grid) for grid in grids], 0, 1)))

    def differences(self, grid: Grid) -> Iterator[str]:
        rows = zip(("voxel size", "field of view"), _sides(grid), (self.voxels, self.fields), strict=True)
        for name, own, (least, most) in rows:
            if (own * _BEYOND < least).any() or (own / _BEYOND > most).any():
                usual = _size(least) if least == most else f"{_size(least)} to {_size(most)}"
                yield f"its {name} ({_size(own)} mm, against {usual})"


def value_differences(volume: Volume, intensities: Sequence[Intensity], names: Sequence[str] = ()) -> Iterator[str]:
    for n, (channel, intensity) in enumerate(zip(channels_of(volume), intensities, strict=True)):
        if how := _how_values_differ(channel, intensity):
            yield f"the values of {names[n]} ({how})" if names else f"its values ({how})"


def _how_values_differ(channel: Volume, intensity: Intensity) -> str:
    if (usual := intensity.usual) is None:
        return ""
    values = intensity.values(channel)
    if not np.ptp(values):
        return "it is blank"
    if intensity.modality == "ct":
        tissue = UsualValues.of([values]).tissue
        differs = abs(tissue - usual.offset(values) - usual.tissue) > _OTHER_TISSUE
        return f"tissue lies near {tissue:g}, against {usual.tissue:g}: is it CT in Hounsfield units?" * differs
    if usual.floor >= 0 and guess_modality([survey(channel)]) == "ct":
        return "they look like a CT's Hounsfield units, and theirs did not"
    return "its contrast is another: is it the same sequence?" * (usual.misfit(values) > _OTHER_PROFILE)


def _sides(grid: Grid) -> np.ndarray:
    return np.sort([grid.spacing, grid.spacing * grid.shape], axis=1)


def _size(sides: Sequence[float]) -> str:
    return " x ".join(f"{float(f'{side:.3g}'):g}" for side in sides)
