"""All that the prediction report shows of one case, as plain values."""

from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.raster import Box, bounding_box
from anatomark.geometry.sampling import box_pattern
from anatomark.geometry.surface import Surface
from anatomark.geometry.volume import channels_of
from anatomark.io.masks import Mask, split_masks
from anatomark.model.doubts import Doubt
from anatomark.report.page import plain
from anatomark.report.slices import close_up_reaches, padded_box
from anatomark.report.stacks import GreyScale, coarseness, is_as_good, pack_stack, strided
from anatomark.report.surfaces import clustered, pack_mesh
from anatomark.results.flags import crossed_limit

if TYPE_CHECKING:
    from anatomark.model.prediction import Prediction

_VERTICES_A_CASE, _VERTICES_A_STRUCTURE = 12_000, 500
_SPECIMEN_VERTICES, _SURFACE_VERTICES = 30_000, 12_000
# The most voxels for the whole scan, for all that was found, and for the structures' and landmarks' own closer views.
_SCAN_VOXELS, _FOUND_VOXELS, _STRUCTURE_VOXELS, _LANDMARK_VOXELS = 250_000, 10_000_000, 3_000_000, 500_000
_SAMPLED_VOXELS = 30_000
_MARGIN = 0.1  # of what is looked at, on each side


@dataclass(eq=False)
class _Views:
    """Gathers the `boxes` of voxels that the views need. `grid` is the scan's, in the viewer's frame."""

    grid: Grid
    boxes: list[Box] = field(default_factory=list)

    def add(self, corners: np.ndarray, centre: np.ndarray, voxels: float) -> dict[str, Any]:
        """A view of all between two `corners`, which opens at `centre`. It shares a box where one is as good."""
        wanted = strided(bounding_box(self.grid, np.array(list(product(*corners.T)))), self.grid, voxels)
        usable = [box for box in self.boxes if is_as_good(box, wanted)]
        best = min(usable, key=coarseness, default=wanted)
        if not usable:
            self.boxes.append(best)
        return {"corners": plain(corners), "centre": plain(centre), "stack": self.boxes.index(best)}


