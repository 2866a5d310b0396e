"""Cross-validated accuracy after each stage of the pipeline, and a learning curve.

    python benchmarks/accuracy.py COHORT/train [--papers] [--costs learned pca jdl dictionary]
    python benchmarks/accuracy.py COHORT/train --curve 5 10 20 --test COHORT/test [--choices 5] [--effort 0.25]

Each fold trains one default model, whose stages are then read off or swapped one at a time. `--papers` also trains the
published detectors on each fold, and `--costs` a shape fit with each of those boundary costs.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np

from anatomark import run_training
from anatomark.evaluation import evaluate
from anatomark.evaluation.summary import summarise_landmarks, summarise_structures
from anatomark.geometry import Scan, overlap
from anatomark.io.dataset import open_dataset
from anatomark.model.methods import COSTS, DETECTORS
from anatomark.preparation import prepare
from anatomark.shapes.membrane import folded_faces
from anatomark.training.folds import folds
from anatomark.training.stages import Methods, learn_shapes, train_pipeline

FOLDS = 3


def landmark_variants(training, papers):
    own, prepared = training.model.pipeline.landmarks, training.prepared
    variants = {"+ learned detector, joint choice": replace(own, refines=False), "+ refinement": own}
    for name in ("baseline", "ensemble") if papers else ():
        detector = DETECTORS[name](list(prepared.examples.values()), prepared.context)
        variants[f"`{name}` detector, joint choice"] = replace(own, detector=detector, refines=False)
        variants[f"`{name}` detector, refined"] = replace(own, detector=detector)
    return variants


def shape_variants(training, costs):
    """Pipelines by name: the network's, and a shape fit for each of `costs`, which needs anchors of its own."""
    variants, named = {}, len(training.model.landmark_names)
    for name in costs:
        prepared = replace(prepare(training.dataset), context=training.prepared.context)
        methods = Methods(None, COSTS[name], None if name != "learned" else False)
        variants[f"shape fit, `{name}` cost"] = train_pipeline(prepared, learn_shapes(prepared), named, methods, None)
    return variants | {"network": training.model.pipeline}


def score_stages(case, model, landmark_models, pipelines):
    """{stage: errors in mm}, and {stage: Dice of each structure}."""
    scan = Scan.from_channels(case.read_image(), (model.intensity, *model.further_intensities), model.voxel)
    errors, dice = {}, {}
    if case.landmarks is not None:
        positions = {"locator": model.pipeline.landmarks.locator.locate(scan)[0][0].positions}
        positions |= {name: variant.place(scan).positions for name, variant in landmark_models.items()}
        for name, found in positions.items():
            misses = found[: len(case.landmarks)] - case.landmarks.positions
            errors[name] = np.linalg.norm(misses[case.landmarks.present], axis=1)
    if (truth := case.read_labels()) is not None:
        for name, pipeline in pipelines.items():
            start = pipeline.start(scan, pipeline.landmarks.place(scan))
            painted = pipeline.labeller.paint(pipeline.labeller.label(scan, start), truth.grid)
            masks = [(painted.mask(label), truth.mask(label)) for label in model.structures]
            dice[name] = [overlap.dice(own, wanted) for own, wanted in masks if wanted.any()]
    return errors, dice


def cross_validate(data, papers, costs, effort):
    dataset = open_dataset(data)
    errors, dice, landmarks, structures = defaultdict(list), defaultdict(list), [], []
    flagged, folded = set(), 0
    with tempfile.TemporaryDirectory() as root:
        for number, part in enumerate(folds([case.group for case in dataset.cases], FOLDS)):
            training = run_training(dataset.subset(set(range(len(dataset.cases))) - set(part)), effort=effort)
            model, cases, workers = training.model, dataset.subset(part).cases, training.prepared.context.workers
            landmark_models = landmark_variants(training, papers) if model.landmark_names else {}
            pipelines = shape_variants(training, costs) if model.structures else {}
            for scores in workers.map(lambda case: score_stages(case, model, landmark_models, pipelines), cases):  # noqa: B023
                for table, rows in zip((errors, dice), scores, strict=True):
                    for name, values in rows.items():
                        table[name].extend(values)
            for prediction in workers.map(model.predict, [case.image_path for case in cases]):
                prediction.save(f"{root}/{number}")
                flagged |= {prediction.case} if prediction.doubts else set()
                folded += sum(int(folded_faces(mesh).sum()) for mesh in prediction.meshes.values())
            evaluation, names = evaluate(data, f"{root}/{number}"), {case.name for case in cases}
            landmarks += [score for score in evaluation.landmarks if score.case in names]
            structures += [score for score in evaluation.structures if score.case in names]
    for name, values in errors.items():
        print(f"| {name} | mean {np.mean(values):.3f} mm | median {np.median(values):.3f} mm |")
    for name, values in dice.items():
        print(f"| {name} | Dice {np.mean(values):.4f} | worst {np.min(values):.3f} |")
    report_default(landmarks, structures, flagged, evaluation.tolerances)
    print(f"flagged {len(flagged)} of {len(dataset.cases)} cases; {folded} folded faces")


def report_default(landmarks, structures, flagged, tolerances):
    print("default:", rounded(summarise_structures(structures) | summarise_landmarks(landmarks, tolerances)))
    if structures:
        print("mean quality:", round(np.nanmean([score.quality for score in structures]), 4))
        worst = sorted(structures, key=lambda score: score.dice)[: max(len(structures) // 10, 3)]
        print("worst structures, and whether flagged:", [(round(s.dice, 3), s.case in flagged) for s in worst])
    if names := dict.fromkeys(score.landmark for score in landmarks):
        own = {name: [s.error for s in landmarks if s.landmark == name and np.isfinite(s.error)] for name in names}
        print("by landmark:", rounded({name: np.mean(values) for name, values in own.items()}))
        found = [score for score in landmarks if np.isfinite(score.error)]
        print("mean probability of those found:", round(np.mean([score.probability for score in found]), 3))


def learning_curve(data, test, sizes, choices, effort):
    dataset = open_dataset(data)
    order = np.random.default_rng(0).permutation(len(dataset.cases))
    for size, choice in product(sizes, range(choices)):
        training = run_training(dataset.subset(np.roll(order, -choice * size)[:size]), effort=effort)
        scans = [case.image_path for case in open_dataset(test).cases]
        with tempfile.TemporaryDirectory() as folder:
            for prediction in training.prepared.context.workers.map(training.model.predict, scans):
                prediction.save(folder)
            print(size, "scans:", rounded(evaluate(test, folder).summary), flush=True)


def rounded(figures):
    return {name: round(float(value), 4) for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--papers", action="store_true")
    parser.add_argument("--costs", nargs="+", choices=COSTS, default=[])
    parser.add_argument("--curve", type=int, nargs="+")
    parser.add_argument("--choices", type=int, default=1, help="of the training cases, for each size")
    parser.add_argument("--test")
    parser.add_argument("--effort", type=float, default=1.0)
    arguments = parser.parse_args()
    if arguments.curve:
        learning_curve(arguments.data, arguments.test, arguments.curve, arguments.choices, arguments.effort)
    else:
        cross_validate(arguments.data, arguments.papers, arguments.costs, arguments.effort)
