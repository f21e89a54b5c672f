"""The word recogniser of the protocol `constant`: AttentionHTR."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from bench.data.samples import clean_text
from bench.evaluation.config import WordRecogniserConfig
from diffbrush.core.compilation import round_up_to_bucket
from diffbrush.core.contracts import Batch, DataSummary, Phase, StepContext
from diffbrush.core.optimizers import create_optimizers, get_trapezoid_lr_scale, set_learning_rate
from metrics.networks.attention_htr import END, FIRST_SYMBOL, HEIGHT, START, WIDTH, AttentionHTR
from metrics.networks.batching import copy_to_device

_LENGTH_BUCKET_SIZE = 16
_MIN_DECODING_STEPS = 25
_MAX_GRAD_NORM = 5.0
_MUON_LEARNING_RATE = 1e-2


class WordRecogniser(nn.Module):
    height = HEIGHT

    def __init__(self, config: WordRecogniserConfig, data_summary: DataSummary) -> None:
        super().__init__()
        self.config, self.alphabet = config, data_summary.alphabet
        self.decoding_steps = max(_MIN_DECODING_STEPS, data_summary.characters)
        symbol_count = FIRST_SYMBOL + len(self.alphabet)
        self.network = AttentionHTR(config.channels, config.blocks, config.hidden, symbol_count)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def build_phases(self) -> list[Phase]:
        return [AttentionDecoderPhase(self)]

    def build_batch(self, images: Sequence[Image.Image]) -> Tensor:
        """Return the images stretched to (N, 1, `HEIGHT`, `WIDTH`) uint8 pixels, on the CPU."""
        resized = (image.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC) for image in images)
        return torch.from_numpy(np.stack([np.asarray(image) for image in resized]))[:, None]

    def encode_texts(self, texts: Sequence[str], length: int) -> Tensor:
        """Return (N, `length`) labels: each text, then `END`, then `START` as padding."""
        labels = np.full((len(texts), length), START, np.int64)
        for row, text in zip(labels, texts, strict=True):
            symbols = [FIRST_SYMBOL + self.alphabet.index(character) for character in text]
            row[: len(text) + 1] = [*symbols, END]
        return torch.from_numpy(labels)

    def decode_labels(self, labels: Sequence[int]) -> str:
        """Return the text before the first special symbol."""
        symbols = takewhile(lambda label: label >= FIRST_SYMBOL, labels)
        return clean_text("".join(self.alphabet[label - FIRST_SYMBOL] for label in symbols))

    @torch.inference_mode()
    def predict(self, images: Sequence[Image.Image]) -> list[str]:
        pixels = copy_to_device(self.build_batch(images), next(self.parameters()).device)
        logits = self.network.eval()(_normalize_pixels(pixels), self.decoding_steps)
        return [self.decode_labels(labels) for labels in logits.argmax(dim=2).tolist()]


def _normalize_pixels(pixels: Tensor) -> Tensor:
    return pixels / 127.5 - 1


class AttentionDecoderPhase(Phase):
    name = "spelling"  # It seeds the data order, so it never changes.
    allows_cuda_graphs = True

    def __init__(self, recogniser: WordRecogniser) -> None:
        self.recogniser, config = recogniser, recogniser.config
        self.step_count, self.batch_size = config.steps, config.batch_size
        self.optimizers = (
            create_optimizers(recogniser, _MUON_LEARNING_RATE, muon=True)
            if config.muon
            else [torch.optim.Adadelta(recogniser.parameters(), lr=1, rho=0.95, eps=1e-8)]
        )

    def prepare_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the pixels and the labels."""
        recogniser, length = self.recogniser, 1 + max(map(len, batch.texts))
        if batch.use_buckets:
            length = round_up_to_bucket(length, _LENGTH_BUCKET_SIZE)
        return recogniser.build_batch(batch.images), recogniser.encode_texts(batch.texts, length)

    def train_step(self, inputs: tuple[Tensor, Tensor], context: StepContext) -> dict[str, Tensor]:
        recogniser = self.recogniser.train()
        if recogniser.config.muon:
            lr_scale = get_trapezoid_lr_scale(context.step / self.step_count)
            set_learning_rate(self.optimizers, _MUON_LEARNING_RATE * lr_scale)
        (pixels, labels), network = inputs, recogniser.network
        with context.autocast():
            frames = context.compile(network.extract_frames)(_normalize_pixels(pixels))
            frames = network.contextualize_frames(frames)
            logits = context.compile(network.decode_frames)(frames, labels.shape[1], labels)
        loss = F.cross_entropy(logits.mT, labels, ignore_index=START)
        context.update_parameters(loss, self.optimizers, _MAX_GRAD_NORM)
        return {"cross_entropy": loss}
