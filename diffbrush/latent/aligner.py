"""Frame-level recognisers on latents: a forced aligner and a CTC recogniser. Not in the papers."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core.batching import make_length_mask
from diffbrush.latent.regions import CompileFunction, run_eagerly
from diffbrush.latent.targets import SPECIAL_TOKEN_COUNT, Transcript

_FRAMES_PER_COLUMN = 2  # A narrow letter covers less than one latent column.
_EMISSION_SCALE = 0.3  # Below 1, since neighbouring frames are correlated.
_LOG_ZERO = -100.0


def build_latent_encoder(latent_channels: int, channels: int) -> nn.Sequential:
    """Return a CNN from (N, latent_channels, H, W) to (N, channels, H / 4, W)."""
    encoder = nn.Sequential()
    for in_channels, row_stride in ((latent_channels, 2), (channels, 1), (channels, 2)):
        conv = nn.Conv2d(in_channels, channels, 3, (row_stride, 1), padding=1, bias=False)
        encoder.extend([conv, nn.BatchNorm2d(channels), nn.ReLU()])
    return encoder


def pool_to_two_rows(features: Tensor) -> Tensor:
    """Average the upper and the lower half of (N, C, H, W). For odd H, both have the middle row."""
    height, width = features.shape[2:]
    if height > 1 and height % 2:  # MPS pools only between sizes that divide each other.
        halves = features[:, :, : height // 2 + 1], features[:, :, height // 2 :]
        features = torch.cat(halves, dim=2).contiguous(memory_format=torch.channels_last)
    return F.adaptive_avg_pool2d(features, (2, width))


class FrameClassifier(nn.Module):
    """A CNN with a receptive field of about two characters."""

    def __init__(self, latent_channels: int, channels: int, alphabet_size: int) -> None:
        super().__init__()
        self.encoder = build_latent_encoder(latent_channels, channels)
        self.classifier = nn.Sequential(
            nn.Conv1d(2 * channels, 2 * channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv1d(2 * channels, _FRAMES_PER_COLUMN * (SPECIAL_TOKEN_COUNT + alphabet_size), 1),
        )

    def forward(self, latents: Tensor) -> Tensor:
        """Map latents (N, C, H, W) to logits (N, frames, classes)."""
        features = self.encoder(latents.contiguous(memory_format=torch.channels_last))
        logits = self.classifier(pool_to_two_rows(features).flatten(1, 2)).mT.float()
        return logits.unflatten(2, (_FRAMES_PER_COLUMN, -1)).flatten(1, 2)


class CtcRecogniser(FrameClassifier):
    """The conventional content supervision, which DiffBrush's discriminators replace."""

    def compute_loss(
        self, latents: Tensor, transcript: Transcript, compile_region: CompileFunction = run_eagerly
    ) -> Tensor:
        return transcript.compute_ctc_loss(compile_region(self)(latents))


class Aligner(FrameClassifier):
    """A forced aligner: it locates each character of a known text, without position labels.

    It has no blank class, since CTC's spikes may fall anywhere in a letter, or beside it.
    """

    def compute_loss(
        self,
        latents: Tensor,
        transcript: Transcript,
        progress: float,
        compile_region: CompileFunction = run_eagerly,
    ) -> Tensor:
        """Cross-entropy to the model's soft alignment. At `progress=0`, that is the prior alone."""
        log_probs = compile_region(self.compute_log_probs)(latents, transcript)
        scores = _add_prior(log_probs, transcript, min(1, 1.2 * progress) * _EMISSION_SCALE)
        return compute_alignment_loss(log_probs, align_frames(scores, transcript))

    @torch.no_grad()
    def predict_centers(
        self, latents: Tensor, transcript: Transcript, compile_region: CompileFunction = run_eagerly
    ) -> Tensor:
        """Return the characters' centres (N, L), as fractions of each line's width."""
        log_probs = compile_region(self.compute_log_probs)(latents, transcript)
        scores = _add_prior(log_probs, transcript, _EMISSION_SCALE)
        return compute_centers(align_frames(scores, transcript), transcript)

    def compute_log_probs(self, latents: Tensor, transcript: Transcript) -> Tensor:
        """Return (N, frames, L). Normalising over the text removes the letter frequency bias."""
        logits = self(latents)
        logits = logits.gather(2, transcript.labels[:, None].expand(-1, logits.shape[1], -1))
        return logits.masked_fill(~transcript.valid_mask[:, None], _LOG_ZERO).log_softmax(dim=2)


def _add_prior(log_probs: Tensor, transcript: Transcript, emission_scale: float) -> Tensor:
    prior = transcript.compute_position_prior(log_probs.shape[1], std=1).mT
    return emission_scale * log_probs + prior


def compute_alignment_loss(log_probs: Tensor, alignment: Tensor) -> Tensor:
    """Return the mean cross-entropy of a frame to its soft `alignment`."""
    return (-(alignment * log_probs).sum(dim=(1, 2)) / alignment.sum(dim=(1, 2))).mean()


def compute_centers(alignment: Tensor, transcript: Transcript) -> Tensor:
    """Return the characters' centres (N, L), without END, as fractions of each line's width."""
    alignment, frame_count = alignment[..., :-1], alignment.shape[1]
    positions = (torch.arange(frame_count, device=alignment.device)[:, None] + 0.5) / frame_count
    centers = (alignment * positions).sum(dim=1) / alignment.sum(dim=1).clamp(min=1e-6)
    return centers / transcript.width_fractions[:, None]


def align_frames(scores: Tensor, transcript: Transcript) -> Tensor:
    """Return the soft alignment for `scores` (N, frames, L). It is 0 in the padding's frames."""
    max_frames = scores.shape[1]
    frame_counts = (transcript.width_fractions * max_frames).ceil().clamp(min=transcript.lengths)
    # `ctc_loss` needs the same counts on the host. Copying them there would synchronise a GPU.
    host_counts = np.ceil(np.array(transcript.host_width_fractions, np.float32) * max_frames)
    host_counts = host_counts.clip(transcript.host_lengths, max_frames).astype(int)
    occupancy = compute_occupancy(scores, tuple(host_counts.tolist()), transcript.host_lengths)
    return occupancy * make_length_mask(frame_counts, max_frames)[..., None]


def compute_occupancy(
    scores: Tensor, frame_counts: tuple[int, ...], lengths: tuple[int, ...]
) -> Tensor:
    """Return each frame's posterior over the characters, under monotonic alignments.

    `scores` and the result are (N, frames, L). This is the forward-backward algorithm, computed
    as the gradient of CTC with a distinct label for each character position. The values
    past a line's `frame_counts` are meaningless.
    """
    batch_size, _, max_length = scores.shape
    labels = torch.arange(1, max_length + 1, device=scores.device).expand(batch_size, -1)
    ctc_loss = nn.CTCLoss(reduction="sum", zero_infinity=True)
    with torch.enable_grad():
        scores = F.pad(scores.detach(), (1, 0), value=_LOG_ZERO).requires_grad_()
        loss = ctc_loss(scores.transpose(0, 1), labels, frame_counts, lengths)
        (gradient,) = torch.autograd.grad(loss, scores)
    # torch's gradient includes that of a log-softmax, which it assumes to have produced `scores`.
    return (scores.detach().exp() - gradient)[..., 1:].clamp(min=0)
