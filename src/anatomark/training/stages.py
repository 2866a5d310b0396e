"""Training every stage of one pipeline."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from anatomark.labelling.fitted.labeller import FitLabeller, StructureFit
from anatomark.labelling.labeller import Labeller
from anatomark.labelling.network.labeller import NetworkLabeller
from anatomark.landmarks.detector import DetectorTrainer
from anatomark.landmarks.placing import train_landmarks
from anatomark.landmarks.surfaces.training import train_on_surfaces
from anatomark.model.pipeline import Pipeline
from anatomark.preparation import TrainingSet
from anatomark.shapes.boundary_net import train_learned
from anatomark.shapes.cost import CostTrainer
from anatomark.shapes.fitting import FitSettings
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.start import StructureModel
from anatomark.shapes.tips import find_tips
from anatomark.training.network import ENOUGH_CASES

_EFFORT_TO_FIND = 0.5  # where anchors only point the network to the anatomy, which it then centres on itself
_EFFORT_TO_FOLLOW = 0.8  # of a fit that starts from the network's masks
_SPACING_TO_FOLLOW = 2.7  # of that fit's searches, as the network has drawn the detail already
_STEPS_TO_FOLLOW = FitSettings(steps=(None, 0.08, 0.05, 0.03, 0.02))  # from enough cases, it starts close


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
    def uses_network(self) -> bool:
        return self.cost is train_learned if self.refine is None else self.refine

    def fits_shapes(self, network: NetworkLabeller | None) -> bool:
        """The default cost does not follow a network on thick slices, which slip, nor one that has an atlas."""
        if network is None or self.cost is not train_learned:
            return True
        return not (network.net.reader.lattice.thick or network.net.reader.atlas)


def learn_shapes(cases: TrainingSet) -> dict[int, ShapeModel]:
    """By label, for the structures of fixed form."""
    surfaces = cases.surfaces

    def learn(label: int) -> ShapeModel:
        return ShapeModel.learn([e.mesh for e in surfaces[label]], [e.rotation for e in surfaces[label]])

    return dict(zip(surfaces, cases.context.workers.map(learn, surfaces), strict=True))


def train_pipeline(
    cases: TrainingSet, shapes: dict[int, ShapeModel], named: int, methods: Methods, network: NetworkLabeller | None
) -> Pipeline:
    """The first `named` landmarks of `cases` are the user's, and the rest are the structures' anchors."""
    context, examples, pose_varies = cases.context, list(cases.examples.values()), cases.annotations.pose_varies
    if examples[0].scan.surface:
        on_surfaces = train_on_surfaces(examples, context, methods.detector, methods.refines_landmarks)
        return Pipeline(on_surfaces, (), (), _train_fit(cases, {}, methods.cost), ())
    labels, finding = tuple(cases.annotations.regions), context
    if network and not (named or pose_varies):
        finding = replace(context, effort=context.effort * _EFFORT_TO_FIND)
    fitting = replace(cases, context=replace(context, effort=context.effort * _EFFORT_TO_FOLLOW)) if network else cases
    follows = network and methods.cost is train_learned
    cost = partial(train_learned, spacing=_SPACING_TO_FOLLOW) if follows else methods.cost
    fit, landmarks = context.workers.together(
        lambda: _train_fit(fitting, shapes, cost) if methods.fits_shapes(network) else None,
        lambda: train_landmarks(examples, named, pose_varies, finding, methods.detector, methods.refines_landmarks),
    )
    fit = replace(fit, fit=_STEPS_TO_FOLLOW) if fit and follows and len(examples) >= ENOUGH_CASES else fit
    no_anchors = np.zeros(0, int)
    structures = tuple(StructureModel(shapes.get(n), cases.anchor_vertices.get(n, no_anchors)) for n in labels)
    meshes = {
        label: {n: match.mesh for n, match in found.items()} for label, found in cases.annotations.matches.items()
    }
    tips = find_tips(cases.examples, meshes, landmarks.locator.spatial.scatter[:named].tolist(), context.voxel)
    labeller: Labeller = replace(network, fit=fit) if network else fit
    return Pipeline(landmarks, labels, structures, labeller, tips if landmarks.refines else ())


def _train_fit(cases: TrainingSet, shapes: dict[int, ShapeModel], cost: CostTrainer) -> FitLabeller:
    context, labels, surfaces = cases.context, tuple(shapes), cases.surfaces
    # Structures share one budget, which grows slowly with their number, but each keeps a fifth of a full one.
    shared = replace(context, effort=context.effort * max(len(labels) ** -0.7, 0.2) if labels else 0)
    fits = context.workers.map(lambda label: StructureFit(shapes[label], tuple(cost(surfaces[label], shared))), labels)
    return FitLabeller(labels, tuple(fits), cases.annotations.touching)
