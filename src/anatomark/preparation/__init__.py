"""From a data set on disk to training examples in memory, and the settings that follow from it."""

from anatomark.preparation.annotations import Annotations, annotate
from anatomark.preparation.training_set import TrainingSet, prepare

__all__ = ["Annotations", "TrainingSet", "annotate", "prepare"]
