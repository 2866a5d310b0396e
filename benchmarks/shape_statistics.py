"""The shape statistics against R's, their false positives and power, and the time of a large study.

    python benchmarks/shape_statistics.py DATA

DATA is a data set with landmarks. The comparison with R needs `Rscript`, with the packages shapes and vegan.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import pdist

from anatomark.io.dataset import open_dataset
from anatomark.morphometry import analyse_shapes
from anatomark.morphometry.missing import completed
from anatomark.morphometry.model import component_scores, superimposed
from anatomark.morphometry.permutation import permutation_test

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from studies import egg, posed, varied, write_study

SHUFFLES = 200


def against_r(shapes, out):
    script = Path(__file__).with_suffix(".R")
    lines = subprocess.run(["Rscript", script, out], capture_output=True, text=True, check=True).stdout.splitlines()
    sizes, distances, scores, percent, statistics, p = (np.array(line.split(), float) for line in lines)
    aligned, test = shapes.aligned / np.linalg.norm(shapes.model.mean.vertices), shapes.comparisons["third"].test
    pairs = {
        "centroid sizes": (shapes.centroid_sizes, sizes),
        "Procrustes distances": (pdist(aligned.reshape(len(aligned), -1)), distances),
        "component scores": (np.abs(component_scores(aligned)[:, :3].T.ravel()), np.abs(scores)),
        "R2 and F": (np.array([test.r2, test.f]), statistics),
    }
    for name, (ours, theirs) in pairs.items():
        print(f"{name}: differ from R's by {np.abs(ours - theirs).max() / theirs.max():.0e} of the largest")
    print(f"p {test.p:.4f}; R's p {p[0]:.4f}, R2 and F {statistics}, % of variance {percent}")


def shuffled(points):
    """How often the test rejects at 0.05, with one landmark moved in half of the cases by a few of its deviations."""
    rng, aligned, count = np.random.default_rng(0), superimposed(points), len(points)
    deviation = np.sqrt(aligned.var(axis=0).sum(axis=1).mean())
    for planted in (0, 3):
        found = []
        for _ in range(SHUFFLES):
            labels, moved = rng.permutation(count)[:, None] % 2.0, aligned.copy()
            point = rng.integers(points.shape[1])
            moved[:, point, 0] += planted * deviation * labels[:, 0]
            test = permutation_test(superimposed(moved), labels, np.empty((count, 0)), np.arange(count))
            found.append([test.p <= 0.05, (test.point_p <= 0.05).any(), test.point_p[point] <= 0.05])
        whole, anywhere, there = np.mean(found, axis=0)
        print(
            f"moved {planted * deviation:.2f} mm: whole {whole:.1%}, any landmark {anywhere:.1%}, that one {there:.1%}"
        )


def estimates(points):
    """The error when each case in turn loses the third of its landmarks that lie nearest to a random one."""
    rng, errors = np.random.default_rng(0), []
    for n in list(range(len(points))) * 3:
        order = np.argsort(np.linalg.norm(points[n] - rng.choice(points[n]), axis=1))
        lost, kept = np.split(order, [len(order) // 3])
        partial, mean = points.copy(), superimposed(np.delete(points, n, axis=0)).mean(axis=0)
        partial[n, lost] = np.nan
        spline = RBFInterpolator(mean[kept], points[n, kept], kernel="linear", degree=1)(mean)
        errors.append([np.linalg.norm(guess - points[n], axis=1)[lost] for guess in (completed(partial)[n], spline)])
    print("missing landmarks: {:.3f} mm off; by a thin-plate spline {:.3f}".format(*np.mean(errors, axis=(0, 2))))


def large_study(folder):
    mesh = egg(10_000)
    data = write_study(folder / "large", posed(varied(mesh.vertices, 500)), mesh.faces, state=np.arange(500) % 2)
    start = time.process_time()
    shapes = analyse_shapes(data, folder / "large-out", compare="state", adjust="size", jobs=1).shapes["egg"]
    middle = time.process_time()
    np.linalg.svd(shapes.aligned.reshape(500, -1), full_matrices=False)
    seconds, peer = middle - start, time.process_time() - middle
    print(f"500 meshes of 10,000 vertices: {seconds:.1f} CPU s, or {seconds / peer:.1f} times NumPy's SVD of them")


if __name__ == "__main__":
    dataset = open_dataset(sys.argv[1], images_required=False)
    cases = tuple(replace(case, covariates={"third": "abc"[n % 3]}) for n, case in enumerate(dataset.cases))
    with tempfile.TemporaryDirectory() as name:
        analysis = analyse_shapes(replace(dataset, cases=cases), Path(name, "out"), compare="third", adjust="size")
        if shutil.which("Rscript"):
            against_r(analysis.shapes["landmarks"], Path(name, "out"))
        shuffled(analysis.shapes["landmarks"].prepared)
        estimates(analysis.shapes["landmarks"].prepared)
        large_study(Path(name))
