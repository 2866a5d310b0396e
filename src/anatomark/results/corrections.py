"""Reading back the masks and landmarks that a person has changed in a folder of predictions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from anatomark.geometry import LabelMap, Landmarks, Status
from anatomark.io.label_arrays import count_values, keep_only
from anatomark.io.label_scheme import LabelScheme
from anatomark.io.labels import label_names, read_labels
from anatomark.io.landmarks import read_landmarks
from anatomark.io.masks import split_masks, with_hidden_parts
from anatomark.io.problems import listed
from anatomark.model.correction import corrected, moved_landmarks, redrawn_labels
from anatomark.model.prediction import Prediction
from anatomark.model.trained import Model
from anatomark.runtime.errors import AnatomarkError

Annotation = TypeVar("Annotation", LabelMap, Landmarks)

_MASK_FOLDERS = ("labels/", "exports/seg.nrrd/", "exports/dicom-seg/", "exports/rtstruct/")
_LANDMARK_FOLDERS = ("landmarks/", "exports/fcsv/", "exports/csv/", "exports/tps/")


def is_followed(name: str) -> bool:
    """Whether other files are made from the one at this path within the folder, once it has been corrected."""
    return name.startswith(_MASK_FOLDERS + _LANDMARK_FOLDERS)


@dataclass(frozen=True, eq=False)
class Corrections:
    """One case's corrected `files`, by their paths within `folder`. `notes` gathers what the user should be told."""

    folder: Path
    files: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    def applied(self, model: Model, prediction: Prediction) -> Prediction:
        if not self.files:
            return prediction
        labels, landmarks, voxel = prediction.labels, prediction.landmarks, prediction.image.grid.spacing.min()
        labels = labels and self._agreed(
            _MASK_FOLDERS, labels, self._read_labels, lambda a, b: bool(redrawn_labels(a, b))
        )
        landmarks = self._agreed(
            _LANDMARK_FOLDERS, landmarks, self._read_landmarks, lambda a, b: moved_landmarks(a, b, voxel).any()
        )
        return corrected(model, prediction, labels, landmarks)

    def _agreed(
        self,
        folders: tuple[str, ...],
        predicted: Annotation,
        read: Callable[[Path, Annotation], Annotation],
        differ: Callable[[Annotation, Annotation], bool | np.bool_],
    ) -> Annotation:
        """What the files in `folders` hold. One that was only saved again has no say, and the rest must agree."""
        saved = {name: read(self.folder / name, predicted) for name in self.files if name.startswith(folders)}
        changed = [(name, own) for name, own in saved.items() if differ(predicted, own)]
        for name, own in changed[1:]:
            if differ(changed[0][1], own):
                raise AnatomarkError(
                    f"it and {self.folder / changed[0][0]} have both been corrected, and differ",
                    "delete or move the one that is out of date",
                    file=self.folder / name,
                )
        return changed[0][1] if changed else predicted

    def _read_labels(self, path: Path, predicted: LabelMap) -> LabelMap:
        names, segments = predicted.names, list(label_names(path).values())
        labels = read_labels(path, predicted.grid, names=names, structures=list(names) if segments else None)
        if segments:
            values = LabelScheme().values_of(segments, names)
            strangers: list[object] = [name for name, value in zip(segments, values, strict=True) if value is None]
        elif strangers := [*sorted(count_values(labels.array).keys() - names.keys())]:
            keep_only(labels.array, names)
        if strangers:
            lost = split_masks(predicted).keys() - split_masks(labels).keys()
            self._leave_out(path, strangers, [names[value] for value in sorted(lost)])
        # A plain label map cannot hold the parts that lie beneath other structures.
        return with_hidden_parts(labels, predicted) if predicted.covered and not segments else labels

    def _read_landmarks(self, path: Path, predicted: Landmarks) -> Landmarks:
        given, curves = read_landmarks(path), {curve.name: curve for curve in predicted.curves}
        redrawn = [(own, curves[own.name]) for own in given.curves if own.name in curves]
        redrawn = [(own, curve) for own, curve in redrawn if len(own.indices) != len(curve.indices)]
        found = replace(given.select(predicted.names), curves=predicted.curves).with_curves_of(given, redrawn)
        lacking = np.array([status is Status.UNANNOTATED for status in found.status])
        # Slicer saves a point list without the curves that came in its file.
        kept = [n for curve in predicted.curves if lacking[list(curve.indices)].all() for n in curve.indices]
        positions, status = found.positions.copy(), np.array(found.status, object)
        positions[kept], status[kept], lacking[kept] = (
            predicted.positions[kept],
            np.array(predicted.status)[kept],
            False,
        )
        known = {*predicted.names, *(given.names[n] for own, _ in redrawn for n in own.indices)}
        if strangers := [name for name in given.names if name not in known]:
            self._leave_out(path, strangers, [predicted.names[n] for n in np.flatnonzero(lacking & predicted.present)])
        return replace(found, positions=positions, status=tuple(map(Status, status)))

    def _leave_out(self, path: Path, strangers: Collection[object], lost: Collection[str]) -> None:
        """Something new is left out, unless it may be something `lost` under another name."""
        if lost:
            raise AnatomarkError(
                f"it has {listed(strangers)}, which the model does not know, and lacks {listed(lost)}",
                "use the model's names and values, or remove what is new",
                file=path,
            )
        self.notes.append(f"the model does not know {listed(strangers)} in {path}, so the other files leave that out")
