"""Volumes, landmarks and meshes in one world frame: LPS millimetres."""

from anatomark.geometry.grid import Grid
from anatomark.geometry.landmarks import Curve, Landmarks, Status
from anatomark.geometry.mesh import Mesh
from anatomark.geometry.scan import Scan
from anatomark.geometry.volume import LabelMap, MultiChannel, Volume

__all__ = ["Curve", "Grid", "LabelMap", "Landmarks", "Mesh", "MultiChannel", "Scan", "Status", "Volume"]
