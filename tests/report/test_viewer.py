"""The prediction report as a browser shows it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from ball_scans import BALL, ball_prediction, ball_structure, sphere, storage_orders, within
from pages import MARKUP, cases, drawing, settled
from scipy.spatial.transform import Rotation

from anatomark import report
from anatomark.geometry import LabelMap, Landmarks, MultiChannel, Volume
from anatomark.model.doubts import Doubt
from anatomark.report import panel as panels
from anatomark.results.review import read_review

DOUBTS = (
    Doubt.of("improbable landmark", 0.4, 0.7, landmark="far"),
    Doubt.of("low quality", 0.9, 0.93, structure="ball"),
)
# The box, in shares of a canvas, of the opaque pixels of one kind.
PIXELS = """(canvas, kind) => {
  const { width, height } = canvas, copy = new OffscreenCanvas(width, height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const data = copy.getImageData(0, 0, width, height).data;
  const picks = { bright: (r) => r > 128, ball: (r, b) => r > 60 && b < r / 3, bone: (r, b) => r > b + 8 }[kind];
  let [left, top, right, bottom] = [width, height, 0, 0];
  for (let n = 0; n < width * height; n++) {
    if (data[4 * n + 3] < 255 || !picks(data[4 * n], data[4 * n + 2])) continue;
    const x = n % width, y = Math.floor(n / width);
    left = Math.min(left, x), top = Math.min(top, y), right = Math.max(right, x + 1), bottom = y + 1;
  }
  return right ? [left / width, top / height, right / width, bottom / height] : null;
}"""
# The boxes, in mm from the middle of a view, of its bright pixels, its contours and its chosen mark.
MEASURE = """view => {
  const frame = view.getBoundingClientRect(), side = view.querySelector("svg").viewBox.baseVal.width;
  const mm = (box) => box.map((at, n) => ((at - [frame.x, frame.y][n % 2]) / frame.width - 0.5) * side);
  const boxes = (selector) => [...view.querySelectorAll(selector)].map((node) => node.getBoundingClientRect())
    .map(({ left, top, right, bottom }) => mm([left, top, right, bottom]));
  const canvas = view.querySelector("canvas"), { x, y, width, height } = canvas.getBoundingClientRect();
  const bright = (PIXELS)(canvas, "bright")?.map((share, n) => (n % 2 ? y + share * height : x + share * width));
  const [contours, circles] = [".contour", ".chosen circle.line"].map(boxes);
  return { side, bright: bright ? mm(bright) : null, contours, circles };
}""".replace("PIXELS", PIXELS)


@pytest.fixture
def show(tmp_path, visit):
    """Opens the report of predictions by name."""

    def show(predictions, failures=None, **options):
        described = (report.case_panel(each, name, **options) for name, each in predictions.items())
        report.write_prediction_report(tmp_path, (json.loads(json.dumps(each)) for each in described), failures or {})
        return settled(visit(tmp_path / "report.html"))

    return show


@pytest.fixture(scope="module")
def batch():
    ball = ball_prediction()
    rows = {"case 10": (0, 900), "case 9": (1, 10_000), "case 2": (2, 80), "case 1": (0, 7)}
    return {
        name: replace(ball, doubts=DOUBTS[:doubts], structures={"ball": ball_structure(3, 7, volume=volume)})
        for name, (doubts, volume) in rows.items()
    }


def look_at(page, subject):
    page.dispatch_event(f"[data-subject='{subject}']", "click")


def measured(page):
    return page.locator(".plane").evaluate_all(f"views => views.map({MEASURE})")


def slices(page):
    return [int(title.split()[1].split("/")[0]) for title in page.locator(".plane .corner").all_text_contents()]


def painted(page, what="ball"):
    """The centre and the size of what the 3D view shows."""
    drawing(canvas := page.locator(".solid canvas"))
    box = np.reshape(canvas.evaluate(PIXELS, what), (2, 2))
    return box.mean(axis=0), np.ptp(box, axis=0)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)
    return page.inner_text("#viewer h2")


def test_slices_are_anatomical_and_true_to_scale_however_the_scan_is_stored(show):
    turn = Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix()
    stored = {f"stored {n}": ball_prediction(steps) for n, steps in enumerate(storage_orders()[1:6:2])}
    page = show(stored | {"turned": ball_prediction(storage_orders()[-1], axes=turn)})
    look_at(page, "scan")
    for name in cases(page):
        x, y, z = BALL @ turn if name == "turned" else BALL
        for view, expected in zip(measured(page), [(x, y), (x, -z), (y, -z)], strict=True):
            for box in (view["bright"], *view["contours"]):
                assert np.reshape(box, (2, 2)).mean(axis=0) == pytest.approx(expected, abs=0.8)
                assert np.ptp(np.reshape(box, (2, 2)), axis=0) == pytest.approx([14, 14], abs=1.6)
            assert len(view["contours"]) == 1
        assert "".join(page.locator(".letter").all_text_contents()) == ("" if name == "turned" else "RLAPRLSIAPSI")
        press(page, "ArrowDown")


def test_every_slice_of_a_structure_is_reached_by_wheel_slider_and_keys(show):
    prediction = ball_prediction()
    page = show({"a": prediction})
    look_at(page, "structure ball")
    sweep = f"""view => {{
      const slider = view.querySelector("input"), widths = [];
      for (let n = 1; n <= slider.max; n++) {{
        slider.value = n;
        slider.dispatchEvent(new Event("input"));
        const [box] = ({MEASURE})(view).contours;
        widths.push(box ? box[2] - box[0] : 0);
      }}
      return widths;
    }}"""
    inside = prediction.labels.array > 0
    for view, (normal, right) in zip(page.locator(".plane").all(), [(2, 0), (1, 0), (0, 1)], strict=True):
        widths = np.array(view.evaluate(sweep))
        wanted = np.moveaxis(inside, (normal, right), (0, 1)).any(axis=2).sum(axis=1)
        assert widths[0] == widths[-1] == 0
        assert widths[widths > 0] == pytest.approx(wanted[wanted > 0], abs=0.01)

    look_at(page, "structure ball")
    start = np.array(slices(page))
    page.locator(".plane").nth(1).hover()
    page.mouse.wheel(0, -100)
    page.wait_for_selector(f".corner:has-text('Coronal {start[1] + 1}/')")
    press(page, "ArrowRight")
    page.locator(".plane").nth(2).focus()
    press(page, "ArrowDown", "ArrowLeft")
    assert (slices(page) - start).tolist() == [0, 2, -2]
    page.locator(".plane").first.click(position={"x": 2, "y": 2})
    assert slices(page) == [start[0], 1, 1]
    press(page, "Home", "f")
    assert slices(page)[0] == 1 and page.locator(".view:visible").count() == 1


def test_contours_window_and_channel_switch_and_stay_from_case_to_case(show):
    ball = ball_prediction()
    smaller = within(ball.image.grid, 3) * np.float32(5e4)
    scan = replace(ball, image=MultiChannel(ball.image.array, ball.image.grid, further=(smaller,)))
    page = show({"a": scan, "b": scan})

    def axial():
        view = measured(page)[0]
        return view["bright"] and round(view["bright"][2] - view["bright"][0]), len(view["contours"])

    assert axial() == (14, 1)
    assert page.locator(".tools output").all_text_contents() == ["50.0", "100"]
    assert press(page, "c", "n", "ArrowDown") == "b" and axial() == (6, 0)
    page.check("#contours")
    page.select_option("#channel", index=0)
    page.fill("#level", "0.6")
    assert axial() == (None, 1) and page.locator(".tools output").first.inner_text() == "110"
    page.click("text=Usual window")
    assert axial() == (14, 1)


def test_contours_follow_the_masks_with_cavities_and_overlaps_and_stay_open_at_the_edge(show):
    ball = ball_prediction(np.eye(3))
    grid = ball.image.grid
    organ, core = within(grid, 7) & ~within(grid, 1.5), within(grid, 3, BALL + np.array([4, 0, 0]))
    wall = (grid.points()[:, 0] < 1).reshape(grid.shape)
    labels = LabelMap(np.select([core, organ, wall], [300, 3, 7]).astype(np.uint16), grid, covered={3: organ})
    others = {"core": ball_structure(300, 3, corresponds=False), "wall": ball_structure(7, 1)}
    page = show({"a": replace(ball, labels=labels, structures=ball.structures | others)})
    look_at(page, "structure ball")
    paths = page.locator(".plane").first.locator(".contour")
    sizes = [np.ptp(np.reshape(box, (2, 2)), axis=0) for box in measured(page)[0]["contours"]]
    lengths = paths.evaluate_all("paths => paths.map((path) => path.getTotalLength())")
    (wall_size, _), (core_size, _), (organ_size, organ_length) = sorted(zip(map(tuple, sizes), lengths, strict=True))
    assert wall_size[0] == 0 and wall_size[1] > 14
    assert core_size == pytest.approx((6, 6), abs=0.01) and organ_size == pytest.approx((14, 14), abs=0.01)
    assert organ_length == pytest.approx(2 * np.pi * (7 + 1.1), rel=0.08)  # the cavity too, and no bite for the core
    assert "no fixed form" in page.inner_text("[data-subject='structure core']")
    assert "Sum of volumes" in page.inner_text("#cases thead")


def test_a_small_structure_in_a_large_scan_keeps_every_slice(show, monkeypatch):
    monkeypatch.setattr(panels, "_FOUND_VOXELS", 500)
    monkeypatch.setattr(panels, "_SCAN_VOXELS", 500)
    page = show({"a": ball_prediction()})
    coarse = int(page.locator(".plane input").nth(1).get_attribute("max"))
    assert "1 in 3" in page.locator(".corner").nth(1).inner_text()
    look_at(page, "structure ball")
    assert "1 in" not in page.inner_text(".views") and coarse < 14 < int(
        page.locator(".plane input").nth(1).get_attribute("max")
    )


def test_a_reason_leads_to_its_subject_and_says_its_threshold(show, batch):
    page = show(batch)
    assert page.locator(".reasons small").all_text_contents() == [
        "probability 0.4, below the threshold of 0.7",
        "quality 0.9, below the threshold of 0.93",
    ]
    page.click(".reasons >> text=ball")
    assert page.get_attribute("#subjects .chosen", "data-subject") == "structure ball"
    page.click(".reasons >> text=far")
    page.click("#cases tbody tr:last-child")
    assert settled(page).get_attribute("#subjects .chosen", "data-subject") == "landmark far"
    for view in measured(page):
        assert view["circles"] == [pytest.approx([-3, -3, 3, 3], abs=0.05)]


def test_the_3d_view_centres_on_the_chosen_row_and_zooms_moves_and_resets(show):
    page = show({"a": ball_prediction()})
    assert painted(page)[0] == pytest.approx([0.5, 0.5], abs=0.02)
    look_at(page, "scan")
    assert np.abs(painted(page)[0] - 0.5).max() > 0.1
    look_at(page, "structure ball")
    canvas = page.locator(".solid canvas")
    centre, size = painted(page)
    assert centre == pytest.approx([0.5, 0.5], abs=0.02) and 0.8 < size[0] < 1
    usual = drawing(canvas)
    canvas.hover()
    page.mouse.wheel(0, 300)
    page.wait_for_timeout(50)
    assert painted(page)[0] == pytest.approx(centre, abs=0.02) and painted(page)[1][0] < 0.7 * size[0]
    page.keyboard.down("Shift")
    canvas.drag_to(canvas, source_position={"x": 60, "y": 80}, target_position={"x": 100, "y": 80})
    page.keyboard.up("Shift")
    assert painted(page)[0] - centre == pytest.approx([40 / canvas.bounding_box()["width"], 0], abs=0.02)
    moved = drawing(canvas)
    canvas.drag_to(canvas, source_position={"x": 60, "y": 80}, target_position={"x": 150, "y": 100})
    assert drawing(canvas) != moved
    page.click(".reset")
    assert drawing(canvas) == usual


@pytest.mark.parametrize("given", [None, 3.5])
def test_landmarks_lie_on_the_specimens_surface(show, given):
    points = Landmarks.from_dict({str(n): BALL + 7 * way for n, way in enumerate(np.r_[np.eye(3), -np.eye(3)])})
    ball = ball_prediction(landmarks=points, probabilities=np.ones(6), radii=np.ones(6), labels=None, structures={})
    page = show({"a": ball}, specimen=given and sphere(given, centre=BALL))
    centre, size = painted(page, "bone")
    reach = 7 if given else measured(page)[0]["side"] / 2
    assert centre == pytest.approx([0.5, 0.5], abs=0.04)
    assert size * reach / 0.94 == pytest.approx([given or 7] * 2, abs=0.8)


def test_the_table_sorts_filters_and_follows_the_keyboard(show, batch):
    page = show(batch, {"broken": "it is cut short"})
    assert cases(page)[:2] == ["case 2", "case 9"] and page.inner_text("#viewer h2") == "case 2"
    page.click("#cases th:has-text('Volume') button")
    press(page, "Enter")
    assert cases(page) == ["case 9", "case 10", "case 2", "case 1"] and press(page, "ArrowUp") == "case 10"
    page.click("#cases th:has-text('Case')")
    assert cases(page) == ["case 1", "case 2", "case 9", "case 10"]
    for text, wanted in {
        "  E  1 ": ["case 1", "case 10"],
        "low quality": ["case 2"],
        "failed": [],
        "nothing": [],
        "Check": ["case 2", "case 9"],
    }.items():
        page.fill("#filter", text)
        assert cases(page) == wanted
        assert page.is_visible("#unmatched") == (text == "nothing")
        assert page.is_visible(".failures li") == (text == "failed")
    press(page, *["Tab"] * (page.locator("#cases th").count() + 1))
    assert page.inner_text(":focus .name") == "case 2"
    assert page.locator(":focus").evaluate("row => getComputedStyle(row).outlineStyle") == "solid"
    assert press(page, "ArrowDown", "ArrowDown") == "case 9"


def test_decisions_take_one_key_last_over_a_reload_and_are_saved(show, batch, tmp_path, visit):
    names = ['=1+1, "é"', "b", "c", "d"]
    predictions = dict.fromkeys(names, batch["case 1"])
    (tmp_path / "review.csv").write_text("case,decision\nd,rejected\nelsewhere,accepted\n")
    page = show(predictions)

    def statuses():
        return page.locator("#cases .tag").all_text_contents()

    assert press(page, "r", "a", "a", "ArrowUp", "u") == "c"
    page.type("#filter", "r")
    page.reload()
    assert statuses() == ["rejected", "accepted", "no flag", "rejected"]
    assert page.inner_text("#decided") == "1 accepted · 2 rejected"
    other_tab = visit(tmp_path / "report.html")
    assert other_tab.inner_text("#decided") == page.inner_text("#decided")
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "review.csv"
    download.value.save_as(tmp_path / "review.csv")
    wanted = {names[0]: "rejected", "b": "accepted", "d": "rejected", "elsewhere": "accepted"}
    assert read_review(tmp_path).decisions == wanted and "\n\"'=1+1" in (tmp_path / "review.csv").read_text("utf-8")

    # An edited file and a changed result both outrank what the browser remembers.
    (tmp_path / "review.csv").write_text("case,decision\nb,rejected\n")
    page = show(predictions | {names[0]: batch["case 2"]})
    assert statuses() == ["check", "rejected", "no flag", "no flag"]


def test_over_a_thousand_cases_all_have_pictures_and_no_column_is_cut(batch, tmp_path, visit):
    wide = replace(batch["case 2"], structures={"a": ball_structure(3, 7, volume=12e6), "b": ball_structure(4, 1)})
    panel, pictures = report.describe(wide, "")
    (tmp_path / panel["pictures"]).parent.mkdir()
    (tmp_path / panel["pictures"]).write_bytes(pictures)
    names = [f"{'1.2.840.113619.2.55.3.' * 2 * (n == 3)}case_{n:04}" for n in range(1200)]
    failures = {f"bad_{n}": "/a/long/path" * 9 for n in range(50)}
    report.write_prediction_report(tmp_path, (panel | {"case": name} for name in names), failures)
    assert (tmp_path / "report.html").stat().st_size < 2e6
    page = settled(visit(tmp_path / "report.html"))
    for selector in ("html", "aside", "aside .scroll", "#viewer", ".details .scroll"):
        assert page.locator(selector).evaluate("node => node.scrollWidth <= node.clientWidth"), selector
    assert page.locator(".views").bounding_box()["width"] > 450
    page.fill("#filter", "case_1199")
    assert settled(page).inner_text("#viewer h2") == "case_1199" and page.locator(".contour").count() == 3
    press(page, "Enter", "r")
    assert page.inner_text("#decided") == "0 accepted · 1 rejected"


def test_names_stay_text_in_a_report_and_a_notebook(show, tmp_path, visit):
    ball = ball_prediction()
    landmarks = replace(ball.landmarks, names=(MARKUP + "1", MARKUP + "2"))
    odd = replace(ball, landmarks=landmarks, structures={MARKUP: ball.structures["ball"]}, doubts=(MARKUP,))
    page = show({MARKUP: odd}, {MARKUP + "\udce9": MARKUP})
    (tmp_path / "notebook.html").write_text('<meta charset="utf-8">' + report.prediction_html(odd), encoding="utf-8")
    assert cases(page) == [MARKUP]
    for shown in (page, visit(tmp_path / "notebook.html").frame_locator("iframe")):
        assert shown.locator("#subjects").inner_text().count(MARKUP) == 3
        assert shown.locator(".x").count() == 0 and shown.locator(".contour").count() == 3


def test_reports_with_nothing_found_nothing_predicted_or_no_pictures(show, batch, tmp_path, visit):
    ball = ball_prediction()
    empty = replace(
        ball,
        image=Volume(np.full(ball.image.grid.shape, np.nan), ball.image.grid),
        labels=LabelMap(ball.labels.array * 0, ball.image.grid),
        landmarks=Landmarks.from_dict(dict.fromkeys(ball.landmarks.names)),
        radii=np.full(2, np.nan),
        structures={"ball": ball_structure(3, 7, mesh=None, quality=np.nan, volume=np.nan, area=np.nan)},
        doubts=(Doubt.of("anatomy not found", 0.1, 0.5),),
    )
    page = show(batch | {"other": empty})
    assert page.inner_text("#viewer h2") == "other" and page.inner_text("#subjects").count("missing") == 2
    shutil.rmtree(tmp_path / "report-pictures")
    visit.expected.append("ERR_FILE_NOT_FOUND")
    assert press(page, "ArrowDown") == "case 2" and "pictures are missing" in page.inner_text("#viewer")
    report.write_prediction_report(tmp_path, [], {"a": "damaged"})
    assert "No scan" in visit(tmp_path / "report.html").inner_text("#viewer")
