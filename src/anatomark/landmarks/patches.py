"""Cubes of voxels around a landmark, in the anatomy's frame."""

from collections.abc import Sequence

import numpy as np

from anatomark.geometry.sampling import box_pattern
from anatomark.landmarks.detector import LandmarkExample
from anatomark.learning.context import Context

PATCH_SIDE = 12
_STEPS_ACROSS_A_SCAN = 60


def search_step(context: Context) -> float:
    """The mm between the voxels of a patch, and between the places where a whole scan is searched."""
    return max(context.voxel, context.extent / _STEPS_ACROSS_A_SCAN)


def landmark_patches(examples: Sequence[LandmarkExample], landmark: int, step: float, side: int) -> np.ndarray:
    """(examples, side, side, side) float32 cubes centred on a landmark that is present in all `examples`.

    Voxels are `step` mm apart, and the axes are the anatomy's: left, posterior, superior when pose does not vary.
    """
    pattern = box_pattern(side, side, side)
    patches = [e.scan.sample(e.positions[[landmark]], e.rotation, pattern, step) for e in examples]
    return np.array(patches, np.float32).reshape(-1, side, side, side)
