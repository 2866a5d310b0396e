"""Training every stage of one pipeline."""

from dataclasses import dataclass, replace

from anatomark.labelling.fitted.labeller import FitLabeller, StructureFit, train_structure_fit
from anatomark.labelling.labeller import Labeller
from anatomark.landmarks.detector import DetectorTrainer
from anatomark.landmarks.placing import train_landmarks
from anatomark.model.pipeline import Pipeline
from anatomark.preparation import TrainingSet
from anatomark.shapes.boundary_net import train_learned
from anatomark.shapes.cost import CostTrainer
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.start import StructureModel
from anatomark.shapes.tips import find_tips


@dataclass(frozen=True)
class Methods:
    """The choices of `run_training`. Without a `detector`, the networks that refine landmarks also propose them."""

    detector: DetectorTrainer | None
    cost: CostTrainer
    refine: bool | None

    @property
    def refines_landmarks(self) -> bool:
        return self.refine is not False

    @property
    def refines_surfaces(self) -> bool:
        return self.cost is train_learned if self.refine is None else self.refine


def train_pipeline(cases: TrainingSet, named: int, methods: Methods) -> Pipeline:
    """The first `named` landmarks of `cases` are the user's, and the rest are the structures' anchors."""
    context, examples, pose_varies = cases.context, list(cases.examples.values()), cases.annotations.pose_varies
    labels = tuple(cases.anchor_vertices)

    def learn_shape(label: int) -> ShapeModel:
        return ShapeModel.learn([e.mesh for e in cases.surfaces[label]], [e.rotation for e in cases.surfaces[label]])

    shapes = dict(zip(labels, context.workers.map(learn_shape, labels), strict=True))
    labeller, landmarks = context.workers.together(
        lambda: _train_labeller(cases, shapes, methods),
        lambda: train_landmarks(examples, named, pose_varies, context, methods.detector, methods.refines_landmarks),
    )
    structures = tuple(StructureModel(shapes[label], cases.anchor_vertices[label]) for label in labels)
    meshes = {
        label: {n: match.mesh for n, match in found.items()} for label, found in cases.annotations.matches.items()
    }
    tips = find_tips(cases.examples, meshes, landmarks.locator.spatial.scatter[:named].tolist(), context.voxel)
    return Pipeline(landmarks, labels, structures, labeller, tips if landmarks.refines else ())


def _train_labeller(cases: TrainingSet, shapes: dict[int, ShapeModel], methods: Methods) -> Labeller:
    context, labels = cases.context, tuple(shapes)
    # Structures share one budget, which grows slowly with their number, but each keeps a fifth of a full one.
    shared = replace(context, effort=context.effort * max(len(labels) ** -0.7, 0.2) if labels else 0)

    def train(label: int) -> StructureFit:
        examples, regions = cases.surfaces[label], cases.regions(label)
        return train_structure_fit(examples, regions, shapes[label], shared, methods.cost, methods.refines_surfaces)

    return FitLabeller(labels, tuple(context.workers.map(train, labels)), cases.annotations.touching)
