"""Saving one prediction from Python."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from anatomark.io.atomic import safe_name
from anatomark.results.corrections import is_followed
from anatomark.results.folder import open_results
from anatomark.results.manifest import Record
from anatomark.results.rendering import check_formats, render
from anatomark.results.review import read_review
from anatomark.runtime.errors import AnatomarkError

if TYPE_CHECKING:
    from anatomark.model.prediction import Prediction

_PATIENCE = 60.0  # seconds, so that threads and processes can save into one folder


def save_prediction(prediction: "Prediction", path: Path, case: str, formats: Collection[str], overwrite: bool) -> None:
    formats = [formats] if isinstance(formats, str) else sorted(formats)
    check_formats(formats)
    review = read_review(path)
    rendered = render(prediction, case, safe_name(case), formats)
    with open_results(path, prediction.model, overwrite=overwrite, patience=_PATIENCE) as folder:
        folder.clear_other_models({case})
        earlier = folder.manifest.get(case)
        if earlier and (earlier.scan != rendered.scan or earlier.stem != safe_name(case)):
            if not overwrite:
                raise AnatomarkError(f"{path}: another scan there is called {case!r}; give `case` or `overwrite=True`")
            folder.withdraw(case, keep=False)
        elif earlier and overwrite and folder.corrected(earlier):
            folder.withdraw(case, keep=False)
        corrected = folder.corrected(earlier) if earlier and not overwrite else {}
        folder.notes += [f"{path / name} has been corrected, and is kept" for name in corrected]
        if any(map(is_followed, corrected)):
            folder.notes.append(f"{case}: nothing was saved; run `anatomark predict` to make its files follow that")
        else:
            folder.add(Record(case, safe_name(case), prediction.model, rendered.scan, "", "", formats, {}), rendered)
        folder.write_tables({}, review)
    for note in folder.notes:
        warnings.warn(note, stacklevel=3)
