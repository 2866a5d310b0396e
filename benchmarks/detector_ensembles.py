"""The experiment of Hanaoka et al., cross-validated: one detector against an ensemble, and against random categories.

    python benchmarks/detector_ensembles.py DATA... --tolerance MM [MM ...]
    python benchmarks/detector_ensembles.py DATA... --networks

The folders are pooled. Where pose varies, it comes from the true landmarks, so this measures the detectors alone.
Surfaces are drawn as scans of one size and side. Intervals are of 95%, by a jackknife over the subjects.
With --networks, the default detector's network is what is trained for each category, and its error is measured.
"""

import argparse
from dataclasses import replace
from functools import cache, partial
from itertools import combinations

import numpy as np

from anatomark.io.dataset import open_dataset
from anatomark.landmarks.baseline import train_pca_boost
from anatomark.landmarks.categories import categorize, register_pairs
from anatomark.landmarks.ensemble import FEWEST_SUBJECTS, train_ensemble
from anatomark.landmarks.learned.point_net import sightings, train_point_net
from anatomark.landmarks.roc import roc_curve
from anatomark.landmarks.spatial import SpatialModel
from anatomark.landmarks.surfaces.training import train_on_surfaces
from anatomark.landmarks.view import View
from anatomark.preparation import prepare
from anatomark.runtime.workers import Workers

FOLDS = 3
SAME_AUC = 0.005
NETWORK_SAMPLES = 100_000


def load(folders, most_landmarks, jobs):
    """The examples and the context that a detector is given."""
    first, *others = map(open_dataset, folders)
    dataset = replace(first, cases=sum((other.cases for other in others), first.cases), structures={})
    training = prepare(dataset, workers=Workers(jobs))
    examples, context = list(training.examples.values()), training.context
    if examples[0].scan.surface:
        given = []
        train_on_surfaces(examples, replace(context, effort=0.01), lambda *both: given.extend(both), False)
        examples, context = given[0], replace(given[1], effort=context.effort)
    chosen = np.unique(np.linspace(0, len(dataset.landmark_names) - 1, most_landmarks).round().astype(int))
    return [replace(e, positions=e.positions[chosen], missing=e.missing[chosen]) for e in examples], context


def shuffled(found, landmark, context):
    """The control: categories of the same sizes whose members have nothing in common, with their own midway images."""
    labels = found.labels.copy()
    labels[found.compared] = context.rng("control", landmark).permutation(labels[found.compared])
    pairs = np.array(
        [pair for pair in combinations(found.compared, 2) if labels[pair[0]] == labels[pair[1]]], int
    ).reshape(-1, 2)
    return replace(found, labels=labels, pairs=pairs, midways=register_pairs(found.patches, pairs, context.workers)[1])


def train_detectors(examples, context):
    """By name. All three have the same first member, and the categories are found once."""
    members, categories = {}, {}

    def member(lesson, rng):
        if (key := lesson.patches.tobytes()) not in members:
            members[key] = train_pca_boost(lesson, rng)
        return members[key]

    def by_appearance(examples, landmark, context, **options):
        categories[landmark] = categorize(examples, landmark, context, **options)
        return categories[landmark]

    def at_random(examples, landmark, context, **options):
        return shuffled(categories[landmark], landmark, context)

    ensemble = train_ensemble(examples, context, member=member, categorizer=by_appearance)
    control = train_ensemble(examples, context, member=member, categorizer=at_random)
    baseline = replace(ensemble, members=tuple(members[:1] for members in ensemble.members))
    print("detectors for each landmark:", *map(len, ensemble.members), flush=True)
    return {"baseline": baseline, "ensemble": ensemble, "random categories": control}


def candidate_lists(training, tests, context):
    """For each of the `tests`, each detector's lists by name."""
    detectors = train_detectors(training, context)

    def detect(example):
        view = View(example.scan, example.rotation, detectors["baseline"].step)
        find = cache(lambda member: member.find(view))
        return {name: [own.merge([*map(find, each)]) for each in own.members] for name, own in detectors.items()}

    return context.workers.map(detect, tests)


