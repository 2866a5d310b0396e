"""The shortcuts of prediction against the plain ways."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from models.outputs import frozen_scan

import anatomark
from anatomark.geometry import Scan
from anatomark.geometry.overlap import dice
from anatomark.labelling.network import inputs, look
from anatomark.learning.pyramid import unfold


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


@pytest.mark.parametrize(("fold", "window"), [((2, 2, 2), (4, 4, 4)), ((1, 2, 2), (1, 4, 4)), ((2, 2, 1), (4, 4, 1))])
def test_each_cell_reads_its_window(fold, window):
    values = np.random.default_rng(0).random((6, 8, 10), np.float32)
    plain = np.lib.stride_tricks.sliding_window_view(values, window)[:: fold[0], :: fold[1], :: fold[2]]
    out = np.zeros((*plain.shape[:3], 3 + np.prod(window)), np.float32)
    inputs._copy_windows(values, np.array(fold), np.array(window), out, 3)
    assert np.array_equal(out[..., 3:], plain.reshape(*plain.shape[:3], -1)) and not out[..., :3].any()


@pytest.mark.parametrize("fold", [(2, 2, 2), (1, 2, 2)])
def test_each_chosen_cell_gets_its_own_share_of_its_parent(fold):
    rng, low = np.random.default_rng(0), np.array([2, 4, 2])
    children = rng.random((2, 3, 2, 32 * np.prod(fold)), np.float32)
    shares = unfold(children, fold)
    chosen, high = rng.random((7, 12, 9)) < 0.5, low + shares.shape[:3]
    box, index = look._between(low, high), look._chosen(chosen, low, high)
    rows, (out, plain) = rng.random((len(index), 32), np.float32), np.zeros((2, *chosen.shape, 32), np.float32)
    look._scatter(rows, children, np.array(fold), index, low, out)
    plain[box][chosen[box]] = rows + shares[chosen[box]]
    assert np.array_equal(out, plain)
