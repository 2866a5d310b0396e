"""How a model does on its cohort's scans once they are cut, turned or spoilt, and on scans of something else.

    python benchmarks/awkward_scans.py MODEL COHORT/test [--scans 6] [--foreign OTHER/test] [--only turned NaN]

Masks and landmarks are the user's own, changed as the scan is. Each scan is predicted once for each row. A structure
that is not found has a Dice of 0; one with under 5% of its voxels left in view is not scored, nor is a landmark out of
view. "Not found" is the share of scans in which nothing was.
"""

import argparse
import zlib
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

import anatomark
from anatomark.geometry import Grid, Volume
from anatomark.geometry.volume import MultiChannel, channels_of
from anatomark.io.dataset import open_dataset

LEAST_IN_VIEW = 0.05


@dataclass(frozen=True)
class Subject:
    """`masks` are by structure name, and `points` (n, 3) are NaN where there is no landmark."""

    channels: list[np.ndarray]
    grid: Grid
    masks: dict[str, np.ndarray]
    points: np.ndarray

    @classmethod
    def read(cls, case, dataset, model):
        image, labels = case.read_image(), case.read_labels()
        masks = {name: labels.mask(label) for label, name in dataset.structures.items()} if labels else {}
        given = dict(zip(case.landmarks.names, case.landmarks.positions, strict=True)) if case.landmarks else {}
        points = np.reshape([given.get(name, [np.nan] * 3) for name in model.landmark_names], (-1, 3))
        masks = {name: mask for name, mask in masks.items() if mask.any() and name in model.structure_names}
        return cls([each.array for each in channels_of(image)], image.grid, masks, points)

    @property
    def image(self):
        first, *further = self.channels
        return MultiChannel(first, self.grid, further=tuple(further)) if further else Volume(first, self.grid)

    @property
    def target(self):
        """Indices (n, 3) of the largest structure's voxels, or else of the landmarks."""
        if self.masks:
            return np.argwhere(max(self.masks.values(), key=np.count_nonzero))
        return np.rint(self.grid.to_index(self.points[self.grid.contains(self.points)])).astype(int)

    @property
    def long_axis(self):
        """The one that runs from foot to head."""
        return int(np.abs(self.grid.axes[2] / self.grid.spacing).argmax())

    def cropped(self, first, last):
        box = tuple(slice(first, last + 1) if n == self.long_axis else slice(None) for n in range(3))
        masks = {name: m[box] for name, m in self.masks.items() if m[box].sum() >= LEAST_IN_VIEW * m.sum()}
        return Subject([each[box] for each in self.channels], self.grid.cropped(box), masks, self.points)

    def with_values(self, change):
        return replace(self, channels=[change(each.astype(np.float32)) for each in self.channels])


def cut(subject, rng):
    at = int(np.quantile(subject.target[:, subject.long_axis], rng.uniform(0.25, 0.75)))
    return subject.cropped(*((0, at), (at, max(subject.grid.shape)))[rng.integers(2)])


def slab(subject, rng, share):
    low, high = np.quantile(subject.target[:, subject.long_axis], [0, 1])
    thickness = max(share * (high - low), 1)
    first = rng.uniform(low, max(high - thickness, low))
    return subject.cropped(round(first), round(first + thickness))


def turned(subject, rng, degrees, axis=None):
    """Only the header turns, so that no interpolation blurs the scan or its masks."""
    axis = rng.normal(size=3) if axis is None else np.array(axis)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True).as_matrix()
    return replace(subject, grid=subject.grid.moved(affine), points=subject.points @ affine[:3, :3].T)


