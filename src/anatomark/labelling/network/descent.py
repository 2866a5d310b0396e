"""Training the network, a few crops at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from anatomark.labelling.network.crops import Crop, Example, draw_crops
from anatomark.labelling.network.inputs import CellReader
from anatomark.labelling.network.net import VoxelNet
from anatomark.labelling.network.updates import Updates
from anatomark.learning.context import Context
from anatomark.learning.loss import logit_gradient, overlaps, softmax
from anatomark.learning.pyramid import Level, LevelPlan, Weights, fold, unfold
from anatomark.runtime.simd import padded
from anatomark.runtime.workers import single_threaded


@dataclass(frozen=True)
class Descent:
    """How the network is built and trained. Tuples are by level, from fine to coarse."""

    widths: tuple[int, ...] = (32, 32, 32)
    blocks: tuple[int, ...] = (3, 4, 4)
    flat_blocks: int = 2  # more, where a level looks at one slice and its blocks cost a third
    head: int = 16  # a voxel's features; twice as many measured no better
    crops: int = 2  # a step, which is also the most cores that it can use
    step_length: float = 0.016
    rise: int = 30  # steps in which the length grows, while the whitening is still rough
    decay: float = 0.04
    # In the loss. A level learns faster from its own wide crop than from the small part of it that a finer one reads.
    says: tuple[float, ...] = (1, 4, 16)
    dice: float = 1.2  # beside cross-entropy, at the end; early on it would make small structures vanish
    smoothing: float = 0.3  # of a structure's usual volume, so that a sliver in a crop does not weigh as a whole one
    rarity: float = 0.5  # the power by which small structures count more at the start; at the end none does
    boldness: float = 1.0  # of the augmentation
    averaged: float = 0.03  # the share of all steps over which weights are averaged for a trial


@dataclass(frozen=True, eq=False)
class Lesson:
    """An example, and the table of `Classes.allowed` that goes with its annotation."""

    example: Example
    allowed: np.ndarray


class Learner:
    """A network on its way through `steps` steps. `volumes` are the classes' usual numbers of finest voxels."""

    def __init__(self, reader: CellReader, volumes: np.ndarray, steps: int, context: Context, plan: Descent) -> None:
        self._reader, self._volumes, self._steps, self._context, self._plan = reader, volumes, steps, context, plan
        initial = zip(
            _initial_levels(reader, volumes, plan, context.rng("labeller")), reader.lattice.folds, strict=True
        )
        self._updates, self._done = [Updates(level, int(folds.prod())) for level, folds in initial], 0
        self._rarities = np.r_[1, np.clip(volumes[1:].max() / np.maximum(volumes[1:], 1), 1, 1e3)]
        context.workers.count(known=steps)
        # Once glibc has freed a block of nearly 32 MiB it keeps smaller ones, and steps stop waiting for fresh pages.
        np.empty(31 << 20, np.uint8)

    @property
    def net(self) -> VoxelNet:
        """As it stands. While steps are long, the mean of the last ones is nearer to where it will end."""
        finished = self._done == self._steps
        return VoxelNet(self._reader, tuple(each.level if finished else each.averaged for each in self._updates))

    def learn(self, lessons: Sequence[Lesson], until: float) -> None:
        """Go on to this share of all steps.

        Tasks are queued in an order in which each waits only for earlier ones. The next step's crops need no weights,
        so drawing them fills the time in which a thread would wait for another. Drawing needs the interpreter much and
        gradients hardly, so the two take turns.
        """
        crops, steps = range(self._plan.crops), range(self._done, round(until * self._steps))
        with single_threaded(), ThreadPoolExecutor(min(self._context.workers.jobs, len(crops))) as pool:
            levels = [pool.submit(each.level.ready) for each in self._updates]
            drawn = [pool.submit(self._draw, lessons, self._done, n) for n in crops]
            for step in steps:
                found, waiting, drawn = [], drawn, []
                for n in crops:
                    found.append(pool.submit(self._gradients, step, levels, waiting[n]))
                    if n != crops[-2]:
                        drawn.append(pool.submit(self._draw, lessons, step + 1, len(drawn)))
                levels = [pool.submit(self._stepped, step, n, found) for n in range(len(levels))]
                drawn.append(pool.submit(self._draw, lessons, step + 1, len(drawn)))
                found[0].result()
                self._context.workers.count(done=1)
        for level in levels:
            level.result()
        self._done += len(steps)

    def _draw(self, lessons: Sequence[Lesson], step: int, number: int) -> tuple[Lesson, list[Crop]]:
        rng = self._context.rng("labeller", step, number)
        lesson = lessons[int(rng.integers(len(lessons)))]
        return lesson, draw_crops(lesson.example, self._reader, len(self._volumes), self._plan.boldness, rng)

    def _gradients(
        self, step: int, levels: Sequence[Future[Level]], drawn: Future[tuple[Lesson, list[Crop]]]
    ) -> list[np.ndarray]:
        lesson, crops = drawn.result()
        loss = partial(self._loss, step / self._steps, lesson.allowed)
        found = gradients([level.result() for level in levels], self._reader.lattice.folds, crops, loss)
        return [each.flat(own) for each, own in zip(self._updates, found, strict=True)]

    def _stepped(self, step: int, n: int, found: Sequence[Future[list[np.ndarray]]]) -> Level:
        plan = self._plan
        length = plan.step_length * min((step + 1) / plan.rise, 1 - step / self._steps)
        self._updates[n].step([own.result()[n] for own in found], length, plan.decay)
        if step % 4 == 0:
            self._updates[n].average(min(4 / (plan.averaged * self._steps), 1))
        return self._updates[n].level.ready()

    def _loss(self, progress: float, allowed: np.ndarray, level: int, logits: np.ndarray, crop: Crop) -> None:
        plan, classes = self._plan, len(self._volumes)
        targets = crop.targets
        self._reader.add_prior(level, crop.inputs, logits)
        softmax(logits)
        both, predicted, wanted = overlaps(logits, targets, allowed)[:, :classes]
        usual = self._volumes / self._reader.lattice.scales[level].prod()
        smoothing = plan.smoothing * np.minimum(usual, len(targets) / 8) + 4
        sizes = predicted + wanted + smoothing
        # A class that cannot be told from another in this case has no Dice, and nor has the background.
        counted = np.r_[False, allowed[1:classes].sum(axis=1) == 1]
        say = plan.says[level] * plan.dice * progress / np.sqrt(classes - 1) * counted
        weights = plan.says[level] * np.r_[self._rarities ** (plan.rarity * (1 - progress)), 0] / len(targets)
        slopes = padded(say * (2 * both + smoothing) / sizes**2), padded(-2 * say / sizes)
        logit_gradient(logits, targets, allowed, *slopes, weights.astype(np.float32))


