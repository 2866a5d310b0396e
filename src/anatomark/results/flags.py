"""The table that says of every case whether a person should look at it, and why."""

from collections.abc import Sequence

from anatomark.io.tables import table_text
from anatomark.model.doubts import Doubt

FLAGS = "flags.csv"

_MEASURES = {
    "anatomy not found": "chance of the anatomy",
    "unfamiliar scan": "chance of the anatomy",
    "anatomy twice": "second location's share of the first's strength",
    "ambiguous pose": "second pose's share of the first's merit",
    "fragment": "missing share",
    "landmark at a break": "distance in mm",
    "improbable landmark": "probability",
    "vague landmark": "radius in mm",
    "suspect landmark": "deviations worse than usual",
    "structure not found": "quality",
    "low quality": "quality",
}


def case_flags(case: str, doubts: Sequence[str], corrected: bool = False, *, status: str | None = None) -> bytes:
    """The table with this case's row alone. The `status` is by default whether there are `doubts`."""
    reasons = "; ".join(f"{doubt} ({limit})" if (limit := crossed_limit(doubt)) else doubt for doubt in doubts)
    row = case, ("check" if doubts else "no flag") if status is None else status, reasons, corrected
    return table_text(("case", "status", "reasons", "corrected"), [row]).encode(errors="backslashreplace")


def crossed_limit(doubt: str) -> str:
    """A doubt's measure beside its threshold, with enough digits to tell them apart.

    >>> crossed_limit(Doubt.of("low quality", 0.79996, 0.8, structure="liver"))
    'quality 0.79996, below the threshold of 0.8'
    """
    if not isinstance(doubt, Doubt) or doubt.value is None:
        return ""
    digits = next((n for n in range(3, 8) if f"{doubt.value:.{n}g}" != f"{doubt.threshold:.{n}g}"), 3)
    side = "below" if doubt.value < doubt.threshold else "above"
    measure = _MEASURES.get(doubt.kind, "measure")
    return f"{measure} {doubt.value:.{digits}g}, {side} the threshold of {doubt.threshold:.{digits}g}"
