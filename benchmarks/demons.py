"""Speed and quality of `symmetric_demons` beside SimpleITK and DIPY, on pairs of real patches around landmarks.

    python benchmarks/demons.py DATA [DATA ...]
    python benchmarks/demons.py DATA --load

The peers are held to one thread, and `symmetric_demons` is called as a user would. Each is timed in CPU seconds,
and judged by one rule: its whole displacement pulls b onto a, and the remaining RMS difference is given as a share
of that at the start.
With --load, the paper's 1,225 pairs for one landmark are instead registered on all cores.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import SimpleITK as sitk
from dipy.align import VerbosityLevels
from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
from dipy.align.metrics import SSDMetric
from threadpoolctl import threadpool_limits

from anatomark.io.dataset import open_dataset
from anatomark.landmarks.categories import register_pairs
from anatomark.landmarks.patches import landmark_patches
from anatomark.preparation import prepare
from anatomark.registration import PUBLISHED, jacobian_determinant, symmetric_demons, warp
from anatomark.runtime.workers import Workers

PAIRS_A_COHORT = {32: 8, 64: 2}
PATCH_SHARE_OF_SCAN = 1 / 4


def by_anatomark(a, b, **options):
    """Like the other methods, it registers at once and returns a function that gives the displacement, untimed."""
    half = symmetric_demons(a, b, **options).b_displacement
    return lambda: half + warp(half, half)


def by_simpleitk(kind, a, b):
    demons = kind()
    demons.SetNumberOfIterations(30)
    demons.SmoothDisplacementFieldOn()
    demons.SetStandardDeviations(1.0)
    demons.SmoothUpdateFieldOn()
    demons.SetUpdateFieldStandardDeviations(1.0)
    field = demons.Execute(sitk.GetImageFromArray(a), sitk.GetImageFromArray(b))
    return lambda: np.moveaxis(sitk.GetArrayFromImage(field), 3, 0)[::-1]


def by_dipy(a, b):
    syn = SymmetricDiffeomorphicRegistration(SSDMetric(3), level_iters=[10, 10, 5])
    syn.verbosity = VerbosityLevels.NONE
    with threadpool_limits(1):
        mapping = syn.optimize(a, b)
    return lambda: np.moveaxis(mapping.get_forward_field(), 3, 0)


METHODS = {
    "SimpleITK DiffeomorphicDemons": partial(by_simpleitk, sitk.DiffeomorphicDemonsRegistrationFilter),
    "SimpleITK FastSymmetricForcesDemons": partial(by_simpleitk, sitk.FastSymmetricForcesDemonsRegistrationFilter),
    "DIPY SyN": by_dipy,
    "`symmetric_demons`, `PUBLISHED`": partial(by_anatomark, **PUBLISHED),
    "`symmetric_demons`": by_anatomark,
}


def random_patches(training, side, count, rng):
    """Patches of one landmark in `count` different scans, as far as there are so many."""
    examples = list(training.examples.values())
    landmark = rng.integers(len(examples[0].positions))
    showing = [e for e in examples if e.present[landmark]]
    chosen = [showing[n] for n in np.resize(rng.permutation(len(showing)), count)]
    return landmark_patches(chosen, landmark, training.context.extent * PATCH_SHARE_OF_SCAN / side, side)


def measure(method, pairs):
    """(pairs, 3): CPU seconds, the share of the difference that remains, and the lowest Jacobian determinant."""
    method(*(patch[:16, :16, :16].copy() for patch in pairs[0]))
    rows = []
    for a, b in pairs:
        start = time.process_time()
        displacement = method(a, b)
        seconds, field = time.process_time() - start, displacement()
        remaining = np.sqrt(np.sum((warp(b, field) - a) ** 2) / np.sum((b - a) ** 2))  # wakes no BLAS thread
        rows.append((seconds, remaining, jacobian_determinant(field).min()))
    return np.array(rows)


def compare(cohorts, rng):
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    print("| Patch | Method | CPU ms | Speed | Difference left | Pairs with more left | Lowest Jacobian |")
    print("|---|---|---|---|---|---|---|")
    for side, count in PAIRS_A_COHORT.items():
        pairs = [random_patches(training, side, 2, rng) for training in cohorts for _ in range(count)]
        results = {name: measure(method, pairs).T for name, method in METHODS.items()}
        peer_seconds, peer_remaining, _ = next(iter(results.values()))
        for name, (seconds, remaining, jacobians) in results.items():
            worse = sum(remaining > peer_remaining)
            print(
                f"| {side}³ | {name} | {1000 * seconds.mean():.1f} | {peer_seconds.sum() / seconds.sum():.1f}x "
                f"| {remaining.mean():.2f} | {worse} of {len(pairs)} | {jacobians.min():.2f} |"
            )


def load(training, rng):
    patches, workers = random_patches(training, 32, 50, rng), Workers()
    pairs = np.array(list(combinations(range(len(patches)), 2)))
    register_pairs(patches, pairs[:1], workers)
    wall, cpu = time.perf_counter(), time.process_time()
    register_pairs(patches, pairs, workers)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{len(pairs)} pairs of 32³: {wall:.1f} s, {cpu:.1f} CPU s, so {cpu / wall:.2f} of {workers.jobs} cores busy")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--load", action="store_true")
    arguments = parser.parse_args()
    cohorts = [prepare(replace(open_dataset(path), structures={}), workers=Workers(1)) for path in arguments.data]
    if arguments.load:
        load(cohorts[0], np.random.default_rng(0))
    else:
        compare(cohorts, np.random.default_rng(0))


if __name__ == "__main__":
    main()
