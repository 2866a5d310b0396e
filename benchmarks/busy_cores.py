"""Whether the papers' public kernels keep their speed while other programs keep every core busy.

    python benchmarks/busy_cores.py

BLAS threads then spin while they wait for each other. Each kernel is called as a user would, and in turn with BLAS held
to one thread, so a ratio near 1 is good. A bare matrix product shows what is lost without the guard.
"""

import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import trimesh
from threadpoolctl import ThreadpoolController

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.landmarks.baseline import train_baseline
from anatomark.landmarks.detector import LandmarkExample, Location
from anatomark.learning.context import Context
from anatomark.registration import jacobian_determinant, symmetric_demons, warp
from anatomark.runtime.machine import available_cores
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.descriptor import describe
from anatomark.shapes.dictionary_cost import train_jdl
from anatomark.shapes.profile_cost import train_pca
from anatomark.shapes.regional_cost import train_dictionary
from anatomark.sparse import ksvd, omp

SECONDS_EACH = 0.2


def kernels():
    rng, upright = np.random.default_rng(0), np.eye(3)
    boxes, (a, b) = rng.random((10_000, 5, 5, 5), np.float32), rng.random((2, 32, 32, 32), np.float32)
    signals, field = describe(boxes), rng.random((3, 48, 48, 48), np.float32)
    scan = Scan.from_volume(Volume(rng.random((64, 64, 64)), Grid((64, 64, 64), np.eye(4))))
    sphere, context = trimesh.creation.icosphere(4, radius=20), Context(1.0, 64.0, effort=0.05)
    mesh, centre = Mesh(np.array(sphere.vertices) + 32, np.array(sphere.faces)), np.full((1, 3), 32.0)
    detector = train_baseline([LandmarkExample(scan, centre, np.zeros(1, bool), upright, n) for n in range(5)], context)
    found = {
        "a bare matrix product": lambda: [signals[n : n + 512] @ signals[:500].T for n in range(0, 10_000, 512)],
        "omp": lambda: omp(signals, signals[:500]),
        "ksvd": lambda: ksvd(signals, iterations=2),
        "symmetric_demons": lambda: symmetric_demons(a, b),
        "warp": lambda: warp(field[0], field),
        "jacobian_determinant": lambda: jacobian_determinant(field),
        "describe": lambda: describe(boxes),
        "detect": lambda: detector.detect(scan, Location(upright, centre)),
    }
    for name, train in {"pca": train_pca, "jdl": train_jdl, "dictionary": train_dictionary}.items():
        cost = train([SurfaceExample(scan, mesh, upright, 0)], context)[-1]
        found[f"search with {name}"] = lambda cost=cost: cost.search(scan, mesh, upright)
    return found


def ratios(kernel, blas):
    """Wall and CPU time, as shares of those with one BLAS thread."""
    kernel()
    totals = np.zeros((2, 2))
    while totals[1, 1] < SECONDS_EACH:
        for total, limited in zip(totals, (False, True), strict=True):
            with blas.limit(limits=1) if limited else nullcontext():
                start = np.array([time.perf_counter(), time.thread_time()])
                kernel()
                total += np.array([time.perf_counter(), time.thread_time()]) - start
    return totals[0] / totals[1]


def main():
    found, blas = kernels(), ThreadpoolController().select(user_api="blas")
    if max(library["num_threads"] for library in blas.info()) == 1:
        sys.exit("BLAS has one thread already; unset OPENBLAS_NUM_THREADS and the like")
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(available_cores())]
    try:
        print("| Kernel | Wall time | The calling thread's CPU time |\n|---|---|---|")
        for name, kernel in found.items():
            print("| {} | {:.2f} | {:.2f} |".format(name, *ratios(kernel, blas)), flush=True)
    finally:
        for other in others:
            other.kill()
            other.wait()


if __name__ == "__main__":
    main()
