"""A tiny model that uses every feature of the training loop, and a sampler for it."""

from dataclasses import replace

import torch
from torch import nn

from bench.training.config import TrainingConfig
from bench.training.sampler import BatchSampler, TrainingSample
from bench.training.trainer import Trainer
from diffbrush.core.compilation import round_up_to_bucket
from diffbrush.core.contracts import Phase
from diffbrush.core.random import CounterRng

CONFIG = TrainingConfig(checkpoint_every=1000, mixed_precision=False)


class AlternatingPhase(Phase):
    """Updates the generator and then, on even steps, the critic. `late` starts at step 2."""

    name, batch_size, cycle_length, allows_cuda_graphs = "alternating", 12, 2, True

    def __init__(self, model):
        self.model, self.step_count = model, model.step_count
        generators = nn.ModuleList([model.late, model.generator, model.unused])
        self.optimizers = [
            torch.optim.SGD(network.parameters(), 0.05, momentum=0.5)
            for network in (generators, model.critic)
        ]

    def prepare_batch(self, batch):
        lengths = [len(text) for text in batch.texts]
        width = round_up_to_bucket(max(lengths), 4) if batch.use_buckets else max(lengths)
        return torch.tensor(batch.seeds), torch.arange(width) < torch.tensor(lengths)[:, None]

    def train_step(self, inputs, context):
        model, (seeds, valid_mask) = self.model, inputs
        noise = CounterRng(seeds).sample_normal(valid_mask.shape[1], 4)
        with context.autocast():
            generated = context.compile(model.generate)(noise, valid_mask)
            outputs = generated + model.late(generated) if context.step >= 2 else generated
            losses = {"generator": (model.critic(outputs) - 1).square().mean()}
        context.update_parameters(losses["generator"], self.optimizers[:1], max_grad_norm=1)
        if context.step % 2 == 0:
            losses["critic"] = model.critic(generated.detach().float()).square().mean()
            context.update_parameters(losses["critic"], self.optimizers[1:], None)
        return losses


class AlternatingModel(nn.Module):
    def __init__(self, step_count):
        super().__init__()
        self.step_count = step_count
        self.generator = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
        self.late, self.unused, self.critic = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        generator = torch.Generator().manual_seed(0)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.3, generator=generator)

    def generate(self, noise, valid_mask):
        weights = valid_mask / valid_mask.sum(dim=1, keepdim=True)
        return (self.generator(noise) * weights[..., None]).sum(dim=1)

    def build_phases(self):
        return [AlternatingPhase(self)]


def train_model(train_set, state_path, device_context, step_count, on_step=id, **options):
    """Return the trainer after it has trained an `AlternatingModel`."""
    sampler = BatchSampler(train_set, TrainingSample, int)
    trainer = Trainer(AlternatingModel(step_count).to(device_context.device), state_path)
    trainer.run(sampler, device_context, 0, replace(CONFIG, **options), label="", on_step=on_step)
    return trainer
