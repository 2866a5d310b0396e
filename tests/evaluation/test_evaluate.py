import json
import runpy
import shutil

import numpy as np
import pytest
from ball_scans import BALL, ball_scan, within
from hypothesis import given
from result_files import rows
from scipy import ndimage
from scipy.spatial.distance import cdist
from volume_files import random_grid, seeds

from anatomark import AnatomarkError
from anatomark.evaluation import evaluate
from anatomark.evaluation.overlap import mask_pairs
from anatomark.geometry import LabelMap, Landmarks, Status, Volume
from anatomark.io.images import read_volume, write_volume
from anatomark.io.labels import write_labels
from anatomark.io.landmarks import read_landmarks, write_landmarks


@pytest.fixture(scope="module")
def spoilt(cohort, tmp_path_factory):
    """The truth with errors of every kind: moved, lacking and invented annotations, and a case left out."""
    folder, rng = tmp_path_factory.mktemp("spoilt"), np.random.default_rng(0)
    for number in range(1, 8):
        name = f"synthetic_{number:02}"
        labels = read_volume(cohort / f"labels/{name}.nii.gz")
        array = np.roll(labels.array, rng.integers(-2, 3, 3), (0, 1, 2))
        write_volume(Volume(array * (array != number), labels.grid), folder / f"labels/{name}.nii.gz")
        truth = read_landmarks(cohort / f"landmarks/{name}.mrk.json")
        points = {n: None if truth[n] is None else truth[n] + rng.normal(0, number, 3) for n in truth.names}
        points |= {2: {"tip": None}, 3: {"bead": (0, 0, 0)}}.get(number, {})
        write_landmarks(Landmarks.from_dict(points), folder / f"landmarks/{name}.mrk.json")
    return folder


def test_agrees_with_the_independent_scorer(shared, cohort, spoilt):
    scorer = runpy.run_path(str(shared / "score.py"))
    wanted = scorer["score_labels"](cohort / "labels", spoilt / "labels")
    wanted |= scorer["score_landmarks"](cohort / "landmarks", spoilt / "landmarks")
    summary = evaluate(cohort, spoilt).summary
    assert len(wanted) == 13 and {name: summary[name] for name in wanted} == pytest.approx(wanted)


@given(seeds)
def test_surface_distances_equal_those_of_all_pairs(seed):
    grid, rng = random_grid(seed, (9, 8, 7), shear=0.3), np.random.default_rng(seed)
    a, b = (ndimage.gaussian_filter(rng.normal(size=grid.shape), 1.5) for _ in range(2))
    a, b = a > np.median(a), b > np.quantile(b, 0.8)
    [(_, pair)] = mask_pairs(LabelMap(a * np.uint8(3), grid), LabelMap(b * np.uint32(2**20), grid), {3: 2**20, 4: None})
    between = cdist(*(grid.to_world(np.argwhere(mask & ~ndimage.binary_erosion(mask))) for mask in (a, b)))
    pooled = np.r_[between.min(axis=0), between.min(axis=1)]
    wanted = 2 * (a & b).sum() / (a.sum() + b.sum()), pooled.mean(), np.percentile(pooled, 95)
    assert pair.measures() == pytest.approx((*wanted, a.sum() * grid.voxel_volume, b.sum() * grid.voxel_volume))


def test_overlapping_structures_are_scored_whole(tmp_path):
    grid = ball_scan(np.eye(3) * 2)[0].grid
    organ = within(grid, 12)
    for folder, radius in (("truth", 8), ("found", 4)):
        array = np.select([within(grid, radius), organ], [2, 1]).astype(np.uint8)
        labels = LabelMap(array, grid, names={1: "organ", 2: "tumour"}, covered={1: organ})
        write_labels(labels, tmp_path / folder / "labels/a.seg.nrrd")
    whole, part = evaluate(tmp_path / "truth", tmp_path / "found").structures
    assert (whole.dice, whole.surface_mean, whole.true_volume) == (1, 0, pytest.approx(8 * organ.sum()))
    assert part.dice == pytest.approx(2 / 9, abs=0.04)


