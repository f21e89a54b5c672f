import shutil

import pytest

from bench.data.datasets import iam
from bench.support.assets import Assets
from bench.support.errors import InputError
from tests.bench.data.helpers import count_writers_and_samples, load_labels, load_named
from tests.helpers import save_line


@pytest.fixture
def iam_root(reference_data_directory):
    return reference_data_directory / "data/iam"


@pytest.mark.slow
def test_iam_subset_matches_the_published_test_split(iam_root):
    dataset = load_named("iam", iam_root)
    assert count_writers_and_samples(dataset) == [(339, 2375), (161, 2924)]
    rows = (iam_root / "splits/diffbrush-test-labels.txt").read_text().splitlines()
    expected = {tuple(row.split(" ")[0].split(",")) for row in rows}
    assert {(sample.writer, sample.path.stem) for sample in dataset.test} == expected
    assert dataset.to_summary()["skipped"] == {"label without an image": 13_353 - 2375 - 2924}


@pytest.mark.slow
def test_iam_splits_into_496_and_161_writers(iam_root, tmp_path):
    shutil.copytree(iam_root / "ascii", tmp_path / "ascii", copy_function=shutil.copyfile)
    for row in (tmp_path / "ascii/lines.txt").read_text().splitlines():
        if not row.startswith("#"):
            (tmp_path / f"{row.split()[0]}.png").touch()
    entries = iam.build_line_index(tmp_path, Assets()).entries
    splits = [
        [entry.writer for entry in entries if entry.split == split] for split in ("train", "test")
    ]
    assert [(len(set(split)), len(split)) for split in splits] == [(496, 10_428), (161, 2925)]
    assert len(set("".join(entry.text for entry in entries))) == 79


def test_iam_label_is_read_from_png_metadata(iam_root, tmp_path):
    shutil.copyfile(
        next((iam_root / "lines").rglob("a01-000u-00.png")), tmp_path / "a01-000u-00.png"
    )
    dataset = load_named("iam", tmp_path)
    assert [(sample.writer, sample.text) for sample in dataset.train] == [
        ("000", "A MOVE to stop Mr. Gaitskell from")
    ]
    assert dataset.index.transcriptions == "xml"


def test_iam_labels_are_read_from_xml_or_tables(tmp_path):
    save_line(tmp_path / "deep/er/a01-000u-03.png")
    with pytest.raises(InputError, match=r"forms\.txt and lines\.txt are not under"):
        load_named("iam", tmp_path)

    (tmp_path / "a01-000u.xml").write_text(
        '<form writer-id="168"><handwritten-part><line id="a01-000u-03" text="&amp;quot;Hi."/>'
        "</handwritten-part></form>"
    )
    assert load_named("iam", tmp_path).test.texts == ['"Hi.']

    (tmp_path / "forms.txt").write_bytes(b"# comment\r\na01-000u 007 2 prt 7 5 52 36\r\n")
    (tmp_path / "lines.txt").write_bytes(b'#\r\na01-000u-03 err 1 2 3 4 5 6 M Ps|#|"|.\r\n')
    assert [(sample.writer, sample.text) for sample in load_named("iam", tmp_path).train] == [
        ("007", 'M Ps # " .')
    ]


@pytest.mark.slow
def test_iam_words_match_the_ganwriting_lists(iam_root, tmp_path):
    (tmp_path / "ascii").symlink_to(iam_root / "ascii")
    rows = (iam_root / "ascii/words.txt").read_text().splitlines()
    names = {row.split()[0] for row in rows if not row.startswith("#")}
    for name in names:
        (tmp_path / f"{name}.png").touch()
    entries = iam.build_word_index(tmp_path, Assets()).entries
    for split, published in (("train", "tr_va"), ("test", "test")):
        published_rows = (
            (iam_root / f"splits/gan.iam.{published}.gt.filter27").read_text().splitlines()
        )
        expected = {row for row in published_rows if row.split(",")[1].split()[0] in names}
        assert {
            f"{entry.writer},{entry.path.stem} {entry.text}"
            for entry in entries
            if entry.split == split
        } == expected


def test_iam_word_labels_are_read_from_png_metadata(iam_root, tmp_path):
    (tmp_path / "words").symlink_to(iam_root / "words")
    from_png, from_table = (iam.build_word_index(root, Assets()) for root in (tmp_path, iam_root))
    assert (from_png.transcriptions, from_table.transcriptions) == ("xml", "words.txt")
    actual, expected = (
        {(entry.path.stem, entry.writer, entry.text) for entry in index.entries}
        for index in (from_png, from_table)
    )
    assert len(actual) > 1000
    assert actual <= expected
    assert len(expected - actual) <= 1  # One file is empty.


def test_iam_word_set_applies_the_ganwriting_filters(tmp_path):
    (tmp_path / "forms.txt").write_text("a01-000u 000 2\na01-001 unlisted 2\na01-002 168 2\n")
    words = {"000u-00-00": "ant", "000u-00-01": "a", "001-00-00": "box", "002-00-00": "cup"}
    for seed, (word_id, text) in enumerate(words.items()):
        save_line(tmp_path / f"a01-{word_id}.png", text, seed)
    rows = [f"a01-{word_id} ok 1 2 3 4 5 NN {text}" for word_id, text in words.items()]
    (tmp_path / "words.txt").write_text("\n".join(rows))
    skipped = {"not 2 to 7 letters": 1, "writer outside the word split": 1}
    assert load_labels("iam-words", tmp_path) == ([("000", "ant")], [("168", "cup")], skipped)
