"""The landmark stages and the shape stages, joined."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Mesh, Scan
from anatomark.labelling.fitted.labeller import StructureModel, Surface, segment
from anatomark.landmarks.placing import LandmarkModel, Placement
from anatomark.runtime.registry import stored
from anatomark.shapes.tips import Tip

_LEAST_SHARE_IN_VIEW = 0.08  # of a structure's vertices, for it to be fitted at all


@stored("pipeline")
@dataclass(frozen=True, eq=False)
class Pipeline:
    """`landmarks` places the user's landmarks, and after them the anchors of each of the `structures` in turn.

    `labels` are the structures' values, and `touching` the pairs of values, the lower first, that share an edge.
    `tips` are the landmarks that are read off a surface.
    """

    landmarks: LandmarkModel
    labels: tuple[int, ...]
    structures: tuple[StructureModel, ...]
    touching: tuple[tuple[int, int], ...]
    tips: tuple[Tip, ...]

    def starts(self, scan: Scan, placement: Placement) -> dict[int, Mesh]:
        """The mean shape on its anchors, for each structure that is in view, by label."""
        first, meshes = len(placement.positions) - sum(len(model.anchors) for model in self.structures), {}
        for label, model in zip(self.labels, self.structures, strict=True):
            meshes[label] = model.start(placement.positions[first : first + len(model.anchors)], placement.rotation)
            first += len(model.anchors)
        return {label: m for label, m in meshes.items() if scan.grid.contains(m.vertices).mean() > _LEAST_SHARE_IN_VIEW}

    def segment(self, scan: Scan, placement: Placement) -> dict[int, Surface]:
        models = dict(zip(self.labels, self.structures, strict=True))
        return segment(scan, models, self.starts(scan, placement), placement.rotation, self.touching)

    def with_tips(self, placement: Placement, surfaces: Mapping[int, Surface]) -> Placement:
        """`placement`, with the landmarks that are tips of structures read off the `surfaces`."""
        positions, errors = placement.positions.copy(), placement.errors.copy()
        for tip in self.tips:
            if tip.label in surfaces:
                n, mesh = tip.landmark, surfaces[tip.label].mesh
                positions[n] = tip.on(mesh, placement.rotation)
                errors[n] = np.hypot(errors[n], np.linalg.norm(positions[n] - placement.positions[n])) / 2
        return replace(placement, positions=positions, errors=errors)
