"""Hugging Face metadata, the HWD package's transcriptions, PyLaia tables and One-DM lists."""

import json

import pytest

from bench.generation.text_files import read_texts
from bench.support.errors import InputError
from tests.bench.data.formats.helpers import list_labels, list_skipped, write_files

IMAGES = ["007/l1.png", "007/l2.png", "zoë/l1.png"]
TEXTS = ['Grüße, "Welt"', "007", "a b"]
EXPECTED = sorted((name[:3], text, "") for name, text in zip(IMAGES, TEXTS, strict=True))
LABEL_FILES = {
    "metadata.csv": 'file_name,text\n007/l1.png,"Grüße, ""Welt"""\n007/l2.png,007\nzoë/l1.png,a b',
    "metadata.jsonl": "\n".join(
        json.dumps({"file_name": name, "transcription": text, "writer_id": name[:3]})
        for name, text in zip(IMAGES, TEXTS, strict=True)
    ),
    "transcriptions.json": json.dumps(dict(zip(IMAGES, TEXTS, strict=True))),
    "plain.txt": '# comment\n007/l1 Grüße, "Welt"\n\n007\\l2.png\t007\nzoë/l1 a b\n',
    "tokens.txt": '007/l1 G r ü ß e , <space> " W e l t "\n007/l2 0 0 7\nzoë/l1 a <space> b\n',
    "tabs.txt": '007\tl1\tGrüße, "Welt"\n007\tl2\t007\nzoë\tl1\ta b\n',
    "one-dm.txt": '007,l1 Grüße, "Welt"\n007,l2 007\nzoë,l1 a b\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", LABEL_FILES)
def test_directory_and_label_file_give_the_same_labels(tmp_path, name, encoding):
    write_files(tmp_path, *IMAGES, texts={"README.txt": "Lines of a diary", "syms.txt": "l2 1"})
    (tmp_path / name).write_text(LABEL_FILES[name].replace("\n", "\r\n"), encoding)
    assert list_labels(tmp_path / name) == EXPECTED
    assert list_labels(tmp_path) == EXPECTED


@pytest.mark.parametrize("name", LABEL_FILES)
def test_unlabeled_image_is_skipped_in_a_dataset_and_kept_in_an_image_set(tmp_path, name, caplog):
    write_files(tmp_path, *IMAGES, "007/new.png", texts={name: LABEL_FILES[name]})
    assert list_skipped(tmp_path) == {"image without a label": ["new.png"]}
    assert list_labels(tmp_path) == [("007", "", "")] * 3 + [("zoë", "", "")]
    assert "are ignored, since they omit images" in caplog.text


@pytest.mark.parametrize("name", LABEL_FILES)
def test_label_without_an_image_is_counted(tmp_path, name, caplog):
    write_files(tmp_path, IMAGES[0], IMAGES[2], texts={name: LABEL_FILES[name]})
    assert list_labels(tmp_path) == EXPECTED[1:]
    assert "Skipped 1 (label without an image)" in caplog.text


def test_metadata_per_split_directory_gives_the_splits(tmp_path):
    for index, split in enumerate(["train", "validation", "test"]):
        row = json.dumps({"file_name": "1.png", "text": split, "author": index})
        write_files(tmp_path, f"data/{split}/1.png", texts={f"data/{split}/metadata.jsonl": row})
    assert list_labels(tmp_path) == [
        ("0", "train", "train"),
        ("1", "validation", "validation"),
        ("2", "test", "test"),
    ]


def test_lone_train_directory_is_no_split(tmp_path):
    write_files(tmp_path, "train/1.png", texts={"train/metadata.csv": "file_name,text\n1.png,x"})
    assert list_labels(tmp_path) == [("", "x", "")]


def test_null_text_does_not_fall_back_on_another_column(tmp_path):
    rows = [{"file_name": f"{text}.png", "text": text, "label": "x"} for text in ("a", None)]
    texts = {"metadata.jsonl": "\n".join(map(json.dumps, rows))}
    write_files(tmp_path, "a.png", "None.png", texts=texts)
    assert list_labels(tmp_path) == [("", "", ""), ("", "a", "")]


def test_unrelated_metadata_is_ignored(tmp_path):
    write_files(tmp_path, "a/1.png", texts={"metadata.csv": "writer,age\na,30"})
    assert list_labels(tmp_path) == [("a", "", "")]


def test_pylaia_project_gives_its_splits_and_no_false_writers(tmp_path):
    texts = {"lang/tr.txt": "1 o n e", "lang/te.txt": "2 t w o", "lang/tr_ids.txt": "1"}
    texts |= {"lang/train_text.txt": "1 one"}
    write_files(tmp_path, "train_images/1.jpg", "test_images/2.jpg", texts=texts)
    assert list_labels(tmp_path) == [("", "one", "train"), ("", "two", "test")]


def test_one_dm_tree_gives_its_splits_without_the_laplace_copies(tmp_path):
    names = [
        f"{tree}/{name}"
        for tree in ("IAM64-new", "IAM64_laplace")
        for name in ("train/1/a.png", "test/2/a.png")
    ]
    texts = {"IAM64_train.txt": "1,a ,", "IAM64_test.txt": '2,a "'}
    write_files(tmp_path, *names, texts=texts)
    assert list_labels(tmp_path / "IAM64_test.txt") == [("2", '"', "test")]
    assert list_labels(tmp_path) == [("1", ",", "train"), ("2", '"', "test")]


def test_iam_annotations_are_not_a_pylaia_table(tmp_path):
    texts = {"lines.txt": "a01-000u-00 ok 154 19 408 746 1661 89 A|MOVE"}
    assert list_labels(write_files(tmp_path, "a01-000u-00.png", texts=texts)) == [("", "", "")]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"t.txt": "l1 which"}, r"t.txt, line 1: the ID l1 fits both"),
        ({"a.txt": "007/l1 one", "b.txt": "007/l1 two"}, "has the text 'one' in .*but 'two' in"),
        ({"tr.txt": "007/l1 one", "te.txt": "007/l1 one"}, "has the split 'test' in"),
        ({"t.txt": "007,l1 a\nbroken row\n007,l2 b"}, "line 2: expected `writer,id text`"),
        ({"t.txt": "007/l1 a b c d e <unk>"}, "PyLaia table, but line 1"),
        ({"t.txt": "007/l1 a b @ c d"}, "most rows have the token '@'"),
        ({"transcriptions.json": '["007/l1.png"]'}, "does not map image paths to strings"),
        ({"metadata.csv": "file_name,text\n007/l1.png,a\n007/l1.png,b"}, "line 3: .* twice"),
        ({"metadata.jsonl": '[{"file_name": "007/l1.png"}]'}, "line 1: not a JSON object"),
        ({"metadata.csv": "file_name,text\n,a"}, "line 2: file_name is empty"),
    ],
)
def test_invalid_label_file_is_rejected(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        list_labels(write_files(tmp_path, *IMAGES, texts=texts))


def test_table_without_any_image_is_rejected(tmp_path):
    write_files(tmp_path, texts={"t.txt": "l1 Dear Sir"})
    with pytest.raises(InputError, match="names an image below"):
        list_labels(tmp_path / "t.txt")


@pytest.mark.parametrize("symbol", ["{space}", "<SPACE>", "<sp>", "▁"])
def test_pylaia_space_symbols_become_spaces(tmp_path, symbol):
    write_files(tmp_path, "a/l1.png", texts={"t.txt": f"a/l1 a {symbol} @ {symbol} b"})
    assert list_labels(tmp_path) == [("a", "a @ b", "")]
    assert read_texts(tmp_path / "t.txt") == ["a @ b"]


def test_middle_column_is_not_read_as_text(tmp_path):
    write_files(tmp_path, "l1.png", texts={"t.txt": "l1\tanna\tDear Sir"})
    with pytest.raises(InputError, match="Begin it with a header"):
        list_labels(tmp_path / "t.txt")


@pytest.mark.parametrize("separator", ["\t", " "])
def test_tab_separated_list_gives_its_writers_and_texts(tmp_path, separator):
    content = f"anna\tscan_1{separator}Dear Sir\nbob\tscan_2{separator}Madam"
    write_files(tmp_path, "scan_1.png", "scan_2.png", texts={"t.txt": content})
    assert list_labels(tmp_path) == [("anna", "Dear Sir", ""), ("bob", "Madam", "")]
    assert read_texts(tmp_path / "t.txt") == ["Dear Sir", "Madam"]


def test_abbreviated_split_directories_are_not_writers(tmp_path):
    write_files(tmp_path, "tr/1.png", "te/2.png", texts={"tr.txt": "1 one", "te.txt": "2 two"})
    assert list_labels(tmp_path) == [("", "one", "train"), ("", "two", "test")]
