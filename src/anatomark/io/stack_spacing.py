"""The size of a TIFF stack's voxels: from ImageJ's or OME's header, from a scanner's log, or as the user gives it."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from anatomark.io import folders, limits, voxels
from anatomark.runtime.errors import AnatomarkError

# By the log's ending: the keys of the voxel's size and of the width that it holds for, and mm in its unit.
_LOGS = {
    ".log": (("Pixel Size (um)",) * 3, "Result Image Width (pixels)", 1e-3),  # Bruker
    ".pcr": (("VoxelSizeRec",) * 3, "Volume_SizeX", 1.0),  # GE and Waygate
    ".xtekct": (("VoxelSizeX", "VoxelSizeY", "VoxelSizeZ"), "VoxelsX", 1.0),  # Nikon
}

Spacing = float | str | Sequence[float] | None


def parse_spacing(spacing: float | str | Sequence[float]) -> tuple[float, ...]:
    """Three lengths in mm, from one or three.

    >>> parse_spacing("0,02"), parse_spacing("1, 1, 2.5"), parse_spacing("1 x 1 x 2,5 mm")
    ((0.02, 0.02, 0.02), (1.0, 1.0, 2.5), (1.0, 1.0, 2.5))
    """
    parts: Any = spacing
    if isinstance(spacing, str):  # a comma marks decimals after a lone zero, or where something else parts the lengths
        parts = re.split(r"\s*(?:[x;\u00d7]|,?\s)\s*", spacing.strip().removesuffix("mm").strip())
        is_list = len(parts) == 1 and not re.fullmatch(r"0,\d+", parts[0])
        parts = parts[0].split(",") if is_list else [part.replace(",", ".") for part in parts]
    try:
        lengths = tuple(map(float, parts if hasattr(parts, "__len__") else [parts]))
    except ValueError:
        lengths = ()
    if len(lengths) not in (1, 3) or not all(0 < length < math.inf for length in lengths):
        raise AnatomarkError(f"{spacing!r} is no spacing", "give one or three lengths in mm, as 0.02 or 0.5,0.5,2")
    return lengths * (3 // len(lengths))


def from_tiff(file: Any) -> tuple[float, ...] | None:
    """None unless a `TiffFile` states all three. A bare resolution is for printing, and says nothing of the slices."""
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        stated = {} if pixels is None else pixels.attrib
        sizes = [(stated.get(f"PhysicalSize{axis}"), stated.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XYZ"]
    else:
        imagej = file.imagej_metadata or {}
        lengths = [1 / value if value else None for value in file.pages.first.resolution] + [imagej.get("spacing")]
        units = [imagej.get(key, imagej.get("unit", "")) for key in ("unit", "yunit", "zunit")]
        sizes = list(zip(lengths, units, strict=True))
    spacing = tuple(abs(float(length or 0)) * (voxels.millimetres(str(unit)) or 0) for length, unit in sizes)
    return spacing if all(spacing) else None


def from_log(first: Path, shape: Sequence[int], step: int) -> tuple[float, ...] | None:
    """From the reconstruction's log beside the `first` file of a stack whose files' numbers rise by `step`.

    A log of another width may be that of a stack that was since shrunk, so it says nothing.
    """
    logs = [path for path in folders.visible(first.parent) if path.suffix.lower() in _LOGS and path.is_file()]
    named = [path for path in logs if first.stem.startswith(path.stem.rstrip("_"))]
    alone = folders.tiff_files(first.parent) == [first] or len(folders.tiff_files(first.parent)) >= shape[2]
    found = set()
    for path in named or (logs if alone else []):
        limits.check_file_size(path, limits.MAX_HEADER_BYTES)
        text = path.read_text("latin-1").replace(",", ".")  # scanners write decimals as their Windows is set to
        fields = dict(re.findall(r"^\s*([^=\n]+?)\s*=\s*([\d.eE+-]+)\s*$", text, re.MULTILINE))
        keys, width, unit = _LOGS[path.suffix.lower()]
        if all(key in fields for key in keys) and float(fields.get(width, shape[0])) == shape[0]:
            x, y, z = (float(fields[key]) * unit for key in keys)
            found.add((x, y, z * max(step, float(fields.get("Section to Section Step", 1)))))
    return found.pop() if len(found) == 1 else None
