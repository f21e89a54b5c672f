"""CSA-GAN's recogniser: a CNN and an encoder-decoder transformer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.csa_gan.config import CsaGanConfig
from baselines.gan.layers import build_crnn_backbone, to_ink_patches
from baselines.tokenizer import BLANK, TokenBatch
from diffbrush.core.batching import make_length_mask
from diffbrush.core.compilation import mark_dynamic
from diffbrush.core.embeddings import add_position_embeddings
from diffbrush.core.encoders import build_transformer_decoder, build_transformer_encoder
from diffbrush.latent.regions import CompileFunction


class TransformerRecogniser(nn.Module):
    def __init__(self, config: CsaGanConfig, alphabet_size: int) -> None:
        super().__init__()
        self.config, channels, class_count = config, config.reader.channels, 1 + alphabet_size
        cnn_channels = -(-channels // 8)
        self.cnn = build_crnn_backbone(cnn_channels, config.height, config.patch, unpadded=False)
        self.to_frames = nn.Linear(8 * cnn_channels, channels)
        self.encoder = build_transformer_encoder(config.reader)
        self.embedding = nn.Embedding(class_count, channels)
        self.decoder = build_transformer_decoder(config.reader)
        self.classifier = nn.Linear(channels, class_count)
        self.frame_classifier = nn.Linear(channels, class_count)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def compute_loss(
        self, pixels: Tensor, text: TokenBatch, compile_region: CompileFunction
    ) -> Tensor:
        labels = mark_dynamic(text.labels)
        decoder_loss, memory = compile_region(self)(pixels, labels, text.lengths)
        if not self.config.ctc_share:
            return decoder_loss
        ctc_loss = text.compute_ctc_loss(self.frame_classifier(memory))
        return decoder_loss.lerp(ctc_loss * text.lengths.float().mean(), self.config.ctc_share)

    def forward(self, pixels: Tensor, labels: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the teacher-forced cross-entropy, summed per line, and the encoded frames.

        BLANK is the start and the end token.
        """
        frames = self.to_frames(self.cnn(to_ink_patches(pixels, self.config.patch))[:, :, 0].mT)
        memory = self.encoder(add_position_embeddings(frames))
        inputs = add_position_embeddings(self.embedding(F.pad(labels, (1, 0), value=BLANK)))
        length = inputs.shape[1]
        causal_mask = nn.Transformer.generate_square_subsequent_mask(length, pixels.device)
        logits = self.classifier(self.decoder(inputs, memory, causal_mask, tgt_is_causal=True))
        losses = F.cross_entropy(
            logits.mT.float(),
            F.pad(labels, (0, 1), value=BLANK),
            reduction="none",
            label_smoothing=self.config.label_smoothing,
        )
        return (losses * make_length_mask(lengths + 1, length)).sum(dim=1).mean(), memory
