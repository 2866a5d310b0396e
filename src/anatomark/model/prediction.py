"""What a model says about one scan."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anatomark.geometry import LabelMap, Landmarks, Mesh, Volume
from anatomark.io import images, voxels
from anatomark.landmarks.detector import Candidates
from anatomark.model.doubts import Doubt
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True, eq=False)
class Structure:
    """One structure's result. Where it was not found, `mesh` is None and the measures are NaN.

    `quality` estimates the Dice. A `cut` structure reaches the scan's edge: its mask and `volume` (mm^3) cover what
    is in view, while its mesh and `area` (mm^2) go on as the shape model expects. `coefficients` place the shape
    along the shape model's modes, in standard deviations. A structure of no fixed form has a plain surface and no
    coefficients, and `corresponds` is False. A `corrected` one follows the user's mask, and its quality is NaN.
    """

    label: int
    mesh: Mesh | None
    quality: float
    cut: bool
    volume: float
    area: float
    coefficients: np.ndarray
    corresponds: bool = True
    corrected: bool = False

    @property
    def found(self) -> bool:
        return self.mesh is not None


@dataclass(frozen=True, eq=False)
class Prediction:
    """Landmarks, labels and meshes for `image`, in LPS mm.

    For each landmark, `probabilities` is the chance that it is in the scan and was found, and `radii` is the distance
    in mm that holds the true position nine times in ten (NaN if it is missing). `labels` is on the image's grid, or
    None for a model without structures. `doubts` says why a person should look at this case, if anything does.
    `case` is the name of the scan's file, if it had one, and `model` is the fingerprint of the model.
    Where specimens lie in any pose, the columns of `axes` (3, 3) are the directions of this one's width, length and
    height. `corrected_landmarks` names those that the user has placed, whose probability and radius are NaN.
    `side` is that of a surface: "left" or "right" if the training cases named theirs, and else "usual" or "mirrored".
    It is None for scans, for symmetric anatomy, and where nothing was found.
    """

    image: Volume
    landmarks: Landmarks
    probabilities: np.ndarray
    radii: np.ndarray
    candidates: dict[str, Candidates]
    labels: LabelMap | None
    structures: dict[str, Structure]
    doubts: tuple[Doubt, ...]
    case: str = "scan"
    model: str = ""
    axes: np.ndarray | None = None
    corrected_landmarks: tuple[str, ...] = ()
    side: str | None = None

    @property
    def corrected(self) -> bool:
        return bool(self.corrected_landmarks) or any(found.corrected for found in self.structures.values())

    @property
    def meshes(self) -> dict[str, Mesh]:
        return {name: found.mesh for name, found in self.structures.items() if found.mesh is not None}

    def to_sitk(self) -> Any:
        """The labels as a `SimpleITK.Image` on the scan's grid."""
        return images.to_sitk(self._labels())

    def to_nibabel(self) -> Any:
        """The labels as a `nibabel.Nifti1Image`, with the scan's own qform and sform if it had them."""
        return images.to_nibabel(self._labels())

    def to_array(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels [i, j, k] and the (4, 4) affine from their indices to **RAS** mm, as `predict` takes them."""
        return self._labels().array, voxels.RAS_TO_LPS @ self.image.grid.index_to_world

    def _labels(self) -> Volume:
        if self.labels is None:
            raise AnatomarkError("the model has no structures, so there are no labels; use `.landmarks`")
        return Volume(self.labels.array, self.image.grid, self.image.source)
