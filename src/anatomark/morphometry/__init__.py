"""Statistics of shapes and landmarks."""

from anatomark.morphometry.analysis import analyse_shapes
from anatomark.morphometry.model_files import load_shape_model

__all__ = ["analyse_shapes", "load_shape_model"]
