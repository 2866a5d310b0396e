import numpy as np
import pytest

from anatomark.labelling.network.updates import Updates
from anatomark.learning.pyramid import Level, LevelPlan

VOXELS = 4


def updates():
    return Updates(Level.initial(LevelPlan(16, 32, 1, 1, VOXELS, VOXELS), 32, 16, 3, np.random.default_rng(0)), VOXELS)


def gradient(level, rng, scale=1.0):
    return {name: scale * rng.standard_normal(own.shape, np.float32) for name, own in level.weights.items()}


def test_what_one_voxel_of_a_cell_is_taught_the_others_learn_too():
    learning, rng = updates(), np.random.default_rng(1)
    before = learning.level
    found = gradient(before, rng, 0.0)
    found["voxels"][:, :16] = taught = rng.standard_normal((32, 16), np.float32)
    learning.step([learning.flat(found)], 0.01, 0)
    moves = (learning.level.weights["voxels"] - before.weights["voxels"]).reshape(32, VOXELS, 16)
    gains = -np.einsum("ivo,io->v", moves, taught)
    assert gains[0] > gains[1] > 0.4 * gains[0]
    assert gains[1:] == pytest.approx(gains[1], rel=1e-3)


def test_what_a_finer_level_asks_for_reaches_the_voxels_own_features():
    learning, rng = updates(), np.random.default_rng(1)
    before = learning.level
    found = gradient(before, rng, 0.0)
    found["children"] = asked = rng.standard_normal((32, VOXELS * 32), np.float32)
    learning.step([learning.flat(found)], 0.01, 0)
    moves = (learning.level.weights["voxels"] - before.weights["voxels"]).reshape(32, VOXELS, 16)
    own = asked.reshape(32, VOXELS, 32)[..., :16]
    assert np.vdot(moves, own) < -0.3 * np.linalg.norm(moves) * np.linalg.norm(own)


def test_one_huge_gradient_does_not_steer_the_later_steps():
    def direction_after(outlier):
        learning, rng = updates(), np.random.default_rng(1)
        for step in range(30):
            before = learning.level
            learning.step([learning.flat(gradient(before, rng, outlier if step == 25 else 1.0))], 0.01, 0)
        return (learning.level.weights["block 0"] - before.weights["block 0"]).ravel()

    assert np.corrcoef(direction_after(1.0), direction_after(1000.0))[0, 1] > 0.95
