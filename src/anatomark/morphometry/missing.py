"""Estimating a cohort's missing points from the rest of it."""

import numpy as np

from anatomark.geometry.transforms import procrustes
from anatomark.morphometry.model import ProcrustesModel, superimposed
from anatomark.morphometry.specimens import NO_FACES

_ROUNDS, _FOLDS = 3, 10


def completed(shapes: np.ndarray) -> np.ndarray:
    """`shapes` (cases, points, 3) with estimates for NaN points. Each case needs three points, and each point a case.

    Missing points start on the mean shape. A case is then completed by a model of other cases alone, as one that had
    learnt the case itself would only repeat the last estimate.
    """
    unknown = np.isnan(shapes)
    partial = np.flatnonzero(unknown.any(axis=(1, 2)))
    if not len(partial):
        return shapes
    mean, poses = procrustes(shapes)
    whole = np.where(unknown, [pose.apply(mean) for pose in poses], shapes)
    for _ in range(_ROUNDS if len(shapes) > 1 else 0):
        aligned = superimposed(whole)
        for fold in np.array_split(partial, min(_FOLDS, len(partial))):
            model = ProcrustesModel.of_aligned(np.delete(aligned, fold, axis=0), NO_FACES)
            whole[fold] = [model.complete(shapes[n]) for n in fold]
    return whole
