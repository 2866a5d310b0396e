"""A PCA model of a landmark's patch: the baseline detector's first stage."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, linalg

from anatomark.geometry import Grid, Volume
from anatomark.geometry.sampling import sample
from anatomark.geometry.transforms import random_rotations
from anatomark.landmarks.view import SIDE, TEMPLATE, View, normalised
from anatomark.runtime.registry import stored

_FREQUENCIES = (3, 6)
_MOST_MODES = 6


@stored("patch-pca")
@dataclass(frozen=True, eq=False)
class PatchModel:
    """Probabilistic PCA of normalised patches.

    `mean` (SIDE^3,) and `modes` (m, SIDE^3) have `variances` (m,); `residual` is the squared length left over.
    """

    mean: np.ndarray
    modes: np.ndarray
    variances: np.ndarray
    residual: float
    residual_directions: int = 100  # far fewer than a patch has voxels, as neighbouring voxels are alike

    @classmethod
    def fit(cls, patches: np.ndarray, subjects: int) -> "PatchModel":
        """Fit to normalised `patches` (n, SIDE^3) that come from so many different `subjects`.

        The fewer the subjects, the less the model may hold, so that none of them can be recovered from it: it keeps
        only the lowest spatial frequencies, and has fewer than half as many modes as there are subjects.
        """
        basis = _cosines(int(np.clip(subjects, *_FREQUENCIES)))
        count = min((subjects - 1) // 2, _MOST_MODES)
        smooth = patches @ basis.T
        mean = smooth.mean(axis=0)
        covariance = (smooth - mean).T @ (smooth - mean) / len(smooth)
        values, vectors = linalg.eigh(covariance, subset_by_index=(len(basis) - _MOST_MODES, len(basis) - 1))
        variances, modes = np.maximum(values[::-1][:count], 1e-6), vectors.T[::-1][:count]
        return cls(mean @ basis, modes @ basis, variances, max(float(1 - mean @ mean - variances.sum()), 1e-3))

    def search(self, view: View, count: int) -> np.ndarray:
        """World positions (at most `count`, 3) where the cost has its lowest local minima."""
        products = np.array([view.correlate(template) for template in (self.mean, *self.modes)])
        return view.minima(self._judge(products)[0], count)

    def match(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cost (n,), squared residual (n,) and coefficients (m, n) of normalised `patches` (n, SIDE^3)."""
        return self._judge(np.vstack([self.mean, self.modes]) @ patches.T)

    def _judge(self, products: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        coefficients = products[1:] - (self.modes @ self.mean)[:, None]
        squares = coefficients**2
        residuals = 1 + self.mean @ self.mean - 2 * products[0] - squares.sum(axis=0)
        costs = (1 / self.variances) @ squares + residuals * (self.residual_directions / self.residual)
        return costs, residuals, coefficients


def perturbed_copies(patch: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, SIDE^3) normalised patches from the middle of a larger cube, each a little moved, turned and scaled."""
    shifts, frames = perturbations(count, rng)
    cube = Volume(patch, Grid(patch.shape, np.eye(4)))
    return normalised(sample(cube, (np.array(patch.shape) - 1) / 2 + shifts, frames, TEMPLATE))


def perturbations(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Small random shifts (count, 3), in steps, and frames (count, 3, 3)."""
    stretches = np.exp(rng.normal(0, 0.06, (count, 1, 3)))
    return rng.normal(0, 0.3, (count, 3)), random_rotations(rng, count, 5.0) * stretches


@lru_cache
def _cosines(frequencies: int) -> np.ndarray:
    """Orthonormal rows: the lowest `frequencies` of the cosine transform along each axis, without the constant."""
    rows = fft.dct(np.eye(SIDE), norm="ortho", axis=0)[:frequencies]
    return np.kron(np.kron(rows, rows), rows)[1:].astype(np.float32)
