import numpy as np
import pytest
from scipy.spatial.distance import cdist

from anatomark.geometry.transforms import random_rotations
from anatomark.landmarks.learned.votes import consensus, mean_vote, piled, read_votes

CLUSTERS = np.array([(500.0, 0, 0), (512, 3, 0), (500, -9, 20)])


def scattered(count):
    rng = np.random.default_rng(count)
    return rng.normal(rng.choice(CLUSTERS, count, p=(0.6, 0.3, 0.1))), rng.uniform(0.1, 1, count)


@pytest.mark.parametrize("shared", [True, False])
def test_votes_are_offsets_in_their_probes_frames(shared):
    rng = np.random.default_rng(0)
    outputs, centres = rng.normal(size=(9, 2, 4)).astype(np.float32), rng.normal(size=(9, 3))
    frames = random_rotations(rng, 9)[0 if shared else slice(None)]
    expected = centres[:, None] + 3 * outputs[..., :3] @ np.swapaxes(frames, -1, -2)
    np.testing.assert_allclose(read_votes(outputs, centres, frames, 3.0)[0], expected, atol=1e-5)


@pytest.mark.parametrize("count", [1, 20, 400])
def test_the_consensus_is_a_plain_mean_shift_of_the_strongest_votes(count):
    def plain(votes, weights):
        strongest = np.argsort(-weights)[:256]
        votes, weights = votes[strongest], weights[strongest]
        shares = weights / (1 + cdist(votes[:32], votes, "sqeuclidean") / 4) ** 2
        place = votes[shares.sum(axis=1).argmax()]
        for _ in range(4):
            place = np.average(votes, axis=0, weights=weights / (1 + np.sum((votes - place) ** 2, axis=1) / 4) ** 2)
        return place

    votes, weights = scattered(count)
    found = consensus(np.stack([votes, -votes], axis=1), np.column_stack([weights, weights[::-1]]), 2.0)
    np.testing.assert_allclose(found, [plain(votes, weights), plain(-votes, weights[::-1])])


@pytest.mark.parametrize("count", [1, 20, 200])
def test_piles_are_the_peaks_of_a_plain_density(count):
    votes, weights = scattered(count)
    gaps = cdist(votes, votes) / 1.5
    shares = np.exp(-(gaps**2) / 2) * weights
    density = shares.sum(axis=1)
    peaks = [n for n in range(count) if density[n] == density[gaps[n] < 2].max()]
    positions, piles = piled(votes, weights.astype(np.float32), 1.5)
    np.testing.assert_allclose(piles, density[peaks], rtol=1e-4)
    np.testing.assert_allclose(positions, shares[peaks] @ votes / density[peaks, None], atol=1e-3)


def test_equal_votes_make_one_pile():
    positions, piles = piled(np.full((4, 3), 7.0), np.ones(4, np.float32), 1.0)
    assert positions.tolist() == [[7, 7, 7]] and piles.tolist() == [4]


def test_the_mean_votes_error_holds_both_their_scatter_and_their_own_errors():
    votes, errors = scattered(30)
    shares = np.linspace(0.001, 1, 30)
    weights = shares / errors**2
    mean = np.average(votes, axis=0, weights=weights)
    position, error = mean_vote(votes, errors, shares)
    np.testing.assert_allclose(position, mean)
    assert error**2 == pytest.approx(np.average(np.sum((votes - mean) ** 2, axis=1) + errors**2, weights=weights))
