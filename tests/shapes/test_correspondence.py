import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from shapes import phantoms
from shapes.phantoms import bone, ellipsoid, pieces_and_tunnels, subject

from anatomark.geometry import Grid, Volume
from anatomark.geometry.transforms import REFLECTION, rotation_angle
from anatomark.preparation.poses import find_poses
from anatomark.runtime.workers import Workers
from anatomark.shapes import correspondence
from anatomark.shapes.correspondence import correspond
from anatomark.shapes.drawing import draw_template
from anatomark.shapes.isosurface import Isosurface
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.orientation import orient
from anatomark.shapes.outline import Outline, drawn_onto, solid
from anatomark.shapes.region import Region


def region(labels, label=1):
    return Region.of(Volume(labels.array == label, labels.grid), labels.grid, labels.grid.spacing.min())


def matched(regions, vertices=None):
    return correspond(regions, [np.eye(3)] * len(regions), vertices, Workers(1))[1]


def shell(points):
    """A bowl with a wall of 5 mm."""
    return (np.abs(np.linalg.norm(points, axis=1) - 30) < 2.5) & (points[:, 2] < 5)


def rod(points):
    return (np.hypot(points[:, 0] - points[:, 2] ** 2 / 150, points[:, 1]) < 3) & (np.abs(points[:, 2]) < 45)


def unequal_pair(points):
    return ellipsoid((-20, 0, 0), 20)(points) | ellipsoid((30, 0, 0), 11)(points)


@pytest.mark.parametrize(
    ("shape", "topology", "least"),
    [
        (phantoms.jaw, (1, 0), 0.93),
        (phantoms.ring, (1, 1), 0.93),
        (phantoms.kidneys, (2, 0), 0.95),
        (unequal_pair, (2, 0), 0.95),
        (shell, (1, 0), 0.88),
        (rod, (1, 0), 0.8),
    ],
)
def test_one_sound_mesh_fits_every_mask(shape, topology, least):
    matches = matched([region(subject(number, {1: shape}, step=2.5).labels) for number in range(4)])
    assert min(match.dice for match in matches) > least
    for match in matches:
        assert pieces_and_tunnels(match.mesh) == topology
        assert np.array_equal(match.mesh.faces, matches[0].mesh.faces)


def vault(points):
    return (np.abs(np.linalg.norm(points / (1, 1.1, 0.9), axis=1) - 52) < 1.7) & (points[:, 2] < 15)


def rib(points):
    x, y, z = points.T
    return (np.hypot(np.hypot(x, y) - 50, z - y**2 / 90 - x / 3) < 2.2) & (y < 30)


@pytest.mark.parametrize("shape", [vault, rib])
def test_a_shape_thirty_times_wider_than_thick_keeps_its_form(shape):
    for match in matched([region(subject(number, {1: shape}, step=1.6).labels) for number in range(2)]):
        assert match.dice > 0.88 and pieces_and_tunnels(match.mesh) == (1, 0)


def plate(points):
    x, y, z = points.T
    return (np.abs(z - x**2 / 150) < 1.7) & (np.hypot(x, 1.4 * y) < 50)


def test_the_rim_of_an_uneven_sheet_two_voxels_thick_has_no_folds():
    labels = subject(0, {1: plate}, step=1.6).labels
    (match,), blurred = matched([region(labels)], 800), ndimage.gaussian_filter(labels.array.astype(np.float32), 0.6)
    template = match.shape.moved(match.shape.vertices - match.shape.vertices.mean(axis=0))
    for seed in range(20, 34):
        noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=blurred.shape), 2)
        surface = Isosurface.of(Volume(blurred * (1 + 0.25 * noise / noise.std()) - 0.5, labels.grid))
        mesh = draw_template(template, surface, np.eye(3)).mesh
        assert pieces_and_tunnels(mesh) == (1, 0) and mesh.volume == pytest.approx(surface.volume, rel=0.01)


def test_two_pieces_that_move_apart_are_each_followed():
    def pair(rise):
        return lambda points: phantoms.kidney(1)(points - (0, rise / 2, rise)) | phantoms.kidney(-1)(points)

    matches = matched([region(subject(n, {1: pair(rise)}).labels) for n, rise in enumerate([-20, 0, 15, 35])])
    assert min(match.dice for match in matches) > 0.93


@pytest.mark.parametrize("vertices", [50, 300, 2500])
def test_the_number_of_vertices_is_about_the_one_asked_for(vertices):
    matches = matched([region(subject(n, {1: phantoms.kidney(1)}).labels) for n in range(3)], vertices)
    assert len(matches[0].mesh.vertices) == pytest.approx(vertices, rel=0.3)
    assert pieces_and_tunnels(matches[0].mesh) == (1, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [shell, rod, phantoms.ring])
def test_too_few_vertices_for_a_thin_shape_still_give_a_closed_mesh(shape):
    matches = matched([region(subject(n, {1: shape}, step=2.5).labels) for n in range(3)], 50)
    assert all(match.mesh.volume > 0 and match.dice > 0.3 for match in matches)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "box",
    [np.s_[5:6, 5:6, 5:6], np.s_[2:10, 2:10, 5:6], np.s_[5:6, 5:6, 1:11], np.s_[3:9, 3:9, :], np.s_[:, :, :]],
    ids=["voxel", "sheet", "line", "through the scan", "whole scan"],
)
def test_degenerate_masks_are_covered(box):
    mask = np.zeros((12, 12, 12), np.uint8)
    mask[box] = 1
    for match in matched([region(Volume(mask, Grid(mask.shape, np.eye(4))))] * 3):
        assert match.dice > 0.8 and match.mesh.volume > 0


