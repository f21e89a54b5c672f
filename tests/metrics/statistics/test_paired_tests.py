import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from metrics.statistics.paired_tests import (
    adjust_holm,
    run_paired_t_test,
    run_skew_adjusted_t_test,
)
from metrics.statistics.sampling_error import estimate_mean_error


def run_mean_test(differences):
    return run_skew_adjusted_t_test(differences.mean(), estimate_mean_error(differences))


@pytest.mark.parametrize("run_test", [run_paired_t_test, run_mean_test])
def test_t_tests_match_scipy_on_a_symmetric_sample(run_test):
    values = 0.7 + np.array([-2, -1.5, -0.1, 0, 0.1, 1.5, 2])
    actual, expected = run_test(values), stats.ttest_1samp(values, 0)
    assert actual.p == pytest.approx(expected.pvalue)
    assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval())


def test_interval_is_longer_on_the_side_of_the_long_tail():
    values = np.array([0.1, 0.2, 0.3, 0.5, 0.9, 1.7, 4.0])
    skewness = stats.skew(values, bias=False) / np.sqrt(7)
    margin = stats.t.ppf(0.975, 6) * stats.sem(values)
    result = run_mean_test(values)
    assert result.high - values.mean() == pytest.approx(margin * (1 + (1.5 + 10 / 7) * skewness))
    assert values.mean() - result.low == pytest.approx(margin / (1 + skewness / 3))


@given(st.integers(0, 1000), st.integers(3, 30), st.floats(-3, 3))
def test_p_agrees_with_the_interval_and_ignores_sign_and_scale(seed, writer_count, shift):
    values = np.random.default_rng(seed).exponential(size=writer_count) + shift
    result, mirrored = run_mean_test(values), run_mean_test(-1e-6 * values)
    assert (result.p < 0.05) != (result.low <= 0 <= result.high)
    assert mirrored.p == pytest.approx(result.p)
    assert (mirrored.low, mirrored.high) == pytest.approx((-1e-6 * result.high, -1e-6 * result.low))


def test_p_of_seven_writers_falls_below_that_of_a_permutation_test():
    values = np.random.default_rng(0).normal(4.89 - 1.37, 0.4, 7)
    permutation = stats.permutation_test([values], np.mean, permutation_type="samples")
    assert run_mean_test(values).p < permutation.pvalue / 100


@pytest.mark.parametrize("run_test", [run_paired_t_test, run_mean_test])
def test_constant_differences_give_finite_results(run_test):
    assert vars(run_test(np.zeros(5))) == {"p": 1, "low": 0, "high": 0}
    assert vars(run_test(np.full(5, 2.0))) == {"p": 0, "low": 2, "high": 2}


def test_holm_adjustment_is_step_down_and_monotonic():
    expected = [0.09, 0.04, 0.09, 0.025, 0.9]
    assert adjust_holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx(expected)
    assert adjust_holm([0.6, 0.7]) == [1, 1]
