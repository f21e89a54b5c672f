"""TS-GAN's augmentation and training phases."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from baselines.gan.discriminator import compute_discriminator_loss
from baselines.gan.model import CPU, GanModel
from baselines.gradient_balancing import (
    ParameterSurrogateLoss,
    balance_gradient,
    compute_gradient,
    make_surrogate_loss,
    sum_balanced_gradients,
)
from baselines.tokenizer import TokenBatch
from baselines.ts_gan.config import TsGanConfig
from baselines.ts_gan.generator import Generator
from baselines.ts_gan.perceptual import PerceptualAutoencoder
from baselines.ts_gan.recogniser import BORDER_FRAMES, FRAME_WIDTH, Recogniser
from baselines.ts_gan.spacing import align_text, expand_to_frames
from diffbrush.core.contracts import Batch, Phase, StepContext
from diffbrush.core.image_ops import get_scaled_width
from diffbrush.core.optimizers import get_optimizers
from diffbrush.core.random import PerSampleGenerator

AuxiliaryNetwork = Recogniser | PerceptualAutoencoder

MIN_WIDTH = 64
_WIDTH_MULTIPLE = 8 * FRAME_WIDTH  # With few distinct batch widths, compiled kernels are reused.
_MAX_GRADIENT = 2.0


class AugmentedLines(NamedTuple):
    levels: Tensor
    """uint8 grey levels (N, 1, H, W)."""
    frame_counts: tuple[int, ...]
    """Each line's width before padding, in frames."""

    def to_pixels(self, model: GanModel) -> Tensor:
        width = self.levels.shape[3]
        padding = max(MIN_WIDTH - width, -width % _WIDTH_MULTIPLE)
        return F.pad(model.to_pixels(self.levels), (0, padding), value=1)


class PretrainInputs(NamedTuple):
    lines: AugmentedLines
    text: TokenBatch


class AdversarialInputs(NamedTuple):
    lines: AugmentedLines
    text: TokenBatch
    new_text: TokenBatch
    """The texts to generate in interpolated styles."""
    references: list[AugmentedLines]
    """One batch for each of `other_lines`."""


