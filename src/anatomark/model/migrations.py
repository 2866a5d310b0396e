"""Rearranging the tree of an older format into today's. Fields that were only added are filled in by the schema."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anatomark.model.schema import FORMAT_VERSION, node


def migrated(version: int, tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The `tree` of a file of this `version` in today's format. It is not changed."""
    for older in range(version, FORMAT_VERSION):
        tree = _FROM[older](tree, arrays)
    return tree


def _from_format_1(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Format 1 has no labeller: each structure holds its own costs and networks. Its Platt scaling is a bare array."""
    model = dict(tree["fields"])
    pipeline, calibration = dict(model["pipeline"]["fields"]), dict(model["calibration"]["fields"])
    structures = [structure["fields"] for structure in pipeline["structures"]]
    fits = [node("structure-fit", **_only(own, "shape costs region whole")) for own in structures]
    labeller = node("fit-labeller", labels=pipeline["labels"], structures=fits, touching=pipeline.pop("touching"))
    starts = [node("structure-model", **_only(own, "shape anchors")) for own in structures]
    model["pipeline"] = node("pipeline", **pipeline | {"structures": starts, "labeller": labeller})
    slope, offset = arrays[calibration["odds"]["array"]].tolist()
    model["calibration"] = node("calibration", **calibration | {"odds": node("sigmoid", slope=slope, offset=offset)})
    return node("model", **model)


def _only(fields: Mapping[str, Any], names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names.split()}


_FROM = {1: _from_format_1}
