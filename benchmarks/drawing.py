"""CPU time and fidelity of putting a cohort's masks in correspondence, and of drawing one case's meshes.

usage: python benchmarks/drawing.py DATA

The peer is scikit-image's marching cubes on the same masks, which gives a surface but no correspondence.
"""

import sys
import time

import numpy as np
from skimage.measure import marching_cubes

from anatomark.io.dataset import open_dataset
from anatomark.preparation import annotate
from anatomark.runtime.workers import Workers
from anatomark.shapes.drawing import draw_mesh
from anatomark.shapes.model import ShapeModel

CASES = 3


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def main(folder):
    dataset = open_dataset(folder, images_required=False)
    annotations, seconds = timed(annotate, dataset, None, Workers(1))
    print(f"correspondence of {len(dataset.cases)} cases: {seconds:.1f} CPU s; pose varies: {annotations.pose_varies}")
    own = peer = 0.0
    for label, name in dataset.structures.items():
        if not (matches := annotations.matches.get(label)):
            print(f"{name}: no fixed form")
            continue
        regions = annotations.regions[label]
        model = ShapeModel.learn([m.shape for m in matches.values()], [annotations.rotations[n] for n in matches])
        for n in list(matches)[:CASES]:
            mask = regions[n].drawn
            own += timed(draw_mesh, mask, model, annotations.rotations[n], view=regions[n].view)[1] / CASES
            peer += timed(marching_cubes, np.pad(mask.array, 1), 0.5)[1] / CASES
        in_view = {n: m.mesh.moved(regions[n].view.clipped(m.mesh.vertices)) for n, m in matches.items()}
        error = max(abs(mesh.volume / regions[n].volume - 1) for n, mesh in in_view.items())
        dice = np.mean([match.dice for match in matches.values()])
        print(f"{name}: {len(model.mean.vertices)} vertices, Dice {dice:.3f}, worst error of volume {error:.1%}")
    if peer:
        print(f"drawing a case: {own:.2f} CPU s, {own / peer:.1f} times marching cubes")


if __name__ == "__main__":
    main(sys.argv[1])
