"""Landmarks that are a structure's farthest point in some direction, and so are better read off its surface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from anatomark.geometry import Mesh
from anatomark.landmarks.detector import LandmarkExample
from anatomark.runtime.registry import stored

_DIRECTIONS = np.r_[np.eye(3), -np.eye(3)]
_FEWEST_CASES = 4


@stored("tip")
@dataclass(frozen=True, eq=False)
class Tip:
    """Landmark number `landmark` lies at `offset` from the extreme of structure `label` along `direction`.

    Both are in the anatomy's axes. Vertices within about `softness` mm of the extreme are averaged.
    """

    landmark: int
    label: int
    direction: np.ndarray
    softness: float
    offset: np.ndarray
    lobe_width: float = 15  # in softnesses: two lobes may reach about as far, and their mean would lie on neither

    def on(self, mesh: Mesh, rotation: np.ndarray) -> np.ndarray:
        heights = mesh.vertices @ (rotation @ self.direction) / self.softness
        lobe = np.linalg.norm(mesh.vertices - mesh.vertices[heights.argmax()], axis=1) < self.lobe_width * self.softness
        return softmax(heights[lobe]) @ mesh.vertices[lobe] + rotation @ self.offset


def find_tips(
    examples: Mapping[int, LandmarkExample],
    meshes: Mapping[int, Mapping[int, Mesh]],
    scatter: Sequence[float],
    voxel: float,
) -> tuple[Tip, ...]:
    """The landmarks that keep to an extreme far more closely than their `scatter`. `meshes` is by label, then case."""
    best: dict[int, tuple[float, Tip]] = {}
    for label, found in meshes.items() if scatter else ():
        cases = [n for n in examples if n in found]
        for direction in _DIRECTIONS:
            bare = Tip(0, label, direction, voxel, np.zeros(3))
            offsets = np.array(
                [
                    (examples[n].positions - bare.on(found[n], examples[n].rotation)) @ examples[n].rotation
                    for n in cases
                ]
            )
            for landmark, usual in enumerate(scatter):
                own = offsets[np.isfinite(offsets[:, landmark, 0]), landmark]
                miss = float(np.median(np.linalg.norm(own, axis=1))) if len(own) >= _FEWEST_CASES else np.inf
                if miss < min(4 * voxel, usual / 2, best.get(landmark, (np.inf,))[0]):
                    best[landmark] = miss, Tip(landmark, label, direction, voxel, np.median(own, axis=0))
    return tuple(tip for _, tip in best.values())
