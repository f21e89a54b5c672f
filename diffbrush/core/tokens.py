"""Glyph tokens, style tokens and their fusion, shared by DiffBrush and One-DM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from diffbrush.core.embeddings import add_position_embeddings, embed_grid_positions
from diffbrush.core.encoders import ConditionerConfig, build_resnet
from diffbrush.core.glyphs import get_glyph

# An alphabet up to this size is encoded in full at every step, so that the glyph encoder's batch
# norm statistics are the same at every step, and the same as when sampling.
_MAX_FULL_ALPHABET_SIZE = 256


def is_encoded_in_full(alphabet: str) -> bool:
    return len(alphabet) <= _MAX_FULL_ALPHABET_SIZE


def pad_rows(rows: Sequence[Sequence[float]], value: float, length: int = 0) -> Tensor:
    """Pad `rows` with `value` to one length, at least `length`. Python's types set the dtype."""
    length = max(length, *map(len, rows))
    return torch.tensor([[*row, *[value] * (length - len(row))] for row in rows])


@dataclass(frozen=True)
class GlyphBatch:
    glyphs: Tensor
    """(K, 1, 16, 16), one per distinct character."""
    indices: Tensor
    """(N, L), into `glyphs`."""
    valid_mask: Tensor
    """(N, L), false on padding."""

    @classmethod
    def from_texts(
        cls, texts: Sequence[str], device: torch.device, alphabet: str = "", length: int = 0
    ) -> Self:
        """Look up the glyphs of `texts`, and pad them to at least `length` characters.

        A small `alphabet` is included in `glyphs` in full.
        """
        included = alphabet if is_encoded_in_full(alphabet) else ""
        characters = sorted(set(included).union(*texts))
        index_of = {character: index for index, character in enumerate(characters)}
        rows = [[index_of[character] for character in text] for text in texts]
        indices = pad_rows(rows, -1, length).to(device)
        glyphs = torch.from_numpy(np.stack([get_glyph(character) for character in characters]))
        return cls(glyphs[:, None].to(device), indices.clamp(min=0), indices >= 0)


class GlyphEncoder(nn.Sequential):
    """A ResNet that encodes each glyph independently."""

    def __init__(self, config: ConditionerConfig) -> None:
        super().__init__(*build_resnet(config, [*config.stage_widths, config.channels]))

    def encode_glyphs(self, content: GlyphBatch) -> Tensor:
        """Return tokens (N, L, C), with position embeddings."""
        features = self(content.glyphs).mean(dim=(2, 3))
        tokens = nn.functional.embedding(content.indices, features.float())
        return add_position_embeddings(tokens.shape[2] ** 0.5 * tokens)


def to_grid_tokens(features: Tensor, height: int, valid_widths: Tensor) -> tuple[Tensor, Tensor]:
    """Return tokens (N, rows, columns, C) and their valid mask for features (N, C, rows, columns).

    `height` and `valid_widths` (N,) are those of the CNN's input, in pixels.
    """
    _, channels, rows, columns = features.shape
    column_starts = torch.arange(columns, device=features.device) * (height // rows)
    valid_mask = (column_starts < valid_widths[:, None])[:, None].expand(-1, rows, -1)
    # The released weights were trained with a scale of 16 here, but sqrt(C) for glyph tokens.
    tokens = 16 * features.permute(0, 2, 3, 1)
    return tokens + embed_grid_positions(rows, columns, channels, features.device), valid_mask


def attend_to_style(
    decoder: nn.Module, tokens: Tensor, token_mask: Tensor, style: Tensor, style_mask: Tensor
) -> Tensor:
    """Decode `tokens` (N, L, C) against `style` (N, S, C). The masks are false on padding."""
    return decoder(
        tokens, style, tgt_key_padding_mask=~token_mask, memory_key_padding_mask=~style_mask
    )
