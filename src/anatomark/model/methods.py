"""The detectors and boundary costs that can be chosen by name.

Importing them, and the labellers, also registers the parts that a model file may hold.
"""

from collections.abc import Mapping
from typing import TypeVar

import anatomark.labelling.fitted.labeller
import anatomark.labelling.network.labeller  # noqa: F401
from anatomark.landmarks.baseline import train_baseline
from anatomark.landmarks.detector import DetectorTrainer
from anatomark.landmarks.ensemble import train_ensemble
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.boundary_net import train_learned
from anatomark.shapes.cost import CostTrainer
from anatomark.shapes.dictionary_cost import train_jdl
from anatomark.shapes.profile_cost import train_pca
from anatomark.shapes.regional_cost import train_dictionary

T = TypeVar("T")

# "learned" needs no trainer of its own: the networks that refine landmarks also propose them.
DETECTORS: dict[str, DetectorTrainer | None] = {"learned": None, "baseline": train_baseline, "ensemble": train_ensemble}
COSTS: dict[str, CostTrainer] = {
    "learned": train_learned,
    "pca": train_pca,
    "jdl": train_jdl,
    "dictionary": train_dictionary,
}


def trainers(detector: str | DetectorTrainer, cost: str | CostTrainer) -> tuple[DetectorTrainer | None, CostTrainer]:
    """The trainers of these names. A trainer stands for itself."""
    return (
        _named(detector, DETECTORS, "detector") if isinstance(detector, str) else detector,
        _named(cost, COSTS, "cost") if isinstance(cost, str) else cost,
    )


def _named(name: str, known: Mapping[str, T], kind: str) -> T:
    if name not in known:
        raise AnatomarkError(f"there is no {kind} {name!r}; choose from {', '.join(known)}")
    return known[name]
