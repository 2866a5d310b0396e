"""One training on everything that a filled mesh cannot describe."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from anatomark.geometry import Grid, LabelMap, MultiChannel, Scan, Volume
from anatomark.geometry.overlap import dice
from anatomark.io.images import write_volume
from anatomark.labelling.labeller import Start
from anatomark.training.run import run_training

GRID = Grid((48, 40, 24), np.diag([2.0, 2, 2, 1]))
VALUES = {"wall": 1, "organ": [2, 3], "tumour": 3, "pair": 4, "optional": 5, "undrawn": 6}


def phantom(number, optional=True):
    """The tumour lies in the organ, and shows only in the second channel."""
    rng = np.random.default_rng(number)
    points = np.moveaxis(np.indices(GRID.shape), 0, -1) - rng.normal(0, 0.7, 3)

    def ball(x, y, radius):
        return np.linalg.norm(points - (x, y, 12), axis=-1) < radius * rng.uniform(0.95, 1.05)

    masks = {
        "wall": ball(12, 11, 8.5) & ~ball(12, 11, 5),
        "organ": ball(34, 11, 8.5),
        "tumour": ball(33, 11, 4.5),
        "pair": ball(8, 30, 5.5) | ball(19, 33, 3),
        "optional": ball(28, 29, 4.5) & optional,
        "undrawn": ball(40, 30, 4.5),
    }
    first = sum(mask * (100 + 40 * n) for n, (name, mask) in enumerate(masks.items()) if name != "tumour")
    first, second = (
        ndimage.gaussian_filter(values.astype(np.float32), 0.5) + rng.normal(0, 8, GRID.shape).astype(np.float32)
        for values in (first, 100 * masks["tumour"])
    )
    return MultiChannel(first, GRID, further=(second,)), masks


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Half of the cases leave one structure undrawn, a third lack another, and one has the wall marked `ignore`."""
    folder = tmp_path_factory.mktemp("forms")
    for number in range(10):
        image, masks = phantom(number, optional=number % 3 != 1)
        labels = np.zeros(GRID.shape, np.uint8)
        for value, mask in enumerate(list(masks.values())[: 6 - number % 2], 1):
            labels[mask] = value
        labels[:23, :22] = 7 if number == 4 else labels[:23, :22]
        for channel, array in enumerate([image.array, *image.further]):
            write_volume(Volume(array, GRID), folder / f"imagesTr/case{number}_{channel:04}.nii.gz")
        write_volume(LabelMap(labels, GRID), folder / f"labelsTr/case{number}.nii.gz")
    description = {
        "channel_names": {"0": "T1", "1": "T2"},
        "labels": {"background": 0, **VALUES, "ignore": 7},
        "regions_class_order": [1, 2, 3, 4, 5, 6],
    }
    (folder / "dataset.json").write_text(json.dumps(description))
    return run_training(folder, effort=0.08, vertices=300)


@pytest.fixture(scope="module")
def unseen(trained):
    image, masks = phantom(100)
    return trained.model.predict(image), masks


@pytest.mark.parametrize("name", VALUES)
def test_the_mask_is_what_was_drawn_and_the_mesh_holds_it(unseen, name):
    result, masks = unseen
    structure = result.structures[name]
    assert dice(result.labels.mask(structure.label), masks[name]) > 0.9
    assert structure.volume == pytest.approx(masks[name].sum() * 8, rel=0.12)
    assert structure.mesh.volume == pytest.approx(structure.volume, rel=0.03)


def test_a_small_second_part_and_a_cavity_have_surfaces(unseen):
    result, _ = unseen
    assert ndimage.label(result.labels.mask(result.structures["pair"].label))[1] == 2
    assert [len(set(result.meshes[name].surface_numbers)) for name in ("wall", "pair", "organ")] == [2, 2, 1]


def test_an_absent_structure_is_not_invented(trained):
    result = trained.model.predict(phantom(101, optional=False)[0])
    assert set(VALUES) - set(result.meshes) == {"optional"}


def test_left_out_dice_holds_for_unseen_scans(trained, unseen):
    result, masks = unseen
    scores = [dice(result.labels.mask(own.label), masks[name]) for name, own in result.structures.items()]
    expected = [score for trial in trained.trials for score in trial.dice.values()]
    assert np.mean(expected) == pytest.approx(np.mean(scores), abs=0.03)


def test_the_anatomy_is_found_far_from_where_the_start_puts_it(trained):
    (image, masks), model = phantom(102), trained.model
    wide = [np.pad(array, [(0, 90), (0, 0), (0, 0)]) for array in (image.array, *image.further)]
    grid = Grid(wide[0].shape, GRID.index_to_world)
    scan = Scan.from_channels(
        MultiChannel(wide[0], grid, further=(wide[1],)), trained.prepared.intensities, model.voxel
    )
    labeller = model.pipeline.labeller
    labels = labeller.paint(labeller.label(scan, Start(np.eye(3), grid.to_world([[115, 20, 12]]), {})), grid)
    assert dice(labels.mask(1)[:48], masks["wall"]) > 0.85


def test_a_structure_that_runs_out_of_the_usual_box_is_not_cut_off(trained):
    image, masks = phantom(103)
    pipeline = trained.model.pipeline
    net = pipeline.labeller.net
    lattice = replace(net.reader.lattice, box=net.reader.lattice.box * [0.6, 1, 1])
    labeller = replace(pipeline.labeller, net=replace(net, reader=replace(net.reader, lattice=lattice)))
    result = replace(trained.model, pipeline=replace(pipeline, labeller=labeller)).predict(image)
    assert dice(result.labels.mask(1), masks["wall"]) > 0.9
