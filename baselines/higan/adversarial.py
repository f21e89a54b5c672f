"""The adversarial phase. HiGAN+ extends it with a third kind of image, and three losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from baselines.gan.discriminator import compute_discriminator_loss
from baselines.gan.layers import freeze_parameters
from baselines.gradient_balancing import compute_gradient, make_surrogate_loss
from baselines.higan.auxiliary import (
    AuxiliaryTask,
    DecayingOptimizer,
    LinearDecay,
    Schedule,
    list_stretched_images,
)
from baselines.higan.base import HiganBase
from baselines.higan.losses import PIXEL_RANGE, ImageLoss, compute_kl_loss
from baselines.higan.slot_images import SlotBatch, SlotImage
from baselines.tokenizer import TokenBatch
from diffbrush.core.compilation import mark_dynamic
from diffbrush.core.contracts import Batch, Phase, StepContext
from diffbrush.core.image_ops import get_scaled_width
from diffbrush.core.optimizers import get_optimizers
from diffbrush.core.random import CounterRng

_KL_WEIGHT = 1e-4
_MAX_CTC_WEIGHT = 100
_MAX_WRITER_WEIGHT = 10


@dataclass(frozen=True)
class AdversarialInputs:
    """The generated batch starts with images in random styles. The rest are the styled images."""

    real: SlotBatch
    references: SlotBatch
    writers: Tensor
    seeds: Tensor
    tokens: TokenBatch
    """The texts of the generated batch."""
    random_count: int
    style_indices: Tensor
    """For each styled image, the index of its sample."""
    real_labels: Tensor
    log_widths: Tensor
    """The logarithm of each real image's original width per character, in slots."""
    auxiliary: list[Any]
    """The inputs of each auxiliary task."""


class GeneratedBatch(NamedTuple):
    pixels: Tensor
    detached: Tensor
    """A leaf with the values of `pixels`, from which the image losses are computed."""
    random_codes: Tensor
    sampled_codes: Tensor
    """One per sample, from the distribution that the style encoder gives its reference."""
    pooled_features: Tensor
    """The references' inputs to the style encoder's MLP."""
    kl_loss: Tensor


class AdversarialLosses(NamedTuple):
    generator: Tensor
    discriminator: Tensor


def compute_adversarial_losses(
    real: tuple[Tensor, Tensor], generated: tuple[Tensor, Tensor]
) -> AdversarialLosses:
    """Return the hinge losses of a `Discriminator`'s outputs on real and on generated images."""
    (real_logits, real_weights), (logits, weights) = real, generated
    on_real = compute_discriminator_loss(real_logits, real=True, hinge=True) * real_weights
    on_generated = compute_discriminator_loss(logits, real=False, hinge=True) * weights
    return AdversarialLosses(-(logits * weights).sum(), on_real.sum() + on_generated.sum())


