"""The WordStylist model and its objective."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.constant.text_encoder import UnscaledAttention, embed_text_positions
from baselines.tokenizer import BLANK, TokenBatch
from baselines.word_diffusion.model import (
    StyleExtractor,
    TextInputs,
    VectorConditioner,
    WordDiffusionModel,
)
from baselines.word_diffusion.training import WordDiffusionObjective
from baselines.wordstylist.config import WordStylistConfig
from baselines.wordstylist.nearest_writer import WriterFeatures, WriterIndex
from diffbrush.core.autoencoders import Autoencoder
from diffbrush.core.contracts import Batch, DataSummary, Phase, StepContext
from diffbrush.latent.denoiser import ConditionalUNet
from diffbrush.latent.model import CPU
from diffbrush.latent.training import GeneratorInputs, PhaseSteps, build_initial_phases


class Conditioner(VectorConditioner):
    """Attribute names match the released checkpoint."""

    def __init__(self, config: WordStylistConfig, data: DataSummary) -> None:
        super().__init__(config)
        channels = config.conditioner.channels
        self.embedding = nn.Embedding(len(data.alphabet) + 1, channels)
        self.attention = UnscaledAttention(channels)
        self.label_emb = nn.Embedding(data.writers, self.style_channels)
        nn.init.normal_(self.label_emb.weight, std=config.writer_std)

    def encode_text(self, text: TextInputs) -> Tensor:
        tokens = self.embedding(text.labels)
        tokens = tokens + embed_text_positions(tokens)
        valid_mask = F.pad(text.valid_mask, (0, tokens.shape[1] - text.valid_mask.shape[1]))
        attended = self.attention(tokens, valid_mask)
        return tokens + attended if self.has_residual else attended


class WordStylist(WordDiffusionModel):
    config: WordStylistConfig
    generator: ConditionalUNet[Conditioner]

    def __init__(
        self, config: WordStylistConfig, data: DataSummary, autoencoder: Autoencoder
    ) -> None:
        super().__init__(config, data, autoencoder)
        conditioner = partial(Conditioner, config, data)
        self.generator = self.build_generator(conditioner)
        self.aligner = self.build_aligner()

    def build_phases(self) -> list[Phase]:
        steps = PhaseSteps.from_model(self)
        return build_initial_phases(WordStylistObjective(self, steps.generator), steps)

    def get_padded_length(self, text: str) -> int:
        return max(self.config.text_length, self.data.characters, len(text))

    def tokenize_texts(self, texts: Sequence[str], length: int) -> Tensor:
        labels = TokenBatch.from_texts(texts, self.data.alphabet, CPU).labels
        if not self.config.layout:
            # Unknown characters move to the end: inside a word, the released padding label is `z`.
            labels = labels.gather(1, (labels == BLANK).argsort(dim=1, stable=True))
        return F.pad(labels, (0, length - labels.shape[1]), value=BLANK)

    def build_style_extractor(self, samples: Tensor | None = None) -> StyleExtractor:
        """`samples` (writers, samples, F) are the results of `WriterFeatures.sample_writer`."""
        features, embeddings = WriterFeatures(self), self.generator.mix_net.label_emb.weight
        if samples is None:
            samples = torch.stack([features.sample_writer(row, self.config) for row in embeddings])
        index = WriterIndex.from_samples(samples)
        return StyleExtractor(
            features.encode_image, lambda mean: embeddings[index.find_nearest(mean)]
        )


class WordStylistObjective(WordDiffusionObjective):
    def prepare_inputs(self, batch: Batch) -> GeneratorInputs:
        lines, no_references = self.model.prepare_lines(batch), (torch.empty(0), torch.empty(0))
        writers = torch.tensor(batch.writers)
        return GeneratorInputs(lines, self.tokenize_lines(lines), no_references, writers)

    def compute_styles(self, inputs: GeneratorInputs, context: StepContext) -> Tensor:
        return self.model.generator.mix_net.label_emb(inputs.writers)
