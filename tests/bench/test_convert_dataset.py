"""`convert dataset` writes a directory that loads as the same dataset."""

import shutil
from dataclasses import replace

import pytest
from PIL import Image

from bench.data.dataset_export import write_dataset
from bench.data.loading import load_dataset
from bench.support.assets import Assets
from tests.bench.data.formats.helpers import write_alto_page
from tests.helpers import WORDS


@pytest.mark.parametrize("flags", [(), ("--writer-from=directory",)])
def test_converted_pages_load_as_the_same_dataset(run_cli, tmp_path, flags):
    for seed in range(3):
        path = tmp_path / f"pages/{seed}.xml"
        write_alto_page(path, path.with_suffix(".png"), WORDS[seed::4], seed)
    output = run_cli("convert", "dataset", tmp_path / "pages", "--out", tmp_path / "out", *flags)
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    assert load_dataset(str(moved), None, Assets()).to_summary() == output["dataset"] | {
        "title": "moved"
    }
    assert output["dataset"]["train"]["items"] + output["dataset"]["test"]["items"] == 9
    with Image.open(moved / "samples.png") as grid:
        assert grid.height > 9 * 64


def test_named_dataset_keeps_what_its_scores_depend_on(tiny_dataset, tmp_path):
    dataset = replace(load_dataset(str(tiny_dataset), None, Assets()), corpus="cvl")
    unseen = dataset.test.samples[3:5]
    dataset.index.transcriptions = "words"
    dataset.index.unseen_text_paths = {sample.path for sample in unseen}
    write_dataset(dataset, tmp_path / "out")
    for source in (tmp_path / "out", tmp_path / "out/manifest.csv"):
        loaded = load_dataset(str(source), None, Assets())
        assert (loaded.corpus, loaded.index.transcriptions) == ("cvl", "words")
        assert (loaded.train.digest, loaded.test.digest) == (
            dataset.train.digest,
            dataset.test.digest,
        )
        paths = loaded.index.unseen_text_paths
        assert [sample.pixel_digest for sample in loaded.test if sample.path in paths] == [
            sample.pixel_digest for sample in unseen
        ]


def test_invalid_arguments_are_rejected_and_write_nothing(run_cli, tiny_dataset, tmp_path):
    out = ("--out", tmp_path / "out")
    for arguments, message in [
        (("dataset", tiny_dataset, "--out", tiny_dataset / "out"), "is inside"),
        (("dataset", tiny_dataset, "--out", tmp_path), "already exists"),
        (("dataset", tiny_dataset, "--labels", "x", *out), "--labels does not apply"),
        (("dataset", "iamm", *out), "Did you mean 'iam'"),
        (("one-dm", tiny_dataset, "--writer-from=page", *out), "only to `convert dataset`"),
    ]:
        assert message in run_cli("convert", *arguments, expect_error=True)
    assert not list(tmp_path.iterdir())
