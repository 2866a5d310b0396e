"""Where voxels lie in the world."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations, product

import numpy as np

from anatomark.runtime.compiled import kernel
from anatomark.runtime.errors import AnatomarkError

_CORNERS = np.array(list(product((0, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres. `index_to_world` (4, 4) takes [i, j, k] to LPS mm and may be oblique or sheared.

    >>> Grid((4, 4, 4), np.diag([2.0, 2.0, 3.0, 1.0])).to_world([1, 1, 1]).tolist()
    [2.0, 2.0, 3.0]
    """

    shape: tuple[int, ...]
    index_to_world: np.ndarray

    def __post_init__(self) -> None:
        affine = np.array(self.index_to_world, dtype=float)
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise AnatomarkError(f"a volume needs three non-empty axes, not the shape {tuple(self.shape)}")
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or not _is_invertible(affine[:3, :3].tobytes()):
            raise AnatomarkError("the voxel-to-world affine must be a finite, invertible 4 x 4 matrix")
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))
        object.__setattr__(self, "index_to_world", affine)

    @classmethod
    def from_axes(cls, shape: tuple[int, ...], axes: np.ndarray, origin: np.ndarray) -> "Grid":
        """The grid whose voxel [0, 0, 0] is at `origin` and whose steps are the columns of `axes`."""
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = axes, origin
        return cls(shape, affine)

    @classmethod
    def around(
        cls, points: np.ndarray, step: float, *, margin: float = 0.0, rotation: np.ndarray | None = None
    ) -> "Grid":
        """An isotropic grid along the columns of `rotation` that holds `points` (n, 3) with `margin` mm to spare."""
        rotation = np.eye(3) if rotation is None else rotation
        local = points @ rotation
        low, high = local.min(axis=0) - margin, local.max(axis=0) + margin
        steps = np.ceil((high - low) / step)
        return cls.from_axes(tuple(steps + 1), rotation * step, rotation @ ((low + high - steps * step) / 2))

    @cached_property
    def world_to_index(self) -> np.ndarray:
        return np.linalg.inv(self.index_to_world)

    @property
    def axes(self) -> np.ndarray:
        """(3, 3): column n is one step along index n."""
        return self.index_to_world[:3, :3]

    @property
    def spacing(self) -> np.ndarray:
        return np.sqrt(np.add.reduce(self.axes * self.axes))

    @cached_property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.axes)))

    @property
    def shear(self) -> float:
        """The largest cosine between two axes: zero if they are at right angles."""
        directions = self.axes / self.spacing
        return float(np.abs(directions.T @ directions - np.eye(3)).max())

    @property
    def corners(self) -> np.ndarray:
        """(8, 3) outer corners of the field of view."""
        return self.to_world(_CORNERS * self.shape - 0.5)

    @cached_property
    def canonical(self) -> tuple[list[int], tuple[slice, ...], "Grid"]:
        """The order of the axes and the flips after which they run towards superior, posterior and left; that grid."""
        directions = (self.axes / self.spacing)[::-1].tolist()
        order = list(max(permutations(range(3)), key=lambda p: sum(abs(directions[n][p[n]]) for n in range(3))))
        flips = tuple(slice(None, None, -1 if directions[n][order[n]] < 0 else 1) for n in range(3))
        turned = Grid(tuple(self.shape[n] for n in order), self.index_to_world[:, [*order, 3]])
        return order, flips, turned.cropped(flips)

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(indices) @ self.axes.T + self.index_to_world[:3, 3]

    def to_index(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points) @ self.world_to_index[:3, :3].T + self.world_to_index[:3, 3]

    def points(self) -> np.ndarray:
        """(voxels, 3) world positions of all voxel centres, in C order."""
        return self.to_world(np.indices(self.shape).reshape(3, -1).T)

    def depth(self, points: np.ndarray) -> np.ndarray:
        """How far inside the field of view each point lies, in mm; negative outside."""
        index = self.to_index(points)
        return (np.minimum(index + 0.5, np.array(self.shape) - 0.5 - index) * self.spacing).min(axis=-1)

    def contains(self, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """Whether each point lies in the field of view, by at least `margin` voxels."""
        flat = np.ascontiguousarray(points, float).reshape(-1, 3)
        return _within(flat, self.world_to_index, self.shape, margin - 0.5).reshape(np.shape(points)[:-1])[()]

    def clipped(self, points: np.ndarray) -> np.ndarray:
        """The points, with those outside the field of view moved along the grid's axes onto its edge."""
        return self.to_world(np.clip(self.to_index(points), -0.5, np.array(self.shape) - 0.5))

    def moved(self, affine: np.ndarray) -> "Grid":
        """The same voxels under a (4, 4) map of the world."""
        return Grid(self.shape, affine @ self.index_to_world)

    def cropped(self, box: tuple[slice, ...]) -> "Grid":
        """The grid of `array[box]`."""
        ranges = [range(n)[part] for n, part in zip(self.shape, box, strict=True)]
        origin = self.to_world(np.array([r.start for r in ranges]))
        return Grid.from_axes(tuple(len(r) for r in ranges), self.axes * [r.step for r in ranges], origin)

    def matches(self, other: "Grid") -> bool:
        """Whether both put every voxel in the same place, to a hundredth of a voxel."""
        return self.shape == other.shape and np.allclose(
            self.corners, other.corners, rtol=0, atol=0.01 * self.spacing.min()
        )


@kernel
def _within(points: np.ndarray, to_index: np.ndarray, shape: tuple[int, ...], least: float) -> np.ndarray:
    within = np.ones(len(points), np.bool_)
    for axis in range(3):
        a, b, c, start = to_index[axis]
        for n in range(len(points)):
            index = a * points[n, 0] + b * points[n, 1] + c * points[n, 2] + start
            within[n] &= (index >= least) & (index <= shape[axis] - 1 - least)
    return within


@lru_cache(256)
def _is_invertible(matrix: bytes) -> bool:
    """Most grids are crops of a few, and the test costs more than the rest of their making."""
    return bool(np.linalg.matrix_rank(np.frombuffer(matrix).reshape(3, 3)) == 3)
