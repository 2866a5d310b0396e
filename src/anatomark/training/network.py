"""Training the default labeller, with a pause in which it is tried on cases that it has not seen yet."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Volume
from anatomark.geometry.cloud import Cloud
from anatomark.labelling.network.atlas import Atlas
from anatomark.labelling.network.classes import Classes, Painting
from anatomark.labelling.network.crops import Example
from anatomark.labelling.network.descent import Descent, Learner, Lesson
from anatomark.labelling.network.inputs import CellReader, measure_tones
from anatomark.labelling.network.labeller import LabelledStructure, LabellerSettings, NetworkLabeller
from anatomark.labelling.network.lattice import Lattice
from anatomark.preparation import TrainingSet
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.region import Region
from anatomark.training.folds import folds

_CROPS, _USUAL_SURFACE = 15_500, 50_000  # at an effort of 1, for structures with so many voxel faces in all
_GROWTH, _MOST_GROWTH = 0.08, 1.13  # a power of the surface; more of it has more to learn
_FEW_STRUCTURES, _GROWTH_WITH_MORE, _MOST_WITH_MORE = 4, 0.3, 1.5  # likewise, of their number beyond a few
_FEWEST_CROPS, ENOUGH_CASES = 300, 8  # fewer cases are learnt by heart from fewer crops
# The more often a case is seen, the bolder its augmentation: by the cube root of its crops over so many.
_CROPS_A_CASE, _CROPS_A_CASE_WITH_AN_ATLAS = 65, 215
_MOST_BOLDNESS, _MOST_BOLDNESS_WITH_FEW = 2.2, 3  # enough cases show real variety, which bolder changes would drown
_LONG = 7000  # crops, from which a training gains by fewer, larger and longer steps
_OF_A_LONG_TRAINING = Descent(crops=4, step_length=0.021)
_FOR_A_SURE_NETWORK = LabellerSettings(most_looks=3)  # from enough cases, a fourth look gains nothing
_SORTING, _TRIAL = 0.35, 0.8  # shares of all steps: when absence is told from omission, and when trials are made
_HELD_ONE_IN, _MOST_HELD = 5, 12
_CATCHING_UP = 3  # times as often as the others, held cases are drawn once they join
_SEEN = 0.3  # of the volume that the network sees in cases that have the structure
_LARGER, _LARGER_THAN_ONE = 1.5, 3  # times the largest in training that a structure may be; the fewer cases, the more
_MANY_STRUCTURES = 16  # with 13 an atlas gained nothing
_EDGE_POINTS, _PROBES = 400, 1000


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """The `final` labeller, and the same one at a time when it had not seen the `held` cases."""

    final: NetworkLabeller
    interim: NetworkLabeller
    held: frozenset[int]


@dataclass(frozen=True, eq=False)
class _Measures:
    """One structure in one case. `middle` is of the whole structure, also where the scan shows only a part."""

    edge: np.ndarray
    area: float
    volume: float
    middle: np.ndarray


def train_network(
    cases: TrainingSet, shapes: dict[int, ShapeModel], named: int, listed: Sequence[Collection[int]]
) -> TrainedNetwork:
    """`listed` are, for each case, the labels that its file names, so that one without voxels is surely absent."""
    context, annotations, labels = cases.context, cases.annotations, list(cases.annotations.regions)
    numbers = sorted({n for found in annotations.regions.values() for n in found})
    measures = dict(zip(numbers, context.workers.map(lambda n: _measures(cases, labels, n), numbers), strict=True))
    places, centres = _arrangement(measures, annotations.rotations, len(labels))
    paintings = context.workers.map(lambda n: _painting(cases, labels, n), numbers)
    classes, examples = Classes.learn(paintings, len(labels)), {}
    for n in numbers:
        own, edges = cases.examples[n], [each.edge for each in measures[n].values()]
        examples[n] = Example(own.scan, own.rotation, centres[n], classes.voxels(paintings.pop(0)), edges)
    by_structure = [[own[s] for own in measures.values() if s in own] for s in range(len(labels))]
    reader, held = _reader(cases, list(examples.values()), by_structure), _held_cases(cases, measures)
    taught = [n for n in numbers if n not in held]
    if len(labels) >= _MANY_STRUCTURES:
        posed = [(examples[n].classes, examples[n].rotation, centres[n]) for n in taught]
        reader = replace(reader, atlas=Atlas.learn(posed, reader.lattice.box, len(classes.members)))
    structures = tuple(
        LabelledStructure(
            label,
            annotations.forms[label],
            shapes[label].mean if label in shapes else None,
            place,
            float(np.median([each.volume for each in own])),
            min(each.volume for each in own),
            max(each.volume for each in own) * (_LARGER + _LARGER_THAN_ONE / len(own)),
        )
        for label, place, own in zip(labels, places, by_structure, strict=True)
    )
    voxel = reader.lattice.steps.prod()
    surface = sum(np.median([each.area for each in own]) for own in by_structure) / voxel ** (2 / 3)
    volumes = np.where(classes.members, [own.volume for own in structures], np.inf).min(axis=1) / voxel
    steps, plan = _schedule(context.effort, len(numbers), len(labels), surface, reader.atlas is not None)
    learner = Learner(reader, volumes, steps, context, plan)
    first_anchor = named if len(cases.examples[numbers[0]].positions) > named else 0
    settings = _FOR_A_SURE_NETWORK if len(numbers) >= ENOUGH_CASES else LabellerSettings()
    labeller = NetworkLabeller(learner.net, classes.members, structures, first_anchor, np.zeros(3), settings=settings)

    undrawn = {
        n: {s for s, label in enumerate(labels) if s not in measures[n] and label not in listed[n]} for n in numbers
    }

    def learn(chosen: Sequence[int], until: float) -> NetworkLabeller:
        tables = {n: classes.allowed(undrawn[n]) for n in set(chosen)}
        learner.learn([Lesson(examples[n], tables[n]) for n in chosen], until)
        return replace(labeller, net=learner.net)

    def sort_lacking(so_far: NetworkLabeller, chosen: Collection[int]) -> None:
        """A structure that a case lacks counts as absent once the network sees it in other cases but not there."""
        if lacking := [n for n in chosen if undrawn[n]]:
            surveyed = sorted({*lacking, *numbers[:: -(-len(numbers) // 12)]})
            shares = context.workers.map(
                lambda n: so_far.survey(examples[n].scan, examples[n].rotation, centres[n])[0], surveyed
            )
            seen = dict(zip(surveyed, shares, strict=True))
            usual = [np.median([seen[n][s] for n in surveyed if s in measures[n]] or 0) for s in range(len(labels))]
            for n in lacking:
                undrawn[n] = {s for s in undrawn[n] if seen[n][s] >= _SEEN * usual[s]}

    sort_lacking(learn(taught, _SORTING), taught)
    sort_lacking(interim := learn(taught, _TRIAL), numbers)
    final = learn(taught + _CATCHING_UP * sorted(held), 1.0)
    offset = _offset(cases, centres, first_anchor)
    return TrainedNetwork(replace(final, offset=offset), replace(interim, offset=offset), held)


def _schedule(effort: float, cases: int, structures: int, surface: float, atlas: bool) -> tuple[int, Descent]:
    """The number of steps, and how they are taken. The structures have a `surface` of so many voxel faces."""
    crops = _CROPS * effort * min((surface / _USUAL_SURFACE) ** _GROWTH, _MOST_GROWTH)
    crops *= min(cases / ENOUGH_CASES, 1) ** 0.5
    repeats = crops / cases / (_CROPS_A_CASE_WITH_AN_ATLAS if atlas else _CROPS_A_CASE)
    crops *= np.clip((structures / _FEW_STRUCTURES) ** _GROWTH_WITH_MORE, 1, _MOST_WITH_MORE)
    plan = _OF_A_LONG_TRAINING if crops >= _LONG else Descent()
    boldness = float(np.clip(np.cbrt(repeats), 1, _MOST_BOLDNESS_WITH_FEW if cases < ENOUGH_CASES else _MOST_BOLDNESS))
    return round(max(crops, _FEWEST_CROPS) / plan.crops), replace(plan, boldness=boldness)


def _measures(cases: TrainingSet, labels: Sequence[int], case: int) -> dict[int, _Measures]:
    annotations, rng = cases.annotations, cases.context.rng("edges", case)

    def measure(label: int, region: Region) -> _Measures:
        cloud: Cloud = region.surface().cloud
        whole = (
            Cloud.of(annotations.matches[label][case].shape.bare())
            if case in annotations.matches.get(label, ())
            else cloud
        )
        return _Measures(rng.choice(cloud.points, _EDGE_POINTS), cloud.area, region.volume, whole.centre)

    regions = [annotations.regions[label].get(case) for label in labels]
    return {s: measure(labels[s], region) for s, region in enumerate(regions) if region}


def _painting(cases: TrainingSet, labels: Sequence[int], case: int) -> Painting:
    regions, ignored = cases.annotations.regions, cases.annotations.ignored.get(case)
    masks: dict[int, Volume] = {
        s: regions[label][case].mask for s, label in enumerate(labels) if case in regions[label]
    }
    return Painting.of(masks, ignored.mask if ignored else None, cases.examples[case].scan.grid)


def _arrangement(
    measures: dict[int, dict[int, _Measures]], rotations: Sequence[np.ndarray], structures: int
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Each structure's usual place from the anatomy's centre, in its axes, and that centre in each case."""
    middles = np.full((len(measures), structures, 3), np.nan)
    for row, (n, own) in zip(middles, measures.items(), strict=True):
        row[list(own)] = [each.middle @ rotations[n] for each in own.values()]
    places = np.zeros((structures, 3))
    for _ in range(20):
        centres = np.nanmean(middles - places, axis=1)
        places = np.nanmean(middles - centres[:, None], axis=0)
    return places, {n: rotations[n] @ centre for n, centre in zip(measures, centres, strict=True)}


