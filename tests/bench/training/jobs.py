"""Build and run training jobs at the smoke preset."""

import shutil
from dataclasses import replace

from bench.config import RunConfig
from bench.methods import get_method
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.overrides import apply_overrides
from bench.training.job import TrainingJob

CPU = DeviceContext.create("cpu")
EXAMPLE_METHOD = "tests.bench.methods.example_method:RefinerMethod"


def create_job(method_name, train_set, **overrides):
    config = apply_overrides(RunConfig.from_preset(get_method(method_name), "smoke"), overrides)
    return TrainingJob(method_name, "smoke", config.model, config.training, train_set, seed=0)


def with_model_config(job, **changes):
    return replace(job, model_config=replace(job.model_config, **changes))


def with_training_config(job, **changes):
    return replace(job, training_config=replace(job.training_config, **changes))


def run_job(job, directory):
    return job.run(directory, Assets(), CPU)


def copy_output(result, directory):
    """Copy the training directory of `result` to `directory`, and return that."""
    return shutil.copytree(result.checkpoint.path.parent, directory, dirs_exist_ok=True)
