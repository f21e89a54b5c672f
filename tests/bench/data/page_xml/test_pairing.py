import pytest
from PIL import Image

from bench.data.page_xml import cut_pages, find_page_xml
from bench.support.errors import InputError
from tests.bench.data.page_xml.helpers import render_page, write_file, write_page

OTHER_TEXTS = ("wholly unlike", "some other words")


def save_other_page(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    render_page(OTHER_TEXTS)[0].save(path)


@pytest.mark.parametrize(
    ("xml_name", "image_name", "stated_name"),
    [
        ("d/p.xml", "d/p.png", "p.png"),
        ("d/page/p.xml", "d/p.png", "p.png"),
        ("d/transcribed/p.xml", "d/p.png", "p.png"),
        ("d/alto/p.xml", "d/jpg/p.jpg", "p.jpg"),
        ("d/labels/p.xml", "d/photos/p.jpg", "p.jpg"),
        ("d/p.xml", "d/images/p.png", "p.png"),
        ("d/xml/a/p.xml", "d/images/a/p.png", "p.png"),
        ("d/p.xml", "d/p.TIF", "p.jpg"),
        ("d/p.1.xml", "d/p.1.png", ""),
        ("d/p.alto.xml", "d/p.png", ""),
        ("d/p.xml", "d/p.png", "upload_17.png"),
        ("d/page/1.xml", "d/scan.png", "C:\\Users\\me\\scan.png"),
        ("d/1.xml", "d/scan.png", "/home/me/data/scan.png"),
        ("d/1.xml", "d/é 1.png", "file:///data/%C3%A9%201.png"),
        ("d/1.xml", "d/e\u0301.png", "É.png"),
        ("d/GT-PAGE/1.xml", "d/IMG/scan.png", "IMG/scan.png"),
    ],
)
def test_image_and_xml_find_each_other(xml_name, image_name, stated_name, tmp_path):
    xml_path = write_page(tmp_path / xml_name, tmp_path / image_name, image_name=stated_name)
    pages = cut_pages([xml_path])
    assert [line.image_path for line in pages.lines] == [tmp_path / image_name] * 2
    assert pages.image_paths == {tmp_path / image_name}
    assert find_page_xml(tmp_path / image_name) == xml_path


def test_relative_xml_path_finds_an_image_one_directory_up(tmp_path, monkeypatch):
    xml_path = write_page(tmp_path / "page/p.xml", tmp_path / "p.png")
    monkeypatch.chdir(xml_path.parent)
    assert cut_pages([xml_path.relative_to(xml_path.parent)]).image_paths == {tmp_path / "p.png"}


@pytest.mark.parametrize(
    ("xml_pattern", "image_pattern"),
    [
        ("{}/1.xml", "{}/1.png"),
        ("{}/page/1.xml", "{}/1.png"),
        ("{}_xml/1.xml", "{}_images/1.png"),
        ("xml/{}/1.xml", "images/{}/1.png"),
    ],
)
def test_page_never_takes_the_image_of_another_document(xml_pattern, image_pattern, tmp_path):
    image_paths = [tmp_path / image_pattern.format(name) for name in "ab"]
    xml_paths = [
        write_page(tmp_path / xml_pattern.format(name), image_paths[seed], seed=seed)
        for seed, name in enumerate("ab")
    ]
    assert [line.image_path for line in cut_pages(xml_paths).lines[::2]] == image_paths
    assert list(map(find_page_xml, image_paths)) == xml_paths
    image_paths[0].unlink()
    assert list(cut_pages(xml_paths).skipped) == ["page without an image"]
    with pytest.raises(InputError, match=r"The image of .*1\.xml, '1\.png', is not"):
        cut_pages(xml_paths[:1])


def test_missing_image_is_not_taken_from_an_untranscribed_document(tmp_path):
    xml_paths = [
        write_page(tmp_path / "a/1.xml", tmp_path / "a/1.png"),
        write_page(tmp_path / "a/2.xml", None),
    ]
    save_other_page(tmp_path / "b/2.png")
    assert cut_pages(xml_paths).skipped == {"page without an image": ["a/2.xml"]}
    assert find_page_xml(tmp_path / "b/2.png") is None


def test_stated_directory_resolves_an_ambiguity(tmp_path):
    xml_path = write_page(tmp_path / "alto/p.xml", tmp_path / "b/p.png")
    save_other_page(tmp_path / "a/p.png")
    with pytest.raises(InputError, match=r"Both .*a.p\.png and .*b.p\.png"):
        cut_pages([xml_path])
    write_page(xml_path, None, image_name="D:\\scans\\b\\p.png")
    assert cut_pages([xml_path]).image_paths == {tmp_path / "b/p.png"}


def test_stem_and_stated_name_must_not_contradict(tmp_path):
    xml_path = write_page(tmp_path / "1.xml", tmp_path / "1.png", image_name="2.png")
    save_other_page(tmp_path / "2.png")
    with pytest.raises(InputError, match="could be the image of"):
        cut_pages([xml_path])


def test_image_of_the_stated_size_precedes_a_thumbnail(tmp_path):
    xml_path = write_page(tmp_path / "p.xml", tmp_path / "p.tif", image_name="p.jpg")
    Image.new("L", (40, 30)).save(tmp_path / "p.jpg")
    pages = cut_pages([xml_path])
    assert pages.lines[0].image_path.name == "p.tif"
    assert {path.name for path in pages.image_paths} == {"p.tif", "p.jpg"}


@pytest.mark.parametrize("image_names", [["p.png", "p.png"], ["alto/p.png", "page/p.png"]])
def test_page_in_both_formats_counts_once(image_names, tmp_path):
    xml_paths = [
        write_page(tmp_path / "alto/p.xml", tmp_path / image_names[0], is_alto=True),
        write_page(tmp_path / "page/p.xml", tmp_path / image_names[1]),
    ]
    for paths in (xml_paths, xml_paths[::-1]):
        pages = cut_pages(paths)
        assert [line.xml_path for line in pages.lines] == [xml_paths[0]] * 2
        assert pages.skipped == {"second XML of a page": ["page/p.xml"]}


def test_different_transcriptions_cannot_share_an_image(tmp_path):
    xml_paths = [
        write_page(tmp_path / "a/p.xml", tmp_path / "p.png"),
        write_page(tmp_path / "b/p.xml", None, OTHER_TEXTS),
    ]
    with pytest.raises(InputError, match="different texts, but the same image"):
        cut_pages(xml_paths)


def test_corrupt_xml_is_an_error_only_for_its_image(tmp_path):
    write_file(tmp_path / "p.xml", "<alto>")
    assert find_page_xml(tmp_path / "line.png") is None
    with pytest.raises(InputError, match="well-formed"):
        find_page_xml(tmp_path / "p.png")
