from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from bench.data.datasets.synthetic_writer import SyntheticWriter
from bench.studies.sensitivity.perturbations import blur_line, equalize_gaps, shift_words
from metrics.features import Features
from metrics.layout import MAX_WORD_COUNT, compute_writer_distances
from metrics.statistics.jackknife import MAX_GROUP_COUNT, compute_jackknife_margin
from tests.helpers import render_line
from tests.metrics.helpers import (
    CORE_HEIGHT,
    draw_comb_words,
    list_iam_test_lines,
    load_iam_line,
    measure_line_layout,
)

TEXT = "the quick brown fox jumps over"
ALIGNMENT, SPACING = 0, 1


def measure_row(image, row):
    values = measure_line_layout(image)[row]
    return values[~np.isnan(values)]


def make_features(**rows_by_writer):
    lines = [(writer, row) for writer, rows in rows_by_writer.items() for row in rows]
    padded = [[*row, *[np.nan] * (MAX_WORD_COUNT - len(row))] for _, row in lines]
    return Features(np.array(padded), np.array([writer for writer, _ in lines]))


def test_gaps_are_in_core_heights_and_ignore_vertical_shifts():
    image = draw_comb_words([30, 40, 50], [0, 15, -15, 5])
    assert measure_row(image, SPACING) == pytest.approx([1.5, 2, 2.5])


def test_offsets_are_residuals_corrected_for_degrees_of_freedom():
    expected = np.array([2, 4, 2]) * np.sqrt(3) / CORE_HEIGHT
    assert measure_row(draw_comb_words([30, 30], [0, 6, 0]), ALIGNMENT) == pytest.approx(expected)


def test_offsets_of_sloping_line_are_zero():
    image = draw_comb_words([30] * 3, [0, 5, 10, 15])
    assert measure_row(image, ALIGNMENT) == pytest.approx([0] * 4, abs=1e-9)


def test_offsets_of_two_words_are_from_horizontal_line():
    expected = [3 * np.sqrt(2) / CORE_HEIGHT] * 2
    assert measure_row(draw_comb_words([30], [0, 6]), ALIGNMENT) == pytest.approx(expected)


def test_offsets_exclude_large_quotation_mark():
    image = draw_comb_words([30, 80])
    ImageDraw.Draw(image).rectangle((280, 25, 292, 42), 0)
    assert measure_row(image, ALIGNMENT) == pytest.approx([0] * 3, abs=1e-9)


def test_layout_is_invariant_to_padding_and_color_mode():
    padded = ImageOps.expand(render_line(TEXT), (7, 30, 200, 3), 255).convert("RGB")
    np.testing.assert_array_equal(
        measure_line_layout(padded), measure_line_layout(render_line(TEXT))
    )


@pytest.mark.parametrize("scale", [0.5, 3])
@pytest.mark.parametrize(("row", "tolerance"), [(ALIGNMENT, 0.08), (SPACING, 0.12)])
def test_layout_is_nearly_invariant_to_resolution(scale, row, tolerance):
    image = render_line(TEXT)
    expected = pytest.approx(measure_row(image, row), abs=tolerance)
    assert measure_row(ImageOps.scale(image, scale), row) == expected


@pytest.mark.parametrize("size", [(1, 1), (300, 1), (1, 300), (300, 64)])
@pytest.mark.parametrize("level", [0, 255])
def test_layout_of_blank_image_is_nan(size, level):
    layout = measure_line_layout(Image.new("L", size, level))
    assert layout.shape == (2, MAX_WORD_COUNT)
    assert np.isnan(layout).all()


def test_layout_of_noise_is_never_infinite():
    rng = np.random.default_rng(0)
    for _ in range(100):
        is_ink = rng.random(rng.integers(1, (40, 200))) < rng.random() ** 6
        assert not np.isinf(measure_line_layout(Image.fromarray(~is_ink))).any()


def test_layout_is_truncated_to_max_word_count():
    expected = [1.5] * (MAX_WORD_COUNT - 1)
    assert measure_row(draw_comb_words([30] * 40), SPACING) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("parameter", "row", "values"),
    [("drift", ALIGNMENT, (0, 3, 6)), ("word_gap", SPACING, (20, 27, 34))],
)
def test_layout_increases_with_synthetic_style_parameter(parameter, row, values):
    rng = np.random.default_rng(0)
    base_writer = SyntheticWriter.sample_style("scripts", rng)
    means = [
        np.mean([measure_row(writer.render_text(TEXT, rng), row).mean() for _ in range(4)])
        for writer in (replace(base_writer, **{parameter: value}) for value in values)
    ]
    assert (np.diff(means) > 0.03).all()