def gradients(
    levels: Sequence[Level],
    folds: np.ndarray,
    crops: Sequence[Crop],
    loss: Callable[[int, np.ndarray, Crop], None],
) -> list[Weights]:
    """Of each level's weights. `loss(level, logits, crop)` replaces the logits by the gradient at them."""
    states: list[np.ndarray] = []
    inherited = None
    for n in reversed(range(len(levels))):
        states.insert(0, levels[n].states(crops[n].inputs, inherited))
        if n:
            inherited = unfold(levels[n].linear("children", states[0][-1][crops[n - 1].within]), folds[n])
    found: list[Weights] = [{} for _ in levels]
    at_stem = np.empty(0)
    for n, (level, own) in enumerate(zip(levels, found, strict=True)):
        features = states[n][-1]
        voxels = level.voxel_features(features)
        logits = level.linear("classes", voxels)
        loss(n, logits, crops[n])
        gradient = level.linear_backward("voxels", features, level.linear_backward("classes", voxels, logits, own), own)
        if n:
            within = crops[n - 1].within
            gradient[within] += level.linear_backward("children", features[within], fold(at_stem, folds[n]), own)
        at_stem = level.blocks_backward(states[n], gradient, own)
        level.linear_backward("stem", crops[n].inputs, at_stem, own)
    return found


def _initial_levels(reader: CellReader, volumes: np.ndarray, plan: Descent, rng: np.random.Generator) -> list[Level]:
    lattice, levels = reader.lattice, []
    shares = np.r_[1, np.minimum(volumes[1:] * lattice.steps.prod() / (4 * reader.length) ** 3, 1)]
    for n, (width, blocks) in enumerate(zip(plan.widths, plan.blocks, strict=True)):
        cell, voxels = lattice.steps * lattice.scales[n + 1], int(lattice.folds[n].prod())
        own = LevelPlan(reader.width(n), width, blocks, 3, voxels, voxels if n else 0)
        if cell[0] > 2.1 * cell[1]:
            own = replace(own, taps=1, blocks=blocks + plan.flat_blocks)
        levels.append(Level.initial(own, plan.widths[n - 1], plan.head, len(volumes), rng))
        levels[-1].weights["classes bias"][:] = 0.5 * np.log(shares + 1e-4)
    return levels
