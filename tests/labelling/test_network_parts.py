import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from anatomark.geometry import Grid, Scan, Volume
from anatomark.labelling.network.atlas import Atlas
from anatomark.labelling.network.augmentation import Stains, Warp
from anatomark.labelling.network.classes import Classes, Painting, classes_at
from anatomark.labelling.network.crops import Crop
from anatomark.labelling.network.descent import gradients
from anatomark.labelling.network.inputs import CellReader
from anatomark.labelling.network.lattice import Lattice
from anatomark.labelling.network.masks import find_fields, paint_fields, rough_masks
from anatomark.labelling.network.net import Chances, VoxelNet
from anatomark.learning.pyramid import Level, LevelPlan, fold, unfold
from anatomark.shapes.form import Form, Layout

GRID = Grid((20, 20, 20), np.eye(4))


def block(*box):
    array = np.zeros(GRID.shape, bool)
    array[box] = True
    return array


def test_gradients_through_all_levels_against_finite_differences():
    rng, folds = np.random.default_rng(0), np.array([[1, 2, 2], [2, 2, 2]])
    plans = LevelPlan(16, 16, 2, 1, 4, 0), LevelPlan(32, 32, 2, 3, 8, 8)
    levels = [Level.initial(plan, 16, 16, 3, rng) for plan in plans]
    inputs = [rng.standard_normal(shape, np.float32) for shape in [(2, 4, 6, 16), (3, 4, 5, 32)]]
    within = np.s_[1:2, 1:3, 0:3]
    slopes = [rng.standard_normal((count, 3), np.float32) for count in (48 * 4, 60 * 8)]

    def total(levels):
        coarse = levels[1].states(inputs[1], None)[-1]
        fine = levels[0].states(inputs[0], unfold(levels[1].linear("children", coarse[within]), folds[1]))[-1]
        pairs = zip(levels, (fine, coarse), slopes, strict=True)
        return sum(np.vdot(level.logits(own)[:, :3].astype(float), slope) for level, own, slope in pairs)

    def loss(level, logits, crop):
        logits[:, :3], logits[:, 3:] = slopes[level], 0

    found = gradients(levels, folds, [Crop(inputs[0], None, within), Crop(inputs[1], None, ())], loss)
    for n, level in enumerate(levels):
        assert found[n].keys() == level.weights.keys()
        for name, weights in level.weights.items():
            size = np.linalg.norm(found[n][name])
            nudge = np.ascontiguousarray(1e-3 * found[n][name] / size)
            ends = [
                total([*levels[:n], Level(level.weights | {name: weights + s * nudge}), *levels[n + 1 :]])
                for s in (1, -1)
            ]
            assert (ends[0] - ends[1]) / 2e-3 == pytest.approx(size, rel=0.03), (n, name)


def test_unfolding_undoes_folding():
    array = np.arange(3 * 4 * 6 * 2).reshape(3, 4, 6, 2)
    assert np.array_equal(unfold(fold(array, (1, 2, 2)), (1, 2, 2)), array)


def lattice_of(axes, thickness=8.0):
    grid = Grid.from_axes((60, 60, 60), axes, np.zeros(3))
    return Lattice.plan([grid], [np.eye(3)], np.array([[[-40.0] * 3, [40.0] * 3]]), thickness, 3), grid


@pytest.mark.parametrize("axis", range(3))
def test_thick_slices_are_kept_whichever_way_they_lie(axis):
    tilt = Rotation.from_rotvec([0.3, 0.5, 0.1]).as_matrix()
    lattice, grid = lattice_of(tilt * np.where(np.arange(3) == axis, 8.0, 1.5))
    assert lattice.thick and (lattice.folds[:2, 0] == 1).all()
    turned = Grid.from_axes(grid.shape, Rotation.from_rotvec(0.6 * tilt[:, axis]).as_matrix() @ grid.axes, np.zeros(3))
    region = lattice.covering(turned, np.eye(3), turned.to_world([30.3, 30.3, 30.3]))
    slices = turned.to_index(region.points())[:, axis]
    np.testing.assert_allclose(slices, np.rint(slices), atol=1e-6)
    np.testing.assert_allclose(region.axes, lattice.voxel_axes(grid, np.eye(3)), atol=1e-6)


def test_voxels_are_coarser_only_for_thick_structures():
    assert lattice_of(np.eye(3))[0].steps.tolist() == [1, 1, 1]
    assert lattice_of(np.eye(3), thickness=30)[0].steps.tolist() == [3, 3, 3]


def test_a_real_overlap_is_a_class_and_a_slip_is_not():
    masks = block(slice(2, 12)), block(slice(4, 8), slice(4, 8)), block(slice(12, 18)) | block(11, 0)
    painting = Painting.of(
        {n: Volume(mask * np.uint8(255), GRID) for n, mask in enumerate(masks)},
        Volume(block(19) * np.uint8(255), GRID),
        GRID,
    )
    classes = Classes.learn([painting], 3)
    assert classes.members[4:].tolist() == [[True, True, False]]
    voxels = classes.voxels(painting).array
    assert [voxels[at] for at in [(0, 0, 0), (2, 0, 0), (5, 5, 0), (11, 0, 0), (19, 0, 0)]] == [0, 1, 4, 3, 5]
    # Without the inner structure, the outer one's voxels may be either.
    assert classes.allowed({1})[:, :5].tolist()[1::4] == [[0, 1, 0, 0, 1], [0] * 5]


