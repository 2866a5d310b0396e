"""Reports: single HTML files that open offline and make no network request."""

from anatomark.report.panel import case_panel
from anatomark.report.prediction import prediction_html, write_prediction_report

__all__ = ["case_panel", "prediction_html", "write_prediction_report"]
