"""The writer classifier of `writer_acc`: a ResNet-18."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from bench.evaluation.config import ClassifierConfig
from bench.evaluation.models.augmentations import augment_scan_quality
from diffbrush.core.contracts import Batch, Phase, StepContext
from diffbrush.core.optimizers import create_optimizers, get_trapezoid_lr_scale, set_learning_rate
from metrics.networks.batching import copy_to_device
from metrics.networks.writer_resnet import build_writer_resnet
from metrics.preprocessing.transforms import crop_covering_windows, crop_random_window

_WINDOW_ASPECT_RATIO = 4


class WriterClassifier(nn.Module):
    """Trains on random windows of a line, and predicts from windows that cover the line."""

    def __init__(
        self, config: ClassifierConfig, writers: list[str], imagenet_weights: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self.config, self.writers = config, writers
        self.height, self.window_width = config.height, _WINDOW_ASPECT_RATIO * config.height
        self.network = build_writer_resnet(imagenet_weights, len(writers))

    def build_phases(self) -> list[Phase]:
        return [ClassificationPhase(self)]

    def forward(self, windows: Tensor) -> Tensor:
        """Map (N, `height`, `window_width`) uint8 pixels to (N, writer_count) logits."""
        ink = 1 - windows[:, None] / 255
        if self.training:
            # Otherwise it relies on sharpness, and misclassifies even downscaled real lines.
            ink = augment_scan_quality(ink)
        return self.network(1 - 2 * ink.expand(-1, 3, -1, -1)).float()

    @torch.inference_mode()
    def predict(self, images: Sequence[Image.Image]) -> list[str]:
        stacks = [crop_covering_windows(np.asarray(image), self.window_width) for image in images]
        windows = torch.from_numpy(np.concatenate(stacks))
        logits = self.eval()(copy_to_device(windows, next(self.parameters()).device))
        per_image = logits.log_softmax(dim=1).cpu().split([len(stack) for stack in stacks])
        return [self.writers[int(rows.sum(dim=0).argmax())] for rows in per_image]


class ClassificationPhase(Phase):
    name = "naming"  # It seeds the data order, so it never changes.
    allows_cuda_graphs = True

    def __init__(self, classifier: WriterClassifier) -> None:
        self.classifier, config = classifier, classifier.config
        self.step_count, self.batch_size = config.steps, config.batch_size
        self.optimizers: Sequence[Optimizer] = create_optimizers(
            classifier, config.learning_rate, muon=False, weight_decay=1e-4
        )

    def prepare_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return one random window of each line, and the writers' indices."""
        rng, width = np.random.default_rng(batch.step_seed), self.classifier.window_width
        windows = [crop_random_window(np.asarray(image), width, rng) for image in batch.images]
        return torch.from_numpy(np.stack(windows)), torch.tensor(batch.writers)

    def train_step(self, inputs: tuple[Tensor, Tensor], context: StepContext) -> dict[str, Tensor]:
        classifier = self.classifier.train()
        lr_scale = get_trapezoid_lr_scale(context.step / self.step_count)
        set_learning_rate(self.optimizers, classifier.config.learning_rate * lr_scale)
        windows, labels = inputs
        with context.autocast():
            loss = F.cross_entropy(context.compile(classifier)(windows), labels)
        context.update_parameters(loss, self.optimizers, max_grad_norm=None)
        return {"cross_entropy": loss}
