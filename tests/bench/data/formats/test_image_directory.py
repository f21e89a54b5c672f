import pytest

from bench.data.directories import list_entries
from tests.bench.data.formats.helpers import list_labels, list_skipped, write_files


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("0001.png", "0001.gt.txt"),
        ("0001.bin.png", "0001.gt.txt"),
        ("0001.nrm.png", "0001.gt.txt"),
        ("0001.raw.png", "0001.gt.txt"),
        ("0001.crop.bin.png", "0001.gt.txt"),
        ("0001.bin.png", "0001.bin.gt.txt"),
        ("eng.font.exp0.tif", "eng.font.exp0.gt.txt"),
        ("1890.03.bin.png", "1890.03.gt.txt"),
    ],
)
def test_image_is_paired_with_its_ground_truth(tmp_path, image, label):
    write_files(tmp_path, f"anna/{image}", texts={f"anna/{label}": "Dear  Sir\r\n"})
    assert list_labels(tmp_path) == [("anna", "Dear Sir", "")]


@pytest.mark.parametrize(
    ("image", "label"), [("0001.bin.png", "0001.txt"), ("page.1.png", "page.gt.txt")]
)
def test_prediction_or_page_text_is_not_a_line_label(tmp_path, image, label):
    assert list_labels(write_files(tmp_path, image, texts={label: "x"})) == [("", "", "")]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["1.bin.png", "1.nrm.png"], "1.nrm.png"),
        (["1.bin.png", "1.nrm.png", "1.raw.png"], "1.raw.png"),
        (["1.bin.png", "1.tif"], "1.tif"),
        (["1.png", "1.tif"], "1.png"),
    ],
)
def test_renderings_count_once_as_the_least_processed(tmp_path, names, expected):
    write_files(tmp_path, *names, texts={"1.gt.txt": "x"})
    assert [entry.path.name for entry in list_entries(tmp_path)] == [expected]
    assert sorted(list_skipped(tmp_path)["second rendering of a line"]) == sorted(
        {*names} - {expected}
    )


def test_ocropus_page_images_are_skipped(tmp_path):
    pages = ["0001.bin.png", "0001.nrm.png", "0001.pseg.png"]
    write_files(tmp_path, *pages, "0001/01.bin.png", texts={"0001/01.gt.txt": "x"})
    assert list_labels(tmp_path) == [("0001", "x", "")]
    assert sorted(list_skipped(tmp_path)["page image"]) == pages


def test_text_without_an_image_is_reported(tmp_path, caplog):
    list_entries(write_files(tmp_path, "1.png", "1.gt.txt", "2.gt.txt"))
    assert "2.gt.txt" in caplog.text


def test_text_files_outrank_other_label_files(tmp_path):
    texts = {"a/1.txt": "own", "metadata.csv": "file_name,writer,text\na/1.png,b,other"}
    assert list_labels(write_files(tmp_path, "a/1.png", texts=texts)) == [("a", "own", "")]
