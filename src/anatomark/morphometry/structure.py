"""The analysis of one structure, of the landmarks, or of several together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from anatomark.geometry import Mesh
from anatomark.morphometry.covariates import MIRRORED, SIZE, Covariate
from anatomark.morphometry.missing import completed
from anatomark.morphometry.model import ProcrustesModel, centroid_sizes, superimposed
from anatomark.morphometry.permutation import ShapeTest, permutation_test
from anatomark.morphometry.quality import Quality, model_quality
from anatomark.morphometry.sliding import slid
from anatomark.morphometry.specimens import Specimens
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.correspondence import Match
from anatomark.shapes.sides import mirror_images, mirrored

_TESTED_IF_SEEN = 0.5  # share of the cases


@dataclass(frozen=True, eq=False)
class Comparison:
    """The `test` of one `term` after the `adjusted` ones, on the cases at `rows`.

    `means` has the shape (points, 3) that the linear model gives each group, or a low and a high value of the term.
    """

    term: Covariate
    adjusted: tuple[str, ...]
    rows: np.ndarray
    test: ShapeTest
    means: dict[str, np.ndarray]

    @cached_property
    def differences(self) -> np.ndarray:
        """(points,): the largest distance in mm between two of the `means`."""
        means = np.array(list(self.means.values()))
        return np.max([np.linalg.norm(means - mean, axis=2).max(axis=0) for mean in means], axis=0)

    @property
    def difference(self) -> float:
        """The root mean square of the `differences` at the tested points."""
        return float(np.sqrt(np.mean(self.differences[np.isfinite(self.test.point_p)] ** 2)))


@dataclass(frozen=True, eq=False)
class StructureShapes:
    """`matches` (for a structure's meshes) and `coefficients` (in standard deviations) are keyed by case name.

    Arrays have a row for each of `cases`, in mm. `points` (cases, points, 3) lie where the case does, and are guessed
    where `estimated`. `prepared` are these after sliding, and reflected where `mirrored`; `aligned` are their
    Procrustes coordinates. `quality` is None under an earlier analysis's model. `comparisons` are keyed by column.
    """

    model: ProcrustesModel
    matches: dict[str, Match]
    coefficients: dict[str, np.ndarray]
    quality: Quality | None
    cases: tuple[str, ...]
    points: np.ndarray
    estimated: np.ndarray
    mirrored: np.ndarray
    prepared: np.ndarray
    aligned: np.ndarray
    comparisons: dict[str, Comparison] = field(default_factory=dict)

    def mesh(self, row: int) -> Mesh:
        """One case's mesh where it lies, facing outwards. Under an earlier model, what it lacks is completed."""
        points = self.matches[self.cases[row]].mesh.vertices if self.quality else self.points[row]
        return Mesh(points, self.model.mean.faces[:, :: -1 if self.mirrored[row] else 1])

    @cached_property
    def volumes_and_areas(self) -> list[tuple[float, float]]:
        return [(mesh.volume, mesh.area) for mesh in map(self.mesh, range(len(self.cases)))]

    @cached_property
    def centroid_sizes(self) -> np.ndarray:
        return centroid_sizes(self.prepared)

    @cached_property
    def distances(self) -> np.ndarray:
        """Each case's root mean square distance in mm from the mean shape."""
        return np.sqrt(np.sum((self.aligned - self.model.mean.vertices) ** 2, axis=2).mean(axis=1))


def analysed(
    specimens: Specimens, groups: Sequence[str], keep_size: bool, slide: bool, model: ProcrustesModel | None = None
) -> StructureShapes:
    """Mirror, complete, slide and align `specimens`, among themselves or by an earlier `model`."""
    flipped = specimens.mirrored
    flipped = flipped ^ mirror_images(mirrored(specimens.points, flipped), model.mean.vertices if model else None)
    alike, quality = mirrored(specimens.points, flipped), None
    if model:
        whole = np.array([model.complete(points) for points in alike])
        prepared = slid(whole, model.curves, model.mean.vertices)
        aligned = model.align(prepared)
    else:
        whole, curves = completed(alike), specimens.curves if slide else ()
        prepared = slid(whole, curves)
        aligned = superimposed(prepared, keep_size, specimens.axes)
        outward = specimens.faces[:, :: -1 if Mesh(aligned[0], specimens.faces).volume < 0 else 1]
        model = ProcrustesModel.of_aligned(
            aligned, outward, keeps_size=keep_size, names=specimens.names, curves=curves, parts=specimens.parts
        )
        quality = model_quality(aligned, groups, len(model.deviations))
    coefficients = np.tensordot(aligned - model.mean.vertices, model.modes, ((1, 2), (1, 2))) / model.deviations
    return StructureShapes(
        model,
        specimens.matches,
        dict(zip(specimens.cases, coefficients, strict=True)),
        quality,
        specimens.cases,
        mirrored(whole, flipped),
        specimens.estimated,
        flipped,
        prepared,
        aligned,
    )


def measured_covariate(shapes: StructureShapes, name: str) -> Covariate:
    """`SIZE`, which is the logarithm of centroid size, or `MIRRORED`."""
    if name == SIZE:
        return Covariate(SIZE, np.log(shapes.centroid_sizes), logarithmic=True)
    return Covariate(MIRRORED, shapes.mirrored.astype(float), ("as given", "mirrored"))


def compared(shapes: StructureShapes, term: Covariate, others: Sequence[Covariate], subjects: np.ndarray) -> Comparison:
    """Test `term` after `others`, on the cases that have a value for all and the points that most of them show."""
    rows = np.flatnonzero(np.isfinite([each.values for each in (term, *others)]).all(axis=0))
    if len(rows) < 3:
        raise AnatomarkError("fewer than three cases have all the values that it needs", "fill in cases.csv")
    term, aligned = term.of(rows), shapes.aligned[rows]
    design = np.hstack([np.empty((len(rows), 0)), *(other.of(rows).design() for other in others)])
    seen = 1 - shapes.estimated[rows].mean(axis=0)
    test = permutation_test(aligned, term.design(), design, subjects[rows], seen >= min(_TESTED_IF_SEEN, seen.max()))
    shown = term.shown()
    offsets = term.design(np.array(list(shown.values()))) - term.design().mean(axis=0)
    means = aligned.mean(axis=0) + np.tensordot(offsets, test.effects, 1)
    return Comparison(term, tuple(other.name for other in others), rows, test, dict(zip(shown, means, strict=True)))
