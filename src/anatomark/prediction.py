"""What a model says about one scan."""

from dataclasses import dataclass

import numpy as np

from anatomark.geometry import LabelMap, Landmarks, Mesh, Volume
from anatomark.landmarks.detector import Candidates


@dataclass(frozen=True, eq=False)
class Structure:
    """One structure's result. Where it was not found, `mesh` is None and the measures are NaN.

    `quality` estimates the Dice. A `cut` structure reaches the scan's edge: its mask and `volume` (mm^3) cover what
    is in view, while its mesh and `area` (mm^2) go on as the shape model expects. `coefficients` place the shape
    along the shape model's modes, in standard deviations.
    """

    label: int
    mesh: Mesh | None
    quality: float
    cut: bool
    volume: float
    area: float
    coefficients: np.ndarray

    @property
    def found(self) -> bool:
        return self.mesh is not None


@dataclass(frozen=True, eq=False)
class Prediction:
    """Landmarks, labels and meshes for `image`, in LPS mm.

    For each landmark, `probabilities` is the chance that it is in the scan and was found, and `radii` is the distance
    in mm that holds the true position nine times in ten (NaN if it is missing). `labels` is on the image's grid, or
    None for a model without structures. `doubts` says why a person should look at this case, if anything does.
    """

    image: Volume
    landmarks: Landmarks
    probabilities: np.ndarray
    radii: np.ndarray
    candidates: dict[str, Candidates]
    labels: LabelMap | None
    structures: dict[str, Structure]
    doubts: tuple[str, ...]

    @property
    def meshes(self) -> dict[str, Mesh]:
        return {name: found.mesh for name, found in self.structures.items() if found.mesh is not None}
