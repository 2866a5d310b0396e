"""A landmark detector of your own: it matches each landmark's mean patch near the place where it is expected.

Run `anatomark demo`, and then:

    python examples/own_detector.py demo-output/train demo-output/test/images/synthetic_16.nii.gz patches.anatomark
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import anatomark
from anatomark.geometry import Scan
from anatomark.geometry.sampling import ball_pattern
from anatomark.landmarks.detector import Candidates, LandmarkExample, Location
from anatomark.learning.context import Context

PATCH = ball_pattern(7)  # where a patch is sampled, in steps from its centre
SEARCH = ball_pattern(11)  # where patches are tried, in steps from the expected place


@anatomark.stored("example-patch-detector")
@dataclass(frozen=True, eq=False)
class PatchDetector:
    """`templates` is (landmarks, samples), and `step` is in mm."""

    templates: np.ndarray
    step: float

    def detect(self, scan: Scan, location: Location) -> list[Candidates]:
        lists = []
        for template, expected in zip(self.templates, location.positions, strict=True):
            places = expected + self.step * SEARCH @ location.rotation.T
            places = places[scan.grid.contains(places)]
            correlations = standardised(scan.sample(places, location.rotation, PATCH, self.step)) @ template
            # The power keeps a middling match from passing for a likely one.
            lists.append(Candidates.ranked(places, correlations.clip(0, 1) ** 4, keep=20))
        return lists


def train_patches(examples: Sequence[LandmarkExample], context: Context) -> PatchDetector:
    step = max(context.voxel, context.extent / 60)
    totals = np.zeros((len(examples[0].positions), len(PATCH)))
    for example in examples:
        patches = example.scan.sample(example.positions[example.present], example.rotation, PATCH, step)
        totals[example.present] += standardised(patches)
    return PatchDetector(standardised(totals), step)


def standardised(patches: np.ndarray) -> np.ndarray:
    """Rows of zero mean and unit length, whose products are correlations."""
    centred = patches - patches.mean(axis=1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6)


def main(data: str, scan: str, path: str) -> None:
    anatomark.train(data, detector=train_patches, effort=0.2).save(path)
    result = anatomark.load(path).predict(scan)
    for name in result.landmarks.names:
        position = result.landmarks[name]
        print(f"{name}:", "missing" if position is None else position.round(1))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
