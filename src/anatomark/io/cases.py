"""Annotated scans, as training and evaluation see them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from anatomark.geometry import Curve, Grid, LabelMap, Landmarks, Mesh, Volume
from anatomark.geometry.intensity import Modality
from anatomark.io import images, labels
from anatomark.io.meshes import read_mesh
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True, eq=False)
class Case:
    """One scan and its annotations. `landmarks` follows the data set's `landmark_names`, in LPS mm.

    Cases of one `group`, such as scans of one person, belong in one fold. `image_path` is None only in a data set
    opened without images, and `image_channel` is set where the scan is one frame of a 4D file.
    """

    name: str
    group: str
    image_path: Path | None
    landmarks: Landmarks | None = None
    labels_path: Path | None = None
    landmarks_path: Path | None = None
    mesh_paths: dict[str, Path] = field(default_factory=dict)
    structures: dict[int, str] = field(default_factory=dict)
    image_channel: int | None = None
    covariates: dict[str, str] = field(default_factory=dict)  # its cells of cases.csv, by their columns' titles

    def read_image(self) -> Volume:
        return images.read_volume(self._scan_path(), channel=self.image_channel)

    def read_grid(self) -> Grid:
        """The scan's grid, from headers alone."""
        return images.read_grid(self._scan_path(), channel=self.image_channel)

    def read_labels(self, grid: Grid | None = None) -> LabelMap | None:
        """The data set's structures under its values, on `grid` or else the file's own; None without a label file."""
        if self.labels_path is None:
            return None
        return labels.read_labels(self.labels_path, grid, names=self.structures, structures=list(self.structures))

    def read_meshes(self) -> dict[str, Mesh]:
        """The case's own meshes by structure name; most data sets have none."""
        return {structure: read_mesh(path) for structure, path in self.mesh_paths.items()}

    def _scan_path(self) -> Path:
        if self.image_path is None:
            raise AnatomarkError(f"the case {self.name!r} has no scan; put it in the data set's folder images/")
        return self.image_path


@dataclass(frozen=True, eq=False)
class Dataset:
    """`cases` sorted by name, and `structures` as {label value: name}. It holds no voxels, so it is cheap to pickle."""

    cases: tuple[Case, ...]
    structures: dict[int, str]
    landmark_names: tuple[str, ...]
    modality: Modality | None = None
    curves: tuple[Curve, ...] = ()  # of semilandmarks, by their indices into `landmark_names`

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """These cases, in the data set's order, with all of its structures and landmark names."""
        return replace(self, cases=tuple(sorted((self.cases[index] for index in indices), key=lambda case: case.name)))
