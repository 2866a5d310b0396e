"""Statistics of shapes and landmarks."""

from anatomark.morphometry.analysis import analyse_shapes

__all__ = ["analyse_shapes"]
