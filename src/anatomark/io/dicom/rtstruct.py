"""Reading radiotherapy structure sets: closed contours as masks, and single points as landmarks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement

from anatomark.geometry import Grid
from anatomark.io import contours, limits
from anatomark.io.blame import reading
from anatomark.io.dicom.frames import items, number, numbers, read_header, text
from anatomark.io.dicom.references import Annotation
from anatomark.io.label_scheme import numbered_name
from anatomark.io.masks import Mask
from anatomark.io.scan_grids import SeriesGrid, nearest
from anatomark.io.segments import Segment
from anatomark.runtime.errors import AnatomarkError

_FLAT = 0.25  # of a slice's spacing, by which a contour may stray from its plane
_SAME_PLANE = 0.05  # likewise, between the contours of one plane
_REGULAR = 0.75  # share of its gaps that must be equal for a structure to have slices of its own
_COARSEST_PIXEL, _MOST_PIXELS = 1.0, 1024  # mm, and along a side, for contours without a scan


@dataclass(frozen=True, eq=False)
class _Roi:
    number: int
    name: str
    contours: list[pydicom.Dataset]

    def of_type(self, kind: str) -> list[pydicom.Dataset]:
        return [contour for contour in self.contours if re.match(kind, text(contour, "ContourGeometricType"))]

    @property
    def closed(self) -> list[pydicom.Dataset]:
        return self.of_type("(?!POINT|OPEN)")  # planning systems have types of their own

    @cached_property
    def polygons(self) -> list[np.ndarray]:
        return [points for points in map(_points, self.closed) if len(points)]


@dataclass(frozen=True, eq=False)
class _Drawing:
    """A file's structures, whose points are parsed only if a mask is asked for."""

    path: Path
    rois: list[_Roi]
    scan: Grid | None

    def mask(self, roi: _Roi) -> Mask:
        with reading(self.path):
            if self.scan is not None and (axis := _slice_axis(roi.polygons, self.scan)) is not None:
                if not self._reaches_scan:
                    raise AnatomarkError("its contours lie outside its scan", "check that the two belong together")
                return _rasterise(roi, self.scan, axis)
            if (axis := _slice_axis(roi.polygons, self._own_grid)) is None:
                raise AnatomarkError(f"the contours of {roi.name!r} are not parallel", "export it as a label map")
            return _rasterise(roi, self._own_grid, axis)

    @cached_property
    def _reaches_scan(self) -> bool:
        polygons = (polygon for roi in self.rois for polygon in roi.polygons)
        scan = self.scan
        touches = (scan is None or scan.contains(np.r_[points, [points.mean(axis=0)]]).any() for points in polygons)
        return any(touches) or not any(roi.polygons for roi in self.rois)

    @cached_property
    def _own_grid(self) -> Grid:
        """Along the contours' planes, for where there is no scan or its slices run another way."""
        polygons = [polygon for roi in self.rois for polygon in roi.polygons]
        if not polygons:
            return Grid((1, 1, 1), np.eye(4))
        widest = max(polygons, key=lambda points: float(np.ptp(points, axis=0).max()))
        rotation = np.linalg.svd(widest - widest.mean(axis=0), full_matrices=len(widest) < 3)[2].T
        local = np.concatenate(polygons) @ rotation
        finest = self.scan.spacing.min() / 2 if self.scan else np.median(np.linalg.norm(np.diff(local, axis=0), axis=1))
        pixel = max(min(_COARSEST_PIXEL, float(finest)), np.ptp(local, axis=0).max() / _MOST_PIXELS, 1e-6)
        gaps = np.diff(np.sort([points.mean(axis=0) @ rotation[:, 2] for points in polygons]))
        gaps = gaps[gaps > pixel * _FLAT]
        steps = np.array([pixel, pixel, np.median(gaps) if len(gaps) else pixel])
        low = local.min(axis=0) - steps * [0.5, 0.5, 0]
        limits.check_voxels(shape := tuple(np.rint((local.max(axis=0) - low) / steps).astype(int) + 1))
        return Grid.from_axes(shape, rotation * steps, rotation @ low)


def read_segments(path: Path, header: pydicom.Dataset, scan: Grid | None) -> list[Segment]:
    Annotation.of(path, header).check_scan(scan)
    rois = _structures(header)
    drawing = _Drawing(path, rois, scan)
    return [Segment(roi.name, roi.number, partial(drawing.mask, roi)) for roi in rois]


def has_structures(path: Path) -> bool:
    with reading(path):
        return bool(_structures(read_header(path)))


def read_points(path: Path) -> dict[str, np.ndarray]:
    """The position of each structure that is a point. Several points of one are numbered: "seed 1", "seed 2"."""
    found: dict[str, np.ndarray] = {}
    with reading(path):
        for roi in _rois(read_header(path)):
            points = [point for contour in roi.of_type("POINT") for point in _points(contour)]
            for n, point in enumerate(points, 1):
                if (name := roi.name if len(points) == 1 else f"{roi.name} {n}") in found:
                    raise AnatomarkError(f"two of its points are called {name!r}", "rename or remove one")
                found[name] = point
    return found


