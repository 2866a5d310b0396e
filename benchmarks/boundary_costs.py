"""The experiment of the joint dictionary paper, cross-validated, and the Dice of the whole fit with each cost.

    python benchmarks/boundary_costs.py DATA... [--folds 1] [--cases 9] [--plot curves.svg]
    python benchmarks/boundary_costs.py DATA --test TEST

The local search starts from the mean shape at the true pose and moves each vertex to its cheapest position. The whole
fit starts from a disturbed pose, the same for every cost. A cohort's structures are pooled.
With --test, each cost instead learns from all of DATA, and fits TEST's scans from where their anchors are detected.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomark.geometry import Scan, overlap
from anatomark.geometry.cloud import signed_distances
from anatomark.geometry.raster import paint, rasterise
from anatomark.geometry.transforms import Similarity, random_rotations
from anatomark.io.dataset import open_dataset
from anatomark.preparation import prepare
from anatomark.runtime.workers import Workers
from anatomark.shapes.dictionary_cost import train_jdl
from anatomark.shapes.fitting import fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.profile_cost import train_pca
from anatomark.shapes.regional_cost import train_dictionary
from anatomark.shapes.search_line import PUBLISHED_POSITIONS, line_offsets, line_points
from anatomark.training.stages import Methods, learn_shapes, train_pipeline

FOLDS = 3
SCORED_VERTICES = 1500
LANDMARK_EFFORT = 0.3
TRAINERS = {"pca": train_pca, "jdl": train_jdl, "dictionary": train_dictionary}
PUBLISHED = {"jdl": (99, 90), "pca": (80, 37)}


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


def measure(training_set, names, fold_count, most_cases):
    """For each cost, lists of its errors, Dice scores and CPU times."""
    rows, context = defaultdict(lambda: defaultdict(list)), training_set.context
    rng, published = np.random.default_rng(0), line_offsets(context, PUBLISHED_POSITIONS, None)
    for training, tests in folds(training_set, fold_count, most_cases):
        model = ShapeModel.learn([e.mesh for e in training], [e.rotation for e in training])
        cases = [(e, region, model.mean_at(e.mesh), disturbed(model.mean_at(e.mesh), rng)) for e, region in tests]
        for example, region, posed, rough in cases:
            record_errors(rows["no move"], example, posed.vertices[:, None])
            record_errors(rows["best position"], example, line_points(posed, published))
            rows["no move"]["dice"].append(dice(rough, example, region))
        for name in names:
            row, start = rows[name], time.process_time()
            costs = TRAINERS[name](training, context)
            row["train"].append(time.process_time() - start)
            for example, region, posed, rough in cases:
                moves = costs[-1].search(example.scan, posed, example.rotation).cheapest()
                record_errors(row, example, (posed.vertices + moves[:, None] * posed.normals)[:, None])
                start = time.process_time()
                fitted = fit_shape(example.scan, rough, example.rotation, model, costs)
                row["fit"].append(time.process_time() - start)
                row["dice"].append(dice(fitted, example, region))
    return {name: {key: np.array(values) for key, values in row.items()} for name, row in rows.items()}


def print_test_dice(training_set, names, dataset):
    """The landmarks are trained once, and briefly, so that all costs have the same starts."""
    context, shapes = training_set.context, learn_shapes(training_set)
    brief = replace(training_set, context=replace(context, effort=LANDMARK_EFFORT))
    pipeline = train_pipeline(brief, shapes, len(dataset.landmark_names), Methods(None, train_pca, None), None)
    scans = [Scan.from_channels(case.read_image(), training_set.intensities, context.voxel) for case in dataset.cases]
    starts = [pipeline.start(scan, pipeline.landmarks.place(scan)) for scan in scans]
    truths = [case.read_labels() for case in dataset.cases]
    for name in ("no move", *names):
        surfaces = training_set.surfaces if name in TRAINERS else {}
        costs = {label: TRAINERS[name](examples, context) for label, examples in surfaces.items()}
        scores = []
        for scan, start, truth in zip(scans, starts, truths, strict=True):
            meshes = {
                label: fit_shape(scan, mesh, start.rotation, shapes[label], costs[label]) if costs else mesh
                for label, mesh in start.meshes.items()
            }
            painted = paint(meshes, truth.grid, training_set.annotations.touching)
            scores += [overlap.dice(painted == label, truth.mask(label)) for label in shapes]
        print(f"| {name} | Dice {np.mean(scores):.3f} | each {np.round(scores, 2)} |", flush=True)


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
    output.add_argument("--test", type=Path, help="a folder of further scans with labels")
    arguments = parser.parse_args()
    if arguments.test:
        training_set = prepare(open_dataset(arguments.data[0]), workers=Workers(arguments.jobs))
        print_test_dice(training_set, arguments.costs, open_dataset(arguments.test))
        return
    results = {}
    for folder in arguments.data:
        cohort = folder.parent.name if folder.name == "train" else folder.name
        training_set = prepare(open_dataset(folder), workers=Workers(arguments.jobs))
        results[cohort] = measure(training_set, arguments.costs, arguments.folds, arguments.cases)
        print_table(cohort, results[cohort])
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
