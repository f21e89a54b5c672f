import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import bench
from bench.data.directories import read_image_set
from tests.helpers import render_line


@pytest.fixture(scope="module")
def get_warnings(evaluate, image_directories):
    """Return a function that scores a modified set, and returns the warnings not about its size."""
    generated, real = image_directories

    def score_modified_set(modify, source=generated, metric="spacing", **options):
        samples = read_image_set(source)
        images = [modify(sample.load_image()) for sample in samples]
        modified = bench.Images(images, [sample.writer for sample in samples])
        warnings = evaluate(modified, real, metrics=[metric], **options)["warnings"]
        return [warning for warning in warnings if "sample is small" not in warning]

    return score_modified_set


def convert_to_jpeg(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=70)
    return Image.open(buffer)


def test_valid_sets_get_no_warning(get_warnings):
    assert get_warnings(lambda image: image) == []


@pytest.mark.parametrize(
    ("modify", "expected"),
    [
        (lambda image: ImageOps.expand(image, (0, 0, 500, 0), 255), "differ in padding"),
        (lambda image: ImageOps.expand(image, (0, 30), 255), "differ in padding"),
        (lambda image: image.resize((2 * image.width, 2 * image.height)), "differ in height"),
        (ImageOps.invert, "15 of 15 generated images have the wrong polarity"),
    ],
)
def test_format_mismatch_is_reported_for_raw_images(get_warnings, modify, expected):
    assert expected in get_warnings(modify, metric="gs", protocol="hwd-package")[0]


@pytest.mark.parametrize(
    "modify", [ImageOps.invert, lambda image: ImageOps.expand(image, (0, 30, 500, 0), 255)]
)
def test_mismatch_that_preprocessing_corrects_is_not_reported(get_warnings, modify):
    assert get_warnings(modify) == []


def test_darker_generated_background_is_reported(get_warnings):
    (warning,) = get_warnings(lambda image: image.point(lambda level: level * 185 // 255))
    assert "level 185 against 255" in warning


@pytest.mark.parametrize("modify", [convert_to_jpeg, lambda image: ImageOps.scale(image, 1.2)])
def test_recompressed_or_resized_copies_are_detected(get_warnings, image_directories, modify):
    warnings = get_warnings(modify, source=image_directories[1])
    assert "15 generated images are copies of real ones" in warnings[0]


def test_copied_and_scored_references_are_reported(evaluate, image_directories, tmp_path):
    generated, real = image_directories
    Image.open(real / "test0/5.png").save(tmp_path / "scored.tif")
    render_line().save(tmp_path / "style.png")
    convert_to_jpeg(render_line()).save(tmp_path / "copy.png")
    rows = [f"{path},{path.parent.name},scored.tif" for path in generated.rglob("*.png")]
    rows.append("copy.png,test0,style.png")
    (tmp_path / "manifest.csv").write_text("\n".join(["image,writer,reference", *rows]))
    copied, scored, *_ = evaluate(tmp_path, real, metrics="gs")["warnings"]
    assert copied == f"1 generated images repeat their own reference: {tmp_path.name}/copy.png."
    assert "1 real images were also style references" in scored
    (tmp_path / "style.png").unlink()
    missing, *_ = evaluate(tmp_path, real, metrics="gs")["warnings"]
    assert missing.startswith("1 style references cannot be read") and "style.png" in missing


def test_unmatched_writers_are_listed(evaluate, image_directories, tiny_dataset):
    record = evaluate(image_directories[0], tiny_dataset / "test", metrics=["hwd"])
    assert list(record["per_writer"]["hwd"]) == ["test0", "test1", "test2"]
    assert "The writers do not match (only real: test3)" in "".join(record["warnings"])
    with pytest.raises(bench.InputError, match="no writer in common"):
        evaluate(tiny_dataset / "train", tiny_dataset / "test", metrics=["hwd"])


def test_writer_with_too_few_images_is_listed(evaluate, image_directories):
    generated, real = image_directories
    paths = {directory.name: sorted(directory.glob("*.png")) for directory in generated.iterdir()}
    paths["test1"] = paths["test1"][:1]
    warnings = evaluate(paths, real, metrics=["hwd", "writer_fid"])["warnings"]
    assert [warning for warning in warnings if "leaves out" in warning] == [
        "writer_fid leaves out the writers with too little to measure: test1."
    ]


def test_small_sample_is_reported(evaluate, image_directories):
    warnings = "".join(evaluate(*image_directories, metrics=["fid"])["warnings"])
    for expected in ("with 15 images", "with 3 writers", "small for FID"):
        assert expected in warnings


@pytest.mark.slow
def test_distinct_iam_lines_are_not_reported_as_copies(evaluate, reference_data_directory):
    paths = np.array(
        sorted((reference_data_directory / "data/iam/lines").rglob("*.png"))[1000:2000]
    )
    warnings = evaluate(paths[::2], paths[1::2], metrics=["gs"])["warnings"]
    assert not [warning for warning in warnings if "copies" in warning or "polarity" in warning]
