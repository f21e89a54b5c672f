"""Train each baseline, and print its name and the number of distinct models among the ranks.

Usage, under torchrun: -m tests.bench.training.distributed_baselines TRAIN_SET OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

from bench.data.directories import read_image_set
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.distributed import join_process_group
from bench.support.weights import compute_weights_digest
from bench.training.trainer import Trainer
from tests.baselines.helpers import BASELINES
from tests.bench.training.jobs import create_job


def train_baseline(name, train_set, output_directory, distributed):
    device_context = DeviceContext.create("cpu", distributed=distributed)
    job = create_job(name, train_set, steps=6, accumulation=2)
    model = job.build_model(Assets(), device_context, fresh=True)
    sampler = job.create_sample_cache(model, train_set).create_sampler(device_context)
    model_counts = set()

    # A phase ends by broadcasting rank 0's weights, so they are compared after each step.
    def on_step(_):
        digests = distributed.all_gather(compute_weights_digest(dict(model.named_parameters())))
        model_counts.add(len(set(digests)))

    trainer = Trainer(model, output_directory / f"{name}.pt")
    trainer.run(sampler, device_context, 0, job.training_config, label="", on_step=on_step)
    distributed.run_on_rank_zero(lambda: print(name, *model_counts))


if __name__ == "__main__":
    train_path, output_directory = map(Path, sys.argv[1:])
    with join_process_group() as distributed:
        for name in BASELINES:
            train_baseline(name, read_image_set(train_path), output_directory, distributed)