def network_errors(training, tests, context):
    """(tests, 3, landmarks) mm after refining a disturbed start: by one network, and with one more for each category.

    The networks' positions are averaged by the inverse of their own variances.
    """
    scatters = SpatialModel.learn(training, context.voxel, context.extent).scatter

    def errors(n):
        rng, found = context.rng("networks", n), categorize(training, n, context)
        starts = {e: rng.normal(e.positions[n], scatters[n] / np.sqrt(3)) for e in tests if e.present[n]}

        def refined(members):
            seen = sightings([training[m] for m in members], n, -1, np.eye(3))
            net = train_point_net(seen, scatters[n], NETWORK_SAMPLES, context.voxel, context.extent, rng)
            return {e: net.refine(e.scan, start, e.rotation) for e, start in starts.items()}

        def miss(votes, e):
            positions, spreads = map(np.array, zip(*(vote[e] for vote in votes), strict=True))
            return np.linalg.norm(np.average(positions, axis=0, weights=spreads**-2) - e.positions[n])

        arms = [[refined(found.compared)]]
        for categories in (found, shuffled(found, n, context)):
            groups = map(categories.members, range(categories.count))
            arms.append(arms[0] + [refined(own) for own in groups if len(own) >= FEWEST_SUBJECTS])
        return [[miss(votes, e) if e in starts else np.nan for votes in arms] for e in tests]

    return np.stack(context.workers.map(errors, range(len(scatters))), axis=-1)


def cross_validate(run, examples, context, folds):
    """{example: what `run` gives for it, having learnt without its group}."""
    results = {}
    for fold in range(folds):
        tests = [e for e in examples if e.group % FOLDS == fold]
        results |= zip(tests, run([e for e in examples if e not in tests], tests, context), strict=True)
    return results


def aucs(results, tolerance):
    """(detectors, landmarks)."""
    example, detectors = next(iter(results.items()))

    def auc(name, n):
        known = [(lists[name][n], e.positions[n]) for e, lists in results.items() if e.present[n] | e.missing[n]]
        return roc_curve(*zip(*known, strict=True), tolerance).auc

    return np.array([[auc(name, n) for n in range(len(example.positions))] for name in detectors])


def differences(measure, results):
    """In words: the means of `measure` (3, landmarks), then ensemble less baseline, and ensemble less control."""
    groups, whole = {e.group for e in results}, measure(results)
    without = np.array([measure({e: own for e, own in results.items() if e.group != group}) for group in groups])
    cells = [f"{row.mean():.3f}" for row in whole]
    for other in (0, 2):
        margin = 1.96 * np.sqrt((len(groups) - 1) * (without[:, 1] - without[:, other]).mean(axis=1).var())
        gain = (whole[1] - whole[other]).mean()
        cells.append(f"{gain:+.3f} ({gain - margin:+.3f} to {gain + margin:+.3f})")
    return " | ".join(cells)


def print_aucs(results, tolerances):
    print("| Within | Baseline | Ensemble | Random | Gain | Over random | Better | Spread | First candidate correct |")
    print("|---" * 9 + "|")
    for tolerance in tolerances:
        baseline, ensemble, _ = aucs(results, tolerance)
        firsts = [
            [
                [
                    (np.linalg.norm(own[n].positions[:1] - e.positions[n], axis=1) <= tolerance).any()
                    for own in lists.values()
                ]
                for n in np.flatnonzero(e.present)
            ]
            for e, lists in results.items()
        ]
        print(
            f"| {tolerance:g} mm | {differences(partial(aucs, tolerance=tolerance), results)} "
            f"| {sum(ensemble > baseline + SAME_AUC)} of {len(baseline)} | {np.std(ensemble - baseline):.3f} "
            f"| {', '.join(f'{share:.0%}' for share in np.concatenate(firsts).mean(axis=0))} |"
        )


def print_errors(results):
    print("| Mean mm: one network | Ensemble | Random | Change | From random |")
    print("|---" * 5 + "|")
    print(f"| {differences(lambda own: np.nanmean(list(own.values()), axis=0), results)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--tolerance", type=float, nargs="+", metavar="MM")
    task.add_argument("--networks", action="store_true")
    parser.add_argument("--landmarks", type=int, default=16, help="at most so many, evenly spaced in the data's order")
    parser.add_argument("--folds", type=int, choices=range(1, FOLDS + 1), default=FOLDS, help="how many to run")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    examples, context = load(arguments.data, arguments.landmarks, arguments.jobs)
    if arguments.networks:
        print_errors(cross_validate(network_errors, examples, context, arguments.folds))
    else:
        print_aucs(cross_validate(candidate_lists, examples, context, arguments.folds), arguments.tolerance)


if __name__ == "__main__":
    main()
