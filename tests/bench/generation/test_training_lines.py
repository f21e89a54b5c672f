import csv
import json
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bench import generate as generate_command
from bench.data.directories import list_entries, read_image_set
from bench.data.manifest import read_manifest
from bench.generation.output_formats import OUTPUT_FORMATS
from bench.generation.sources.checkpoint import CheckpointSource
from bench.generation.styles import StyleSource
from bench.generation.text_input import MAX_PRODUCT_SIZE, TextJob, _sample_rows
from bench.methods import METHODS, get_method
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from diffbrush.core.contracts import Request
from tests.helpers import render_line, run_torchrun, save_line

RECOGNISER_FORMATS = ["gt-txt", "pylaia", "imagefolder"]
AWKWARD_TEXTS = ["007", "NA", '"a", # b', "<space> é", "=1+1", "שלום 12"]


@pytest.fixture(scope="module")
def styles(tiny_dataset):
    return read_image_set(tiny_dataset / "train").by_writer


@pytest.fixture
def flags(trained_checkpoint, tiny_dataset):
    checkpoint_path = trained_checkpoint.checkpoint.path
    return "--checkpoint", checkpoint_path, "--style", tiny_dataset / "train", "--steps=2"


def read_rows(directory):
    entries = read_manifest(directory / "manifest.csv")
    return [
        (entry.writer, entry.text, np.asarray(Image.open(entry.path), int)) for entry in entries
    ]


@given(st.integers(1, 30), st.integers(1, 4), st.integers(1, 150), st.integers(0, 99))
def test_count_uses_texts_and_styles_evenly(styles, text_count, style_count, count, seed):
    texts = [str(index) for index in range(text_count)]
    selected = dict(list(styles.items())[:style_count])
    rows = list(_sample_rows(texts, selected, count, 2, seed))
    assert len(rows) == count
    for keys, column in ((selected, 0), (texts, 1)):
        counts = Counter(row[column] for row in rows)
        assert max(counts.values()) - min(counts[key] for key in keys) <= 1
    writers_by_text = defaultdict(list)
    for writer, text, references in rows:
        writers_by_text[text].append(writer)
        assert {sample.writer for sample in references} == {writer}
    for writers in writers_by_text.values():
        assert len(set(writers)) == min(len(writers), style_count)
    if count >= text_count:
        assert [text for _, text, _ in rows[:text_count]] == texts


def test_seed_selects_the_texts_and_their_styles(styles):
    texts = [str(index) for index in range(100)]
    first, repeated, other = (list(_sample_rows(texts, styles, 20, 1, seed)) for seed in (0, 0, 1))
    assert first == repeated
    for column in (0, 1):
        assert [row[column] for row in first] != [row[column] for row in other]
    assert len({references for _, _, references in first}) > len(styles)


def test_repeats_differ_and_resume_with_another_batch_size(run_cli, flags, tmp_path):
    arguments = (
        "generate",
        *flags,
        "--text=owl",
        "--count=6",
        "--format=gt-txt",
        "--out",
        tmp_path,
    )
    run_cli(*arguments)
    expected = read_rows(tmp_path)
    assert len({pixels.tobytes() for *_, pixels in expected}) == 6
    for name in ("000001.png", "000004.png", "000004.gt.txt", "manifest.csv"):
        (tmp_path / name).unlink()
    modified_time = (tmp_path / "000000.png").stat().st_mtime_ns
    run_cli(*arguments, "--batch-size=1")
    assert (tmp_path / "000000.png").stat().st_mtime_ns == modified_time
    assert (tmp_path / "000004.gt.txt").read_text() == "owl\n"
    for row, expected_row in zip(read_rows(tmp_path), expected, strict=True):
        assert row[:2] == expected_row[:2]
        assert np.abs(row[2] - expected_row[2]).max() <= 1
    assert "other generated images" in run_cli(*arguments, "--format=pylaia", expect_error=True)


@pytest.mark.slow
def test_count_is_independent_of_the_rank_count(run_cli, flags, tmp_path):
    arguments = (*flags, "--count=7", "--format=pylaia", "--device=cpu", "--out")
    run_cli("generate", *arguments, tmp_path / "one")
    run_torchrun("bench.generate", *arguments, tmp_path / "two")
    assert (tmp_path / "one/train.txt").read_text() == (tmp_path / "two/train.txt").read_text()
    for row, other in zip(read_rows(tmp_path / "one"), read_rows(tmp_path / "two"), strict=True):
        assert row[:2] == other[:2]
        assert np.abs(row[2] - other[2]).max() <= 1


