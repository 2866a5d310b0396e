"""Where a surface ends. It is told from samples, so that seams, pinholes and unjoined faces are no rims."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from anatomark.geometry.cloud import Cloud

_SAMPLES, _PROBES, _NEIGHBOURS = 20_000, 5000, 32
# Beside a whole disc's mean distance from its centre. On a straight rim they are 0.9 and 1.41.
_LOPSIDED, _SPARSE = 0.375, 1.15


def rim_distances(samples: Cloud, points: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """From each of `points` (n, 3) to the nearest rim; infinite if there is none within its own of the `reaches` (n,).

    At a rim, the nearest samples lie to one side, as they also do at a sharp ridge, and far out, as at a sharp tip.
    """
    dense, probes = samples.thinned(_SAMPLES).points, samples.thinned(_PROBES)
    probes = probes[(cdist(points, probes.points) < reaches[:, None]).any(axis=0)]
    distances, nearest = KDTree(dense, balanced_tree=False, compact_nodes=False).query(probes.points, _NEIGHBOURS)
    usual = 2 / 3 * np.sqrt(_NEIGHBOURS * samples.area / _SAMPLES / np.pi)
    sparse = distances.mean(axis=1) > _SPARSE * usual
    probes = probes[sparse]
    sideways = np.linalg.norm(np.cross(dense[nearest[sparse]].mean(axis=1) - probes.points, probes.normals), axis=1)
    found = cdist(points, probes.points[sideways > _LOPSIDED * usual]).min(axis=1, initial=np.inf)
    # The rim passes between the probes, so it may be nearer by their spacing.
    return np.where(found < reaches, np.maximum(found - np.sqrt(samples.area / _PROBES), 0), np.inf)
