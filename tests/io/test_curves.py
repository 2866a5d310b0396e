import json
from dataclasses import replace

import numpy as np
import pytest
from landmark_files import assert_same, phantom, write_case

from anatomark.check.dataset import check_dataset
from anatomark.evaluation import evaluate
from anatomark.geometry import Curve, Landmarks, Status
from anatomark.geometry.landmarks import evenly_along
from anatomark.io.dataset import open_dataset
from anatomark.io.landmarks import convert, read_cohort, read_landmarks, write_landmarks
from anatomark.runtime.errors import AnatomarkError

CURVES = (Curve("vault", (1, 2), patch=True), Curve("left; rim", (3, 4, 5), closed=True), Curve("crest", (6, 7)))
STATUS = (Status.PRESENT,) * 7 + (Status.MISSING,)
CURVED = Landmarks(tuple("abcdefgh"), np.arange(24.0).reshape(8, 3), STATUS, CURVES)


def arc(angles):
    return 20 * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(len(angles))])


def markup(kind, positions, stem="OC", **more):
    points = [{"label": f"{stem}-{n}", "position": list(position)} for n, position in enumerate(positions, 1)]
    return {"type": kind, "coordinateSystem": "LPS", "controlPoints": points, **more}


def save(path, *markups):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"markups": markups}))


@pytest.mark.parametrize("suffix", [".mrk.json", ".csv", ".tps", ".nts"])
def test_curves_and_patches_survive_a_round_trip(tmp_path, suffix):
    write_landmarks(CURVED, tmp_path / f"a{suffix}")
    found = read_landmarks(tmp_path / f"a{suffix}")
    assert_same(found, CURVED)
    assert found.curves == CURVES


def test_they_are_written_as_each_formats_own(tmp_path):
    write_landmarks(CURVED, tmp_path / "a.mrk.json")
    markups = json.loads((tmp_path / "a.mrk.json").read_text())["markups"]
    assert [markup["type"] for markup in markups] == ["Fiducial", "Fiducial", "ClosedCurve", "Curve"]
    write_landmarks(CURVED, tmp_path / "a.tps")
    keywords = [line for line in (tmp_path / "a.tps").read_text().splitlines() if "=" in line]
    assert keywords[:4] == ["LM3=3", "CURVES=2", "POINTS=3", "POINTS=2"]


def test_idavs_curves_and_patches(tmp_path):
    labels = ["S000", "C000-000", "C000-001", "P000-000", "P000-001"]
    (tmp_path / "a.pts").write_text("Version 1.0\n5\n" + "".join(f"{label} 1 2 3\n" for label in labels))
    found = read_landmarks(tmp_path / "a.pts", frame="LPS", unit="mm")
    assert found.curves == (Curve("C000", (1, 2)), Curve("P000", (3, 4), patch=True))


def test_a_curve_goes_with_its_points_only_while_it_is_whole():
    assert CURVED.select(list("hgbd")).curves == (Curve("crest", (1, 0)),)
    with pytest.raises(AnatomarkError, match="no other curve"):
        replace(CURVED, curves=(Curve("one", (0, 1)), Curve("other", (1, 2))))


@pytest.mark.parametrize("closed", [False, True])
def test_resampling_finds_equal_arcs_of_a_circle(closed):
    angles = np.linspace(0, 1, 25, endpoint=not closed) ** 1.3 * 2 * np.pi * (1 if closed else 0.5)
    points = np.repeat(arc(angles), 1 + (np.arange(25) % 12 == 0), axis=0)  # with some double clicks
    expected = arc(np.linspace(0, 2 * np.pi if closed else np.pi, 7, endpoint=not closed))
    np.testing.assert_allclose(evenly_along(points, 7, closed=closed), expected, atol=0.02)


