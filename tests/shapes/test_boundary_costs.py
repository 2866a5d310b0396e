import dataclasses
from functools import cache, partial

import numpy as np
import pytest
import trimesh
from scipy.special import softmax

from anatomark.geometry import Grid, Mesh, Scan, Volume
from anatomark.geometry.intensity import Intensity
from anatomark.geometry.transforms import normal_frames, random_rotations
from anatomark.learning.context import Context
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import REGISTRY
from anatomark.runtime.workers import Workers
from anatomark.shapes.cost import SurfaceExample
from anatomark.shapes.dictionary_cost import describe_boxes, train_jdl
from anatomark.shapes.fitting import _expected, fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.profile_cost import train_pca
from anatomark.shapes.regional_cost import as_signals, train_dictionary
from anatomark.sparse import omp

TRAINERS = {"pca": train_pca, "jdl": partial(train_jdl, atoms=40), "dictionary": train_dictionary}
# The published descriptor sees that an edge is in the box, and hardly where.
TOLERANCE_VOXELS = {"pca": 0.5, "jdl": 2.2, "dictionary": 0.5}
SPHERE = trimesh.creation.icosphere(2)
every_cost = pytest.mark.parametrize("name", TRAINERS)


def ellipsoid(seed, *, voxel=1.0, noise=0.03, rotation=None, slices=slice(None)):
    """A bright ellipsoid of about 14 voxels' radius."""
    rng = np.random.default_rng(seed)
    rotation = np.eye(3) if rotation is None else rotation
    radii = voxel * rng.uniform(0.95, 1.05, 3) * [16, 14, 12]
    grid = Grid.from_axes((56, 56, 56), voxel * np.eye(3), np.full(3, -27.5 * voxel))
    depth = 14 * (1 - np.linalg.norm(grid.points() @ rotation / radii, axis=1))
    values = 0.5 + 0.25 * np.tanh(2 * depth) + rng.normal(0, noise, len(depth))
    volume = Volume(values.reshape(grid.shape), grid).cropped((slice(None), slice(None), slices))
    scan = Scan.from_volume(volume, Intensity(np.array([0.0, 1.0])))
    return SurfaceExample(scan, Mesh(SPHERE.vertices * radii @ rotation.T, SPHERE.faces), rotation, seed)


def context(voxel=1.0, jobs=1):
    return Context(voxel, 56 * voxel, effort=0.12, workers=Workers(jobs))


@cache
def trained(name, voxel=1.0):
    return TRAINERS[name]([ellipsoid(seed, voxel=voxel) for seed in range(4)], context(voxel))


def errors_after_search(cost, example, shift):
    start = example.mesh.moved(example.mesh.vertices + shift * example.mesh.normals)
    return np.abs(cost.search(example.scan, start, example.rotation).cheapest() + shift)


def leaves(part):
    if dataclasses.is_dataclass(part):
        assert type(part) in REGISTRY.values()
        part = tuple(getattr(part, field.name) for field in dataclasses.fields(part))
    return [leaf for item in part for leaf in leaves(item)] if isinstance(part, tuple | list) else [part]


@every_cost
@pytest.mark.parametrize("voxel", [1.0, 0.14])
@pytest.mark.parametrize("shift", [-4.3, 4.3])
def test_finds_the_surface_from_either_side_in_any_pose_and_at_any_scale(name, voxel, shift):
    example = ellipsoid(9, voxel=voxel, rotation=random_rotations(np.random.default_rng(0), 1)[0])
    errors = errors_after_search(trained(name, voxel)[-1], example, shift * voxel)
    assert np.median(errors) < TOLERANCE_VOXELS[name] * voxel


@every_cost
def test_a_flat_scan_moves_nothing(name):
    example = ellipsoid(9)
    flat = Scan.from_volume(Volume(np.full((56, 56, 56), 0.4), example.scan.grid), Intensity(np.array([0.0, 1.0])))
    for cost in trained(name):
        profiles = cost.search(flat, example.mesh, example.rotation)
        assert np.isfinite(profiles.costs).all()
        assert not profiles.cheapest().any()


@every_cost
def test_flat_surroundings_do_not_draw_the_surface_from_an_edge(name):
    # Without noise, boxes are flat from five voxels off the surface.
    assert errors_after_search(trained(name)[-1], ellipsoid(9, noise=0), 0).max() < 5


@every_cost
def test_the_edge_of_the_scan_does_not_attract(name):
    example = ellipsoid(9, slices=slice(34))
    mesh, grid = example.mesh, example.scan.grid
    assert 10 < grid.contains(mesh.vertices).sum() < len(mesh.vertices) - 10
    for cost in trained(name):
        profiles = cost.search(example.scan, mesh, example.rotation)
        moves, inside = profiles.cheapest(), grid.contains(mesh.vertices)
        assert np.isfinite(profiles.costs).all()
        assert not moves[~inside].any()
        assert grid.contains(mesh.vertices + moves[:, None] * mesh.normals)[inside].all()


@every_cost
@pytest.mark.parametrize("noise", [0.03, 0.0])
def test_learns_from_two_cut_examples(name, noise):
    examples = [ellipsoid(seed, noise=noise, slices=slice(34)) for seed in range(2)]
    cost = TRAINERS[name](examples, context())[-1]
    example = ellipsoid(9, noise=noise)
    assert np.isfinite(cost.search(example.scan, example.mesh, example.rotation).costs).all()
    assert np.median(errors_after_search(cost, example, 4.3)) < 1.5 * TOLERANCE_VOXELS[name]


