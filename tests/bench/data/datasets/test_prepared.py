import json
import unicodedata

import pytest

from bench.support.errors import InputError
from tests.bench.data.helpers import load_labels
from tests.helpers import save_line


def test_prepared_labels_are_normalized_to_nfc(tmp_path):
    (tmp_path / "transcriptions").mkdir()
    for writer, split in enumerate(("train", "test")):
        save_line(tmp_path / f"images/{split}/0.png", f"{split} words")
        row = {
            "image": f"{split}/0.png",
            "s_id": writer,
            "label": unicodedata.normalize("NFD", "Việt"),
        }
        (tmp_path / f"transcriptions/{split}.json").write_text(json.dumps({"0": row}))
    assert load_labels("vihtgen", tmp_path) == ([("0", "Việt")], [("1", "Việt")], {})
    (tmp_path / "transcriptions/train.json").write_text("[1]")
    with pytest.raises(InputError, match=r"train\.json is corrupt: Expected `object`, got `array`"):
        load_labels("prepared", tmp_path)
