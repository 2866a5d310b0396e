"""The baseline detector of Hanaoka et al.: candidates by PCA, likelihoods by MadaBoost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomark.landmarks.appearance import PatchModel, perturbations, perturbed_copies
from anatomark.landmarks.boosting import Stumps, madaboost
from anatomark.landmarks.detector import Candidates, LandmarkExample
from anatomark.landmarks.features import SCALES, local_features
from anatomark.landmarks.members import Curriculum, Lesson, MergedDetector
from anatomark.landmarks.patches import search_step
from anatomark.landmarks.view import View
from anatomark.learning.context import Context
from anatomark.learning.platt import PlattScaling
from anatomark.runtime.registry import stored

_CANDIDATES = 300
_FOLDS = 3
_PCA_SAMPLES = 400
_TRUE_COPIES = 12
_ROUNDS = 120
_FEATURE_SHARE = 0.2
# In search steps: a candidate this near to the landmark is correct.
_CORRECT = 2.5


@stored("pca-boost")
@dataclass(frozen=True, eq=False)
class PcaBoost:
    """The baseline detector of one landmark. It scores so many `candidates`, by features at these `scales`."""

    appearance: PatchModel
    stumps: Stumps
    calibration: PlattScaling
    candidates: int = _CANDIDATES
    scales: tuple[float, ...] = SCALES

    def find(self, view: View) -> Candidates:
        positions = self.appearance.search(view, self.candidates)
        features = _describe(view, positions, view.rotation, self.appearance, self.appearance, self.scales)
        return Candidates.ranked(positions, self.calibration(self.stumps.score(features)))


def train_baseline(
    examples: Sequence[LandmarkExample], context: Context, *, step: float | None = None
) -> MergedDetector:
    """One `PcaBoost` for each landmark, which searches whole scans every `step` mm (by default, `search_step`)."""
    curriculum = Curriculum(examples, context, step or search_step(context))
    return curriculum.train(train_pca_boost, lambda n: [curriculum.lesson(n, curriculum.showing(n))])


def train_pca_boost(lesson: Lesson, rng: np.random.Generator) -> PcaBoost:
    """Train both stages. Each stage's output is learned from subjects that the stage itself has not seen."""
    copies = -(-_PCA_SAMPLES // len(lesson.patches))
    patches = np.concatenate([perturbed_copies(patch, copies, rng) for patch in lesson.patches])
    sources = np.repeat(lesson.sources, copies, axis=0)
    subjects = len(np.unique(sources))
    appearance = PatchModel.fit(patches, subjects)

    folds = _deal(lesson.groups)
    tables = []
    for fold in np.unique(folds):
        unseen = ~np.isin(sources, lesson.groups[folds == fold]).any(axis=1)
        proposer = PatchModel.fit(patches[unseen], subjects) if unseen.any() else appearance
        for n in np.flatnonzero(folds == fold):
            features, correct, proposed = _gather(lesson.views[n], lesson.positions[n], proposer, appearance, rng)
            tables.append((features, correct, proposed, np.full(len(correct), fold)))
    features, correct, proposed, row_folds = map(np.concatenate, zip(*tables, strict=True))

    def boost(rows: np.ndarray) -> Stumps:
        rounds = round(_ROUNDS * np.clip(lesson.effort**0.5, 0.3, 2))
        return madaboost(features[rows], correct[rows], rng, rounds=rounds, share=_FEATURE_SHARE)

    scores = np.zeros(len(features))
    for fold in np.unique(folds):
        held_out = row_folds == fold
        # A landmark that only one subject shows can be judged on nobody else.
        scores[held_out] = boost(~held_out if correct[~held_out].any() else held_out).score(features[held_out])
    return PcaBoost(appearance, boost(row_folds >= 0), PlattScaling.fit(scores[proposed], correct[proposed]))


def _deal(groups: np.ndarray) -> np.ndarray:
    """A fold for each view. Subjects are dealt in turn, which spreads a category's own, as they come first."""
    folds = {subject: n % _FOLDS for n, subject in enumerate(dict.fromkeys(groups))}
    return np.array([folds[subject] for subject in groups])


def _gather(
    view: View, position: np.ndarray, proposer: PatchModel, appearance: PatchModel, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features of a scan's candidates and of perturbed copies of its landmark; which are correct; which candidates."""
    candidates = proposer.search(view, _CANDIDATES)
    shifts, frames = perturbations(_TRUE_COPIES, rng)
    copies = _TRUE_COPIES if np.isfinite(position).all() else 0
    centres = np.vstack([candidates, position + view.step * shifts[:copies]])
    frames = view.rotation @ np.concatenate([np.tile(np.eye(3), (len(candidates), 1, 1)), frames[:copies]])
    correct = np.linalg.norm(centres - position, axis=1) <= _CORRECT * view.step
    return _describe(view, centres, frames, proposer, appearance), correct, np.arange(len(centres)) < len(candidates)


def _describe(
    view: View,
    centres: np.ndarray,
    frames: np.ndarray,
    proposer: PatchModel,
    appearance: PatchModel,
    scales: Sequence[float] = SCALES,
) -> np.ndarray:
    """The features of candidates. Coefficients come from the final model, as each fold's modes mean something else."""
    patches = view.patches(centres, frames)
    cost, residual, _ = proposer.match(patches)
    local = local_features(view.scan, centres, frames, view.step, scales)
    return np.column_stack([cost, residual, *appearance.match(patches)[2], local])
