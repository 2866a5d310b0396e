"""What is flagged on left-out surfaces that are whole, cut or chipped.

    python benchmarks/broken_surfaces.py COHORT/train [--closed] [--effort 0.7] [--seed 1]

The folds, their models and their calibrations are those of `landmark_flags.py`. A pose is wrong if it has another side
than the whole specimen's, or if the remaining landmarks' median error is over 8% of the side of a square with its area.
"""

import argparse
from collections import Counter
from functools import partial

import numpy as np
from landmark_flags import BRIEF, FOLDS, judged, train
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from anatomark.geometry import Mesh, Scan
from anatomark.geometry.mesh import unit
from anatomark.geometry.surface import Surface
from anatomark.io.dataset import open_dataset
from anatomark.model.pipeline import Pipeline
from anatomark.model.review import Review
from anatomark.preparation import prepare
from anatomark.training.folds import folds

WRONG, REPEATS = 0.08, 2


def without(mesh, gone, closed=False):
    """The mesh without the vertices that are `gone`. Fans of faces may close it again."""
    vertices, faces = mesh.vertices, mesh.faces[~gone[mesh.faces].any(axis=1)]
    if closed:
        edges, uses = np.unique(np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0, return_counts=True)
        rim = edges[uses == 1]
        loops = connected_components(coo_array((np.ones(len(rim)), rim.T), (len(vertices),) * 2))[1][rim[:, 0]]
        loops = np.unique(loops, return_inverse=True)[1]
        middles = [vertices[rim[loops == n, 0]].mean(axis=0) for n in range(loops.max() + 1)]
        vertices, faces = np.r_[vertices, middles], np.r_[faces, np.c_[rim, len(vertices) + loops]]
    return Mesh(vertices, faces)


def cut(surface, truth, rng, share, closed=False):
    """By a random plane that takes this `share` of the area. Also says which landmarks went with it."""
    way = unit(rng.normal(size=3))
    level = np.quantile(surface.sampled.cloud.points @ way, 1 - share)
    return without(surface.mesh, surface.mesh.vertices @ way > level, closed), truth @ way > level


def chipped(surface, truth, rng, closed=False):
    """By a ball that holds a random landmark, with a radius of 3 to 10% of the side of a square with the area."""
    radius = rng.uniform(0.03, 0.1) * np.sqrt(surface.sampled.cloud.area)
    centre = rng.choice(truth) + rng.uniform(0, 0.7) * radius * unit(rng.normal(size=3))
    gone, lost = (np.linalg.norm(own - centre, axis=1) < radius for own in (surface.mesh.vertices, truth))
    return without(surface.mesh, gone, closed), lost


DAMAGES = {f"cut by {share:.0%}": partial(cut, share=share) for share in (0.15, 0.4, 0.7)} | {"chipped": chipped}


def counts(verdict, whole, truth, lost, side):
    """Of one specimen, from which the `lost` landmarks were removed. `whole` is its `Judged` case."""
    doubts = list(Review().doubts(verdict, whole.calibration, range(len(truth)), {}))
    errors = np.linalg.norm(verdict.placement.positions - truth, axis=1)[~lost if not lost.all() else lost]
    wrong = np.median(errors) > WRONG * side or verdict.placement.mirrored != whole.verdict.placement.mirrored
    kinds, reported = {doubt.kind for doubt in doubts}, lost & verdict.present
    named = np.isin(range(len(truth)), [doubt.landmark for doubt in doubts if doubt.landmark is not None])
    row = {
        "Cases": 1,
        "Flagged": bool(doubts),
        **{f"As {kind}": kind in kinds for kind in ("fragment", "ambiguous pose", "landmark at a break")},
        "Wrong poses": wrong,
        "Flagged of those": wrong and bool(doubts),
        "Called ambiguous": wrong and "ambiguous pose" in kinds,
        "Removed landmarks": lost.sum(),
        "Reported": reported.sum(),
        "Not named": (reported & ~named).sum(),
        "In a case without a flag": reported.sum() * (not doubts),
    }
    return {name: int(count) for name, count in row.items()}


def report(dataset, prepared, parts, models, brief_models, closed, seed):
    rows, rng = {name: Counter() for name in ("whole", *DAMAGES)}, np.random.default_rng(seed)
    numbers = [n for part in parts for n in part]
    for n, whole in zip(numbers, judged("", prepared, parts, models, brief_models), strict=True):
        surface, truth = dataset.cases[n].read_image(), prepared.annotations.landmarks[n]
        pipeline, side = Pipeline(models[whole.fold], (), (), None, ()), np.sqrt(surface.sampled.cloud.area)
        rows["whole"].update(counts(whole.verdict, whole, truth, np.zeros(len(truth), bool), side))
        for name, damage in REPEATS * [*DAMAGES.items()]:
            mesh, lost = damage(surface, truth, rng, closed=closed)
            verdict = pipeline.run(Scan.from_channels(Surface.of(mesh), (), 1), whole.calibration)
            rows[name].update(counts(verdict, whole, truth, lost, side))
    print(f"| Surface | {' | '.join(rows['whole'])} |\n" + "|---" * (len(rows["whole"]) + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(map(str, row.values()))} |")


def main(options):
    dataset = open_dataset(options.data)
    prepared = prepare(dataset, anchors_each=False)
    parts = folds([case.group for case in dataset.cases], FOLDS, options.seed)
    kept = [sorted(prepared.examples.keys() - part) for part in parts]
    full, brief = ([train(prepared, own, effort) for own in kept] for effort in (options.effort, BRIEF))
    report(dataset, prepared, parts, full, brief, options.closed, options.seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--closed", action="store_true", help="close each break, for surfaces that have no other rim")
    parser.add_argument("--effort", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=1)
    main(parser.parse_args())
