"""What the text of a NRRD or MetaImage header says that ITK passes over: the unit, the space, and their absence."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anatomark.io import limits, voxels
from anatomark.runtime.errors import AnatomarkError

_SPACES = {"left-posterior-superior": "lps", "right-anterior-superior": "ras", "left-anterior-superior": "las"}
_SIGNS = {"lps": (1, 1, 1), "ras": (-1, -1, 1), "las": (1, -1, 1)}
_SPACING, _ORIGIN = ("elementspacing", "elementsize"), ("offset", "origin", "position")
_MATRIX = ("transformmatrix", "rotation", "orientation")


def is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


class Header:
    """Its `fields` are in lower case, under keys without spaces. It is `size` bytes long.

    The voxels are in the file `data`, which is None where they are spread over several.
    """

    def __init__(self, path: Path) -> None:
        self.is_nrrd, lines = is_nrrd(path), []
        with path.open("rb") as file:
            while (line := file.readline(2**16)) and file.tell() < limits.MAX_HEADER_BYTES:
                lines += re.findall(rb"\A\s*(\w[\w ]*)(?::(?!=)|=)(.*)", line)
                if re.fullmatch(rb"\r?\n" if self.is_nrrd else rb"(?i)\s*ElementDataFile\W+LOCAL\s*", line):
                    break
            self.size = file.tell()
        stated = {key.decode().replace(" ", "").lower(): os.fsdecode(value.strip()) for key, value in lines}
        self.fields = {key: value.lower() for key, value in stated.items()}
        name = stated.get("datafile" if self.is_nrrd else "elementdatafile", "local")
        is_spread = name.upper().startswith("LIST") or "%" in name
        self.data = path if name.lower() == "local" else None if is_spread else path.parent / name

    @property
    def is_compressed_metaimage(self) -> bool:
        return self.fields.get("compresseddata", "").startswith(("t", "1"))

    @property
    def is_bare(self) -> bool:
        """Whether the voxels are stored as they are, with nothing to skip."""
        fields = self.fields
        skips = any(fields.get(key, "0") != "0" for key in ("headersize", "byteskip", "lineskip"))
        is_text = fields.get("binarydata", "t").startswith(("f", "0"))
        return fields.get("encoding", "raw") == "raw" and not (skips or is_text or self.is_compressed_metaimage)

    def to_lps_mm(self) -> np.ndarray:
        """The factors (3,) that take ITK's coordinates for this file to LPS mm."""
        return _of_nrrd(self.fields) if self.is_nrrd else _of_metaimage(self.fields)

    def check_taken(self, spacing: Sequence[float], origin: Sequence[float], direction: Sequence[float]) -> None:
        """Of what ITK read. For a MetaImage field that is misspelt or misplaced, it takes the default in silence."""
        for keys, taken in () if self.is_nrrd else ((_SPACING, spacing), (_ORIGIN, origin), (_MATRIX, direction)):
            stated = {key: self.fields[key] for key in keys if key in self.fields}
            if stated and not any(_has_numbers(text, taken) for text in stated.values()):
                key, text = next(iter(stated.items()))
                raise AnatomarkError(
                    f"ITK does not take its {key}, {text[:60]!r}",
                    "write it like 'ElementSpacing = 0.5 0.5 2', in that letter case and above ElementDataFile",
                )


def _has_numbers(text: str, numbers: Sequence[float]) -> bool:
    """But for their signs and order, which ITK changes."""
    try:
        own = np.abs(np.array(text.split()[: len(numbers)], float))
    except ValueError:
        return False
    return len(own) == len(numbers) and np.allclose(np.sort(own), np.sort(np.abs(numbers)), rtol=1e-4, atol=1e-6)


def _of_nrrd(fields: dict[str, str]) -> np.ndarray:
    space = fields.get("space", "")
    code = _SPACES.get(space.replace(" ", "-").removesuffix("-time"), space.removesuffix("t"))
    if code not in _SIGNS or "spacedirections" not in fields:
        lack = (
            f"its space, {space}, is no patient's" if space and code not in _SIGNS else "it has no space or directions"
        )
        raise voxels.no_geometry(f"its geometry is missing: {lack}")
    # ITK turns the three plain spaces to LPS itself, but not those with time.
    signs = _SIGNS[code] if space.endswith(("t", "time")) else (1, 1, 1)
    return np.array(signs) * _unit(re.findall(r'"(.*?)"', fields.get("spaceunits", fields.get("units", "")))[:3])


def _of_metaimage(fields: dict[str, str]) -> np.ndarray:
    if fields.keys().isdisjoint(_SPACING):
        raise AnatomarkError("its geometry is missing: it has no ElementSpacing", "add the voxels' size to its header")
    if fields.get("anatomicalorientation", "rai") not in ("rai", "???") and fields.keys().isdisjoint(_MATRIX):
        raise voxels.no_geometry("it has an AnatomicalOrientation, which ITK ignores, but no TransformMatrix")
    return np.ones(3) * _unit([fields.get("distanceunits", "").strip("?")])


def _unit(units: list[str]) -> float:
    scales = {voxels.millimetres(unit) for unit in units if unit} or {1.0}
    if len(scales) > 1 or (scale := scales.pop()) is None:
        raise AnatomarkError(f"its unit of length is {', '.join(sorted(set(units)))}", "save it with its spacing in mm")
    return scale
