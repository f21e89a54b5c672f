"""Carry out each walk-through of CONTRIBUTING.md on a copy of the source."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.data.directories import read_image_set

ROOT = Path(__file__).parents[1]
# One process runs all of a walk-through's commands, so that torch is imported once.
RUN_COMMANDS = """
import json, sys
from bench.cli import main
sys.exit(max(main(arguments) for arguments in json.loads(sys.argv[1])))
"""


@pytest.fixture
def run_walkthrough(tiny_dataset, tmp_path):
    """Return a function that applies a section's edits in `tmp_path` and runs its commands."""
    shutil.copytree(ROOT / "bench", tmp_path / "bench")

    def run_section(heading):
        text = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
        section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        for path, source in re.findall(r"Create `(.*?)`:\n\n```python\n(.*?)```", section, re.S):
            (tmp_path / path).write_text(source)
        path, diff = re.search(
            r"Register it in `(.*?)`:\n\n```diff\n(.*?)```", section, re.S
        ).groups()
        anchor, *added_lines = [line[1:] for line in diff.splitlines(keepends=True)]
        registry = tmp_path / path
        registry.write_text(registry.read_text().replace(anchor, anchor + "".join(added_lines)))

        commands = []
        for line in "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines():
            program, *arguments = shlex.split(line.removeprefix("python -m bench."))
            if program == "cp":
                shutil.copy(ROOT / arguments[0], tmp_path / arguments[1])
            else:
                commands.append(
                    [
                        program,
                        *(
                            str(tiny_dataset) if argument == "demo" else argument
                            for argument in arguments
                        ),
                    ]
                )
        command = [sys.executable, "-c", RUN_COMMANDS, json.dumps(commands)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        (record_path,) = tmp_path.glob("trial/*/record.json")
        return json.loads(record_path.read_text())

    return run_section


def test_new_metric_works_in_every_command(run_walkthrough, tiny_dataset, tmp_path):
    for index, sample in enumerate(read_image_set(tiny_dataset / "test")):
        for name, max_level in (("real", 128), ("fake", 250)):  # A higher threshold thickens ink.
            path = tmp_path / name / sample.writer / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            sample.load_image().point([0] * max_level + [255] * (256 - max_level)).save(path)

    record = run_walkthrough("Add a metric")

    score = json.loads((tmp_path / "score.json").read_text())["scores"]["ink_density"]
    assert score["signature"].startswith("ink_density:v1|protocol:lines.v2|scored:40|")
    assert score["low"] < score["value"] < score["high"]
    assert score["floor"]["real"] < score["floor"]["generated"]
    (pair,) = json.loads((tmp_path / "comparison/comparison.json").read_text())["pairs"]
    assert (pair["metric"], pair["difference"]) == ("ink_density", pytest.approx(score["value"]))
    page = (tmp_path / "tables/report.html").read_text()
    assert "Ink density" in page
    assert f"{record['scores']['ink_density']['value']:.4f}" in page


def test_new_dataset_is_loaded_and_split(run_walkthrough, tiny_dataset, tmp_path):
    root = shutil.copytree(tiny_dataset / "test", tmp_path / "letters")
    rows = [
        f"{sample.path.relative_to(root)}\t{sample.writer}\t{sample.text}\n"
        for sample in read_image_set(root)
    ]
    (root / "labels.txt").write_text("".join(rows))

    dataset = run_walkthrough("Add a dataset")["dataset"]

    assert dataset["title"] == "Letters"
    assert (dataset["train"]["items"], dataset["test"]["items"]) == (30, 10)


def test_new_method_is_trained_and_scored(run_walkthrough):
    record = run_walkthrough("Add a method")
    assert (record["method"], record["label"]) == ("refiner", "Refiner (smoke)")
    assert record["checkpoint"]["step"] == 10
    assert "spacing" in record["scores"]
