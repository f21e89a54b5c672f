import pytest
import torch
from scipy import stats

from diffbrush.core.random import CounterRng
from tests.step_checks import OperatorCounter, SynchronizationDetector

SIGNIFICANCE_LEVEL = 1e-4


def test_uniform_values_are_the_top_bits_of_splitmix64():
    # The vector of Rosetta Code's task "Pseudo-random numbers/Splitmix64".
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    outputs += [4593380528125082431, 16408922859458223821]
    values = CounterRng(torch.tensor([1234567])).sample_uniform(5)
    assert values.tolist() == [[(output >> 40) / 2**24 for output in outputs]]


def test_histogram_matches_published_counts():
    values = CounterRng(torch.tensor([987654321])).sample_uniform(100_000)
    counts = (5 * values[0].double()).long().bincount()
    assert counts.tolist() == [20027, 19892, 20073, 19978, 20030]  # from the same task


@pytest.mark.parametrize(("seed_count", "size"), [(1, 100_000), (100_000, 1)])
def test_distributions_within_a_seed_and_across_consecutive_seeds(seed_count, size):
    rng = CounterRng(torch.arange(seed_count))
    uniform = rng.sample_uniform(size).flatten()
    first, second = (rng.sample_normal(size).flatten() for _ in range(2))
    for result in (
        stats.kstest(uniform, "uniform"),
        stats.kstest(first, "norm"),
        stats.normaltest(second.double()),
        stats.pearsonr(first, second),
        stats.pearsonr(first[1:], first[:-1]),
    ):
        assert result.pvalue > SIGNIFICANCE_LEVEL


def test_integers_cover_their_range_uniformly():
    values = CounterRng(torch.arange(100_000)).sample_integers(4, 1000)
    assert (values.min(), values.max()) == (4, 999)
    assert stats.chisquare((values - 4).bincount()).pvalue > SIGNIFICANCE_LEVEL


def test_extreme_bits_give_finite_symmetric_normal_values(monkeypatch):
    monkeypatch.setattr(CounterRng, "_sample_bits", lambda *_: torch.tensor([-(2**23), 2**23 - 1]))
    expected = stats.norm.isf(2**-25)
    values = CounterRng(torch.arange(2)).sample_normal()
    assert values.tolist() == pytest.approx([-expected, expected], rel=1e-5)


def test_values_depend_on_neither_batch_nor_padding():
    seeds = torch.tensor([5, 2**62 - 1, 0])
    batched, single = CounterRng(seeds), CounterRng(seeds[1:2])
    assert torch.equal(batched.sample_uniform(9, 3)[1:2, :4], single.sample_uniform(4, 3))
    torch.testing.assert_close(batched.sample_normal(7)[1:2], single.sample_normal(7))
    assert batched.sample_integers(0, 1000)[1] == single.sample_integers(0, 1000)


def test_draw_takes_few_operators_and_stays_on_the_device():
    rng = CounterRng(torch.arange(64, device="meta"))
    with OperatorCounter() as counter, SynchronizationDetector() as detector:
        assert rng.sample_normal(4, 8, 128).is_meta
    assert counter.counts.total() <= 20
    assert detector.findings == []
