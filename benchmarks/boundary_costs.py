"""The experiment of the joint dictionary paper, cross-validated, and the Dice of the whole fit with each cost.

    python benchmarks/boundary_costs.py DATA... [--folds 1] [--cases 9] [--plot curves.svg]
    python benchmarks/boundary_costs.py DATA... --ablations

The local search starts from the mean shape at the true pose and moves each vertex to its cheapest position. The whole
fit starts from a disturbed pose, the same for every cost. A cohort's structures are pooled.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from anatomark.geometry.cloud import signed_distances
from anatomark.geometry.mesh import unit
from anatomark.geometry.raster import rasterise
from anatomark.geometry.transforms import Similarity, random_rotations
from anatomark.io.dataset import open_dataset
from anatomark.preparation import prepare
from anatomark.runtime.workers import Workers
from anatomark.shapes import dictionary_cost, regional_cost
from anatomark.shapes.dictionary_cost import train_jdl
from anatomark.shapes.fitting import fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.profile_cost import train_pca
from anatomark.shapes.regional_cost import train_dictionary
from anatomark.shapes.search_line import PUBLISHED_POSITIONS, line_offsets, line_points

FOLDS = 3
SCORED_VERTICES = 1500
TRAINERS = {"pca": train_pca, "jdl": train_jdl, "dictionary": train_dictionary}
PUBLISHED = {"jdl": (99, 90), "pca": (80, 37)}


def raw_box(boxes):
    """Keeps where the edge is. A code may negate its atoms, so which side is bright is still lost."""
    values = boxes.reshape(len(boxes), -1)
    return unit(values - values.mean(axis=1, keepdims=True))


def signed_box(boxes):
    """A constant beside the box makes its negative a different signal."""
    values = raw_box(boxes)
    return unit(np.c_[values, values.any(axis=1)])


def toned_box(boxes):
    return regional_cost.as_signals(boxes.reshape(len(boxes), -1), regional_cost.RegionalSettings())


def regional(**settings):
    return partial(train_dictionary, settings=regional_cost.RegionalSettings(**settings))


def wide_jdl(examples, context):
    return train_jdl(examples, replace(context, voxel=2 * context.voxel))


# Each is a trainer, and the names to replace in a module while it trains and searches.
ABLATIONS = {
    "pca": (train_pca, None, {}),
    "jdl": (train_jdl, None, {}),
    "jdl, weight 0": (partial(train_jdl, weight=0), None, {}),
    "jdl, box twice as wide": (wide_jdl, None, {}),
    "jdl on raw boxes": (train_jdl, dictionary_cost, {"describe": raw_box}),
    "... with polarity": (train_jdl, dictionary_cost, {"describe": signed_box}),
    "... with brightness and contrast": (train_jdl, dictionary_cost, {"describe": toned_box}),
    "dictionary": (train_dictionary, None, {}),
    "... one scale": (regional(box_lengths=(9,), box_widths=(1.5,), box_steps=(1,)), None, {}),
    "... one region": (train_dictionary, regional_cost, {"_REGIONS": 1, "_ATOMS": 256}),
    "... sparsity 4": (regional(sparsity=4), None, {}),
    "... no inside and outside term": (regional(side_weight=0), None, {}),
    "... no neighbours": (regional(agreement_passes=0), None, {}),
}


def folds(training_set, count, most_cases):
    """For each structure and each of the first `count` folds: the examples to train on, and (example, mask) to test."""
    for label, examples in training_set.surfaces.items():
        annotations = training_set.annotations
        cases = list(zip(examples, (annotations.regions[label][n] for n in annotations.matches[label]), strict=True))
        for fold in range(count):
            tests = [case for case in cases if case[0].group % FOLDS == fold]
            yield [e for e in examples if e.group % FOLDS != fold], tests[:most_cases]


def record_errors(row, example, places):
    """`places` is (vertices, choices, 3), and each vertex is credited with its best choice."""
    seen = np.flatnonzero(example.scan.grid.contains(example.mesh.vertices))
    scored = np.random.default_rng(0).permutation(seen)[:SCORED_VERTICES]
    to_surface = np.abs(signed_distances(example.mesh, places[scored].reshape(-1, 3)))
    row["surface"].extend(to_surface.reshape(len(scored), -1).min(axis=1))
    row["vertex"].extend(np.linalg.norm(places[scored] - example.mesh.vertices[scored, None], axis=2).min(axis=1))


def disturbed(mesh, rng):
    """Errors with a standard deviation of 5 degrees about and 7% of the radius along each axis, and 5% in size."""
    centre = mesh.vertices.mean(axis=0)
    shift = rng.normal(0, 0.07 * np.sqrt(mesh.vertices.var(axis=0).sum()), 3)
    error = Similarity(random_rotations(rng, 1, 5)[0], np.exp(rng.normal(0, 0.05)), centre + shift)
    return mesh.moved(error.apply(mesh.vertices - centre))


def dice(mesh, example, region):
    """The mask is cropped to the structure, so the mesh's own volume is counted on the whole scan."""
    grid, mask = example.scan.grid, region.drawn
    drawn = rasterise(mesh, grid).sum() * grid.voxel_volume / mask.grid.voxel_volume
    return 2 * (rasterise(mesh, mask.grid) & mask.array).sum() / (drawn + mask.array.sum())


