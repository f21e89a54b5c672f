import json
from dataclasses import replace

import pytest

from bench.cli import main
from bench.data.directories import read_image_set
from bench.methods import get_method
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.training.config import TrainingConfig
from bench.training.job import TrainingJob


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command, and returns its JSON output or error message."""

    def run_command(*arguments, expect_error=False):
        exit_code = main([*map(str, arguments), "--json"])
        stdout, stderr = capsys.readouterr()
        assert exit_code == (2 if expect_error else 0), stderr
        if expect_error:
            assert not stdout
            assert stderr.count("error: ") == 1
            return stderr[stderr.index("error: ") :]
        return json.loads(stdout)

    return run_command


@pytest.fixture(scope="session")
def local_weight_flags(random_weight_files):
    return [f"--local={name}={path}" for name, path in random_weight_files.items()]


@pytest.fixture(scope="session")
def training_job(tiny_dataset):
    model_config = replace(
        get_method("diffbrush").presets["smoke"],
        steps=10,
        batch_size=2,
        reader_share=0.2,
        adversarial_share=0.2,
    )
    train_set = read_image_set(tiny_dataset / "train")
    training_config = TrainingConfig(checkpoint_every=1)
    return TrainingJob("diffbrush", "smoke", model_config, training_config, train_set, seed=0)


@pytest.fixture(scope="session")
def trained_checkpoint(training_job, tmp_path_factory):
    return training_job.run(
        tmp_path_factory.mktemp("trained"), Assets(), DeviceContext.create("cpu")
    )


@pytest.fixture
def reset_cache(tmp_path_factory, monkeypatch):
    """Start with an empty cache, and return a function that switches to a new empty one."""

    def switch_cache():
        directory = tmp_path_factory.mktemp("cache")
        monkeypatch.setenv("HTGBENCH_CACHE", str(directory))
        return directory

    switch_cache()
    return switch_cache
