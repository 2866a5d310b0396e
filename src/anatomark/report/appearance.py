"""Each landmark's appearance categories: who is in which, and a gallery of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from anatomark.geometry.sampling import box_pattern
from anatomark.landmarks.categories import Categories, categorize
from anatomark.landmarks.detector import LandmarkExample
from anatomark.landmarks.patches import PATCH_SIDE, landmark_patches
from anatomark.learning.context import Context
from anatomark.report.pictures import grey, jpeg, png, sheet, window
from anatomark.report.slices import PLANES

# The registrations that take a thirtieth of the time of training a locator, one landmark, and any structures.
_FOR_THE_LOCATOR, _FOR_A_LANDMARK, _FOR_STRUCTURES = 300, 100, 2000
_MOST_COMPARED = 50
_MEMBERS_SHOWN, _MIDWAYS_SHOWN = 8, 3
_ZOOM = 2  # pixels in the gallery for each voxel of a patch
_SIMILARITY_COLOURS = np.array([[244, 247, 250], [20, 74, 128]])


@dataclass(frozen=True, eq=False)
class Appearance:
    """`labels` (cases,) numbers each case's category from 0, and is -1 where the landmark is not present.

    The cases that are not `registered` took the category of the registered patch with the closest intensities.
    """

    labels: np.ndarray
    registered: np.ndarray
    gallery: dict[str, Any]


def affordable_cases(landmarks: int, has_structures: bool, effort: float) -> int:
    """How many cases to register for each landmark, for all the pairs to take under 5% of the training's time.

    >>> affordable_cases(45, False, 1.0), affordable_cases(45, False, 0.05), affordable_cases(7, True, 1.0)
    (15, 3, 29)
    """
    pairs = effort * (_FOR_THE_LOCATOR + landmarks * _FOR_A_LANDMARK + has_structures * _FOR_STRUCTURES)
    return min(int(0.5 + np.sqrt(0.25 + 2 * pairs / max(landmarks, 1))), _MOST_COMPARED)


def appearances(examples: Sequence[LandmarkExample], landmarks: int, most: int, context: Context) -> list[Appearance]:
    """The categories of the first `landmarks` landmarks. For each, `most` cases are registered in pairs."""
    return context.workers.map(lambda landmark: _appearance(examples, landmark, context, most), range(landmarks))


def _appearance(examples: Sequence[LandmarkExample], landmark: int, context: Context, most: int) -> Appearance:
    present = np.flatnonzero([example.present[landmark] for example in examples])
    chosen = np.sort(context.rng("gallery", landmark).permutation(present)[:most])
    found = categorize([examples[n] for n in chosen], landmark, context, most=most)
    labels = np.full(len(examples), -1)
    labels[chosen] = found.labels
    if len(others := np.setdiff1d(present, chosen)):
        patches = landmark_patches([examples[n] for n in others], landmark, found.step, PATCH_SIDE)
        distances = cdist(patches.reshape(len(others), -1), found.patches.reshape(len(chosen), -1))
        labels[others] = found.labels[distances.argmin(axis=1)]

    shown, categories = window(found.patches), []
    for category in range(found.count):
        members = found.members(category)
        typical = members[np.argsort(-found.similarity[np.ix_(members, members)].sum(axis=1))][:_MEMBERS_SHOWN]
        tiles = np.array([_planes(examples[n], landmark, found.step) for n in chosen[typical]])
        midways = found.midways[np.flatnonzero(found.labels[found.pairs[:, 0]] == category)]
        midways = midways[np.unique(np.linspace(0, len(midways) - 1, min(len(midways), _MIDWAYS_SHOWN)).astype(int))]
        categories.append(
            {
                "size": int(np.sum(labels == category)),
                "cases": chosen[typical].tolist(),
                "members": jpeg(_strip(tiles, shown), quality=88),
                "midways": png(_strip(_middles(midways), shown)) if len(midways) else None,
                "midway_count": len(midways),
            }
        )
    gallery = {"categories": categories, "similarity": _similarity(found), "side": found.step * PATCH_SIDE}
    return Appearance(labels, np.isin(np.arange(len(examples)), chosen), gallery)


def _planes(example: LandmarkExample, landmark: int, step: float) -> np.ndarray:
    """(3, side, side) views through the landmark along the anatomy's axes, as wide as its patch but sharper."""
    side = _ZOOM * PATCH_SIDE
    pattern = (box_pattern(side, side, 1)[:, :2] @ PLANES).reshape(-1, 3)
    values = example.scan.sample(example.positions[[landmark]], example.rotation, pattern, step / _ZOOM)
    return values.reshape(3, side, side)


def _middles(patches: np.ndarray) -> np.ndarray:
    """The same views of patches (n, left, posterior, superior)."""
    middle = slice((PATCH_SIDE - 1) // 2, PATCH_SIDE // 2 + 1)
    cuts = [
        patches[:, :, :, middle].mean(axis=3),
        patches[:, :, middle, ::-1].mean(axis=2),
        patches[:, middle, :, ::-1].mean(axis=1),
    ]
    return np.stack(cuts, axis=1).swapaxes(2, 3)


def _strip(tiles: np.ndarray, shown: tuple[float, float]) -> np.ndarray:
    """One column for each of `tiles` (n, 3, side, side)."""
    return sheet(grey(tiles.swapaxes(0, 1), *shown))


def _similarity(found: Categories) -> str:
    order = np.argsort(found.labels, kind="stable")
    values = np.where(np.eye(len(order)), 0, found.similarity)[np.ix_(order, order)]
    values = np.where(np.eye(len(order)), 1, values / (values.max() or 1))[..., None]
    return png(((1 - values) * _SIMILARITY_COLOURS[0] + values * _SIMILARITY_COLOURS[1]).astype(np.uint8))
