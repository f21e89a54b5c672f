"""The package's exports, their types, and the examples of docs/python.md."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import bench
from tests.helpers import read_doc_example

ROOT = Path(__file__).parents[2]


def test_every_export_resolves_and_is_documented():
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for name in set(bench.__all__) - {"__version__"}:
        assert getattr(bench, name).__name__ == name
        assert name in dir(bench)
        assert f"bench.{name}" in page


@pytest.mark.slow
def test_training_loop_example_scores_each_epoch(tiny_dataset, random_weight_files):
    train_generator = runpy.run_path(str(ROOT / "docs/training_loop.py"))["train_generator"]
    first, second = train_generator(tiny_dataset / "test", 2, local=random_weight_files)
    assert first["generated"]["items"] == second["generated"]["items"] == 20
    assert first["scores"]["hwd"]["signature"] == second["scores"]["hwd"]["signature"]
    assert first["scores"]["hwd"]["value"] != second["scores"]["hwd"]["value"]


@pytest.mark.slow
def test_examples_make_a_table_row(
    tiny_dataset, trained_checkpoint, random_weight_files, tmp_path, monkeypatch, capsys
):
    shutil.copytree(tiny_dataset / "test", tmp_path / "real")
    shutil.copytree(tiny_dataset / "test", tmp_path / "fake")
    shutil.copy(tiny_dataset / "test/test0/0.png", tmp_path / "style.png")
    monkeypatch.chdir(tmp_path)

    def evaluate(*image_sets, **_):
        return evaluate_sets(*image_sets, metrics=["hwd"], local=random_weight_files)

    evaluate_sets, load_generator = bench.evaluate, bench.load_generator
    monkeypatch.setitem(vars(bench), "evaluate", evaluate)
    load_checkpoint = partial(load_generator, trained_checkpoint.checkpoint.path, steps=1)
    monkeypatch.setitem(vars(bench), "load_generator", lambda _: load_checkpoint())
    namespace = {}
    for substring in ('bench.evaluate("fake/"', "bench.save_row", "bench.load_generator"):
        exec(read_doc_example("python.md", substring), namespace)
    assert re.search(r"^IAM & Ours.* & one & .*\\\\", capsys.readouterr().out, re.M)
    assert len(list(tmp_path.glob("results/*/record.json"))) == 1
    assert (tmp_path / "line.png").exists()


@pytest.mark.slow
def test_mypy_sees_the_types_of_lazy_exports(tmp_path):
    (tmp_path / "script.py").write_text(
        "import bench\n"
        "reveal_type(bench.Evaluator('real').compute()['scores']['hwd']['low'])\n"
        "reveal_type(bench.load_generator('model').generate('text', style='style.png'))\n"
        "bench.evaluate('fake', 'real', seed='0')\n"
        "bench.evalute\n"
    )
    # mypy treats `PYTHONPATH` as it does site-packages: without py.typed, every name is Any.
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file=", "script.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    expected = (
        r':2: note: Revealed type is "(builtins\.)?float \| None"',
        r':3: note: Revealed type is "(builtins\.)?list\[PIL\.Image\.Image\]"',
        r':4: error: Argument "seed"',
        r':5: error: Module has no attribute "evalute"',
    )
    assert all(re.search(pattern, process.stdout) for pattern in expected), process.stdout
