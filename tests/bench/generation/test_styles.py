from collections import defaultdict
from itertools import islice

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from bench.data.directories import list_entries, read_image_set
from bench.data.samples import Sample, SampleInfo
from bench.generation.text_input import plan_texts, read_reference_image
from bench.support.errors import InputError
from tests.helpers import render_line
from tests.metrics.preprocessing.photo_simulation import EFFECTS, compare_ink, simulate_photo

TEXTS = ("the quick brown fox jumps over", "a lazy dog by the old mill", "and sleeps until noon")


@pytest.fixture(scope="module")
def lines():
    return [render_line(text) for text in TEXTS]


@pytest.fixture(scope="module")
def photo(lines):
    return simulate_photo(lines[0], EFFECTS[:5], width=1600)


def load_reference(image, path, **options):
    image.save(path, **options)
    return read_reference_image(path).load_image()


@pytest.mark.parametrize("effects", [*zip(EFFECTS), EFFECTS[:5], EFFECTS])
def test_photo_gives_its_line(lines, tmp_path, effects):
    photo = simulate_photo(lines[0], effects, neighbors=lines[1:], width=1600)
    reference = load_reference(photo, tmp_path / "photo.jpg", quality=95)
    aspect_error, correlation = compare_ink(reference, lines[0])
    assert aspect_error < 0.1
    assert correlation > 0.8
    assert compare_ink(reference, lines[1])[1] < 0.5


def test_exif_orientation_is_applied_and_a_sideways_photo_is_rejected(photo, tmp_path):
    sideways, exif = photo.transpose(Image.Transpose.ROTATE_90), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    expected = load_reference(photo, tmp_path / "upright.tif")
    assert load_reference(sideways, tmp_path / "a.png", exif=exif, compress_level=0) == expected
    with pytest.raises(InputError, match="Rotate the image upright"):
        load_reference(sideways, tmp_path / "sideways.tif")


def test_photo_of_several_whole_lines_is_rejected(lines, tmp_path):
    page = Image.new("L", (max(line.width for line in lines), 5 * lines[0].height), 255)
    for index in range(3):
        page.paste(lines[0], (0, round(1.5 * index * lines[0].height)))
    with pytest.raises(InputError, match="is a page of about 3 lines"):
        load_reference(simulate_photo(page, ["tilt", "light"], width=1600), tmp_path / "page.jpg")


@pytest.mark.parametrize("background_level", [255, 190])
@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize("text", [TEXTS[0], "fig"])
def test_large_scan_is_not_cut(tmp_path, text, background_level, is_inverted):
    line = render_line(text)
    scan = line.resize((line.width * 6, line.height * 6)).point(
        lambda v: v * background_level / 255
    )
    (ImageOps.invert(scan) if is_inverted else scan).save(path := tmp_path / "scan.tif")
    expected = Sample.from_entry(SampleInfo(path))
    assert expected.ink_height >= 200
    assert read_reference_image(path) == expected