@every_cost
def test_gives_the_same_stored_parts_at_any_number_of_jobs(name):
    again = TRAINERS[name]([ellipsoid(seed) for seed in range(4)], context(jobs=2))
    for one, other in zip(leaves(trained(name)), leaves(again), strict=True):
        assert isinstance(one, np.ndarray | int | float)
        assert np.array_equal(one, other)


@every_cost
def test_refuses_surfaces_outside_their_scans(name):
    example = ellipsoid(0)
    astray = dataclasses.replace(example, mesh=example.mesh.moved(example.mesh.vertices + 500))
    with pytest.raises(AnatomarkError, match="same space"):
        TRAINERS[name]([astray, astray], context())


def test_jdl_defaults_are_the_published_settings():
    (cost,) = train_jdl([ellipsoid(0), ellipsoid(1)], context())
    assert cost.foreground.atoms.shape == cost.background.atoms.shape == (500, 144)
    assert (cost.box, cost.sparsity, cost.weight) == (5, 4, 0.5)
    np.testing.assert_allclose(cost.offsets, np.linspace(-7.5, 7.5, 15))


def test_a_jdl_box_has_the_volume_of_as_many_voxels_of_thick_slices():
    thick = Volume(
        np.random.default_rng(0).random((40, 40, 5)), Grid.from_axes((40, 40, 5), np.diag([1, 1, 8]), -np.full(3, 18))
    )
    example = dataclasses.replace(ellipsoid(0), scan=Scan.from_volume(thick))
    assert TRAINERS["jdl"]([example], context())[0].step == pytest.approx(2)
    assert trained("jdl")[0].step == pytest.approx(1)


def test_jdl_cost_is_the_weighted_sum_of_residuals_at_any_settings():
    example = ellipsoid(0)
    (cost,) = train_jdl([example], context(), box=7, atoms=30, sparsity=2, weight=0.2, positions=5, reach=3)
    profiles = cost.search(example.scan, example.mesh, example.rotation, workers=Workers(2))
    assert profiles.offsets.tolist() == [-3, -1.5, 0, 1.5, 3]
    mesh = example.mesh
    signals = describe_boxes(example.scan, mesh.vertices + 1.5 * mesh.normals, normal_frames(mesh.normals), 7, 1.0)
    on, off = (omp(signals, dictionary, 2).residuals for dictionary in (cost.foreground, cost.background))
    np.testing.assert_allclose(profiles.costs[:, 3], 0.2 * (1 - off) + 0.8 * on, atol=1e-4)


@pytest.mark.parametrize("setting", [{"box": 2}, {"sparsity": 0}, {"weight": 1.5}, {"positions": 4}, {"reach": -1}])
def test_jdl_names_a_bad_setting(setting):
    with pytest.raises(AnatomarkError, match=next(iter(setting))):
        train_jdl([ellipsoid(0)], context(), **setting)


@pytest.mark.parametrize("shift", [-9.0, 9.0])
def test_dictionary_points_the_way_to_a_surface_beyond_its_reach(shift):
    assert np.median(errors_after_search(trained("dictionary")[-1], ellipsoid(9), shift)) < 2


def test_dictionary_adds_a_far_sighted_stage_for_a_large_structure():
    far, near = trained("dictionary", 5.0)
    assert far.offsets[-1] > 2 * near.offsets[-1] == 15
    assert np.median(errors_after_search(far, ellipsoid(9, voxel=5.0), 12)) < 2.5


def test_dictionary_atoms_are_no_subjects_boxes(monkeypatch):
    read = []

    def recording(*arguments):
        read.append(as_signals(*arguments))
        return read[-1]

    monkeypatch.setattr("anatomark.shapes.regional_cost.as_signals", recording)
    (cost,) = train_dictionary([ellipsoid(0), ellipsoid(1)], context())
    signals = np.vstack(read)
    # A copy leaves only rounding error, while an average leaves the noise, which is above 1e-4.
    assert min(omp(signals, side, 1).residuals.min() for region in cost.dictionaries for side in region) > 1e-5


def test_dictionary_learns_from_hundreds_of_examples():
    (cost,) = train_dictionary([ellipsoid(0), ellipsoid(1)] * 150, context())
    assert np.median(errors_after_search(cost, ellipsoid(9), 4.3)) < 0.5


@pytest.mark.parametrize("name", ["pca", "jdl"])
def test_the_papers_costs_are_fitted_by_their_sum(name):
    example, model = ellipsoid(9), ShapeModel.learn([ellipsoid(seed).mesh for seed in range(4)])
    start = model.mean_at(example.mesh.moved(example.mesh.vertices + np.array([2, 0, -1.5])))
    fitted = fit_shape(example.scan, start, example.rotation, model, trained(name))
    assert np.linalg.norm(fitted.vertices.mean(axis=0)) < 1
    assert fitted.radius == pytest.approx(example.mesh.radius, abs=TOLERANCE_VOXELS[name])


def test_a_vertexs_move_is_the_mean_under_the_softmax_of_its_costs():
    costs, offsets = np.random.default_rng(0).normal(200, 3, (9, 5)).astype(np.float32), np.linspace(-1, 3, 5)
    costs[4] = 7
    chances, (searched, means, variances) = softmax(costs / -2, axis=1), _expected(costs, offsets, 0.5)
    assert np.array_equal(searched, np.arange(9) != 4)
    np.testing.assert_allclose([means, variances + means**2], [chances @ offsets, chances @ offsets**2], atol=1e-4)
