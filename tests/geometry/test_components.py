import numpy as np
import pytest
from scipy import ndimage

from anatomark.geometry.components import Components


@pytest.mark.parametrize("seed", range(40))
def test_pieces_and_cavities_are_those_of_scipy(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 12, 3)) < rng.choice([0, 0.05, 0.15, 0.6, 0.8, 1])
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    gaps = ndimage.label(np.pad(~mask, 1, constant_values=True))[0][1:-1, 1:-1, 1:-1]
    wanted = np.where(mask, pieces, np.where(gaps > 1, gaps + count, 0))
    found = Components.of(mask)
    numbers = found.painted(np.arange(len(found.sizes)))
    assert len({*zip(numbers.flat, wanted.flat, strict=True)}) == len(np.unique(wanted)) == len(np.unique(numbers))
    assert np.array_equal(numbers == 0, wanted == 0) and np.array_equal(found.painted(found.solid), mask)
    assert np.array_equal(found.sizes, np.bincount(numbers.ravel())) and (np.diff(found.sizes[1:]) <= 0).all()
    assert np.array_equal(found.at(np.arange(mask.size)), numbers.ravel())
    for number in range(1, len(found.sizes)):
        box, alone = found.alone(number)
        assert np.array_equal(alone, numbers[box] == number) and alone.sum() == found.sizes[number]
