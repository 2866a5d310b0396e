"""True curves with the points that were predicted along them."""

from dataclasses import replace

from anatomark.geometry import Curve
from anatomark.geometry.landmarks import off_curves
from anatomark.io.cases import Dataset
from anatomark.io.landmarks.matching import Matching


def with_predicted_curves(truth: Dataset, predicted: Dataset) -> Dataset:
    """`truth`, with each curve resampled to the predicted one's number of points, and under their names.

    A cohort's curves get their number of points from its own cases, so a test set's may differ from the model's.
    Curves are paired by name, or by order if no name is shared.
    """
    by_name = {curve.name: curve for curve in predicted.curves}
    partners = [by_name.get(curve.name) for curve in truth.curves]
    if not any(partners) and len(partners) == len(predicted.curves):
        partners = list(predicted.curves)
    own = list(truth.landmark_names)
    names = [own[index] for index in off_curves(len(own), truth.curves)]
    curves: list[Curve] = []
    resampled = []
    for curve, partner in zip(truth.curves, partners, strict=True):
        source, model = (predicted, partner) if partner and not curve.patch else (truth, curve)
        points = [source.landmark_names[index] for index in model.indices]
        curves.append(replace(model, indices=tuple(range(len(names), len(names) + len(points)))))
        names += points
        same = len(points) == len(curve.indices)
        resampled += [] if same else [(curve, curves[-1])]
        for place, index in enumerate(curve.indices):
            own[index] = points[place] if same else ""
    if not curves or len(set(names)) < len(names):
        return truth
    matching = Matching(tuple(names), {"": tuple(own)}, {}, (), tuple(curves), {"": resampled})
    cases = tuple(replace(c, landmarks=c.landmarks and matching.apply("", c.landmarks)) for c in truth.cases)
    return replace(truth, cases=cases, landmark_names=matching.names, curves=matching.curves)
