"""The objective and the phases that the latent diffusion models share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from diffbrush.core.attention import AttentionContext
from diffbrush.core.contracts import Batch, Phase, StepContext
from diffbrush.core.diffusion import TIMESTEPS, Denoiser
from diffbrush.core.optimizers import ScheduledOptimizer
from diffbrush.core.tokens import GlyphBatch, GlyphEncoder, is_encoded_in_full
from diffbrush.latent.aligner import Aligner
from diffbrush.latent.config import LAYOUT_WEIGHT
from diffbrush.latent.denoiser import Condition
from diffbrush.latent.layout import Layout, compute_gap_loss, compute_width_loss
from diffbrush.latent.model import CPU, LatentDiffusionModel, References
from diffbrush.latent.moving_average import MovingAverage
from diffbrush.latent.targets import EncodedLines, Targets

Losses = dict[str, Tensor]

_PRETRAIN_MAX_GRAD_NORM = 5.0
_KEY_MULTIPLE = 8  # Fused attention on a CPU is scalar for the keys after the last full vector.
_ACTIVATION_BYTES = 700
"""What a U-Net pass stores per sample, latent position and channel: an upper bound, in fp32."""
_MAX_ACTIVATION_FRACTION = 0.75  # of the device's memory


@dataclass(frozen=True)
class GeneratorInputs:
    """The tensors of one generator step."""

    lines: EncodedLines
    content: Any
    """The texts, in the form that the method's conditioner takes."""
    references: References
    writers: Tensor


@dataclass(frozen=True)
class PhaseSteps:
    """The step count of each phase. The steps of a skipped phase are not reallocated."""

    aligner: int
    recogniser: int
    generator: int
    content: int
    """How many of the generator's steps, at the end, add a content loss."""

    @classmethod
    def from_model(
        cls, model: LatentDiffusionModel, recogniser_ratio: float = 0, content_ratio: float = 0
    ) -> Self:
        """The ratios are fractions of the model's total step count."""
        total = model.config.get_total_steps(model.data)
        aligner_share = 0 if model.span_width else model.config.aligner_share
        aligner = math.ceil(total * aligner_share) if total > 3 else 0
        recogniser = math.ceil(total * recogniser_ratio) if total > 2 else 0
        generator = max(1, total - aligner - recogniser)
        content = min(math.ceil(total * content_ratio), generator - 1)
        return cls(aligner, recogniser, generator, content)


