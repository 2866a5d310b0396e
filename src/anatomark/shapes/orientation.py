"""How each case is turned, judged from its masks, for data sets without enough landmarks to tell."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from anatomark.geometry.transforms import Similarity, rotation_angle
from anatomark.runtime.workers import Workers
from anatomark.shapes.region import Region

_POINTS = 300
_PROBED_CASES = 12
_CLEARLY_BETTER = 0.6


def orient(cases: Sequence[Mapping[int, Region]], workers: Workers) -> list[np.ndarray]:
    """Each case's rotation from a reference case. Turns of over 45 degrees are tried only if the set shows some."""
    clouds = workers.map(_cloud, cases)
    reference = clouds[
        min(
            range(len(cases)),
            key=lambda n: (-len(cases[n]), max((r.cut_share > 0.25 for r in cases[n].values()), default=True)),
        )
    ]
    quarter_turns = Rotation.create_group("O").as_matrix()

    def upright(cloud: np.ndarray) -> tuple[float, np.ndarray]:
        return _register(reference, cloud, np.eye(3))

    def any_way(cloud: np.ndarray) -> tuple[float, np.ndarray]:
        if len(cloud) < 4:
            return upright(cloud)
        starts = _principal_axes(cloud) @ quarter_turns @ _principal_axes(reference).T
        return min((_register(reference, cloud, start) for start in starts), key=lambda fit: fit[0])

    fits = workers.map(upright, clouds)
    probed = np.unique(np.linspace(0, len(cases) - 1, _PROBED_CASES).astype(int))
    turned = [
        error < _CLEARLY_BETTER * fits[n][0]
        and rotation_angle(rotation) > 45
        and all(r.cut_share < 0.25 for r in cases[n].values())
        for n, (error, rotation) in zip(probed, workers.map(any_way, [clouds[n] for n in probed]), strict=True)
    ]
    if sum(map(bool, turned)) > 0.15 * len(turned):
        fits = workers.map(any_way, clouds)
    return [rotation for _, rotation in fits]


def _cloud(regions: Mapping[int, Region]) -> np.ndarray:
    """(n, 4): surface points, with the label as a fourth coordinate so large that only like labels pair up."""
    parts = [np.empty((0, 4))]
    for label, region in regions.items():
        points = region.outline().points
        chosen = np.random.default_rng(0).permutation(len(points))[: max(40, _POINTS // len(regions))]
        parts.append(np.column_stack([points[chosen], np.full(len(chosen), 1e6 * label)]))
    return np.concatenate(parts)


def _principal_axes(cloud: np.ndarray) -> np.ndarray:
    axes = np.linalg.eigh(np.cov(cloud[:, :3].T))[1]
    return axes * np.sign(np.linalg.det(axes))


def _register(reference: np.ndarray, cloud: np.ndarray, rotation: np.ndarray) -> tuple[float, np.ndarray]:
    """Iterated closest points from one start: the mean squared distance left, and the rotation."""
    reference, cloud = reference[np.isin(reference[:, 3], cloud[:, 3])], cloud[np.isin(cloud[:, 3], reference[:, 3])]
    if len(cloud) < 4:
        return np.inf, np.eye(3)
    source, target = reference[:, :3], cloud[:, :3]
    pose = Similarity(rotation, 1.0, target.mean(axis=0) - rotation @ source.mean(axis=0))
    in_reference, in_cloud = KDTree(reference), KDTree(cloud)
    for _ in range(10):
        there, forward = in_cloud.query(np.column_stack([pose.apply(source), reference[:, 3]]))
        back, backward = in_reference.query(np.column_stack([pose.undo(target), cloud[:, 3]]))
        pose = Similarity.fit(np.r_[source, source[backward]], np.r_[target[forward], target])
    return float(np.mean(there**2) + np.mean((pose.scale * back) ** 2)), pose.rotation
