from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from baselines.controls import Font
from bench.data.directories import read_image_set
from bench.generation.plan import Plan
from diffbrush.core.contracts import Request
from metrics.preprocessing.ink import crop_side_margins, crop_to_ink
from tests.helpers import render_line


def read_generated_set(record, plan_name):
    return read_image_set(Path(record["plans"][plan_name]["generated"]["path"]))


def render_font(texts):
    return Font().generate([Request(text, [], 0) for text in texts])


def list_labels(samples):
    return [(sample.writer, sample.text, sample.pixel_digest) for sample in samples]


def test_real_returns_the_reference_half_and_the_training_set(run_benchmark, tiny_dataset):
    record = run_benchmark("--method=real", "--set=recogniser.steps=1", metrics="hwd,cer")
    assert record["label"] == "Real handwriting (modified, smoke evaluation)"
    assert record["checkpoint"] is None
    train_set, test_set = (read_image_set(tiny_dataset / split) for split in ("train", "test"))
    assert list_labels(read_generated_set(record, "training-set")) == list_labels(train_set)
    plan = Plan.open(Path(record["plans"]["scoring-half"]["path"]))
    references = {sample.pixel_digest for task in plan.tasks for sample in task.references}
    expected = list_labels(sample for sample in test_set if sample.pixel_digest in references)
    assert list_labels(read_generated_set(record, "scoring-half")) == expected
    assert not any("copies" in text or "repeat" in text for text in record["warnings"])


def test_copy_returns_the_reference_and_has_lower_hwd_than_font(run_benchmark):
    copy, font = run_benchmark("--method=copy"), run_benchmark("--method=font")
    for sample in read_generated_set(copy, "scoring-half"):
        assert np.array_equal(sample.load_image(), Image.open(sample.reference))
    assert "20 generated images repeat their own reference" in "\n".join(copy["warnings"])
    assert copy["scores"]["hwd"]["signature"] == font["scores"]["hwd"]["signature"]
    assert copy["scores"]["hwd"]["value"] < font["scores"]["hwd"]["value"]
    assert "Plain font (smoke evaluation) & -- &" in Path(font["table_row"]["path"]).read_text()


def test_font_distinguishes_characters_of_any_script():
    texts = ["a", "ế", "ề", "水", "火"]
    assert len({image.tobytes() for image in render_font(texts)}) == 5


def test_font_keeps_stacked_accents_and_rejects_missing_glyphs(run_cli, tiny_dataset, tmp_path):
    circumflex, hook, tilde = (crop_to_ink(image).height for image in render_font("ÂẨẪ"))
    assert min(hook, tilde) > circumflex + 5
    flags = ("--method=font", "--style", tiny_dataset / "test/test0/0.png", "--out", tmp_path)
    assert "U+1F9E0" in run_cli("generate", *flags, "--text=hi 🧠", expect_error=True)


def test_copy_keeps_the_reference_margins(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for margin in (0, 40):
        style = ImageOps.expand(render_line(), margin, 255)
        style.save("style.png")
        output = run_cli("generate", "--method=copy", "--style=style.png", "--text=a")
        (sample,) = read_image_set(Path(output["generated"]["path"]))
        assert sample.size == style.size


def test_stitched_words_are_half_a_height_apart(
    run_cli, trained_checkpoint, tiny_dataset, tmp_path, monkeypatch
):
    words = []

    def render_words(_, requests):
        words.extend(request.text for request in requests)
        return Font().generate(requests)

    monkeypatch.setattr("diffbrush.model.DiffBrush.generate", render_words)
    style_path = tiny_dataset / "test/test0/0.png"
    flags = ("--checkpoint", trained_checkpoint.checkpoint.path, "--style", style_path)
    run_cli("generate", "--method=stitched", *flags, "--text=ant box i", "--out", tmp_path)
    assert words == ["ant", "box", "i"]
    widths = [crop_side_margins(image).width for image in render_font(words)]
    assert Image.open(next(tmp_path.glob("*/*.png"))).width == sum(widths) + 2 * 16


def test_stitched_record_is_labelled(run_benchmark, trained_checkpoint):
    flags = ("--checkpoint", trained_checkpoint.checkpoint.path, "--set=scored_lines=4")
    record = run_benchmark("--method=stitched", *flags, metrics="alignment")
    assert (record["method"], record["label"]) == ("stitched", "DiffBrush (smoke, stitched words)")


def test_controls_reject_inapplicable_flags(
    run_benchmark, run_cli, tiny_dataset, trained_checkpoint
):
    assert "requires the --checkpoint" in run_benchmark("--method=stitched", expect_error=True)
    weights = ("--checkpoint", trained_checkpoint.checkpoint.path)
    assert "no weights" in run_benchmark("--method=font", *weights, expect_error=True)
    assert "no setting 'guidance'" in run_benchmark(
        "--method=font", "--set=guidance=1", expect_error=True
    )
    assert "is not trainable" in run_cli(
        "train", "--method=copy", "--dataset", tiny_dataset, expect_error=True
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method=real"], "cannot generate new texts"),
        (["--method=vatr"], "needs trained weights"),
        (["--method=font", "--steps=5"], "has no settings. Omit sampling_steps"),
    ],
)
def test_generate_rejects_a_source_that_cannot_use_the_flags(run_cli, flags, message):
    assert message in run_cli("generate", *flags, "--text=a", "--style=a.png", expect_error=True)
