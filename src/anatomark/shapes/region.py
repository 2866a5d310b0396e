"""One structure's mask in one case, as the user drew it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, Mesh, Volume
from anatomark.geometry.alignment import placement
from anatomark.geometry.overlap import dice
from anatomark.geometry.raster import rasterise
from anatomark.geometry.sampling import sample
from anatomark.geometry.scan import averaged
from anatomark.shapes.isosurface import TRUNCATED_SHARE, Isosurface
from anatomark.shapes.outline import Outline


@dataclass(frozen=True, eq=False)
class Region:
    """The mask's voxels on `grid`, a crop of the scan's `view`, packed into `bits`. `voxel` is the working one."""

    bits: np.ndarray
    grid: Grid
    view: Grid
    voxel: float

    @classmethod
    def of(cls, mask: Volume, view: Grid, voxel: float) -> "Region":
        """`mask` is boolean and not empty, with two voxels to spare on each side that is not an edge of `view`."""
        mask = mask.canonical()
        return cls(np.packbits(mask.array), mask.grid, view, voxel)

    @property
    def drawn(self) -> Volume:
        """The user's own voxels, as booleans."""
        count = int(np.prod(self.grid.shape))
        return Volume(np.unpackbits(self.bits, count=count).view(bool).reshape(self.grid.shape), self.grid)

    @property
    def mask(self) -> Volume:
        """How full each voxel is, from 0 to 255, on a grid no finer than the working voxel."""
        coarse = shrunk(self.drawn, self.voxel)
        return coarse if coarse.array.max() >= 128 else Volume(self.drawn.array * np.uint8(255), self.grid)

    @property
    def inside(self) -> np.ndarray:
        """The voxels of `mask` that are at least half full."""
        return self.mask.array >= 128

    @property
    def volume(self) -> float:
        """Of the user's voxels, in mm^3."""
        return float(np.bitwise_count(self.bits).sum() * self.grid.voxel_volume)

    @cached_property
    def cut_share(self) -> float:
        """The share of its surface that lies on the scan's edge."""
        inside = self.drawn.array
        if not any(inside.take([0, -1], axis).any() for axis in range(3)):
            return 0.0
        surface = self.surface()
        return float(surface.cloud.areas[~surface.shown].sum() / surface.cloud.area)

    @property
    def truncated(self) -> bool:
        """Whether the scan's edge may hide much of it."""
        return self.cut_share > TRUNCATED_SHARE

    def surface(self) -> Isosurface:
        surface = Isosurface.of(self.drawn, self.view)
        assert surface is not None
        return surface

    def outline(self) -> Outline:
        field = ndimage.gaussian_filter(self.mask.array / np.float32(255), 0.5, mode="nearest") - np.float32(0.499)
        return Outline.of(Volume(field, self.mask.grid), self.view)

    def turned(self, linear: np.ndarray) -> "Region":
        """The same voxels, rotated or reflected about the origin by a (3, 3) matrix."""
        affine = placement(linear, np.zeros(3), np.zeros(3))
        return replace(self, grid=self.grid.moved(affine), view=self.view.moved(affine))

    def borders(self, other: "Region") -> bool:
        """Whether more than a speck of its surface lies against the voxels of `other`."""
        cloud = self.surface().cloud.thinned(1000)
        beyond = cloud.points + cloud.normals * (np.abs(cloud.normals @ self.grid.axes).max(axis=1, keepdims=True) / 2)
        return bool(np.mean(sample(other.mask, beyond, outside=0) >= 128) > TRUNCATED_SHARE)

    def dice(self, mesh: Mesh) -> float:
        """Between the user's voxels and all of the scan's that `mesh` encloses."""
        index = self.grid.to_index(self.view.clipped(mesh.vertices))
        before = np.maximum(np.floor(0.01 - index.min(axis=0)), 0).astype(int)
        after = np.maximum(np.floor(index.max(axis=0) + 1.01) - self.grid.shape, 0).astype(int)
        drawn = np.pad(self.drawn.array, np.column_stack([before, after]))
        return dice(rasterise(mesh, Grid.from_axes(drawn.shape, self.grid.axes, self.grid.to_world(-before))), drawn)


def shrunk(mask: Volume, voxel: float) -> Volume:
    """How full each voxel is, from 0 to 255, on a grid no finer than about `voxel` mm."""
    return averaged(mask, voxel, 0, 1)
