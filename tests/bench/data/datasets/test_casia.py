import pytest

from bench.support.errors import InputError
from tests.bench.data.helpers import build_gnt_record, load_labels


def test_casia_is_unpacked_and_corruption_is_located(tmp_path):
    for writer, (first, second) in enumerate(("as", "bt", "ko", "mz", "gv")):
        records = build_gnt_record("水", first) + build_gnt_record("A", second)
        (tmp_path / f"C00{writer}-f.gnt").write_bytes(records)
    train, test, _ = load_labels("casia", tmp_path)
    assert (len(train), [text for _, text in test]) == (8, ["A", "水"])
    (tmp_path / "C000-f.gnt").write_bytes(build_gnt_record("水") + build_gnt_record("火")[:-1])
    with pytest.raises(InputError, match=r"C000-f\.gnt is corrupt at byte 2,570"):
        load_labels("casia", tmp_path)