def test_large_product_is_rejected_before_any_image_or_checkpoint_is_read(run_cli, tmp_path):
    (tmp_path / "styles").mkdir()
    for index in range(80):
        (tmp_path / f"styles/{index}.png").touch()
    (tmp_path / "texts.txt").write_text("owl\n" * 126)
    arguments = ("--style", tmp_path / "styles", "--text-file", tmp_path / "texts.txt")
    arguments = ("generate", "--method=font", *arguments, "--out", tmp_path / "out")
    message = run_cli(*arguments, "--checkpoint=missing", expect_error=True)
    assert "10,080 images" in message
    assert "--count 126" in message
    assert "Cannot read the image" in run_cli(*arguments, "--all-pairs", expect_error=True)
    assert not (tmp_path / "out").exists()


def test_one_style_has_no_product_limit(tmp_path):
    texts, source = ["owl"] * (MAX_PRODUCT_SIZE + 1), StyleSource.from_path(tmp_path / "a.png")
    TextJob(texts, [source])
    with pytest.raises(InputError, match="--all-pairs"):
        TextJob(texts, [source, source])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--count=0"], "an integer from 1"),
        (["--count=99999999"], "limit of 10,000,000"),
        (["--count=2", "--all-pairs"], "mutually exclusive"),
        (["--zero-shot"], "applies only"),
        (["--format=alto"], "gt-txt"),
        (["--format=gt-txt", "--text=Ж"], "--zero-shot"),
    ],
)
def test_invalid_flags_write_nothing(run_cli, flags, tmp_path, arguments, message):
    error = run_cli("generate", *flags, *arguments, "--out", tmp_path / "out", expect_error=True)
    assert message in error
    assert not (tmp_path / "out").exists()


def test_flag_lists_every_format():
    assert tuple(OUTPUT_FORMATS) == generate_command._FORMAT_NAMES


def parse_labels(format_name, directory):
    """Return (image path, text) pairs, by each tool's documented rules."""
    if format_name == "gt-txt":
        paths = sorted(directory.rglob("*.png"))
        return [(path, path.with_suffix(".gt.txt").read_text("utf-8")[:-1]) for path in paths]
    if format_name == "imagefolder":
        rows = map(json.loads, (directory / "metadata.jsonl").read_text("utf-8").splitlines())
        return [(directory / row["file_name"], row["text"]) for row in rows]
    symbols = dict(map(str.split, (directory / "syms.txt").read_text("utf-8").splitlines()))
    assert symbols["<ctc>"] == "0"
    assert list(symbols.values()) == [str(index) for index in range(len(symbols))]
    characters = {symbol: " " if symbol == "<space>" else symbol for symbol in symbols}
    return [
        (directory / f"images/{image_id}.png", "".join(characters[token] for token in tokens))
        for image_id, *tokens in map(str.split, (directory / "train.txt").open(encoding="utf-8"))
    ]


@pytest.mark.parametrize("format_name", RECOGNISER_FORMATS)
def test_format_keeps_every_label_and_loads_back(run_cli, tmp_path, format_name):
    texts = [f"--text={unicodedata.normalize('NFD', text)}" for text in AWKWARD_TEXTS]
    style, out = save_line(tmp_path / "test writer.png"), tmp_path / "out"
    arguments = ("--method=font", "--style", style, *texts, "--format", format_name)
    run_cli("generate", *arguments, "--out", out)
    with (out / "manifest.csv").open(encoding="utf-8") as file:
        expected = [(out / row["image"], row["text"]) for row in csv.DictReader(file)]
    assert [text for _, text in expected] == AWKWARD_TEXTS
    assert parse_labels(format_name, out) == expected
    assert read_image_set(out).writers == ["test writer"]
    (out / "manifest.csv").unlink()
    assert [(entry.path, entry.text) for entry in list_entries(out)] == expected


def test_long_text_becomes_separately_labeled_lines(run_cli, flags, tmp_path):
    text = "ant box cup " * 2 + "dig elf hay"
    arguments = ("generate", *flags, "--count=3", "--format=gt-txt", "--out")
    assert "split into lines" in run_cli(*arguments, tmp_path / "a", "--text", text)["warnings"][0]
    rows = read_rows(tmp_path / "a")
    assert " ".join(label for _, label, _ in rows) == text
    run_cli(*arguments, tmp_path / "b", *(f"--text={label}" for _, label, _ in rows))
    for (*_, pixels), (*_, expected) in zip(rows, read_rows(tmp_path / "b"), strict=True):
        assert len(pixels) == 32
        assert np.array_equal(pixels, expected)


def test_unseen_characters_need_zero_shot(run_cli, flags, tmp_path):
    arguments = ("generate", *flags, "--text=owl", "--text=owl Ж", "--count=2", "--format=gt-txt")
    (warning,) = run_cli(*arguments, "--out", tmp_path / "a")["warnings"]
    assert "1 of 2 lines are skipped" in warning
    assert "'Ж'" in warning
    assert [text for _, text, _ in read_rows(tmp_path / "a")] == ["owl", "owl"]
    run_cli(*arguments, "--zero-shot", "--out", tmp_path / "b")
    assert [text for _, text, _ in read_rows(tmp_path / "b")] == ["owl", "owl Ж"]


