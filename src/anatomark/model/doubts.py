"""Why a person should look at a prediction."""

from collections.abc import Sequence
from typing import Literal, Self

Kind = Literal[
    "anatomy not found",
    "unfamiliar scan",
    "anatomy twice",
    "ambiguous pose",
    "fragment",
    "landmark at a break",
    "improbable landmark",
    "vague landmark",
    "suspect landmark",
    "structure not found",
    "low quality",
    "voxels without values",
    "not calibrated",
]

_SENTENCES: dict[Kind, str] = {
    "anatomy not found": "not found: the scan does not look like the training scans",
    "unfamiliar scan": "the scan is unlike the training scans",
    "anatomy twice": "the scan seems to show the anatomy more than once",
    "ambiguous pose": "another pose or side fits nearly as well",
    "fragment": "the surface seems to be a fragment, or of another form",
    "landmark at a break": "landmark {} lies at a break, and may be broken off",
    "improbable landmark": "landmark {} is uncertain",
    "vague landmark": "landmark {} is uncertain",
    "suspect landmark": "landmark {} is uncertain",
    "structure not found": "{} was not found",
    "low quality": "{} has a low quality score",
    "voxels without values": "{} touches voxels that are NaN or infinite",
    "not calibrated": "the model learnt from too few cases to tell when it is wrong",
}


class Doubt(str):
    """One reason, as a sentence that also has its facts as fields.

    `landmark` or `structure` names what it is about; both are None if it is about the scan. `value` is the measure that
    crossed `threshold`: the chance that the scan shows the anatomy, how good a second location or pose is beside the
    first, the share that a fragment lacks, a landmark's mm from a break, its probability, a vague one's radius in mm,
    by how many standard deviations a suspect one looks worse than usual, or a structure's quality. It is None for a
    structure out of view, and for the last two kinds.

    >>> doubt = Doubt.of("low quality", 0.61, 0.8, structure="liver")
    >>> doubt, doubt.structure, doubt.threshold
    ('liver has a low quality score', 'liver', 0.8)
    """

    kind: Kind
    value: float | None
    threshold: float
    landmark: str | None
    structure: str | None

    @classmethod
    def of(
        cls,
        kind: Kind,
        value: float | None,
        threshold: float,
        *,
        landmark: str | None = None,
        structure: str | None = None,
        differences: Sequence[str] = (),
    ) -> Self:
        """`differences` are phrases for what plainly sets the scan apart, such as "its voxel size"."""
        sentence = _SENTENCES[kind].format(structure if landmark is None else landmark)
        doubt = cls(f"{sentence} in {' and in '.join(differences)}" if differences else sentence)
        doubt.kind, doubt.landmark, doubt.structure = kind, landmark, structure
        doubt.value, doubt.threshold = None if value is None else float(value), float(threshold)
        return doubt
