"""The false positive rate and the power of `compare_scores`, on each kind of simulated score.

Run with -s to print the rates.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from bench.evaluation.score import Score, ScoreStatistics
from bench.evaluation.scorers import distribution, geometry
from bench.evaluation.significance import compare_scores
from metrics.error_rates import compute_error_rate
from metrics.features import Features
from metrics.geometry import interval
from metrics.hwd import compute_writer_hwds
from metrics.statistics.jackknife import assign_writer_groups

RECOGNISER_COUNT = 5
DIMENSION = 4
WRITER_IDS = np.char.mod("w%02d", range(16))
SCENARIOS = ("normal", "heavy-tailed", "skewed", "different defects")


@pytest.fixture(autouse=True)
def skip_real_baselines(monkeypatch):
    """No test reads them, and they take a third of the time."""
    monkeypatch.setattr(Score, "add_real_baseline", lambda *_, **__: None)


def sample_writer_indices(rng, writer_count):
    """Return the writer of each line. A writer has 3 to 9 lines."""
    return np.repeat(np.arange(writer_count), rng.integers(3, 10, writer_count))


def make_features(values, indices):
    return Features(values, WRITER_IDS[indices])


def sample_writer_effects(rng, scenario, writer_count, dimension):
    """Return each candidate's (writers, dimension) effects, with mean 0 and variance 1."""
    shape = (2, writer_count, dimension)
    if scenario == "heavy-tailed":
        return rng.standard_t(3, shape) / np.sqrt(3)
    if scenario == "skewed":  # The first candidate is far worse on a few writers.
        return np.broadcast_to(rng.exponential(size=(writer_count, 1)) - 1, shape[1:]), 0
    return rng.normal(size=shape)


def sample_feature_sets(rng, scenario, writer_count, shift):
    """Return two generated sets and the real one. `shift` moves the first further away."""
    indices = sample_writer_indices(rng, writer_count)
    styles = rng.normal(size=(writer_count, DIMENSION))
    first_effects, second_effects = sample_writer_effects(rng, scenario, writer_count, DIMENSION)
    defects = 0.8 * np.eye(DIMENSION)[:2] if scenario == "different defects" else (0.4, 0.4)
    offsets = (
        defects[0] + shift + 0.5 * first_effects,
        defects[1] + 0.5 * second_effects,
        rng.normal(0, 0.5, styles.shape),
    )
    return [make_features(rng.normal((styles + offset)[indices]), indices) for offset in offsets]


def simulate_feature_scores(compute_score, *arguments):
    first, second, real = sample_feature_sets(*arguments)
    return compute_score(first, real, 0), compute_score(second, real, 0)


def compute_hwd_score(generated, real, seed):
    def append_counts(rows):
        return Features(np.column_stack([rows.values, np.ones(len(rows))]), rows.writers)

    return distribution.compute_writer_mean_score(
        compute_writer_hwds, append_counts(generated), append_counts(real), seed
    )


def simulate_gs_scores(rng, *arguments):
    def sample_tiles(rows):
        pixels = rng.normal(np.repeat(rows.values, 2, axis=0))
        return Features((128 + 20 * pixels).clip(0, 255).astype(np.uint8), rows.writers.repeat(2))

    *generated, real = map(sample_tiles, sample_feature_sets(rng, *arguments))
    group_count, (groups,) = assign_writer_groups(real)
    *generated_times, real_times = (
        geometry.compute_living_times((tiles.values, groups), interval.MIN_DRAW_COUNT, seed=0)
        for tiles in (*generated, real)
    )
    distance = partial(geometry.compute_tile_distance, len(real), real_times, 0)
    return [
        Score(
            interval.compute_score(times, real_times),
            len(tiles),
            *interval.compute_interval(times, real_times, group_count),
            statistics=ScoreStatistics(tiles, distance),
        )
        for tiles, times in zip(generated, generated_times, strict=True)
    ]


def simulate_error_rates(seed_std, rng, scenario, writer_count, shift):
    """`seed_std` is that of a recogniser's log-odds, or None if both candidates share one."""
    indices = sample_writer_indices(rng, writer_count)
    lengths = rng.integers(10, 60, len(indices))
    writer_logits = rng.normal(-2, 0.7, (writer_count, 1))

    def sample_model_score(logits):
        edits = rng.binomial(lengths, 1 / (1 + np.exp(-logits[indices, 0])))
        rows = make_features(np.column_stack([edits, lengths]), indices)
        score = Score(compute_error_rate(rows.values), len(rows), per_writer=rows.sum_by_writer())
        score.statistics = ScoreStatistics(rows, lambda subset: compute_error_rate(subset.values))
        return score

    def sample_score(effects, offset):
        logits = writer_logits + 0.4 * effects + offset
        if seed_std is None:
            return sample_model_score(logits)
        first, *retrained = (
            sample_model_score(logits + rng.normal(0, seed_std)) for _ in range(RECOGNISER_COUNT)
        )
        return replace(first, retrained_statistics=[score.statistics for score in retrained])

    effects = sample_writer_effects(rng, scenario, writer_count, 1)
    return list(map(sample_score, effects, (shift, 0)))


