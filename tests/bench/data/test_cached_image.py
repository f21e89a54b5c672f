import shutil
import sys
from dataclasses import replace
from unittest.mock import Mock

import pytest
from PIL import Image, ImageOps

import bench
from bench.data import measurements, samples
from bench.data.directories import list_entries
from bench.data.samples import SampleInfo, load_samples
from bench.evaluation.features import seed_samples
from bench.support import worker_pool
from bench.support.cache_contents import FEATURES, clear_cache
from metrics.preprocessing import pipeline
from metrics.preprocessing.pipeline import run_pipeline
from tests.corruption import flip_bit
from tests.metrics.helpers import list_transforms


@pytest.fixture
def cache_directory(reset_cache, monkeypatch):
    """An empty cache that takes sets of any size, in files of four rows."""
    monkeypatch.setattr(measurements, "_MIN_CACHED_COUNT", 1)
    monkeypatch.setattr(measurements, "_ROWS_PER_CACHE_FILE", 4)
    return reset_cache()


@pytest.fixture
def entries(tiny_dataset, tmp_path):
    """Clean lines, a duplicate, an inverted color line and a blank image."""
    lines = list_entries(tiny_dataset / "train")[:4]
    ImageOps.colorize(lines[0].load_image(), "yellow", "navy").save(tmp_path / "inverted.png")
    Image.new("L", (90, 40), 200).save(tmp_path / "blank.png")
    return [lines[0], *lines, *(SampleInfo(tmp_path / f"{n}.png") for n in ("inverted", "blank"))]


def check_preprocessed_images(loaded):
    for sample in loaded:
        assert sample.load_preprocessed() == run_pipeline(Image.open(sample.path))


@pytest.mark.parametrize("process_count", [0, 2])
def test_cached_images_equal_computed_ones_and_need_no_decoding(
    entries, cache_directory, monkeypatch, process_count
):
    if process_count and sys.platform != "linux":
        pytest.skip("only Linux forks workers")
    monkeypatch.setattr(worker_pool, "choose_process_count", lambda *_: process_count)
    (cold, _), (warm, _) = load_samples(entries), load_samples(entries)
    monkeypatch.delattr(samples, "open_image")
    check_preprocessed_images(cold + warm)


def test_transforms_repeat_no_preprocessing(entries, cache_directory, monkeypatch):
    seeded, *_ = seed_samples(load_samples(entries)[0], seed=0)
    transforms = list_transforms("lines", "diffbrush", "constant", "hwd-package")
    expected = [
        transform(seeded.sample.load_image(), seeded.create_rng()) for transform in transforms
    ]
    pipeline.preprocess_image.cache_clear()
    monkeypatch.delattr(pipeline, "run_pipeline")
    for transform, pixels in zip(transforms, expected, strict=True):
        assert (seeded.apply_transform(transform) == pixels).all()


def test_corrupt_image_is_recomputed_and_then_cached_again(entries, cache_directory):
    loaded, _ = load_samples(entries)
    location = loaded[2].cached_image
    location.path.write_bytes(flip_bit(location.path.read_bytes(), location.offset + 100))
    check_preprocessed_images(loaded)
    assert all(sample.cached_image.read_image() for sample in load_samples(entries)[0])


def test_clearing_the_cache_deletes_the_images_and_keeps_samples_usable(entries, cache_directory):
    loaded, _ = load_samples(entries)
    assert clear_cache([FEATURES]) == []
    assert list(cache_directory.iterdir()) == []
    check_preprocessed_images(loaded)


def test_moved_cache_is_still_used(entries, cache_directory, reset_cache, monkeypatch):
    load_samples(entries)
    shutil.move(cache_directory / FEATURES.name, reset_cache())
    monkeypatch.setattr(measurements, "run_pipeline", Mock(side_effect=AssertionError))
    assert all(sample.cached_image.read_image() for sample in load_samples(entries)[0])


@pytest.mark.parametrize("limit", ["_MAX_CACHED_PIXELS", "_MAX_IMAGE_BYTES_PER_SET"])
def test_images_over_a_limit_keep_only_their_measurements(
    entries, cache_directory, monkeypatch, limit
):
    monkeypatch.setattr(measurements, limit, 100)
    loaded, _ = load_samples(entries)
    assert not any(sample.cached_image for sample in loaded)
    check_preprocessed_images(loaded)
    monkeypatch.setattr(measurements, "run_pipeline", Mock(side_effect=AssertionError))
    assert load_samples(entries)[0] == loaded


def test_small_set_writes_nothing(entries, reset_cache):
    cache_directory = reset_cache()
    load_samples(entries)
    assert list(cache_directory.iterdir()) == []


def test_in_memory_images_and_evaluator_write_no_images(
    entries, cache_directory, tiny_dataset, monkeypatch
):
    monkeypatch.setattr(measurements, "compress_image", Mock(side_effect=AssertionError))
    load_samples([replace(entry, in_memory_image=entry.load_image()) for entry in entries])
    evaluator = bench.Evaluator(tiny_dataset / "test", ["spacing"])
    evaluator.update([entry.path for entry in entries[:5]], ["test0"] * 5)
    assert evaluator.compute()["scores"]["spacing"]["n"] == 5
    assert all(path.read_bytes().startswith(b"PK") for path in cache_directory.rglob("*.npz"))
