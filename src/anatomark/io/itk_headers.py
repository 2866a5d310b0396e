"""What the text of a NRRD or MetaImage header says that ITK passes over: the unit, the space, and their absence."""

import re
from pathlib import Path

import numpy as np

from anatomark.io import voxels
from anatomark.runtime.errors import AnatomarkError

_SPACES = {"left-posterior-superior": "lps", "right-anterior-superior": "ras", "left-anterior-superior": "las"}
_SIGNS = {"lps": (1, 1, 1), "ras": (-1, -1, 1), "las": (1, -1, 1)}


def is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


def to_lps_mm(path: Path) -> np.ndarray:
    """The factors (3,) that take ITK's coordinates for this file to LPS mm."""
    with path.open("rb") as file:
        start = re.split(rb"\n\r?\n" if is_nrrd(path) else rb"\nElementDataFile", file.read(2**16), maxsplit=1)[0]
    lines = re.findall(r"^(\w[\w ]*?) *(?::(?!=)|=) *(.*?)\s*$", start.decode(errors="replace").lower(), re.MULTILINE)
    return _of_nrrd(dict(lines)) if is_nrrd(path) else _of_metaimage(dict(lines))


def _of_nrrd(fields: dict[str, str]) -> np.ndarray:
    space = fields.get("space", "")
    code = _SPACES.get(space.replace(" ", "-").removesuffix("-time"), space.removesuffix("t"))
    if code not in _SIGNS or "space directions" not in fields:
        lack = (
            f"its space, {space}, is no patient's" if space and code not in _SIGNS else "it has no space or directions"
        )
        raise voxels.no_geometry(f"its geometry is missing: {lack}")
    # ITK turns the three plain spaces to LPS itself, but not those with time.
    signs = _SIGNS[code] if space.endswith(("t", "time")) else (1, 1, 1)
    return np.array(signs) * _unit(re.findall(r'"(.*?)"', fields.get("space units", fields.get("units", "")))[:3])


def _of_metaimage(fields: dict[str, str]) -> np.ndarray:
    if "elementspacing" not in fields and "elementsize" not in fields:
        raise AnatomarkError("its geometry is missing: it has no ElementSpacing", "add the voxels' size to its header")
    turned = fields.get("anatomicalorientation", "rai") not in ("rai", "???")
    if turned and fields.keys().isdisjoint(("transformmatrix", "rotation", "orientation")):
        raise voxels.no_geometry("it has an AnatomicalOrientation, which ITK ignores, but no TransformMatrix")
    return np.ones(3) * _unit([fields.get("distanceunits", "").strip("?")])


def _unit(units: list[str]) -> float:
    scales = {voxels.millimetres(unit) for unit in units if unit} or {1.0}
    if len(scales) > 1 or (scale := scales.pop()) is None:
        raise AnatomarkError(f"its unit of length is {', '.join(sorted(set(units)))}", "save it with its spacing in mm")
    return scale
