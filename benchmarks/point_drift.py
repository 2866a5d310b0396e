"""Landmarks on surfaces: a model against multi-template coherent point drift, in one run on one thread.

    python benchmarks/point_drift.py COHORT MODEL [SPECIMENS]

COHORT has train/ and test/. As in MALPACA, each of 7 templates drifts onto the specimen, and the median of their
landmarks is moved onto its surface. The drift is biocpd's, with ALPACA's alpha and beta of 2 on specimens scaled to a
diagonal of 25. It is given the true pose, size and side, which the model has to find.
"""

import sys
import time
from pathlib import Path

import numpy as np
from biocpd import DeformableRegistration
from threadpoolctl import threadpool_limits

import anatomark
from anatomark.io.dataset import open_dataset
from anatomark.landmarks.surfaces.posing import moved, similarity

TEMPLATES, POINTS, DIAGONAL = 7, 2000, 25


def drift(templates, surface, truth):
    target = surface.cloud.thinned(POINTS).points
    centre, scale, votes = target.mean(axis=0), DIAGONAL / np.linalg.norm(np.ptp(target, axis=0)), []
    for points, landmarks in templates:
        poses = (similarity(landmarks, truth, mirrored) for mirrored in (False, True))
        pose = min(poses, key=lambda each: np.nansum((moved(landmarks, each) - truth) ** 2))
        source = scale * (moved(np.r_[landmarks, points], pose) - centre)
        drifted, _ = DeformableRegistration(X=scale * (target - centre), Y=source, alpha=2.0, beta=2.0).register()
        votes.append(drifted[: len(landmarks)] / scale + centre)
    return surface.closest(np.median(votes, axis=0))


def main(cohort, model, specimens):
    whole = [case for case in open_dataset(cohort / "train").cases if case.landmarks.present.all()][:TEMPLATES]
    templates = [(case.read_image().sampled.cloud.thinned(POINTS).points, case.landmarks.positions) for case in whole]
    methods = {
        "anatomark": lambda case: model.predict(case.image_path).landmarks.positions,
        "point drift": lambda case: drift(templates, case.read_image().sampled, case.landmarks.positions),
    }
    cases, seconds = open_dataset(cohort / "test").cases[:specimens], {}
    model.predict(cases[0].image_path)  # loads the kernels
    for name, place in methods.items():
        start = time.process_time()
        errors = [np.linalg.norm(place(case) - case.landmarks.positions, axis=1) for case in cases]
        seconds[name] = (time.process_time() - start) / len(cases)
        print(f"{name}: {np.nanmean(errors):.3f} mm, {seconds[name]:.2f} CPU s a specimen")
    print(f"point drift takes {seconds['point drift'] / seconds['anatomark']:.0f} times as long")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1]), anatomark.load(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else None)
