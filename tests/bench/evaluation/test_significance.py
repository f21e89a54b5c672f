from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bench.evaluation.score import Score
from bench.evaluation.significance import (
    compare_scores,
    compute_paired_difference,
    is_significantly_different,
)
from metrics.features import Features

BASE_VALUES = [1.0, 5.0, 9.0, 4.0]
OFFSETS = {"consistent": [0.5, 0.6, 0.4, 0.5], "noisy": [2.0, -1.5, 1.0, 0.5]}


def make_estimate(value, margin=None, by_seed=(), by_writer=()):
    return SimpleNamespace(
        value=value,
        low=margin and value - margin,
        high=margin and value + margin,
        by_seed=dict(enumerate(by_seed)),
        by_writer={f"w{index}": score for index, score in enumerate(by_writer)},
    )


def shift_values(name):
    return [value + offset for value, offset in zip(BASE_VALUES, OFFSETS[name], strict=True)]


@pytest.mark.parametrize(("name", "expected"), [("consistent", True), ("noisy", False)])
def test_ablation_and_report_agree_with_scipys_paired_t_test(name, expected):
    shifted = shift_values(name)
    reference = stats.ttest_rel(shifted, BASE_VALUES)
    difference = compute_paired_difference(shifted, BASE_VALUES)
    assert (difference.low, difference.high) == pytest.approx(reference.confidence_interval())
    assert difference.is_significant == (reference.pvalue < 0.05) == expected
    for unit in ("by_seed", "by_writer"):
        lower = make_estimate(4.75, **{unit: BASE_VALUES})
        higher = make_estimate(5.25, **{unit: shifted})
        assert is_significantly_different(lower, higher) == expected
        assert is_significantly_different(higher, lower) == expected


def test_single_pair_has_no_interval_and_is_not_significant():
    difference = compute_paired_difference([3.0], [1.0])
    assert (difference.difference, difference.low, difference.high) == (2, None, None)
    assert not difference.is_significant


def test_seeds_take_precedence_over_writers():
    lower = make_estimate(4.75, by_seed=BASE_VALUES, by_writer=BASE_VALUES)
    higher = make_estimate(
        5.25, by_seed=shift_values("noisy"), by_writer=shift_values("consistent")
    )
    assert not is_significantly_different(lower, higher)


def test_pairs_that_contradict_the_values_are_not_significant():
    lower = make_estimate(1, by_writer=shift_values("consistent"))
    assert not is_significantly_different(lower, make_estimate(2, by_writer=BASE_VALUES))


def test_intervals_combine_in_quadrature_except_for_fractions():
    lower, higher = make_estimate(10, margin=3), make_estimate(16, margin=4)
    assert is_significantly_different(lower, higher)
    assert not is_significantly_different(lower, higher, are_fractions=True)
    assert not is_significantly_different(make_estimate(10), make_estimate(1000))


def make_mean_score(values):
    per_writer = {f"w{index:03}": value for index, value in enumerate(values)}
    score = Score(float(np.mean(values)), len(values), per_writer=per_writer)
    rows = Features(np.array(values), np.array(list(per_writer)))
    score.add_interval(lambda subset: float(subset.values.mean()), rows)
    return score


@pytest.mark.parametrize("writer_count", [3, 7, 161])
def test_symmetric_differences_match_scipys_paired_t_test(writer_count):
    second = np.random.default_rng(0).lognormal(size=writer_count)
    first = second + np.linspace(-1, 1.3, writer_count)
    actual = compare_scores(make_mean_score(first), make_mean_score(second))
    expected = stats.ttest_rel(first, second)
    assert (actual.p, actual.writers) == (pytest.approx(expected.pvalue), writer_count)
    assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval())


def test_score_with_too_few_measured_writers_is_not_tested():
    result = compare_scores(make_mean_score([9.0, 9.1]), make_mean_score(BASE_VALUES))
    assert (result.low, result.high, result.p) == (None, None, 1)
