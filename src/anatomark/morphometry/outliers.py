"""The cases of an analysis that stand out, and why."""

import numpy as np

from anatomark.morphometry.structure import StructureShapes
from anatomark.report.suspects import outliers

_ODD_LANDMARK = 5.0  # times its usual distance from the mean; among many landmarks, chance gives some large ones
_ODD_NEWCOMER = 2.5  # times the distance that an earlier model expects


def odd_cases(name: str, shapes: StructureShapes) -> dict[str, str]:
    """Each outlier's reason by its name: a shape far from the mean, or one landmark far from its place."""
    model, reasons = shapes.model, {}
    offsets = np.linalg.norm(shapes.aligned - model.mean.vertices, axis=2)
    if shapes.quality is None:
        ratios = shapes.distances / (np.sqrt(np.sum(model.deviations**2) / offsets.shape[1]) or np.inf)
        far = {int(n): float(ratios[n]) for n in np.flatnonzero(ratios > _ODD_NEWCOMER)}
    else:
        far = outliers(shapes.distances)
    for n, ratio in far.items():
        worst = f", most of all at {model.names[offsets[n].argmax()]}" if model.names else ""
        reasons[n] = f"the shape of {name} is unusual, {ratio:.1f} times as far from the mean as most{worst}"
    for point, landmark in enumerate(model.names):
        own = np.where(shapes.estimated[:, point], np.nan, offsets[:, point])
        for n, ratio in outliers(own, _ODD_LANDMARK).items():
            if offsets[n, point] > _ODD_LANDMARK * np.median(offsets):
                reasons.setdefault(n, f"its landmark {landmark} lies {ratio:.0f} times as far from its place as usual")
    return {shapes.cases[n]: reasons[n] for n in sorted(reasons)}
