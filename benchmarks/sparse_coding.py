"""Speed of `omp`, `ksvd` and one JDL search, beside SPAMS and scikit-learn, on the descriptors of a real scan.

    python benchmarks/sparse_coding.py SCAN [--cores Haswell SkylakeX]

Everything but the search runs on one thread and is timed in CPU seconds. OpenBLAS picks its kernels as it loads, so
each of `--cores` is tried in a process of its own, and each side is credited with its best.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import spams
from scipy.spatial import ConvexHull
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.mesh import unit
from anatomark.geometry.transforms import random_rotations
from anatomark.io.images import read_volume
from anatomark.learning.context import Context
from anatomark.runtime.workers import Workers
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.dictionary_cost import describe_boxes, train_jdl
from anatomark.sparse import ksvd, omp

ATOMS, SPARSITY, SIGNALS, HELD_OUT = 500, 4, 60_000, 10_000
SPAMS_SETTINGS = [(512, 120), (1024, 80), (2048, 40), (2048, 80), (2048, 240)]


def timed(function, repeats=1, clock=time.process_time):
    """The shortest time, and the result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def descriptors(path):
    scan, rng = Scan.from_volume(read_volume(path)), np.random.default_rng(0)
    centres = scan.grid.to_world(rng.uniform(0.2, 0.8, (SIGNALS, 3)) * scan.grid.shape)
    signals = describe_boxes(scan, centres, random_rotations(rng, SIGNALS), 5, scan.voxel)
    return signals[signals.any(axis=1)]


def coding(signals):
    """Microseconds a signal and mean squared residual, for each coder."""
    atoms = ksvd(signals, ATOMS, SPARSITY, iterations=5)

    def ours(rows, order_recursive):
        return omp(rows, atoms, SPARSITY, order_recursive=order_recursive)

    def by_spams(rows):
        return spams.omp(rows.T, atoms.T, L=SPARSITY, eps=0.0, lambda1=0.0, numThreads=1).T

    def residual(rows, code):
        return code.residuals.mean() if hasattr(code, "residuals") else ((rows - code @ atoms) ** 2).sum(axis=1).mean()

    coders = {
        "omp, order-recursive": (partial(ours, order_recursive=True), signals),
        "SPAMS": (by_spams, signals),
        "omp": (partial(ours, order_recursive=False), signals),
        "scikit-learn": (
            partial(sparse_encode, dictionary=atoms, algorithm="omp", n_nonzero_coefs=SPARSITY),
            signals[:1000],
        ),
    }
    return {
        name: [
            1e6 * timed(partial(coder, rows), 3)[0] / len(rows),
            float(residual(signals[:1000], coder(signals[:1000]))),
        ]
        for name, (coder, rows) in coders.items()
    }


def learning(signals):
    """Seconds and held-out residual, for each learner at several settings. SPAMS's own kind of pursuit judges."""
    held_out, training = signals[:HELD_OUT], signals[HELD_OUT:]

    def ours(iterations):
        return ksvd(training, ATOMS, SPARSITY, iterations=iterations, order_recursive=True)

    def by_spams(batch, steps):
        options = {"K": ATOMS, "mode": 3, "lambda1": SPARSITY, "numThreads": 1, "verbose": False}
        return spams.trainDL(training.T, batchsize=batch, iter=steps, **options).T

    def by_scikit_learn(steps):
        learner = MiniBatchDictionaryLearning(ATOMS, alpha=0.1, random_state=0)
        for batch in np.split(training[: 256 * steps], steps):
            learner.partial_fit(batch)
        return learner.components_

    runs = {f"ksvd, {n} iterations": partial(ours, n) for n in (2, 3, 4, 6, 8, 11, 15, 20, 30, 60)}
    runs |= {f"SPAMS, {n} batches of {b}": partial(by_spams, b, n) for b, n in SPAMS_SETTINGS}
    runs["scikit-learn, 32 batches of 256"] = partial(by_scikit_learn, 32)
    results = {}
    for name, run in runs.items():
        seconds, atoms = timed(run)
        results[name] = [seconds, float(omp(held_out, atoms, SPARSITY, order_recursive=True).residuals.mean())]
    return results


def femur_search(jobs):
    """Wall-clock and CPU seconds of one search at the size of the paper's femur scans."""
    rng, shape = np.random.default_rng(0), (160, 384, 384)
    grid = Grid.from_axes(shape, np.diag([0.7, 0.365, 0.365]), np.array([-56.0, -70.0, -70.0]))
    scan = Scan.from_volume(Volume(rng.integers(0, 256, shape, np.uint8), grid))
    directions = unit(rng.standard_normal((11_830, 3)))
    faces = ConvexHull(directions).simplices
    faces = np.where(np.linalg.det(directions[faces])[:, None] > 0, faces, faces[:, ::-1])
    example = SurfaceExample(scan, Mesh(directions * [40, 35, 45], faces), np.eye(3), 0)
    (cost,) = train_jdl([example], Context(scan.voxel, 130, effort=0.1, workers=Workers(1)))
    search = partial(cost.search, scan, example.mesh, example.rotation, workers=Workers(jobs))
    return timed(search, 2, time.perf_counter)[0], timed(search)[0]


def best_over_cores(scan, cores):
    """Each measurement at the core type where it was fastest."""
    best = {"coding": {}, "learning": {}}
    for core in cores:
        settings = {"OPENBLAS_CORETYPE": core, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        output = subprocess.check_output([sys.executable, __file__, scan, "--measure"], env=os.environ | settings)
        for task, results in json.loads(output).items():
            for name, result in results.items():
                print(f"{core:10} {name:36} {result[0]:8.3f} {'us' if task == 'coding' else 's '} {result[1]:.5f}")
                best[task][name] = min(best[task].get(name, result), result)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan")
    parser.add_argument("--cores", nargs="*", default=["Haswell", "SkylakeX"], help="SkylakeX needs AVX-512")
    parser.add_argument("--jobs", type=int, default=2, help="cores for the search")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        warnings.simplefilter("ignore")
        signals = descriptors(arguments.scan)
        print(json.dumps({"coding": coding(signals), "learning": learning(signals)}))
        return
    best = best_over_cores(arguments.scan, arguments.cores)
    for ours, peer in [("omp, order-recursive", "SPAMS"), ("omp", "scikit-learn")]:
        print(f"{ours}: {best['coding'][peer][0] / best['coding'][ours][0]:.1f} times as fast as {peer}")
    for name, (seconds, residual) in best["learning"].items():
        if not name.startswith("ksvd"):
            ours = [s for run, (s, r) in best["learning"].items() if run.startswith("ksvd") and r <= residual]
            ratio = f"{seconds / min(ours):.1f} times as fast" if ours else "never"
            print(f"ksvd reaches the residual of {name}: {ratio}")
    wall, cpu = femur_search(arguments.jobs)
    print(f"one search at femur size: {wall:.2f} s on {arguments.jobs} cores, {cpu:.2f} CPU s")


if __name__ == "__main__":
    main()
