"""Naming the two sides of surfaces."""

from anatomark.io.dataset import Dataset
from anatomark.io.tables import column_key
from anatomark.model.pipeline import Pipeline
from anatomark.preparation import TrainingSet

_SIDES = ("left", "right")
_MOST_ASKED = 12


def side_names(dataset: Dataset, prepared: TrainingSet, pipeline: Pipeline) -> tuple[str, str]:
    """For `Model.side_names`. One case with left or right in the column "side" of cases.csv is enough to name both."""
    stated = [
        (n, side)
        for n, case in enumerate(dataset.cases)
        for title, cell in case.covariates.items()
        for side in _SIDES
        if column_key(title) == "side"
        and cell.strip().casefold() in (side, side[0])
        and prepared.examples[n].scan.surface
    ]

    def usual_is_left(pair: tuple[int, str]) -> bool:
        return (pair[1] == "left") != bool(pipeline.landmarks.place(prepared.examples[pair[0]].scan).mirrored)

    if not (votes := prepared.context.workers.map(usual_is_left, stated[:_MOST_ASKED])):
        return "usual", "mirrored"
    return _SIDES if 2 * sum(votes) > len(votes) else _SIDES[::-1]
