"""A minimal trainable method: a CNN that maps printed text and a style reference to handwriting."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from bench.methods.base import Method
from diffbrush.core.config import BaseModelConfig
from diffbrush.core.contracts import Phase
from diffbrush.core.glyphs import render_text


class RegressionPhase(Phase):
    name = "regression"  # It seeds the data order, so renaming it changes the training.

    def __init__(self, model, step_count):
        self.model, self.step_count, self.batch_size = model, step_count, model.config.batch_size
        self.optimizers = [torch.optim.Adam(model.parameters(), model.config.learning_rate)]

    def train_step(self, batch, context):
        with context.autocast():
            predictions = self.model(batch.texts, batch.references)
            loss = nn.functional.l1_loss(predictions, batch.encoded["target"].to(context.device))
        context.update_parameters(loss, self.optimizers, max_grad_norm=None)
        return {"l1": loss}


class Refiner(nn.Module):
    def __init__(self, config, data):
        super().__init__()
        self.config, self.data, self.height = config, data, config.height
        self.generator = nn.Sequential(  # A checkpoint stores only this module.
            nn.Conv2d(2, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 1, 5, padding=2), nn.Sigmoid()
        )

    def to_tensor(self, images):
        """Return (N, 1, H, W) in [0, 1]."""
        size = round(self.data.aspect * self.height), self.height
        return torch.tensor(np.stack([image.resize(size) for image in images]))[:, None] / 255

    def forward(self, texts, references):
        glyphs = [Image.fromarray(255 * render_text(text)[0]).convert("L") for text in texts]
        styles = [images[0] for images in references]
        inputs = torch.cat([self.to_tensor(glyphs), self.to_tensor(styles)], dim=1)
        return self.generator(inputs.to(self.generator[0].weight.device))

    def encode(self, images, texts):
        return {"target": self.to_tensor(images)}

    def build_phases(self):
        return [RegressionPhase(self, self.config.get_total_steps(self.data))]

    def get_optimizable_modules(self):
        return []

    @torch.no_grad()
    def generate(self, requests):
        outputs = self([r.text for r in requests], [r.references for r in requests])
        return [Image.fromarray((255 * output[0]).byte().cpu().numpy()) for output in outputs]


class RefinerMethod(Method):
    title = "Refiner"
    presets = {  # noqa: RUF012
        "smoke": BaseModelConfig(height=32, steps=10, batch_size=2, learning_rate=1e-2),
        "small": BaseModelConfig(height=32, steps=1000, learning_rate=1e-3),
        "paper": BaseModelConfig(),
    }

    def build(self, config, data, assets, device, *, fresh):
        return Refiner(config, data).to(device)