def test_distance_pools_the_lines_of_each_writer():
    generated = make_features(a=[[1, 2], [3]], b=[[5]], only_generated=[[1]])
    real = make_features(a=[[3, 2, 1]], b=[[2], [3]], only_real=[[1]])
    assert compute_writer_distances(generated, real) == {"a": 0, "b": 2.5}


def test_distance_skips_only_writers_without_real_measurements():
    generated = make_features(wide=[[]], narrow=[[]], empty=[[1]])
    real = make_features(wide=[[2, 3]], narrow=[[0.1]], empty=[[]])
    assert compute_writer_distances(generated, real) == {"wide": 2.5, "narrow": 1}


def test_distance_penalizes_only_excess_empty_lines():
    half_empty, full = make_features(a=[[2], []]), make_features(a=[[2], [2]])
    assert compute_writer_distances(half_empty, full) == {"a": 1}
    assert compute_writer_distances(half_empty, half_empty) == {"a": 0}
    assert compute_writer_distances(full, half_empty) == {"a": 0}


@pytest.mark.parametrize("row", [ALIGNMENT, SPACING])
def test_merged_words_score_worse_than_misplaced_words(row):
    real, misplaced, merged = (
        Features(measure_line_layout(draw_comb_words([gap] * 3, drops))[None, row], np.array(["a"]))
        for gap, drops in ((30, None), (50, [8, -8, 8, -8]), (4, None))
    )
    misplaced_distance = compute_writer_distances(misplaced, real)["a"]
    assert compute_writer_distances(merged, real)["a"] > misplaced_distance > 0.3


@pytest.fixture(scope="module")
def score_iam(reference_data_directory):
    """Return a function that perturbs two lines per test writer and scores them against two more.

    It returns the alignment and spacing scores, and the margins of their intervals.
    """
    ids_by_writer, rng = defaultdict(list), np.random.default_rng(0)
    for writer, line_id, _ in list_iam_test_lines(reference_data_directory):
        ids_by_writer[writer].append(line_id)
    line_ids = np.array([rng.permutation(ids)[:4] for ids in ids_by_writer.values()])
    originals, real_images = (
        [load_iam_line(reference_data_directory, line_id) for line_id in half.ravel()]
        for half in np.hsplit(line_ids, 2)
    )
    writers = np.repeat(list(ids_by_writer), 2)
    real = np.array([measure_line_layout(image) for image in real_images])
    groups = np.arange(len(ids_by_writer)) % MAX_GROUP_COUNT

    @cache
    def measure_perturbed(perturb, strength):
        images = (
            perturb(image, strength, np.random.default_rng(seed)) if perturb else image
            for seed, image in enumerate(originals)
        )
        return np.array([measure_line_layout(image) for image in images])

    def score(perturb=None, strength=1, writer_shift=0):
        generated, labels = measure_perturbed(perturb, strength), np.roll(writers, 2 * writer_shift)
        scores, margins = [], []
        for row in (ALIGNMENT, SPACING):
            sets = Features(generated[:, row], labels), Features(real[:, row], writers)
            distances = np.array(list(compute_writer_distances(*sets).values()))
            replicates = [distances[groups != group].mean() for group in range(MAX_GROUP_COUNT)]
            scores.append(distances.mean())
            margins.append(compute_jackknife_margin(replicates))
        return np.array(scores), np.array(margins)

    return score


@pytest.mark.slow
@pytest.mark.parametrize(
    ("perturb", "is_detected"),
    [(shift_words, [True, False]), (equalize_gaps, [False, True]), (blur_line, [False, False])],
)
def test_each_metric_detects_only_its_perturbation_on_iam(score_iam, perturb, is_detected):
    (baseline, margins), (perturbed, _) = score_iam(), score_iam(perturb)
    assert list(perturbed > baseline + margins) == is_detected
    assert (perturbed > baseline - margins).all()


@pytest.mark.slow
def test_wrong_writer_scores_worse_on_iam(score_iam):
    assert (score_iam(writer_shift=1)[0] > score_iam()[0]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("perturb", "row"), [(shift_words, ALIGNMENT), (equalize_gaps, SPACING)])
def test_each_metric_increases_with_perturbation_strength_on_iam(score_iam, perturb, row):
    perturbed = [score_iam(perturb, strength)[0][row] for strength in (1 / 3, 2 / 3, 1)]
    assert (np.diff([score_iam()[0][row], *perturbed]) > 0).all()
