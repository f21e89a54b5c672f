"""Scores and commands on scans: other backgrounds, pages, splits, and files of version 1."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import bench
from bench.data.image_io import open_image
from bench.generation.plan import Plan
from bench.generation.text_input import plan_texts
from bench.studies.sensitivity.backgrounds import BACKGROUND_CHANGES
from bench.support.assets import ASSETS
from bench.training.preprocessing import load_ink_crop
from tests.helpers import get_score_values, render_line


def make_grey_scan(seed, margin=9):
    image = ImageOps.expand(render_line(seed=seed), margin, 255)
    return image.point(lambda level: level * 185 // 255)


def make_grey_set(first_seed, margin=9):
    return {
        writer: [make_grey_scan(first_seed + 10 * writer + index, margin) for index in range(6)]
        for writer in range(4)
    }


def make_page(seed=0):
    page = Image.new("L", (500, 320), 255)
    for index in range(5):
        page.paste(render_line(seed=seed + index), (10, 64 * index))
    return page


def replace_backgrounds(images_by_writer, name):
    rng = np.random.default_rng(0)
    return {
        writer: [BACKGROUND_CHANGES[name](image, rng) for image in images]
        for writer, images in images_by_writer.items()
    }


@pytest.fixture(scope="module")
def iam_lines(reference_data_directory):
    forms = sorted((reference_data_directory / "data/iam/lines").glob("*/*"))[::40]
    return {
        form.name: [open_image(path) for path in sorted(form.glob("*.png"))[:4]]
        for form in forms
        if len(list(form.glob("*.png"))) >= 4
    }


def test_scores_are_independent_of_grey_margins(evaluate):
    real, metrics = make_grey_set(100), ["hwd", "gs", "spacing"]
    tight, padded = (evaluate(make_grey_set(0, width), real, metrics=metrics) for width in (0, 20))
    assert get_score_values(padded) == get_score_values(tight)


@pytest.mark.slow
@pytest.mark.parametrize("name", BACKGROUND_CHANGES)
def test_iam_lines_on_another_background_score_near_zero_against_themselves(iam_lines, name):
    from huggingface_hub import try_to_load_from_cache

    asset = ASSETS["imagenet-vgg16"]
    if not isinstance(try_to_load_from_cache(asset.repository, asset.filename), str):
        pytest.skip("the ImageNet VGG16 weights are not downloaded")
    changed, metrics = replace_backgrounds(iam_lines, name), ["hwd", "alignment", "spacing"]
    scores = get_score_values(
        bench.evaluate(changed, iam_lines, metrics=metrics, backbones="imagenet")
    )
    assert scores["hwd"] <= 0.35
    assert max(scores["alignment"], scores["spacing"]) <= 0.05


def test_printed_rule_affects_neither_spacing_nor_alignment(evaluate):
    clean = {
        writer: [render_line("the quick fox jumps", 10 * writer + index) for index in range(4)]
        for writer in range(3)
    }
    ruled = replace_backgrounds(clean, "printed rule")
    assert (
        max(get_score_values(evaluate(ruled, clean, metrics=["alignment", "spacing"])).values())
        <= 0.05
    )


def test_hwd_package_keeps_the_released_sample_order(evaluate):
    """The expected values come from release 0.1.0."""
    record = evaluate(make_grey_set(0), make_grey_set(100), metrics=["gs"], protocol="hwd-package")
    assert record["scores"]["gs"]["value"] == pytest.approx(0.16385768754721286, rel=1e-6)
    assert "|protocol:hwd-package.v1|" in record["scores"]["gs"]["signature"]
    assert "|real:d6999206b241|" in record["scores"]["gs"]["signature"]


def test_plan_of_release_0_1_0_keeps_its_hash_and_its_references(tmp_path):
    make_grey_scan(0).save(tmp_path / "scan.png")
    released = {
        "format": "htgbench-plan",
        "version": 1,
        "name": "text",
        "hash": "d27210316c380c739c418d3394cc6678d9dd92911a75b11c6a50586f3a368c86",
        "references": ["scan.png"],
        "tasks": [{"id": "000000", "writer": "scan", "text": "ab", "references": [0]}],
    }
    (tmp_path / "old.json").write_text(json.dumps(released))
    plan_texts(["ab"], [tmp_path / "scan.png"]).save(tmp_path / "new.json")
    for name, background_level in (("old.json", 185), ("new.json", 255)):
        (reference,) = Plan.open(tmp_path / name).tasks[0].references
        assert np.median(load_ink_crop(reference, 32)) == background_level


@pytest.mark.parametrize(
    ("image", "message"),
    [(make_page(), "is a page of about 5 lines"), (Image.new("L", (300, 64), 185), "is blank")],
)
def test_page_or_blank_image_as_style_is_rejected(run_cli, tmp_path, image, message):
    image.save(tmp_path / "style.png")
    flags = "--method=font", "--text=ab", "--style", tmp_path / "style.png"
    assert message in run_cli("generate", *flags, "--out", tmp_path / "out", expect_error=True)


def test_page_in_a_training_set_is_rejected(run_cli, tiny_dataset, tmp_path):
    dataset = shutil.copytree(tiny_dataset / "train", tmp_path / "dataset")
    make_page().save(dataset / "train1/2.png")
    flags = "--dataset", dataset, "--preset=smoke", "--out", tmp_path / "model"
    assert "2.png is a page of about 5 lines" in run_cli("train", *flags, expect_error=True)


def test_pages_are_scored_only_as_stored(evaluate):
    pages, lines = (
        {"a": [make_page(0), make_page(5)]},
        {"a": [render_line(seed=index) for index in range(3)]},
    )
    for image_sets in ((pages, lines), (lines, pages)):
        with pytest.raises(bench.InputError, match="is a page of about 5 lines"):
            evaluate(*image_sets, metrics=["hwd"])
    assert get_score_values(evaluate(pages, pages, metrics=["hwd"], protocol="hwd-package")) == {
        "hwd": 0
    }
    warnings = evaluate({"a": [*lines["a"], make_page()]}, lines, metrics=["hwd"])["warnings"]
    assert any("1 of 4 generated images have several rows" in warning for warning in warnings)


def test_train_and_val_directories_are_not_pooled(evaluate, image_directories, tmp_path):
    generated, real = image_directories
    shutil.copytree(generated, tmp_path / "train")
    shutil.copytree(real, tmp_path / "val")
    expected = evaluate(generated, real, metrics=["spacing"])["scores"]
    assert evaluate(generated, tmp_path, metrics=["spacing"])["scores"] == expected
    with pytest.raises(bench.InputError, match="has the splits train, validation"):
        evaluate(tmp_path, real, metrics=["spacing"])
