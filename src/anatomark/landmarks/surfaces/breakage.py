"""Telling a landmark that is broken off from one whose surroundings only have another form."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from anatomark.geometry.surface import SampledSurface
from anatomark.runtime.registry import stored


@stored("breakage")
@dataclass(frozen=True)
class Breakage:
    """Another form puts a landmark above or below the surface. A break leaves it beside a rim, next to a deep hole.

    Lengths are shares of the side of a square with a whole specimen's area. The weights are those of a logistic
    regression on femurs, molars and mouse skulls that were cut and chipped.
    """

    surroundings: float = 0.1
    fitting_share: float = 0.25  # of a template, whose distance from the specimen is the unit: the rest may be gone
    least_unit: float = 0.002
    across_share: float = 0.3  # of a gap that counts though it is not beside a rim, as a break may have been closed
    overhang_gain: float = 4
    hole_weight: float = 1.4
    overhang_weight: float = 1.2
    likeness_weight: float = 3.3
    offset: float = 4.3

    def chances_in_view(
        self,
        surface: SampledSurface,
        side: float,
        template: np.ndarray,
        expected: np.ndarray,
        heights: np.ndarray,
        likeness: np.ndarray,
    ) -> np.ndarray:
        """For each landmark, the chance that it is not broken off.

        `template` (n, 3) are points of a whole specimen that is laid on `surface`, and `expected` are the landmarks
        that it brings. They usually lie within `heights` mm of the surface.
        """
        distances = np.linalg.norm(surface.nearest(template).points - template, axis=1)
        unit = np.quantile(distances, self.fitting_share) + self.least_unit * side
        apart = cdist(expected, template)
        holes = np.where(apart < heights[:, None] + self.surroundings * side, distances, 0).max(axis=1)
        gaps = surface.closest(expected) - expected
        beside = np.linalg.norm(np.cross(gaps, surface.nearest(expected).normals), axis=1) - heights
        overhangs = np.maximum(beside, self.across_share * (np.linalg.norm(gaps, axis=1) - heights)).clip(0)
        return expit(
            self.offset
            + self.likeness_weight * likeness
            - self.hole_weight * np.log1p(holes / unit)
            - self.overhang_weight * np.log1p(self.overhang_gain * overhangs / unit)
        )
