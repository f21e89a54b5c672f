import string
from dataclasses import asdict

import numpy as np
import pytest

from bench.data.datasets import demo
from bench.data.datasets.synthetic_writer import SyntheticWriter
from tests.bench.data.helpers import count_writers_and_samples, load_named


@pytest.mark.slow
def test_demo_has_disjoint_texts_and_a_full_alphabet():
    dataset = load_named("demo")
    assert len(dataset.train.writers) >= 40
    assert len(dataset.test.writers) >= 12
    assert dataset.train.alphabet == dataset.test.alphabet == " " + string.ascii_lowercase
    assert not set(dataset.train.texts) & set(dataset.test.texts)
    assert min(len(text.split()) for text in dataset.train.texts + dataset.test.texts) >= 3


@pytest.mark.parametrize(
    "change",
    [{"font": "scripts"}, {"slant": 0.5}, {"pen_width": 5}, {"drift": 6}, {"word_gap": 40}],
)
def test_each_style_parameter_changes_the_image(change):
    writer = SyntheticWriter.sample_style("futural", np.random.default_rng(0))
    other = SyntheticWriter(**asdict(writer) | change)
    first, second = (
        style.render_text("a few words", np.random.default_rng(1)) for style in (writer, other)
    )
    assert first.tobytes() != second.tobytes()


def test_demo_is_reproducible_and_has_no_test_text_in_training(monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "_SPLIT_SIZES", {"train": (4, 3), "test": (2, 3)})
    first, second = (load_named("demo", tmp_path / name) for name in ("first", "second"))
    assert count_writers_and_samples(first) == [(4, 12), (2, 6)]
    assert first.to_summary() == second.to_summary()
    assert first.text_overlap == 0
    assert load_named("demo-words", tmp_path).test.is_word_level
