"""Reports: HTML pages that open offline and make no network request."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anatomark.report.panel import case_panel
from anatomark.report.prediction import describe, prediction_html, write_prediction_page, write_prediction_report

if TYPE_CHECKING:
    from anatomark.report.evaluation import write_evaluation_report
    from anatomark.report.training import write_training_report

__all__ = [
    "case_panel",
    "describe",
    "prediction_html",
    "write_evaluation_report",
    "write_prediction_page",
    "write_prediction_report",
    "write_training_report",
]

# Imported on first use, so that predicting does not load the code that trains and evaluates.
_HOMES = {"write_evaluation_report": "evaluation", "write_training_report": "training"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
