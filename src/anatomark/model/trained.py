"""A trained model: predicting with it, saving it and loading it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import anatomark.model.methods  # noqa: F401 (registers the parts that a file may hold)
from anatomark.geometry import Curve, Grid, LabelMap, Landmarks, Scan, Status, Volume
from anatomark.geometry.intensity import Intensity
from anatomark.geometry.raster import bounding_box
from anatomark.geometry.surface import Surface
from anatomark.io.channels import as_scan, scan_name
from anatomark.io.images import Spacing
from anatomark.io.problems import listed
from anatomark.landmarks.surfaces.model import SurfaceLandmarkModel
from anatomark.model.axes import viewing_axes
from anatomark.model.calibration import Calibration
from anatomark.model.differences import UsualView, value_differences
from anatomark.model.file import ModelFile, read_model
from anatomark.model.pipeline import Pipeline, Verdict
from anatomark.model.prediction import Prediction, Structure
from anatomark.model.review import Review
from anatomark.model.unmeasured import unmeasured
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import stored
from anatomark.runtime.workers import single_threaded
from anatomark.shapes.model import ShapeModel


@stored("model")
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Everything needed to predict. `voxel` is the working resolution in mm, `structure_names` follow
    `pipeline.labels`, and `settings` records the options of training and the number of cases. `channel_names` is empty
    for a model of one channel.
    """

    intensity: Intensity
    voxel: float
    landmark_names: tuple[str, ...]
    structure_names: tuple[str, ...]
    pipeline: Pipeline
    calibration: Calibration
    settings: dict[str, Any]
    review: Review = Review()
    curves: tuple[Curve, ...] = ()  # of semilandmarks, by their indices into `landmark_names`
    channel_names: tuple[str, ...] = ()
    further_intensities: tuple[Intensity, ...] = ()  # `intensity` is the first channel's
    side_names: tuple[str, str] = ("usual", "mirrored")  # of surfaces like most training cases, and of the others
    usual_view: UsualView | None = None

    @property
    def takes_surfaces(self) -> bool:
        """Whether it learnt from surfaces, and not from scans."""
        return isinstance(self.pipeline.landmarks, SurfaceLandmarkModel)

    @property
    def structures(self) -> dict[int, str]:
        """{label value: name}."""
        return dict(zip(self.pipeline.labels, self.structure_names, strict=True))

    @property
    def shape_models(self) -> dict[str, ShapeModel]:
        """By name, for the structures of fixed form."""
        parts = zip(self.structure_names, self.pipeline.structures, strict=True)
        return {name: part.shape for name, part in parts if part.shape}

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        finds = f"{_counted('landmark', self.landmark_names)} and {_counted('structure', self.structure_names)}"
        kind = "surfaces" if self.takes_surfaces else f"{self.intensity.modality.upper()} at {self.voxel:.3g} mm"
        return f"<anatomark.Model of {finds}; {kind}; {options}>"

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one file, atomically. An existing file is kept unless `overwrite` is set or it is this very model."""
        self._file.write(Path(path), overwrite=overwrite)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 in the model's file, by which a folder of results knows its model."""
        return self._file.checksum

    @cached_property
    def _file(self) -> ModelFile:
        """A loaded model has the one that it came from, and so keeps its checksum in every later release."""
        return ModelFile.of(self, "model")

    def predict(self, image: Any, *, series: str | int | None = None, spacing: Spacing = None) -> Prediction:
        """Predict one scan: a path, a `Volume`, a SimpleITK or nibabel image, or an (array, RAS affine) pair.

        Several channels are a list of these, a dictionary by name, one with a fourth axis, or the path of a case's
        _0000 file. `series` chooses in a DICOM folder, and `spacing` is in mm, for a TIFF stack that states none.
        A surface is a path, a `Mesh` or a trimesh.
        """
        volume = as_scan(image, self.channel_names, series, spacing)
        if isinstance(volume, Surface) != self.takes_surfaces:
            kinds = "a scan of voxels", "a surface"
            given, wanted = kinds[not self.takes_surfaces], kinds[self.takes_surfaces]
            raise AnatomarkError(f"it is {given}, but the model takes {wanted}", "train a model on specimens like it")
        with single_threaded():
            scan = Scan.from_channels(volume, (self.intensity, *self.further_intensities), self.voxel)
            verdict = self.pipeline.run(scan, self.calibration)
            labels, structures = self._structures(verdict, volume.grid)
        status = tuple(Status.PRESENT if there else Status.MISSING for there in verdict.present)
        mirrored = verdict.placement.mirrored if verdict.present.any() else None
        return Prediction(
            volume,
            Landmarks(self.landmark_names, verdict.placement.positions[: len(status)], status, self.curves),
            verdict.probabilities,
            verdict.radii,
            dict(zip(self.landmark_names, verdict.placement.candidates, strict=False)),
            labels,
            structures,
            (
                *self.review.doubts(
                    verdict, self.calibration, self.landmark_names, self.structures, self._differences(volume)
                ),
                *unmeasured(volume, verdict, labels, self.landmark_names, self.structures, 2 * self.voxel),
            ),
            scan_name(image, self.channel_names),
            self.fingerprint,
            viewing_axes(self.pipeline, verdict.placement.rotation),
            side=None if mirrored is None else self.side_names[mirrored],
        )

    def _differences(self, volume: Volume) -> Iterator[str]:
        if self.usual_view:
            yield from value_differences(volume, (self.intensity, *self.further_intensities), self.channel_names)
            yield from self.usual_view.differences(volume.grid)

    def _structures(self, verdict: Verdict, grid: Grid) -> tuple[LabelMap | None, dict[str, Structure]]:
        if not self.structures:
            return None, {}
        labels = replace(self.pipeline.labeller.paint(verdict.segments, grid), names=self.structures)
        shapes = self.shape_models
        return labels, {
            name: _measure(label, verdict, labels, shapes.get(name)) for label, name in self.structures.items()
        }


def load(path: str | Path) -> Model:
    """Open a model file. It holds only arrays and plain values, so opening it runs no code."""
    file, model = read_model(Path(path))
    if not isinstance(model, Model):
        raise AnatomarkError(f"{path}: it does not hold a trained model")
    vars(model)["_file"] = file
    return model


def _measure(label: int, verdict: Verdict, labels: LabelMap, shape: ShapeModel | None) -> Structure:
    coefficients = np.full(len(shape.deviations) if shape else 0, np.nan)
    if (segment := verdict.segments.get(label)) is None:
        return Structure(label, None, np.nan, False, np.nan, np.nan, coefficients, shape is not None)
    mesh, grid = segment.mesh, labels.grid
    box = bounding_box(grid, segment.hull, 1)
    inside = labels.covered[label][box] if label in labels.covered else labels.array[box] == label
    volume, cut = int(np.count_nonzero(inside)) * grid.voxel_volume, bool(grid.depth(mesh.vertices).min() < 0)
    coefficients = shape.coefficients(segment.completed or mesh) if shape else coefficients
    return Structure(label, mesh, verdict.qualities[label], cut, volume, mesh.area, coefficients, shape is not None)


def _counted(kind: str, names: tuple[str, ...]) -> str:
    return f"{len(names)} {kind}{'' if len(names) == 1 else 's'}" + (f" ({listed(names, 3)})" if names else "")
