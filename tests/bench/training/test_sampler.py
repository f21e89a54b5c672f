from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from bench.data.samples import ImageSet
from bench.support.assets import Assets
from bench.training import encoded_cache
from bench.training.preprocessing import load_ink_crop
from bench.training.sampler import BatchSampler, TrainingSample, compute_repeat_factors
from tests.bench.training.jobs import CPU


def create_index_sampler(samples, oversampling=0):
    """Return a sampler whose images and references are indices of `samples`."""
    return BatchSampler(samples, TrainingSample, int, oversampling)


def replace_texts(samples, get_text):
    return ImageSet(replace(sample, text=get_text(index)) for index, sample in enumerate(samples))


def test_epoch_has_each_sample_once_with_another_of_its_writer(train_set):
    sampler, samples = create_index_sampler(train_set), train_set.samples
    batch = sampler.get_batch(step=3, batch_size=len(samples), seed=0)
    assert sorted(batch.images) == list(range(len(samples)))
    assert batch.images != sampler.get_batch(step=4, batch_size=len(samples), seed=0).images
    for index, writer, (other,) in zip(batch.images, batch.writers, batch.references, strict=True):
        assert samples[index].writer == samples[other].writer == train_set.writers[writer]
        assert index != other


def test_more_shots_keep_the_writer_and_the_first_reference(train_set):
    sampler, samples = create_index_sampler(train_set), train_set.samples
    one_shot, few_shot = (sampler.get_batch(0, 16, seed=0, shots=shots) for shots in (1, 9))
    assert [references[:1] for references in few_shot.references] == one_shot.references
    for index, references in zip(few_shot.images, few_shot.references, strict=True):
        assert len(references) == 9
        assert index not in references
        assert {samples[reference].writer for reference in references} == {samples[index].writer}


@pytest.mark.parametrize(("max_length", "expected"), [(4, {"aa", "aaa", "aaaa"}), (1, {"aa"})])
def test_max_text_length_selects_short_or_else_shortest_texts(train_set, max_length, expected):
    sampler = create_index_sampler(replace_texts(train_set, lambda index: "a" * (2 + index)))
    assert set(sampler.get_batch(0, 9, seed=0, max_text_length=max_length).texts) == expected


def test_repeat_factors_follow_the_rarest_character():
    texts = ["a"] * 95 + ["ab"] * 4 + ["abc"]
    assert compute_repeat_factors(texts, 0.36) == [1] * 95 + [3] * 4 + [6]
    assert compute_repeat_factors(texts, 0) == [1] * 100


def test_oversampling_repeats_a_sample_by_its_factor(train_set):
    samples = replace_texts(train_set, lambda index: "a" if index else "aß")
    batch = create_index_sampler(samples, oversampling=1).get_batch(0, 19, seed=0)
    assert Counter(batch.texts) == {"a": 15, "aß": 4}


@pytest.fixture
def model(training_job, reset_cache, monkeypatch):
    monkeypatch.setattr(encoded_cache, "SHARD_SIZE", 6)
    return training_job.build_model(Assets(), CPU, fresh=False)


def load_cached_batch(job, model):
    sampler = job.create_sample_cache(model, job.train_set).create_sampler(CPU)
    return sampler.get_batch(0, 16, seed=0)


def test_cache_returns_the_images_and_their_encodings(training_job, train_set, model):
    batch = load_cached_batch(training_job, model)
    index_batch = create_index_sampler(train_set).get_batch(0, 16, seed=0)
    for images, indices in zip(
        [batch.images, *batch.references],
        [index_batch.images, *index_batch.references],
        strict=True,
    ):
        for image, index in zip(images, indices, strict=True):
            assert np.array_equal(image, load_ink_crop(train_set.samples[index], 32))
    torch.testing.assert_close(batch.encoded, model.encode(batch.images, batch.texts))


def test_cache_encodes_again_only_a_corrupt_shard(training_job, train_set, model, reset_cache):
    cache_directory, encoded_texts, encode = reset_cache(), [], model.encode
    model.encode = lambda images, texts: encoded_texts.extend(texts) or encode(images, texts)
    for _ in range(2):
        load_cached_batch(training_job, model)
    assert encoded_texts == train_set.texts

    shard_path = next(cache_directory.glob("lines/*/00001.safetensors"))
    shard_path.write_bytes(shard_path.read_bytes()[:-1])
    load_cached_batch(training_job, model)
    assert encoded_texts[16:] == train_set.texts[6:12]