SIMULATIONS = {
    "hwd": partial(simulate_feature_scores, compute_hwd_score),
    "read_cer": partial(simulate_error_rates, None),
    "cer, high seed variance": partial(simulate_error_rates, 0.3),
    "cer, low seed variance": partial(simulate_error_rates, 0.03),
    "fid": partial(simulate_feature_scores, distribution.compute_fid_score),
    "kid": partial(simulate_feature_scores, distribution.compute_kid_score),
    "is": partial(simulate_feature_scores, distribution.compute_is_score),
    "gs": simulate_gs_scores,
}
# IS and GS do not grow with a shift of the features.
DISTANCE_SIMULATIONS = [name for name in SIMULATIONS if name not in ("is", "gs")]
CELLS = [
    (name, scenario, writer_count)
    for name in SIMULATIONS
    for scenario in SCENARIOS
    for writer_count in ((7,) if name == "gs" else (7, 12))
    if not ("cer" in name and scenario == "different defects")
]
# The cells outside 3 to 7%, which docs/comparing/simulations.md states.
KNOWN_MISSES = {
    *(
        (name, "skewed", writer_count)
        for name in ("cer, low seed variance", "fid", "kid")
        for writer_count in (7, 12)
    ),
    ("cer, high seed variance", "heavy-tailed", 7),
    ("is", "skewed", 12),
    ("is", "different defects", 7),
    ("is", "different defects", 12),
}


def run_trials(name, scenario, writer_count, shift, trial_count):
    rng, simulate = np.random.default_rng(0), SIMULATIONS[name]
    return [
        compare_scores(*simulate(rng, scenario, writer_count, shift)) for _ in range(trial_count)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scenario", "writer_count"), CELLS)
def test_false_positive_rate_is_three_to_seven_percent(request, name, scenario, writer_count):
    results = run_trials(name, scenario, writer_count, 0, {"gs": 300, "is": 600}.get(name, 1000))
    # In the other scenarios, the true difference is 0 by symmetry.
    expected = np.mean([result.difference for result in results]) if scenario == "skewed" else 0
    rate = np.mean([not result.low <= expected <= result.high for result in results])
    print(f"\n{name} | {scenario} | {writer_count} | {rate:.1%}")
    if scenario == "skewed":
        understated = np.mean([result.high < expected for result in results])
        negative = np.mean([result.high < 0 for result in results])
        print(f"interval below the mean difference: {understated:.1%}; below 0: {negative:.1%}")
    if (name, scenario, writer_count) in KNOWN_MISSES:
        request.applymarker(pytest.mark.xfail(reason="a documented miss", strict=True))
    assert 0.03 <= rate <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTANCE_SIMULATIONS)
def test_seven_writers_usually_detect_a_shift_of_one(request, name):
    results = run_trials(name, "normal", 7, 1.0, 200)
    power = np.mean([result.low > 0 for result in results])
    print(f"\n{name} | power {power:.0%}")
    if name == "kid":
        request.applymarker(pytest.mark.xfail(reason="a documented miss", strict=True))
    assert power > 0.5


@pytest.mark.parametrize("name", DISTANCE_SIMULATIONS)
def test_large_difference_is_detected_in_either_order(name):
    first, second = SIMULATIONS[name](np.random.default_rng(1), "normal", 16, 2.0)
    result, mirrored = compare_scores(first, second), compare_scores(second, first)
    assert result.p < 0.01
    assert 0 < result.low < result.difference < result.high
    assert (-mirrored.high, -mirrored.low) == pytest.approx((result.low, result.high))
    assert mirrored.p == pytest.approx(result.p)


def test_kid_fast_path_matches_swapping_the_rows():
    fast, other = SIMULATIONS["kid"](np.random.default_rng(2), "normal", 16, 0.1)
    assert fast.statistics.fast_subset_scorer
    generic = replace(fast, statistics=replace(fast.statistics, fast_subset_scorer=None))
    assert compare_scores(fast, other).p == pytest.approx(compare_scores(generic, other).p)