def test_ignored_voxels_count_neither_for_nor_against():
    grid = ball_scan(np.eye(3))[0].grid
    ignored = (grid.points()[:, 0] > BALL[0]).reshape(grid.shape)
    truth, found = within(grid, 6) * np.uint8(1), within(grid, 9) * np.uint8(1)
    [(_, whole)] = mask_pairs(LabelMap(truth, grid), LabelMap(found, grid), {1: 1})
    found[-3:] = 2  # only where nothing was annotated
    [(_, half)] = mask_pairs(LabelMap(truth * ~ignored, grid, ignored=ignored), LabelMap(found, grid), {1: 1, 2: 2})
    assert half.measures() == pytest.approx(np.multiply(whole.measures(), [1, 1, 1, 0.5, 0.5]), rel=0.01)


def test_what_is_lacking_counts_as_failure(cohort, spoilt):
    evaluation = evaluate(cohort, spoilt)
    failed = [(score.case[-1], score.label) for score in evaluation.structures if score.dice == 0]
    assert failed == [("0", 1), ("0", 2), ("1", 1), ("2", 2)]
    assert evaluation.summary["found"] == pytest.approx(25 / 30) and evaluation.summary["absent_right"] == 0.5
    assert "'synthetic_00'" in evaluation.warnings[0]


def test_unannotated_landmarks_are_not_scored(tmp_path):
    for folder, status in (("truth", Status.UNANNOTATED), ("found", Status.PRESENT)):
        landmarks = Landmarks(("a", "b"), np.eye(3)[:2], (Status.PRESENT, status))
        write_landmarks(landmarks, tmp_path / folder / "landmarks/case.mrk.json")
    assert [(s.landmark, s.error) for s in evaluate(tmp_path / "truth", tmp_path / "found").landmarks] == [("a", 0)]


def test_structures_go_by_name_and_by_place_whatever_their_values_and_grid(cohort, tmp_path):
    labels = read_volume(cohort / "labels/synthetic_00.nii.gz")
    turned = labels.cropped(ndimage.find_objects((labels.array > 0).astype(int))[0]).canonical()
    swapped = LabelMap(np.uint8([0, 2, 1])[turned.array], turned.grid, names={1: "small lobe", 2: "large lobe"})
    write_labels(swapped, tmp_path / "labels/synthetic_00.seg.nrrd")
    assert evaluate(tmp_path, cohort).summary["worst_dice"] == 1
    assert [score.dice for score in evaluate(cohort, tmp_path).structures[:2]] == [1, 1]


def test_folders_with_no_case_in_common_are_refused(cohort, tmp_path):
    (tmp_path / "labels").mkdir()
    shutil.copy(cohort / "labels/synthetic_00.nii.gz", tmp_path / "labels/other.nii.gz")
    with pytest.raises(AnatomarkError, match="name the files alike"):
        evaluate(cohort, tmp_path)


def test_the_command_prints_and_writes_the_same_figures(run, cohort, spoilt, tmp_path):
    figures = json.loads(run("evaluate", cohort, spoilt, "--json", "--within", 7.5, "-o", tmp_path).out)
    assert figures == json.loads((tmp_path / "scores.json").read_text())
    assert np.mean([float(row["dice"]) for row in rows(tmp_path / "structure_scores.csv")]) == pytest.approx(
        figures["dice"], abs=1e-6
    )
    errors = [float(row["error_mm"]) for row in rows(tmp_path / "landmark_scores.csv") if row["truth"] == "present"]
    assert np.mean(np.array(errors) <= 7.5) == pytest.approx(figures["within_7.5mm"], abs=1e-6)
    assert "large lobe" in (tmp_path / "evaluation.html").read_text()
    assert f"{figures['dice']:.3f}" in run("evaluate", cohort, spoilt).out
