"""The landmark stages and the shape stages, joined."""

from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.landmarks.placing import LandmarkModel, Placement
from anatomark.parts import stored
from anatomark.shapes.segmenting import StructureModel, refine_meshes

_LEAST_SHARE_IN_VIEW = 0.05


@stored("pipeline")
@dataclass(frozen=True, eq=False)
class Pipeline:
    """`landmarks` places the user's landmarks, and after them the anchors of each of the `structures` in turn.

    `labels` are the structures' values, and `touching` the pairs of values that share an edge.
    """

    landmarks: LandmarkModel
    labels: tuple[int, ...]
    structures: tuple[StructureModel, ...]
    touching: tuple[tuple[int, int], ...]

    def segment(self, scan: Scan, placement: Placement) -> dict[int, tuple[Mesh, float]]:
        """The mesh and raw confidence of each structure that is in view, by label."""
        models, fitted = dict(zip(self.labels, self.structures, strict=True)), {}
        first = len(placement.positions) - sum(len(model.anchors) for model in self.structures)
        for label, model in models.items():
            start = model.start(placement.positions[first : first + len(model.anchors)], placement.rotation)
            first += len(model.anchors)
            if np.mean(scan.grid.contains(start.vertices)) > _LEAST_SHARE_IN_VIEW:
                fitted[label] = model.fit(scan, start, placement.rotation)
        return refine_meshes(scan, models, fitted, placement.rotation, self.touching)