def test_cropped_words_on_gray_paper_are_not_cut(reference_data_directory, tmp_path):
    paths = sorted((reference_data_directory / "data/iam/words").rglob("*.png"))[:1400:26]
    words = [word for path in paths if (word := Image.open(path).convert("L")).height >= 40]
    assert words
    for word in words:
        scan = word.resize((word.width * 240 // word.height, 240)).point(lambda level: 0.9 * level)
        scan.save(path := tmp_path / "scan.bmp")
        assert read_reference_image(path) == Sample.from_entry(SampleInfo(path))


def list_iam_lines(reference_data_directory, count):
    paths = sorted((reference_data_directory / "data/iam/lines").rglob("*.png"))
    shuffled = (
        Image.open(path).convert("L") for path in np.random.default_rng(0).permutation(paths)
    )
    return list(islice((line for line in shuffled if line.width > 8 * line.height), count))


@pytest.mark.slow
@pytest.mark.parametrize("effects", [EFFECTS[:5], EFFECTS], ids=["table", "neighbors"])
def test_photos_of_real_lines(reference_data_directory, tmp_path, effects):
    """With `-s`, print the figures of docs/generating.md."""
    lines = list_iam_lines(reference_data_directory, 32)
    results = defaultdict(list)
    for index, line in enumerate(lines[:30]):
        photo = simulate_photo(line, effects, index, lines[index + 1 : index + 3], width=2016)
        results["cut"].append(compare_ink(load_reference(photo, tmp_path / "a.bmp"), line))
        results["uncut"].append(compare_ink(photo, line))
        results["another line"].append(compare_ink(lines[index + 1], line))
    for name, rows in results.items():
        errors, correlations = np.transpose(rows)
        print(
            f"{name}: aspect error {np.median(errors):.1%}, correlation "
            f"{np.median(correlations):.2f}, aspect within 15%: {sum(errors < 0.15)}"
        )
    errors, correlations = np.transpose(results["cut"])
    assert np.mean(errors < 0.15) >= 0.8
    assert np.median(correlations) > 0.85


@pytest.mark.slow
def test_real_scans_on_gray_paper_are_not_cut(reference_data_directory, tmp_path):
    for line in list_iam_lines(reference_data_directory, 60):
        scan = line.resize((line.width * 4, line.height * 4)).point(lambda level: 0.8 * level)
        scan.save(path := tmp_path / "scan.bmp")
        assert read_reference_image(path) == Sample.from_entry(SampleInfo(path))


def test_line_of_a_photo_is_saved_with_the_generated_set(run_cli, photo, tmp_path):
    photo.save(tmp_path / "photo.jpg")
    flags = ("--method=font", "--text=owl", "--style", tmp_path / "photo.jpg")
    run_cli("generate", *flags, "--out", tmp_path / "out")
    (entry,) = list_entries(tmp_path / "out")
    assert entry.reference.parent == tmp_path / "out/references"
    expected = read_reference_image(tmp_path / "photo.jpg").load_image()
    assert np.array_equal(Image.open(entry.reference), expected)


def test_heic_photo_names_the_fix(tmp_path):
    with pytest.raises(InputError, match="Export it as a JPEG"):
        plan_texts(["owl"], [tmp_path / "IMG_0001.HEIC"])


@pytest.fixture
def page_directory(tmp_path):
    """One ALTO page, with a single letter, three lines and a line without ink."""
    page, elements = Image.new("L", (1400, 700), 255), []
    for index, text in enumerate(["p", *TEXTS, ""]):
        line, top = render_line(text or "owl"), 20 + 130 * index
        if text:
            page.paste(line, (20, top))
        box = f'HPOS="20" VPOS="{top}" WIDTH="{line.width}" HEIGHT="{line.height}"'
        elements.append(f'<TextLine ID="l{index}" {box}><String CONTENT="{text}"/></TextLine>')
    (directory := tmp_path / "pages").mkdir()
    page.save(directory / "letter.png")
    (directory / "letter.xml").write_text(
        '<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Layout>'
        f'<Page WIDTH="1400" HEIGHT="700">{"".join(elements)}</Page></Layout></alto>'
    )
    return directory


def test_page_is_one_style_of_its_full_lines(page_directory):
    paths = (page_directory / "letter.png", page_directory / "letter.xml", page_directory)
    plans = [plan_texts(["owl"], [path]) for path in paths]
    assert len({plan.digest for plan in plans}) == 1
    (task,) = plans[0].tasks
    assert task.writer == "letter"
    assert {sample.text for sample in task.references} == set(TEXTS)
    assert compare_ink(task.references[0].load_image(), render_line(TEXTS[1]))[1] > 0.9


def test_pages_alone_give_training_lines(run_cli, page_directory, tmp_path):
    flags = ("--method=font", "--style", page_directory, "--count=8", "--format=gt-txt")
    run_cli("generate", *flags, "--out", tmp_path / "out")
    assert sorted(read_image_set(tmp_path / "out").texts) == sorted(2 * ["p", *TEXTS])
    assert len(list((tmp_path / "out").rglob("*.png"))) == 8
