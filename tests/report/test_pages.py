"""The reports as a browser shows them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from anatomark import report
from anatomark.evaluation import evaluate
from anatomark.geometry import Landmarks
from anatomark.morphometry.analysis import analyse_shapes
from anatomark.report import prediction as prediction_report
from anatomark.shapes.dictionary_cost import JointDictionaryCost
from anatomark.sparse import Dictionary

MARKUP = "</script><b class=x>\"é'&amp;<!--"


def drawing(canvas):
    """The canvas's picture, once what was asked for has been drawn."""
    return canvas.evaluate(
        "c => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(c.toDataURL()))))"
    )


def cases(page):
    return page.locator("#cases tbody tr:visible td:first-child").all_text_contents()


def drawn_figures(page):
    for node in page.locator("[data-figure]:visible").all():
        node.scroll_into_view_if_needed()
        node.locator(".view").first.wait_for()
    return page.locator("[data-figure] .view").count()


@pytest.fixture
def panels(predictions):
    first = next(iter(predictions.values()))
    doubts = {"case 10": (), "case 9": ("one",), "case 2": ("one", "two"), "case 1": ()}
    panels = [report.case_panel(replace(first, doubts=own), name) for name, own in doubts.items()]
    for panel, volume in zip(panels, [900, 10_000, 80, 7], strict=True):
        panel["structures"][0]["volume"], panel["structures"][1]["volume"] = volume, 0
    return json.loads(json.dumps(panels, allow_nan=False))


def test_doubtful_cases_come_first_and_the_table_sorts_and_filters(panels, tmp_path, visit):
    report.write_prediction_report(tmp_path, iter(panels), {"broken": "it is cut short"})
    page = visit(tmp_path / "report.html")
    assert cases(page)[:2] == ["case 2", "case 9"]
    assert page.inner_text("#viewer h2") == "case 2"
    assert "it is cut short" in page.inner_text(".failures")
    page.click("#cases th:has-text('Case')")
    assert cases(page) == ["case 1", "case 2", "case 9", "case 10"]
    page.click("#cases th:has-text('Volume')")
    page.click("#cases th:has-text('Volume')")
    assert cases(page) == ["case 9", "case 10", "case 2", "case 1"]
    page.click("#cases tbody tr")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#viewer h2") == "case 10"
    page.fill("#filter", "E 1")
    assert cases(page) == ["case 10", "case 1"]


def test_a_landmark_is_shown_with_its_radius_and_the_surface_turns(panels, tmp_path, visit):
    report.write_prediction_report(tmp_path, panels, {})
    page = visit(tmp_path / "report.html")
    assert "".join(page.locator(".letter").all_text_contents()) == "RLAPRLSIAPSI"
    assert page.locator(".contour").count() >= 3
    landmark = next(each for each in panels[0]["landmarks"] if each["position"])
    page.click(f"[data-subject='landmark {landmark['name']}']")
    page.click("#cases tbody tr:last-child")
    assert page.locator(".mark.chosen circle.line").count() == 3
    for view in page.locator(".view:not(.solid)").all():
        frame = view.bounding_box()
        circle = view.locator(".chosen circle.line").evaluate("c => c.getBoundingClientRect().toJSON()")
        assert circle["width"] / frame["width"] == pytest.approx(landmark["radius"] / landmark["reach"], abs=0.02)
        assert circle["height"] == pytest.approx(circle["width"], abs=0.5)
        assert circle["y"] + circle["height"] / 2 == pytest.approx(frame["y"] + frame["height"] / 2, abs=1)
    canvas = page.locator("canvas")
    before = drawing(canvas)
    assert drawing(canvas) == before
    canvas.drag_to(canvas, source_position={"x": 60, "y": 80}, target_position={"x": 150, "y": 100})
    assert drawing(canvas) != before


def test_names_stay_text_in_a_prediction_report_and_a_notebook(predictions, tmp_path, visit):
    first = next(iter(predictions.values()))
    landmarks = replace(first.landmarks, names=tuple(MARKUP + name for name in first.landmarks.names))
    structures = {MARKUP + name: each for name, each in first.structures.items()}
    odd = replace(first, landmarks=landmarks, structures=structures, doubts=(MARKUP,))
    report.write_prediction_report(tmp_path, [report.case_panel(odd, MARKUP)], {MARKUP + "\udce9": MARKUP})
    (tmp_path / "notebook.html").write_text('<meta charset="utf-8">' + report.prediction_html(odd), encoding="utf-8")
    page = visit(tmp_path / "report.html")
    assert cases(page) == [MARKUP]
    for shown in (page, visit(tmp_path / "notebook.html").frame_locator("iframe")):
        assert shown.locator("#subjects").inner_text().count(MARKUP) == len(landmarks) + len(structures)
        assert shown.locator(".x").count() == 0


