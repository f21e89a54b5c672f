"""Encoding a line's text in windows, for a text encoder that was trained only on short spans."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import torch

from diffbrush.core.batching import concat_padded, make_length_mask
from diffbrush.latent.denoiser import Condition


def find_window_starts(text: str, max_length: int) -> list[int]:
    """Return indices that are at most `max_length` apart, each at a word's start if possible."""
    starts = [0]
    while (end := starts[-1] + max_length) < len(text):
        starts.append(text.rfind(" ", starts[-1], end) + 1 or end)
    return starts


def encode_in_windows(
    encode: Callable[[Sequence[str], list[int]], Condition],
    texts: Sequence[str],
    max_length: int | None,
) -> Condition:
    """Return a condition with one token per character, from windows of `max_length` characters.

    `encode` takes the windows, and the index of each one's text. If `max_length` is None, each
    text is one window.
    """
    if max_length is None:
        return encode(texts, list(range(len(texts))))
    starts = [find_window_starts(text, max_length) for text in texts]
    locations = [(index, start) for index, row in enumerate(starts) for start in row]
    # A window overlaps the next one's first word, which gives its last space a context.
    windows = [texts[index][start : start + max_length] for index, start in locations]
    condition = encode(windows, [index for index, _ in locations])

    first_rows = [0, *accumulate(map(len, starts[:-1]))]
    lines = []
    for text, text_starts, first_row in zip(texts, starts, first_rows, strict=True):
        bounds = enumerate(pairwise([*text_starts, len(text)]), first_row)
        parts = [condition.tokens[row, : end - start] for row, (start, end) in bounds]
        lines.append(torch.cat(parts)[None])
    tokens = concat_padded(lines)
    lengths = torch.tensor([len(text) for text in texts], device=tokens.device)
    valid_mask = make_length_mask(lengths, tokens.shape[1])
    return replace(condition.select_samples(first_rows), tokens=tokens, valid_mask=valid_mask)
