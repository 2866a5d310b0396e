"""The panels that release 0.1.0 kept in a folder of results. They have three fixed slices of each subject."""

from typing import Any

from anatomark.report.panel import panel_of


def upgraded(panel: dict[str, Any]) -> dict[str, Any]:
    """A stored panel in today's form. Without `stacks`, the viewer shows the `fixed` pictures."""
    if "pictures" in panel:
        return panel
    unchanged = {"corresponds": True, "corrected": False}
    pictures = {
        "shape": panel["shape"],
        "spacing": panel["spacing"],
        "fixed": {"overview": panel["overview"], "closeUps": panel["closeUps"]},
        "structures": [each | unchanged | {"found": bool(each["mesh"])} for each in panel["structures"]],
        "landmarks": [each | unchanged for each in panel["landmarks"]],
    }
    return panel_of(panel["case"], [{"text": doubt} for doubt in panel["doubts"]], pictures)
