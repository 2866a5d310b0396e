"""A prediction as it is once a person has corrected its masks or its landmarks."""

from dataclasses import replace

import numpy as np

from anatomark.geometry import LabelMap, Landmarks, Status, Volume
from anatomark.geometry.raster import bounding_box
from anatomark.geometry.transforms import Similarity, rotation_angle
from anatomark.io.masks import Mask, split_masks
from anatomark.model.axes import principal_axes
from anatomark.model.prediction import Prediction, Structure
from anatomark.model.trained import Model
from anatomark.shapes.drawing import draw_mesh, plain_surface
from anatomark.shapes.model import ShapeModel

_MOVED = 1e-3  # of a voxel; less is the rounding of a file
_FEWEST_TO_TURN = 3  # landmarks
_WRONG_POSE = 30  # degrees; within them, the model's pose is surer than that of a few landmarks
_SPARE_VOXELS = 3


def corrected(
    model: Model, prediction: Prediction, labels: LabelMap | None = None, landmarks: Landmarks | None = None
) -> Prediction:
    """The `model`'s `prediction` with these `labels`, on its scan's grid, and these `landmarks`, under its names.

    Only what differs counts as corrected. It is measured afresh, and loses the model's scores and doubts.
    """
    if landmarks is not None:
        prediction = _with_landmarks(model, prediction, landmarks)
    if labels is not None:
        prediction = _with_labels(model, prediction, labels)
    redrawn = {name for name, structure in prediction.structures.items() if structure.corrected}
    moved = set(prediction.corrected_landmarks)
    everything = len(redrawn) + len(moved) == len(prediction.structures) + len(prediction.landmarks)
    doubts = (doubt for doubt in prediction.doubts if doubt.structure not in redrawn and doubt.landmark not in moved)
    return replace(prediction, doubts=() if everything else tuple(doubts))


def moved_landmarks(before: Landmarks, after: Landmarks, voxel: float) -> np.ndarray:
    """(n,) whether each has been moved, placed or removed."""
    distances = np.linalg.norm(after.positions - before.positions, axis=1)
    return (before.present != after.present) | (distances > _MOVED * voxel)


def redrawn_labels(before: LabelMap, after: LabelMap) -> set[int]:
    """The values whose whole masks differ."""
    old, new = split_masks(before), split_masks(after)
    kept = {v for v in old.keys() & new.keys() if old[v].box == new[v].box and np.array_equal(old[v].bits, new[v].bits)}
    return (old.keys() | new.keys()) - kept


def _with_landmarks(model: Model, prediction: Prediction, given: Landmarks) -> Prediction:
    own, axes = prediction.landmarks, prediction.axes
    moved = moved_landmarks(own, given, prediction.image.grid.spacing.min())
    status = tuple(Status.PRESENT if there else Status.MISSING for there in given.present)
    landmarks = replace(own, positions=np.where(moved[:, None], given.positions, own.positions), status=status)
    # A mirrored surface cannot be turned onto the mean.
    may_turn = axes is not None and moved.any() and not model.takes_surfaces
    if may_turn and len(placed := np.flatnonzero(landmarks.present)) >= _FEWEST_TO_TURN:
        pose = Similarity.fit(model.pipeline.landmarks.spatial.mean[placed], landmarks.positions[placed])
        turned = pose.rotation @ principal_axes(model.pipeline)
        axes = turned if axes is None or rotation_angle(axes.T @ turned) > _WRONG_POSE else axes
    return replace(
        prediction,
        landmarks=landmarks,
        probabilities=np.where(moved, np.nan, prediction.probabilities),
        radii=np.where(moved, np.nan, prediction.radii),
        axes=axes,
        corrected_landmarks=tuple(own.names[n] for n in np.flatnonzero(moved)),
    )


def _with_labels(model: Model, prediction: Prediction, labels: LabelMap) -> Prediction:
    redrawn, masks = redrawn_labels(prediction.labels or labels, labels), split_masks(labels)
    rotation = np.eye(3) if prediction.axes is None else prediction.axes @ principal_axes(model.pipeline).T
    structures = {
        name: _redrawn(own, masks.get(own.label), model.shape_models.get(name), rotation)
        if own.label in redrawn
        else own
        for name, own in prediction.structures.items()
    }
    return replace(prediction, labels=labels, structures=structures)


def _redrawn(old: Structure, mask: Mask | None, shape: ShapeModel | None, rotation: np.ndarray) -> Structure:
    unknown = np.full(len(old.coefficients), np.nan)
    erased = Structure(old.label, None, np.nan, False, np.nan, np.nan, unknown, old.corresponds, corrected=True)
    if mask is None:
        return erased
    grid = mask.grid
    box = bounding_box(grid, grid.cropped(mask.box).corners, _SPARE_VOXELS)
    target = Volume(mask.within(box), grid.cropped(box))
    # The predicted mesh is a guide only if it was about right.
    start = old.mesh if old.mesh and target.grid.contains(old.mesh.vertices.mean(axis=0)) else None
    if shape and (drawing := draw_mesh(target, shape, rotation, view=grid, start=start)):
        mesh, coefficients = drawing.mesh, shape.coefficients(drawing.completed)
    elif plain := plain_surface(target):
        mesh, coefficients = plain, unknown
    else:
        return erased
    cut = any(part.start == 0 or part.stop == side for part, side in zip(mask.box, grid.shape, strict=True))
    volume = mask.size * grid.voxel_volume
    return replace(erased, mesh=mesh, cut=cut, volume=volume, area=mesh.area, coefficients=coefficients)
