import numpy as np
import pytest
from scipy import stats

from metrics.features import Features
from metrics.statistics.jackknife import (
    assign_writer_groups,
    compute_jackknife_margin,
    sample_split_halves,
)


def make_numbered_features(row_counts, start=0):
    writers = np.repeat(list(row_counts), list(row_counts.values()))
    return Features(start + np.arange(len(writers)), writers)


def test_jackknife_interval_of_mean_equals_t_interval():
    values = np.random.default_rng(0).normal(size=12)
    _, high = stats.ttest_1samp(values, 0).confidence_interval()
    margin = compute_jackknife_margin([np.delete(values, group).mean() for group in range(12)])
    assert values.mean() + margin == pytest.approx(high)


def test_writer_has_same_group_in_both_sets():
    features = make_numbered_features({f"w{index:02}": 2 for index in range(50)})
    count, (groups, subset_groups) = assign_writer_groups(features, features[np.arange(99, 40, -1)])
    assert count == 20
    assert subset_groups.tolist() == groups[99:40:-1].tolist()
    assert groups[::2].tolist() == groups[1::2].tolist()


def test_split_halves_are_disjoint_and_have_equal_writer_counts():
    generated = make_numbered_features({"a": 1, "b": 9}, start=100)
    real = make_numbered_features({"a": 6, "b": 5})
    samples = sample_split_halves(generated, real, np.random.default_rng(0), by_writer=True)
    assert [sample.writers.tolist() for sample in samples] == [["a", "b", "b"]] * 3
    assert len({value for sample in samples for value in sample.values}) == 9
