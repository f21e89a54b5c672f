"""Properties that metrics and transforms have for any input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.stats import ortho_group

from bench.evaluation.protocols import PROTOCOLS
from metrics.features import Features
from metrics.fid import compute_fid
from metrics.inception_score import compute_inception_score
from metrics.kid import compute_kid
from metrics.preprocessing.ink import binarize_image, crop_to_ink
from tests.helpers import render_line
from tests.metrics.helpers import (
    apply_transform,
    compute_hwd,
    list_transforms,
    measure_line_layout,
    sample_gaussian_sets,
    seeds,
)

set_sizes = st.integers(2, 30)
set_pairs = st.builds(sample_gaussian_sets, set_sizes, set_sizes, st.integers(2, 20), seeds)


@st.composite
def noise_images(draw):
    """Random pixels of any level and density, on a white background of any shape."""
    rng = np.random.default_rng(draw(seeds))
    shape = draw(st.integers(1, 70)), draw(st.integers(1, 200))
    is_ink = rng.random(shape) < draw(st.sampled_from([0.002, 0.1, 0.9]))
    levels = rng.integers(draw(st.integers(0, 255)), 256, shape)
    return Image.fromarray(np.where(is_ink, levels, 255).astype(np.uint8))


@pytest.mark.parametrize("compute_distance", [compute_fid, compute_kid])
@given(sets=set_pairs, seed=seeds)
def test_distance_is_invariant_to_swapping_shuffling_and_rotation(compute_distance, sets, seed):
    (a, b), rng = sets, np.random.default_rng(seed)
    rotation = ortho_group.rvs(a.shape[1], random_state=rng)
    actual = compute_distance(rng.permutation(b) @ rotation, rng.permutation(a) @ rotation)
    assert actual == pytest.approx(compute_distance(a, b), rel=1e-6, abs=1e-6)


@given(set_pairs, st.floats(0.1, 10), st.floats(-9, 9))
def test_fid_scales_as_squared_length(sets, scale, shift):
    a, b = sets
    expected = scale**2 * compute_fid(a, b)
    assert compute_fid(scale * a + shift, scale * b + shift) == pytest.approx(expected, rel=1e-6)
    assert compute_fid(a + shift, a) == pytest.approx(a.shape[1] * shift**2, abs=1e-5)


@given(seeds, st.integers(1, 4))
def test_hwd_is_a_metric_invariant_to_order_and_duplication(seed, writer_count):
    rng = np.random.default_rng(seed)
    writers = np.repeat(np.arange(writer_count), 3).astype(str)
    a, b, c = (Features(rng.random((len(writers), 6)) + 1, writers) for _ in range(3))
    assert compute_hwd(a, a) == 0 < compute_hwd(a, b) <= compute_hwd(a, c) + compute_hwd(c, b)
    duplicated = a[rng.permutation(2 * len(a)) // 2]
    assert compute_hwd(b, duplicated) == pytest.approx(compute_hwd(a, b))


@given(seeds, st.integers(20, 60), st.integers(1, 9), st.floats(0, 1000))
def test_inception_score_is_between_1_and_class_count(seed, row_count, class_count, scale):
    logits = scale * np.random.default_rng(seed).normal(size=(row_count, class_count))
    assert 1 - 1e-9 <= compute_inception_score(logits, seed) <= class_count + 1e-9
    assert compute_inception_score(logits[[0] * row_count], seed) == pytest.approx(1)


@pytest.mark.parametrize("transform", list_transforms(*PROTOCOLS), ids=lambda t: t.id)
@given(image=noise_images(), is_color=st.booleans())
def test_transform_is_deterministic_and_does_not_modify_input(transform, image, is_color):
    image = ImageOps.colorize(image, "navy", "white") if is_color else image
    original_bytes, pixels = image.tobytes(), apply_transform(transform, image)
    assert pixels.size and -1e-3 <= pixels.min() <= pixels.max() <= 255 + 1e-3
    assert np.array_equal(pixels, apply_transform(transform, image))
    assert image.tobytes() == original_bytes


@given(noise_images(), st.tuples(*[st.integers(0, 40)] * 4))
def test_transforms_and_layout_ignore_margins_around_noise(image, margins):
    padded = ImageOps.expand(image, margins, 255)
    for transform in list_transforms("lines", "diffbrush"):
        assert np.array_equal(apply_transform(transform, image), apply_transform(transform, padded))
    np.testing.assert_array_equal(measure_line_layout(image), measure_line_layout(padded))


@given(noise_images())
def test_binarize_image_is_idempotent(image):
    assert binarize_image(binarize_image(image)) == binarize_image(image)


@given(seeds)
def test_crop_to_ink_is_idempotent_on_writing(seed):
    cropped = crop_to_ink(render_line(seed=seed))
    assert crop_to_ink(cropped) == cropped