def measure(training_set, methods, fold_count, whole_fit, most_cases=None):
    """For each method, lists of its errors, Dice scores and CPU times."""
    rows, context = defaultdict(lambda: defaultdict(list)), training_set.context
    rng, published = np.random.default_rng(0), line_offsets(context, PUBLISHED_POSITIONS, None)
    for training, tests in folds(training_set, fold_count, most_cases):
        model = ShapeModel.learn([e.mesh for e in training], [e.rotation for e in training])
        cases = [(e, region, model.mean_at(e.mesh), disturbed(model.mean_at(e.mesh), rng)) for e, region in tests]
        for example, region, posed, rough in cases:
            record_errors(rows["no move"], example, posed.vertices[:, None])
            record_errors(rows["best position"], example, line_points(posed, published))
            rows["no move"]["dice"].append(dice(rough, example, region))
        for name, (train, module, changes) in methods.items():
            row = rows[name]
            with patch.dict(vars(module) if module else {}, changes):
                start = time.process_time()
                costs = train(training, context)
                row["train"].append(time.process_time() - start)
                for example, region, posed, rough in cases:
                    moves = costs[-1].search(example.scan, posed, example.rotation).cheapest()
                    record_errors(row, example, (posed.vertices + moves[:, None] * posed.normals)[:, None])
                    if whole_fit:
                        start = time.process_time()
                        fitted = fit_shape(example.scan, rough, example.rotation, model, costs)
                        row["fit"].append(time.process_time() - start)
                        row["dice"].append(dice(fitted, example, region))
    return {name: {key: np.array(values) for key, values in row.items()} for name, row in rows.items()}


def print_table(cohort, rows):
    print(f"\n| {cohort} | Surface: within 1 mm | mean mm | Vertex: within 1 mm | mean mm | Dice | Train s | Fit s |")
    print("|---" * 8 + "|")
    for name, row in rows.items():
        cells = [f"{(row[key] <= 1).mean():.1%} | {row[key].mean():.2f}" for key in ("surface", "vertex")]
        columns = {"dice": ".3f", "train": ".1f", "fit": ".2f"}
        cells += [format(row[key].mean(), style) if key in row else "" for key, style in columns.items()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def plot(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(results), 6), layout="constrained")
    panels = figure.subplots(2, len(results), sharey=True, squeeze=False)
    styles = {"no move": "k:", "best position": "k--"} | {name: f"C{n}" for n, name in enumerate(TRAINERS)}
    for column, (cohort, rows) in zip(panels.T, results.items(), strict=True):
        for panel, key, target in zip(column, ("surface", "vertex"), ("surface", "corresponding vertex"), strict=True):
            limits = np.linspace(0, np.percentile(rows["no move"][key], 80) + 3, 60)
            for name, row in rows.items():
                panel.plot(limits, 100 * (row[key][:, None] <= limits).mean(axis=0), styles[name], label=name)
            panel.set(title=cohort, xlabel=f"mm to the {target}", xlim=(0, limits[-1]), ylim=(0, 102))
            panel.grid(alpha=0.3)
        for name, shares in PUBLISHED.items():
            for share, marker, anatomy in zip(shares, "o^", ("liver", "femur"), strict=True):
                column[0].plot(1, share, styles[name] + marker, label=f"{name}: published, {anatomy}")
    figure.supylabel("% of vertices within")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path, help="training folders with labels")
    parser.add_argument("--costs", nargs="+", choices=list(TRAINERS), default=list(TRAINERS))
    parser.add_argument("--folds", type=int, choices=range(1, FOLDS + 1), default=FOLDS, help="how many to run")
    parser.add_argument("--cases", type=int, help="the most to test in a fold")
    parser.add_argument("--jobs", type=int, default=1)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--plot", type=Path, help="where to draw the cumulative error curves")
    output.add_argument("--ablations", action="store_true", help="local searches with parts changed, on one fold")
    arguments = parser.parse_args()
    if arguments.ablations:
        run = partial(measure, methods=ABLATIONS, fold_count=1, whole_fit=False)
    else:
        methods = {name: (TRAINERS[name], None, {}) for name in arguments.costs}
        run = partial(measure, methods=methods, fold_count=arguments.folds, whole_fit=True)
    results = {}
    for folder in arguments.data:
        cohort = folder.parent.name if folder.name == "train" else folder.name
        results[cohort] = run(
            prepare(open_dataset(folder), workers=Workers(arguments.jobs)), most_cases=arguments.cases
        )
        print_table(cohort, results[cohort])
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
