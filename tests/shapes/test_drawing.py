import numpy as np
import pytest
from shapes import phantoms
from shapes.phantoms import dice, ellipsoid, pieces_and_tunnels, subject

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.raster import rasterise
from anatomark.geometry.transforms import random_rotations
from anatomark.runtime.workers import Workers
from anatomark.shapes.correspondence import correspond
from anatomark.shapes.drawing import draw_mesh, plain_surface
from anatomark.shapes.isosurface import Isosurface
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.region import Region
from anatomark.shapes.template import outer_surface

UPRIGHT = np.eye(3)
OUTER = ellipsoid(0, (34, 28, 38))


def hollow(points):
    return OUTER(points) & ~ellipsoid(0, (24, 18, 28))(points)


def with_island(points):
    return ellipsoid((-14, 0, 0), (26, 22, 30))(points) | ellipsoid((34, 0, 0), (9, 9, 12))(points)


def cartilage(points):
    x, y, z = points.T
    return (np.abs(np.hypot(x, z + 20) - 44) < 2.6) & (z > -10) & (np.abs(y) < 40)


def mask_of(number, shape, **options):
    labels = subject(number, {1: shape}, **options).labels
    return Volume(labels.array == 1, labels.grid)


def learnt(shape):
    masks = [mask_of(number, shape) for number in range(4)]
    form, matches = correspond([Region.of(m, m.grid, 4) for m in masks], [UPRIGHT] * 4, None, Workers(1))
    return form, ShapeModel.learn([match.shape for match in matches]), matches


@pytest.fixture(scope="module")
def kidneys():
    return learnt(phantoms.kidneys)[1]


@pytest.fixture(scope="module")
def wall():
    return learnt(hollow)[1]


def assert_follows(mesh, mask, least=0.97):
    assert dice(rasterise(mesh, mask.grid), mask.array) > least
    assert mesh.volume == pytest.approx(mask.array.sum() * mask.grid.voxel_volume, rel=0.03)


@pytest.mark.parametrize(("shape", "counts"), [(hollow, (1, 1)), (with_island, (2, 0)), (cartilage, (1, 0))])
def test_each_usual_part_and_cavity_has_a_surface_and_the_volume_is_the_masks(shape, counts):
    form, model, matches = learnt(shape)
    assert form.fixed and (form.parts, form.cavities) == counts and model.mean.surface_numbers.max() + 1 == sum(counts)
    assert_follows(draw_mesh(mask := mask_of(9, shape), model, UPRIGHT).mesh, mask, 0.95)
    again = draw_mesh(mask_of(0, shape), model, UPRIGHT).mesh
    assert np.linalg.norm(again.vertices - matches[0].mesh.vertices, axis=1).mean() < 2


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("started", [False, True])
def test_a_lacking_part_leaves_the_other_as_it_was(kidneys, side, started):
    both = draw_mesh(mask_of(9, phantoms.kidneys), kidneys, UPRIGHT).mesh
    one = draw_mesh(mask := mask_of(9, phantoms.kidney(side)), kidneys, UPRIGHT, start=both if started else None)
    assert_follows(one.mesh, mask)
    assert np.array_equal(one.seen, kidneys.mean.vertices[:, 0] * side > 0)
    assert np.abs(one.mesh.vertices - both.vertices)[one.seen].max() < 1
    assert one.completed.volume == pytest.approx(both.volume, rel=0.2)


def test_two_parts_that_touch_are_both_drawn(kidneys):
    def horseshoe(points):
        return phantoms.kidneys(points) | ellipsoid((0, 14, -36), (34, 4, 4))(points)

    drawing = draw_mesh(mask := mask_of(9, horseshoe), kidneys, UPRIGHT)
    assert drawing.seen.all()
    assert_follows(drawing.mesh, mask, 0.93)


def test_a_cavity_may_leak_or_be_filled(wall):
    leaking = mask_of(9, lambda points: hollow(points) & ~ellipsoid((0, 0, 34), (5, 5, 20))(points))
    assert_follows(draw_mesh(leaking, wall, UPRIGHT).mesh, leaking)
    drawing = draw_mesh(filled := mask_of(9, OUTER), wall, UPRIGHT)
    assert_follows(drawing.mesh, filled)
    assert 0.5 < drawing.seen.mean() < 0.8


def test_specks_a_wrong_start_and_the_order_of_voxels_change_nothing(kidneys):
    mask = mask_of(9, phantoms.kidneys)
    wanted = draw_mesh(mask, kidneys, UPRIGHT).mesh
    specked = mask.array.copy()
    specked[3, 3, 3] = True
    turned = Volume(specked.T, Grid(specked.T.shape, mask.grid.index_to_world[:, [2, 1, 0, 3]])).cropped(
        np.s_[::-1, :, :]
    )
    found = draw_mesh(turned, kidneys, UPRIGHT, start=wanted.moved(wanted.vertices + np.array([0, 25, 10]))).mesh
    assert np.linalg.norm(found.vertices - wanted.vertices, axis=1).mean() < 0.2


