"""The DiffusionPen model."""

from collections.abc import Sequence
from functools import partial

from PIL.Image import Image
from torch import Tensor, nn

from baselines.diffusionpen.conditioner import Conditioner, tokenize_code_points
from baselines.diffusionpen.config import DiffusionPenConfig
from baselines.diffusionpen.training import DiffusionPenObjective, StylePhase
from baselines.word_diffusion.model import StyleExtractor, WordDiffusionModel
from diffbrush.core.autoencoders import Autoencoder
from diffbrush.core.contracts import DataSummary, Phase, drop_empty_phases
from diffbrush.latent.denoiser import ConditionalUNet
from diffbrush.latent.training import PhaseSteps, build_initial_phases

STYLE_ENCODER_PREFIX = "mix_net.style_encoder."
_MIN_TOKEN_COUNT = 8  # CANINE downsamples by 4, and then drops the last token.


class DiffusionPen(WordDiffusionModel):
    config: DiffusionPenConfig
    generator: ConditionalUNet[Conditioner]

    def __init__(
        self, config: DiffusionPenConfig, data: DataSummary, autoencoder: Autoencoder
    ) -> None:
        super().__init__(config, data, autoencoder)
        self.generator = self.build_generator(partial(Conditioner, config))
        self.classifier = nn.Linear(config.mobilenet.features, data.writers)
        self.aligner = self.build_aligner()

    def build_phases(self) -> list[Phase]:
        config = self.config
        steps = PhaseSteps.from_model(self, config.style_share)
        style = StylePhase(self, config, self.classifier, steps.recogniser)
        objective = DiffusionPenObjective(self, steps.generator)
        return drop_empty_phases([style, *build_initial_phases(objective, steps, config.shots)])

    def get_trained_parameters(self) -> dict[str, nn.Parameter]:
        pairs = super().get_trained_parameters().items()
        return {name: value for name, value in pairs if not name.startswith(STYLE_ENCODER_PREFIX)}

    def get_padded_length(self, text: str) -> int:
        character_count = max(self.data.characters, len(text))
        return max(self.config.text_length, character_count + 2, _MIN_TOKEN_COUNT)

    def tokenize_texts(self, texts: Sequence[str], length: int) -> Tensor:
        return tokenize_code_points(texts, length)

    def build_style_extractor(self) -> StyleExtractor:
        conditioner = self.generator.mix_net

        def encode_reference(image: Image) -> Tensor:
            return conditioner.style_encoder(self.prepare_references([image])[0])[0]

        return StyleExtractor(encode_reference, conditioner.style_lin)