def test_classes_are_read_at_voxels_and_not_beyond_the_scan():
    array = np.random.default_rng(0).integers(4, size=GRID.shape).astype(np.uint8)
    offsets = [np.outer(np.arange(-1, 20) + 0.2, axis) for axis in np.eye(3)]
    found = classes_at(Volume(array, GRID), GRID, offsets, 9)
    assert np.array_equal(found[1:, 1:, 1:], array) and (found[0] == 9).all()


def test_an_island_that_training_never_shows_takes_the_next_likeliest_class():
    large, small, island = block(slice(10)), block(slice(14, 20)), block(3, 3, 3)
    array = np.stack([~large & ~small, large, small], axis=-1) * np.uint8(255)
    array[island] = 5, 100, 150
    forms = [Form.learn([Layout.of(Volume(mask, GRID), np.eye(3))], fixed=True) for mask in (large, small)]
    fields = find_fields(Chances(array, GRID), np.eye(3, dtype=bool)[:, 1:], forms)
    labels = paint_fields({n + 1: field.values for n, field in fields.items()}, (), GRID)
    assert np.array_equal(labels.array, large + 2 * small)


def test_an_atlas_labels_a_turned_scan_before_anything_is_learnt_but_only_when_told_the_place():
    classes = np.pad((block(slice(10), slice(12)) + 2 * block(slice(10, 20))).astype(np.uint8), 4)
    grid, centre = Grid(classes.shape, np.eye(4)), np.full(3, 13.5)
    lattice = Lattice.plan([grid], [np.eye(3)], np.array([[[-10.0] * 3, [10.0] * 3]]), 4, 1)
    atlas = Atlas.learn([(Volume(classes, grid), np.eye(3), centre)], lattice.box, 3)
    reader = CellReader(lattice, np.array([[0.0, 1.0]]), np.zeros((1, 3)), 5.0, atlas)
    level = Level.initial(LevelPlan(reader.width(0), 16, 1, 3, 8, 0), 16, 16, 3, np.random.default_rng(0))
    level.weights["classes"][:] = 0
    scan, turn = Scan.from_volume(Volume(classes, grid)), Rotation.from_euler("z", 90, degrees=True).as_matrix()
    region = lattice.covering(grid, turn, centre)
    told, untold = (VoxelNet(reader, (level,)).chances(scan, turn, centre, region, [look]) for look in (True, False))
    expected = classes[tuple(np.rint((region.points() - centre) @ turn + centre).astype(int).T)]
    assert np.mean(told.array.argmax(axis=3).ravel() == expected) > 0.75
    assert (untold.array == 85).all()


def test_a_fit_removes_a_leak_that_it_cannot_move_an_edge_for():
    chances = Chances(np.tile(np.array([40, 215], np.uint8), (*GRID.shape, 1)), GRID)
    chances.hear(block(slice(10)).astype(np.uint8), np.ones(2, bool), 0.3, 0.47)
    assert np.array_equal(chances.likeliest(), block(slice(11)))


@pytest.mark.parametrize(("boldness", "share"), [(1, 0), (3, 0.26)])
def test_stains_change_whole_structures_and_nothing_else(boldness, share):
    classes, rng, stained = np.arange(4).repeat(16).reshape(4, 4, 4), np.random.default_rng(0), []
    for _ in range(400):
        values = np.full(classes.shape, 0.5, np.float32)
        Stains(1, lambda _: classes, 3, boldness, rng)(0, values, [np.arange(4) * 2.0] * 3)
        assert (values[[0, 3]] == 0.5).all() and not np.ptp(values, axis=(1, 2)).any()
        stained.append(values[1, 0, 0] != values[2, 0, 0])
    assert np.mean(stained) == pytest.approx(share, rel=0.25)


def test_a_warp_against_its_formula():
    rng = np.random.default_rng(2)
    warp = Warp.random(rng.normal(size=3), Rotation.random(random_state=0).as_matrix() * [3, 1, 2], 50, False, 1, rng)
    assert warp.strains.any()
    coordinates = [rng.normal(0, 20, 5) for _ in range(3)]
    along = np.transpose(coordinates) * warp.steps
    waves = (np.sin(along[..., None] * warp.wavenumbers + warp.phases) - np.sin(warp.phases)) / warp.wavenumbers
    moved = along @ warp.linear.T + np.einsum("pna,nac->pc", waves, warp.strains)
    np.testing.assert_allclose(sum(warp(coordinates)), warp.origin + moved @ warp.directions.T)


@pytest.mark.parametrize(("chance", "kept"), [(235, True), (180, False)])
def test_a_large_piece_beside_the_body_stays_only_if_it_is_about_as_sure(chance, kept):
    body, piece = block(slice(12)), block(slice(14, 18))
    own = (245 * body + chance * piece).astype(np.uint8)
    forms = [Form.learn([Layout.of(Volume(body, GRID), np.eye(3))], fixed=True)]
    chances, members = Chances(np.stack([255 - own, own], axis=-1), GRID), np.array([[False], [True]])
    assert rough_masks(chances, members, forms)[0].array.sum() == body.sum() + kept * piece.sum()
    assert (find_fields(chances, members, forms)[0].values.array > 0).sum() == body.sum() + kept * piece.sum()
