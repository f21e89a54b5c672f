"""Training a `SlotGan` against a discriminator, a recogniser and a writer classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from baselines.gan.discriminator import compute_discriminator_loss, compute_generator_loss
from baselines.gan.layers import freeze_parameters
from baselines.gan.model import CPU
from baselines.gan.slot_gan import LineBatch, SlotGan
from baselines.gradient_balancing import balance_gradient, compute_gradient, make_surrogate_loss
from baselines.tokenizer import TokenBatch
from diffbrush.core.batching import make_length_mask
from diffbrush.core.contracts import Batch, Phase, StepContext, drop_empty_phases
from diffbrush.core.optimizers import ScheduledOptimizer, get_optimizers
from diffbrush.latent.regions import CompileFunction


@dataclass(frozen=True)
class AuxiliaryModel:
    """The recogniser or the writer classifier. Both train on real lines only."""

    loss_name: str
    """Its name in the log: "reading" for recognition, "naming" for writer classification."""
    network: nn.Module
    loss_function: Callable[[LineBatch, CompileFunction], Tensor]
    gradient_scale: float
    """Multiplies its gradient in the generator's update, after any balancing."""
    optimizer: ScheduledOptimizer

    def train_step(self, real: LineBatch, context: StepContext, step_offset: int = 0) -> Tensor:
        self.network.train()
        with context.autocast():
            loss = self.loss_function(real, context.compile)
        self.optimizer.minimize_loss(loss, context, step_offset)
        return loss

    def compute_generator_loss(self, generated: LineBatch, context: StepContext) -> Tensor:
        with context.autocast(), freeze_parameters(self.network.eval()):
            return self.loss_function(generated, context.compile)


class GanTrainingState:
    """The optimizers and auxiliary models, which persist across phases."""

    def __init__(self, model: SlotGan) -> None:
        self.model, config = model, model.config
        self.pretrain_steps, self.adversarial_steps = model.split_steps()
        self.generator_optimizer, self.discriminator_optimizer = (
            model.create_adversarial_optimizers(model.generator, self.adversarial_steps)
        )
        step_count = self.pretrain_steps + self.adversarial_steps * config.readers_go_on
        schedule = config.reader_learning_rate, step_count
        self.auxiliary_models = [
            AuxiliaryModel(name, network, loss, scale, model.create_optimizer(network, *schedule))
            for name, network, loss, scale in (
                ("reading", model.reader, model.compute_recognition_loss, model.ctc_weight),
                ("naming", model.classifier, model.compute_writer_loss, 1.0),
            )
        ]
        self.auxiliary_optimizers = get_optimizers(*(m.optimizer for m in self.auxiliary_models))


class RealInputs(NamedTuple):
    levels: Tensor
    """uint8 grey levels (N, 1, H, W)."""
    tokens: TokenBatch
    writers: Tensor

    def to_lines(self, model: SlotGan) -> LineBatch:
        widths = model.slot_width * self.tokens.lengths
        return LineBatch(model.to_pixels(self.levels), widths, self.tokens, self.writers)


class AdversarialInputs(NamedTuple):
    real: RealInputs
    generator_inputs: Any
    generated_tokens: TokenBatch


def _prepare_real_inputs(model: SlotGan, batch: Batch) -> RealInputs:
    """Resize to the generator's width per character, so that width does not reveal real lines."""
    widths = [model.slot_width * len(text) for text in batch.texts]
    levels = model.stack_resized_images(batch.images, widths, max(widths))
    return RealInputs(levels, model.tokenize_texts(batch.texts), torch.tensor(batch.writers))


class PretrainPhase(Phase):
    name = "readers"

    def __init__(self, state: GanTrainingState) -> None:
        self.state, self.step_count = state, state.pretrain_steps
        self.batch_size, self.optimizers = state.model.config.batch_size, state.auxiliary_optimizers

    def prepare_batch(self, batch: Batch) -> RealInputs:
        return _prepare_real_inputs(self.state.model, batch)

    def train_step(self, inputs: RealInputs, context: StepContext) -> dict[str, Tensor]:
        real, models = inputs.to_lines(self.state.model), self.state.auxiliary_models
        return {f"real_{model.loss_name}": model.train_step(real, context) for model in models}


