import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from metrics.statistics.sampling_error import (
    compute_pseudo_values,
    estimate_crossed_error,
    estimate_mean_error,
    estimate_swap_error,
)


def estimate_from_swaps(first, second, compute_score):
    def score_swapped(mask):
        return tuple(compute_score(np.where(m, second.T, first.T).T) for m in (mask, ~mask))

    return estimate_swap_error(score_swapped, len(first))


@given(st.integers(0, 1000), st.integers(3, 20))
def test_every_estimate_for_a_mean_matches_scipy(seed, writer_count):
    first, second = np.random.default_rng(seed).exponential(size=(2, writer_count))
    values = first - second
    leave_one_out_means = (values.sum() - values) / (writer_count - 1)
    swaps = estimate_from_swaps(first, second, np.mean)
    assert not swaps.sets_differ
    for error in (
        estimate_mean_error(compute_pseudo_values(values.mean(), leave_one_out_means)),
        estimate_crossed_error(np.tile(values, (4, 1)), np.ones(writer_count)),
        swaps.error,
    ):
        assert error.writer_terms == pytest.approx(values)
        assert error.standard_error == pytest.approx(stats.sem(values))
        assert error.degrees_of_freedom == pytest.approx(writer_count - 1)
        assert error.skewness == pytest.approx(stats.skew(values, bias=False) / writer_count**0.5)


def test_crossed_error_without_a_writer_effect_is_that_of_the_models():
    values = np.random.default_rng(0).normal(size=5)
    error = estimate_crossed_error(np.tile(values, (7, 1)).T, np.ones(7))
    assert (error.standard_error, error.degrees_of_freedom) == pytest.approx((stats.sem(values), 4))
    assert estimate_crossed_error(np.zeros((5, 7)), np.ones(7)).standard_error == 0


@pytest.mark.parametrize(
    ("weights", "expected"), [([5] * 5, 4), ([1, 1, 1, 1, 2], 36 / 8 - 1), ([1, 1, 1, 1, 999], 2)]
)
def test_unequal_weights_lower_the_degrees_of_freedom(weights, expected):
    error = estimate_mean_error(np.arange(5.0), np.array(weights))
    assert error.degrees_of_freedom == pytest.approx(expected)


@pytest.mark.parametrize(("second_defect", "expected"), [(3, False), (-3, True)])
def test_swaps_detect_opposite_defects_with_equal_scores(second_defect, expected):
    first, second = np.random.default_rng(0).normal(size=(2, 7, 32))
    swaps = estimate_from_swaps(
        first + 3, second + second_defect, lambda rows: np.square(rows.mean(axis=0)).sum()
    )
    assert swaps.sets_differ == expected
