"""Annotated scans, as training and evaluation see them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from anatomark.geometry import Curve, Grid, LabelMap, Landmarks, Mesh, Volume
from anatomark.geometry.intensity import Modality
from anatomark.io import images, labels
from anatomark.io.channels import ScanFiles
from anatomark.io.label_scheme import LabelScheme
from anatomark.io.masks import with_hidden_parts
from anatomark.io.meshes import read_mesh
from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True, eq=False)
class Case:
    """One scan and its annotations. `landmarks` follows the data set's `landmark_names`, in LPS mm.

    Cases of one `group`, such as scans of one person, belong in one fold. `scan` is None only in a data set opened
    without images. `layers_path` is a prediction's .seg.nrrd, which has what its plain label map hides.
    """

    name: str
    group: str
    scan: ScanFiles | None
    landmarks: Landmarks | None = None
    labels_path: Path | None = None
    landmarks_path: Path | None = None
    mesh_paths: dict[str, Path] = field(default_factory=dict)
    structures: dict[int, str] = field(default_factory=dict)
    covariates: dict[str, str] = field(default_factory=dict)  # its cells of cases.csv, by their columns' titles
    scheme: LabelScheme = field(default_factory=LabelScheme)
    layers_path: Path | None = None

    @property
    def image_path(self) -> Path | None:
        """The scan's file or folder: that of the first channel, if each has its own."""
        return self.scan.path if self.scan else None

    @property
    def drawn(self) -> frozenset[int] | None:
        """The structures that the label file lists, so that one without voxels is absent and not merely undrawn.

        It is None for a plain label map, which cannot tell the two apart.
        """
        if self.labels_path is None:
            return frozenset()
        listed = list(labels.label_names(self.labels_path).values())
        return frozenset(filter(None, self.scheme.values_of(listed, self.structures))) if listed else None

    def read_image(self) -> Volume:
        """The scan: a `MultiChannel` where the data set has several channels."""
        return self._scan().read()

    def read_grid(self) -> Grid:
        """The scan's grid, from headers alone."""
        return self._scan().read_grid()

    def read_labels(self, grid: Grid | None = None) -> LabelMap | None:
        """The data set's structures under its values, on `grid` or else the file's own; None without a label file."""
        if self.labels_path is None:
            return None
        if grid is None and self.scan and labels.needs_scan(self.labels_path):
            grid = self.read_grid()
        found = self._read_labels(self.labels_path, grid)
        if self.layers_path and self.drawn is None and images.count_channels(self.layers_path) > 1:
            return with_hidden_parts(found, self._read_labels(self.layers_path, found.grid))
        return found

    def read_meshes(self) -> dict[str, Mesh]:
        """The case's own meshes by structure name; most data sets have none."""
        return {structure: read_mesh(path) for structure, path in self.mesh_paths.items()}

    def _read_labels(self, path: Path, grid: Grid | None) -> LabelMap:
        names = self.structures
        return labels.read_labels(path, grid, names=names, structures=list(names), scheme=self.scheme)

    def _scan(self) -> ScanFiles:
        if self.scan is None:
            raise AnatomarkError(f"the case {self.name!r} has no scan", "put it in the data set's folder images/")
        return self.scan


@dataclass(frozen=True, eq=False)
class Dataset:
    """`cases` sorted by name, and `structures` as {label value: name}. It holds no voxels, so it is cheap to pickle.

    `channel_names` is empty where a scan has one channel. `modalities` has an entry for each, None if it is unknown.
    """

    cases: tuple[Case, ...]
    structures: dict[int, str]
    landmark_names: tuple[str, ...]
    channel_names: tuple[str, ...] = ()
    modalities: tuple[Modality | None, ...] = (None,)
    curves: tuple[Curve, ...] = ()  # of semilandmarks, by their indices into `landmark_names`

    @property
    def modality(self) -> Modality | None:
        """That of the first channel."""
        return self.modalities[0]

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """These cases, in the data set's order, with all of its structures and landmark names."""
        return replace(self, cases=tuple(sorted((self.cases[index] for index in indices), key=lambda case: case.name)))
