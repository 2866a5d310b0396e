"""Landmarks from one annotated case, and which cases are best annotated next.

    python benchmarks/few_cases.py COHORT [--choices 5] [--effort 1] [--up-to 3]

Each of some random training cases trains a model alone, which is scored on COHORT/test. With `--up-to`, cases are then
added one at a time: the first in the report on the other training cases, as the tutorials advise, or a random one.
The error is of the landmarks that are reported, and "found" is their share of those that are there.
"""

import argparse
from functools import cache

import numpy as np

from anatomark import run_training
from anatomark.io.dataset import open_dataset
from anatomark.report.panel import case_panel
from anatomark.report.prediction import _urgency


def score(model, cases):
    errors = []
    for case in cases:
        found = model.predict(case.image_path).landmarks
        distances = np.linalg.norm(found.positions - case.landmarks.positions, axis=1)
        errors.extend(np.where(found.present, distances, np.nan)[case.landmarks.present])
    return np.nanmean(errors), np.isfinite(errors).mean()


def first_in_report(model, dataset, others):
    return min(others, key=lambda n: _urgency(case_panel(model.predict(dataset.cases[n].image_path), str(n))))


def main(options):
    dataset, test = open_dataset(f"{options.cohort}/train"), open_dataset(f"{options.cohort}/test").cases
    rng, everyone = np.random.default_rng(0), range(len(dataset.cases))
    starts = rng.permutation([n for n in everyone if dataset.cases[n].landmarks.present.all()])[: options.choices]

    @cache
    def trained(cases):
        model = run_training(dataset.subset(cases), effort=options.effort, jobs=1).model
        return model, score(model, test)

    choosers = {"at random": lambda model, others: int(rng.choice(others))}
    if options.up_to > 1:
        choosers["by the report"] = lambda model, others: first_in_report(model, dataset, others)
    for name, choose in choosers.items():
        chosen = [(start,) for start in starts.tolist()]
        for count in range(1, options.up_to + 1):
            errors, found = np.transpose([trained(cases)[1] for cases in chosen])
            each = ", ".join(f"{error:.3g}" for error in errors)
            print(f"{count} {name}: {errors.mean():.3g} mm ({each}); {found.mean():.1%} found", flush=True)
            if count < options.up_to:
                chosen = [(*own, choose(trained(own)[0], [n for n in everyone if n not in own])) for own in chosen]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohort")
    parser.add_argument("--choices", type=int, default=5)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--up-to", type=int, default=1)
    main(parser.parse_args())