class AdversarialPhase(Phase):
    """Runs the adversarial steps in the range `steps`, on texts of at most `max_text_length`."""

    def __init__(self, state: GanTrainingState, steps: range, max_text_length: int | None) -> None:
        self.name = f"up_to_{max_text_length}" if max_text_length else "adversarial"
        self.state, self.max_text_length, config = state, max_text_length, state.model.config
        self.step_offset, self.step_count = steps.start, len(steps)
        self.batch_size, self.shots = config.batch_size, config.shots
        # Each auxiliary model is used once per `auxiliary_period` steps.
        self.auxiliary_period = len(state.auxiliary_models) if config.take_turns else 1
        self.cycle_length = self.auxiliary_period * config.critic_rounds
        optimizers = get_optimizers(state.generator_optimizer, state.discriminator_optimizer)
        self.optimizers = optimizers + state.auxiliary_optimizers

    def prepare_batch(self, batch: Batch) -> AdversarialInputs:
        model = self.state.model
        # Each style is paired with the next sample's text.
        texts = [*batch.texts[1:], batch.texts[0]]
        return AdversarialInputs(
            _prepare_real_inputs(model, batch),
            model.prepare_inputs(texts, batch.references, CPU, batch.use_buckets),
            model.tokenize_texts(texts),
        )

    def train_step(self, inputs: AdversarialInputs, context: StepContext) -> dict[str, Tensor]:
        state, model, config = self.state, self.state.model, self.state.model.config
        round_index, start = divmod(context.step % self.cycle_length, self.auxiliary_period)
        auxiliary_models = state.auxiliary_models[start :: self.auxiliary_period]
        trains_generator = round_index == 0

        real = inputs.real.to_lines(model)
        widths = real.valid_widths.roll(-1)
        with context.autocast(), torch.set_grad_enabled(trains_generator):
            pixels = model.train()(inputs.generator_inputs, context.compile)
        valid_mask = make_length_mask(widths, pixels.shape[3])
        pixels = torch.where(valid_mask[:, None, None], pixels, 1)
        detached = pixels.detach().requires_grad_(trains_generator)
        generated = LineBatch(detached, widths, inputs.generated_tokens, real.writers)
        discriminator = context.compile(model.discriminator)
        with context.autocast(), parametrize.cached():
            real_logits, real_weights = discriminator(real.pixels, real.valid_widths)
            logits, weights = discriminator(generated.pixels, generated.valid_widths)

        losses = {}
        if trains_generator:
            adversarial = compute_generator_loss(logits[..., 0], hinge=config.hinge)
            losses["adversarial"] = (adversarial * weights).sum()
            for auxiliary in auxiliary_models:
                losses[auxiliary.loss_name] = auxiliary.compute_generator_loss(generated, context)
            main, *gradients = (compute_gradient(loss, detached) for loss in losses.values())
            if config.balance is not None:
                progress = (self.step_offset + context.step) / state.adversarial_steps
                ratio = config.balance * config.early_boost ** max(0, 1 - 2 * progress)
                gradients = [balance_gradient(gradient, main, ratio) for gradient in gradients]
            pairs = zip(auxiliary_models, gradients, strict=True)
            total_gradient = sum((a.gradient_scale * gradient for a, gradient in pairs), main)
            surrogate = make_surrogate_loss(pixels, total_gradient)
            state.generator_optimizer.minimize_loss(surrogate, context, self.step_offset)

        on_real = compute_discriminator_loss(real_logits[..., 0], real=True, hinge=config.hinge)
        on_generated = compute_discriminator_loss(logits[..., 0], real=False, hinge=config.hinge)
        loss = (on_real * real_weights).sum() + (on_generated * weights).sum()
        state.discriminator_optimizer.minimize_loss(loss, context, self.step_offset)
        losses["discriminator"] = loss
        step_offset = state.pretrain_steps + self.step_offset
        for auxiliary in auxiliary_models if config.readers_go_on else ():
            losses[f"real_{auxiliary.loss_name}"] = auxiliary.train_step(real, context, step_offset)
        return losses


def build_gan_phases(model: SlotGan, curriculum: Sequence[int] = ()) -> list[Phase]:
    """Split the adversarial steps equally among the `curriculum`'s text lengths and all texts."""
    state, max_lengths = GanTrainingState(model), [*curriculum, None]
    phases: list[Phase] = [PretrainPhase(state)]
    for index, max_length in enumerate(max_lengths):
        start, stop = (state.adversarial_steps * i // len(max_lengths) for i in (index, index + 1))
        phases.append(AdversarialPhase(state, range(start, stop), max_length))
    return drop_empty_phases(phases)
