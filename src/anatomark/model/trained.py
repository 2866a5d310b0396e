"""A trained model: predicting with it, saving it and loading it."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import anatomark.model.methods  # noqa: F401 (registers the parts that a file may hold)
from anatomark.geometry import Grid, LabelMap, Landmarks, Mesh, Scan, Status
from anatomark.geometry.intensity import Intensity
from anatomark.geometry.raster import bounding_box, paint
from anatomark.io.images import as_volume, case_name
from anatomark.model.calibration import Calibration, QualityScale
from anatomark.model.doubts import Doubt
from anatomark.model.file import fingerprint, read_model, write_model
from anatomark.model.pipeline import Pipeline
from anatomark.model.prediction import Prediction, Structure
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import single_threaded
from anatomark.shapes.model import ShapeModel

_ABSENT_BELOW = 0.05  # chance of being right, below which a landmark that may be absent is reported as missing
_DOUBTFUL_BELOW = 0.7  # a landmark's probability
_MAY_BE_IN_VIEW = 0.3  # with a smaller chance of lying in the scan, a low probability is no cause for doubt
_RECOGNISED, _FAMILIAR = 0.5, 0.95  # chances that the scan shows the anatomy: to report any, and to raise no doubt
_DOUBTFUL_RADIUS = 2.5  # times the usual one
_NO_STRUCTURE_BELOW = 0.75  # of the usual Dice


@stored("model")
@dataclass(frozen=True, eq=False)
class Model:
    """Everything needed to predict. `voxel` is the working resolution in mm, `structure_names` follow
    `pipeline.labels`, and `settings` records the options of training and the number of cases.
    """

    intensity: Intensity
    voxel: float
    landmark_names: tuple[str, ...]
    structure_names: tuple[str, ...]
    pipeline: Pipeline
    calibration: Calibration
    settings: dict[str, Any]

    @property
    def structures(self) -> dict[int, str]:
        """{label value: name}."""
        return dict(zip(self.pipeline.labels, self.structure_names, strict=True))

    @property
    def shape_models(self) -> dict[str, ShapeModel]:
        return {name: part.shape for name, part in zip(self.structure_names, self.pipeline.structures, strict=True)}

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one file, atomically. An existing file is kept unless `overwrite` is set or it is this very model."""
        write_model(self._plain(), Path(path), overwrite=overwrite)

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the model's contents."""
        return fingerprint(self._plain())

    def _plain(self) -> "Model":
        return Model(*(getattr(self, field.name) for field in fields(self)))

    def predict(self, image: Any) -> Prediction:
        """Predict one scan: a path, a `Volume`, a SimpleITK or nibabel image, or an (array, RAS affine) pair."""
        volume = as_volume(image)
        with single_threaded():
            scan = Scan.from_volume(volume, self.intensity, self.voxel)
            placement = self.pipeline.landmarks.place(scan)
            # In a blank scan all probes read alike, and may agree by that alone.
            recognition = self.calibration.recognition(placement) if np.ptp(scan.levels[-1].array) else 0.0
            surfaces = self.pipeline.segment(scan, placement) if recognition >= _RECOGNISED else {}
            qualities = {label: recognition * self._scales[label](s.confidence) for label, s in surfaces.items()}
            surfaces = {
                label: s
                for label, s in surfaces.items()
                if qualities[label] >= _NO_STRUCTURE_BELOW * self._scales[label].usual_dice
            }
            placement = self.pipeline.with_tips(placement, surfaces)
            labels, structures = self._structures(
                volume.grid, {label: s.mesh for label, s in surfaces.items()}, qualities
            )
        in_view, right, radii = self.calibration.landmarks(placement, scan.grid)
        plausible = (right >= _ABSENT_BELOW) | ~self.calibration.may_be_absent
        present = (recognition >= _RECOGNISED) & (in_view >= 0.5) & plausible
        status = tuple(Status.PRESENT if there else Status.MISSING for there in present)
        probabilities, radii = recognition * in_view * right, np.where(present, radii, np.nan)
        return Prediction(
            volume,
            Landmarks(self.landmark_names, placement.positions[: len(present)], status),
            probabilities,
            radii,
            dict(zip(self.landmark_names, placement.candidates, strict=False)),
            labels,
            structures,
            self._doubts(recognition, in_view, probabilities, radii, structures, qualities),
            case_name(image) if isinstance(image, str | Path) else "scan",
            self.fingerprint,
        )

    @property
    def _scales(self) -> dict[int, QualityScale]:
        return dict(zip(self.pipeline.labels, self.calibration.qualities, strict=True))

    def _structures(
        self, grid: Grid, meshes: dict[int, Mesh], qualities: dict[int, float]
    ) -> tuple[LabelMap | None, dict[str, Structure]]:
        if not self.structures:
            return None, {}
        labels = LabelMap(paint(meshes, grid, self.pipeline.touching), grid, names=self.structures)
        return labels, {
            name: _measure(label, meshes.get(label), qualities.get(label, np.nan), labels, self.shape_models[name])
            for label, name in self.structures.items()
        }

    def _doubts(
        self,
        recognition: float,
        in_view: np.ndarray,
        probabilities: np.ndarray,
        radii: np.ndarray,
        structures: dict[str, Structure],
        qualities: dict[int, float],
    ) -> tuple[Doubt, ...]:
        if recognition < _RECOGNISED:
            return (Doubt.of("anatomy not found", recognition, _RECOGNISED),)
        doubts = [Doubt.of("unfamiliar scan", recognition, _FAMILIAR)] if recognition < _FAMILIAR else []
        for n, name in enumerate(self.landmark_names):
            if in_view[n] > _MAY_BE_IN_VIEW and probabilities[n] < _DOUBTFUL_BELOW:
                doubts.append(Doubt.of("improbable landmark", probabilities[n], _DOUBTFUL_BELOW, landmark=name))
            elif radii[n] > (widest := _DOUBTFUL_RADIUS * self.calibration.usual_radii[n]):
                doubts.append(Doubt.of("vague landmark", radii[n], widest, landmark=name))
        for name, structure in structures.items():
            scale = self._scales[structure.label]
            if not structure.found:
                least = _NO_STRUCTURE_BELOW * scale.usual_dice
                doubts.append(Doubt.of("structure not found", qualities.get(structure.label), least, structure=name))
            elif structure.quality < scale.doubtful:
                doubts.append(Doubt.of("low quality", structure.quality, scale.doubtful, structure=name))
        return tuple(doubts)


def load(path: str | Path) -> Model:
    """Open a model file. It holds only arrays and plain values, so opening it runs no code."""
    model = read_model(Path(path))
    if not isinstance(model, Model):
        raise AnatomarkError(f"{path}: it does not hold a trained model")
    return model


def _measure(label: int, mesh: Mesh | None, quality: float, labels: LabelMap, shape: ShapeModel) -> Structure:
    if mesh is None:
        return Structure(label, None, np.nan, False, np.nan, np.nan, np.full(len(shape.deviations), np.nan))
    inside = labels.array[bounding_box(labels.grid, mesh.vertices, 1)] == label
    cut = bool(labels.grid.depth(mesh.vertices).min() < 0)
    return Structure(
        label,
        mesh,
        quality,
        cut,
        int(np.count_nonzero(inside)) * labels.grid.voxel_volume,
        mesh.area,
        shape.coefficients(mesh),
    )
