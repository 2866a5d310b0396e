"""The training, evaluation and shape reports as a browser shows them."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from ball_scans import BALL, ball_prediction, ball_structure, sphere, within
from pages import MARKUP, drawing
from studies import constellations, write_study

from anatomark import load, report
from anatomark.evaluation import evaluate
from anatomark.geometry import LabelMap, Landmarks
from anatomark.io.labels import write_labels
from anatomark.io.problems import Remark
from anatomark.morphometry.analysis import analyse_shapes
from anatomark.results.saving import save_prediction
from anatomark.shapes.dictionary_cost import JointDictionaryCost
from anatomark.sparse import Dictionary


def drawn_figures(page):
    for node in page.locator("[data-figure]:visible").all():
        node.scroll_into_view_if_needed()
        node.locator(".view").first.wait_for()
    return page.locator("[data-figure] .view").count()


def test_training_report(training, tmp_path, visit):
    names = tuple(MARKUP + name for name in training.dataset.landmark_names)
    trials = list(training.trials)
    errors = [np.where(np.isnan(trial.errors), np.nan, 1.0) for trial in trials]
    errors[2][:2] = 30, 20
    trials = tuple(replace(trial, errors=own) for trial, own in zip(trials, errors, strict=True))
    atoms = Dictionary(np.random.default_rng(0).random((30, 144)))
    cost, pipeline = JointDictionaryCost(atoms, atoms, 4, 0.5, 5, 1.0, np.zeros(1)), training.model.pipeline
    fitted = load(Path(__file__).parents[1] / "models/format-1.anatomark").pipeline.labeller
    fits = tuple(replace(fit, costs=(cost,)) for fit in fitted.structures)
    pipeline = replace(pipeline, labeller=replace(fitted, structures=fits))
    warned = training.dataset.cases[5]
    changed = replace(
        training,
        model=replace(training.model, pipeline=pipeline),
        dataset=replace(training.dataset, landmark_names=names),
        trials=trials,
        warnings=(
            Remark.on(warned.labels_path, "it looks flipped"),
            Remark.on(warned.name, f"{names[1]!r} is odd"),
            MARKUP,
        ),
    )
    report.write_training_report(changed, tmp_path / "model.html")
    page = visit(tmp_path / "model.html")
    assert drawn_figures(page) >= 8
    assert page.locator(".x").count() == 0
    assert training.dataset.cases[trials[2].case].name == page.inner_text("#suspects h4")
    for reason, shown in {"30 mm off": names[0], "20 mm off": names[1], "is odd": names[1], "flipped": None}.items():
        figure = page.locator("#suspects figure", has_text=reason)
        assert set(figure.locator(".mark title").all_text_contents()) - {f"{shown}, predicted"} == (
            {f"{shown}, annotated"} if shown else set()
        )
        assert (figure.locator(".dashed").count() > 0) == (shown is None)
    overall = f"{np.nanmean(errors):.2f}"
    assert overall in page.locator("#accuracy tfoot").last.inner_text() and f"{overall} mm" in page.inner_text("header")
    assert page.inner_text("#suspects .notice") == MARKUP
    assert "two thirds" in page.inner_text("#accuracy")
    assert page.locator("#appearance details").count() == len(names)
    assert "foreground: 30 of 30 atoms" in page.inner_text("#atoms")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    canvas = page.locator("#shapes canvas").first
    mean = drawing(canvas)
    page.locator("#shapes input").first.fill("2.5")
    assert drawing(canvas) != mean
    page.locator("#shapes .sliders button").first.click()
    assert drawing(canvas) == mean

    with (tmp_path / "model.categories.csv").open(encoding="utf-8-sig") as file:
        listed = {(row["case"], row["landmark"]) for row in csv.DictReader(file)}
    assert listed == {(c.name, names[n]) for c in training.dataset.cases for n in np.flatnonzero(c.landmarks.present)}


def test_training_report_of_a_structure_without_a_shape_model(training, tmp_path, monkeypatch):
    shapes, annotations = training.model.shape_models, training.prepared.annotations
    monkeypatch.setattr(type(training.model), "shape_models", {"small lobe": shapes["small lobe"]})
    prepared = replace(training.prepared, annotations=replace(annotations, matches={2: annotations.matches[2]}))
    warning = Remark.on(training.dataset.cases[0].name, "large lobe is odd")
    report.write_training_report(replace(training, prepared=prepared, warnings=(warning,)), tmp_path / "model.html")
    page = (tmp_path / "model.html").read_text(encoding="utf-8")
    assert "no shape model: large lobe" in page and page.count('data-figure="modes"') == 1
    assert re.search(r'"dashed":true.*</div>\s*<figcaption><div>large lobe is odd', page)


def test_evaluation_report(training, predictions, tmp_path, visit):
    for name, prediction in predictions.items():
        prediction.save(tmp_path / "out", name, formats=["candidates"])
    evaluation = evaluate(training.dataset.subset(range(5)), tmp_path / "out")
    report.write_evaluation_report(evaluation, tmp_path / "evaluation.html")
    page = visit(tmp_path / "evaluation.html")
    assert drawn_figures(page) == 2 + 3 * 8
    assert f"{evaluation.summary['dice']:.3f}" in page.inner_text("#structures tfoot")
    for name in evaluation.truth.structures.values():
        mean = page.locator("#structures tbody tr", has_text=name).locator("td").nth(3).inner_text()
        assert f"mean {mean} mm" in page.inner_text(f"#painted h4:has-text('{name}')")
    assert page.locator("#roc .chart").last.locator(".series").count() == len(training.dataset.landmark_names)
    unpredicted = page.locator("#worst figure").first.inner_text()
    assert training.dataset.cases[4].name in unpredicted
    assert "not found" in unpredicted


def test_a_capped_colour_scale_is_marked_and_a_formless_structure_has_no_map(tmp_path, visit):
    ball = ball_prediction(np.eye(3), landmarks=Landmarks.from_dict({}), probabilities=[], radii=[])
    grid, scar = ball.image.grid, within(ball.image.grid, 4, -BALL) * np.uint8(1)
    labels = LabelMap(ball.labels.array + scar, grid, names={1: "scar", 3: "ball"})
    structures = {
        "scar": ball_structure(1, 4, -BALL, corresponds=False),
        "ball": ball_structure(3, 7, mesh=sphere(7, 4, BALL)),
    }
    save_prediction(replace(ball, labels=labels, structures=structures), tmp_path / "out", "a", (), False)
    labels.array[16:34, 18:20, 36:38] = 3  # a spike that the prediction lacks
    write_labels(labels, tmp_path / "truth/labels/a.seg.nrrd")
    report.write_evaluation_report(evaluate(tmp_path / "truth", tmp_path / "out"), tmp_path / "evaluation.html")
    page = visit(tmp_path / "evaluation.html")
    drawn_figures(page)
    assert page.locator("#painted figure").count() == 1 and "no mean shape: scar" in page.inner_text("#structures")
    top, largest = map(float, re.search(r"≥ (\S+) mm \(up to (\S+)\)", page.inner_text(".ramp")).groups())
    assert largest > top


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
    assert page.locator(".chart:has(.series)").count() == 3 * 3


def test_comparison_report(tmp_path, visit):
    shapes, groups = constellations(16), ["<b>ill</b>", "well"] * 8
    shapes[::2, 5] += 4
    analyse_shapes(write_study(tmp_path / "data", shapes, state=groups), tmp_path / "out", compare=["state", "size"])
    page = visit(tmp_path / "out/report.html")
    assert drawn_figures(page) == 1 + 2 * 3
    assert page.locator("#tests tbody tr").count() == 2
    by_state = page.locator(".comparison").first
    assert "<b>ill</b> (8)" in by_state.inner_text() and "p5" in by_state.inner_text()
    assert by_state.locator("circle").count() == 3 * 16
    picture = by_state.locator("canvas").first
    picture.evaluate("canvas => (window.before = canvas.toDataURL())")
    by_state.locator("input[type=range]").fill("5")
    page.wait_for_timeout(300)
    assert picture.evaluate("canvas => canvas.toDataURL() !== window.before")