def create_source(checkpoint, method_name):
    config = get_method(method_name).presets["smoke"]
    checkpoint = replace(checkpoint, method_name=method_name, config=config)
    return CheckpointSource(checkpoint, Assets(), DeviceContext.create("cpu"), wrap=True)


def test_blank_characters_are_never_labeled(trained_checkpoint, tmp_path):
    style = StyleSource.from_path(save_line(tmp_path / "a.png"))
    job = TextJob(["owl", "owl Ж"], [style], for_recogniser=True, zero_shot=True)
    plan, (warning,) = job.build_plan(create_source(trained_checkpoint.checkpoint, "ts-gan"))
    assert plan.texts == ["owl"]
    assert "leaves them blank" in warning


def test_count_cannot_repeat_a_deterministic_image(trained_checkpoint, tmp_path):
    source = create_source(trained_checkpoint.checkpoint, "vatr")
    style = StyleSource.from_path(save_line(tmp_path / "a.png"))
    assert len(TextJob(["owl", "jam"], [style], count=2).build_plan(source)[0].tasks) == 2
    with pytest.raises(InputError, match="images would repeat"):
        TextJob(["owl", "jam"], [style], count=3).build_plan(source)


@pytest.mark.slow
@pytest.mark.parametrize("method_name", METHODS)
def test_samples_noise_describes_the_model(trained_checkpoint, method_name):
    import torch

    method, summary = get_method(method_name), trained_checkpoint.checkpoint.data_summary
    model = method.build(
        method.presets["smoke"], summary, Assets(), torch.device("cpu"), fresh=False
    )
    with torch.no_grad():
        for parameter in model.generator.parameters():  # Noise gains start at zero.
            parameter += 0.02 * torch.randn_like(parameter)
        reference = render_line().resize((256, model.height))
        images = [model.generate([Request("owl", [reference], seed)])[0] for seed in (0, 1)]
    assert (images[0].tobytes() != images[1].tobytes()) == method.samples_noise


def test_test_split_supplies_neither_texts_nor_styles(run_cli, tiny_dataset, tmp_path):
    arguments = ("--method=font", "--style", tiny_dataset, "--count=40", "--format=gt-txt")
    run_cli("generate", *arguments, "--out", tmp_path)
    entries, train_entries = list_entries(tmp_path), list_entries(tiny_dataset / "train")
    assert {entry.text for entry in entries} == {entry.text for entry in train_entries}
    assert {entry.writer for entry in entries} == {entry.writer for entry in train_entries}


@pytest.mark.parametrize(
    ("filename", "table"),
    [
        ("manifest.csv", "image,text,split\na.png,ant,Train\nb.png,box,test\nc.png,cup,val\n"),
        ("texts.jsonl", '{"text": "ant", "split": "train"}\n{"text": "box", "split": "test"}\n'),
    ],
)
def test_test_rows_of_a_text_file_are_not_training_lines(run_cli, tmp_path, filename, table):
    (tmp_path / filename).write_text(table)
    style, out = save_line(tmp_path / "style.png"), tmp_path / "out"
    arguments = ("--method=font", "--style", style, "--text-file", tmp_path / filename)
    run_cli("generate", *arguments, "--format=gt-txt", "--out", out)
    assert [entry.text for entry in list_entries(out)] == ["ant"]
    (tmp_path / filename).write_text(table.replace("test", "held-out"))
    error = run_cli("generate", *arguments, "--format=gt-txt", "--out", out, expect_error=True)
    assert "has the split 'held-out'" in error


def test_copies_of_the_reference_are_not_training_lines(run_cli, tmp_path):
    arguments = ("--method=copy", "--style", save_line(tmp_path / "a.png"), "--text=owl")
    error = run_cli(
        "generate", *arguments, "--format=pylaia", "--out", tmp_path / "out", expect_error=True
    )
    assert "would not show their labels" in error


def test_another_format_does_not_resume_a_set(run_cli, tmp_path):
    style, out = save_line(tmp_path / "a.png"), tmp_path / "out"
    arguments = ("generate", "--method=font", "--style", style, "--text=owl", "--out", out)
    run_cli(*arguments, "--format=pylaia")
    paths = sorted(out.rglob("*"))
    run_cli(*arguments, "--format=imagefolder", expect_error=True)
    assert sorted(out.rglob("*")) == paths


def test_texts_come_from_a_transcribed_set(run_cli, tiny_dataset, tmp_path):
    arguments = ("generate", "--method=font", "--style", save_line(tmp_path / "style.png"))
    assert "--style has no transcriptions" in run_cli(*arguments, expect_error=True)
    run_cli(*arguments, "--text-file", tiny_dataset / "train", "--out", tmp_path / "out")
    expected = {entry.text for entry in list_entries(tiny_dataset / "train")}
    assert {entry.text for entry in list_entries(tmp_path / "out")} == expected
