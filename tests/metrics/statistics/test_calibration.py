"""The false positive rate and the power of the skew-adjusted t-test, beside Student's.

Run with -s to print the rates.
"""

import numpy as np
import pytest
from scipy import stats

from metrics.statistics.paired_tests import run_skew_adjusted_t_test
from metrics.statistics.sampling_error import compute_pseudo_values, estimate_mean_error

TRIAL_COUNT = 10_000
WRITER_COUNTS = (7, 12, 30, 161)
DESIGNS = ("equal", "mean", "ratio")


def make_sampler(distribution):
    return lambda rng, shape: distribution.rvs(shape, random_state=rng) - distribution.mean()


# Each is a distribution of the writers' differences themselves, with mean 0.
SAMPLERS = {
    "normal": make_sampler(stats.norm()),
    "laplace": make_sampler(stats.laplace()),
    "t(3)": make_sampler(stats.t(3)),
    "lognormal minus lognormal": lambda rng, shape: np.subtract(*rng.lognormal(size=(2, *shape))),
    "gamma(4)": make_sampler(stats.gamma(4)),
    "lognormal(0.5)": make_sampler(stats.lognorm(0.5)),
    "exponential": make_sampler(stats.expon()),
    "lognormal(1)": make_sampler(stats.lognorm(1)),
    # The test's weights were not calibrated on the following.
    "uniform": make_sampler(stats.uniform()),
    "gumbel": make_sampler(stats.gumbel_r()),
    "outliers": lambda rng, shape: rng.normal(size=shape) * rng.choice([1, 5], shape, p=[0.9, 0.1]),
}
# The cells outside 3 to 7%, which docs/comparing/simulations.md states.
KNOWN_MISSES = {
    *(("lognormal(1)", 7, design) for design in DESIGNS),
    ("lognormal(1)", 12, "mean"),
    ("lognormal(1)", 12, "ratio"),
    ("exponential", 7, "ratio"),
    *(("uniform", writer_count, "equal") for writer_count in (7, 12, 30)),
    ("uniform", 7, "mean"),
}


def compute_rejection_rates(differences, design, rng):
    """Return both tests' rates, for one row of writers' differences per trial.

    Except in the design "equal", a writer has 5 to 40 lines. In "mean", that count scales the
    writer's noise, and in "ratio" it is also the writer's weight.
    """
    counts = rng.integers(5, 41, differences.shape)
    terms, weights = differences, np.ones_like(counts)
    if design == "mean":
        terms = differences / np.sqrt(counts)
    elif design == "ratio":
        sums, weights = differences * counts, counts
        values = sums.sum(axis=1) / counts.sum(axis=1)
        others = (sums.sum(axis=1)[:, None] - sums) / (counts.sum(axis=1)[:, None] - counts)
        terms = np.array(list(map(compute_pseudo_values, values, others)))
    errors = map(estimate_mean_error, terms, weights)
    p_values = [result.p for result in map(run_skew_adjusted_t_test, terms.mean(axis=1), errors)]
    student_p_values = stats.ttest_1samp(terms, 0, axis=1).pvalue
    return np.mean(np.less(p_values, 0.05)), np.mean(student_p_values < 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("writer_count", WRITER_COUNTS)
@pytest.mark.parametrize("name", SAMPLERS)
def test_false_positive_rate_is_three_to_seven_percent(request, name, writer_count, design):
    rng = np.random.default_rng(0)
    differences = SAMPLERS[name](rng, (TRIAL_COUNT, writer_count))
    rate, student_rate = compute_rejection_rates(differences, design, rng)
    print(f"\n{name} | {writer_count} | {design} | {rate:.1%} | Student {student_rate:.1%}")
    if (name, writer_count, design) in KNOWN_MISSES:
        assert rate < student_rate
        request.applymarker(pytest.mark.xfail(reason="a documented miss", strict=True))
    assert 0.03 <= rate <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("writer_count", WRITER_COUNTS)
@pytest.mark.parametrize("effect", [3, 5, 8])
def test_power_is_at_least_three_quarters_of_students(effect, writer_count):
    rng = np.random.default_rng(0)
    differences = rng.normal(effect / np.sqrt(writer_count), 1, (TRIAL_COUNT, writer_count))
    power, student_power = compute_rejection_rates(differences, "equal", rng)
    print(
        f"\n{effect} standard errors | {writer_count} | {power:.0%} | Student {student_power:.0%}"
    )
    assert power >= 0.75 * student_power