def test_reports_with_nothing_found_nothing_predicted_or_too_many_cases(
    predictions, panels, tmp_path, visit, monkeypatch
):
    first = next(iter(predictions.values()))
    lost = {"mesh": None, "quality": np.nan, "volume": np.nan, "area": np.nan}
    empty = replace(
        first,
        landmarks=Landmarks.from_dict(dict.fromkeys(first.landmarks.names)),
        radii=np.full(len(first.radii), np.nan),
        structures={name: replace(each, **lost) for name, each in first.structures.items()},
        doubts=("not found",),
    )
    monkeypatch.setattr(prediction_report, "MOST_PICTURED", 2)
    report.write_prediction_report(tmp_path, [*panels, report.case_panel(empty, "other")], {})
    page = visit(tmp_path / "report.html")
    assert page.inner_text("#viewer h2") == "other"
    assert page.inner_text("#subjects").count("missing") == len(first.radii)
    page.click("#cases tbody tr:last-child")
    assert "only the more doubtful" in page.inner_text("#viewer")
    report.write_prediction_report(tmp_path, [], {"a": "damaged"})
    assert "No scan" in visit(tmp_path / "report.html").inner_text("#viewer")


def test_training_report(training, tmp_path, visit):
    names = tuple(MARKUP + name for name in training.dataset.landmark_names)
    trials = list(training.trials)
    errors = [np.where(np.isnan(trial.errors), np.nan, 1.0) for trial in trials]
    errors[2][0] = 30
    trials = tuple(replace(trial, errors=own) for trial, own in zip(trials, errors, strict=True))
    atoms = Dictionary(np.random.default_rng(0).random((30, 144)))
    cost, pipeline = JointDictionaryCost(atoms, atoms, 4, 0.5, 5, 1.0, np.zeros(1)), training.model.pipeline
    fits = tuple(replace(fit, costs=(cost,)) for fit in pipeline.labeller.structures)
    pipeline = replace(pipeline, labeller=replace(pipeline.labeller, structures=fits))
    warned = training.dataset.cases[5]
    changed = replace(
        training,
        model=replace(training.model, pipeline=pipeline),
        dataset=replace(training.dataset, landmark_names=names),
        trials=trials,
        warnings=(f"{warned.labels_path}: it looks flipped", MARKUP),
    )
    report.write_training_report(changed, tmp_path / "model.html")
    page = visit(tmp_path / "model.html")
    assert drawn_figures(page) >= 8
    assert page.locator(".x").count() == 0
    assert training.dataset.cases[trials[2].case].name == page.inner_text("#suspects h4")
    assert f"{names[0]} was 30 mm off" in page.inner_text("#suspects figcaption")
    assert "it looks flipped" in page.inner_text(f"#suspects figure:has-text('{warned.name}')")
    assert page.inner_text("#suspects .notice") == MARKUP
    assert "two thirds" in page.inner_text("#accuracy")
    assert page.locator("#appearance details").count() == len(names)
    assert "foreground: 30 of 30 atoms" in page.inner_text("#atoms")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    canvas = page.locator("#shapes canvas").first
    mean = drawing(canvas)
    page.locator("#shapes input").first.fill("2.5")
    assert drawing(canvas) != mean
    page.locator("#shapes button").first.click()
    assert drawing(canvas) == mean

    with (tmp_path / "model.categories.csv").open(encoding="utf-8-sig") as file:
        listed = {(row["case"], row["landmark"]) for row in csv.DictReader(file)}
    assert listed == {(c.name, names[n]) for c in training.dataset.cases for n in np.flatnonzero(c.landmarks.present)}


def test_evaluation_report(training, predictions, tmp_path, visit):
    for name, prediction in predictions.items():
        prediction.save(tmp_path / "out", name, formats=["candidates"])
    evaluation = evaluate(training.dataset.subset(range(5)), tmp_path / "out")
    report.write_evaluation_report(evaluation, tmp_path / "evaluation.html")
    page = visit(tmp_path / "evaluation.html")
    assert drawn_figures(page) == 2 + 3 * 8
    assert f"{evaluation.summary['dice']:.3f}" in page.inner_text("#structures tfoot")
    assert page.locator("#roc .chart").last.locator(".series").count() == len(training.dataset.landmark_names)
    unpredicted = page.locator("#worst figure").first.inner_text()
    assert training.dataset.cases[4].name in unpredicted
    assert "not found" in unpredicted


def test_evaluation_report_of_another_tools_labels_without_scans(training, cohort, tmp_path, visit):
    truth = replace(training.dataset, cases=tuple(replace(case, scan=None) for case in training.dataset.cases))
    report.write_evaluation_report(evaluate(truth, cohort), tmp_path / "evaluation.html")
    page = visit(tmp_path / "evaluation.html")
    assert drawn_figures(page) == 3 * 4
    assert "needs the predictions' meshes" in page.inner_text("#structures")
    assert page.locator("#roc").count() == 0


def test_shape_report(training, tmp_path, visit):
    analyse_shapes(training.dataset.subset(range(5)), tmp_path, vertices=150)
    page = visit(tmp_path / "report.html")
    assert drawn_figures(page) >= 2
    assert page.locator(".chart").count() == 2 * 3
