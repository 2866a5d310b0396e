"""One prediction as the bytes of its files, ready to be sent home from a worker."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from anatomark.geometry import LabelMap, Volume
from anatomark.geometry.surface import Surface
from anatomark.geometry.volume import channels_of
from anatomark.io import voxels
from anatomark.io.atomic import safe_names, scratch_folder
from anatomark.io.labels import write_labels, write_rtstruct
from anatomark.io.landmarks import table, write_landmarks
from anatomark.io.masks import split_masks
from anatomark.io.meshes import write_mesh
from anatomark.io.scan_grids import remarks
from anatomark.io.tables import table_text, write_table
from anatomark.results.flags import FLAGS, case_flags
from anatomark.runtime.errors import AnatomarkError

if TYPE_CHECKING:
    from anatomark.model.prediction import Prediction

FORMATS = ("fcsv", "csv", "tps", "stl", "vtk", "seg.nrrd", "dicom-seg", "rtstruct", "candidates")
TABLES = ("landmarks.csv", "structures.csv", FLAGS)
CANDIDATE_HEADER = ("landmark", "rank", "x_lps_mm", "y_lps_mm", "z_lps_mm", "likelihood")

_SHEAR = 1e-4  # cosine between two axes, beyond which ITK will not take a NIfTI file's sform


@dataclass(frozen=True, eq=False)
class Rendered:
    """`files` by their path within the folder, and each of `TABLES` with this case's rows alone."""

    files: dict[str, bytes]
    tables: dict[str, bytes]
    scan: str
    notes: tuple[str, ...]


def check_formats(formats: Collection[str]) -> None:
    for name in formats:
        if name not in FORMATS:
            raise AnatomarkError(f"there is no output format {name!r}; choose from {', '.join(FORMATS)}")


def render(prediction: "Prediction", case: str, stem: str, formats: Collection[str]) -> Rendered:
    """The usual files, named `stem`, and those of `formats`.

    The latter go in exports/, since a second file for a case in labels/ or landmarks/ would spoil it as training data.
    """
    with scratch_folder() as folder:
        _write_landmarks(prediction, folder, stem, formats)
        notes = (
            *remarks(prediction.image.grid),
            *_write_structures(prediction, folder, stem, formats),
            *_write_dicom(prediction, folder, stem, formats),
        )
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return Rendered(files, _tables(prediction, case), volume_digest(prediction.image), notes)


def volume_digest(volume: Volume) -> str:
    """A SHA-256 of the voxels and their places."""
    if isinstance(volume, Surface):
        return hashlib.sha256(volume.mesh.vertices.tobytes() + volume.mesh.faces.tobytes()).hexdigest()
    digest = hashlib.sha256(f"{volume.grid.shape} {volume.array.dtype}".encode() + volume.grid.index_to_world.tobytes())
    for channel in channels_of(volume):
        for slab in voxels.slabs(volume.grid.shape):
            digest.update(np.ascontiguousarray(channel.array[:, :, slab].T).data)
    if isinstance(volume, LabelMap):
        for mask in chain(volume.covered.values(), [] if volume.ignored is None else [volume.ignored]):
            digest.update(np.packbits(mask.T).data)
    return digest.hexdigest()


def _write_landmarks(prediction: "Prediction", folder: Path, stem: str, formats: Collection[str]) -> None:
    landmarks = prediction.landmarks
    if not len(landmarks):
        return
    descriptions = {
        name: f"probability {probability:.2f}, 90% radius {radius:.3g} mm"
        for name, probability, radius in zip(landmarks.names, prediction.probabilities, prediction.radii, strict=True)
        if not np.isnan(radius)
    }
    write_landmarks(landmarks, folder / f"landmarks/{stem}.mrk.json", descriptions=descriptions)
    for suffix in {"fcsv", "csv", "tps"}.intersection(formats):
        write_landmarks(landmarks, folder / f"exports/{suffix}/{stem}.{suffix}", descriptions=descriptions)
    if "candidates" in formats:
        rows = (
            [name, rank, *row]
            for name, found in prediction.candidates.items()
            for rank, row in enumerate(
                np.column_stack([found.positions, found.likelihoods]).astype(float).round(6).tolist(), 1
            )
        )
        write_table(folder / f"candidates/{stem}.csv", CANDIDATE_HEADER, rows)


