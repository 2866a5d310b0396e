"""The prediction report: every case in a table, the doubtful ones first, and the chosen one in pictures."""

import html
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Any

from anatomark.report.page import render, write_page
from anatomark.report.panel import case_panel
from anatomark.report.surfaces import pack_mesh, unpack_mesh

if TYPE_CHECKING:
    from anatomark.model.prediction import Prediction

MOST_PICTURED = 1000
_VERTICES_A_PAGE = 1_200_000
_PANELS_IN_MEMORY = 2**22  # bytes


@dataclass(frozen=True)
class _Row:
    """A case's line in the table. Its panel waits at `offset` in a temporary file."""

    case: str
    doubts: tuple[str, ...]
    quality: float | None
    volume: float | None
    found: int
    landmarks: int
    radius: float | None
    offset: int

    @classmethod
    def of(cls, panel: dict[str, Any], offset: int) -> "_Row":
        structures = [structure for structure in panel["structures"] if structure["quality"] is not None]
        radii = [landmark["radius"] or 0.0 for landmark in panel["landmarks"] if landmark["position"]]
        quality = min((structure["quality"] or 0.0 for structure in panel["structures"]), default=None)
        volume = sum(structure["volume"] or 0.0 for structure in structures) if structures else None
        counts = len(radii), len(panel["landmarks"])
        return cls(panel["case"], tuple(panel["doubts"]), quality, volume, *counts, max(radii, default=None), offset)

    @property
    def urgency(self) -> tuple[Any, ...]:
        """Sorts the most doubtful case first."""
        nothing_found = self.volume is None and not self.found
        return not self.doubts, not nothing_found, -len(self.doubts), self.quality or 0, -(self.radius or 0), self.case


def write_prediction_report(out: Path, panels: Iterable[dict[str, Any]], failures: Mapping[str, str]) -> None:
    """Write `out`/report.html from each case's `case_panel`, and {case: reason} for the scans that failed.

    `panels` is read once, a case at a time. Beyond 1,000 cases, the least doubtful are listed without pictures.
    """
    Path(out).mkdir(parents=True, exist_ok=True)
    with _contents(panels, str(out)) as contents:
        write_page(Path(out) / "report.html", "prediction.html", failures=failures, alone=False, **contents)


def prediction_html(prediction: "Prediction") -> str:
    """One case's viewer for a notebook, in a frame that keeps its script and style from the page around it."""
    with _contents([case_panel(prediction, "Prediction")], None) as contents:
        page = html.escape("".join(render("prediction.html", failures={}, alone=True, **contents)))
    style = "width:100%;height:600px;border:0"
    return f'<iframe title="Prediction" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


@contextmanager
def _contents(panels: Iterable[dict[str, Any]], folder: str | None) -> Iterator[dict[str, Any]]:
    with SpooledTemporaryFile(_PANELS_IN_MEMORY, dir=folder) as spool:
        rows = []
        for panel in panels:
            rows.append(_Row.of(panel, spool.tell()))
            spool.write(json.dumps(panel).encode() + b"\n")
        rows.sort(key=lambda row: row.urgency)
        pictured, faces = rows[:MOST_PICTURED], dict[str, int]()
        compact = (_compact(spool, row, _VERTICES_A_PAGE // len(pictured), faces) for row in pictured)
        yield {"rows": rows, "pictured": len(pictured), "panels": compact, "faces": faces}


def _compact(spool: IO[bytes], row: _Row, vertices: int, faces: dict[str, int]) -> dict[str, Any]:
    """A panel with at most about this many `vertices`, whose faces are replaced by their number in `faces`."""
    spool.seek(row.offset)
    panel = json.loads(spool.readline())
    for structure in panel["structures"]:
        if structure["mesh"]:
            structure["mesh"] = mesh = pack_mesh(unpack_mesh(structure["mesh"]), vertices // len(panel["structures"]))
            mesh["faces"] = faces.setdefault(mesh["faces"], len(faces))
    return panel
