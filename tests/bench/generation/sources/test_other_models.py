"""Plug-in generators and external models, with the examples of docs/other-models.md."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.helpers import read_doc_example

PAGE = "other-models.md"


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Return a function that puts `slanted.py` in the working directory, as a user would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_source(source):
        (tmp_path / "slanted.py").write_text(source)
        sys.modules.pop("slanted", None)

    yield write_source
    sys.modules.pop("slanted", None)


def test_example_class_gets_the_signatures_of_built_in_methods(
    run_benchmark, write_plugin, tmp_path
):
    write_plugin(read_doc_example(PAGE, "class Slanted"))
    record, font = run_benchmark("--method=slanted:Slanted"), run_benchmark("--method=font")
    assert record["label"] == "Slanted print (smoke evaluation)"
    assert record["scores"]["hwd"]["signature"] == font["scores"]["hwd"]["signature"]
    assert Path(record["record"]["path"]).parent.name.startswith("slanted-slanted-custom-smoke")

    metadata_directory = tmp_path / "slanted-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: slanted\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[htgbench.methods]\nslanted = slanted:Slanted\n"
    )
    assert run_benchmark("--method=slanted")["scores"] == record["scores"]


def test_unversioned_class_is_regenerated_after_an_edit(run_benchmark, write_plugin, tmp_path):
    source = read_doc_example(PAGE, "class Slanted")
    write_plugin(source)
    first, repeated = (
        run_benchmark("--method=slanted:Slanted"),
        run_benchmark("--method=slanted:Slanted"),
    )
    assert repeated["record"] == first["record"]
    assert len(list(tmp_path.glob("results/artifacts/generated/*"))) == 1
    write_plugin(source.replace("0.4", "0.9"))
    assert run_benchmark("--method=slanted:Slanted")["scores"] != first["scores"]


def test_versioned_class_is_loaded_once_per_checkpoint(run_benchmark, write_plugin, tmp_path):
    constructor = (
        "    version = 1\n\n    def __init__(self, path):\n        open('loads', 'a').write('.')\n"
    )
    write_plugin(read_doc_example(PAGE, "class Slanted") + constructor)
    for weights, loads in (("a", "."), ("a", "."), ("b", "..")):
        (tmp_path / "weights.pt").write_text(weights)
        run_benchmark("--method=slanted:Slanted", "--checkpoint=weights.pt")
        assert (tmp_path / "loads").read_text() == loads
    assert "as --checkpoint" in run_benchmark("--method=slanted:Slanted", expect_error=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("class Other: pass", "no attribute 'Slanted'"),
        ("Slanted = 3", "not a class"),
        ("class Slanted: pass", "no generate"),
        ("class Slanted:\n shots = 99\n generate = len", "expected 0 to 15"),
        ("class Slanted:\n height = 0\n generate = len", "expected 1 to 1024"),
        ("class Slanted:\n def generate(self, requests): pass", "did not return 16 PIL images"),
    ],
)
def test_invalid_class_is_rejected(run_benchmark, write_plugin, source, message):
    write_plugin(source)
    assert message in run_benchmark("--method=slanted:Slanted", expect_error=True)


def test_checkpoint_cannot_choose_code_to_import(
    run_benchmark, write_plugin, trained_checkpoint, tmp_path
):
    write_plugin("open('imported', 'w')")
    replace(
        trained_checkpoint.checkpoint, path=tmp_path / "c.safetensors", method_name="slanted:X"
    ).save()
    assert "If you trust that" in run_benchmark("--checkpoint=c.safetensors", expect_error=True)
    assert not (tmp_path / "imported").exists()


def test_images_for_exported_tasks_are_scored(run_benchmark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported = run_benchmark("--export=tasks", metrics="hwd,cer")["tasks"]
    tasks = [json.loads(row) for row in Path(exported["path"]).read_text().splitlines()]
    assert exported["items"] == len(tasks) == 36
    assert not (tmp_path / "results").exists()

    script = read_doc_example(PAGE, "tasks.jsonl")
    exec(script, {"generate_image": lambda text, references, seed: references[0]})
    record = run_benchmark("--generated=outputs", "--label=R&D")
    assert record["label"] == "R&D (smoke evaluation)"
    assert record["scores"] == run_benchmark("--method=copy")["scores"]

    (tmp_path / "outputs" / f"{tasks[3]['name']}.png").unlink()
    error = run_benchmark("--generated=outputs", expect_error=True)
    assert f"lacks 1 of the 20 images: {tasks[3]['name']} ({tasks[3]['text']!r})" in error
    assert "that --export was given" in run_benchmark(
        "--generated=outputs", "--seed=1", expect_error=True
    )
    assert "contains other plans" in run_benchmark("--export=tasks", "--seed=1", expect_error=True)
