"""How well quality scores tell poor masks from good ones, by nested cross-validation over several cohorts.

    python benchmarks/structure_flags.py COHORT/train [COHORT/train ...] --keep FOLDER [--effort 0.25]

Each fold trains a model, which calibrates itself, and predicts the fold's cases. A cohort's threshold, and the factor
on its qualities' shortfalls, are then chosen on the other cohorts alone, as a user's anatomy has no say in the
defaults. The threshold is the middle of those that suit them. The folds' scores are kept in FOLDER.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from anatomark import run_training
from anatomark.evaluation import evaluate
from anatomark.io.dataset import open_dataset
from anatomark.training.folds import folds

FOLDS = 3
POOR, GOOD = 0.1, 0.03  # in Dice below the structure's median: at least, and at most
LEAST_POOR_FLAGGED, MOST_GOOD_FLAGGED = 0.7, 0.1
DROPS = np.arange(0.02, 0.1, 0.005)
COLUMNS = [(name, float) for name in ("label", "dice", "quality", "usual", "doubtful", "printed")]


def fold_scores(data, dataset, part, effort, jobs):
    training = run_training(dataset.subset(set(range(len(dataset.cases))) - set(part)), effort=effort, jobs=jobs)
    model, cases = training.model, dataset.subset(part).cases
    scales = dict(zip(model.structures, model.calibration.qualities, strict=True))
    printed = np.mean([dice for trial in training.trials for dice in trial.dice.values()])
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            model.predict(case.image_path).save(folder)
        scores = [own for own in evaluate(data, folder).structures if own.case in {case.name for case in cases}]
    rows = [
        (own.label, own.dice, np.nan_to_num(own.quality), scale.usual_dice, scale.doubtful, printed)
        for own in scores
        if np.isfinite(own.dice) and (scale := scales[own.label])
    ]
    return np.array(rows, COLUMNS)


def cohort_scores(data, keep, effort, jobs):
    dataset, found = open_dataset(data), []
    for number, part in enumerate(folds([case.group for case in dataset.cases], FOLDS)):
        path = keep / f"{data.parent.name}-{effort:g}-{number}.npy"
        if not path.exists():
            np.save(path, fold_scores(data, dataset, part, effort, jobs))
        found.append(np.load(path))
    return np.concatenate(found)


def counts(rows, drop=None):
    """(poor or good, flagged or in all), with the model's own thresholds or with those of `drop`."""
    below = np.array([np.median(rows["dice"][rows["label"] == row["label"]]) - row["dice"] for row in rows])
    threshold = rows["usual"] - drop if drop else rows["doubtful"]
    flagged = rows["quality"] < threshold
    return np.array([(flagged[kind].sum(), kind.sum()) for kind in (below >= POOR, below <= GOOD)])


def best_drops(cohorts):
    """Those that flag enough poor structures and few enough good ones, or else come nearest to that."""
    tables = np.array([sum(counts(rows, drop) for rows in cohorts) for drop in DROPS])
    poor, good = (tables[..., 0] / np.maximum(tables[..., 1], 1)).T
    misses = np.maximum(LEAST_POOR_FLAGGED - poor, 0) + np.maximum(good - MOST_GOOD_FLAGGED, 0)
    return DROPS[misses == misses.min()]


def unbiased(rows, others):
    """`rows` with the factor that makes the mean quality of the `others` their mean Dice."""
    rows, others = rows.copy(), np.concatenate(others)
    rows["quality"] = np.clip(
        1 - np.mean(1 - others["dice"]) / np.mean(1 - others["quality"]) * (1 - rows["quality"]), 0, 1
    )
    return rows


def show(name, rows, nested, as_shipped):
    excess = rows["quality"] - rows["dice"]
    figures = [f"{rows['dice'].mean():.3f}", f"{rows['printed'].mean():.3f}", f"{excess.mean():+.3f}"]
    flags = [f"{flagged} of {total}" for flagged, total in (*nested, *as_shipped)]
    print("|", " | ".join([name, *figures, f"{np.abs(excess).mean():.3f}", *flags]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    arguments.keep.mkdir(exist_ok=True)
    cohorts = {
        data.parent.name: cohort_scores(data, arguments.keep, arguments.effort, arguments.jobs)
        for data in arguments.data
    }
    print("| Cohort | Dice | Printed | Quality - Dice | Its size | Flagged: poor | good | As shipped: poor | good |")
    scaled, nested = {}, {}
    for name, rows in cohorts.items():
        others = [other for other in cohorts.values() if other is not rows]
        scaled[name] = unbiased(rows, others)
        nested[name] = counts(scaled[name], best_drops([unbiased(other, others) for other in others]).mean())
        show(name, scaled[name], nested[name], counts(rows))
    show("all", np.concatenate([*scaled.values()]), sum(nested.values()), sum(map(counts, cohorts.values())))
    print("the drops that suit all cohorts:", *best_drops(cohorts.values()).round(3))


if __name__ == "__main__":
    main()
