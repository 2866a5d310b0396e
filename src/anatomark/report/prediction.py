"""The prediction report: every case in a table, the doubtful ones first, and the chosen one in pictures."""

import hashlib
import html
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anatomark.io.atomic import atomic_path
from anatomark.io.tables import as_text
from anatomark.report.page import render, write_page
from anatomark.report.panel import case_panel
from anatomark.report.released import upgraded
from anatomark.results.folder import PICTURES, Described
from anatomark.results.review import Review, read_review, table_name

if TYPE_CHECKING:
    from anatomark.model.prediction import Prediction

_DIGITS = 24  # of the digest that names a file of pictures


def write_prediction_report(out: Path, panels: Iterable[dict[str, Any]], failures: Mapping[str, str]) -> None:
    """Write `out`/report.html from each case's `case_panel`, and {case: reason} for the scans that failed.

    `panels` is read once, a case at a time. The pictures go in `out`/report-pictures, and the decisions come from
    `out`/review.csv if it is there.
    """
    out = Path(out)
    write_prediction_page(out / "report.html", out, panels, failures, read_review(out))


def write_prediction_page(
    path: Path, out: Path, panels: Iterable[dict[str, Any]], failures: Mapping[str, str], review: Review
) -> None:
    """Write to `path` the page that will lie in the folder `out`, and leave only its own pictures there."""
    rows = []
    for panel in map(upgraded, panels):
        if not isinstance(panel["pictures"], str):
            panel, pictures = _split(panel)
            if not (out / panel["pictures"]).exists():
                with atomic_path(out / panel["pictures"]) as partial:
                    partial.write_bytes(pictures)
        rows.append(panel)
    write_page(path, "prediction.html", **_contents(rows, failures, review), alone=False)
    for unused in {*(out / PICTURES).glob("[0-9a-f]" * _DIGITS + ".js")} - {out / row["pictures"] for row in rows}:
        unused.unlink()


def describe(prediction: "Prediction", case: str) -> Described:
    """A case's panel as a folder of results keeps it."""
    return _split(case_panel(prediction, case))


def prediction_html(prediction: "Prediction") -> str:
    """One case's viewer for a notebook, in a frame that keeps its script and style from the page around it."""
    contents = _contents([case_panel(prediction, "Prediction")], {}, Review())
    page = html.escape("".join(render("prediction.html", **contents, alone=True)))
    style = "width:100%;height:640px;border:0"
    return f'<iframe title="Prediction" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _split(panel: dict[str, Any]) -> Described:
    """The pictures become a script, the only kind of file whose data a page on disk may read. Its name is its digest,
    so that neither a browser's cache nor a stopped run can show the pictures of another result.
    """
    script = f"receivePictures({json.dumps(panel['pictures'], separators=(',', ':'), allow_nan=False)})".encode()
    name = f"{PICTURES}/{hashlib.sha256(script).hexdigest()[:_DIGITS]}.js"
    return Described(panel | {"pictures": name}, script)


def _contents(rows: list[dict[str, Any]], failures: Mapping[str, str], review: Review) -> dict[str, Any]:
    rows = sorted(rows, key=_urgency)
    # `cell` is the case's name as review.csv must have it.
    cases = [
        {
            "name": row["case"],
            "cell": as_text(table_name(row["case"])),
            **{key: row[key] for key in ("reasons", "corrected", "pictures")},
        }
        for row in rows
    ]
    decisions = [[as_text(name), decision] for name, decision in review.decisions.items()]
    return {"rows": rows, "failures": failures, "data": {"cases": cases, "decisions": decisions}}


def _urgency(row: dict[str, Any]) -> tuple[Any, ...]:
    """Sorts the most doubtful case first."""
    doubts, found = len(row["reasons"]), row["volume"] is not None or row["placed"] > 0
    quality = 1 if row["quality"] is None else row["quality"]
    return not doubts, found, -doubts, quality, -(row["radius"] or 0), row["case"]
