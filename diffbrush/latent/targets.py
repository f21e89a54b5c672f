"""The training targets of a batch: latents, labels and prior character positions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from diffbrush.core.ctc import compute_ctc_loss
from diffbrush.core.glyphs import render_text
from diffbrush.core.random import CounterRng
from diffbrush.core.tokens import pad_rows

START, END, PADDING = range(3)
SPECIAL_TOKEN_COUNT = 3


@dataclass(frozen=True)
class Transcript:
    """Tokenised texts. The first three fields are (N, L), where L includes the END token."""

    labels: Tensor
    centers: Tensor
    """Each character's centre, rendered or aligned, as a fraction of the padded width."""
    word_indices: Tensor
    """The index of each character's word; -1 for spaces, END and padding."""
    word_locations: Tensor
    """(2, T): the line index and the word index of each of the batch's T words."""
    host_lengths: tuple[int, ...]
    """`lengths`, which `ctc_loss` reads on the host."""
    host_width_fractions: tuple[float, ...]

    @classmethod
    def from_texts(
        cls, texts: Sequence[str], alphabet: str, width_fractions: Tensor, length: int = 0
    ) -> Self:
        """Tokenise `texts`, and pad them to at least `length` characters before END."""
        labels, centers, word_indices = [], [], []
        for text in texts:
            labels.append([*(SPECIAL_TOKEN_COUNT + alphabet.index(char) for char in text), END])
            centers.append([*render_text(text)[1].tolist(), 1.0])
            words = enumerate(text.split(" "))
            word_indices.append([index for n, word in words for index in [n] * len(word) + [-1]])

        locations = [
            (line_index, word_index)
            for line_index, row in enumerate(word_indices)
            for word_index in sorted(set(row) - {-1})
        ]
        device = width_fractions.device
        return cls(
            pad_rows(labels, PADDING, length + 1).to(device),
            pad_rows(centers, 1.0, length + 1).to(device) * width_fractions[:, None],
            pad_rows(word_indices, -1, length + 1).to(device),
            torch.tensor(locations, dtype=torch.int64, device=device).view(-1, 2).T,
            tuple(map(len, texts)),
            tuple(width_fractions.tolist()),
        )

    def with_centers(self, centers: Tensor) -> Self:
        """Replace the prior with aligned `centers` (N, any length), as fractions of each line."""
        centers = F.pad(centers, (0, self.labels.shape[1] - centers.shape[1]))
        centers = centers * self.width_fractions[:, None]
        return replace(self, centers=centers.where(self.valid_mask, self.centers))

    @property
    def valid_mask(self) -> Tensor:
        return self.labels >= SPECIAL_TOKEN_COUNT

    @property
    def lengths(self) -> Tensor:
        return self.valid_mask.sum(dim=1)

    @property
    def width_fractions(self) -> Tensor:
        """(N,): each line's width, as a fraction of the padded width."""
        return self.centers[:, -1]

    def compute_position_prior(self, columns: int, std: float) -> Tensor:
        """Return Gaussian logits (N, L, columns) around `centers`. `std` is in character widths."""
        positions = (torch.arange(columns, device=self.centers.device) + 0.5) / columns
        mean_advance = (self.width_fractions / self.lengths)[:, None, None]
        return -(((positions - self.centers[..., None]) / (std * mean_advance)) ** 2) / 2

    def compute_ctc_loss(self, logits: Tensor) -> Tensor:
        return compute_ctc_loss(logits, self.labels, self.host_lengths, blank=START)


@dataclass(frozen=True)
class Targets:
    """A batch's real lines, on the model's device."""

    latents: Tensor
    """(N, C, H, W)"""
    aspect_ratios: Tensor
    """(N,): width / height, before a line is shrunk to fit."""
    transcript: Transcript
    rng: CounterRng


@dataclass(frozen=True)
class EncodedLines:
    """The inputs from which a step samples its `Targets`."""

    texts: Sequence[str]
    mean: Tensor
    """(N, C, H, W), of the latents."""
    std: Tensor
    aspect_ratios: Tensor
    transcript: Transcript
    seeds: Tensor

    @property
    def padded_length(self) -> int:
        """The character count to which the texts are padded."""
        return self.transcript.labels.shape[1] - 1

    def sample_targets(self) -> Targets:
        rng = CounterRng(self.seeds)
        latents = self.mean.float() + self.std.float() * rng.sample_normal(*self.std.shape[1:])
        return Targets(latents, self.aspect_ratios, self.transcript, rng)


def repeat_texts(texts: Sequence[str], counts: Tensor) -> list[str]:
    return [" ".join([text] * count) for text, count in zip(texts, counts.tolist(), strict=True)]
