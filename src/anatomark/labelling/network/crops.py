"""Training crops: one for each level, each inside the next coarser one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.geometry import Scan, Volume
from anatomark.geometry.transforms import random_rotations
from anatomark.labelling.network.augmentation import Recolouring, Spots, Stains, Warp
from anatomark.labelling.network.classes import classes_at
from anatomark.labelling.network.inputs import CellReader, Sight
from anatomark.learning.pyramid import fold

# Cells by level. Many small fine crops teach more than a few large ones, but their surroundings must be wide.
_CELLS = ((8, 12, 12), (12, 16, 16), (8, 12, 12))
_CELLS_OF_THICK_SLICES = ((4, 20, 20), (6, 16, 16), (8, 12, 12))
_IN_THE_BOX, _IN_THE_SCAN = 0.08, 0.04  # the shares of crops from anywhere; the others show a structure's edge
_PLACELESS = 0.4  # of the crops are not told where they lie, so that the network can also find the anatomy itself
_SHIFT, _DEGREES, _SCALE = 0.05, 5, 0.06  # spreads of the error in what the others are told; the first in sizes
_WITH_AN_ATLAS = 0.3  # of those spreads and of that share: many structures fix the centre well


@dataclass(frozen=True, eq=False)
class Example:
    """One training scan. `edges` has points (n, 3) on each structure that it shows, and `centre` is the anatomy's."""

    scan: Scan
    rotation: np.ndarray
    centre: np.ndarray
    classes: Volume
    edges: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Crop:
    """One level's `inputs`, and its voxels' `targets`. It fills the cells `within` of the next coarser crop."""

    inputs: np.ndarray
    targets: np.ndarray
    within: tuple[slice, ...]


def draw_crops(
    example: Example, reader: CellReader, beyond: int, boldness: float, rng: np.random.Generator
) -> list[Crop]:
    """From fine to coarse. `beyond` is the target of voxels outside the scan."""
    lattice, grid, rotation = reader.lattice, example.scan.grid, example.rotation
    size, axes = 4 * reader.length, lattice.voxel_axes(grid, rotation)
    cells = np.array(_CELLS_OF_THICK_SLICES if lattice.thick else _CELLS)
    kind, centre = rng.random(), example.centre
    if kind < _IN_THE_SCAN:
        centre = point = grid.to_world(rng.random(3) * grid.shape - 0.5)
    elif kind < _IN_THE_SCAN + _IN_THE_BOX:
        point = centre + rotation @ rng.uniform(*lattice.box)
    else:
        edge = example.edges[rng.integers(len(example.edges))]
        point = edge[rng.integers(len(edge))] + axes @ (rng.uniform(-0.25, 0.25, 3) * cells[0] * lattice.folds[0])
    doubt = _WITH_AN_ATLAS if reader.atlas else 1
    told = centre + rng.normal(0, doubt * _SHIFT * size * rng.lognormal(0, 0.4), 3)
    region = lattice.covering(grid, rotation, told)
    middle = np.clip(np.rint(region.to_index(point)), 0, np.array(region.shape) - 1)
    to_place = (
        rotation
        @ random_rotations(rng, 1, doubt * _DEGREES)[0]
        * rng.lognormal(0, doubt * _SCALE, 3)
        * (rng.random() > doubt * _PLACELESS)
    )
    warp = Warp.random(region.to_world(middle), axes, size, lattice.thick, boldness, rng)

    def classes(coordinates: Sequence[np.ndarray]) -> np.ndarray:
        return classes_at(example.classes, grid, warp(coordinates), beyond)

    recolourings = (
        Stains(len(reader.tones), classes, beyond, boldness, rng),
        Spots(len(reader.tones), warp.steps, rng),
        Recolouring(np.isfinite(reader.tones[:, 0]), size / warp.steps, boldness, rng),
    )
    sight = Sight(example.scan, warp, told, to_place, reader.tones_of(example.scan, rotation, told), recolourings)

    # Cells are counted from a random corner, so that a voxel has any place in its cell.
    spare = rng.integers(lattice.scales[-1])
    first, room = -middle - spare, -(-(region.shape + spare) // lattice.scales[-1])
    crops, children = [], np.ones(3, int)
    for level in reversed(range(len(lattice.folds))):
        parent, count = lattice.scales[level + 1] * children, np.minimum(cells[level] // children, room)
        skipped = np.clip(np.rint(-first / parent - count / 2), 0, room - count).astype(int)
        first, room, children = first + skipped * parent, count * children, lattice.folds[level]
        targets = classes(reader.coordinates(level, first, room))
        within = tuple(slice(start, start + n) for start, n in zip(skipped, count, strict=True))
        crops.append(Crop(reader.read(sight, level, first, room), fold(targets, children).ravel(), within))
    return crops[::-1]
