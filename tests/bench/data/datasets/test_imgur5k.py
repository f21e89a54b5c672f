import json
import os
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench.data.dataset import DatasetIndex
from bench.data.datasets.imgur5k import crop_rotated_box, read_annotations
from bench.data.loading import load_dataset
from bench.support.assets import Assets
from bench.support.errors import CorruptFileError
from tests.bench.data.helpers import load_labels, load_named
from tests.helpers import render_line, save_line

BOX = "[60.0, 32.0, 100.0, 50.0, 3.5]"


def test_label_filter_applies_and_malformed_boxes_are_counted(tmp_path):
    excluded_labels = ["F\U0001d4b8=", "abcdefghijk", "it's", "café", "B2", "two words", "cat\n"]
    malformed_boxes = [BOX[:-1], "[1, 2, 3, 4]", "[NaN, 32, 100, 50, 0]", None]
    pairs = [(label, BOX) for label in ["a", "AbcdefghiJ", "", *excluded_labels]]
    pairs += [("cat", box) for box in malformed_boxes]
    words = {
        str(index): {"word": label, "bounding_box": box} for index, (label, box) in enumerate(pairs)
    }
    for seed, split in enumerate(("train", "test")):
        save_line(tmp_path / f"images/{split}.jpg", f"{split} words", seed)
        annotations = {"index_to_ann_map": {split: [*words]}, "ann_id": words}
        (tmp_path / f"imgur5k_annotations_{split}.json").write_text(json.dumps(annotations))
    dataset = load_dataset("imgur5k", tmp_path, Assets())
    assert sorted(dataset.train.texts) == sorted(dataset.test.texts) == ["AbcdefghiJ", "a"]
    assert dataset.to_summary()["skipped"] == {
        "not a word of up to 10 letters in A-Z and a-z": 14,
        "malformed box": 8,
        "no transcription": 2,
    }


@pytest.mark.skipif(
    "HTGBENCH_IMGUR5K" not in os.environ, reason="HTGBENCH_IMGUR5K names no clone of IMGUR5K"
)
@pytest.mark.parametrize(
    ("split", "word_count", "empty_count", "malformed"),
    [("train", 131_679, 115, ["FJ3A3M4_0"]), ("test", 17_307, 8, [])],
)
def test_published_annotations_give_the_expected_counts(split, word_count, empty_count, malformed):
    path = Path(os.environ["HTGBENCH_IMGUR5K"], f"dataset_info/imgur5k_annotations_{split}.json")
    index = DatasetIndex("annotations")
    labels = [label for _, words in read_annotations(path, index) for label, _ in words]
    assert (len(labels), labels.count("")) == (word_count, empty_count)
    assert index.skipped["malformed box"] == malformed


def test_imgur5k_skips_missing_labels_and_photos(tmp_path):
    (tmp_path / "dataset_info").mkdir()
    for split, photo in (("train", "aB1"), ("test", "cD2")):
        save_line(tmp_path / f"images/{photo}.jpg", f"{split} words")
        words = {
            "w0": {"word": split, "bounding_box": "[60.0, 32.0, 100.0, 50.0, 3.5]"},
            "w1": {"word": ".", "bounding_box": "."},
        }
        annotations = {"index_to_ann_map": {photo: [*words], "gone": ["w0"]}, "ann_id": words}
        path = tmp_path / f"dataset_info/imgur5k_annotations_{split}.json"
        path.write_text(json.dumps(annotations))
    skipped = {"no label or no box": 2, "photo that was not downloaded": 2}
    assert load_labels("imgur5k", tmp_path) == ([("aB1", "train")], [("cD2", "test")], skipped)


@pytest.mark.parametrize("angle", [0, 30, -90])
def test_rotated_box_is_cropped_upright(angle):
    word, photo = render_line("cat"), Image.new("L", (400, 400), 255)
    word = word.crop((0, 0, word.width // 2 * 2, word.height))
    photo.paste(word, (150 - word.width // 2, 200 - word.height // 2))
    photo = photo.rotate(angle, Image.Resampling.BICUBIC, center=(150, 200), fillcolor=255)
    crop = crop_rotated_box(photo, (150, 200, *word.size, angle))
    # Rotation blurs the crop, so check only that it matches best without a one-pixel shift.
    shifts = list(product((-1, 0, 1), repeat=2))
    errors = [
        np.abs(np.asarray(crop, int) - np.roll(word, shift, (0, 1))).sum() for shift in shifts
    ]
    assert shifts[np.argmin(errors)] == (0, 0)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"ann_id": {}}, "index_to_ann_map"),
        ({"index_to_ann_map": {"a": ["b"]}, "ann_id": {}}, "the key 'b' is missing"),
        ({"index_to_ann_map": {}, "ann_id": {"b": {"word": 1}}}, "Expected `str`, got `int`"),
    ],
)
def test_invalid_annotation_file_is_named_in_the_error(tmp_path, document, cause):
    (tmp_path / "imgur5k_annotations_train.json").write_text(json.dumps(document))
    with pytest.raises(CorruptFileError, match=rf"train\.json is corrupt: .*{cause}"):
        load_named("imgur5k", tmp_path)
