import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group

from anatomark.landmarks.spectral import alignment, by_size, local_similarity, spectral_clusters


def clusters_of(points, **options):
    return spectral_clusters(local_similarity(cdist(points, points, "sqeuclidean")), **options)


@pytest.mark.parametrize("count", range(2, 7))
@pytest.mark.parametrize("seed", range(3))
def test_planted_clusters_of_unequal_size_and_spread_are_found_with_their_number(count, seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(count), rng.integers(8, 16, count)))
    points = 12 * np.eye(6)[truth] + rng.standard_normal((len(truth), 6)) * rng.uniform(0.3, 1, count)[truth, None]
    np.testing.assert_array_equal(clusters_of(points), by_size(truth))


def test_rings_that_k_means_would_cut_stay_whole():
    angles = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    np.testing.assert_array_equal(clusters_of(np.vstack([ring, 4 * ring]), counts=[2]), np.repeat([0, 1], 80))


def test_alignment_undoes_a_rotation_and_matches_a_search_over_all_angles():
    assert alignment(np.repeat(np.eye(4), 5, axis=0) @ special_ortho_group.rvs(4, random_state=0)) == pytest.approx(1)
    angles = np.random.default_rng(0).normal(np.repeat([0.3, 1.7], 10), 0.25)
    turned = angles + np.linspace(0, np.pi / 2, 2000)[:, None]
    cost = (1 / np.maximum(np.cos(turned) ** 2, np.sin(turned) ** 2)).sum(axis=1).min()
    found = alignment(np.column_stack([np.cos(angles), np.sin(angles)]))
    assert found == pytest.approx(1 - (cost / 20 - 1) / 2, abs=1e-4)


def test_too_few_points_make_one_cluster_and_exact_copies_stay_together():
    assert clusters_of(np.eye(3)).tolist() == [0, 0, 0]
    assert clusters_of(np.repeat(np.eye(2), 6, axis=0)).tolist() == [0] * 6 + [1] * 6
