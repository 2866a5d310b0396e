"""The detectors and boundary costs that can be chosen by name. Importing them also lets their models be loaded."""

from anatomark.landmarks.baseline import train_baseline
from anatomark.landmarks.detector import DetectorTrainer
from anatomark.landmarks.ensemble import train_ensemble
from anatomark.shapes.boundary_net import train_learned
from anatomark.shapes.cost import CostTrainer
from anatomark.shapes.dictionary_cost import train_jdl
from anatomark.shapes.profile_cost import train_pca
from anatomark.shapes.regional_cost import train_dictionary

# "learned" needs no trainer of its own: the networks that refine landmarks also propose them.
DETECTORS: dict[str, DetectorTrainer | None] = {"learned": None, "baseline": train_baseline, "ensemble": train_ensemble}
COSTS: dict[str, CostTrainer] = {
    "learned": train_learned,
    "pca": train_pca,
    "jdl": train_jdl,
    "dictionary": train_dictionary,
}