class Objective:
    """The generator's losses and its optimizer, which persists across phases."""

    def __init__(
        self,
        model: LatentDiffusionModel,
        step_count: int,
        loss_weights: Mapping[str, float],
        loss_network: nn.Module | None = None,
    ) -> None:
        """`loss_network` is trained with the generator, but is not part of a checkpoint."""
        self.model, self.step_count, config = model, step_count, model.config
        parameters = model.get_trained_parameters()
        trained = nn.ParameterList(parameters.values())
        networks = nn.ModuleList(filter(None, [trained, loss_network]))
        self.optimizer = ScheduledOptimizer(
            networks,
            config,
            config.learning_rate,
            step_count,
            muon_weight_decay=config.muon_weight_decay,
        )
        self._step = 0
        if config.ema_decay is not None:
            average = MovingAverage(parameters, config.ema_decay, config.ema_start)
            model.moving_average = average
            # A hook runs once per update, however many micro-batches it accumulates.
            self.optimizer.optimizers[-1].register_step_post_hook(
                lambda *_: average.update_averages(self._step)
            )
        layout_weight = config.span_layout_weight if model.span_width else LAYOUT_WEIGHT
        shared_weights = {"diffusion": 1.0, "width": layout_weight, "gap": layout_weight}
        self.loss_weights: dict[str, float | Tensor] = {**shared_weights, **loss_weights}

    def prepare_inputs(self, batch: Batch) -> GeneratorInputs:
        lines = self.model.prepare_lines(batch)
        references = self.model.pad_references(self.select_style_images(batch))
        writers = torch.tensor(batch.writers)
        return GeneratorInputs(lines, self.tokenize_lines(lines), references, writers)

    def select_style_images(self, batch: Batch) -> list[Image]:
        return [images[0] for images in batch.references]

    def tokenize_lines(self, lines: EncodedLines) -> Any:
        alphabet = self.model.data.alphabet
        return GlyphBatch.from_texts(lines.texts, CPU, alphabet, lines.padded_length)

    def encode_glyphs(
        self, encoder: GlyphEncoder, content: GlyphBatch, context: StepContext
    ) -> Tensor:
        # The glyph count of a large alphabet varies, and padding would change the batch norm.
        has_fixed_shape = is_encoded_in_full(self.model.data.alphabet)
        encode = encoder.encode_glyphs
        return (context.compile(encode) if has_fixed_shape else encode)(content)

    def compute_losses(
        self, inputs: GeneratorInputs, targets: Targets, context: StepContext, unroll_steps: int = 1
    ) -> tuple[Losses, Tensor]:
        """Return all losses but the content losses, and x_0 after `unroll_steps` DDIM steps."""
        raise NotImplementedError

    def compute_denoising_losses(
        self, condition: Condition, targets: Targets, context: StepContext, unroll_steps: int
    ) -> tuple[Losses, Tensor, Tensor]:
        """Add noise to the targets and denoise them (Ho et al., 2020, Eq. 14).

        Returns the diffusion and layout losses, x_0, and the U-Net's first prediction.
        """
        model, clean, rng = self.model, targets.latents, targets.rng
        centers = None
        if model.span_width:
            transcript = targets.transcript
            centers = transcript.centers[:, :-1] / transcript.width_fractions[:, None]
        elif model.aligner is not None:
            aligner = model.aligner.eval()
            centers = aligner.predict_centers(clean, targets.transcript, context.compile)
        drop_mask = rng.sample_uniform() < model.config.condition_drop
        style_drop_mask = None
        if condition.style is not None:
            style_drop_mask = rng.sample_uniform() < model.config.condition_drop
        attention_context, layout_losses = context.compile(self._build_context)(
            condition, targets.aspect_ratios, centers, drop_mask, style_drop_mask
        )

        t = rng.sample_integers(unroll_steps - 1, TIMESTEPS)
        noise = rng.sample_normal(*clean.shape[1:])
        noisy = model.diffusion.add_noise(clean, noise, t)
        denoiser = self._build_denoiser(attention_context, context, unroll_steps)
        latents, prediction = model.diffusion.sample_ddim(denoiser, noisy, t, unroll_steps)
        # A sample whose text was dropped must get no gradient from the content losses.
        latents = torch.where(drop_mask[:, None, None, None], latents.detach(), latents)
        loss = F.mse_loss(prediction, model.diffusion.get_target(clean, noise))
        return {"diffusion": loss, **layout_losses}, latents, prediction

    def _build_context(
        self,
        condition: Condition,
        aspect_ratios: Tensor,
        centers: Tensor | None,
        drop_mask: Tensor,
        style_drop_mask: Tensor | None,
    ) -> tuple[AttentionContext, Losses]:
        """Bias attention with the real lines' layout, and train the predictor to match it.

        `centers` are the aligned positions, if the model has any.
        """
        generator, layout, losses = self.model.generator, None, {}
        predicted = generator.predict_layout(condition)
        if predicted is not None:
            losses["width"] = compute_width_loss(predicted, aspect_ratios)
            if centers is not None:
                losses["gap"] = compute_gap_loss(predicted, centers, condition.valid_mask)
            layout = Layout(aspect_ratios, predicted.centers if centers is None else centers)
        context = generator.build_context(condition, layout).drop_samples(drop_mask)
        if context.preceding is not None and style_drop_mask is not None:
            context = replace(context, preceding=context.preceding.drop_samples(style_drop_mask))
        return context.pad_tokens(_KEY_MULTIPLE), losses

    def _build_denoiser(
        self, attention_context: AttentionContext, context: StepContext, unroll_steps: int
    ) -> Denoiser:
        """Return a denoiser for `unroll_steps` calls.

        If their activations might not fit in memory, only the last call stores its own. The
        backward pass recomputes the others one at a time, with the same dropout masks.
        """
        config, (_, rows, columns) = self.model.config, self.model.latent_shape
        batch_size = max(len(attention_context.tokens), context.planned_micro_batch_size)
        pass_bytes = _ACTIVATION_BYTES * batch_size * rows * columns * config.unet.channels
        is_too_large = unroll_steps * pass_bytes > _MAX_ACTIVATION_FRACTION * context.memory_bytes
        steps_left = iter(range(unroll_steps - 1, -1, -1))

        def denoise(noisy: Tensor, t: Tensor) -> Tensor:
            # With one memory format and gradient mode, all calls share a compiled graph.
            noisy = noisy.contiguous(memory_format=torch.channels_last)
            if unroll_steps > 1:
                noisy.requires_grad_()
            if next(steps_left) and is_too_large:
                return context.compile(self._run_checkpointed)(noisy, t, attention_context, context)
            return context.compile(self.model.generator)(noisy, t, attention_context)

        return denoise

    def _run_checkpointed(
        self, noisy: Tensor, t: Tensor, attention_context: AttentionContext, context: StepContext
    ) -> Tensor:
        # The U-Net has no batch norm, whose statistics a recomputation would update twice.
        network = partial(self.model.generator, context=attention_context)
        if torch.compiler.is_compiling():
            return checkpoint(network, noisy, t, use_reentrant=False)

        def run_network(noisy: Tensor, t: Tensor) -> Tensor:
            # `checkpoint` restores the dtype, but not the attention kernels that this selects.
            with context.autocast():
                return network(noisy, t)

        return checkpoint(run_network, noisy, t, use_reentrant=False)

    def minimize_losses(
        self, losses: Losses, context: StepContext, step_offset: int = 0, lr_scale: float = 1
    ) -> None:
        total = torch.stack([self.loss_weights[name] * loss for name, loss in losses.items()]).sum()
        self._step = step_offset + context.step
        self.optimizer.minimize_loss(total, context, step_offset, lr_scale)


