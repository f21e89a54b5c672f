"""Stimuli keep the handwriting, and nothing else that could identify their source."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

from bench.data.datasets.synthetic_writer import FONTS, SyntheticWriter
from bench.data.image_io import open_image
from bench.studies.user.stimuli import normalize_stimulus
from metrics.preprocessing.ink import crop_to_ink, resize_to_height
from tests.bench.studies.user import artifacts
from tests.bench.studies.user.background_classifier import measure_accuracy
from tests.bench.studies.user.helpers import (
    extract_page_data,
    mark_slow_except_first,
    read_sources,
    transform_images,
)
from tests.helpers import render_line, sample_sentence

# Guessing on 60 images has a standard error of 6.5%.
MAX_CHANCE_ACCURACY = 0.6
MIN_CONTROL_ACCURACY = 0.9


def normalize_all(images, height=40):
    return [normalize_stimulus(image, height) for image in images]


def check_leak_is_removed(name, original_sets, normalized_sets):
    before, after = measure_accuracy(*original_sets), measure_accuracy(*normalized_sets)
    print(f"{name}: {before:.0%} before normalization, {after:.0%} after")
    assert before >= MIN_CONTROL_ACCURACY
    assert after <= MAX_CHANCE_ACCURACY


def count_components(image):
    return ndimage.label(np.asarray(image) < 255, np.ones((3, 3)))[1]


def compute_correlation(first, second):
    second = second.resize(first.size, Image.Resampling.BICUBIC)
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.fixture(scope="module")
def clean_lines():
    rng = np.random.default_rng(0)
    return [
        SyntheticWriter.sample_style(FONTS[i % 4], rng).render_text(sample_sentence(rng), rng)
        for i in range(30)
    ]


@pytest.fixture(scope="module")
def clean_stimuli(clean_lines):
    return normalize_all(clean_lines)


@pytest.fixture(scope="module")
def iam_lines(reference_data_directory):
    paths = sorted((reference_data_directory / "data/iam/lines").rglob("*.png"))
    return [open_image(path) for path in paths[:: len(paths) // 40][:40]]


@pytest.mark.parametrize("add_artifact", mark_slow_except_first(artifacts.ARTIFACTS))
def test_background_classifier_scores_chance(clean_lines, clean_stimuli, add_artifact):
    rng = np.random.default_rng(1)
    scans = [add_artifact(image, rng) for image in clean_lines]
    stimuli = normalize_all(scans)
    check_leak_is_removed(add_artifact.__name__, (scans, clean_lines), (stimuli, clean_stimuli))
    # Erasing the handwriting too would also give chance.
    assert np.median(list(map(compute_correlation, stimuli, clean_stimuli))) > 0.9


@pytest.mark.slow
def test_background_classifier_scores_chance_on_iam(iam_lines):
    """The fakes have IAM's strokes on white, like a generator whose only flaw is the background."""
    fakes = [image.point(lambda level: 255 if level > 225 else level) for image in iam_lines]
    controls = ([resize_to_height(image, 64) for image in images] for images in (iam_lines, fakes))
    stimuli = normalize_all(iam_lines, 64)
    check_leak_is_removed("IAM", controls, (stimuli, normalize_all(fakes, 64)))
    assert np.median(list(map(compute_correlation, stimuli, map(crop_to_ink, iam_lines)))) > 0.9


@pytest.mark.parametrize(
    ("study_type", "flags"),
    [
        pytest.param("plausibility", ["--questions=48", "--examples=1"], marks=pytest.mark.slow),
        ("preference", ["--questions=20"]),
    ],
)
def test_built_page_does_not_reveal_the_scanned_source(build_study, sets_copy, study_type, flags):
    rng = np.random.default_rng(2)
    source, other_source = ("real", "fake") if study_type == "plausibility" else ("alpha", "bravo")

    def simulate_scan(image):
        image = artifacts.add_word_boxes(artifacts.add_halo(image, rng), rng)
        return artifacts.add_jpeg_ringing(artifacts.add_shadow(image, rng), rng)

    transform_images(sets_copy / source, simulate_scan)
    study = build_study(study_type, *flags, root=sets_copy)
    data, stimuli = extract_page_data(study)
    options = stimuli[np.ravel([question["options"] for question in data["questions"]])]
    sources = np.ravel(read_sources(study))
    accuracy = measure_accuracy(options[sources == source], options[sources == other_source])
    assert accuracy <= MAX_CHANCE_ACCURACY


@pytest.mark.parametrize("scale", [1, 4])
def test_dots_and_punctuation_are_kept_and_dust_is_not(scale):
    image = ImageOps.expand(render_line("mini jinx"), (0, 0, 120, 0), 255)
    expected_count = count_components(normalize_stimulus(image, 48)) + 1
    right = image.width - 120
    draw = ImageDraw.Draw(image)
    draw.circle((right + 5, 40), 2, 40)  # a full stop
    draw.point([(right + 15, 20), (right + 60, 30)], 0)
    draw.circle((right + 100, 25), 1.5, 40)  # as large as a dot, but far from the writing
    image = image.resize((image.width * scale, image.height * scale), Image.Resampling.BICUBIC)
    assert count_components(normalize_stimulus(image, 48)) == expected_count
    assert expected_count >= 8 + 4 + 1  # letters, dots and the full stop


def test_ink_darkness_is_kept_and_faint_pencil_stays_legible():
    original = ImageOps.autocontrast(render_line())
    stimuli = [
        normalize_stimulus(original.point(lambda x, ink=ink: ink + x * (255 - ink) / 255), 48)
        for ink in (0, 100, 215)
    ]
    assert [np.min(stimulus) for stimulus in stimuli] == pytest.approx([0, 100, 155], abs=8)
    assert compute_correlation(stimuli[0], stimuli[2]) > 0.95


@pytest.mark.parametrize("seed", range(20))
def test_any_image_gives_a_stimulus_of_the_requested_height(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 7, 64, 300], 2)
    pixels = np.where(rng.random(shape) < rng.choice([0, 0.01, 0.3, 1]), rng.integers(256), 255)
    stimulus = normalize_stimulus(Image.fromarray(pixels.astype(np.uint8)), 16)
    assert (stimulus.mode, stimulus.height) == ("L", 16)
    assert 1 <= stimulus.width <= 16 * 16
