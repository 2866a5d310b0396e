"""Times multi-atlas ANTs SyN on one scan, on one thread, and prints the CPU seconds that the atlases take.

    python benchmarks/multi_atlas.py COHORT ATLASES MM

Each atlas starts from the true pose, is registered at MM resolution, and has its labels and landmarks carried over.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"

import ants
import numpy as np
import pandas

from anatomark.geometry import Grid, Scan, Volume
from anatomark.geometry.sampling import resample
from anatomark.geometry.transforms import Similarity
from anatomark.io.dataset import open_dataset


def true_pose(target, atlas):
    """From the target's world to the atlas's."""
    if target.landmarks is not None:
        both = target.landmarks.present & atlas.landmarks.present
        return Similarity.fit(target.landmarks.positions[both], atlas.landmarks.positions[both], scaling=False)
    masks = target.read_labels(), atlas.read_labels()
    here, there = (mask.grid.to_world(np.argwhere(mask.array).mean(axis=0)) for mask in masks)
    return Similarity(np.eye(3), 1.0, there - here)


def main(cohort, atlases, step):
    target = open_dataset(cohort / "test").cases[0]
    image = target.read_image()
    grid = Grid.around(image.grid.corners, step, margin=-step / 2)

    def as_ants(volume: Volume):
        return ants.from_numpy(volume.array, origin=tuple(grid.index_to_world[:3, 3]), spacing=(step,) * 3)

    fixed = as_ants(Scan.from_volume(image).resample(grid, outside=0))
    cases, start = open_dataset(cohort / "train").cases[:atlases], time.process_time()
    for atlas in cases:
        pose = true_pose(target, atlas)
        posed = Grid.from_axes(grid.shape, pose.rotation @ grid.axes, pose.apply(grid.index_to_world[:3, 3]))
        moving = as_ants(Scan.from_volume(atlas.read_image()).resample(posed, outside=0))
        with tempfile.TemporaryDirectory() as folder:
            fit = ants.registration(fixed, moving, "SyN", outprefix=f"{folder}/")
            if (labels := atlas.read_labels()) is not None:
                ants.apply_transforms(fixed, as_ants(resample(labels, posed, outside=0)), fit["fwdtransforms"])
            if atlas.landmarks is not None:
                points = pandas.DataFrame(
                    pose.undo(atlas.landmarks.positions[atlas.landmarks.present]), columns=[*"xyz"]
                )
                ants.apply_transforms_to_points(3, points, fit["invtransforms"], whichtoinvert=[True, False])
    print(time.process_time() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
