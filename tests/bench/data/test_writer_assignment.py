import logging

import pytest

import bench
from bench.data.directories import list_images
from bench.support.errors import InputError
from tests.bench.data.formats.helpers import list_labels, write_files
from tests.helpers import save_line


@pytest.mark.parametrize(
    ("rule", "name", "expected"),
    [
        (None, "12_3.png", ""),
        (None, "anna/1.png", "anna"),
        ("directory", "12_3.png", "scribe"),
        ("directory", "batch/anna/1.png", "anna"),
        ("page", "a01-000u-07.png", "a01-000u"),
        ("page", "folio3_line_12.bin.png", "folio3"),
        ("page", "journal12.png", "journal"),
        ("page", "0001/010002.bin.png", "0001"),
        (r"^(\d+)_", "batch1/12_3.png", "12"),
        (r"\d+", "batch1/12_3.png", "12"),
        (r"^(.*?)(?:_\d)?$", "anna_2.png", "anna"),
        (r"^(.*)_\d\.png$", "anna_2.png", "anna"),
        (r"^([^/]+)", "anna/letter/1.png", "anna"),
        (r"hand(\d)", "hand4/1.png", "4"),
        (r"(x|y)_(?P<writer>\w)", "x_k.png", "k"),
    ],
)
def test_rule_gives_the_writer(tmp_path, rule, name, expected):
    assert list_labels(write_files(tmp_path, name), rule) == [(expected, "", "")]


def test_default_rule_is_logged(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "htgbench"):
        list_labels(write_files(tmp_path, "anna/1.png", "bob/1.png"))
    assert "--writer-from directory (default) gives 2: anna, bob." in caplog.text


def test_manifest_without_writers_gets_them_only_as_a_dataset_or_on_request(tmp_path):
    write_files(tmp_path, "anna/1.png", texts={"manifest.csv": "image\nanna/1.png"})
    assert list_labels(tmp_path) == [("", "", "")]
    assert list_labels(tmp_path, "directory") == [("anna", "", "")]
    assert list_images(tmp_path, is_dataset=True)[0].entries[0].writer == "anna"


def test_listed_writers_outrank_the_rule(tmp_path, caplog):
    write_files(tmp_path, "0/1.png", texts={"manifest.csv": "image,writer\n0/1.png,anna"})
    assert list_labels(tmp_path, "directory") == [("anna", "", "")]
    assert "--writer-from does not apply" in caplog.text


@pytest.mark.parametrize(
    ("rule", "message"),
    [("(", "is not page, directory"), ("", "non-empty"), (r"(\d+)_", r"no writer in odd\.png\.")],
)
def test_unusable_rule_is_rejected(tmp_path, rule, message):
    with pytest.raises(InputError, match=message):
        list_labels(write_files(tmp_path, "1_1.png", "odd.png"), rule)


def test_command_and_python_apply_the_rule_to_both_sets(tmp_path, run_cli):
    for seed, name in enumerate(f"{side}/{w}_{n}.png" for side in "ab" for w in "xy" for n in "12"):
        save_line(tmp_path / name, seed=seed)
    generated, real = tmp_path / "a", tmp_path / "b"
    flags = ("--generated", generated, "--real", real, "--metrics=spacing", "--writer-from=^(.)_")
    for record in (
        run_cli("score", *flags),
        bench.evaluate(generated, real, metrics=["spacing"], writer_from="^(.)_"),
    ):
        assert record["generated"]["writers"] == record["real"]["writers"] == 2
