"""Surfaces as specimens, behind the interface of the modules that read volumes."""

from pathlib import Path

from anatomark.geometry import Grid
from anatomark.geometry.surface import Surface
from anatomark.io.meshes import read_surface


def read_volume(path: Path, channel: int | None = None) -> Surface:
    return Surface.of(read_surface(path))


def read_grid(path: Path, channel: int | None = None) -> Grid:
    """No header tells it, so the whole file is read."""
    return read_volume(path).grid


def count_channels(path: Path) -> int:
    return 1
