"""Files that an earlier release stored still open without loss.

`tests/fixtures/v<N>` holds files as format version N wrote them. Add to them, but never regenerate
them. A checkpoint is stored as its header and a digest of its tensors' names and shapes.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from bench.data.directories import read_image_set
from bench.evaluation import record
from bench.generation import plan
from bench.methods import METHODS
from bench.reporting.results import load_results
from bench.support.assets import Assets
from bench.support.errors import InputError
from bench.support.hashing import compute_digest
from bench.support.overrides import flatten_mapping
from bench.training import checkpoint, checkpoint_header

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_DIRECTORIES = sorted(FIXTURES.iterdir())
for_each_version = pytest.mark.parametrize(
    "directory", VERSION_DIRECTORIES, ids=lambda directory: directory.name
)


def read_fixture(directory, name):
    return json.loads((directory / f"{name}.json").read_bytes())


def open_header(header, directory):
    save_file({"unused": torch.zeros(1)}, directory / checkpoint.CHECKPOINT_FILENAME, header)
    return checkpoint.Checkpoint.open(directory)


def test_each_format_version_has_fixtures():
    newest = max(record.FORMAT_VERSION, checkpoint_header.FORMAT_VERSION, plan.FORMAT_VERSION)
    assert {directory.name for directory in VERSION_DIRECTORIES} == {
        f"v{n + 1}" for n in range(newest)
    }
    assert read_fixture(FIXTURES / f"v{newest}", "checkpoints").keys() == METHODS.keys()


@for_each_version
def test_stored_records_keep_their_scores(directory):
    run_groups = load_results(directory).run_groups
    runs = {run.relative_path: run for group in run_groups for run in group.runs}
    assert runs.keys() == {"run", "score"}
    for name, run in runs.items():
        scores = read_fixture(directory, name)["scores"]
        expected = {key: (s["value"], s["low"], s["high"]) for key, s in scores.items()}
        assert {key: (s.value, s.low, s.high) for key, s in run.scores.items()} == expected


@for_each_version
def test_stored_header_builds_network_with_stored_shapes(directory, tmp_path):
    for fixture in read_fixture(directory, "checkpoints").values():
        header = fixture["header"]
        opened = open_header(header, tmp_path)
        config = dict(flatten_mapping(json.loads(json.dumps(asdict(opened.config)))))
        assert dict(flatten_mapping(json.loads(header["config"]))).items() <= config.items()
        assert opened.trained_on == set(header["trained_on"].split())
        cpu = torch.device("cpu")
        model = opened.method.build(opened.config, opened.data_summary, Assets(), cpu, fresh=False)
        shapes = {key: weight.shape for key, weight in model.generator.state_dict().items()}
        assert compute_digest(shapes) == fixture["layout"], header["method"]


@for_each_version
def test_stored_plan_matches_its_generated_set(directory):
    (task,) = plan.Plan.open(directory / "plan.json").tasks
    (image,) = read_image_set(directory / "generated")
    assert (task.writer, task.text) == (image.writer, image.text) == ("007", 'box, "cup"')
    assert image.reference.samefile(task.references[0].path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fields: fields | {"version": "99"}, "from a newer htgbench. Upgrade"),
        (
            lambda fields: {k: fields[k] for k in ("format", "version", "method") if k in fields},
            "is corrupt: .*missing",
        ),
    ],
)
def test_newer_or_corrupt_file_is_rejected(edit, message, tmp_path):
    directory = shutil.copytree(VERSION_DIRECTORIES[-1], tmp_path / "copy")
    for name in ("run", "plan"):
        (directory / f"{name}.json").write_text(json.dumps(edit(read_fixture(directory, name))))
    header = edit(read_fixture(directory, "checkpoints")["diffbrush"]["header"])
    for open_file in (
        lambda: load_results(directory),
        lambda: plan.Plan.open(directory / "plan.json"),
        lambda: open_header(header, directory),
    ):
        with pytest.raises(InputError, match=message):
            open_file()
