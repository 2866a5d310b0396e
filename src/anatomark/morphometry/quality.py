"""How good a shape model is: its compactness, generalisation and specificity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.morphometry.model import component_scores
from anatomark.training.folds import folds

_MOST_FOLDS = 50
_RANDOM_SHAPES = 1000


@dataclass(frozen=True, eq=False)
class Quality:
    """Each array has a value for 0, 1, 2 ... modes. Distances are root mean squares over the vertices, in mm.

    `compactness` is the share of variance explained, `generalisation` the mean error in rebuilding a left-out shape,
    and `specificity` the mean distance from a random shape of the model to the nearest real one.
    """

    compactness: np.ndarray
    generalisation: np.ndarray
    specificity: np.ndarray


def model_quality(shapes: np.ndarray, groups: Sequence[str], modes: int) -> Quality:
    """The three measures of a PCA model of aligned `shapes` (cases, vertices, 3), with up to `modes` modes.

    For generalisation one group is left out at a time; beyond 50 groups, a fiftieth of them.
    """
    # In these few coordinates, the distance between two shapes is their root mean square distance.
    scores = component_scores(shapes) / np.sqrt(shapes.shape[1])
    variances = np.sum(scores**2, axis=0)

    errors = np.full((len(shapes), modes + 1), np.nan)
    parts = folds(groups if len(set(groups)) > 1 else [str(n) for n in range(len(groups))], _MOST_FOLDS)
    for left_out in parts if len(parts) > 1 else ():
        kept = np.delete(scores, left_out, axis=0)
        offsets, kept = scores[left_out] - kept.mean(axis=0), kept - kept.mean(axis=0)
        axes = np.linalg.eigh(kept.T @ kept)[1].T[::-1][: min(modes, len(kept) - 1)]
        explained = np.pad((offsets @ axes.T) ** 2, [(0, 0), (1, modes - len(axes))]).cumsum(axis=1)
        errors[left_out] = np.sqrt(np.maximum((offsets**2).sum(axis=1, keepdims=True) - explained, 0))

    deviations = np.sqrt(variances[:modes] / max(len(shapes) - 1, 1))
    draws = np.random.default_rng(0).standard_normal((modes, _RANDOM_SHAPES, 1)) * deviations[:, None, None]
    squares = np.tile((scores**2).sum(axis=1), (_RANDOM_SHAPES, 1))
    specificity = [np.sqrt(squares.min())]
    for draw, score in zip(draws, scores.T, strict=False):
        squares += draw * (draw - 2 * score)
        specificity.append(np.sqrt(np.maximum(squares.min(axis=1), 0)).mean())
    compactness = np.r_[0, variances[:modes].cumsum()] / (variances.sum() or 1)
    return Quality(compactness, errors.mean(axis=0), np.array(specificity))
