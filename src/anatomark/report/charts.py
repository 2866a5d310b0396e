"""Charts, laid out for the `chart` macro to write as SVG."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

WIDTH, HEIGHT = 280, 170
_MOST_POINTS = 200

Curve = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Chart:
    """`lines` are {name: SVG points} and ticks are {text: place}, in a box of `WIDTH` by `HEIGHT`.

    `pooled` is a line for all the others together. `dots` are {group: {name: (x, y)}}.
    """

    x_title: str
    y_title: str
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    lines: dict[str, str]
    pooled: str | None
    dots: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)


def line_chart(
    curves: Mapping[str, Curve],
    x_title: str,
    y_title: str,
    *,
    right: float | None = None,
    top: float | None = None,
    left: float = 0.0,
    whole_x: bool = False,
    pooled: Curve | None = None,
) -> Chart:
    """Curves whose x does not fall. The axes end at `right` and `top`, by default just beyond the data."""
    x_ticks = _ticks(left, right or max(x.max(initial=0) for x, _ in curves.values()), whole_x)
    y_ticks = _ticks(0, top or max(y.max(initial=0) for _, y in curves.values()), False)

    def points(x: np.ndarray, y: np.ndarray) -> str:
        if x[-1] > x_ticks[-1]:
            inside = x <= x_ticks[-1]
            x, y = np.r_[x[inside], x_ticks[-1]], np.r_[y[inside], np.interp(x_ticks[-1], x, y)]
        kept = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
        places = zip(WIDTH * _share(x[kept], x_ticks), HEIGHT * (1 - _share(y[kept], y_ticks)), strict=True)
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in places)

    return Chart(
        x_title,
        y_title,
        *_tick_places(x_ticks, y_ticks),
        {name: points(*curve) for name, curve in curves.items()},
        points(*pooled) if pooled is not None and len(curves) > 1 else None,
    )


def scatter_chart(groups: Mapping[str, Mapping[str, np.ndarray]], x_title: str, y_title: str) -> Chart:
    """A dot at (x, y) for each name of each group."""
    every = np.array([place for places in groups.values() for place in places.values()])
    x_ticks, y_ticks = (_ticks(values.min(), values.max(), False) for values in every.T)
    dots = {
        group: {
            name: (round(WIDTH * _share(x, x_ticks), 1), round(HEIGHT * (1 - _share(y, y_ticks)), 1))
            for name, (x, y) in places.items()
        }
        for group, places in groups.items()
    }
    return Chart(x_title, y_title, *_tick_places(x_ticks, y_ticks), {}, None, dots)


def cumulative_chart(values: Mapping[str, np.ndarray], x_title: str, *, dice: bool = False) -> Chart | None:
    """The share of each name's values that are at most x, or for `dice` at least x. None if there are no values.

    NaN is no measurement, and is left out. Infinity is a failure, which keeps its curve below 100%.
    """
    known = {name: each[~np.isnan(each)] for name, each in values.items() if not np.isnan(each).all()}
    if not known:
        return None
    every = np.concatenate(list(known.values()))
    finite = every[np.isfinite(every)]
    # One wild error must not squeeze all the others against the axis.
    end = 1.0 if dice or not finite.any() else min(finite.max(), 2 * np.quantile(finite, 0.9) or finite.max())

    def curve(each: np.ndarray) -> Curve:
        steps = np.sort(each[np.isfinite(each)])
        shares = 100 * np.arange(len(steps) + 1).repeat(2) / len(each)
        return np.r_[0, steps.repeat(2), max(steps.max(initial=0), 2 * end)], 100 - shares if dice else shares

    return line_chart(
        {name: curve(each) for name, each in known.items()},
        x_title,
        "% at least this good" if dice else "% within",
        left=min(every.min(), 0.9) if dice else 0.0,
        right=float(end),
        top=100,
        pooled=curve(every),
    )


def _ticks(low: float, high: float, whole: bool) -> np.ndarray:
    """Up to seven round values that span the range."""
    rough = max((high - low if high > low else 1) / 5, 1 if whole else 0)
    steps = np.array([1, 2, 5, 10]) * 10.0 ** np.floor(np.log10(rough))
    step = steps[steps >= rough * (1 - 1e-9)][0]
    first = np.floor(low / step + 1e-9)
    return np.arange(first, max(np.ceil(high / step - 1e-9), first + 1) + 1) * step


def _tick_places(x_ticks: np.ndarray, y_ticks: np.ndarray) -> tuple[dict[str, float], dict[str, float]]:
    return (
        {f"{tick + 0:g}": round(WIDTH * _share(tick, x_ticks), 1) for tick in x_ticks},
        {f"{tick + 0:g}": round(HEIGHT * (1 - _share(tick, y_ticks)), 1) for tick in y_ticks},
    )


def _share(values: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    return np.clip((values - ticks[0]) / (ticks[-1] - ticks[0]), 0, 1)
