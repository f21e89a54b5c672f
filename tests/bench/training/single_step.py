"""Run one step of each DiffBrush phase from the same weights, and save gradients and updates.

Usage, under torchrun: -m tests.bench.training.single_step TRAIN_SET OUTPUT_PATH
"""

import sys
from copy import deepcopy
from pathlib import Path

import torch

from bench.data.directories import read_image_set
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from bench.support.distributed import join_process_group
from bench.training.trainer import Trainer
from tests.bench.training.jobs import create_job

_OVERRIDES = {"batch_size": 4, "ctc": True, "mixed_precision": False, "condition_drop": 0.3}


def run_single_steps(train_set, output_path, device_context, **overrides):
    job = create_job("diffbrush", train_set, **_OVERRIDES, **overrides)
    model = job.build_model(Assets(), device_context, fresh=True)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if not parameter.any():  # A zero-initialized layer would block the gradient.
            parameter.data.normal_(std=0.02, generator=generator)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # Batch statistics depend on the split.
            layer.register_forward_pre_hook(lambda norm, _: norm.eval() and None)

    gradients, weights, log = [], [], []

    def record_gradients(optimizer, *_):
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        gradients.append(torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]))

    sampler = job.create_sample_cache(model, train_set).create_sampler(device_context)
    initial_state = deepcopy(model.state_dict())
    for index in range(len(model.build_phases())):
        model.load_state_dict(initial_state)
        phase = model.build_phases()[index]
        phase.step_count = 1
        for optimizer in phase.optimizers:
            optimizer.register_step_pre_hook(record_gradients)
        trainer = Trainer(model, output_path.with_suffix(f".{index}"), [phase])
        (row,) = trainer.run(sampler, device_context, job.seed, job.training_config, label="").log
        log.append({name: loss for name, loss in row.items() if name != "phase"})
        weights += [parameter.detach().flatten().clone() for parameter in model.parameters()]
    output = {"gradients": gradients, "weights": torch.cat(weights), "log": log}
    device_context.distributed.run_on_rank_zero(lambda: torch.save(output, output_path))


if __name__ == "__main__":
    train_path, output_path = map(Path, sys.argv[1:])
    with join_process_group() as distributed:
        device_context = DeviceContext.create("cpu", distributed=distributed)
        run_single_steps(read_image_set(train_path), output_path, device_context)
