import io
import json

import pyarrow as pa
import pytest
from PIL import PngImagePlugin
from pyarrow import parquet

from bench.data.directories import list_entries, read_image_set
from bench.support.errors import InputError
from tests.bench.data.formats.helpers import list_labels, list_skipped, write_files
from tests.helpers import render_line


def encode_line(text="owl", image_format="PNG", **options):
    buffer = io.BytesIO()
    render_line(text).save(buffer, image_format, **options)
    return buffer.getvalue()


def write_shard(path, class_names=None, **columns):
    """Write the schema metadata as `datasets` does. Images default to one line of each text."""
    if "image" not in columns:
        columns["image"] = [{"bytes": encode_line(text), "path": None} for text in columns["text"]]
    features = {
        name: {"names": names, "_type": "ClassLabel"} for name, names in (class_names or {}).items()
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns, metadata=metadata), path)
    return path


def test_shards_give_splits_class_names_and_unchanged_images(tmp_path):
    names = {"writer": ["anna", "bob"]}
    write_shard(tmp_path / "data/train-00000-of-00002.parquet", names, text=["ant"], writer=[1])
    write_shard(tmp_path / "data/train-00001-of-00002.parquet", names, text=["box"], writer=[1])
    write_shard(tmp_path / "test/0000.parquet", names, text=["cup"], writer=[0])
    write_files(tmp_path, "readme-picture.png")
    expected = [("anna", "cup", "test"), ("bob", "ant", "train"), ("bob", "box", "train")]
    assert list_labels(tmp_path) == expected
    for sample in read_image_set(tmp_path):
        assert sample.path.read_bytes() == encode_line(sample.text)
    assert read_image_set(tmp_path).samples[0].name == "0000.parquet row 0"


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Writer_ID": [7]}, "7"),
        ({"author": [1234567.0]}, "1234567"),
        ({"label": [1], "class_names": {"label": ["anna", "bob"]}}, "bob"),
        ({"label": [1]}, ""),
        ({"writer": [-1], "class_names": {"writer": ["anna"]}}, ""),
        ({"image": [{"bytes": b"x", "path": "C:\\lines\\anna\\1.png"}]}, "anna"),
    ],
)
def test_writer_is_read_from_its_column_or_path(tmp_path, columns, expected):
    path = write_shard(tmp_path / "lines.parquet", text=["owl"], **columns)
    assert list_labels(path) == [(expected, "owl", "")]


def test_pattern_applies_to_the_stored_file_name(tmp_path):
    image = [{"bytes": encode_line(), "path": "12_003.png"}]
    path = write_shard(tmp_path / "lines.parquet", text=["owl"], image=image)
    assert list_labels(path, r"^(\d+)_") == [("12", "owl", "")]


def test_raw_bytes_get_the_suffix_of_their_format(tmp_path):
    path = write_shard(
        tmp_path / "a.parquet", text=["owl"], image=[encode_line(image_format="JPEG")]
    )
    assert list_entries(path)[0].path.suffix == ".jpeg"


def test_iam_writer_is_read_from_the_xml_chunk(tmp_path):
    images = []
    for writer in ("000", "017"):
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text("xml", f'<!DOCTYPE form>\n<form id="a" writer-id="{writer}"/>', zip=True)
        images.append({"bytes": encode_line(pnginfo=chunks), "path": "a.png"})
    images.append({"bytes": encode_line(), "path": "resaved.png"})
    path = write_shard(tmp_path / "a.parquet", text=["a", "b", "c"], image=images)
    assert list_labels(path) == [("000", "a", ""), ("017", "b", "")]
    assert list_skipped(path) == {"IAM image without a writer": ["resaved.png"]}


def test_rows_may_refer_to_files_or_to_nothing(tmp_path):
    images = [{"bytes": None, "path": "anna/1.png"}, None]
    write_shard(write_files(tmp_path, "anna/1.png") / "a.parquet", text=["a", "b"], image=images)
    assert list_labels(tmp_path) == [("anna", "a", "")]
    assert list_skipped(tmp_path) == {"label without an image": ["a-1"]}


def test_changed_shard_is_extracted_again(tmp_path):
    for text in ("ant", "box"):
        assert list_labels(write_shard(tmp_path / "a.parquet", text=[text])) == [("", text, "")]


def test_invalid_shards_are_rejected(tmp_path):
    path = tmp_path / "a.parquet"
    parquet.write_table(pa.table({"text": ["a"]}), path)
    with pytest.raises(InputError, match="has no column of images, only text"):
        list_entries(path)
    for content in (b"version https://git-lfs.github.com/spec/v1\n", path.read_bytes()[:-9], b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="git lfs pull"):
            list_entries(tmp_path)


def test_unreadable_images_are_named_by_their_rows(tmp_path):
    write_shard(tmp_path / "a.parquet", image=[b"x", b"y"], text=["ant", "box"])
    with pytest.raises(InputError, match=r"image a.parquet row 0: .*unreadable: a.parquet row 1"):
        read_image_set(tmp_path)
