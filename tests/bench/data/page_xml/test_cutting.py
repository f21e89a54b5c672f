import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from bench import cache
from bench.data.page_xml import cut_pages, cutting
from bench.support.errors import InputError
from tests.bench.data.page_xml.helpers import (
    TEXTS,
    format_alto_line,
    format_page_line,
    load_cut_pixels,
    make_box,
    render_page,
    wrap_alto,
    wrap_page,
    write_file,
    write_page,
)


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("HTGBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def xml_path(tmp_path):
    return write_page(tmp_path / "d/p.xml", tmp_path / "d/p.png")


def crop_expected_line():
    page, boxes = render_page()
    return page.crop((*boxes[0][0], *boxes[0][2] + 1))


def list_line_paths(xml_path):
    return [line.entry.path for line in cut_pages([xml_path]).lines]


def test_lines_have_their_texts_names_and_pixels(xml_path):
    lines = cut_pages([xml_path]).lines
    assert [(line.name, line.entry.text) for line in lines] == [
        ("p/l0", TEXTS[0]),
        ("p/l1", TEXTS[1]),
    ]
    np.testing.assert_array_equal(lines[0].entry.load_image(), crop_expected_line())


@pytest.mark.parametrize(
    ("unit", "units_per_pixel"), [("mm10", 2), ("inch1200", 1200 / 127), ("pixel", 0.5)]
)
@pytest.mark.parametrize("has_size", [True, False])
def test_coordinates_are_scaled_to_the_image(unit, units_per_pixel, has_size, tmp_path):
    page, boxes = render_page()
    page.save(tmp_path / "p.tif", dpi=(127, 127))
    factor = units_per_pixel if has_size or unit != "pixel" else 1
    size = tuple(np.array(page.size) * factor) if has_size else None
    xml = wrap_alto(format_alto_line(boxes[0] * factor), size=size, unit=unit)
    (pixels,) = load_cut_pixels(write_file(tmp_path / "p.xml", xml))
    np.testing.assert_array_equal(pixels, crop_expected_line())


def test_physical_units_need_a_size_or_a_resolution(xml_path):
    write_file(
        xml_path, wrap_alto(format_alto_line(make_box(0, 0, 90, 30)), size=None, unit="mm10")
    )
    with pytest.raises(InputError, match="states no resolution"):
        cut_pages([xml_path])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("is_exif_applied", [True, False])
def test_exif_orientation_follows_the_annotation(orientation, suffix, is_exif_applied, tmp_path):
    xml_path, (page, _) = write_page(tmp_path / "p.xml", None), render_page()
    exif = Image.Exif()
    if is_exif_applied:
        page.getexif()[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)
        page = ImageOps.exif_transpose(page)
    exif[ExifTags.Base.Orientation] = orientation
    page.convert("RGB").save(tmp_path / f"p{suffix}", exif=exif)
    np.testing.assert_array_equal(load_cut_pixels(xml_path)[0], crop_expected_line())


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_image_mode_does_not_change_the_line(mode, xml_path):
    page = render_page()[0]
    page = (
        Image.fromarray(np.asarray(page) * np.uint16(257)) if mode == "I;16" else page.convert(mode)
    )
    page.save(xml_path.with_suffix(".png"))
    np.testing.assert_array_equal(load_cut_pixels(xml_path)[0], crop_expected_line())


def test_unusable_lines_are_counted(xml_path):
    polygons = {
        "good": make_box(-5, 10, 200, 70),
        "absent": [],
        "two-points": [(0, 0), (90, 30)],
        "flat": make_box(0, 10, 300, 11),
        "nan": make_box(0, 0, np.nan, 30),
        "mostly-out": make_box(350, 10, 500, 70),
        "far": make_box(0, 0, 10**8, 30),
    }
    body = "".join(format_page_line(points, line_id=name) for name, points in polygons.items())
    write_file(xml_path, wrap_page(body + format_page_line(polygons["good"], " ", line_id="empty")))
    pages = cut_pages([xml_path])
    assert [line.line_id for line in pages.lines] == ["good"]
    assert pages.skipped == {
        "line without a usable polygon": ["p/absent", "p/two-points", "p/flat", "p/nan"],
        "line outside the page": ["p/mostly-out", "p/far"],
        "no transcription": ["p/empty"],
    }
    untranscribed = cut_pages([xml_path], require_text=False).lines[-1]
    assert (untranscribed.line_id, untranscribed.entry.text) == ("empty", "")


def test_unusable_pages_are_counted_or_raised(xml_path, tmp_path):
    cropped, corrupt = (
        write_page(tmp_path / f"d/{name}.xml", tmp_path / f"d/{name}.png", seed=1) for name in "ab"
    )
    render_page()[0].crop((0, 0, 380, 300)).save(tmp_path / "d/a.png")
    (tmp_path / "d/b.png").write_bytes((tmp_path / "d/b.png").read_bytes()[:500])
    empty = write_file(tmp_path / "d/c.xml", wrap_page("", "c.png"))
    assert cut_pages([cropped, corrupt, empty, xml_path]).skipped == {
        "page image of another shape": ["d/a.png"],
        "unreadable page image": ["d/b.png"],
        "page without lines": ["d/c.xml"],
    }
    for path, message in ((cropped, "400x300, but .* is 380x300"), (corrupt, "Cannot read")):
        with pytest.raises(InputError, match=message):
            cut_pages([path])


def test_line_ids_cannot_collide_or_leave_the_cache(xml_path, cache_root):
    ids = ["../../a", "../../a", "", "x" * 500]
    write_file(
        xml_path,
        wrap_page("".join(format_page_line(make_box(0, 0, 90, 30), line_id=i) for i in ids)),
    )
    paths = list_line_paths(xml_path)
    assert len(paths) == 4
    assert paths == sorted(cache_root.glob("pages/*/*.png"))


def test_cache_key_is_the_content(xml_path, tmp_path, monkeypatch):
    paths = list_line_paths(xml_path)
    shutil.move(xml_path.parent, tmp_path / "moved")
    xml_path = tmp_path / "moved/p.xml"
    write_file(xml_path, xml_path.read_text().replace("quick", "quack"))
    with monkeypatch.context() as patch:
        patch.delattr(cutting, "cut_line")
        assert list_line_paths(xml_path) == paths
        assert cut_pages([xml_path]).lines[0].entry.text == "the quack fox"
    write_file(xml_path, xml_path.read_text().replace("10,10", "11,10"))
    moved_paths = list_line_paths(xml_path)
    render_page(seed=1)[0].save(xml_path.with_suffix(".png"))
    assert len({*paths, *moved_paths, *list_line_paths(xml_path)}) == 6


def test_interrupted_and_damaged_entries_are_cut_again(xml_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cutting, "cut_line", interrupt)
        cut_pages([xml_path])
    list_line_paths(xml_path)[0].write_bytes(b"")
    np.testing.assert_array_equal(load_cut_pixels(xml_path)[0], crop_expected_line())


def test_concurrent_callers_get_the_same_lines(xml_path):
    with ThreadPoolExecutor(4) as pool:
        for pixels in pool.map(load_cut_pixels, [xml_path] * 4):
            np.testing.assert_array_equal(pixels[0], crop_expected_line())


def test_cache_command_clears_lines_and_their_paths_return(xml_path, cache_root, capsys):
    paths = list_line_paths(xml_path)
    size = sum(path.stat().st_size for path in paths[0].parent.iterdir())
    assert cache.main(["clear", "pages", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["parts"] == {"pages": size}
    assert not list(cache_root.iterdir())
    assert list_line_paths(xml_path) == paths
