"""Carrying landmarks from templates: the surroundings of each are laid on every template, ever more narrowly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from anatomark.geometry.cloud import Cloud
from anatomark.landmarks.surfaces.template import Template, as_patch
from anatomark.runtime.registry import stored

_SAMPLES = 5000


@stored("landmark-transfer")
@dataclass(frozen=True)
class Transfer:
    """Lengths are shares of the side of a square with a specimen's area."""

    widths: tuple[float, ...] = (0.2, 0.1, 0.06)  # of the Gaussian surroundings, in each round
    points: int = 160  # that stand for them
    steps: int = 4
    tolerance: float = 0.12  # of the width: the distance at which a point counts half
    stiffness: float = 0.08  # against changing what the wider round found
    choosiness: float = 5  # templates count by their misfit to minus this power
    most_templates: int = 10  # those that fit best as a whole

    def __call__(self, samples: Cloud, templates: Sequence[Template], maps: np.ndarray, side: float) -> np.ndarray:
        """The (landmarks, 3) positions on `samples`, a specimen whose whole would have the area of this `side`.

        `maps` (templates, 4, 4) lay the whole specimen on each template. A landmark that none of them has is NaN.
        """
        landmarks = np.array([template.landmarks for template in templates])
        maps, misfits = np.repeat(maps[:, None], landmarks.shape[1], axis=1), np.ones(landmarks.shape[:2])
        samples, positions = samples.thinned(_SAMPLES), self._agreed(landmarks, maps, misfits)
        for width in side * np.array(self.widths):
            patches = _surroundings(samples, np.nan_to_num(positions), width, self.points)
            tolerances = width * self.tolerance * np.geomspace(2, 1, self.steps)
            for n, template in enumerate(templates):
                misfits[n], maps[n] = template.fit(patches, maps[n], tolerances, self.stiffness)
            positions = self._agreed(landmarks, maps, misfits)
        return positions

    def _agreed(self, landmarks: np.ndarray, maps: np.ndarray, misfits: np.ndarray) -> np.ndarray:
        known = np.isfinite(landmarks[..., 0])
        votes = np.linalg.solve(maps[..., :3, :3], (np.nan_to_num(landmarks) - maps[..., :3, 3])[..., None])[..., 0]
        weights = known / (misfits + 0.01) ** self.choosiness
        weights /= np.where(known.any(axis=0), weights.sum(axis=0), np.nan)
        return np.einsum("tn,tni->ni", weights, votes)


def _surroundings(samples: Cloud, centres: np.ndarray, width: float, count: int) -> np.ndarray:
    """(centres, count, 7): samples whose density falls away from each centre."""
    squares = cdist(centres, samples.points, "sqeuclidean")
    masses = np.exp((squares.min(axis=1, keepdims=True) - squares).astype(np.float32) / np.float32(2 * width**2))
    marks = (np.arange(count) + 0.5) / count
    return as_patch(samples)[0][[np.searchsorted(own, marks * own[-1]) for own in masses.cumsum(axis=1)]]
