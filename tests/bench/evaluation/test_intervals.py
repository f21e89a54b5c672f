"""Interval coverage on simulated writers, where repetition gives the expected score.

`pytest -s` prints each coverage, and each width relative to that of an exact interval.
"""

from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from bench.evaluation.registry import METRICS
from bench.evaluation.score import Score
from bench.evaluation.scorers import distribution
from bench.evaluation.scorers.recognition import compute_percentage_score
from metrics import fid, hwd, layout
from metrics.features import Features

REPEAT_COUNT = 200
# The arguments of `sample_feature_sets`.
SIMULATIONS = {
    "imitation": (24, 4, 12, 0.4),
    "perfect": (24, 4, 12, 0),
    "few writers, low rank": (8, 4, 48, 0.4),
    "unequal writers": (30, [2, 3, 12] * 10, 12, 0.4),
}
FAST_CASES = [("hwd", "imitation"), ("kid", "few writers, low rank"), ("cer", "unequal writers")]


def sample_feature_sets(rng, writer_count, lines_per_writer, feature_count, style_error):
    """Yield generated and real features. `style_error` is the fraction of a style that is lost."""
    styles = rng.normal(size=(writer_count, feature_count))
    imitations = (1 - style_error) * styles + style_error * (1 + rng.normal(size=styles.shape))
    writers = np.repeat([f"w{index}" for index in range(writer_count)], lines_per_writer)
    for means in (imitations, styles):
        noise = rng.normal(size=(len(writers), feature_count))
        yield Features(means.repeat(lines_per_writer, axis=0) + noise, writers)


def compute_single_column_hwds(*feature_sets):
    return hwd.compute_writer_hwds(
        *(
            Features(np.column_stack([rows.values, np.ones(len(rows))]), rows.writers)
            for rows in feature_sets
        )
    )


class StubImageSet(list):
    writers = ()


def compute_simulated_cer(generated, *_):
    """The first feature determines how many of a line's 40 characters are wrong."""
    edits = np.round(40 / (1 + np.exp(1.5 - 0.5 * generated.values[:, 0])))
    image_set = StubImageSet(SimpleNamespace(writer=writer) for writer in generated.writers)
    return compute_percentage_score(np.column_stack([edits, np.full(len(edits), 40)]), image_set)


SCORERS = {
    "hwd": partial(distribution.compute_writer_mean_score, compute_single_column_hwds),
    "fid": distribution.compute_fid_score,
    "kid": distribution.compute_kid_score,
    "is": distribution.compute_is_score,
    "writer_fid": partial(distribution.compute_writer_mean_score, fid.compute_writer_fids),
    "spacing": partial(distribution.compute_writer_mean_score, layout.compute_writer_distances),
    "cer": compute_simulated_cer,
}


@pytest.mark.parametrize(
    ("name", "simulation"),
    [
        pytest.param(*case, marks=() if case in FAST_CASES else pytest.mark.slow)
        for case in product(SCORERS, SIMULATIONS)
    ],
)
def test_interval_covers_the_expected_score_and_is_not_too_wide(name, simulation, monkeypatch):
    monkeypatch.setattr(Score, "add_real_baseline", lambda *_, **__: None)  # Only to save time.
    rng = np.random.default_rng(0)
    scores = [
        SCORERS[name](*sample_feature_sets(rng, *SIMULATIONS[simulation]), 0)
        for _ in range(REPEAT_COUNT)
    ]
    for score in scores:
        score.clip_interval(METRICS[name])
    value, low, high = np.array([(score.value, score.low, score.high) for score in scores]).T
    coverage = np.mean((low <= value.mean()) & (value.mean() <= high))
    relative_width = np.mean(high - low) / (2 * 1.96 * value.std())
    print(f"\n{name}, {simulation}: coverage {coverage:.0%}, width {relative_width:.2f}")
    assert coverage >= 0.9
    assert relative_width <= 2
