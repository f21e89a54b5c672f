from dataclasses import replace
from pathlib import Path, PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.data.dataset import split_by_writer
from bench.data.default_split import split_images
from bench.data.formats.listing import ListedImage
from bench.data.loading import load_dataset
from bench.data.samples import ImageSet, SampleInfo
from bench.evaluation.leaks import check_test_leaks, restore_checkpoint_split
from bench.support.assets import Assets
from bench.support.errors import InputError
from bench.training.provenance import TrainingSetInfo, compute_fingerprints
from tests.bench.data.formats.helpers import write_alto_page
from tests.helpers import WORDS, save_line

TRAIN_FLAGS = ("--preset=smoke", "--steps=2", "--set=batch_size=2")


def make_images(line_counts):
    return [
        ListedImage(
            SampleInfo(Path(f"{writer}/{n}"), writer, f"{writer} {n}"),
            PurePosixPath(f"{n}"),
            writer,
        )
        for writer, count in line_counts.items()
        for n in range(count)
    ]


def get_test_values(entries, label="writer"):
    return {getattr(entry, label) for entry in entries if entry.split == "test"}


def write_lines(root, names):
    for seed, name in enumerate(names):
        text = f"{WORDS[seed % 12]} {WORDS[seed // 12]} sun"
        save_line(root / f"{name}.png", text, seed).with_suffix(".gt.txt").write_text(text)
    return root


def load_path(path):
    return load_dataset(str(path), None, Assets())


def relabel_checkpoint(checkpoint, train_set):
    """Return `checkpoint` with the provenance of a training on `train_set`."""
    info = TrainingSetInfo.from_image_set(train_set, None)
    return replace(checkpoint, trained_on=compute_fingerprints(train_set), training_sets=(info,))


@pytest.mark.parametrize(
    ("writer_count", "expected"), [(2, 1), (5, 1), (6, 3), (12, 3), (13, 3), (18, 4), (50, 10)]
)
def test_split_has_a_fifth_of_the_writers_and_three_if_possible(writer_count, expected):
    entries, _ = split_images(make_images({f"w{n}": 2 for n in range(writer_count)}), False)
    assert len(get_test_values(entries)) == expected


@given(st.dictionaries(st.text("abc", min_size=1), st.integers(1, 3), min_size=2), st.randoms())
def test_split_extends_the_released_one_only_to_reach_an_interval(line_counts, random):
    images = make_images(line_counts)
    random.shuffle(images)
    entries, _ = split_images(images, False)
    test_writers, previous = get_test_values(entries), get_test_values(split_by_writer(entries))
    assert test_writers == get_test_values(split_images(make_images(line_counts), False)[0])
    assert all((entry.split == "test") == (entry.writer in test_writers) for entry in entries)
    assert previous <= test_writers
    assert 2 * len(test_writers) <= len(line_counts)
    assert test_writers == previous or sum(line_counts[name] > 1 for name in test_writers) == 3


def test_pages_of_one_name_stay_in_one_split():
    pages = [f"{name}_{n}" for name in ("ann", "bob", "cy", "di", "ed") for n in (1, 2)]
    entries, _ = split_images(make_images(dict.fromkeys(pages, 2)), True)
    assert get_test_values(entries) == {"di_1", "di_2", "ed_1", "ed_2"}
    entries, _ = split_images(make_images(dict.fromkeys(pages[1:4], 2)), True)
    assert get_test_values(entries) == {"bob_1", "bob_2"}


def test_one_writer_is_split_by_page_if_there_are_five():
    images = [replace(image, page=f"p{n // 4}") for n, image in enumerate(make_images({"w": 40}))]
    entries, description = split_images(images, False)
    splits = {(image.page, entry.split) for image, entry in zip(images, entries, strict=True)}
    assert sorted(split for _, split in splits) == ["test"] * 2 + ["train"] * 8
    assert "by page" in description


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=60))
def test_one_writer_is_split_by_line_without_a_shared_text(texts):
    pairs = zip(make_images({"w": len(texts)}), texts, strict=True)
    entries, _ = split_images([image.replace_entry(text=text) for image, text in pairs], False)
    train_texts = {entry.text for entry in entries if entry.split == "train"}
    assert train_texts
    assert train_texts.isdisjoint(get_test_values(entries, "text"))
    test_count = sum(entry.split == "test" for entry in entries)
    assert test_count >= 2 if len(set(texts)) >= 5 else test_count == 0


