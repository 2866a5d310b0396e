"""Where a structure starts: its mean shape, laid on a few vertices that are detected as landmarks."""

from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh
from anatomark.geometry.transforms import Similarity
from anatomark.runtime.registry import stored
from anatomark.shapes.model import ShapeModel

_AXIS_TIPS = np.r_[np.eye(3), -np.eye(3)]


@stored("structure-model")
@dataclass(frozen=True, eq=False)
class StructureModel:
    """`anchors` number the vertices of `shape` that are detected as landmarks. A formless structure has no shape."""

    shape: ShapeModel | None
    anchors: np.ndarray
    usual_pose_weight: float = 0.3  # in anchors, at each end of each axis: one wrong anchor must not turn the shape
    least_share_in_view: float = 0.08  # of the start's vertices, for the structure to be labelled at all

    def start(self, anchors: np.ndarray, rotation: np.ndarray) -> Mesh | None:
        """The mean shape laid on the detected `anchors`, and drawn a little towards its usual size and `rotation`.

        None if they are too few to fix its pose.
        """
        if self.shape is None or len(self.anchors) < 3:
            return None
        mean = self.shape.mean
        own = mean.vertices[self.anchors]
        tips = _AXIS_TIPS * own.std() * np.sqrt(3)
        source = np.r_[own, own.mean(axis=0) + tips]
        target = np.r_[anchors, anchors.mean(axis=0) + tips @ rotation.T]
        weights = np.r_[np.ones(len(own)), np.full(len(tips), self.usual_pose_weight)]
        return mean.moved(Similarity.fit(source, target, weights).apply(mean.vertices))
