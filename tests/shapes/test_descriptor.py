import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from anatomark.geometry.mesh import unit
from anatomark.geometry.sampling import box_pattern
from anatomark.geometry.transforms import random_rotations
from anatomark.runtime.errors import AnatomarkError
from anatomark.shapes.descriptor import describe

BOX = box_pattern(5, 5, 5)


def junctions(rotations):
    """Three soft edges of random direction, place and falling strength in each box, seen through `rotations`."""
    rng = np.random.default_rng(0)
    normals, places = unit(rng.standard_normal((len(rotations), 3, 3))), rng.uniform(-1, 1, (len(rotations), 1, 3))
    depths = BOX @ rotations.mT @ normals.mT - places
    return (np.tanh(depths / 1.5) @ [1, 0.6, 0.3]).reshape(-1, 5, 5, 5)


def reference(box, projected):
    """The same steps in plain NumPy."""
    cells = np.lib.stride_tricks.sliding_window_view(box, (2, 2, 2)).reshape(-1, 8)
    gradients = cells @ box_pattern(2, 2, 2) * np.exp(-(box_pattern(4, 4, 4) ** 2).sum(axis=1) / 4)[:, None]

    def peak(vectors, directions):
        """Where the histogram of `vectors` is highest, among `directions` and near them."""

        def votes(direction):
            return np.maximum(unit(vectors) @ direction, 0) ** 8 * np.linalg.norm(vectors, axis=1)

        best = max(directions, key=lambda direction: votes(direction).sum())
        return unit(votes(unit(votes(best) @ directions)) @ directions)

    first = peak(gradients, unit(gradients))
    across = gradients - np.outer(gradients @ first, first)
    second = peak(across if projected else gradients, unit(across))
    x, y, z = (unit(gradients) @ np.c_[first, second, np.cross(first, second)]).T
    rows = np.abs(np.clip(6 * z + 5.5, 0, 11)[:, None] - np.arange(12))
    columns = np.abs((6 * np.arctan2(y, x)[:, None] / np.pi - np.arange(12)) % 12 - 6)
    shares = np.maximum(1 - rows, 0), np.maximum(1 - columns, 0)
    return unit(np.einsum("n,nr,nc->rc", np.linalg.norm(gradients, axis=1), *shares).ravel())


@pytest.mark.parametrize("projected", [False, True])
def test_matches_a_plain_reference(projected):
    boxes = np.random.default_rng(0).random((20, 5, 5, 5))
    wanted = [reference(box, projected) for box in boxes]
    np.testing.assert_allclose(describe(boxes, projected=projected), wanted, atol=3e-3)


def test_holds_under_random_rotations():
    rng = np.random.default_rng(1)
    one, other = (describe(junctions(random_rotations(rng, 500))) for _ in range(2))
    turned, unrelated = np.linalg.norm(one - other, axis=1), np.linalg.norm(one - np.roll(other, 1, axis=0), axis=1)
    assert np.median(turned) < 0.04
    assert np.percentile(turned, 95) < 0.16
    assert np.median(unrelated) > 0.2


def test_quarter_turns_brightness_and_contrast_change_nothing():
    upright = np.tile(np.eye(3), (24, 1, 1))
    expected = describe(junctions(upright))
    np.testing.assert_allclose(describe(junctions(Rotation.create_group("O").as_matrix())), expected, atol=1e-3)
    np.testing.assert_allclose(describe(700 * junctions(upright) - 50), expected, atol=1e-3)


def test_an_edge_looks_the_same_wherever_it_lies_and_whichever_side_is_bright():
    depth = BOX[:, 0].reshape(5, 5, 5)
    centred, off_centre, reversed_ = describe([depth > 0, depth > 1, depth < 0])
    assert np.linalg.norm(centred) == pytest.approx(1)
    np.testing.assert_allclose([off_centre, reversed_], [centred, centred], atol=1e-5)


@pytest.mark.parametrize("value", [0.0, 0.3, 1e6, np.nan])
def test_a_flat_box_has_no_direction(value):
    assert not describe(np.full((1, 5, 5, 5), value)).any()


def test_refuses_boxes_that_are_not_cubes():
    with pytest.raises(AnatomarkError, match="side"):
        describe(np.zeros((2, 5, 5, 4)))
