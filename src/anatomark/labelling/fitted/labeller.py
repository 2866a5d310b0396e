"""The shape half of the pipeline: from a few detected points to every structure's final mesh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomark.geometry import Mesh, Scan, Volume
from anatomark.geometry.overlap import dice
from anatomark.geometry.raster import rasterise
from anatomark.geometry.sampling import resample
from anatomark.geometry.transforms import Similarity
from anatomark.labelling.fitted.region_net import RegionNet, train_region
from anatomark.labelling.fitted.whole_net import WholeNet, train_whole
from anatomark.learning.context import Context
from anatomark.runtime.registry import stored
from anatomark.shapes.boundary_net import surface_step
from anatomark.shapes.correspondence import Region
from anatomark.shapes.cost import BoundaryCost, CostTrainer, SurfaceExample
from anatomark.shapes.fitting import fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.outline import SMALLEST_PIECE, Outline, drawn_onto, solid

_AXIS_TIPS = np.r_[np.eye(3), -np.eye(3)]
_SAY_OF_THE_FIT = 0.18  # the fitted shape's share in each voxel's chance, beside the networks'
_SAY_OF_THE_WHOLE = 0.6  # the convolutional network's share of the two networks' say
_INSIDE_FROM = 0.48  # just under a half, as averaging shrinks what is convex
_ROUNDS = 3
_AGREED = 0.925  # Dice between the fit and the labelled voxels, below which the fit starts again from them
_CORE = 0.27  # how far above the threshold the smoothed chances of a body lie, and those of a neck do not
_THICK = 12  # voxels; thinner structures are all necks


@stored("structure-model")
@dataclass(frozen=True, eq=False)
class StructureModel:
    """`anchors` are the vertices that are detected as landmarks, to start the fit.

    `region` labels the voxels around the fit, if it is refined, and `whole` adds its opinion for a small structure.
    """

    shape: ShapeModel
    anchors: np.ndarray
    costs: tuple[BoundaryCost, ...]
    region: RegionNet | None
    whole: WholeNet | None

    def start(self, anchors: np.ndarray, rotation: np.ndarray) -> Mesh:
        """The mean shape laid on the detected `anchors`, and drawn a little towards its usual size and `rotation`."""
        mean = self.shape.mean
        own = mean.vertices[self.anchors]
        tips = _AXIS_TIPS * own.std() * np.sqrt(3)
        source = np.r_[own, own.mean(axis=0) + tips]
        target = np.r_[anchors, anchors.mean(axis=0) + tips @ rotation.T]
        weights = np.r_[np.ones(len(own)), np.full(len(tips), 0.3)]
        return mean.moved(Similarity.fit(source, target, weights).apply(mean.vertices))


@dataclass(frozen=True, eq=False)
class Surface:
    """A structure's final mesh, and a raw confidence from 0 to 1 that rises with its Dice."""

    mesh: Mesh
    confidence: float


def train_structure(
    examples: Sequence[SurfaceExample],
    regions: Sequence[Region],
    anchors: np.ndarray,
    context: Context,
    cost: CostTrainer,
    refines: bool,
) -> StructureModel:
    step = float(np.median([surface_step(e.mesh, context.voxel) for e in examples]))
    whole, region, costs = context.workers.together(
        lambda: train_whole(examples, regions, step, context) if refines else None,
        lambda: train_region(examples, regions, step, context) if refines else None,
        lambda: cost(examples, context),
    )
    shape = ShapeModel.learn([e.mesh for e in examples], [e.rotation for e in examples])
    return StructureModel(shape, anchors, tuple(costs), region, whole)


def segment(
    scan: Scan,
    models: Mapping[int, StructureModel],
    starts: Mapping[int, Mesh],
    rotation: np.ndarray,
    touching: Sequence[tuple[int, int]],
) -> dict[int, Surface]:
    """Fit each structure from its start, and refine those that have a network for it. All are keyed by label."""
    surfaces, chances, unsettled = {}, {}, dict(starts)
    for _ in range(_ROUNDS):
        fitted = {}
        for label, start in unsettled.items():
            model = models[label]
            mesh = fit_shape(scan, start, rotation, model.shape, model.costs)
            if model.region is None:
                surfaces[label] = Surface(mesh, _settledness(scan, mesh, rotation, model.costs[-1]))
                continue
            voted = model.region.chances(scan, mesh, rotation)
            if model.whole is not None:
                second = model.whole.chances(scan, mesh, rotation)
                first = resample(voted, second.grid, outside=0).array
                voted = Volume(first + _SAY_OF_THE_WHOLE * (second.array - first), second.grid)
            fitted[label] = mesh, (covered := rasterise(mesh, voted.grid))
            prior = ndimage.gaussian_filter(covered.astype(np.float32), 0.8, mode="nearest")
            chances[label] = Volume(voted.array + _SAY_OF_THE_FIT * (prior - voted.array), voted.grid)
        unsettled = {}
        for label, (mesh, covered) in fitted.items():
            own = chances[label]
            rivals = [chances[other] for other in chances if (min(label, other), max(label, other)) in touching]
            field = _decide(own, rivals, thickness=3 * mesh.volume / mesh.area)
            count = len(mesh.vertices)
            stiffnesses = np.geomspace(count / 80, 1.5, int(np.clip(count / 800, 2, 10)))
            drawn = drawn_onto(mesh, Outline.of(field, scan.grid), stiffnesses)
            seen = resample(scan.levels[-1], own.grid, outside=-1).array >= 0
            inside = field.array[seen] > 0
            surfaces[label] = Surface(drawn, dice(own.array[seen], inside))
            if inside.any() and dice(covered[seen], inside) < _AGREED:
                unsettled[label] = drawn
    return surfaces


def _decide(own: Volume, rivals: Sequence[Volume], thickness: float) -> Volume:
    """A field that is positive in the structure, from its chances and those of the structures that it touches."""
    others = [resample(rival, own.grid, outside=0).array for rival in rivals]
    values = own.array + sum(others) - np.float32(_INSIDE_FROM)
    for other in others:
        # Between touching structures the edge lies where they are equally likely, however unsure each is.
        values = np.minimum(values, own.array - other)
    inside = solid(values > 0)
    if thickness > _THICK * own.grid.spacing[0]:
        inside = _without_leaks(values, inside)
    return Volume(np.where(inside, np.abs(values), -np.abs(values)), own.grid)


def _without_leaks(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """`inside`, less the blobs that hang on the main body by a thin or doubtful neck."""
    cores, count = ndimage.label(ndimage.gaussian_filter(values, 1.0) * inside > _CORE)
    sizes = np.bincount(cores.ravel())[1:]
    if count < 2 or (kept := sizes >= SMALLEST_PIECE * sizes.max()).all():
        return inside
    from skimage.segmentation import watershed

    return solid(np.r_[False, kept][watershed(-values, cores, mask=inside)])


def _settledness(scan: Scan, mesh: Mesh, rotation: np.ndarray, cost: BoundaryCost) -> float:
    """How little the vertices would still like to move."""
    profiles = cost.search(scan, mesh, rotation)
    return float(1 - np.abs(profiles.cheapest()).mean() / np.abs(profiles.offsets).max())
