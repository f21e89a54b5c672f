from concurrent.futures import ThreadPoolExecutor

import gudhi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from metrics.geometry.interval import (
    MIN_DRAW_COUNT,
    compute_interval,
    compute_score,
    sample_living_times,
)
from metrics.geometry.score import (
    _compute_sorted_living_times,
    compute_living_times,
    compute_squared_distances,
    sample_landmarks,
)
from metrics.geometry.witness_complex import compute_persistence_intervals
from tests.metrics.helpers import sample_gaussian_sets


def sample_noise_tiles(tile_count, pixel_count):
    return np.random.default_rng(0).integers(256, size=(tile_count, pixel_count), dtype=np.uint8)


def simulate_tile_sets(rng, tile_count, anisotropies):
    """Yield tiles and their groups for each anisotropy, all by the same 40 new writers."""
    means = rng.normal(scale=0.6, size=(40, 5))
    scales = rng.lognormal(sigma=0.25, size=(40, 1))
    probabilities = rng.dirichlet(np.full(40, 4))
    for anisotropy in anisotropies:
        writers = rng.choice(40, tile_count, p=probabilities)
        points = means[writers] + scales[writers] * rng.normal(size=(tile_count, 5))
        points *= np.exp(-anisotropy * np.linspace(0, 1, 5))
        yield (128 + 20 * points).clip(0, 255).astype(np.uint8), writers % 20


def sample_times(tiles, groups, draw_count=MIN_DRAW_COUNT, seed=0, map_function=map):
    distances, rng = compute_squared_distances(tiles), np.random.default_rng(seed)
    return sample_living_times(distances, groups, draw_count, rng, map_function)


def compute_times_by_argsort(landmark_distances, gamma):
    """Return one draw's living times from (points, landmarks) float distances."""
    table = landmark_distances.T[:, None]
    order, limits = table.argsort(axis=0), np.array([gamma * table.max()])
    return _compute_sorted_living_times(order, np.sort(table, axis=0), limits, len(table))[0]


@pytest.mark.parametrize("shape", [(600, 7), (30, 4096), (5, 40_000)])
def test_squared_distances_are_exact(shape):
    tiles = sample_noise_tiles(*shape)
    tiles[0], tiles[1], tiles[2] = 0, 255, 1
    expected = cdist(tiles, tiles, "sqeuclidean")
    np.testing.assert_array_equal(compute_squared_distances(tiles), expected)


def test_squared_distances_reject_float_tiles():
    with pytest.raises(TypeError, match="dtype float64; expected uint8"):
        compute_squared_distances(np.zeros((3, 4)))


@pytest.mark.parametrize("gamma", [0.001, 0.05])
@pytest.mark.parametrize("repeat_count", [1, 2000], ids=["uint32", "uint64"])
def test_living_times_from_packed_keys_match_argsort(repeat_count, gamma):
    tiles = sample_noise_tiles(300, 4).repeat(repeat_count, axis=1)
    landmarks = sample_landmarks(300, 3, np.random.default_rng(0))
    expected = [compute_times_by_argsort(cdist(tiles, tiles[draw]), gamma) for draw in landmarks]
    actual = compute_living_times(compute_squared_distances(tiles)[landmarks], gamma)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def test_circle_has_one_hole_and_disc_has_none():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 1000)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    disc = circle * rng.uniform(size=(1000, 1)) ** 0.5
    for points, hole_count in ((circle, 1), (disc, 0)):
        times = compute_times_by_argsort(cdist(points, points[:32]), gamma=1 / 8)
        assert times.argmax() == hole_count
        assert times.sum() == pytest.approx(1)


@given(
    st.integers(0, 99),
    st.sampled_from([2, 10]),
    st.sampled_from([0.001, 0.05, 0.5, 5]),
    st.sampled_from([0, 9]),
)
def test_persistence_intervals_match_gudhi(seed, dimension, limit, decimals):
    points = sample_gaussian_sets(150, 0, dimension, seed)[0].round(decimals)
    landmarks = np.random.default_rng(seed).integers(150, size=(2, 16))
    distances, limits = cdist(points, points)[landmarks.T], np.array([limit, limit / 2])
    order, sorted_distances = distances.argsort(axis=0), np.sort(distances, axis=0)
    for draw, actual in enumerate(
        compute_persistence_intervals(order, sorted_distances, limits, 16)
    ):
        rows = distances[:, draw].T.tolist()
        table = [sorted(enumerate(row), key=lambda pair: pair[1]) for row in rows]
        tree = gudhi.WitnessComplex(table).create_simplex_tree(limits[draw], limit_dimension=2)
        tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=True)
        expected = tree.persistence_intervals_in_dimension(1)
        assert sorted(actual.tolist()) == sorted(expected.tolist())


def test_living_times_do_not_depend_on_groups_or_threads():
    ((tiles, groups),) = simulate_tile_sets(np.random.default_rng(0), 201, [0])
    times = sample_times(tiles, groups, 37)
    landmarks = sample_landmarks(201, 37, np.random.default_rng(0))
    expected = [compute_times_by_argsort(cdist(tiles, tiles[d]), 201 / 640_000) for d in landmarks]
    np.testing.assert_allclose(times[0], expected, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(sample_times(tiles, None, 37), times[:1])
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(sample_times(tiles, groups, 37, map_function=pool.map), times)


def test_score_of_a_set_against_itself_is_zero():
    times = sample_times(sample_noise_tiles(100, 5), np.arange(100) % 20)
    assert compute_score(times, times) == 0
    assert compute_interval(times, times, 20) == pytest.approx((0, 0), abs=1e-12)


@pytest.mark.parametrize("distinct_count", [0, 1, 30])
def test_collapsed_set_has_no_holes_and_a_finite_interval(distinct_count):
    tiles, groups = sample_noise_tiles(70, 5), np.arange(70) % 3
    real = sample_times(tiles, groups)
    tiles[distinct_count:] = 255
    generated = sample_times(tiles, groups)
    low, high = compute_interval(generated, real, 3)
    assert distinct_count > 1 or generated[0, :, 0] == pytest.approx(1)
    assert 0 <= low <= compute_score(generated, real) <= high < np.inf


@pytest.mark.parametrize(
    ("group_count", "draw_count"),
    [(None, MIN_DRAW_COUNT), (5, MIN_DRAW_COUNT - 1), (1, MIN_DRAW_COUNT)],
)
def test_interval_requires_enough_groups_and_draws(group_count, draw_count):
    groups = group_count and np.arange(100) % group_count
    times = sample_times(sample_noise_tiles(100, 5), groups, draw_count)
    with pytest.raises(ValueError, match="an interval needs"):
        compute_interval(times, times, group_count or 20)


@pytest.mark.slow
def test_intervals_cover_expected_score_of_new_writers():
    trials = []
    for seed in range(60):
        sets = simulate_tile_sets(np.random.default_rng([1, seed]), 400, [0, 0, 1.5])
        real, *generated = (sample_times(tiles, groups, 100, seed) for tiles, groups in sets)
        trials.append([(compute_score(g, real), *compute_interval(g, real, 20)) for g in generated])
    for scores, lows, highs in np.transpose(trials, (1, 2, 0)):
        coverage = np.mean((lows <= scores.mean()) & (scores.mean() <= highs))
        width = np.mean(highs - lows) / (2 * 1.96 * scores.std(ddof=1))
        print(f"\ngs: coverage {coverage:.0%}, width {width:.2f}")
        assert coverage >= 0.9
        assert width <= 2
