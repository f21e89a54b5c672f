import pytest

from bench.support.errors import InputError
from tests.bench.data.helpers import load_labels
from tests.helpers import save_line


def test_iiit_applies_the_length_filter_and_the_writer_split(tmp_path):
    lists = {
        "train": {"x/1/a.jpg": "cat", "x/1/b.jpg": "far-too-long", "x/2/a.jpg": "elf"},
        "val": {"x/2/b.jpg": "owl", "x/2/lost.jpg": "sun"},
    }
    (tmp_path / "file").mkdir()
    for split, labels in lists.items():
        (tmp_path / f"file/{split}_images.txt").write_text("\r\n".join(labels) + "\r\n\r\n")
        (tmp_path / f"file/{split}_labels.txt").write_text("\n".join(labels.values()))
        for name in labels.keys() - {"x/2/lost.jpg"}:
            save_line(tmp_path / "word_level_images" / name[2:], labels[name][:3])
    reasons = ("over 10 characters", "label without an image", "training item by a test writer")
    assert load_labels("iiit", tmp_path) == (
        [("1", "cat")],
        [("2", "owl")],
        dict.fromkeys(reasons, 1),
    )
    (tmp_path / "file/val_labels.txt").write_text("owl")
    with pytest.raises(InputError, match="expected equal counts"):
        load_labels("iiit", tmp_path)
