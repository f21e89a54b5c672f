"""The attention recogniser whose maps locate the words for D_word (section 3.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.latent.aligner import build_latent_encoder
from diffbrush.latent.regions import CompileFunction, run_eagerly
from diffbrush.latent.targets import PADDING, SPECIAL_TOKEN_COUNT, START, Transcript

_CHUNK_LENGTH = 16
"""Decoder steps per compiled region, so that its graph does not depend on the text length."""

DecoderState = tuple[Tensor, Tensor, Tensor]
"""The LSTM's hidden and cell states, and the attended features: each (N, C)."""


class AttentionRecogniser(nn.Module):
    """A CNN on latents, and an LSTM decoder that attends to one character per step."""

    def __init__(self, latent_channels: int, channels: int, alphabet_size: int) -> None:
        super().__init__()
        self.encoder = build_latent_encoder(latent_channels, channels)
        self.keys = nn.Linear(channels, channels)
        self.embedding = nn.Embedding(SPECIAL_TOKEN_COUNT + alphabet_size, channels)
        self.decoder = nn.LSTMCell(2 * channels, channels)
        self.classifier = nn.Linear(2 * channels, SPECIAL_TOKEN_COUNT + alphabet_size)

    def forward(
        self, latents: Tensor, transcript: Transcript, compile_region: CompileFunction = run_eagerly
    ) -> tuple[Tensor, Tensor]:
        """Return logits (N, L, classes) and attention (N, L, rows, columns), teacher-forced.

        `latents` may be several batches of lines with these texts, concatenated.
        """
        feature_map = self.encoder(latents).float()
        batch_size, channels, rows, columns = feature_map.shape
        repeat_count = batch_size // len(transcript.labels)
        # For these many small products, casting to half precision costs more than it saves.
        with torch.autocast(latents.device.type, enabled=False):
            values = feature_map.flatten(2).mT.contiguous()  # One layout needs one graph.
            keys = self.keys(values) / channels**0.5
            # The text is known, so attention is biased towards each character's expected position.
            priors = transcript.compute_position_prior(columns, std=1.5).transpose(0, 1)
            priors = priors.repeat(1, repeat_count, rows)
            labels = F.pad(transcript.labels[:, :-1], (1, 0), value=START)
            inputs = self.embedding(labels.T.repeat(1, repeat_count))

            hidden, cell, glimpse = (values.new_zeros(batch_size, channels) for _ in range(3))
            state, chunks = (hidden, cell, glimpse), []
            for chunk in zip(inputs.split(_CHUNK_LENGTH), priors.split(_CHUNK_LENGTH), strict=True):
                state, *results = compile_region(self._decode_chunk)(state, *chunk, keys, values)
                chunks.append(results)
            outputs, attention_maps = (
                torch.cat(parts, dim=1) for parts in zip(*chunks, strict=True)
            )
            logits = self.classifier(outputs)
        return logits, attention_maps.unflatten(2, (rows, columns))

    def _decode_chunk(
        self, state: DecoderState, tokens: Tensor, priors: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[DecoderState, Tensor, Tensor]:
        """Decode `tokens` (steps, N, C). Returns the state, the outputs and the attention maps."""
        hidden, cell, glimpse = state
        keys, hiddens, glimpses, attention_maps = keys.mT, [], [], []
        for token, prior in zip(tokens.unbind(), priors[:, :, None].unbind(), strict=True):
            hidden, cell = self.decoder(torch.cat([token, glimpse], 1), (hidden, cell))
            attention = torch.baddbmm(prior, hidden[:, None], keys).softmax(dim=2)
            glimpse = torch.bmm(attention, values).squeeze(1)
            hiddens.append(hidden)
            glimpses.append(glimpse)
            attention_maps.append(attention)
        outputs = torch.cat([torch.stack(hiddens, dim=1), torch.stack(glimpses, dim=1)], dim=2)
        return (hidden, cell, glimpse), outputs, torch.cat(attention_maps, dim=1)

    def compute_loss(
        self, latents: Tensor, transcript: Transcript, compile_region: CompileFunction = run_eagerly
    ) -> Tensor:
        """Cross-entropy per character (appendix A.1)."""
        logits, labels = self(latents, transcript, compile_region)[0], transcript.labels
        losses = F.cross_entropy(logits.mT, labels, ignore_index=PADDING, reduction="none")
        return (losses.sum(dim=1) / (labels != PADDING).sum(dim=1)).mean()
