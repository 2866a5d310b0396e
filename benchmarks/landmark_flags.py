"""How many badly placed landmarks are flagged, and how many sound cases, with thresholds chosen on other folds.

    python benchmarks/landmark_flags.py COHORT/train [COHORT/train ...] [--effort 1] [--seed 0]

Each cohort is cut into three folds, and the landmark stages alone are trained without each: in full, and as briefly
as `train` does to calibrate. A fold's full model is judged by a calibration fitted to the brief models' trials on the
other folds, and by the threshold that does best on the other folds of all cohorts.
A landmark is bad if it errs by over three times its mean error in those trials, and a case is sound if it has none.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from anatomark.io.dataset import open_dataset
from anatomark.landmarks.placing import train_landmarks
from anatomark.landmarks.surfaces.training import train_on_surfaces
from anatomark.model.calibration import Calibration, Trial
from anatomark.model.pipeline import Findings, Pipeline, Verdict
from anatomark.model.review import Review
from anatomark.preparation import prepare
from anatomark.training.folds import folds

FOLDS, BAD, MOST_SOUND_FLAGGED, BRIEF = 3, 3, 1 / 6, 0.12
# Of those that flag equally many bad landmarks, the one that flags the fewest sound cases is taken.
REVIEWS = [Review(suspicion_spread=spread / 100) for spread in range(40, 121, 2)]


@dataclass(frozen=True)
class Judged:
    """A left-out case. `errors` are NaN where there is no truth."""

    cohort: str
    fold: int
    verdict: Verdict
    calibration: Calibration
    errors: np.ndarray

    @property
    def bad(self):
        return self.errors > BAD * self.calibration.usual_errors * self.verdict.placement.size


def train(prepared, cases, effort):
    examples, context = [prepared.examples[n] for n in cases], replace(prepared.context, effort=effort)
    if examples[0].scan.surface:
        return train_on_surfaces(examples, context, None, True)
    annotations = prepared.annotations
    return train_landmarks(examples, annotations.landmarks.shape[1], annotations.pose_varies, context, None, True)


def tried(prepared, parts, models):
    truth, trials = prepared.annotations.landmarks, {}
    for part, model in zip(parts, models, strict=True):
        for n in part:
            placement = model.place(prepared.examples[n].scan)
            errors = np.linalg.norm(placement.positions[: truth.shape[1]] - truth[n], axis=1)
            trials[n] = Trial(n, placement, errors, np.zeros(len(errors), bool), {}, {}, {})
    return trials


def judged(cohort, prepared, parts, models, brief_models):
    trials, brief = tried(prepared, parts, models), tried(prepared, parts, brief_models)
    absent = prepared.annotations.missing.any(axis=0)
    for fold, (part, model) in enumerate(zip(parts, models, strict=True)):
        reaches = np.array([net.reach / 2 for net in model.nets[: len(absent)]])
        calibration = Calibration.fit([brief[n] for n in sorted(brief.keys() - part)], (), reaches, absent)
        for n in part:
            findings, scan = Findings(trials[n].placement, {}), prepared.examples[n].scan
            verdict = Pipeline(model, (), (), None, ()).judge(scan, findings, calibration)
            yield Judged(cohort, fold, verdict, calibration, trials[n].errors)


def counts(case, review):
    """Bad landmarks: in all, in a flagged case, and named by a doubt. Then sound cases: all, and flagged."""
    names, bad = [str(n) for n in range(len(case.errors))], case.bad
    doubts = list(review.doubts(case.verdict, case.calibration, names, {}))
    named = np.isin(names, [doubt.landmark for doubt in doubts if doubt.landmark])
    return bad.sum(), bad.sum() * bool(doubts), (bad & named).sum(), not bad.any(), not bad.any() and bool(doubts)


def best(table):
    """The index of the best review, from the `counts` [review, case]."""
    _, flagged, _, sound, false = table.sum(axis=1).T
    return np.lexsort((false, -flagged, false > MOST_SOUND_FLAGGED * sound))[0]


def report(cases):
    table = np.array([[counts(case, review) for case in cases] for review in REVIEWS], int)
    fold, cohorts = np.array([case.fold for case in cases]), np.array([case.cohort for case in cases])
    chosen = np.array([best(table[:, fold != own]) for own in range(FOLDS)])
    print("chosen without each fold, and with all:", *(REVIEWS[n] for n in (*chosen, best(table))), sep="\n  ")
    nested, default = table[chosen[fold], np.arange(len(cases))], np.array([counts(case, Review()) for case in cases])
    rows = {name: nested[cohorts == name] for name in dict.fromkeys(cohorts)}
    print("| Cohort | Bad landmarks | In a flagged case | Named | Sound cases | Flagged |\n" + "|---" * 6 + "|")
    for name, own in (rows | {"all": nested, "all, by the default thresholds": default}).items():
        print(f"| {name} | {' | '.join(map(str, own.sum(axis=0)))} |")
    inside = np.concatenate([(c.errors <= c.verdict.radii)[np.isfinite(c.errors + c.verdict.radii)] for c in cases])
    print(f"the 90% radii hold {inside.mean():.1%} of {len(inside)} landmarks")


def main(options):
    cases = []
    for path in options.data:
        dataset = open_dataset(path)
        prepared = prepare(dataset, anchors_each=False)
        parts = folds([case.group for case in dataset.cases], FOLDS, options.seed)
        kept = [sorted(prepared.examples.keys() - part) for part in parts]
        full, brief = ([train(prepared, own, share * options.effort) for own in kept] for share in (1, BRIEF))
        cases += judged(path, prepared, parts, full, brief)
    report(cases)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0, help="of the folds")
    main(parser.parse_args())