def _augment_lines(
    model: GanModel, config: TsGanConfig, batch: Batch, images: Sequence[Image.Image]
) -> AugmentedLines:
    """Shear and stretch each image, seeded by `batch.seeds`."""
    amounts = 2 * PerSampleGenerator(batch.seeds, CPU).sample_uniform(2) - 1
    lines, widths = [], []
    for image, text, (slant, stretch) in zip(images, batch.texts, amounts.tolist(), strict=True):
        lines.append(_shear_image(image, slant * config.slant))
        width = get_scaled_width(lines[-1], config.height) * (1 + stretch * config.stretch)
        frame_count = round(min(width, config.width) / FRAME_WIDTH)
        widths.append(FRAME_WIDTH * max(frame_count, 2 * len(text)))
    levels = model.stack_resized_images(lines, widths, max(widths))
    return AugmentedLines(levels, tuple(width // FRAME_WIDTH for width in widths))


def _shear_image(image: Image.Image, degrees: float) -> Image.Image:
    shear = math.tan(math.radians(degrees))
    size = image.width + round(abs(shear) * image.height), image.height
    matrix = (1, shear, -max(0, shear) * image.height, 0, 1, 0)
    affine, bilinear = Image.Transform.AFFINE, Image.Resampling.BILINEAR
    return image.transform(size, affine, matrix, bilinear, fillcolor=255) if degrees else image


class PretrainPhase(Phase):
    """Trains the recogniser or the autoencoder on real lines. Both are frozen afterwards."""

    def __init__(
        self, model: GanModel, config: TsGanConfig, network: AuxiliaryNetwork, step_count: int
    ) -> None:
        self.model, self.config, self.network, self.step_count = model, config, network, step_count
        if isinstance(network, Recogniser):
            self.name, learning_rate, beta1 = "reader", config.reader_learning_rate, 0.9
        else:
            self.name, learning_rate, beta1 = "autoencoder", config.learning_rate, config.momentum
        self.optimizer = model.create_optimizer(network, learning_rate, step_count, beta1)
        self.optimizers = self.optimizer.optimizers
        self.batch_size = config.teacher_batch * config.batch_size

    def prepare_batch(self, batch: Batch) -> PretrainInputs:
        lines = _augment_lines(self.model, self.config, batch, batch.images)
        return PretrainInputs(lines, self.model.tokenize_texts(batch.texts))

    def train_step(self, inputs: PretrainInputs, context: StepContext) -> dict[str, Tensor]:
        pixels = inputs.lines.to_pixels(self.model.train())
        with context.autocast():
            losses = self.network.compute_losses(pixels, inputs.text)
        self.optimizer.minimize_loss(torch.stack([*losses.values()]).sum(), context)
        return losses


class AdversarialPhase(Phase):
    """One step covers the authors' spacer, generation, reconstruction and discriminator steps."""

    name = "adversarial"

    def __init__(
        self,
        model: GanModel,
        config: TsGanConfig,
        generator: Generator,
        autoencoder: PerceptualAutoencoder,
        step_count: int,
    ) -> None:
        self.model, self.config, self.step_count = model, config, step_count
        self.generator, self.autoencoder = generator, autoencoder
        self.batch_size, self.shots = config.batch_size, max(1, config.other_lines)
        self.trainable = nn.ModuleList([generator.extractor, generator.spacer, generator.painter])
        optimizers = model.create_adversarial_optimizers(self.trainable, step_count)
        self.generator_optimizer, self.discriminator_optimizer = optimizers
        self.optimizers = get_optimizers(*optimizers)

    def prepare_batch(self, batch: Batch) -> AdversarialInputs:
        model, config, texts = self.model, self.config, batch.texts
        shots = zip(*batch.references, strict=True) if config.other_lines else ()
        return AdversarialInputs(
            _augment_lines(model, config, batch, batch.images),
            model.tokenize_texts(texts),
            model.tokenize_texts(texts[: math.ceil(len(texts) * config.new_share)]),
            [_augment_lines(model, config, batch, shot) for shot in shots],
        )

    def train_step(self, inputs: AdversarialInputs, context: StepContext) -> dict[str, Tensor]:
        model, generator = self.model.train(), self.generator
        recognise = generator.recogniser.eval().predict_all_frames
        real, text, new_text = inputs.lines.to_pixels(model), inputs.text, inputs.new_text
        with context.autocast():
            with torch.no_grad():
                log_probs = recognise(real)
            frames, durations = align_text(log_probs, text, inputs.lines.frame_counts)
            styles = self._extract_styles(inputs.references, real, log_probs)
            errors = (generator.spacer(text.labels, styles) - durations).square().mean(dim=2)
            spacing_loss = ((errors * text.valid_mask).sum(dim=1) / text.lengths).mean()
            # As in the logged loss names, "new" is a line in an interpolated style, "copy" is the
            # reconstruction of a real line, and "reading" is the recogniser's CTC loss.
            outputs = {
                "new": self._generate_interpolated(new_text, styles.detach(), real.shape[3]),
                "copy": generator.painter(frames, styles),
            }
            detached = {name: pixels.detach().requires_grad_() for name, pixels in outputs.items()}
            interpolated, reconstructed = detached.values()
            with parametrize.cached():
                real_logits = model.discriminator(real)
                new_logits, copy_logits = map(model.discriminator, (interpolated, reconstructed))
            losses = {
                # The authors weight both terms by 0.5, but their pixels span twice our range.
                "reconstruction": F.l1_loss(reconstructed, real)
                + self.autoencoder.compute_perceptual_loss(reconstructed, real) / 2,
                "adversarial": -_average_scales(new_logits),
                "reading": new_text.compute_ctc_loss(recognise(interpolated)),
                "copy_adversarial": -_average_scales(copy_logits),
                "copy_reading": text.compute_ctc_loss(recognise(reconstructed)),
            }
        surrogate = self._balance_losses(losses, outputs, detached)
        self.generator_optimizer.minimize_loss(surrogate + spacing_loss / 2, context)

        real_loss = _compute_hinge_loss(real_logits, real=True)
        generated_loss = _compute_hinge_loss(new_logits + copy_logits, real=False)
        losses |= {"spacing": spacing_loss, "discriminator": real_loss + generated_loss}
        self.discriminator_optimizer.minimize_loss(losses["discriminator"], context)
        return losses

    def _extract_styles(
        self, references: Sequence[AugmentedLines], real: Tensor, log_probs: Tensor
    ) -> Tensor:
        if not references:
            return self.generator.extractor(real, log_probs[:, BORDER_FRAMES:-BORDER_FRAMES])
        pixels = torch.cat([real, *(lines.to_pixels(self.model) for lines in references)], dim=3)
        with torch.no_grad():
            log_probs = self.generator.recogniser(pixels)
        return self.generator.extractor(pixels, log_probs)

    def _generate_interpolated(self, text: TokenBatch, styles: Tensor, width: int) -> Tensor:
        """Generate each text at `width`, in an interpolation of two other styles of the batch."""
        weights = 2 * torch.rand(len(styles), 1, device=styles.device) - 0.5
        start, end = (styles.float().roll(shift, 0) for shift in (1, 2))
        styles = start.lerp(end, weights)[: len(text.labels)]
        with torch.no_grad():
            durations = self.generator.spacer(text.labels, styles).clamp(min=0)
            # A line that is too wide is compressed, since a cropped one would not match its text.
            widths = FRAME_WIDTH * (durations.round().sum(dim=2) * text.valid_mask).sum(dim=1)
            durations *= (width / widths).clamp(max=1)[:, None, None]
        frames = expand_to_frames(text, durations, width // FRAME_WIDTH)
        return self.generator.painter(frames, styles)

    def _balance_losses(
        self, losses: dict[str, Tensor], outputs: dict[str, Tensor], detached: dict[str, Tensor]
    ) -> Tensor:
        """Return a surrogate loss that sums all gradients, each scaled to the reconstruction's.

        `outputs` are the generated images, and `losses` were computed from `detached`.
        """
        config, ctc_weight = self.config, self.config.reading_weight * self.model.ctc_weight
        main = compute_gradient(losses["reconstruction"], detached["copy"])
        terms = [
            (outputs[output], compute_gradient(losses[name], detached[output]), ratio)
            for name, output, ratio in (  # The constants are the authors' gradient ratios.
                ("adversarial", "new", 0.5 * config.adversarial_weight),
                ("reading", "new", 0.6 * ctc_weight),
                ("copy_adversarial", "copy", 0.4 * config.adversarial_weight),
                ("copy_reading", "copy", 0.75 * ctc_weight),
            )
        ]
        if not config.balance_each_weight:
            surrogates = [
                make_surrogate_loss(pixels, balance_gradient(gradient, main, ratio, norm="l1"))
                for pixels, gradient, ratio in terms
            ]
            return torch.stack([make_surrogate_loss(outputs["copy"], main), *surrogates]).sum()

        # The spacer is omitted: no gradient reaches it from the images.
        parameters = [*self.generator.extractor.parameters(), *self.generator.painter.parameters()]
        backpropagate = partial(torch.autograd.grad, retain_graph=True, allow_unused=True)
        totals = sum_balanced_gradients(
            backpropagate(outputs["copy"], parameters, main, materialize_grads=True),
            (
                (backpropagate(pixels, parameters, gradient), ratio)
                for pixels, gradient, ratio in terms
            ),
        )
        torch._foreach_clamp_min_(totals, -_MAX_GRADIENT)
        torch._foreach_clamp_max_(totals, _MAX_GRADIENT)
        return ParameterSurrogateLoss.apply(totals, *parameters)


def _compute_hinge_loss(outputs: Sequence[Tensor], *, real: bool) -> Tensor:
    return _average_scales([compute_discriminator_loss(x, real=real, hinge=True) for x in outputs])


def _average_scales(outputs: Sequence[Tensor]) -> Tensor:
    return torch.stack([output.mean() for output in outputs]).mean()