def test_a_cropped_field_in_thick_slices_that_the_scan_cuts(wall):
    view = Grid.from_axes((50, 50, 7), np.diag([2.0, -2, 8]), np.array([-49.0, 49, -8]))
    crop = view.cropped(np.s_[4:46, 6:44, :])
    radii = np.linalg.norm(crop.points() / (34, 28, 38), axis=1).reshape(crop.shape)
    drawing = draw_mesh(Volume(0.15 - np.abs(radii - 0.85), crop), wall, UPRIGHT, view=view)
    assert dice(rasterise(drawing.mesh, crop), np.abs(radii - 0.85) < 0.15) > 0.95
    assert drawing.mesh.vertices[:, 2].min() < -25
    assert np.array_equal(drawing.seen, view.contains(drawing.mesh.vertices, 0.1))


def test_an_empty_mask_has_no_mesh(wall):
    empty = Volume(np.zeros((4, 4, 4), bool), Grid((4, 4, 4), np.eye(4)))
    assert draw_mesh(empty, wall, UPRIGHT) is None and plain_surface(empty) is None


@pytest.mark.parametrize("shape", [phantoms.lesions(0), cartilage, hollow])
def test_a_plain_surface_holds_the_whole_mask(shape):
    mask = mask_of(0, shape).cropped(np.s_[:, ::-1, 12:])
    assert_follows(plain_surface(mask), mask, 0.99)


def test_a_plain_surface_of_one_voxel_is_closed():
    mesh = plain_surface(Volume(np.ones((1, 1, 1), np.uint8), Grid((1, 1, 1), np.eye(4))))
    assert pieces_and_tunnels(mesh) == (1, 0) and mesh.volume == pytest.approx(1, rel=0.03)


def test_the_surface_of_a_ball_on_an_oblique_grid():
    axes = random_rotations(np.random.default_rng(0), 1)[0] * (1, -1.2, 2)
    grid = Grid.from_axes((40, 36, 22), axes, -axes @ (20, 18, 11))
    surface = Isosurface.of(Volume(15 - np.linalg.norm(grid.points(), axis=1).reshape(grid.shape), grid))
    np.testing.assert_allclose(surface.cloud.points, 15 * surface.cloud.normals, atol=1)
    np.testing.assert_allclose(np.linalg.norm(surface.cloud.points, axis=1), 15, atol=0.05)
    assert surface.cloud.area == pytest.approx(4 * np.pi * 15**2, rel=0.02)
    np.testing.assert_allclose(surface.heights(phantoms.sphere(13.5), 2), 1.5, atol=0.08)
    assert np.isnan(surface.heights(phantoms.sphere(10), 2)).all()


def test_what_a_mesh_covers_beyond_the_masks_crop_counts_against_it():
    view = Grid.from_axes((60, 60, 60), np.eye(3), np.full(3, -29.5))
    mask = Volume(rasterise(phantoms.sphere(8), view), view)
    region, leaking = Region.of(mask.cropped(np.s_[20:40, 20:40, 20:40]), view, 3), phantoms.sphere(20, (15, 0, 0))
    assert region.dice(leaking) == pytest.approx(dice(rasterise(leaking, view), mask.array))
    assert region.volume == mask.array.sum()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(24))
def test_any_mask_gets_a_finite_mesh(kidneys, wall, seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 5, 14], 3)
    array = rng.random(shape) < rng.choice([0, 0.02, 0.5, 0.9, 1])
    array.flat[rng.integers(array.size)] = True
    grid = Grid.from_axes(shape, np.diag(rng.choice([1.0, -4, 12], 3)), rng.normal(0, 50, 3))
    view = grid if seed % 3 else Grid.from_axes(shape + 8, grid.axes, grid.to_world(np.full(3, -4)))
    model, target = (kidneys, wall)[seed % 2], Volume(array if seed % 4 else array - 0.5, grid)
    drawing = draw_mesh(target, model, UPRIGHT, view=view, start=model.mean if seed % 5 == 0 else None)
    assert np.isfinite([drawing.mesh.vertices, drawing.completed.vertices]).all()
    assert np.isfinite(plain_surface(target).vertices).all()


def test_a_template_is_the_body_and_not_a_speck_beyond_it():
    ball = phantoms.sphere(1)
    count, faces = len(ball.vertices), ball.faces
    speck, cavity, body = ball.vertices + np.array([11.0, 0, 0]), 8 * ball.vertices, 9 * ball.vertices
    mesh = Mesh(np.r_[speck, cavity, body] + 100, np.r_[faces, faces[:, ::-1] + count, faces + 2 * count])
    assert np.array_equal(outer_surface(mesh).vertices, body + 100)
