"""Matching references with a training writer. This adaptation is not in the paper.

The model generates a few images for each training writer, and its own U-Net extracts features from
those and from the references. So it needs no dataset, transcription or evaluation network.
"""

import math
import random
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional as F

from baselines.word_diffusion.model import WordDiffusionModel
from baselines.wordstylist.config import WordStylistConfig
from diffbrush.core.attention import AttentionContext
from diffbrush.core.diffusion import TIMESTEPS
from diffbrush.core.random import PerSampleGenerator

INDEX_VERSION = 1
"""Increment after any change to the result of `WriterFeatures.sample_writer`."""

_CHARACTERS_PER_HEIGHT = 1.75  # The released model fits 7 letters on 64x256.
_FEATURE_TIMESTEP = 50
_MIN_INK_FRACTION = 0.05  # of the darkest column's squared distance from the background
_SHRINKAGE = 0.1
_SENTENCE = "a writer holds the pen and forms each letter in quite his own way"


def sample_texts(alphabet: str, max_length: int, count: int) -> list[str]:
    """Return fixed texts of half to all of `max_length`, in English if `alphabet` has it."""
    rng, characters = random.Random(0), [c for c in _SENTENCE if c in alphabet]
    if len(characters) < len(_SENTENCE) / 2:
        characters = rng.sample(alphabet, len(alphabet))
    texts = []
    for _ in range(count):
        start, length = rng.randrange(len(characters)), rng.randint(-(-max_length // 2), max_length)
        texts.append("".join(characters[(start + i) % len(characters)] for i in range(length)))
    return texts


class WriterFeatures:
    """The U-Net encoder's activations under the null condition, pooled over the inked columns."""

    def __init__(self, model: WordDiffusionModel) -> None:
        self._model = model
        white = torch.ones(1, 1, model.height, model.width, device=model.device)
        self._background = model.autoencoder.encode(white)[0]

    def encode_image(self, image: Image) -> Tensor:
        """Return features (F,), on the CPU."""
        pixels, _ = self._model.prepare_references([image], self._model.width)
        return self._encode_latents(self._model.autoencoder.encode(pixels)[0])[0]

    def sample_writer(self, embedding: Tensor, config: WordStylistConfig) -> Tensor:
        """Return the features (index_samples, F) of images generated from a writer's `embedding`.

        All writers get the same texts and noise, so that their features differ only by style.
        """
        model, count = self._model, config.index_samples
        # The longest training text is an outlier, which the canvas would squeeze.
        aspect = model.width / model.height if model.span_width else model.data.aspect
        max_length = min(model.data.characters, math.ceil(_CHARACTERS_PER_HEIGHT * aspect))
        texts = sample_texts(model.data.alphabet, max_length, count)
        condition = model.build_condition(texts, embedding.expand(count, -1))
        context = model.generator.build_context(
            condition, model.generator.predict_layout(condition)
        )
        noise = PerSampleGenerator(range(count), model.device).sample_normal(*model.latent_shape)
        t = torch.full((count,), TIMESTEPS - 1, device=model.device)
        denoiser = partial(model.generator, context=context)
        latents, _ = model.diffusion.sample_ddim(denoiser, noise, t, config.index_steps)
        return self._encode_latents(latents)

    def _encode_latents(self, latents: Tensor) -> Tensor:
        model, count = self._model, len(latents)
        ink = (latents.float() - self._background).square().sum(dim=(1, 2), keepdim=True)
        is_inked = ink >= _MIN_INK_FRACTION * ink.amax(dim=3, keepdim=True)
        t = torch.full((count,), _FEATURE_TIMESTEP, device=model.device)
        tokens = torch.zeros(count, 1, model.config.conditioner.channels, device=model.device)
        context = AttentionContext(tokens, tokens.new_zeros(count, 1, 1, 1))
        scaled = model.diffusion.add_noise(latents, torch.zeros_like(latents), t)
        statistics = []
        for features in model.generator.run_encoder(scaled, t, context)[1]:
            weights = F.adaptive_avg_pool2d(is_inked.float(), (1, features.shape[3]))
            weights = weights / (weights.sum(dim=3, keepdim=True) * features.shape[2])
            mean = (weights * features).sum(dim=(2, 3), keepdim=True)
            std = (weights * (features - mean).square()).sum(dim=(2, 3)).sqrt()
            statistics += [mean.flatten(1), std]
        return torch.cat(statistics, dim=1).cpu()


@dataclass(frozen=True)
class WriterIndex:
    """A linear discriminant classifier: it finds the nearest mean by Mahalanobis distance."""

    weights: Tensor
    """(writers, F), in float64."""
    biases: Tensor

    @classmethod
    def from_samples(cls, samples: Tensor) -> Self:
        """`samples` are (writers, samples, F). Features that vary with the text count less."""
        means = samples.double().mean(dim=1)
        residuals = (samples - means[:, None]).flatten(0, 1)
        covariance = residuals.T @ residuals / len(residuals)
        # Shrinkage towards the diagonal makes it invertible with fewer samples than features.
        diagonal = covariance.diagonal().clamp(min=1e-12).diag()
        weights = torch.linalg.solve(covariance.lerp(diagonal, _SHRINKAGE), means.T).T
        return cls(weights, -(weights * means).sum(dim=1) / 2)

    def find_nearest(self, features: Tensor) -> int:
        return int((self.weights @ features.double() + self.biases).argmax())
