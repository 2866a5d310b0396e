"""Arrays as images inside a page."""

import base64
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from anatomark.geometry.intensity import percentiles


def window(values: np.ndarray, tissue: np.ndarray | None = None) -> tuple[float, float]:
    """The values to show as black and white. The range narrows around those of `tissue`, so that in a CT air and bone
    do not take all the contrast from an organ.
    """
    values = finite_sample(values)
    low, high = percentiles(np.sort(values), [0.5, 99.7]) if len(values) else (0.0, 1.0)
    if tissue is not None and len(tissue := finite_sample(tissue)):
        first, middle, third = percentiles(np.sort(tissue), [25, 50, 75])
        reach = max(7 * (third - first), 0.12 * (high - low)) if third > first else np.inf
        low, high = max(low, middle - reach), min(high, middle + reach)
    return float(low), float(high if high > low else low + 1)


def grey(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Bytes from black at `low` to white at `high`; NaN is black."""
    return np.fmin(np.fmax((values - low) * (255 / (high - low)), 0), 255).astype(np.uint8)


def sheet(tiles: np.ndarray, gap: int = 0) -> np.ndarray:
    """Byte `tiles` (rows, columns, height, width) as one image, with white gaps between them."""
    if gap:
        tiles = np.pad(tiles, [(0, 0), (0, 0), (0, gap), (0, gap)], constant_values=255)
    rows, columns, height, width = tiles.shape
    return tiles.swapaxes(1, 2).reshape(rows * height, -1)[: rows * height - gap, : columns * width - gap]


def jpeg(pixels: np.ndarray, quality: int = 80, *, optimise: bool = True) -> str:
    return _data_url(pixels, "jpeg", quality=quality, optimize=optimise)


def png(pixels: np.ndarray) -> str:
    return _data_url(pixels, "png")


def _data_url(pixels: np.ndarray, kind: str, **options: Any) -> str:
    Image.fromarray(pixels).save(encoded := BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def finite_sample(values: np.ndarray) -> np.ndarray:
    values = values.ravel()[:: values.size // 20_000 + 1]
    return values[np.isfinite(values)].astype(float)
