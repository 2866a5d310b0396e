"""One self-contained HTML file from a template."""

import base64
import hashlib
import math
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from anatomark.io.atomic import atomic_path

if TYPE_CHECKING:
    from jinja2 import Environment

# Told apart with the common kinds of colour blindness, and on grey scans as well as on white.
COLOURS = ("#f0a30a", "#3fa7e6", "#17b890", "#e377b8", "#e8622c", "#8f84f2", "#b5bd22", "#b08968")
_SCRIPTS = (
    *("dom.js", "tables.js", "slices.js", "surface.js", "figures.js", "means.js"),
    *("stacks.js", "planes.js", "viewer.js", "decisions.js", "cases.js"),
)


def render(template: str, **values: Any) -> Iterator[str]:
    """The page in pieces, so that a long one is never whole in memory."""
    return _environment().get_template(template).generate(**values)


def write_page(path: str | Path, template: str, **values: Any) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(render(template, **values))


def plain(values: Any) -> Any:
    """A number or an array as JSON takes it: to a millionth, and None for what is not finite."""
    values = np.asarray(values, float)
    return np.where(np.isfinite(values), values.round(6), np.array(None)).tolist()


def figure(value: float | None, digits: int = 3) -> str:
    """A measure for reading, with at least this many significant digits.

    >>> figure(1234.56), figure(0.012345), figure(None)
    ('1,235', '0.0123', '')
    """
    if value is None or not math.isfinite(value):
        return ""
    decimals = digits - 1 - int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    assets = files(__package__) / "assets"
    script = "\n".join((assets / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"figure": figure, "plain": plain}
    environment.globals |= {
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": (assets / "report.css").read_text(encoding="utf-8"),
        "colours": COLOURS,
    }
    return environment