def _write_structures(prediction: "Prediction", folder: Path, stem: str, formats: Collection[str]) -> Iterator[str]:
    labels, image = prediction.labels, prediction.image
    if labels is None:
        return
    write_labels(labels, folder / f"labels/{stem}.nii.gz", like=image)
    names = safe_names(prediction.structures)
    for name, mesh in prediction.meshes.items():
        write_mesh(mesh, folder / f"meshes/{stem}/{names[name]}.ply")
        for suffix in {"stl", "vtk"}.intersection(formats):
            write_mesh(mesh, folder / f"exports/{suffix}/{stem}/{names[name]}.{suffix}")
    segmentation = f"exports/seg.nrrd/{stem}.seg.nrrd"
    if tilted := image.grid.shear > _SHEAR:
        yield f"its slices are tilted, which some programs ignore in NIfTI; open {segmentation} in 3D Slicer"
    if "seg.nrrd" in formats or tilted or labels.covered:
        write_labels(labels, folder / segmentation, like=image)


def _write_dicom(prediction: "Prediction", folder: Path, stem: str, formats: Collection[str]) -> Iterator[str]:
    """These copy the scan's own tags, which may be anything. Whatever fails, the case keeps its other files."""
    labels, image = prediction.labels, prediction.image
    for name in sorted({"dicom-seg", "rtstruct"}.intersection(formats)):
        path = folder / f"exports/{name}/{stem}.dcm"
        try:
            if name == "rtstruct":
                write_rtstruct(labels, path, like=image, landmarks=prediction.landmarks)
            elif labels is not None:
                write_labels(labels, path, like=image)
        except AnatomarkError as error:
            yield str(error)
        except OSError:
            raise
        except Exception as error:  # its message may quote a patient's details
            yield f"its {name} file could not be written ({type(error).__name__})"


def _tables(prediction: "Prediction", case: str) -> dict[str, bytes]:
    points = prediction.landmarks
    rows = zip(points.names, table.table_rows(points), prediction.probabilities, prediction.radii, strict=True)
    side = {"side": prediction.side} if prediction.side else {}
    landmarks = table_text(
        ("case", *table.HEADER, "probability", "radius_mm", "corrected", *side),
        (
            [case, *row, *map(_short, figures), name in prediction.corrected_landmarks, *side.values()]
            for name, row, *figures in rows
        ),
    )
    modes = [
        f"mode_{n + 1}" for n in range(max((len(s.coefficients) for s in prediction.structures.values()), default=0))
    ]
    intensities = _mean_intensities(prediction.image, prediction.labels) if prediction.labels else {}
    structures = table_text(
        (
            *("case", "structure", "label", "found", "cut", "quality", "volume_mm3", "area_mm2", *modes),
            *("review", "corresponds", "corrected", "mean_intensity"),
        ),
        (
            [
                *(case, name, found.label, found.found, found.cut),
                *map(_short, (found.quality, found.volume, found.area)),
                *(_short(value) for value, _ in zip_longest(found.coefficients, modes, fillvalue=np.nan)),
                *("; ".join(prediction.doubts), found.corresponds, found.corrected),
                _short(intensities.get(found.label, np.nan)),
            ]
            for name, found in prediction.structures.items()
        ),
    )
    texts = (text.encode(errors="backslashreplace") for text in (landmarks, structures))
    return dict(zip(TABLES, (*texts, case_flags(case, prediction.doubts, prediction.corrected)), strict=True))


def _mean_intensities(image: Volume, labels: LabelMap) -> dict[int, float]:
    """The mean of the scan's finite values under each whole mask."""
    inside = {label: image.array[mask.box][mask.within(mask.box)] for label, mask in split_masks(labels).items()}
    finite = {label: values[np.isfinite(values)] for label, values in inside.items()}
    return {label: float(values.mean(dtype=float)) for label, values in finite.items() if len(values)}


def _short(value: float | str) -> float:
    return float(f"{value:.6g}")