def test_curves_of_any_length_and_in_any_file_get_one_count(tmp_path):
    tip, folder = markup("Fiducial", [[0, 0, 9]], "tip"), tmp_path / "landmarks"
    drawn = {count: arc(np.linspace(0, 1, count) ** 1.2) for count in (8, 9, 10, 30)}
    save(folder / "a.mrk.json", markup("Curve", drawn[8], name="crest"), tip)
    save(folder / "b.mrk.json", tip)
    save(folder / "b_crest.mrk.json", markup("Curve", drawn[9] * [-1, -1, 1], coordinateSystem="RAS"))
    save(folder / "c/F.mrk.json", tip)
    save(folder / "c/Crest.mrk.json", markup("Curve", drawn[10]))
    save(folder / "d.mrk.json", tip, markup("Curve", drawn[30], "OC_2"))
    save(folder / "e.mrk.json", tip)
    for seed, case in enumerate("abcde"):
        write_case(tmp_path, case, phantom(seed)[0])
    dataset = open_dataset(tmp_path)
    assert dataset.landmark_names == ("tip-1", *(f"crest-{n}" for n in range(1, 11)))
    assert dataset.curves == dataset.cases[0].landmarks.curves == (Curve("crest", tuple(range(1, 11))),)
    for case in dataset.cases[:4]:
        np.testing.assert_allclose(case.landmarks.positions[1:], arc(np.linspace(0, 1, 10)), atol=0.05)
    assert set(dataset.cases[4].landmarks.status[1:]) == {Status.UNANNOTATED}


def test_unnamed_curves_are_matched_by_order_and_even_ones_are_left_alone(tmp_path):
    def specimen(case, *counts):
        curves = "".join(f"POINTS={n}\n" + "".join(f"{k * k} 0 0\n" for k in range(n)) for n in counts)
        return f"LM3=1\n1 2 3\nCURVES={len(counts)}\n{curves}ID={case}\n"

    (tmp_path / "all.tps").write_text(specimen("a", 3, 3) + specimen("b", 3, 4))
    convert(tmp_path / "all.tps", tmp_path / "all.csv", frame="LPS", unit="mm")
    np.testing.assert_allclose(
        read_cohort(tmp_path / "all.csv")["b"].positions[1:, 0], [0, 1, 4, 0, 3, 6, 9], atol=1e-6
    )
    (tmp_path / "all.tps").write_text(specimen("a", 3, 3) + specimen("b", 3, 4) + specimen("c", 3))
    with pytest.raises(AnatomarkError, match="'c', it has 1 curves"):
        convert(tmp_path / "all.tps", tmp_path / "other.csv", frame="LPS", unit="mm")


def test_a_test_set_is_scored_at_the_predicted_points_along_its_curves(tmp_path):
    tip = markup("Fiducial", [[0, 0, 9]], "tip")
    save(tmp_path / "truth/landmarks/a.mrk.json", tip, markup("Curve", arc(np.linspace(0, 1, 20))))
    save(tmp_path / "found/landmarks/a.mrk.json", tip, markup("Curve", arc(np.linspace(0, 1, 5)), "curve_1"))
    scores = evaluate(tmp_path / "truth", tmp_path / "found").landmarks
    assert len(scores) == 6 and max(score.error for score in scores) < 0.01


def test_a_patch_is_never_resampled(tmp_path):
    for case, count in zip("abc", (4, 4, 5), strict=True):
        save(tmp_path / f"in/{case}.mrk.json", markup("GridSurface", arc(np.arange(count))))
    with pytest.raises(AnatomarkError, match=r"c\.mrk\.json: its patch 'OC' has 5 points"):
        convert(tmp_path / "in", tmp_path / "all.csv")


def test_check_finds_a_curve_that_runs_backwards_and_lets_it_start_on_a_landmark(tmp_path):
    for seed in range(5):
        image, _, landmarks = phantom(seed)
        curve = np.linspace(landmarks["nose"], landmarks["nape"], 5)[:: 1 if seed else -1]
        fixed = markup("Fiducial", landmarks.positions, "F")
        save(tmp_path / f"landmarks/case{seed}.mrk.json", fixed, markup("Curve", curve, name="midline"))
        write_case(tmp_path, f"case{seed}", image)
    (problem,) = check_dataset(tmp_path)
    assert problem.file.name == "case0.mrk.json" and "'midline' runs the other way" in problem.message