def case_panel(prediction: "Prediction", case: str, *, specimen: Mesh | None = None) -> dict[str, Any]:
    """Pictures and measures for `write_prediction_report`, ready for JSON. Only the voxels that are shown are read.

    Landmarks are shown on `specimen`, in LPS mm, or on a surface itself. Without either and without structures, the
    viewer draws the scan's surface of equal intensity that passes closest to them.
    """
    if specimen is None and isinstance(prediction.image, Surface):
        specimen = clustered(prediction.image.mesh, _SURFACE_VERTICES)
    structures = [
        {
            "name": name,
            "found": each.found,
            "cut": bool(each.cut),
            "corresponds": each.corresponds,
            "corrected": each.corrected,
            "quality": plain(each.quality),
            "volume": plain(each.volume),
            "area": plain(each.area),
        }
        for name, each in prediction.structures.items()
    ]
    frame = _scan_axes(prediction.image) if prediction.axes is None else prediction.axes
    points = prediction.landmarks
    rows = zip(points.names, points.present, points.positions, prediction.probabilities, prediction.radii, strict=True)
    landmarks = [
        {
            "name": name,
            "position": plain(position @ frame) if present else None,
            "probability": plain(probability),
            "radius": plain(radius),
            "corrected": name in prediction.corrected_landmarks,
        }
        for name, present, position, probability, radius in rows
    ]
    most = max(_VERTICES_A_CASE // max(len(structures), 1), _VERTICES_A_STRUCTURE)
    for structure, each in zip(structures, prediction.structures.values(), strict=True):
        structure["mesh"] = each.mesh and pack_mesh(Mesh(each.mesh.vertices @ frame, each.mesh.faces), most)
    pictures = {
        "shape": list(prediction.image.grid.shape),
        "spacing": plain(prediction.image.grid.spacing),
        "turned": prediction.axes is not None,
        "side": prediction.side,
        "surface": isinstance(prediction.image, Surface),
        "structures": structures,
        "landmarks": landmarks,
        "specimen": specimen and pack_mesh(Mesh(specimen.vertices @ frame, specimen.faces), _SPECIMEN_VERTICES),
    }
    reasons = [_reason(doubt) for doubt in prediction.doubts]
    return panel_of(case, reasons, pictures | _slices(prediction, frame, structures, landmarks))


def panel_of(case: str, reasons: list[dict[str, Any]], pictures: dict[str, Any]) -> dict[str, Any]:
    """The figures of a case's line in the table, beside its `pictures`."""
    structures, landmarks = pictures["structures"], pictures["landmarks"]
    volumes = [each["volume"] or 0.0 for each in structures if each["found"]]
    placed = [each for each in landmarks if each["position"]]
    return {
        "case": case,
        "reasons": reasons,
        "corrected": any(each["corrected"] for each in (*structures, *landmarks)),
        "structures": len(structures),
        "quality": min((each["quality"] or 0.0 for each in structures if not each["corrected"]), default=None),
        "volume": sum(volumes) if volumes else None,
        "landmarks": len(landmarks),
        "placed": len(placed),
        "side": pictures.get("side"),
        "radius": max((each["radius"] for each in placed if each["radius"] is not None), default=None),
        "pictures": pictures,
    }


def _reason(doubt: str) -> dict[str, Any]:
    """The `subject` is the row of the viewer that it leads to."""
    subject = "scan"
    if isinstance(doubt, Doubt) and (doubt.landmark, doubt.structure) != (None, None):
        subject = f"structure {doubt.structure}" if doubt.landmark is None else f"landmark {doubt.landmark}"
    return {"text": str(doubt), "subject": subject, "limit": crossed_limit(doubt)}


def _scan_axes(image: Volume) -> np.ndarray:
    """(3, 3) columns at right angles, nearest to L, P and S, that keep the plane of the scan's own slices."""
    grid = image.canonical().grid
    order = np.argsort(grid.spacing[::-1].round(6), kind="stable")
    turn, lengths = np.linalg.qr(grid.axes[:, ::-1][:, order])
    return (turn * np.sign(np.diag(lengths)))[:, np.argsort(order)]


def _slices(
    prediction: "Prediction", frame: np.ndarray, structures: list[dict[str, Any]], landmarks: list[dict[str, Any]]
) -> dict[str, Any]:
    """The voxels, and the views of the whole scan and of all that was found. Each row gets its own `view`."""
    image, labels = prediction.image, prediction.labels
    grid = Grid.from_axes(image.grid.shape, frame.T @ image.grid.axes, image.grid.to_world(np.zeros(3)) @ frame)
    values = [each.label for each in prediction.structures.values()]
    masks = {value: mask for value, mask in (split_masks(labels) if labels else {}).items() if value in values}
    spans = {value: grid.cropped(mask.box).corners for value, mask in masks.items()}
    centres = {value: _middle(mask, grid) for value, mask in masks.items()}
    positions = prediction.landmarks.positions[prediction.landmarks.present] @ frame

    views, found = _Views(grid), None
    scan = np.array([grid.corners.min(axis=0), grid.corners.max(axis=0)])
    centre, extent = scan.mean(axis=0), np.vstack([*spans.values()]) if spans else positions
    if len(extent):
        largest = max(masks, key=lambda value: masks[value].size, default=None)
        centre = positions.mean(axis=0) if largest is None else centres[largest]
        found = views.add(padded_box(extent, grid, _MARGIN), centre, _FOUND_VOXELS)
    whole = views.add(scan, centre, _SCAN_VOXELS if found else _FOUND_VOXELS / 5)
    for structure, value in zip(structures, values, strict=True):
        if value in spans:
            corners = padded_box(spans[value], grid, _MARGIN)
            structure["view"] = views.add(corners, centres[value], _STRUCTURE_VOXELS / len(spans))
    for landmark, reach in zip(landmarks, close_up_reaches(grid, prediction.radii), strict=True):
        if landmark["position"]:
            at = np.array(landmark["position"])
            landmark["view"] = views.add(at + np.array([[-reach], [reach]]), at, _LANDMARK_VOXELS / len(positions))

    everywhere = strided(tuple(slice(0, side) for side in grid.shape), grid, _SAMPLED_VOXELS)
    near = strided(views.boxes[0], grid, _SAMPLED_VOXELS)
    around = _surroundings(grid, positions)
    channels = []
    for channel in channels_of(image):
        tissue = channel.array[near][labels.array[near] > 0] if labels and masks else channel.array[around]
        channels.append((channel.array, GreyScale.of(channel.array[everywhere], tissue)))
    return {
        "steps": (1 / np.linalg.norm(grid.world_to_index[:3, :3], axis=0)).tolist(),
        "whole": whole,
        "found": found,
        "level": _surface_level(image.array[around]) if len(positions) and not values else None,
        "channels": [{"values": scale.values.tolist(), "levels": scale.levels.tolist()} for _, scale in channels],
        "stacks": [pack_stack(box, grid, channels, labels, masks, values) for box in views.boxes],
    }


def _middle(mask: Mask, grid: Grid) -> np.ndarray:
    """A point whose three planes all cut the structure, even if it is hollow or in parts."""
    inside = mask.within(mask.box)
    front, side = inside.any(axis=2), inside.any(axis=1)
    counts = front.sum(axis=1), front.sum(axis=0), side.sum(axis=0)
    return grid.cropped(mask.box).to_world(np.array([np.searchsorted(n.cumsum(), n.sum() / 2) for n in counts]))


def _surroundings(grid: Grid, positions: np.ndarray) -> tuple[np.ndarray, ...]:
    """The indices, each (positions, 27), of the voxel at each position and of those that touch it."""
    steps = box_pattern(3, 3, 3).astype(int)
    index = np.rint(grid.to_index(positions)).astype(int)[:, None] + steps
    return tuple(np.moveaxis(np.clip(index, 0, np.array(grid.shape) - 1), -1, 0))


def _surface_level(surroundings: np.ndarray) -> float | None:
    """A landmark on a surface has the intensities of both its sides around it."""
    values = np.ma.masked_invalid(surroundings.astype(float))
    return plain(np.ma.median((values.min(axis=1) + values.max(axis=1)) / 2)) if values.count() else None
