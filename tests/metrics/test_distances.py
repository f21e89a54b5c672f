import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric
from torch_fidelity.metric_isc import isc_features_to_metric
from torch_fidelity.metric_kid import kid_features_to_metric

from metrics.features import Features
from metrics.fid import GaussianEstimator, compute_fid, compute_frechet_distance
from metrics.hwd import compute_writer_hwds
from metrics.inception_score import compute_inception_score
from metrics.kid import KernelSums, compute_kid
from tests.metrics.helpers import sample_gaussian_sets


def compute_reference_kid(a, b, subset_count, subset_size):
    """Return torch-fidelity's mean and standard deviation over subsets."""
    options = {"kid_subsets": subset_count, "kid_subset_size": subset_size, "verbose": False}
    result = kid_features_to_metric(torch.from_numpy(a), torch.from_numpy(b), **options)
    return result["kernel_inception_distance_mean"], result["kernel_inception_distance_std"]


@pytest.mark.parametrize("shape", [(300, 200, 32), (20, 25, 64), (20, 200, 64)])
def test_fid_matches_torch_fidelity(shape):
    a, b = sample_gaussian_sets(*shape)
    statistics = (fid_features_to_statistics(torch.from_numpy(rows)) for rows in (a, b))
    (expected,) = fid_statistics_to_metric(*statistics, verbose=False).values()
    assert compute_fid(a, b) == pytest.approx(expected, rel=1e-6)


def test_fid_matches_closed_form_in_one_dimension():
    a, b = sample_gaussian_sets(50, 70, 1)
    expected = (a.mean() - b.mean()) ** 2 + (a.std(ddof=1) - b.std(ddof=1)) ** 2
    assert compute_fid(a, b) == pytest.approx(expected)


@given(st.tuples(st.integers(2, 12), st.integers(2, 12), st.integers(1, 300)), st.integers(0, 99))
def test_fid_is_positive_and_symmetric_at_any_rank(shape, seed):
    a, b = (rows.astype(np.float32) for rows in sample_gaussian_sets(*shape, seed))
    assert 0 <= compute_fid(a, a) < 1e-4
    assert 0 < compute_fid(a, b) == pytest.approx(compute_fid(b[::-1], a), rel=1e-6)


@pytest.mark.parametrize("shape", [(300, 200, 32), (20, 25, 64), (34, 200, 32)])
def test_fid_with_excluded_rows_equals_fid_of_remaining_rows(shape):
    a, b = sample_gaussian_sets(*shape)
    a[:, 0] = b[:, 1] = 0  # constant features
    mask_a, mask_b = (np.arange(len(rows)) % 5 == 0 for rows in (a, b))
    fits = GaussianEstimator(a).fit(mask_a), GaussianEstimator(b).fit(mask_b)
    expected = compute_fid(a[~mask_a], b[~mask_b])
    assert compute_frechet_distance(*fits) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("counts", [(5, 3), (9, 9)])
def test_fid_of_collapsed_sets_is_their_squared_distance(counts):
    assert compute_fid(np.zeros((counts[0], 8)), np.ones((counts[1], 8))) == 8


def test_kid_matches_torch_fidelity_on_whole_sets():
    a, b = sample_gaussian_sets(1100, 1100, 16)
    expected, _ = compute_reference_kid(a, b, 1, 1100)
    assert compute_kid(a, b) == pytest.approx(expected, rel=1e-9)


def test_kid_matches_mean_of_torch_fidelity_subsets():
    a, b = sample_gaussian_sets(300, 200, 16)
    mean, std = compute_reference_kid(a, b, 400, 100)
    assert compute_kid(a, b) == pytest.approx(mean, abs=3 * std / 400**0.5)


def test_kid_with_excluded_group_equals_kid_of_remaining_rows():
    a, b = sample_gaussian_sets(30, 20, 8)
    groups_a, groups_b = np.arange(30) % 4, np.arange(20) % 3
    sums = KernelSums(a, b, (groups_a, groups_b))
    for group in range(4):
        expected = compute_kid(a[groups_a != group], b[groups_b != group])
        assert sums.compute_kid(group) == pytest.approx(expected)


def test_inception_score_matches_torch_fidelity():
    logits = 3 * sample_gaussian_sets(237, 2, 40)[0]
    expected = isc_features_to_metric(torch.from_numpy(logits), rng_seed=7)["inception_score_mean"]
    assert compute_inception_score(logits, 7) == pytest.approx(expected, rel=1e-9)


def test_hwd_weights_all_columns_of_a_writer_equally():
    generated = Features(np.array([[6, 0, 1], [6, 16, 3], [0, 1, 1.0]]), np.array(["a", "a", "b"]))
    real = Features(np.array([[0, 0, 2], [0, 0, 9], [7, 7, 1.0]]), np.array(["a", "b", "c"]))
    assert compute_writer_hwds(generated, real) == {"a": 5, "b": 1}
