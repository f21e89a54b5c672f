import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.spatial.distance import cdist

from bench.data.image_io import open_image
from metrics.near_duplicates.perceptual_hash import (
    HASH_DTYPE,
    compute_min_distances,
    compute_perceptual_hash,
    find_near_duplicates,
)
from metrics.near_duplicates.thumbnails import (
    compute_max_correlations,
    compute_paired_correlations,
    is_near_duplicate,
    make_thumbnail,
)
from metrics.preprocessing.ink import crop_to_ink
from tests.helpers import render_line
from tests.metrics.helpers import compress_jpeg


def hash_images(images):
    return b"".join(compute_perceptual_hash(crop_to_ink(image)) for image in images)


def make_random_hashes(count, rng):
    hashes = np.zeros(count, HASH_DTYPE)
    hashes["log_aspect"] = rng.uniform(0, 3, count)
    hashes["bits"] = rng.integers(256, size=(count, 32))
    return hashes


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: compress_jpeg(image, 90),
        lambda image: compress_jpeg(image, 40),
        lambda image: ImageOps.scale(image, 1.5),
        lambda image: compress_jpeg(ImageOps.expand(image, 13, 255), 75),
    ],
    ids=["jpeg-90", "jpeg-40", "resized", "padded-jpeg"],
)
def test_transformed_copy_matches(transform):
    originals = [render_line(seed=seed) for seed in range(12)]
    copies = hash_images(map(transform, originals))
    assert find_near_duplicates(copies, hash_images(originals)).all()


@pytest.mark.parametrize("text", ["the quick fox", "box"])
def test_same_text_in_same_font_by_another_writer_does_not_match(text):
    images = [render_line(text, seed) for seed in range(60)]
    assert not find_near_duplicates(hash_images(images[:30]), hash_images(images[30:])).any()


def test_blank_image_and_dot_match_nothing():
    blank, dot = (Image.new("L", (40, 40), 255) for _ in range(2))
    ImageDraw.Draw(dot).ellipse((10, 10, 20, 20), fill=0)
    hashes = b"".join(map(compute_perceptual_hash, [blank, dot, render_line()]))
    assert find_near_duplicates(hashes, hashes).tolist() == [False, False, True]


def test_min_distances_equal_scipy_brute_force():
    rng = np.random.default_rng(0)
    queries, references = make_random_hashes(600, rng), make_random_hashes(40, rng)
    distances = 256 * cdist(
        *(np.unpackbits(h["bits"], 1) for h in (queries, references)), "hamming"
    )
    aspect_gaps = np.subtract.outer(*(h["log_aspect"].astype(float) for h in (queries, references)))
    expected = np.where(abs(aspect_gaps) <= 0.1, distances, np.inf).min(axis=1)
    assert np.isinf(expected).any()
    assert compute_min_distances(queries.tobytes(), references.tobytes()).tolist() == list(expected)
    assert not find_near_duplicates(queries.tobytes(), b"").any()
    assert len(find_near_duplicates(b"", references.tobytes())) == 0


def test_search_finds_planted_copies_among_100_000_hashes():
    rng = np.random.default_rng(0)
    references, queries = make_random_hashes(100_000, rng), make_random_hashes(2_000, rng)
    queries[::100] = references[::5_000]
    queries["bits"][:, :2] ^= 255
    is_copy = find_near_duplicates(queries.tobytes(), references.tobytes())
    assert np.flatnonzero(is_copy).tolist() == list(range(0, 2_000, 100))


@pytest.mark.slow
def test_real_jpeg_copies_match_and_other_writers_do_not(reference_data_directory):
    root = reference_data_directory / "data/dhsd"
    first, second = (
        [open_image(path) for path in sorted(root.rglob(f"{writer}_*.png"))[:100]]
        for writer in (1, 2)
    )
    references = hash_images(first)
    copies = hash_images(compress_jpeg(image, 75) for image in first)
    assert find_near_duplicates(copies, references).mean() >= 0.95
    assert not find_near_duplicates(hash_images(second), references).any()


def test_thumbnails_match_jpeg_copies_and_not_other_writers():
    originals = [render_line(seed=seed) for seed in range(8)]
    references, copies = (
        [make_thumbnail(crop_to_ink(image)) for image in images]
        for images in (originals, map(compress_jpeg, originals))
    )
    assert is_near_duplicate(compute_paired_correlations(copies, references).min(), aspect_ratio=5)
    correlations = compute_max_correlations(copies, references[:4])
    assert [is_near_duplicate(value, 5) for value in correlations] == [True] * 4 + [False] * 4