def test_a_cut_mask_is_completed_beyond_the_scan():
    cases = [subject(number, {1: ellipsoid(0, (20, 16, 30))}) for number in range(5)]
    cut = cases[0].labels.cropped(np.s_[:, :, 16:])
    matches = matched([region(cut), *(region(case.labels) for case in cases[1:])])
    assert [match.cut for match in matches] == [True, False, False, False, False]
    assert matches[0].dice > 0.95
    assert region(cases[0].labels).dice(matches[0].mesh) > 0.88


def test_solid_fills_holes_and_drops_islands_but_keeps_tunnels_and_large_pieces():
    clean = np.zeros((24, 12, 12), bool)
    clean[1:10, 1:10, 1:10] = clean[13:19, 1:7, 1:7] = True
    clean[3, 3, :] = False
    untidy = clean.copy()
    untidy[6, 6, 6], untidy[22, 10, 10] = False, True
    assert np.array_equal(solid(untidy), clean)
    assert not solid(np.zeros((3, 3, 3), bool)).any()


def test_a_mesh_is_drawn_onto_the_zero_level_of_a_mirrored_grid():
    grid = Grid.from_axes((30, 30, 20), np.diag([-1.5, 1.5, 2.5]), np.array([22.0, -22, -24]))
    half_axes = np.array([16, 9, 12])
    field = Volume((1 - np.linalg.norm(grid.points() / half_axes, axis=1)).reshape(grid.shape), grid)
    outline = Outline.of(field, grid)
    assert (np.einsum("ni,ni->n", outline.normals, outline.points) > 0).all()
    mesh = drawn_onto(phantoms.sphere(10, (2, 0, 0)), outline, np.geomspace(60, 1.5, 8))
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices / half_axes, axis=1), 1, atol=0.03)


@pytest.mark.parametrize("any_pose", [False, True])
def test_poses_are_found_from_a_jaw(any_pose):
    cases = [subject(number, {1: phantoms.jaw}, any_pose=any_pose) for number in range(5)]
    found = orient([{1: region(case.labels)} for case in cases], Workers(1))
    offsets = np.array([case.rotation.T @ rotation for case, rotation in zip(cases, found, strict=True)])
    assert rotation_angle(offsets[0].T @ offsets).max() < 15


def test_two_nearly_symmetric_kidneys_in_any_pose_are_not_turned_over():
    cases = [subject(number, {1: phantoms.kidney(1), 2: phantoms.kidney(-1)}, any_pose=True) for number in range(4, 10)]
    found = orient([{label: region(case.labels, label) for label in (1, 2)} for case in cases], Workers(1))
    offsets = np.array([case.rotation.T @ rotation for case, rotation in zip(cases, found, strict=True)])
    assert rotation_angle(offsets[0].T @ offsets).max() < 15


def annotated_poses(regions, mirror):
    return find_poses(np.empty((len(regions), 0, 3)), [{1: own} for own in regions], 144, Workers(1), mirror=mirror)


def test_a_single_turned_case_and_the_other_side_are_each_found():
    turn = Rotation.from_euler("xz", [130, 40], degrees=True).as_matrix()
    maps = [turn, np.eye(3), REFLECTION, np.eye(3), np.eye(3), REFLECTION, np.eye(3)]
    plain = [region(subject(number, {1: bone}).labels) for number in range(len(maps))]
    regions = [own.turned(linear) for own, linear in zip(plain, maps, strict=True)]
    poses = annotated_poses(regions, mirror=True)
    assert not poses.varies and rotation_angle(poses.frames[0] @ turn.T) < 20
    assert all(np.array_equal(frame, np.eye(3)) for frame in poses.frames[1:])
    matches = correspond(regions, poses.axes, 600, Workers(1))[1]
    assert [match.mirrored for match in matches] == [linear is REFLECTION for linear in maps]
    for match, own, linear in zip(matches, plain, maps, strict=True):
        wanted = correspondence.match(ShapeModel.learn([matches[1].shape]).mean, own, np.eye(3)).mesh.vertices
        assert np.linalg.norm(match.mesh.vertices @ linear - wanted, axis=1).mean() < 3
        assert match.dice > 0.9 and match.mesh.volume > 0 and match.shape.volume > 0


def test_training_leaves_bones_of_both_sides_upright():
    regions = [region(subject(n, {1: bone}).labels).turned(REFLECTION if n % 2 else np.eye(3)) for n in range(5)]
    poses = annotated_poses(regions, mirror=False)
    assert not poses.varies and all(np.array_equal(axes, np.eye(3)) for axes in poses.axes)


def test_how_much_of_a_shaft_is_in_view_does_not_move_the_vertices_at_its_joint():
    labels = subject(0, {1: bone}).labels
    matches = matched([region(labels.cropped(np.s_[:, :, first:])) for first in (9, 12, 15, 18, 21)])
    joint = matches[-1].seen & (matches[-1].mesh.vertices[:, 2] > matches[-1].mesh.vertices[:, 2].max() - 25)
    places = np.array([match.mesh.vertices[joint] for match in matches])
    assert np.linalg.norm(places - places.mean(axis=0), axis=2).mean() < 0.7
    assert (np.diff([match.seen.sum() for match in matches]) < 0).all()


def test_a_symmetric_shape_that_is_always_upright_is_never_turned_over():
    cases = [subject(number, {1: ellipsoid(0, (30, 20, 14))}) for number in range(8)]
    assert rotation_angle(np.array(orient([{1: region(case.labels)} for case in cases], Workers(1)))).max() < 30
