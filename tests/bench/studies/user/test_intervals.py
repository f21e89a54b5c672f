import numpy as np
import pytest
from scipy import special, stats

from bench.studies.user.analysis import estimate_confusion
from bench.studies.user.intervals import compute_crossed_interval, compute_participant_interval

TRIAL_COUNT = 1000


def simulate_coverage(proportion, shape, participant_std, question_std):
    """Return three coverages, for (participants, questions) answers from a probit model.

    They are: the participant interval's of the mean on the sampled questions, the crossed
    interval's of `proportion`, and the participant interval's of `proportion`. Participant and
    question effects are normal, so both means have closed forms.
    """
    rng, hits = np.random.default_rng(0), []
    participant_count, question_count = shape
    intercept = stats.norm.ppf(proportion) * np.sqrt(1 + participant_std**2 + question_std**2)
    for _ in range(TRIAL_COUNT):
        question_means = intercept + question_std * rng.normal(size=question_count)
        participant_effects = participant_std * rng.normal(size=(participant_count, 1))
        rates = (question_means + participant_effects > rng.normal(size=shape)).astype(float)
        conditional_mean = special.ndtr(question_means / np.sqrt(1 + participant_std**2)).mean()
        narrow = compute_participant_interval(rates, rates.size)
        wide = compute_crossed_interval(rates, rates.size, np.zeros(question_count))
        cases = [(narrow, conditional_mean), (wide, proportion), (narrow, proportion)]
        hits.append([low <= mean <= high for (low, high), mean in cases])
    return np.mean(hits, axis=0)


@pytest.mark.parametrize(
    ("proportion", "shape", "participant_std", "question_std"),
    [
        (0.5, (30, 30), 0.5, 0.5),
        (0.5, (30, 30), 0, 0),
        (0.4, (28, 10), 0.3, 1),
        (0.05, (30, 30), 0.5, 0.5),
        (0.3, (8, 30), 1, 0.3),
    ],
)
def test_share_intervals_have_nominal_coverage(proportion, shape, participant_std, question_std):
    coverages = simulate_coverage(proportion, shape, participant_std, question_std)[:2]
    print(f"\n{proportion, shape, participant_std, question_std}: {coverages}")
    assert coverages.min() >= 0.93 and coverages.max() <= 0.99


@pytest.mark.slow
def test_confusion_intervals_have_nominal_coverage_under_response_bias():
    rng, hits = np.random.default_rng(0), []
    sources = np.repeat(["real", "fake"], 15)[:, None]
    intercepts = np.where(sources == "real", 0.8, 0.2)
    real_rate, fake_rate = stats.norm.cdf(np.array([0.8, 0.2]) / np.sqrt(1.5))
    for _ in range(TRIAL_COUNT):
        question_means, biases = rng.normal(intercepts, 0.5), rng.normal(0, 0.5, (30, 1, 1))
        record = estimate_confusion(question_means + biases > rng.normal(size=(30, 30, 1)), sources)
        rates = stats.norm.cdf(question_means / np.sqrt(1.25)).reshape(2, 15).mean(axis=1)
        accuracy, cell = record["accuracy"], record["confusion"]["fake"]["real"]
        cases = [
            (accuracy, 1 + rates[0] - rates[1]),
            (accuracy["with_questions"], 1 + real_rate - fake_rate),
            (cell, rates[1]),
            (cell["with_questions"], fake_rate),
        ]
        hits.append([bounds["low"] <= 50 * mean <= bounds["high"] for bounds, mean in cases])
    coverages = np.mean(hits, axis=0)
    print(f"\naccuracy, then a cell: {coverages}")
    assert coverages.min() >= 0.93 and coverages.max() <= 0.99


def test_participant_interval_does_not_cover_new_questions():
    assert simulate_coverage(0.5, (30, 30), 0.2, 1)[2] < 0.6


def test_identical_participants_give_wilson_interval():
    rates = np.tile([1.0, 0, 0, 0], (5000, 1))
    expected = stats.binomtest(5000, 20_000).proportion_ci(method="wilson")
    assert compute_participant_interval(rates, rates.size) == pytest.approx(expected, abs=1e-5)


def test_many_varied_participants_give_t_interval():
    rates = np.random.default_rng(0).uniform(size=(2000, 1))
    expected = stats.ttest_1samp(rates[:, 0], 0).confidence_interval()
    assert compute_participant_interval(rates, 30 * rates.size) == pytest.approx(expected, abs=1e-4)


def test_crossed_interval_ignores_differences_between_strata():
    is_real = np.arange(30) < 15
    rates = np.tile(is_real, (20, 1)).astype(float)
    expected = compute_participant_interval(rates, rates.size)
    assert compute_crossed_interval(rates, rates.size, is_real) == expected
