"""The shape half of the pipeline: from a few detected points to every structure's final mesh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Mesh, Scan, Volume
from anatomark.geometry.sampling import resample
from anatomark.geometry.transforms import Similarity
from anatomark.learning.context import Context
from anatomark.learning.network import sigmoid
from anatomark.parts import stored
from anatomark.shapes.correspondence import Region
from anatomark.shapes.cost import BoundaryCost, CostTrainer, SurfaceExample
from anatomark.shapes.fitting import fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.outline import Outline, drawn_onto, solid
from anatomark.shapes.region_net import RegionNet, train_region

_AXIS_TIPS = np.r_[np.eye(3), -np.eye(3)]
TUNE = dict(prior=1.0, cap=2.0, bias=0.0)


@stored("structure-model")
@dataclass(frozen=True, eq=False)
class StructureModel:
    """`anchors` are the vertices that are detected as landmarks, to start the fit."""

    shape: ShapeModel
    anchors: np.ndarray
    costs: tuple[BoundaryCost, ...]
    region: RegionNet | None

    def start(self, anchors: np.ndarray, rotation: np.ndarray) -> Mesh:
        """The mean shape laid on the detected `anchors`, and drawn a little towards its usual size and `rotation`."""
        mean = self.shape.mean
        own = mean.vertices[self.anchors]
        tips = _AXIS_TIPS * own.std() * np.sqrt(3)
        source = np.r_[own, own.mean(axis=0) + tips]
        target = np.r_[anchors, anchors.mean(axis=0) + tips @ rotation.T]
        weights = np.r_[np.ones(len(own)), np.full(len(tips), 0.3)]
        return mean.moved(Similarity.fit(source, target, weights).apply(mean.vertices))

    def fit(self, scan: Scan, start: Mesh, rotation: np.ndarray) -> Mesh:
        return fit_shape(scan, start, rotation, self.shape, self.costs)


def train_structure(
    examples: Sequence[SurfaceExample],
    regions: Sequence[Region],
    anchors: np.ndarray,
    context: Context,
    cost: CostTrainer,
    refines: bool,
) -> StructureModel:
    region, costs = context.workers.together(
        lambda: train_region(examples, regions, context) if refines else None, lambda: cost(examples, context)
    )
    return StructureModel(
        ShapeModel.learn([e.mesh for e in examples], [e.rotation for e in examples]), anchors, tuple(costs), region
    )


def refine_meshes(
    scan: Scan,
    models: Mapping[int, StructureModel],
    fitted: Mapping[int, Mesh],
    rotation: np.ndarray,
    touching: Sequence[tuple[int, int]],
) -> dict[int, tuple[Mesh, float]]:
    """Each structure's final mesh, and a raw confidence that rises with its Dice."""
    fields, confidences = {}, {}
    for label, mesh in fitted.items():
        if (region := models[label].region) is not None:
            odds, depth = region.log_odds(scan, mesh, rotation)
            prior = TUNE["cap"] * np.tanh(TUNE["prior"] / TUNE["cap"] * depth.array / region.probe.steps[0])
            fields[label] = Volume(odds.array + prior + TUNE["bias"], odds.grid)
            seen = resample(scan.levels[-1], odds.grid, outside=-1).array >= 0
            chances, inside = sigmoid(odds.array[seen]), depth.array[seen] > 0
            confidences[label] = float(2 * chances[inside].sum() / (chances.sum() + inside.sum() + 1e-9))
    results = {}
    for label, mesh in fitted.items():
        if label not in fields:
            results[label] = mesh, _settledness(scan, mesh, rotation, models[label].costs[-1])
            continue
        field = fields[label]
        values = field.array
        for other in (b if a == label else a for a, b in touching if label in (a, b)):
            if other in fields:
                # Between touching structures the edge lies where they are equally likely, however unsure each is.
                rival = resample(fields[other], field.grid, outside=-20).array
                either = np.logaddexp(field.array, rival)
                values = np.minimum(np.maximum(values, np.minimum(either, field.array - rival)), field.array - rival)
        values = np.where(solid(values > 0), np.abs(values), -np.abs(values))
        outline = Outline.of(Volume(values, field.grid), scan.grid)
        stiffnesses = np.geomspace(len(mesh.vertices) / 80, 1.5, int(np.clip(len(mesh.vertices) / 800, 2, 8)))
        results[label] = drawn_onto(mesh, outline, stiffnesses), confidences[label]
    return results


def _settledness(scan: Scan, mesh: Mesh, rotation: np.ndarray, cost: BoundaryCost) -> float:
    """How little the vertices would still like to move."""
    profiles = cost.search(scan, mesh, rotation)
    return float(1 - np.abs(profiles.cheapest()).mean() / np.abs(profiles.offsets).max())
