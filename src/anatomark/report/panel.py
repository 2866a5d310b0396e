"""All that the prediction report shows of one case, as plain values."""

from typing import TYPE_CHECKING, Any

import numpy as np

from anatomark.geometry.raster import bounding_box
from anatomark.report.page import plain
from anatomark.report.slices import Outlines, close_up_reaches, close_ups, orthogonal_views, padded_box
from anatomark.report.surfaces import pack_mesh

if TYPE_CHECKING:
    from anatomark.model.prediction import Prediction

_VERTICES_A_CASE = 8000
_MOST_STRUCTURE_VIEWS = 8
_STRUCTURE_PIXELS = 60_000  # a plane, for all structures together


def case_panel(prediction: "Prediction", case: str) -> dict[str, Any]:
    """Pictures and measures for `write_prediction_report`, ready for JSON. Only the voxels that are shown are read."""
    image, landmarks, meshes = prediction.image, prediction.landmarks, prediction.meshes
    grid, present = image.grid, landmarks.present
    colours = {structure.label: n for n, structure in enumerate(prediction.structures.values())}
    outlines = [] if prediction.labels is None else [Outlines(prediction.labels, colours)]
    in_view = {name: mesh.vertices[grid.contains(mesh.vertices)] for name, mesh in meshes.items()}
    in_view = {name: points for name, points in in_view.items() if len(points)}
    overview = orthogonal_views(image, _centre(prediction, in_view), grid.corners, outlines)

    worst = sorted(in_view, key=lambda name: prediction.structures[name].quality)[:_MOST_STRUCTURE_VIEWS]
    pixels = min(192, int(np.sqrt(_STRUCTURE_PIXELS / max(len(worst), 1))))
    views = {
        name: orthogonal_views(image, points.mean(axis=0), padded_box(points, grid, 0.15), outlines, pixels)
        for name, points in in_view.items()
        if name in worst
    }
    structures = [
        {
            "name": name,
            "cut": bool(structure.cut),
            "quality": plain(structure.quality),
            "volume": plain(structure.volume),
            "area": plain(structure.area),
            "views": views.get(name),
            "mesh": pack_mesh(meshes[name], _VERTICES_A_CASE // len(prediction.structures)) if name in meshes else None,
        }
        for name, structure in prediction.structures.items()
    ]
    reaches = close_up_reaches(grid, prediction.radii)
    rows = zip(landmarks.names, present, landmarks.positions, prediction.probabilities, prediction.radii, strict=True)
    return {
        "case": case,
        "doubts": list(prediction.doubts),
        "shape": list(grid.shape),
        "spacing": plain(grid.spacing),
        "overview": overview,
        "structures": structures,
        "landmarks": [
            {
                "name": name,
                "position": plain(position) if there else None,
                "probability": plain(probability),
                "radius": plain(radius),
                "reach": plain(reach),
            }
            for (name, there, position, probability, radius), reach in zip(rows, reaches, strict=True)
        ],
        "closeUps": close_ups(image, landmarks.positions[present], reaches[present]) if present.any() else None,
    }


def _centre(prediction: "Prediction", in_view: dict[str, np.ndarray]) -> np.ndarray:
    """The middle of what was found, or of the largest structure where the middle lies in none."""
    grid, landmarks = prediction.image.grid, prediction.landmarks
    if prediction.labels is None or not in_view:
        return (landmarks.positions[landmarks.present] if landmarks.present.any() else grid.corners).mean(axis=0)
    middle = np.vstack(list(in_view.values())).mean(axis=0)
    if prediction.labels.array[bounding_box(grid, middle[None])].any():
        return middle
    return in_view[max(in_view, key=lambda name: prediction.structures[name].volume)].mean(axis=0)
