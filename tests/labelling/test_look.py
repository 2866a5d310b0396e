"""The shortcuts of prediction against the plain ways."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from models.outputs import frozen_scan

import anatomark
from anatomark.geometry import Scan
from anatomark.geometry.overlap import dice
from anatomark.labelling.network import look


@pytest.fixture(scope="module")
def model():
    return anatomark.load(Path(__file__).parents[1] / "models/format-2.anatomark")


@pytest.fixture(scope="module")
def chances(model):
    scan, net = Scan.from_volume(frozen_scan("whole"), model.intensity, model.voxel), model.pipeline.labeller.net
    centre = scan.grid.corners.mean(axis=0)
    region = net.reader.lattice.covering(scan.grid, np.eye(3), centre, 8)
    return lambda sure_from: net.chances(scan, np.eye(3), centre, region, [True, False], 0, sure_from)


@pytest.mark.parametrize("sure_from", [None, 0.95])
def test_the_size_of_the_slabs_changes_nothing(chances, sure_from, monkeypatch):
    whole = chances(sure_from).array
    monkeypatch.setattr(look, "_SLAB_CELLS", 1)
    assert np.abs(chances(sure_from).array.astype(int) - whole).max() <= 1


def test_most_cells_are_skipped_and_the_classes_stay(chances, monkeypatch):
    plain, add, cells = chances(None), look._add, []
    monkeypatch.setattr(look, "_add", lambda own, *rest: (cells.append(len(own)), add(own, *rest)))
    quick = chances(0.95)
    assert 8 * sum(cells) < plain.array[..., 0].size
    assert np.array_equal(quick.likeliest(), quick.array.argmax(axis=3))
    assert all(dice(quick.likeliest() == n, plain.likeliest() == n) > 0.99 for n in (1, 2))


@pytest.mark.parametrize("scan", ["whole", "short"])
def test_a_rough_start_leads_to_the_same_masks(model, scan):
    labeller = model.pipeline.labeller
    rough = replace(labeller, settings=replace(labeller.settings, rough_start=True))
    first, second = (
        replace(model, pipeline=replace(model.pipeline, labeller=own)).predict(frozen_scan(scan)).labels
        for own in (labeller, rough)
    )
    assert all(dice(first.mask(n), second.mask(n)) > 0.99 for n in (1, 2))
