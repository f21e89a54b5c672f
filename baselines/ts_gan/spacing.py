"""Spaced text, which has one label per frame: predicted by `Spacer`, or found by alignment."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.gan.layers import GroupNorm
from baselines.tokenizer import BLANK, TokenBatch

_MIN_MARGIN_FRAMES = 3
_MAX_DURATION = 64  # Frames per character or gap. An untrained spacer's output is unbounded.


class Spacer(nn.Module):
    """Attribute names and the indices in `cnn` match the released checkpoint."""

    def __init__(self, class_count: int, style_channels: int) -> None:
        super().__init__()
        self.class_count, self.cnn = class_count, nn.Sequential()
        in_channels = class_count + style_channels
        for layer in range(3):
            width = style_channels >> layer
            self.cnn.extend([nn.Conv1d(in_channels, width, 3, padding=1), GroupNorm(width)])
            self.cnn.extend([nn.Dropout1d(0.1), nn.ReLU()] if layer < 2 else [nn.ReLU()])
            in_channels = width
        self.cnn.append(nn.Conv1d(in_channels, 2, 1))
        self.mean = nn.Parameter(torch.tensor([2.0, 0.0]))
        self.std = nn.Parameter(torch.tensor([1.5, 0.5]))

    def forward(self, labels: Tensor, styles: Tensor) -> Tensor:
        """Return durations (N, L, 2) in frames: the gap before a character, then its width."""
        features = concat_labels_and_style(labels, self.class_count, styles)
        return self.cnn(features).mT.float() * self.std + self.mean


def concat_labels_and_style(labels: Tensor, class_count: int, styles: Tensor) -> Tensor:
    """Return (N, class_count + C, L) from `labels` (N, L), one-hot encoded, and `styles` (N, C)."""
    repeated_styles = styles[..., None].expand(-1, -1, labels.shape[1])
    return torch.cat([F.one_hot(labels, class_count).mT.to(styles), repeated_styles], dim=1)


def expand_to_frames(text: TokenBatch, durations: Tensor, frame_count: int | None = None) -> Tensor:
    """Return labels (N, frame_count) for `durations` (N, L, 2), cropped or padded with BLANK.

    The default `frame_count` leaves a margin on the right, and synchronises the device.
    """
    durations = (durations.clamp(0, _MAX_DURATION) * text.valid_mask[..., None]).flatten(1)
    ends = durations.round().long().cumsum(dim=1)
    if frame_count is None:
        margins = durations.amax(dim=1).ceil().long().clamp(min=_MIN_MARGIN_FRAMES)
        frame_count = int((ends[:, -1] + margins).max())
    frames = torch.arange(frame_count, device=ends.device).repeat(len(ends), 1)
    return _interleave_blanks(text.labels).gather(1, torch.searchsorted(ends, frames, right=True))


def _interleave_blanks(labels: Tensor) -> Tensor:
    """Return the CTC states (N, 2L + 1) of `labels` (N, L)."""
    states = labels.new_full((len(labels), 2 * labels.shape[1] + 1), BLANK)
    states[:, 1::2] = labels
    return states


def align_text(
    log_probs: Tensor, text: TokenBatch, frame_counts: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return the Viterbi CTC alignment of `text`: labels (N, frames) and durations (N, L, 2).

    `log_probs` are (N, frames, classes). Each line needs at least two frames per character.
    The recursion runs on the host: on a GPU it would launch several kernels per frame.
    """
    batch_size, max_frames, _ = log_probs.shape
    states = _interleave_blanks(text.labels.cpu())
    emissions = log_probs.cpu().gather(2, states[:, None].expand(-1, max_frames, -1)).numpy()
    skip_penalty = np.where(states != states.roll(2, dims=1), 0, -np.inf)

    # Two leading padding states make the transitions (stay, advance, skip) plain slices.
    scores = np.full((max_frames, batch_size, 2 + states.shape[1]), -np.inf)
    scores[0, :, 2:4] = emissions[:, 0, :2]
    backpointers = np.zeros((max_frames, *states.shape), int)
    for frame in range(1, max_frames):
        previous = scores[frame - 1]
        candidates = np.stack([previous[:, 2:], previous[:, 1:-1], previous[:, :-2] + skip_penalty])
        backpointers[frame] = candidates.argmax(axis=0)
        scores[frame, :, 2:] = candidates.max(axis=0) + emissions[:, frame]

    lines, ends = np.arange(batch_size), np.array(frame_counts)
    last_blank = 2 * np.array(text.host_lengths)
    final_scores = scores[ends - 1, lines, 2:]
    state = last_blank - (final_scores[lines, last_blank - 1] > final_scores[lines, last_blank])
    path = np.empty((batch_size, max_frames), np.int64)
    for frame in reversed(range(max_frames)):
        path[:, frame] = np.where(frame < ends, state, last_blank)
        state = state - backpointers[frame, lines, state] * (frame < ends)

    counts = np.stack([np.bincount(row, minlength=states.shape[1]) for row in path])
    durations = torch.from_numpy(counts)[:, :-1].unflatten(1, (-1, 2))
    return states.gather(1, torch.from_numpy(path)).to(log_probs.device), durations.to(log_probs)
