"""A convolutional network that labels voxels from coarse to fine, with its backward pass.

Each level reads the scan at its own resolution, adds what the level above has worked out, and labels its own voxels.
In training a level's crop is the middle of the next coarser one's. So a step sees as far as a U-Net on a crop of 64
times the voxels, and the coarse levels get as many examples as the finest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from anatomark.learning import dense, winograd
from anatomark.runtime.registry import stored
from anatomark.runtime.simd import aligned_empty, padded

Weights = dict[str, np.ndarray]

_NEVER = -1e4  # the logit of the lanes beyond the last class
_OWN_START = 0.3


@dataclass(frozen=True)
class LevelPlan:
    """`blocks` residual convolutions of `width` channels, with 1 or 3 `taps` across slices.

    A cell has `inputs` values and `voxels` voxels, and holds `children` cells of the next finer level.
    """

    inputs: int
    width: int
    blocks: int
    taps: int
    voxels: int
    children: int


@stored("pyramid-level")
@dataclass(frozen=True, eq=False)
class Level:
    """Features are [slice, row, column, channel]. Every layer but the stem rectifies its input."""

    weights: Weights

    @classmethod
    def initial(cls, plan: LevelPlan, finer_width: int, head: int, classes: int, rng: np.random.Generator) -> "Level":
        """A voxel gets `head` features of its own before it is classified."""
        layers = {
            "stem": ((plan.inputs, plan.width), 2.0),
            **{f"block {n}": ((3, 3, plan.taps, plan.width, plan.width), 0.25) for n in range(plan.blocks)},
            "voxels": ((plan.width, plan.voxels * head), 1.0),
            "classes": ((head, classes), 0.6),
        }
        if plan.children:
            layers["children"] = ((plan.width, plan.children * finer_width), 0.1)
        weights = {}
        for name, (shape, gain) in layers.items():
            weights[name] = rng.normal(0, gain / np.sqrt(prod(shape[:-1])), shape).astype(np.float32)
            weights[f"{name} bias"] = np.zeros(shape[-1], np.float32)
        for name in {"voxels", "children"} & set(weights):  # so that a cell's voxels start out nearly alike
            own = weights[name].reshape(plan.width, plan.voxels, -1)
            own[:] = own[:, :1] + _OWN_START * own[::-1]
        return cls(weights)

    def states(self, inputs: np.ndarray, inherited: np.ndarray | None) -> np.ndarray:
        """A stack of the features before each block, and after the last."""
        stem = self.linear("stem", inputs)
        if inherited is not None:
            stem += inherited
        return winograd.convolve(stem, self._components, self._biases)

    def blocks_within(self, stem: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """The last of `states` in the `runs` of `winograd.convolve_runs`, from a `stem` that is zero elsewhere.

        It overwrites `stem`.
        """
        state, spare = stem, aligned_empty(*stem.shape, zeroed=True)
        for matrices, bias in zip(self._components, self._biases, strict=True):
            winograd.convolve_runs(state, matrices, bias, runs, spare)
            state, spare = spare, state
        return state

    def logits(self, features: np.ndarray) -> np.ndarray:
        """(voxels, classes filled up to whole vectors), with each cell's voxels together."""
        return self.linear("classes", self.voxel_features(features))

    def voxel_features(self, features: np.ndarray) -> np.ndarray:
        return self.linear("voxels", features).reshape(-1, len(self.weights["classes"]))

    def linear(self, name: str, features: np.ndarray) -> np.ndarray:
        matrix, bias = self._linears[name]
        rows = np.ascontiguousarray(features).reshape(-1, len(matrix))
        return dense.apply(rows, matrix, bias, name != "stem").reshape(*features.shape[:-1], -1)

    def linear_backward(self, name: str, features: np.ndarray, gradient: np.ndarray, found: Weights) -> np.ndarray:
        """The gradient at `features`. Those of the layer's weights go into `found`."""
        inputs, outputs = self.weights[name].shape
        rows = np.ascontiguousarray(features).reshape(-1, inputs)
        through, of_matrix, of_bias = dense.backpropagate(
            gradient.reshape(len(rows), -1), rows, self._linears[name][0], name != "stem"
        )
        found[name], found[f"{name} bias"] = of_matrix[:, :outputs], of_bias[:outputs]
        return through.reshape(*features.shape[:-1], -1)

    def blocks_backward(self, states: np.ndarray, gradient: np.ndarray, found: Weights) -> np.ndarray:
        """From the gradient at the last of the `states` to that at the first."""
        gradient, *of_blocks = winograd.backpropagate(gradient, states, self._adjoints)
        for name, of_weights, of_bias in zip(self._blocks[0], *of_blocks, strict=True):
            found[name], found[f"{name} bias"] = of_weights, of_bias
        return gradient

    def ready(self) -> "Level":
        """Itself, with the matrices worked out that threads would otherwise wait for each other to make."""
        _ = self._components, self._adjoints, self._biases, self._linears
        return self

    @cached_property
    def _linears(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        matrices = {name: own for name, own in self.weights.items() if own.ndim == 2}
        return {name: (padded(own), padded(self.weights[f"{name} bias"], _NEVER)) for name, own in matrices.items()}

    @cached_property
    def _blocks(self) -> tuple[list[str], np.ndarray]:
        names = [name for name, taps in self.weights.items() if taps.ndim == 5]
        return names, np.stack([self.weights[name] for name in names])

    @cached_property
    def _biases(self) -> np.ndarray:
        return np.array([self.weights[f"{name} bias"] for name in self._blocks[0]])

    @cached_property
    def _components(self) -> np.ndarray:
        return winograd.components(self._blocks[1])

    @cached_property
    def _adjoints(self) -> np.ndarray:
        return winograd.adjoint_components(self._blocks[1])


def fold(array: np.ndarray, by: Sequence[int]) -> np.ndarray:
    """[slice, row, column, channel] with each block of `by` cells made one cell, and its channels side by side."""
    (a, b, c), (i, j, k) = by, np.floor_divide(array.shape[:3], by)
    return np.ascontiguousarray(array.reshape(i, a, j, b, k, c, -1).transpose(0, 2, 4, 1, 3, 5, 6)).reshape(i, j, k, -1)


def unfold(array: np.ndarray, by: Sequence[int]) -> np.ndarray:
    """Undoes `fold`."""
    (a, b, c), (i, j, k) = by, array.shape[:3]
    split = array.reshape(i, j, k, a, b, c, -1).transpose(0, 3, 1, 4, 2, 5, 6)
    return np.ascontiguousarray(split).reshape(i * a, j * b, k * c, -1)
