import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from bench.support.weights import read_weights
from bench.training.checkpoint import Checkpoint


def test_data_parallel_prefix_is_stripped_from_both_formats(tmp_path):
    network = torch.nn.Linear(2, 3)
    state = torch.nn.DataParallel(network).cpu().state_dict()
    save_file(state, tmp_path / "weights.safetensors")
    torch.save(state, tmp_path / "weights.pt")
    for path in tmp_path.iterdir():
        torch.testing.assert_close(read_weights(path), dict(network.state_dict()), rtol=0, atol=0)


def test_submodule_named_module_keeps_its_keys(tmp_path):
    state = {"module.weight": torch.ones(1), "weight": torch.zeros(1)}
    save_file(state, tmp_path / "weights.safetensors")
    assert read_weights(tmp_path / "weights.safetensors") == state


def test_prefixed_checkpoint_has_the_same_digest(trained_checkpoint, tmp_path):
    original, path = (
        Checkpoint.open(trained_checkpoint.checkpoint.path),
        tmp_path / "prefixed.safetensors",
    )
    with safe_open(original.path, "pt") as file:
        metadata = file.metadata()
    save_file({f"module.{key}": value for key, value in original.weights.items()}, path, metadata)
    assert Checkpoint.open(path).digest == original.digest


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/self/maps")
def test_open_checkpoint_holds_no_memory_map(trained_checkpoint, tmp_path):
    """Windows cannot replace a file that is mapped."""
    path = tmp_path / "copy.safetensors"
    path.write_bytes(trained_checkpoint.checkpoint.path.read_bytes())

    def is_mapped():
        return str(path) in Path("/proc/self/maps").read_text()

    checkpoint = Checkpoint.open(path)
    assert not is_mapped()
    mapped_weights = read_weights(path, memory_map=True)
    assert is_mapped()
    assert mapped_weights.keys() == checkpoint.weights.keys()
