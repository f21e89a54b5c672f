"""No training image or training writer may reach a test set."""

import shutil
from dataclasses import replace

import pytest
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

from bench.data.datasets import DATASETS
from bench.data.loading import load_dataset
from bench.data.writer_ids import find_colliding_ids
from bench.evaluation.leaks import check_test_leaks, select_unseen_samples
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from bench.training.checkpoint import Checkpoint
from bench.training.checkpoint_header import read_header
from bench.training.provenance import compute_fingerprints
from tests.bench.training.legacy import RELEASED_HEADER_KEYS
from tests.helpers import render_line, save_line


def write_dataset(directory, rows):
    """`rows` are (path, writer, split)."""
    directory.mkdir(exist_ok=True)
    lines = [f"{path},{writer},owl box,{split}" for path, writer, split in rows]
    (directory / "lines.csv").write_text("\n".join(["image,writer,text,split", *lines]))
    return directory / "lines.csv"


def read_dataset(manifest_path):
    return load_dataset(str(manifest_path), None, Assets())


def list_rows(directory, split, rename=str):
    return [(path, rename(path.parent.name), split) for path in sorted(directory.rglob("*.png"))]


def make_new_lines(directory, writers):
    return [
        (save_line(directory / f"{index}-{line}.png", seed=10 * index + line), writer, "test")
        for index, writer in enumerate(writers)
        for line in range(2)
    ]


def save_jpeg_copies(samples, directory, writer):
    for index, sample in enumerate(samples):
        Image.open(sample.path).save(directory / f"copy{index}.jpg", quality=75)
        yield directory / f"copy{index}.jpg", writer, "test"


@pytest.fixture
def legacy_checkpoint(trained_checkpoint, training_job, tmp_path):
    path = trained_checkpoint.checkpoint.path
    header = {key: read_header(path)[key] for key in RELEASED_HEADER_KEYS}
    header["trained_on"] = " ".join(compute_fingerprints(training_job.train_set.to_version_1()))
    save_file(load_file(path), tmp_path / "legacy.safetensors", header)
    return Checkpoint.open(tmp_path / "legacy.safetensors")


@pytest.mark.parametrize(
    "arguments",
    [
        lambda path: ("run", "--checkpoint", path),
        lambda path: ("run", "--method=stitched", "--checkpoint", path),
        lambda path: ("ablate", "--study=augmentation", "--checkpoint", path),
        lambda path: ("compare", path, path),
    ],
    ids=["run", "stitched", "ablate", "compare"],
)
def test_commands_reject_training_writers_and_copies(
    arguments, run_cli, trained_checkpoint, training_job, tmp_path
):
    flags = (*arguments(trained_checkpoint.checkpoint.path), "--dry-run", "--dataset")
    rows = make_new_lines(tmp_path, ["TRAIN01", "x", "y"])
    error = run_cli(*flags, write_dataset(tmp_path, rows), expect_error=True)
    assert "TRAIN01 (as train1)" in error
    assert "--different-writers" in error

    rows += save_jpeg_copies(training_job.train_set.samples[:3], tmp_path, "other")
    error = run_cli(*flags, write_dataset(tmp_path, rows), "--different-writers", expect_error=True)
    assert "3 test images are copies" in error


def test_different_writers_flag_is_accepted_and_recorded(run_cli, trained_checkpoint, tmp_path):
    dataset = write_dataset(tmp_path, make_new_lines(tmp_path, ["train0", "x"]))
    flags = ("run", "--dataset", dataset, "--different-writers", "--results", tmp_path / "results")
    flags += ("--preset=smoke", "--metrics=spacing")
    record = run_cli(*flags, "--checkpoint", trained_checkpoint.checkpoint.path)
    assert "different people: train0." in record["warnings"][-1]
    assert "only to a checkpoint" in run_cli(*flags, expect_error=True)


def test_flag_cannot_override_the_same_unnamed_dataset(trained_checkpoint, tiny_dataset, tmp_path):
    rows = list_rows(tiny_dataset / "train" / "train1", "train")
    rows += make_new_lines(tmp_path, ["train0"])
    dataset = read_dataset(write_dataset(tmp_path, rows))
    with pytest.raises(InputError, match="of the same dataset: train0"):
        check_test_leaks(trained_checkpoint.checkpoint, dataset, different_writers=True)


def test_named_datasets_share_writer_ids_only_within_a_corpus(trained_checkpoint, tmp_path):
    (info,) = trained_checkpoint.checkpoint.training_sets
    checkpoint = replace(
        trained_checkpoint.checkpoint, training_sets=(replace(info, dataset="iam"),)
    )
    dataset = read_dataset(write_dataset(tmp_path, make_new_lines(tmp_path, ["train0"])))
    registered = {
        name: replace(dataset, name=name, corpus=spec.corpus) for name, spec in DATASETS.items()
    }
    assert check_test_leaks(checkpoint, registered["cvl"]) == []
    for name in ("iam", "iam-words"):
        with pytest.raises(InputError, match="of the same dataset"):
            check_test_leaks(checkpoint, registered[name], different_writers=True)
    for unknown_corpus in (dataset, registered["prepared"]):
        with pytest.raises(InputError, match="--different-writers"):
            check_test_leaks(checkpoint, unknown_corpus)