def _reader(cases: TrainingSet, examples: Sequence[Example], by_structure: Sequence[Sequence[_Measures]]) -> CellReader:
    edges = [(np.concatenate(each.edges) - each.centre) @ each.rotation for each in examples]
    boxes = np.array([(own.min(axis=0), own.max(axis=0)) for own in edges])
    thickness = min(float(np.median([2 * each.volume / each.area for each in own])) for own in by_structure)
    grids, rotations = [each.scan.grid for each in examples], [each.rotation for each in examples]
    lattice = Lattice.plan(grids, rotations, boxes, thickness, len(Descent.widths))
    size = float(np.linalg.norm(np.median(np.ptp(boxes, axis=1), axis=0)) / np.sqrt(3))
    rng = cases.context.rng("probes")
    probes = rng.normal(rng.choice(np.concatenate(edges), _PROBES), size / 30).astype(np.float32)
    tones = np.mean([measure_tones(each.scan, each.centre + probes @ each.rotation.T) for each in examples], axis=0)
    tones[:, 1] += CellReader.least_deviation
    tones[[own.modality == "mr" for own in cases.intensities]] = np.nan
    return CellReader(lattice, tones, probes, size / 4)


def _held_cases(cases: TrainingSet, measures: dict[int, dict[int, _Measures]]) -> frozenset[int]:
    """Whole groups, as long as each structure keeps two cases to be learnt from."""
    numbers, count = list(measures), max(_HELD_ONE_IN, len(measures) // _MOST_HELD)
    for part in folds([str(cases.examples[n].group) for n in numbers], count, cases.context.seed)[::-1]:
        held = frozenset(numbers[n] for n in part)
        needed = {s for n in held for s in measures[n]}
        if all(sum(s in measures[n] for n in numbers if n not in held) >= 2 for s in needed):
            return held
    return frozenset()


def _offset(cases: TrainingSet, centres: dict[int, np.ndarray], first_anchor: int) -> np.ndarray:
    """The centre's usual offset from the mean of all anchors, those out of view included."""
    rows = [(cases.examples[n].positions[first_anchor:] - at) @ cases.examples[n].rotation for n, at in centres.items()]
    return -np.ma.masked_invalid(rows).mean(axis=0).mean(axis=0).filled(0)
