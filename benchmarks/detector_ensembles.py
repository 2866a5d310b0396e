"""The experiment of Hanaoka et al., cross-validated: each landmark's AUC with and without the ensemble's two parts.

    python benchmarks/detector_ensembles.py DATA --tolerance MM [MM ...]
    python benchmarks/detector_ensembles.py DATA --time SCAN

Where pose varies, every scan's axes come from its true landmarks, so this measures the detectors alone.
With --time, the ensemble is instead trained once on all of DATA, and run on SCAN.
"""

import argparse
import resource
import time
from dataclasses import replace
from functools import partial

import numpy as np

from anatomark.geometry import Scan
from anatomark.io.dataset import open_dataset
from anatomark.io.images import read_volume
from anatomark.landmarks.baseline import train_baseline
from anatomark.landmarks.categories import categorize
from anatomark.landmarks.detector import Location
from anatomark.landmarks.ensemble import train_ensemble
from anatomark.landmarks.roc import roc_curve
from anatomark.preparation import prepare
from anatomark.runtime.workers import Workers


def at_random(examples, landmark, context, **options):
    """A control: categories of the same sizes, whose members have nothing in common."""
    found = categorize(examples, landmark, context, **options)
    return replace(found, labels=context.rng("control", landmark).permutation(found.labels))


TRAINERS = {
    "baseline": train_baseline,
    "midway alone": partial(train_ensemble, counts=[1]),
    "clusters alone": partial(train_ensemble, midways=False),
    "ensemble": train_ensemble,
    "random clusters": partial(train_ensemble, midways=False, categorizer=at_random),
}
SAME_AUC = 0.005


def detect(detector, example):
    return detector.detect(example.scan, Location(example.rotation, np.zeros_like(example.positions)))


def cross_validate(trainer, examples, context, folds):
    """Each example's candidate lists, from a detector that never saw its group."""
    lists = {}
    for fold in range(folds):
        detector = trainer([e for e in examples if e.group % folds != fold], context)
        lists |= {e: detect(detector, e) for e in examples if e.group % folds == fold}
    return [lists[e] for e in examples]


def scores(lists, examples, tolerance):
    """Each landmark's AUC; and the distance of the first and of the nearest candidate to each present landmark."""
    aucs, first, nearest = [], [], []
    for n in range(len(examples[0].positions)):
        known = [
            (found[n], e.positions[n]) for found, e in zip(lists, examples, strict=True) if e.present[n] | e.missing[n]
        ]
        aucs.append(roc_curve(*zip(*known, strict=True), tolerance).auc)
        for found, truth in known:
            if np.isfinite(truth).all():
                distances = np.r_[np.linalg.norm(found.positions - truth, axis=1), np.inf]
                first.append(distances[0])
                nearest.append(distances.min())
    return np.array(aucs), np.array(first), np.array(nearest)


def print_table(names, results, examples, tolerance):
    def row(title, cells):
        print(f"| {title} | {' | '.join(cells)} |")

    aucs, first, nearest = map(np.array, zip(*(scores(r, examples, tolerance) for r in results.values()), strict=True))
    gains = aucs - aucs[0]
    print()
    row(f"AUC within {tolerance:g} mm", results)
    row("---", ["---"] * len(results))
    for name, column in zip(names, aucs.T, strict=True):
        row(name, [f"{auc:.2f}" for auc in column])
    row("mean", [f"{auc.mean():.3f}" for auc in aucs])
    row("gain (published: +0.13 ± 0.12)", ["", *(f"{gain.mean():+.3f} ± {gain.std():.3f}" for gain in gains[1:])])
    row(
        "better, worse (published: 11 of 13 better)",
        ["", *(f"{sum(g > SAME_AUC)}, {sum(g < -SAME_AUC)}" for g in gains[1:])],
    )
    row("some candidate correct", [f"{np.mean(each <= tolerance):.0%}" for each in nearest])
    row("first candidate correct", [f"{np.mean(each <= tolerance):.0%}" for each in first])
    row("first candidate's median error, mm", [f"{np.median(each):.3g}" for each in first])


def print_times(examples, training, path):
    start = time.process_time()
    detector = train_ensemble(examples, training.context)
    members, count = sum(map(len, detector.members)), len(detector.members)
    print(f"training {members} detectors for {count} landmarks: {time.process_time() - start:.1f} CPU s")
    print(f"peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    volume = read_volume(path)
    start = time.process_time()
    detect(detector, replace(examples[0], scan=Scan.from_volume(volume, training.intensity, training.context.voxel)))
    print(f"detecting in {volume.grid.shape}: {(time.process_time() - start) / count:.3f} CPU s a landmark")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--tolerance", type=float, nargs="+", metavar="MM")
    task.add_argument("--time", metavar="SCAN")
    parser.add_argument("--landmarks", type=int, default=13, help="at most so many, evenly spaced in the data's order")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=1, help="repeat with so many seeds, and pool the lists")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()

    dataset = replace(open_dataset(arguments.data), structures={})
    training = prepare(dataset, workers=Workers(arguments.jobs))
    chosen = np.unique(np.linspace(0, len(dataset.landmark_names) - 1, arguments.landmarks).round().astype(int))
    examples = [
        replace(e, positions=e.positions[chosen], missing=e.missing[chosen]) for e in training.examples.values()
    ]
    print(f"{len(examples)} scans, voxel {training.context.voxel:.3g} mm, extent {training.context.extent:.3g} mm")
    if arguments.time:
        print_times(examples, training, arguments.time)
        return
    contexts = [replace(training.context, seed=seed) for seed in range(arguments.seeds)]
    results = {
        name: [lists for context in contexts for lists in cross_validate(trainer, examples, context, arguments.folds)]
        for name, trainer in TRAINERS.items()
    }
    for tolerance in arguments.tolerance:
        print_table([dataset.landmark_names[n] for n in chosen], results, examples * arguments.seeds, tolerance)


if __name__ == "__main__":
    main()