def test_fine_tuned_checkpoint_stores_both_training_sets(
    training_job, trained_checkpoint, tiny_dataset, tmp_path
):
    train_set = read_dataset(tiny_dataset).test.select_subset(8, 0)
    fine_tuning_job = replace(
        training_job,
        model_config=replace(training_job.model_config, steps=1),
        train_set=train_set,
        initial_checkpoint=trained_checkpoint.checkpoint,
        corpus="cvl",
    )
    fine_tuning_job.run(tmp_path / "tuned", Assets(), DeviceContext.create("cpu"))
    tuned = Checkpoint.open(tmp_path / "tuned")
    assert [(info.dataset, info.digest) for info in tuned.training_sets] == [
        (None, training_job.train_set.digest),
        ("cvl", train_set.digest),
    ]
    for rows, message in (
        (make_new_lines(tmp_path, ["train0"]), "IDs: train0"),
        (make_new_lines(tmp_path, ["test0"]), "IDs: test0"),
        (save_jpeg_copies(training_job.train_set.samples[:1], tmp_path, "x"), "copies"),
    ):
        with pytest.raises(InputError, match=message):
            check_test_leaks(tuned, read_dataset(write_dataset(tmp_path, rows)))


def test_legacy_checkpoint_is_checked_by_fingerprint(legacy_checkpoint, tiny_dataset, tmp_path):
    assert check_test_leaks(legacy_checkpoint, read_dataset(tiny_dataset)) == []
    for rename in (str, str.upper, lambda writer: writer.replace("n", "n00")):
        rows = list_rows(tiny_dataset / "train", "test", rename)
        with pytest.raises(InputError, match="trained on lines by these test writers"):
            check_test_leaks(legacy_checkpoint, read_dataset(write_dataset(tmp_path, rows)))
    unrelated = read_dataset(write_dataset(tmp_path, list_rows(tiny_dataset / "test", "test")))
    (warning,) = check_test_leaks(legacy_checkpoint, unrelated)
    assert "no writer IDs for 16 training images" in warning


def test_held_out_selection_excludes_seen_writers_and_copies(
    trained_checkpoint, training_job, tiny_dataset, tmp_path
):
    copies = list(save_jpeg_copies(training_job.train_set.samples[:2], tmp_path, "new"))
    rows = [*make_new_lines(tmp_path, ["Train0", "new"]), *copies]
    dataset = read_dataset(write_dataset(tmp_path, [(*row[:2], "train") for row in rows]))
    unseen = select_unseen_samples([trained_checkpoint.checkpoint], dataset)
    assert sorted(sample.path.name for sample in unseen) == ["1-0.png", "1-1.png"]


def test_train_and_run_skip_and_count_test_copies(
    run_cli, trained_checkpoint, training_job, tiny_dataset, tmp_path
):
    first, second, third = training_job.train_set.samples[:3]
    shutil.copy(first.path, tmp_path / "same.png")
    ImageOps.expand(Image.open(second.path), 9, 255).save(tmp_path / "padded.png")
    rows = list_rows(tiny_dataset / "train", "train") + list_rows(tiny_dataset / "test", "test")
    rows += [(tmp_path / name, "test0", "test") for name in ("same.png", "padded.png")]
    rows += save_jpeg_copies([third], tmp_path, "test0")
    flags = ("--dataset", write_dataset(tmp_path, rows), "--preset=smoke")
    for arguments in (
        ("train", "--steps=1", "--set=batch_size=2", "--out", tmp_path / "model"),
        ("run", "--checkpoint", trained_checkpoint.checkpoint.path, "--dry-run"),
    ):
        summary = run_cli(*arguments, *flags)["dataset"]
        assert summary["skipped"] == {"test copy of a training image": 3}
        assert (summary["train"]["items"], summary["test"]["items"]) == (16, 40)


@pytest.mark.parametrize(
    ("train_id", "test_id"), [("anna", "Anna"), ("007", "7"), ("w01", "W1"), ("7", "7.0")]
)
def test_ambiguous_writer_ids_are_rejected(train_id, test_id, run_cli, tmp_path):
    rows = [(save_line(tmp_path / "a.png", "ant"), train_id, "train")]
    dataset = write_dataset(tmp_path, rows + make_new_lines(tmp_path, [test_id]))
    for name in ("train", "run"):
        error = run_cli(name, "--dataset", dataset, "--dry-run", expect_error=True)
        assert f"ambiguous: {train_id!r} and {test_id!r}" in error


def test_page_in_an_unnamed_dataset_is_rejected(tmp_path):
    page = Image.new("L", (500, 560), 255)
    for index in range(6):
        page.paste(render_line(seed=index), (20, 20 + 85 * index))
    page.save(tmp_path / "page.png")
    with pytest.raises(InputError, match=r"page\.png is a page"):
        read_dataset(write_dataset(tmp_path, [(tmp_path / "page.png", "anna", "train")]))


def test_distinct_writer_ids_do_not_collide():
    assert find_colliding_ids(["1", "101", "anna", "a1"], ["10", "11", "0", "anne", "a10"]) == []