class DiffusionPhase(Phase):
    """Trains the generator without a content loss. Subclasses add one."""

    name = "diffusion"
    allows_cuda_graphs = True

    def __init__(self, objective: Objective, step_count: int, shots: int = 1) -> None:
        self.objective, self.model = objective, objective.model
        self.step_count, self.batch_size = step_count, self.model.config.batch_size
        self.shots, self.optimizers = shots, objective.optimizer.optimizers

    def prepare_batch(self, batch: Batch) -> GeneratorInputs:
        return self.objective.prepare_inputs(batch)

    def train_step(self, inputs: GeneratorInputs, context: StepContext) -> Losses:
        targets = inputs.lines.sample_targets()
        with context.autocast():
            losses, _ = self.objective.compute_losses(inputs, targets, context)
        self.objective.minimize_losses(losses, context)
        return losses


class PretrainPhase(Phase):
    """Pretrains a recogniser or the aligner on real lines. Later phases do not update it."""

    allows_cuda_graphs = True

    def __init__(
        self, name: str, network: Any, model: LatentDiffusionModel, step_count: int
    ) -> None:
        self.name, self.network, self.model, self.step_count = name, network, model, step_count
        config = replace(model.config, clip=_PRETRAIN_MAX_GRAD_NORM)
        learning_rate = config.reader_learning_rate
        self.optimizer = ScheduledOptimizer(network, config, learning_rate, step_count)
        self.batch_size, self.optimizers = config.batch_size, self.optimizer.optimizers

    def prepare_batch(self, batch: Batch) -> EncodedLines:
        return self.model.prepare_lines(batch)

    def train_step(self, lines: EncodedLines, context: StepContext) -> Losses:
        compute_loss = partial(self.network.train().compute_loss, compile_region=context.compile)
        targets = lines.sample_targets()
        if isinstance(self.network, Aligner):
            compute_loss = partial(compute_loss, progress=context.step / self.step_count)
        with context.autocast():
            loss = compute_loss(targets.latents, targets.transcript)
        self.optimizer.minimize_loss(loss, context)
        return {self.name: loss}


def build_initial_phases(objective: Objective, steps: PhaseSteps, shots: int = 1) -> list[Phase]:
    """Return the aligner's phase, if the model has one, and the diffusion phase."""
    model = objective.model
    diffusion = DiffusionPhase(objective, steps.generator - steps.content, shots)
    if model.aligner is None or not steps.aligner:
        return [diffusion]
    return [PretrainPhase("aligner", model.aligner, model, steps.aligner), diffusion]
