"""The shape half of the pipeline: from a few detected points to every structure's final mesh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomark.geometry import Mesh, Scan, Volume
from anatomark.geometry.raster import rasterise
from anatomark.geometry.sampling import resample
from anatomark.geometry.transforms import Similarity
from anatomark.learning.context import Context
from anatomark.parts import stored
from anatomark.shapes.correspondence import Region
from anatomark.shapes.cost import BoundaryCost, CostTrainer, SurfaceExample
from anatomark.shapes.fitting import fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.outline import Outline, drawn_onto, solid
from anatomark.shapes.region_net import RegionNet, train_region

_AXIS_TIPS = np.r_[np.eye(3), -np.eye(3)]
TUNE = dict(prior=0.2, level=0.47, per=800)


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
    chances, results = {}, {}
    for label, mesh in fitted.items():
        if (region := models[label].region) is None:
            results[label] = mesh, _settledness(scan, mesh, rotation, models[label].costs[-1])
            continue
        voted = region.chances(scan, mesh, rotation)
        drawn = ndimage.gaussian_filter(rasterise(mesh, voted.grid).astype(np.float32), 0.8, mode="nearest")
        chances[label] = Volume(voted.array + TUNE["prior"] * (drawn - voted.array), voted.grid)
    for label, own in chances.items():
        others = [b if a == label else a for a, b in touching if label in (a, b)]
        rivals = [resample(chances[other], own.grid, outside=0).array for other in others if other in chances]
        values = own.array + sum(rivals) - np.float32(TUNE["level"])
        for rival in rivals:
            # Between touching structures the edge lies where they are equally likely, however unsure each is.
            values = np.minimum(values, own.array - rival)
        inside = solid(values > 0)
        outline = Outline.of(Volume(np.where(inside, np.abs(values), -np.abs(values)), own.grid), scan.grid)
        count = len(fitted[label].vertices)
        mesh = drawn_onto(
            fitted[label], outline, np.geomspace(count / 80, 1.5, int(np.clip(count / TUNE["per"], 2, 10)))
        )
        seen = resample(scan.levels[-1], own.grid, outside=-1).array >= 0
        expected_dice = 2 * own.array[inside & seen].sum() / (own.array[seen].sum() + np.sum(inside & seen) + 1e-9)
        results[label] = mesh, float(expected_dice)
    return results


def _settledness(scan: Scan, mesh: Mesh, rotation: np.ndarray, cost: BoundaryCost) -> float:
    """How little the vertices would still like to move."""
    profiles = cost.search(scan, mesh, rotation)
    return float(1 - np.abs(profiles.cheapest()).mean() / np.abs(profiles.offsets).max())
