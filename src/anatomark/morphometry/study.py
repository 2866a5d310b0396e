"""What an analysis found."""

from dataclasses import dataclass

from anatomark.geometry import Landmarks
from anatomark.morphometry.structure import StructureShapes


@dataclass(frozen=True, eq=False)
class ShapeAnalysis:
    """`shapes` has each structure by name, and "landmarks" and "together" where there are such.

    `outliers` has for each of them the reasons by case. `points` and `measurements` are by case, and `warnings` are one
    line each.
    """

    shapes: dict[str, StructureShapes]
    warnings: tuple[str, ...]
    outliers: dict[str, dict[str, str]]
    points: dict[str, Landmarks]
    measurements: dict[str, dict[str, float]]

    @property
    def structures(self) -> dict[str, StructureShapes]:
        """Those of `shapes` that are one structure's meshes."""
        return {name: shapes for name, shapes in self.shapes.items() if shapes.matches}