class AdversarialPhase(Phase):
    name = "adversarial"
    decay = LinearDecay(epoch_count=69, start=25, length=46)
    adversarial_weight = 2.0

    def __init__(
        self,
        model: HiganBase,
        step_count: int,
        tasks: Sequence[AuxiliaryTask] = (),
        pretrain_steps: int = 0,
    ) -> None:
        """`tasks` train at every step. They have already trained for `pretrain_steps`."""
        config = model.config
        self.model, self.tasks, self.pretrain_steps = model, tasks, pretrain_steps
        self.step_count, self.batch_size = step_count, config.batch_size
        self.cycle_length = config.critic_rounds
        trainable = [x for x in model.generator.children() if x is not model.generator.backbone]
        self.generator_optimizer, self.discriminator_optimizer = (
            DecayingOptimizer(
                model, networks, Schedule(rate, config.momentum, step_count, self.decay)
            )
            for networks, rate in (
                (trainable, config.learning_rate),
                (self.list_discriminators(), config.critic_learning_rate),
            )
        )
        optimizers = [self.generator_optimizer, self.discriminator_optimizer]
        optimizers += [task.optimizer for task in tasks]
        self.optimizers = get_optimizers(*(optimizer.scheduled for optimizer in optimizers))

    def list_discriminators(self) -> list[nn.Module]:
        return [self.model.discriminator]

    def prepare_batch(self, batch: Batch) -> AdversarialInputs:
        texts = self.list_new_texts(batch)
        references = [references[0] for references in batch.references]
        return self.build_inputs(
            batch, list_stretched_images(batch), references, list(enumerate(texts))
        )

    def list_new_texts(self, batch: Batch) -> list[str]:
        """Pair each sample's style with the next sample's text."""
        return [*batch.texts[1:], batch.texts[0]]

    def count_random_styles(self, batch: Batch) -> int:
        return math.ceil(len(batch.texts) * self.model.config.new_share)

    def build_inputs(
        self,
        batch: Batch,
        real: Sequence[SlotImage],
        references: Sequence[Image],
        styled_texts: Sequence[tuple[int, str]],
    ) -> AdversarialInputs:
        """`styled_texts` has the sample index and the text of each styled image."""
        model, random_count = self.model, self.count_random_styles(batch)
        style_indices, texts = zip(*styled_texts, strict=True)
        slot_references = (SlotImage.from_reference(image, model.config) for image in references)
        widths = [
            get_scaled_width(image, model.height) / len(text)
            for image, text in zip(batch.images, batch.texts, strict=True)
        ]
        return AdversarialInputs(
            model.stack_slot_images(real),
            # The style head's batch norm needs two frames, even in a micro-batch of one.
            model.stack_slot_images(slot_references, min_slots=2),
            torch.tensor(batch.writers),
            torch.tensor(batch.seeds),
            model.tokenize_texts([*texts[:random_count], *texts]),
            random_count,
            torch.tensor(style_indices),
            model.tokenize_texts(batch.texts).labels,
            torch.tensor(widths).div(model.config.slot_width).log(),
            [task.prepare_batch(batch) for task in self.tasks],
        )

    def train_step(self, inputs: AdversarialInputs, context: StepContext) -> dict[str, Tensor]:
        model, trains_generator = self.model.train(), context.step % self.cycle_length == 0
        # Generated images must not change these networks' batch norm statistics.
        frozen = nn.ModuleList([model.generator.backbone, model.recogniser, model.classifier])
        with context.autocast(), freeze_parameters(frozen.eval()), parametrize.cached():
            real = model.to_pixels(inputs.real.levels)
            with torch.set_grad_enabled(trains_generator):
                generated = self.generate_batch(inputs, context)
            adversarial = self.run_discriminators(inputs, real, generated.detached, context)
            image_losses = {
                name: ImageLoss(losses.generator, fixed_weight=self.adversarial_weight)
                for name, losses in adversarial.items()
            }
            if trains_generator:
                image_losses |= self.compute_image_losses(inputs, real, generated, context)
                other_losses = self.compute_other_losses(inputs, generated)

        losses = {}
        if trains_generator:
            total = self.combine_losses(image_losses, generated, context.step)
            total = sum(other_losses.values(), total)
            self.generator_optimizer.minimize_loss(total, context)
            losses = {name: loss.value for name, loss in image_losses.items()} | other_losses
        losses["discriminator"] = torch.stack([x.discriminator for x in adversarial.values()]).sum()
        self.discriminator_optimizer.minimize_loss(losses["discriminator"], context)
        for task, task_inputs in zip(self.tasks, inputs.auxiliary, strict=True):
            losses[task.loss_name] = task.train_step(task_inputs, context, self.pretrain_steps)
        return losses

    def generate_batch(self, inputs: AdversarialInputs, context: StepContext) -> GeneratedBatch:
        model, generator, rng = self.model, self.model.generator, CounterRng(inputs.seeds)
        levels, slot_counts = inputs.references
        with torch.no_grad():
            features = model.extract_features(model.to_pixels(levels), context.compile)[-1]
        pooled_features = generator.encoder.pooling(features, slot_counts)
        mean, log_variance = generator.encoder(pooled_features)
        sampled_codes = mean + (log_variance / 2).exp() * rng.sample_normal(mean.shape[1])
        random_codes = rng.sample_normal(mean.shape[1])[: inputs.random_count]
        codes = torch.cat([random_codes, sampled_codes[inputs.style_indices]])
        random_noise, styled_noise = rng.sample_normal(2, generator.synthesis.noise_size).unbind(1)
        noise = torch.cat([random_noise[: inputs.random_count], styled_noise[inputs.style_indices]])
        pixels = model.synthesize_pixels(inputs.tokens.labels, codes, noise, context.compile)
        detached = pixels.detach().requires_grad_(pixels.requires_grad)
        kl_loss = compute_kl_loss(mean, log_variance)
        return GeneratedBatch(
            pixels, detached, random_codes, sampled_codes, pooled_features, kl_loss
        )

    def run_discriminators(
        self, inputs: AdversarialInputs, real: Tensor, generated: Tensor, context: StepContext
    ) -> dict[str, AdversarialLosses]:
        discriminator = context.compile(self.model.discriminator)
        on_real = discriminator(mark_dynamic(real), inputs.real.slot_counts)
        on_generated = discriminator(mark_dynamic(generated), inputs.tokens.lengths)
        return {"adversarial": compute_adversarial_losses(on_real, on_generated)}

    def compute_image_losses(
        self,
        inputs: AdversarialInputs,
        real: Tensor,
        generated: GeneratedBatch,
        context: StepContext,
    ) -> dict[str, ImageLoss]:
        model, config, count = self.model, self.model.config, inputs.random_count
        pixels, lengths = generated.detached, inputs.tokens.lengths
        # With separate passes, each loss is backpropagated through its own images only.
        random_features = model.extract_features(pixels[:count], context.compile)
        styled_features = model.extract_features(pixels[count:], context.compile)
        encoder = model.generator.encoder.eval()
        recovered_codes, _ = encoder(encoder.pooling(random_features[-1], lengths[:count]))
        writer_logits = model.classifier(styled_features[-1], lengths[count:])
        naming = F.cross_entropy(writer_logits, inputs.writers[inputs.style_indices])
        return {
            "reading": self.compute_recognition_loss(
                inputs, model.recogniser(pixels, context.compile)
            ),
            "naming": ImageLoss(
                naming,
                config.naming_ratio,
                probe=lambda _: compute_gradient(naming, writer_logits),
                max_weight=_MAX_WRITER_WEIGHT,
            ),
            "recovery": ImageLoss(
                F.l1_loss(recovered_codes, generated.random_codes),
                config.recovery_ratio,
                probe=lambda gradient: gradient[:count] / PIXEL_RANGE,
            ),
        } | self.compute_extra_losses(inputs, real, generated, styled_features, context)

    def compute_recognition_loss(self, inputs: AdversarialInputs, logits: Tensor) -> ImageLoss:
        return build_ctc_loss(inputs.tokens.compute_ctc_loss(logits), logits, len(logits))

    def compute_extra_losses(
        self,
        inputs: AdversarialInputs,
        real: Tensor,
        generated: GeneratedBatch,
        styled_features: Sequence[Tensor],
        context: StepContext,
    ) -> dict[str, ImageLoss]:
        return {}

    def compute_other_losses(
        self, inputs: AdversarialInputs, generated: GeneratedBatch
    ) -> dict[str, Tensor]:
        """Return the weighted losses that do not depend on the generated images."""
        model, losses = self.model, {"kl": _KL_WEIGHT * generated.kl_loss}
        if model.config.predict_width:
            predicted = model.generator.predict_log_widths(
                inputs.real_labels, generated.pooled_features
            )
            losses["width"] = F.l1_loss(predicted, inputs.log_widths)
        return losses

    def combine_losses(
        self, losses: dict[str, ImageLoss], generated: GeneratedBatch, step: int
    ) -> Tensor:
        """Return a scalar with the gradients of the weighted sum, for the generator's optimizer.

        The weights need each loss's gradient at the images, so those are reused.
        """
        config, balance = self.model.config, self.model.config.balance
        if balance is not None:
            balance *= config.early_boost ** max(0, 1 - 2 * step / self.step_count)
        gradients = {
            k: compute_gradient(loss.value, generated.detached) for k, loss in losses.items()
        }
        weights = {
            name: loss.compute_weight(gradients[name], gradients["adversarial"], balance)
            for name, loss in losses.items()
        }
        weights["reading"] = self.model.ctc_weight * weights["reading"]
        gradient = torch.stack([weights[name] * gradients[name] for name in losses]).sum(dim=0)
        total = make_surrogate_loss(generated.pixels, gradient)
        if balance is None:  # This term reaches the style encoder directly, not through the images.
            total = total + weights["recovery"] * losses["recovery"].value
        return total


def build_ctc_loss(loss: Tensor, logits: Tensor, probe_count: int) -> ImageLoss:
    """The authors' weight comes from the CTC loss's gradient at the first `probe_count` logits.

    They take it at the log-probabilities, where torch's CTC loss has the same gradient.
    """
    return ImageLoss(
        loss,
        ratio=1,
        probe=lambda _: compute_gradient(loss, logits)[:probe_count],
        max_weight=_MAX_CTC_WEIGHT,
    )
