"""Forced alignment of whole training lines: the position of each character of the known text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from bench.support.device import DeviceContext
from bench.support.distributed import DistributedContext
from bench.support.logging import show_progress
from bench.training.config import TrainingConfig
from bench.training.sampler import BatchSampler
from bench.training.trainer import Trainer, fork_rng
from diffbrush.core import image_ops
from diffbrush.core.autoencoders import PatchAutoencoder
from diffbrush.core.contracts import Batch, Phase, StepContext
from diffbrush.core.optimizers import create_optimizers, get_trapezoid_lr_scale, set_learning_rate
from diffbrush.latent import aligner
from diffbrush.latent.targets import SPECIAL_TOKEN_COUNT, Transcript
from metrics.features import Array

ALIGNER_VERSION = 1
"""Increment it after any change to the result of `align_lines`."""

_HEIGHT, _FRAME_WIDTH = 32, 2
_WIDTH_MULTIPLE = 64
_MAX_WIDTH_PER_CHARACTER = 14
_INK_INTENSITY = 0.7
_CHANNELS, _BATCH_SIZE, _LEARNING_RATE = 48, 8, 6e-3
_STEP_SCALE = 16  # times the square root of the line count

_EMISSION_SCALE = 0.5
_POSITION_STD = 4.0  # in characters: how far handwriting drifts from a font's proportions
_BLANK_EDGE_FRACTION = 0.3
_INKED_SPACE_PENALTY, _BLANK_LETTER_PENALTY = 3.0, 1.5


@dataclass(frozen=True)
class AlignerInputs:
    pixels: Tensor
    transcript: Transcript


class LineAligner(nn.Module):
    """`Aligner`'s self-training, with a prior that spaces lie on blank columns and letters on ink.

    Without that prior, a long line's alignment converges with an offset of about half a letter.
    """

    def __init__(self, alphabet: str, line_count: int) -> None:
        super().__init__()
        self.alphabet, self.step_count = alphabet, math.ceil(_STEP_SCALE * math.sqrt(line_count))
        self.network = aligner.Aligner(PatchAutoencoder.channels, _CHANNELS, len(alphabet))

    def build_phases(self) -> list[Phase]:
        return [AlignmentPhase(self)]

    def prepare_inputs(
        self, images: Sequence[Image], texts: Sequence[str], device: torch.device
    ) -> AlignerInputs:
        """A line is stretched if it has fewer frames than characters, and squeezed if sparse."""
        widths = [
            min(
                max(image_ops.get_scaled_width(image, _HEIGHT), 2 * _FRAME_WIDTH * len(text)),
                _HEIGHT + _MAX_WIDTH_PER_CHARACTER * len(text),
            )
            for image, text in zip(images, texts, strict=True)
        ]
        resized = [image.resize((w, _HEIGHT)) for image, w in zip(images, widths, strict=True)]
        padded_width = _WIDTH_MULTIPLE * math.ceil(max(widths) / _WIDTH_MULTIPLE)
        pixels, valid_widths = image_ops.to_padded_batch(resized, _HEIGHT, padded_width)
        fractions = (valid_widths / padded_width).to(device)
        pixels = image_ops.normalize_ink(pixels, _INK_INTENSITY).to(device)
        return AlignerInputs(pixels, Transcript.from_texts(texts, self.alphabet, fractions))

    def forward(self, inputs: AlignerInputs, emission_scale: float) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities and the soft alignment, both (N, frames, L)."""
        latents, _ = PatchAutoencoder().encode(inputs.pixels)
        log_probs = self.network.compute_log_probs(latents, inputs.transcript)
        scores = emission_scale * log_probs + self._compute_prior(inputs)
        return log_probs, aligner.align_frames(scores, inputs.transcript)

    def _compute_prior(self, inputs: AlignerInputs) -> Tensor:
        pixels, transcript = inputs.pixels[:, 0], inputs.transcript
        # Vertical edges, unlike ink, ignore what is left of a printed rule.
        edges = pixels.diff(dim=2, prepend=pixels[..., :1]).abs().sum(dim=1, keepdim=True)
        edges = F.avg_pool1d(edges, 3 * _FRAME_WIDTH, _FRAME_WIDTH, _FRAME_WIDTH)[:, 0]
        line_means = edges.mean(dim=1) / transcript.width_fractions + 1e-6
        blankness = (-edges / (_BLANK_EDGE_FRACTION * line_means[:, None])).exp()[..., None]
        is_space = transcript.labels[:, None] == SPECIAL_TOKEN_COUNT + self.alphabet.index(" ")
        penalties = torch.where(
            is_space, _INKED_SPACE_PENALTY * (1 - blankness), _BLANK_LETTER_PENALTY * blankness
        )
        return transcript.compute_position_prior(edges.shape[1], _POSITION_STD).mT - penalties

    @torch.no_grad()
    def predict_centers(self, image: Image, text: str) -> Array:
        """Return each character's centre, as a fraction of the image's width."""
        inputs = self.prepare_inputs([image], [text], next(self.parameters()).device)
        _, alignment = self.eval()(inputs, _EMISSION_SCALE)
        return aligner.compute_centers(alignment, inputs.transcript)[0].cpu().numpy()


class AlignmentPhase(Phase):
    name = "alignment"

    def __init__(self, model: LineAligner) -> None:
        self.model, self.step_count, self.batch_size = model, model.step_count, _BATCH_SIZE
        self.optimizers = create_optimizers(model, _LEARNING_RATE, muon=True)

    def prepare_batch(self, batch: Batch) -> AlignerInputs:
        return self.model.prepare_inputs(batch.images, batch.texts, torch.device("cpu"))

    def train_step(self, inputs: AlignerInputs, context: StepContext) -> dict[str, Tensor]:
        progress = context.step / self.step_count
        set_learning_rate(self.optimizers, _LEARNING_RATE * get_trapezoid_lr_scale(progress))
        emission_scale = min(1, 2.4 * progress) * _EMISSION_SCALE
        loss = aligner.compute_alignment_loss(*self.model.train()(inputs, emission_scale))
        context.update_parameters(loss, self.optimizers, max_grad_norm=None)
        return {self.name: loss}


def align_lines(sampler: BatchSampler, alphabet: str, device_context: DeviceContext) -> Array:
    """Train an aligner on the lines of `sampler`. Return all their centres, concatenated.

    The seed is fixed, so that every method and training seed gets the same spans.
    """
    context = replace(device_context, precision="fp32", distributed=DistributedContext())
    with fork_rng(0), context.disable_autocast_and_tf32(), TemporaryDirectory() as directory:
        model = LineAligner(alphabet, len(sampler.texts)).to(context.device)
        config = TrainingConfig(model.step_count, mixed_precision=False, compile=False)
        trainer = Trainer(model, Path(directory, "state.pt"))
        trainer.run(sampler, context, 0, config, label="Training the line aligner")
        lines = enumerate(show_progress(sampler.texts, "Aligning", unit="line"))
        return np.concatenate(
            [model.predict_centers(sampler.load_sample(index).image, text) for index, text in lines]
        )