def padded(subject, rng):
    widths = [rng.integers(1, side // 8 + 2, 2) for side in subject.grid.shape]
    channels = subject.with_values(lambda values: np.pad(values, widths, constant_values=-2000)).channels
    grid = Grid.from_axes(channels[0].shape, subject.grid.axes, subject.grid.to_world(-np.array(widths)[:, 0]))
    return Subject(channels, grid, {name: np.pad(mask, widths) for name, mask in subject.masks.items()}, subject.points)


def with_bright_object(subject, rng):
    shape = np.array(subject.grid.shape)
    sides = np.maximum(np.rint(shape * 0.02 ** (1 / 3)).astype(int), 1)
    box = tuple(slice(side) if rng.integers(2) else slice(-side, None) for side in sides)

    def change(values):
        values[box] = 5 * np.percentile(values[::2, ::2], 99.5) * rng.normal(1, 0.1, sides)
        return values

    return subject.with_values(change)


def with_nan_patch(subject, rng):
    target = subject.target
    half = np.rint(np.ptp(target, axis=0) / 10).astype(int)
    box = tuple(slice(max(at - h, 0), at + h + 1) for at, h in zip(rng.choice(target), half, strict=True))

    def change(values):
        values[box] = np.nan
        return values

    return subject.with_values(change)


def doubled(subject, rng):
    """Beside a copy that is a little darker. Either may be found, so only the flag is scored."""
    axis = rng.integers(3)
    channels = subject.with_values(lambda values: np.concatenate([values, 0.9 * values], axis)).channels
    grid = Grid.from_axes(channels[0].shape, subject.grid.axes, subject.grid.to_world(np.zeros(3)))
    return Subject(channels, grid, {}, subject.points * np.nan)


def noise(subject, rng):
    shuffled = subject.with_values(lambda values: rng.permutation(values.ravel()).reshape(values.shape))
    return replace(shuffled, masks={}, points=subject.points * np.nan)


def foreign(subject, rng, cases):
    image = cases[rng.integers(len(cases))].read_image()
    return Subject([image.array] * len(subject.channels), image.grid, {}, subject.points * np.nan)


CHANGES = {
    "unchanged": lambda subject, rng: subject,
    "cut through the largest structure": cut,
    "a slab of half of it": partial(slab, share=0.5),
    "a slab of a fifth of it": partial(slab, share=0.2),
    **{f"turned {degrees} degrees": partial(turned, degrees=degrees) for degrees in (15, 30, 45, 90)},
    "padded with -2000": padded,
    "a bright object, 2% of the voxels": with_bright_object,
    "a NaN patch in the anatomy": with_nan_patch,
    "1024 added": lambda subject, rng: subject.with_values(lambda values: values + 1024),
    "upside down": partial(turned, degrees=180, axis=(0, 1, 0)),
    "beside a copy of itself": doubled,
    "noise": noise,
}


def score(model, subject):
    """Each structure's Dice, each landmark's error in mm, whether nothing was found, and whether there is a flag."""
    result, dice = model.predict(subject.image), []
    for name, truth in subject.masks.items():
        found = result.labels.mask(result.structures[name].label)
        dice.append(2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth)))
    errors = np.linalg.norm(result.landmarks.positions - subject.points, axis=1)
    errors = errors[result.landmarks.present & subject.grid.contains(subject.points)]
    return dice, errors, not (result.meshes or result.landmarks.present.any()), bool(result.doubts)


def row(name, scores):
    dice, errors, lost, flagged = zip(*scores, strict=True)
    dice, errors = np.concatenate(dice), np.concatenate(errors)
    cells = [f"{summary(dice):.3f}" if len(dice) else "" for summary in (np.mean, np.min)]
    cells += [f"{summary(errors):.2f}" if len(errors) else "" for summary in (np.mean, np.max)]
    return f"| {' | '.join([name, *cells, f'{np.mean(lost):.0%}', f'{np.mean(flagged):.0%}'])} |"


def main(options):
    model, dataset, changes = anatomark.load(options.model), open_dataset(options.data), dict(CHANGES)
    if options.foreign:
        changes["another cohort's scans"] = partial(foreign, cases=open_dataset(options.foreign).cases)
    names = [name for name in changes if not options.only or any(word in name for word in options.only)]
    scores = defaultdict(list)
    for n in np.random.default_rng(options.seed).permutation(len(dataset.cases))[: options.scans]:
        subject = Subject.read(dataset.cases[n], dataset, model)
        for name in names:
            rng = np.random.default_rng([options.seed, n, zlib.crc32(name.encode())])
            scores[name].append(score(model, changes[name](subject, rng)))
    print("| Scan | Mean Dice | Worst | Landmarks, mean mm | Worst | Not found | Flagged |\n" + "|---" * 7 + "|")
    for name, own in scores.items():
        print(row(name, own))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--scans", type=int, default=6)
    parser.add_argument("--foreign", help="a cohort of another anatomy")
    parser.add_argument("--only", nargs="+", help="the rows that have one of these words")
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
