"""Helpers for the parity tests of released checkpoints."""

from dataclasses import replace
from unittest.mock import patch

import torch

from bench.generation.sources.checkpoint import CheckpointSource
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.training.checkpoint import Checkpoint
from tests.helpers import StubAutoencoder, compute_relative_error


def patch_autoencoder():
    return patch("bench.methods.latent.load_autoencoder", return_value=StubAutoencoder)


def load_released_model(method_name, weights, directory, **sampling_overrides):
    """Save `weights` to a file in `directory`, and load it as the commands do."""
    path = directory / "released.pth"
    torch.save(weights, path)
    checkpoint = Checkpoint.open(path, method_name)
    path.unlink()
    config = replace(checkpoint.config, **sampling_overrides)
    checkpoint = checkpoint.override_sampling_config(config)
    with patch_autoencoder():
        return CheckpointSource(checkpoint, Assets(), DeviceContext.create("cpu")).model.eval()


def get_tensors(case, *names):
    return [torch.from_numpy(case[name]) for name in names]


def assert_matches_case(case, **outputs):
    errors = {
        name: compute_relative_error(output, case[name].reshape(output.shape))
        for name, output in outputs.items()
    }
    assert all(error <= 2e-4 for error in errors.values()), errors
