"""Pictures of the dictionaries that a boundary cost holds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from anatomark.report.pictures import grey, png, sheet
from anatomark.sparse import Dictionary

_COLUMNS, _ROWS = 20, 10
_BOX_SECTION = 9  # samples across a box that lies along the normal


def atom_sheets(costs: Sequence[object]) -> list[dict[str, Any]]:
    """A sheet of atoms for each role that dictionaries have in these costs, whoever wrote the costs."""
    roles = defaultdict(list)
    for cost in costs:
        for role, dictionary in _dictionaries(cost, "dictionary"):
            roles[role, dictionary.atoms.shape[1]].append(dictionary.atoms)
    return [
        {"role": role, "count": sum(map(len, atoms)), "most": _COLUMNS * _ROWS, "image": _sheet(np.vstack(atoms))}
        for (role, _), atoms in roles.items()
    ]


def _dictionaries(value: object, role: str) -> Iterator[tuple[str, Dictionary]]:
    """A dictionary's role is its field's name, and its place among the dictionaries of one tuple."""
    if isinstance(value, Dictionary):
        yield role, value
    elif isinstance(value, tuple | list):
        for n, item in enumerate(value, 1):
            yield from _dictionaries(item, f"{role} {n} of {len(value)}" if isinstance(item, Dictionary) else role)
    elif is_dataclass(value):
        for field in fields(value):
            yield from _dictionaries(getattr(value, field.name), field.name)


def _sheet(atoms: np.ndarray) -> str:
    """Histograms are square. Other atoms are taken for boxes, and get a row for each step along the normal."""
    atoms = atoms[np.linspace(0, len(atoms) - 1, min(len(atoms), _COLUMNS * _ROWS)).astype(int)]
    side = math.isqrt(atoms.shape[1])
    width = side if side**2 == atoms.shape[1] else min(_BOX_SECTION, atoms.shape[1])
    atoms = atoms[:, : atoms.shape[1] // width * width]
    # An atom's sign is arbitrary, so each is turned to have its largest value bright.
    atoms = atoms * np.sign(atoms.max(axis=1) + atoms.min(axis=1) + 1e-12)[:, None]
    scaled = (atoms - atoms.min(axis=1, keepdims=True)) / (np.ptp(atoms, axis=1, keepdims=True) + 1e-12)
    tiles = np.pad(grey(scaled, 0, 1), [(0, -len(atoms) % _COLUMNS), (0, 0)], constant_values=255)
    return png(sheet(tiles.reshape(-1, _COLUMNS, atoms.shape[1] // width, width), gap=1))
