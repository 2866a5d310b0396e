"""Padding, stray objects, NaN and other scales: the same result where they can be told, and else a named reason."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from models.outputs import frozen_scan
from scipy import ndimage

import anatomark
from anatomark.geometry import Grid, Landmarks, Scan, Volume
from anatomark.geometry.intensity import Intensity, guess_modality, survey
from anatomark.geometry.transforms import random_rotations
from anatomark.landmarks.placing import PlacingSettings
from anatomark.model.calibration import Gates
from anatomark.model.differences import UsualView

RADII = np.linalg.norm(np.indices((32,) * 3) - 15.5, axis=0)
NOISE = np.random.default_rng(0).normal(0, 1, RADII.shape)
MR = np.abs(np.where(RADII < 14, 500 - 20 * RADII, 0) + 20 * NOISE)
MICRO_CT = np.where(RADII < 6, 200, np.where(RADII < 14, 12 + NOISE, 0))  # its bone is a bright object too
SCAN = frozen_scan("whole")


def volume(array):
    return Volume(array, Grid(array.shape, np.eye(4)))


def normalised(array, usual):
    return Scan.from_volume(volume(array), Intensity.fit("mr", [usual.ravel()], [])).levels[0].array.astype(int)


@pytest.fixture(scope="module")
def model():
    """A kept model, with what a new one knows of its training scans."""
    kept = anatomark.load(Path(__file__).with_name("models") / "format-1.anatomark")
    usual = Intensity.fit("ct", [survey(SCAN)], [survey(SCAN)]).usual
    return replace(kept, intensity=replace(kept.intensity, usual=usual), usual_view=UsualView.of([SCAN.grid]))


@pytest.mark.parametrize("array", [MR, MICRO_CT])
def test_padding_and_a_bright_object_change_no_normalisation(array):
    plain, spoilt = Scan.from_volume(volume(array)).levels[0].array, array.copy()
    spoilt[:8, :8, :10] = 5 * array.max() * (1 + NOISE[:8, :8, :10] / 10)
    assert np.array_equal(normalised(array, array), plain)
    for value in (-2000, -1, np.nan):
        assert np.array_equal(normalised(np.pad(array, 5, constant_values=value), array), plain)
    assert np.abs(normalised(spoilt, array) - plain)[11:].max() <= 3


@pytest.mark.parametrize("modality", ["mr", "ct"])
def test_a_bright_object_is_hidden_unless_a_training_scan_has_one(modality):
    spoilt = MR.copy()
    spoilt[1:9, 1:9, 1:11] = 5 * MR.max() * (1 + NOISE[1:9, 1:9, 1:11] / 10)
    for scans, hidden in (([MR] * 3, True), ([MR, MR, spoilt], False)):
        surveys = [each.ravel() for each in scans]
        found = Scan.from_volume(volume(spoilt), Intensity.fit(modality, surveys, surveys)).levels[0].array.T
        assert (found[1:9, 1:9, 1:11].max() < 128) == hidden


def test_a_nan_patch_is_filled_and_a_nan_background_is_not():
    spoilt = np.where(RADII < 14, MR, np.nan)
    spoilt[8:13, 13:18, 13:18] = np.nan
    found = Scan.from_volume(volume(spoilt), Intensity(np.array([0, 510.0]))).levels[0].array.T
    assert np.abs(2.0 * found - MR)[8:13, 13:18, 13:18].mean() < 35
    assert not found[RADII >= 14].any()


def test_resampled_or_padded_mr_is_no_ct_but_ct_filled_with_zeros_is():
    turned = ndimage.rotate(np.where(RADII < 13, 3 * MR, 0), 20, order=3)
    assert np.percentile(turned, 1) < -10
    assert guess_modality([turned.ravel()]) == guess_modality([np.pad(MR, 3, constant_values=-2000).ravel()]) == "mr"
    assert guess_modality([np.pad(SCAN.array, 5).ravel()]) == "ct"


def test_ct_with_1024_added_gives_the_same_result(model):
    plain, raised = model.predict(SCAN), model.predict(Volume(SCAN.array + 1024, SCAN.grid))
    assert plain.labels.array.any() and np.array_equal(raised.labels.array, plain.labels.array)
    assert raised.doubts == plain.doubts


def test_the_reason_names_what_differs(model):
    (doubt,) = model.predict(Volume(SCAN.array + 5000, SCAN.grid)).doubts
    assert "in its values (tissue lies near" in doubt and "voxel size" not in doubt
    doubt = model.predict(Volume(SCAN.array, SCAN.grid.moved(np.diag([0.1, 0.1, 0.1, 1])))).doubts[0]
    assert "its voxel size (0.3 x 0.3 x 0.3 mm, against 3 x 3 x 3)" in doubt and "values" not in doubt
    (slab,) = model.usual_view.differences(SCAN.grid.cropped(np.s_[:, :, :4]))
    assert slab == "its field of view (12 x 96 x 96 mm, against 96 x 96 x 96)"


def test_nan_is_a_doubt_only_where_it_touches_a_result(model):
    plain, spoilt = model.predict(SCAN), SCAN.array.astype(np.float32)
    spoilt[1, 1, 1] = np.nan
    assert model.predict(Volume(spoilt, SCAN.grid)).doubts == plain.doubts
    spoilt[tuple(np.median(np.argwhere(plain.labels.array), axis=0).astype(int))] = np.nan
    spoilt[tuple(np.rint(SCAN.grid.to_index(plain.landmarks.positions[1])).astype(int))] = np.nan
    doubts = [d for d in model.predict(Volume(spoilt, SCAN.grid)).doubts if d.kind == "voxels without values"]
    assert {model.landmark_names[1], model.structure_names[0]} <= {d.landmark or d.structure for d in doubts}


def test_a_landmark_far_out_of_view_is_no_doubt_and_a_hopeless_one_is_missing(model):
    scan, calibration = Scan.from_volume(SCAN, model.intensity, model.voxel), model.calibration
    findings = model.pipeline.run(scan, calibration).findings
    positions, errors = findings.placement.positions.copy(), findings.placement.errors.copy()
    positions[0], errors[0] = SCAN.grid.to_world([16, 16, -15]), 500
    findings = replace(findings, placement=replace(findings.placement, positions=positions, errors=errors))
    for gates, old in ((calibration.gates, True), (Gates(), False)):
        hopeless = replace(calibration, gates=gates, odds=replace(calibration.odds, slope=0, offset=-8))
        verdict = replace(model.pipeline, tips=()).judge(scan, findings, hopeless)
        doubted = {d.landmark for d in model.review.doubts(verdict, hopeless, model.landmark_names, model.structures)}
        assert (model.landmark_names[0] in doubted) == verdict.present.any() == old
        assert model.landmark_names[1] in doubted


@pytest.mark.parametrize("axis", range(3))
def test_anatomy_that_is_there_twice_is_flagged_and_empty_room_beside_it_is_not(model, axis):
    placing = replace(model.pipeline.landmarks, settings=PlacingSettings())
    model = replace(model, pipeline=replace(model.pipeline, landmarks=placing))

    def kinds(neighbour):
        array = np.concatenate([SCAN.array, neighbour], axis)
        grid = Grid.from_axes(array.shape, SCAN.grid.axes, SCAN.grid.to_world(np.zeros(3)))
        return [doubt.kind for doubt in model.predict(Volume(array, grid)).doubts]

    assert "anatomy twice" in kinds(SCAN.array)
    assert "anatomy twice" not in kinds(np.full_like(SCAN.array, np.percentile(SCAN.array, 5)))


@pytest.mark.parametrize(("knob", "ambiguous"), [(0, True), (7, False)])
def test_a_shape_that_looks_the_same_upside_down_is_flagged(knob, ambiguous):
    grid, rng = Grid((36,) * 3, np.eye(4)), np.random.default_rng(0)
    corners = np.array([[10, 0, 0], [-10, 0, 0], [0, 6, 0], [0, -6, 0], [7, 0, 3]])

    def case(rotation):
        inner = (grid.points() - 17.5) @ rotation
        inside = (np.abs(inner) < [10, 6, 3]).all(axis=1) | (np.linalg.norm(inner - [6, 4, 3], axis=1) < knob)
        values = ndimage.gaussian_filter(100.0 * inside.reshape(grid.shape), 0.7) + rng.normal(0, 2, grid.shape)
        points = dict(zip("abcde", corners @ rotation.T + 17.5, strict=True))
        return {"image": Volume(values, grid), "landmarks": Landmarks.from_dict(points)}

    cases = [case(rotation) for rotation in random_rotations(rng, 14)]
    model = anatomark.train(cases[:8], effort=0.2)
    flagged = [any(d.kind == "ambiguous pose" for d in model.predict(own["image"]).doubts) for own in cases[8:]]
    assert flagged == [ambiguous] * 6
