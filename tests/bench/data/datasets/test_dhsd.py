from dataclasses import replace

import pytest

from bench.data.loading import load_dataset
from bench.data.samples import ImageSet
from bench.support.assets import Assets
from tests.bench.data.helpers import count_writers_and_samples, load_labels, load_named
from tests.helpers import save_line


@pytest.mark.slow
def test_dhsd_splits_into_30_and_7_writers(reference_data_directory):
    dataset = load_named("dhsd", reference_data_directory / "data")
    (train_writers, train), (test_writers, test) = count_writers_and_samples(dataset)
    assert (train_writers, test_writers) == (30, 7)
    assert train + test + sum(dataset.to_summary()["skipped"].values()) == 5939
    assert set("äöüß") < set(dataset.train.alphabet)


@pytest.mark.slow
def test_dhsd_long_names_are_words_and_chinese_lines_are_not(reference_data_directory):
    words = load_dataset("dhsd-words", reference_data_directory / "data/dhsd", Assets()).test
    assert words.is_word_level
    assert ImageSet(replace(sample, text="水火") for sample in words).is_word_level
    assert not ImageSet(replace(sample, text="水火" * 6) for sample in words).is_word_level


def test_dhsd_holds_out_fixed_writers_and_its_word_set_skips_phrases(tmp_path):
    rows = ["file_name,text,writer_id", "missing.png,owl,4"]
    for seed, (text, writer) in enumerate([("ant", 4), ("big box", 4), ("cup", 5)]):
        rows.append(f"{save_line(tmp_path / f'{seed}.png', text, seed).name},{text},{writer}")
    (tmp_path / "data.csv").write_text("\n".join(rows))
    train, test, skipped = [("4", "ant")], [("5", "cup")], {"label without an image": 1}
    assert load_labels("dhsd", tmp_path) == ([*train, ("4", "big box")], test, skipped)
    assert load_labels("dhsd-words", tmp_path) == (train, test, skipped | {"several words": 1})