def _structures(header: pydicom.Dataset) -> list[_Roi]:
    """A planning system's templates leave many empty that nobody drew. In a prediction, an empty one is absent."""
    is_prediction = text(header, "Manufacturer") == "anatomark"
    return [roi for roi in _rois(header) if roi.closed or (is_prediction and not roi.contours)]


def _rois(header: pydicom.Dataset) -> Iterator[_Roi]:
    if text(header, "Modality") not in ("RTSTRUCT", ""):
        raise AnatomarkError("it is DICOM, but no structure set (RTSTRUCT)")
    raw = header.get_item("ROIContourSequence")  # pydicom takes what there is of a sequence that states its length
    if raw is None or (isinstance(raw, RawDataElement) and len(raw.value or b"") < raw.length):
        raise EOFError("its contours end early")
    drawn: dict[float, list[pydicom.Dataset]] = defaultdict(list)
    for roi in items(header, "ROIContourSequence"):
        drawn[number(roi, "ReferencedROINumber")] += items(roi, "ContourSequence")
    for roi in items(header, "StructureSetROISequence"):
        own = int(number(roi, "ROINumber"))
        yield _Roi(own, text(roi, "ROIName") or numbered_name(own), drawn[own])


def _points(contour: pydicom.Dataset) -> np.ndarray:
    """(n, 3). The text is parsed here at once, as pydicom would make an object of each of a million numbers."""
    raw = getattr(contour.get_item("ContourData"), "value", None)
    if isinstance(raw, bytes):
        values = np.array(raw.strip(b" \0").split(b"\\") if raw.strip(b" \0") else [], float)
    else:
        values = numbers(contour, "ContourData")
    if not np.isfinite(values).all() or len(values) < 3 * number(contour, "NumberOfContourPoints"):
        raise ValueError("a contour lacks points")
    return values.reshape(-1, 3)


def _slice_axis(polygons: list[np.ndarray], grid: Grid) -> int | None:
    """The axis of `grid` across which all `polygons` lie flat, if there is one."""
    depths = np.max([np.zeros(3), *(np.ptp(grid.to_index(points), axis=0) for points in polygons)], axis=0)
    return next((axis for axis in (2, 1, 0) if depths[axis] < _FLAT), None)


def _rasterise(roi: _Roi, grid: Grid, axis: int) -> Mask:
    polygons = [grid.to_index(points) for points in roi.polygons]
    if not polygons:
        return Mask.of(np.zeros((1, 1, 1), bool), grid)
    polygons.sort(key=lambda points: float(points[:, axis].mean()))
    heights = np.array([points[:, axis].mean() for points in polygons])
    plane_of = np.r_[0, np.cumsum(np.diff(heights) > _SAME_PLANE)]
    sources = _planes_by_slice(np.bincount(plane_of, heights) / np.bincount(plane_of), grid, axis)
    points, across = np.concatenate(polygons), [other for other in range(3) if other != axis]
    low = np.clip(np.floor(points.min(axis=0)), 0, grid.shape).astype(int)
    high = np.clip(np.ceil(points.max(axis=0)) + 1, low, grid.shape).astype(int)
    used = np.flatnonzero(sources >= 0)
    low[axis], high[axis] = (used[0], used[-1] + 1) if len(used) else (0, 0)
    array = np.zeros(high - low, bool, order="F")
    slices, exclusive = np.moveaxis(array, axis, 0), bool(roi.of_type("CLOSEDPLANAR_XOR"))
    for plane in np.unique(sources[used]):
        flat = [(polygons[n] - low)[:, across] for n in np.flatnonzero(plane_of == plane)]
        slices[np.flatnonzero(sources == plane) - low[axis]] = contours.fill(
            flat, slices.shape[1:], exclusive=exclusive
        )
    return Mask.of(array, grid, tuple(map(slice, low.tolist(), high.tolist())))


def _planes_by_slice(heights: np.ndarray, grid: Grid, axis: int) -> np.ndarray:
    """For each slice of `grid`, which of the planes at `heights` it shows, or -1.

    A plane is one slice thick. If the planes are regular and wider apart, they are of a coarser series, and meet.
    """
    places, gaps = np.arange(grid.shape[axis], dtype=float), np.diff(heights)
    if axis == 2 and isinstance(grid, SeriesGrid) and grid.is_resampled:
        known = np.sort(np.r_[grid.slices, heights])
        places = known[nearest(known, places)]
    regular = len(gaps) > 1 and np.mean(gaps < gaps.min() + 2 * _SAME_PLANE) >= _REGULAR
    thickness = max(1.0, float(np.median(gaps))) if regular else 1.0
    planes = nearest(heights, places)
    return np.where(np.abs(places - heights[planes] - _SAME_PLANE) <= thickness / 2 + _SAME_PLANE / 2, planes, -1)
