"""What training refuses, and what it warns of, beyond the check of the data set's files."""

import numpy as np

from anatomark.check.dataset import fewest_examples
from anatomark.io.dataset import Dataset
from anatomark.io.problems import Remark
from anatomark.labelling.network.classes import MOST_CLASSES
from anatomark.preparation import Annotations, TrainingSet
from anatomark.runtime.errors import AnatomarkError

MAX_LANDMARKS = 1000
_FAILED_CORRESPONDENCE = 0.85  # of the median Dice between mesh and mask
_LEAST_DICE = 0.6  # however low that median is


def check_options(
    *, vertices: int | None, jobs: int | None, modality: str | None = None, effort: float = 1.0, seed: int = 0
) -> None:
    """Refuse options of `run_training` that are out of range."""
    for fine, rule in [
        (vertices is None or 50 <= vertices <= 200_000, "vertices must be from 50 to 200,000"),
        (modality in (None, "ct", "mr"), "modality must be ct or mr"),
        (0 < effort <= 100, "effort must be above 0 and at most 100"),
        (seed >= 0, "seed must not be negative"),
        (jobs is None or jobs > 0, "jobs must be at least 1"),
    ]:
        if not fine:
            raise AnatomarkError(rule)


def check_size(data: Dataset, with_network: bool) -> None:
    if with_network and (count := len(data.structures)) >= MOST_CLASSES:
        raise AnatomarkError(f"the data set has {count} structures; a model takes at most {MOST_CLASSES - 1}")
    if len(data.landmark_names) > MAX_LANDMARKS:
        raise AnatomarkError(
            f"the data set has {len(data.landmark_names):,} landmarks; a model takes at most {MAX_LANDMARKS:,}"
        )


def check_counts(dataset: Dataset, prepared: TrainingSet) -> None:
    counts = dict(
        zip(dataset.landmark_names, np.sum([e.present for e in prepared.examples.values()], axis=0), strict=False)
    )
    counts |= {dataset.structures[label]: len(found) for label, found in prepared.annotations.regions.items()}
    if not counts:
        raise AnatomarkError("no case has a landmark or a labelled voxel; annotate the scans first")
    fewest = fewest_examples(len(dataset.cases))
    if rare := [name for name, count in counts.items() if count < fewest]:
        cases = f"fewer than {fewest} cases" if fewest > 1 else "no case"
        raise AnatomarkError(f"{rare[0]!r} is present in {cases}; annotate it in more, or remove it")


def check_forms(dataset: Dataset, annotations: Annotations) -> None:
    """For a shape fit that no network follows."""
    if formless := [dataset.structures[label] for label, form in annotations.forms.items() if not form.fixed]:
        raise AnatomarkError(f"{formless[0]!r} has no fixed form, so no shape can be fitted to it; give --refine")


def correspondence_warnings(dataset: Dataset, annotations: Annotations) -> list[str]:
    """One line for each case whose pose is unknown, structure with no fixed form, and mesh that misses its mask."""
    lines: list[str] = [
        Remark.on(dataset.cases[n].name, "it has too few landmarks to tell how it is turned, and is left out; add more")
        for n in annotations.unposed
    ]
    lines += [
        f"{dataset.structures[label]} has no fixed form, so it gets no shape model, and its meshes do not correspond"
        for label, form in annotations.forms.items()
        if not form.fixed
    ]
    for label, matches in annotations.matches.items():
        usual = np.median([match.dice for match in matches.values()])
        lines += [
            Remark.on(
                dataset.cases[n].name,
                f"the mesh of {dataset.structures[label]} fits its mask poorly (Dice {match.dice:.2f}); check the mask",
            )
            for n, match in matches.items()
            if match.dice < max(_FAILED_CORRESPONDENCE * usual, _LEAST_DICE)
        ]
    return lines
