import shutil
from unittest.mock import Mock

import pytest

from bench.data import measurements, samples
from bench.data.directories import list_entries, load_image_set
from bench.data.samples import SampleInfo, load_samples
from bench.support import array_cache
from bench.support.errors import InputError
from tests.corruption import flip_bit


@pytest.fixture
def entries(tiny_dataset):
    return list_entries(tiny_dataset / "train")[:6]


@pytest.fixture
def measure_image(reset_cache, monkeypatch):
    """Cache sets of any size, and return a spy on the preprocessing."""
    spy = Mock(wraps=measurements._measure_writing)
    monkeypatch.setattr(measurements, "_measure_writing", spy)
    monkeypatch.setattr(measurements, "_MIN_CACHED_COUNT", 1)
    return spy


def test_cached_measurements_equal_computed_ones(entries, measure_image, tmp_path):
    expected = [samples.Sample.from_entry(entry) for entry in entries]
    measure_image.reset_mock()
    assert load_samples(entries[::2]) == (expected[::2], {})
    for _ in range(2):
        actual, errors = load_samples([SampleInfo(tmp_path / "missing.png"), *entries])
        assert (actual, list(errors)) == (expected, [tmp_path / "missing.png"])
        assert measure_image.call_count == len(entries)


@pytest.mark.parametrize("min_cached_count", [1, 256])
def test_each_image_is_decoded_once(entries, reset_cache, monkeypatch, min_cached_count):
    open_image = Mock(wraps=samples.open_image)
    monkeypatch.setattr(samples, "open_image", open_image)
    monkeypatch.setattr(measurements, "_MIN_CACHED_COUNT", min_cached_count)
    load_samples(entries)
    assert open_image.call_count == len(entries)


def test_interrupted_call_keeps_its_finished_batches(entries, measure_image, monkeypatch):
    monkeypatch.setattr(measurements, "_ROWS_PER_CACHE_FILE", 2)
    interrupted = Mock(
        text="", in_memory_image=None, load_image=Mock(side_effect=KeyboardInterrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        load_samples([*entries[:5], interrupted])
    measure_image.reset_mock()
    load_samples(entries)
    assert measure_image.call_count == 2


def test_rows_that_are_evicted_during_the_call_are_measured_again(
    entries, measure_image, monkeypatch
):
    expected = load_samples(entries)
    monkeypatch.setattr(array_cache, "_read_file", lambda _: {})
    assert load_samples(entries) == expected
    assert measure_image.call_count == 2 * len(entries)


def test_cached_version_1_measurements_need_no_decoding(entries, measure_image, monkeypatch):
    first, second = load_image_set(entries), load_image_set(entries)
    expected = samples.ImageSet(samples.Sample.from_entry(entry, 1) for entry in entries)
    assert first.to_version_1().samples == expected.samples
    monkeypatch.delattr(samples, "open_image")
    assert second.to_version_1().samples == expected.samples
    assert expected.to_current_version().samples == first.samples


def test_corrupt_rows_are_measured_once_more_and_then_cached(entries, measure_image, reset_cache):
    cache = reset_cache()
    expected, _ = load_samples(entries[:2])
    (path,) = cache.rglob("*.npz")
    content = path.read_bytes()
    path.write_bytes(flip_bit(content, content.index(b"ink_digest")))
    for _ in range(2):
        assert load_samples(entries)[0][:2] == expected
        assert measure_image.call_count == 2 + len(entries)


def test_image_that_changes_before_remeasuring_is_named(entries, measure_image, tmp_path):
    path = shutil.copyfile(entries[0].path, tmp_path / "line.png")
    image_set = load_image_set([SampleInfo(path)])
    shutil.copyfile(entries[1].path, path)
    with pytest.raises(InputError, match=r"line\.png changed while in use"):
        image_set.to_version_1()
