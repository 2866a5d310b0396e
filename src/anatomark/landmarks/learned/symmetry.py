"""Finding the landmarks that mirror each other, so that each side can learn from the other."""

import numpy as np
from scipy.spatial import KDTree

_LEAST_SHARE_PAIRED = 0.6


def mirror_partners(mean: np.ndarray, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A reflection (3, 3) of the `mean` landmarks, and each one's partner under it: itself on the midline, -1 for none.

    The plane is the one that pairs most landmarks to within their `scatter`, among those normal to the left-right axis
    or to a principal axis. Without a convincing plane, no landmark has a partner.
    """
    best = np.eye(3), np.full(len(mean), -1)
    if len(mean) < 4:
        return best
    tree = KDTree(mean)
    tolerance = np.minimum(2 * scatter, 0.5 * tree.query(mean, 2)[0][:, 1])
    for number, normal in enumerate([np.eye(3)[0], *np.linalg.eigh(np.cov(mean.T))[1].T]):
        # Landmarks that all lie in one plane would pair with themselves and prove nothing.
        heights = mean @ normal
        for level in (heights.mean(), np.median(heights), *np.quantile(heights, [[0, 1], [0.2, 0.8]]).mean(axis=1)):
            distances, partners = tree.query(mean - 2 * np.outer(heights - level, normal))
            own = np.arange(len(mean))
            paired = (distances < tolerance) & (partners[partners] == own)
            convincing = paired.mean() >= _LEAST_SHARE_PAIRED and np.sum(paired & (partners != own)) >= (
                2 if number == 0 else 6
            )
            if convincing and paired.sum() > np.sum(best[1] >= 0):
                best = np.eye(3) - 2 * np.outer(normal, normal), np.where(paired, partners, -1)
    return best
