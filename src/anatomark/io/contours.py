"""Between closed polygons and the pixels of a plane. Points (n, 2) are in pixels, as indices [i, j]."""

from collections.abc import Iterator, Sequence

import numpy as np

_ON_CENTRE = 0.01  # pixels
_HOLE = 0.9  # of its area inside larger contours


def fill(polygons: Sequence[np.ndarray], shape: tuple[int, ...], *, exclusive: bool = False) -> np.ndarray:
    """The pixels whose centres the `polygons` enclose.

    One inside another is a hole, and one inside that an island. Two that merely overlap are joined, unless `exclusive`.
    """
    plane = np.zeros(shape, bool)
    for polygon in sorted({polygon.tobytes(): polygon for polygon in polygons}.values(), key=_area, reverse=True):
        low = np.clip(np.floor(polygon.min(axis=0)), 0, shape).astype(int)
        high = np.clip(np.ceil(polygon.max(axis=0)) + 1, low, shape).astype(int)
        region, polygon = plane[low[0] : high[0], low[1] : high[1]], polygon - low
        inside = _inside(polygon, region.shape)
        if exclusive or np.count_nonzero(inside & region) > _HOLE * np.count_nonzero(inside):
            region ^= inside
        else:
            region |= inside
        # Some programs draw through the centres of the outermost pixels, which then belong to the structure.
        if np.abs(polygon - np.rint(polygon)).max() < _ON_CENTRE:
            points = _lattice_points(np.rint(polygon).astype(int))
            region[tuple(points[((points >= 0) & (points < region.shape)).all(axis=1)].T)] = True
    return plane


def trace(plane: np.ndarray) -> Iterator[np.ndarray]:
    """One polygon round each part of a boolean `plane`, half way between the pixels' centres.

    Each hole is joined to its part by a channel of no width, since many programs fill a separate inner contour.
    """
    from contourpy import contour_generator

    generator = contour_generator(z=np.pad(plane, 1).T.astype(float), fill_type="OuterOffset")
    for points, offsets in zip(*generator.filled(0.5, 2), strict=True):
        outline, *holes = (ring[:-1] - 1 for ring in np.split(points, offsets[1:-1]))  # type: ignore[arg-type,index]
        yield _without_straight_points(_with_channels(outline, holes) if holes else outline)


def _area(polygon: np.ndarray) -> float:
    (x, y), (next_x, next_y) = polygon.T, np.roll(polygon, -1, axis=0).T
    return abs(float(x @ next_y - y @ next_x)) / 2


def _runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each n, `lengths[n]` times over, and 0, 1, 2 and so on within each run."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]


def _inside(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """By the number of edges that cross each row before each pixel."""
    following = np.roll(polygon, -1, axis=0)
    rises = (following[:, 0] > polygon[:, 0])[:, None]  # one direction, so that the two sides of a channel cancel
    start, end = np.where(rises, polygon, following), np.where(rises, following, polygon)
    first, last = (np.clip(np.ceil(ends[:, 0]), 0, shape[0]).astype(int) for ends in (start, end))
    edges, steps = _runs(last - first)
    rows, start, end = first[edges] + steps, start[edges], end[edges]
    columns = start[:, 1] + (rows - start[:, 0]) / (end[:, 0] - start[:, 0]) * (end[:, 1] - start[:, 1])
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    np.bitwise_xor.at(crossings, (rows, np.clip(np.ceil(columns), 0, shape[1]).astype(int)), 1)
    return np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1].view(bool)


def _lattice_points(polygon: np.ndarray) -> np.ndarray:
    """The pixel centres on the edges of a polygon of whole numbers."""
    sides = np.roll(polygon, -1, axis=0) - polygon
    counts = np.maximum(np.gcd(*sides.T), 1)
    edges, steps = _runs(np.minimum(counts, 2**16))
    return polygon[edges] + steps[:, None] * (sides // counts[:, None])[edges]


def _with_channels(outline: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    from scipy.spatial import KDTree

    tree, detours = KDTree(outline), []
    for hole in holes:
        distances, nearest = tree.query(hole)
        start = int(distances.argmin())
        detours.append((int(nearest[start]), np.r_[hole[start:], hole[: start + 1], outline[[nearest[start]]]]))
    places = np.concatenate([np.full(len(detour), after + 1) for after, detour in detours])
    return np.insert(outline, places, np.concatenate([detour for _, detour in detours]), axis=0)


def _without_straight_points(polygon: np.ndarray) -> np.ndarray:
    before, after = polygon - np.roll(polygon, 1, axis=0), np.roll(polygon, -1, axis=0) - polygon
    return polygon[(before != after).any(axis=1)]
