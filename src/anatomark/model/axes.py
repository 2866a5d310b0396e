"""Axes to look at a specimen along, where specimens lie in any pose."""

import numpy as np

from anatomark.model.pipeline import Pipeline


def viewing_axes(pipeline: Pipeline, rotation: np.ndarray) -> np.ndarray | None:
    """The directions of the width, length and height of a specimen of this `rotation`; None if pose does not vary.

    The pipeline's own frame is the mean pose of the training scans, which lies at no particular angle to the anatomy.
    """
    return rotation @ principal_axes(pipeline) if pipeline.landmarks.is_turned(rotation) else None


def principal_axes(pipeline: Pipeline) -> np.ndarray:
    """(3, 3) columns along which the mean landmarks spread second most, most and least, in the pipeline's frame."""
    length, height = np.linalg.eigh(np.cov(pipeline.landmarks.spatial.mean.T, bias=True))[1].T[[2, 0]]
    length, height = length * np.copysign(1, length[1]), height * np.copysign(1, height[2])
    return np.column_stack([np.cross(length, height), length, height])