@pytest.mark.parametrize(
    "names",
    [
        [str(n) for n in range(10)],
        [f"anna/{n}" for n in range(10)],
        [f"{'test' if n < 2 else 'train'}/{n}" for n in range(10)],
        [f"{'val' if n < 2 else 'train'}/anna/{n}" for n in range(10)],
    ],
)
def test_single_writer_is_marked_as_seen(tmp_path, names):
    summary = load_path(write_lines(tmp_path, names)).to_summary()
    assert (summary["train"]["items"], summary["test"]["items"]) == (8, 2)
    assert summary["test_style_seen"] is True


def test_summary_names_only_the_assumptions_that_apply(tiny_dataset, tmp_path):
    assert {"test_style_seen", "writer_from"}.isdisjoint(load_path(tiny_dataset).to_summary())
    for seed in range(2):
        write_alto_page(tmp_path / f"{seed}.xml", tmp_path / f"{seed}.png", WORDS[seed::6], seed)
    summary = load_path(tmp_path).to_summary()
    assert (summary["writer_from"], "test_style_seen" in summary) == ("page", False)


def test_leak_check_accepts_a_single_writer_but_not_a_test_line(trained_checkpoint, tmp_path):
    dataset = load_path(write_lines(tmp_path / "one", [f"anna/{n}" for n in range(10)]))
    checkpoint = relabel_checkpoint(trained_checkpoint.checkpoint, dataset.train)
    assert check_test_leaks(checkpoint, dataset) == []

    leaked = relabel_checkpoint(checkpoint, dataset.test)
    with pytest.raises(InputError, match="trained on 2 of the test lines"):
        check_test_leaks(leaked, restore_checkpoint_split(dataset, [leaked]))
    with pytest.raises(InputError, match="2 test images are copies"):
        check_test_leaks(replace(leaked, trained_on=frozenset()), dataset)

    (tmp_path / "two.csv").write_text(
        "image,writer,text,split\n"
        f"{dataset.test.samples[0].path},anna,a,test\n{dataset.test.samples[1].path},bob,b,train"
    )
    with pytest.raises(InputError, match="test writers"):
        check_test_leaks(checkpoint, load_path(tmp_path / "two.csv"))


def test_checkpoint_of_the_released_split_keeps_that_split(trained_checkpoint, tmp_path):
    dataset = load_path(write_lines(tmp_path, [f"w{n // 2}/{n}" for n in range(14)]))
    current = relabel_checkpoint(trained_checkpoint.checkpoint, dataset.train)
    assert restore_checkpoint_split(dataset, [current]) is dataset

    released_writers = get_test_values(split_by_writer(dataset.index.entries))
    samples = [*dataset.train, *dataset.test]
    train_set = ImageSet(s for s in samples if s.writer not in released_writers)
    released = relabel_checkpoint(current, train_set)
    restored = restore_checkpoint_split(dataset, [current, released])
    assert (len(dataset.test.writers), set(restored.test.writers)) == (3, released_writers)
    assert check_test_leaks(released, restored) == check_test_leaks(current, restored) == []


@pytest.mark.slow
def test_training_directory_of_the_released_split_resumes(run_cli, tmp_path):
    source = write_lines(tmp_path / "lines", [f"anna/{n}" for n in range(10)])
    rows = [
        f"{path},anna,{path.with_suffix('.gt.txt').read_text()},train"
        for path in source.rglob("*.png")
    ]
    (tmp_path / "released.csv").write_text("\n".join(["image,writer,text,split", *rows]))
    flags = ("train", *TRAIN_FLAGS, "--out", tmp_path / "model", "--dataset")
    run_cli(*flags, tmp_path / "released.csv")
    resumed = run_cli(*flags, source)
    assert (resumed["resumed_from_step"], resumed["dataset"]["train"]["items"]) == (2, 10)


@pytest.mark.slow
def test_single_writer_trains_and_scores(run_cli, tmp_path):
    source = write_lines(tmp_path / "lines", map(str, range(20)))
    run_cli("train", *TRAIN_FLAGS, "--dataset", source, "--out", tmp_path / "model")
    flags = ("run", "--dataset", source, "--checkpoint", tmp_path / "model", "--preset=smoke")
    record = run_cli(*flags, "--metrics=spacing", "--results", tmp_path / "results")
    assert record["dataset"]["test_style_seen"] is True
    assert any("test style was seen" in warning for warning in record["warnings"])
    assert "at least 2 real writers" in run_cli(*flags, "--metrics=writer_acc", expect_error=True)


def test_scenarios_of_unseen_writers_are_skipped_for_a_single_writer(run_cli, tmp_path):
    for word in WORDS:
        save_line(tmp_path / f"{word}.png", word).with_suffix(".gt.txt").write_text(word)
    flags = ("--method=font", "--protocol=constant", "--preset=smoke", "--dry-run")
    error = run_cli("run", *flags, "--dataset", tmp_path, "--metrics=hwd_iv_u", expect_error=True)
    assert "test writers that training lacks" in error
