import numpy as np
from volume_files import random_grid

from anatomark.labelling.fitted.blocks import BLOCK, assemble

LATTICE = random_grid(1, (5, 6, 7))
CELLS = np.argwhere(np.ones(LATTICE.shape))


def test_blocks_cut_from_one_field_give_it_back_in_its_place():
    def field(points):
        return np.sin(points @ [0.3, -0.2, 0.5])

    blocks = field(LATTICE.to_world(CELLS[:, None] + BLOCK / 2)).astype(np.float32)
    whole = assemble(LATTICE, np.zeros(LATTICE.shape, bool), CELLS, blocks)
    assert whole.grid.shape == (8, 10, 12)
    np.testing.assert_allclose(whole.array.ravel(), field(whole.grid.points()), atol=1e-5)


def test_a_cell_without_a_block_says_whether_it_is_inside():
    rng = np.random.default_rng(0)
    inside, probed = rng.random(LATTICE.shape) < 0.5, rng.random(len(CELLS)) < 0.5
    blocks = rng.random((len(CELLS), len(BLOCK)), np.float32)
    blocks[~probed] = inside.ravel()[~probed, None]
    sparse = assemble(LATTICE, inside, CELLS[probed], blocks[probed])
    np.testing.assert_allclose(sparse.array, assemble(LATTICE, ~inside, CELLS, blocks).array, atol=1e-6)
