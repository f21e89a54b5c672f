"""The base class of the latent diffusion models that take their style as a single vector."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.word_diffusion.config import WordDiffusionConfig
from diffbrush.core import image_ops
from diffbrush.core.batching import map_in_groups
from diffbrush.core.contracts import Request
from diffbrush.latent.denoiser import Condition
from diffbrush.latent.model import LatentDiffusionModel, References
from diffbrush.latent.text_windows import encode_in_windows

_SHRINK_STEP = 20  # pixels of width, as in DiffusionPen's loader
_MAX_CACHED_REFERENCES = 16_384


@dataclass(frozen=True)
class TextInputs:
    labels: Tensor
    """(N, T): the text encoder's input, in which 0 is padding."""
    valid_mask: Tensor
    """(N, L): the tokens that the U-Net attends to."""


class VectorConditioner(nn.Module):
    """Combines a subclass's text tokens with a style vector."""

    def __init__(self, config: WordDiffusionConfig) -> None:
        super().__init__()
        self.style_channels, self.has_residual = 4 * config.unet.channels, config.text_residual
        channels = config.conditioner.channels
        self.layout_style = nn.Linear(self.style_channels, channels) if config.layout else None

    def encode_text(self, text: TextInputs) -> Tensor:
        """Return tokens (N, T, C). With a layout, token i belongs to character i."""
        raise NotImplementedError

    def forward(self, text: TextInputs, style: Tensor) -> Condition:
        tokens = self.encode_text(text)
        # A negative amount crops.
        tokens = F.pad(tokens, (0, 0, 0, text.valid_mask.shape[1] - tokens.shape[1]))
        pooled = self.layout_style(style) if self.layout_style else None
        return Condition(tokens, text.valid_mask, pooled_style=pooled, time_vector=style)


@dataclass
class StyleExtractor:
    """Computes style vectors from references, for fixed weights. Each image is encoded once."""

    encode_reference: Callable[[Image], Tensor]
    """Returns one image's features (F,)."""
    select_style: Callable[[Tensor], Tensor]
    """Maps the mean features of a reference set to its style vector."""
    _features: dict[object, Tensor] = field(default_factory=dict, init=False)

    def compute_style(self, references: Sequence[Image]) -> Tensor:
        features = torch.stack([self._get_features(image) for image in references])
        return self.select_style(features.mean(dim=0))

    def _get_features(self, image: Image) -> Tensor:
        key = image.size, hashlib.sha256(image.tobytes()).digest()
        if key not in self._features:
            if len(self._features) >= _MAX_CACHED_REFERENCES:
                del self._features[next(iter(self._features))]
            self._features[key] = self.encode_reference(image)
        return self._features[key]


class WordDiffusionModel(LatentDiffusionModel):
    config: WordDiffusionConfig
    style_extractor: StyleExtractor | None = None
    """Set once the weights are final. Until then, each call of `generate` builds its own."""

    def build_style_extractor(self) -> StyleExtractor:
        raise NotImplementedError

    def get_padded_length(self, text: str) -> int:
        """Return the token count of `text`, which is the same for all training texts."""
        raise NotImplementedError

    def tokenize_texts(self, texts: Sequence[str], length: int) -> Tensor:
        """Return labels (N, `length`), on the CPU."""
        raise NotImplementedError

    def prepare_texts(self, texts: Sequence[str], layout_length: int = 0) -> TextInputs:
        """Tokenise `texts`. With a layout, the mask has at least `layout_length` columns."""
        padded_lengths = list(map(self.get_padded_length, texts))
        labels = self.tokenize_texts(texts, max(padded_lengths))
        # Without a layout, the U-Net attends to the padding too, as in the authors' code.
        lengths = list(map(len, texts)) if self.config.layout else padded_lengths
        column_count = max(*lengths, layout_length if self.config.layout else 0)
        return TextInputs(labels, torch.arange(column_count) < torch.tensor(lengths)[:, None])

    def fit_to_canvas(self, images: Sequence[Image], width: int) -> tuple[Tensor, Tensor]:
        if self.config.canvas == "left":
            return super().fit_to_canvas(images, width)
        sizes = [self._compute_centered_size(image, width) for image in images]
        pixels = image_ops.to_centered_batch(images, sizes, self.height, width)
        return pixels, torch.tensor([columns for columns, _ in sizes])

    def _compute_centered_size(self, image: Image, max_width: int) -> tuple[int, int]:
        width = image_ops.get_scaled_width(image, self.height)
        if width <= max_width or self.config.canvas == "center-squeeze":
            return min(width, max_width), self.height
        fitted = width - _SHRINK_STEP * math.ceil((width - max_width) / _SHRINK_STEP)
        return fitted, max(1, round(self.height * fitted / width))

    def pad_references(self, images: Sequence[Image], width: int | None = None) -> References:
        """Fit references to a canvas like training images. It is `width` wide, if that is given."""
        config = self.config
        cropped = [image_ops.crop_to_width(i, self.height, config.reference_width) for i in images]
        width = width or min(self.width, config.reference_width)
        pixels, valid_widths = self.fit_to_canvas(cropped, width)
        return image_ops.normalize_ink(pixels, config.even_tone), valid_widths

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Image]:
        """Generate each request's text in the style of its first `shots` references."""
        self.eval()
        extractor = self.style_extractor or self.build_style_extractor()

        def generate_group(group: Sequence[Request]) -> list[Image]:
            reference_sets = [request.references[: self.config.shots] for request in group]
            styles = torch.stack(list(map(extractor.compute_style, reference_sets)))
            intensities = torch.cat(list(map(self._measure_ink_intensity, reference_sets)))
            condition = encode_in_windows(
                lambda texts, indices: self.build_condition(texts, styles[indices]),
                [request.text for request in group],
                self.text_window,
            )
            return self.sample_images(condition, intensities, [request.seed for request in group])

        return map_in_groups(generate_group, requests, lambda r: self.get_padded_length(r.text))

    def build_condition(self, texts: Sequence[str], styles: Tensor) -> Condition:
        text = self.prepare_texts(texts)
        conditioner: Any = self.generator.mix_net
        inputs = TextInputs(text.labels.to(self.device), text.valid_mask.to(self.device))
        return conditioner(inputs, styles)

    def _measure_ink_intensity(self, references: Sequence[Image]) -> Tensor:
        pixels, _ = image_ops.to_padded_batch(references, self.height, self.width)
        return image_ops.measure_ink_intensity(pixels).mean(dim=0, keepdim=True).to(self.device)
