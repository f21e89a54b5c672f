import pytest
from PIL import Image

from bench.data import image_io
from bench.data.directories import list_entries, read_image_set
from bench.data.samples import Sample, SampleInfo
from bench.support.errors import InputError
from tests.bench.data.formats.helpers import list_labels, list_skipped, write_alto_page, write_files
from tests.helpers import save_line


@pytest.mark.parametrize(
    ("xml_format", "image_format", "expected"),
    [
        ("p{}.xml", "p{}.png", ["p0", "p1"]),
        ("alto/p{}.xml", "jpg/p{}.png", ["p0", "p1"]),
        ("doc/page/p{}.xml", "doc/p{}.png", ["p0", "p1"]),
        ("hand{}/p.xml", "hand{}/p.png", ["hand0", "hand1"]),
        ("job/doc{}/page/1.xml", "job/doc{}/1.png", ["doc0", "doc1"]),
        ("doc{}/alto/1.xml", "doc{}/images/1.png", ["doc0", "doc1"]),
    ],
)
def test_default_writer_is_the_directory_or_else_the_page(
    tmp_path, xml_format, image_format, expected
):
    for index in range(2):
        paths = (tmp_path / name.format(index) for name in (xml_format, image_format))
        write_alto_page(*paths, ["ant"], index)
    assert list_labels(tmp_path) == [(writer, "ant", "") for writer in expected]


def test_pages_of_the_same_name_are_different_writers_and_keep_their_splits(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_alto_page(tmp_path / split / "1.xml", tmp_path / split / "1.png", ["ant"], seed)
    assert list_labels(tmp_path) == [("test/1", "ant", "test"), ("train/1", "ant", "train")]
    assert list_labels(tmp_path, "directory") == [
        ("scribe", "ant", "test"),
        ("scribe", "ant", "train"),
    ]


def test_untranscribed_lines_are_kept_only_if_no_line_has_a_text(tmp_path):
    write_alto_page(tmp_path / "a.xml", tmp_path / "a.png", ["", ""])
    assert list_labels(tmp_path / "a.xml") == [("a", "", "")] * 2
    write_alto_page(tmp_path / "b.xml", tmp_path / "b.png", ["ant"])
    assert list_labels(tmp_path) == [("b", "ant", "")]


def test_page_texts_and_command_output_do_not_change_the_format(tmp_path):
    write_alto_page(tmp_path / "a.xml", tmp_path / "a.png", ["ant"])
    outputs = [f"out/{name}{suffix}" for name in "123" for suffix in (".png", ".gt.txt")]
    write_files(tmp_path, "a.txt", "cover.png", "out/.htgbench-key", *outputs)
    assert list_labels(tmp_path) == [("a", "ant", "")]
    assert list_skipped(tmp_path) == {"image without page XML": ["cover.png"]}


def test_lines_that_are_already_cut_outrank_their_xml(tmp_path):
    write_alto_page(tmp_path / "lines/page.xml", tmp_path / "page.png", ["ant"])
    for text in ("box", "cup"):
        save_line(tmp_path / f"lines/{text}.png").with_suffix(".gt.txt").write_text(text)
    assert list_labels(tmp_path / "lines") == [("", "box", ""), ("", "cup", "")]


def test_xml_directories_name_their_splits(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        paths = tmp_path / f"{split}_xml/1.xml", tmp_path / f"{split}_images/1.png"
        write_alto_page(*paths, ["ant"], seed)
    assert list_labels(tmp_path) == [("test_xml/1", "ant", "test"), ("train_xml/1", "ant", "train")]


def test_single_rule_gives_all_documents_one_writer(tmp_path):
    for seed, name in enumerate("ab"):
        write_alto_page(tmp_path / name / "1.xml", tmp_path / name / "1.png", ["ant"], seed)
    assert list_labels(tmp_path, "single") == [("scribe", "ant", "")] * 2


def test_lossless_jpeg_2000_page_gives_the_same_lines(tmp_path):
    write_alto_page(tmp_path / "1.xml", tmp_path / "1.png", ["ant"])
    expected = read_image_set(tmp_path).digest
    with Image.open(tmp_path / "1.png") as page:
        page.convert("RGB").save(tmp_path / "1.jp2")
    (tmp_path / "1.png").unlink()
    assert read_image_set(tmp_path).digest == expected


def test_page_may_exceed_the_pixel_limit_of_a_line(tmp_path, monkeypatch):
    write_alto_page(tmp_path / "1.xml", tmp_path / "1.png", ["ant", "cup"])
    monkeypatch.setattr(image_io, "MAX_PIXELS", 500 * 80)
    assert sorted(read_image_set(tmp_path).texts) == ["ant", "cup"]


def test_cleared_line_says_how_to_restore_it(tmp_path):
    write_alto_page(tmp_path / "1.xml", tmp_path / "1.png", ["ant"])
    cleared_path = list_entries(tmp_path)[0].path.with_name("cleared.png")
    with pytest.raises(InputError, match="no longer in the cache"):
        Sample.from_entry(SampleInfo(cleared_path))
